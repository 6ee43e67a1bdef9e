//! Lets other instances of this module, which share its memory, run a kernel's tasks.
//!
//! The crate is compiled for one thread, because a multithreaded standard library requires a nightly compiler. That is
//! sound for what tasks do. The host's `Atomics` provide all ordering, and each is behind an import, across which the
//! compiler moves no memory access. Tasks are `Sync` closures of the CPU kernels, which use no statics, thread-locals
//! or atomic read-modify-write operations. A task allocates only when it panics, and the allocator then takes the
//! host's lock.
#![allow(unsafe_code)]

use std::cell::Cell;

use wasm_bindgen::prelude::*;

use crate::cpu::ThreadPool;

/// The host stores the task count in 24 bits.
const MAX_TASK_COUNT: usize = (1 << 24) - 1;

#[link(wasm_import_module = "host")]
unsafe extern "C" {
    /// Calls [`run_task`] for each index below `task_count` on up to `thread_count` threads, and waits for all calls.
    #[link_name = "parallelFor"]
    safe fn host_parallel_for(thread_count: usize, task_count: usize);
    #[link_name = "lockHeap"]
    safe fn lock_heap();
    #[link_name = "unlockHeap"]
    safe fn unlock_heap();
}

type TaskPointer = *const (dyn Fn(usize, usize) + Sync);

struct ActiveTask(Cell<Option<TaskPointer>>);

// SAFETY: only the calling thread writes it, and only while no task is running.
unsafe impl Sync for ActiveTask {}

static ACTIVE_TASK: ActiveTask = ActiveTask(Cell::new(None));

pub fn create_thread_pool(thread_count: usize) -> ThreadPool {
    if thread_count > 1 { ThreadPool { thread_count, parallel_for } } else { ThreadPool::default() }
}

fn parallel_for(thread_count: usize, task_count: usize, task: &(dyn Fn(usize, usize) + Sync)) {
    if task_count > MAX_TASK_COUNT {
        return (0..task_count).for_each(|task_index| task(task_index, 0));
    }
    // SAFETY: only the lifetime changes, and the pointer is cleared before that lifetime ends.
    ACTIVE_TASK.0.set(Some(unsafe { std::mem::transmute::<&(dyn Fn(usize, usize) + Sync), TaskPointer>(task) }));
    host_parallel_for(thread_count, task_count);
    ACTIVE_TASK.0.set(None);
}

/// Runs one task of the current `parallel_for`.
#[wasm_bindgen(js_name = runTask)]
pub fn run_task(task_index: usize, thread_index: usize) {
    if let Some(task) = ACTIVE_TASK.0.get() {
        // SAFETY: `parallel_for` keeps the task alive while it is active.
        unsafe { (*task)(task_index, thread_index) };
    }
}

/// Runs `action` with exclusive access to the heap.
pub fn with_heap_lock<T>(action: impl FnOnce() -> T) -> T {
    if ACTIVE_TASK.0.get().is_none() {
        return action();
    }
    lock_heap();
    let result = action();
    unlock_heap();
    result
}
