//! Runs a kernel's independent tasks on one or more threads.
//!
//! Kernels assume only that each task runs exactly once, and tasks share only a [`SharedSlice`] output, so results do
//! not depend on the thread count.
#![allow(unsafe_code)]

use std::ops::Range;

use super::scratch::{Scratch, ScratchBuffer, scratch_size_of};
use super::shared_slice::SharedSlice;
use crate::Result;

/// Threads that the host provides.
#[derive(Clone, Copy)]
pub struct ThreadPool {
    /// The number of threads that may run tasks concurrently, including the calling thread.
    pub thread_count: usize,
    /// `parallel_for(thread_count, task_count, task)` calls `task(task_index, thread_index)` once for each `task_index`
    /// below `task_count`, and returns when all calls have returned. Concurrent calls have distinct `thread_index`
    /// values below `thread_count`.
    pub parallel_for: fn(usize, usize, &(dyn Fn(usize, usize) + Sync)),
}

impl Default for ThreadPool {
    fn default() -> Self {
        ThreadPool {
            thread_count: 1,
            parallel_for: |_, task_count, task| (0..task_count).for_each(|index| task(index, 0)),
        }
    }
}

/// A task of [`TaskRunner::run_rows`]. It receives the index of its first row, its rows, and scratch memory.
pub type RowTask<'a, T> = dyn Fn(usize, &mut [T], Scratch<'_>) + Sync + 'a;

/// A thread pool with scratch memory for each thread.
#[derive(Default)]
pub struct TaskRunner {
    pub thread_pool: ThreadPool,
    pub scratch: ScratchBuffer,
}

impl TaskRunner {
    /// Calls `task` with each index below `task_count`, and with `scratch_size` bytes of private scratch memory.
    pub fn run(
        &mut self,
        task_count: usize,
        scratch_size: u64,
        task: &(dyn Fn(usize, Scratch<'_>) + Sync),
    ) -> Result<()> {
        let ThreadPool { thread_count, parallel_for } =
            if task_count > 1 { self.thread_pool } else { ThreadPool::default() };
        let stride = scratch_size_of::<u8>(scratch_size);
        let scratch = SharedSlice::new(self.scratch.reserve_bytes(stride.saturating_mul(thread_count as u64))?);
        let stride = stride as usize;
        parallel_for(thread_count, task_count, &|task_index, thread_index| {
            // SAFETY: concurrent tasks have distinct thread indices.
            let bytes = unsafe { scratch.slice_mut(thread_index * stride..(thread_index + 1) * stride) };
            task(task_index, Scratch::new(bytes));
        });
        Ok(())
    }

    /// Splits `output` into chunks of whole rows of `row_len` elements, and runs one task for each chunk.
    pub fn run_rows<T: Send>(
        &mut self,
        output: &mut [T],
        row_len: usize,
        scratch_size: u64,
        task: &RowTask<'_, T>,
    ) -> Result<()> {
        const BYTES_PER_TASK: usize = 32 * 1024;
        let output_len = output.len();
        let rows_per_task = (BYTES_PER_TASK / size_of::<T>()).div_ceil(row_len);
        let chunk_size = rows_per_task * row_len;
        let output = SharedSlice::new(output);
        self.run(output_len.div_ceil(chunk_size), scratch_size, &|task_index, scratch| {
            // SAFETY: the chunks of different tasks are disjoint.
            let rows = unsafe { output.slice_mut(get_chunk(task_index, chunk_size, output_len)) };
            task(task_index * rows_per_task, rows, scratch);
        })
    }

    /// Like [`get_even_chunk_size`], but with several threads the chunks shrink until there are enough tasks to
    /// balance the load. `tasks_per_chunk` is the number of tasks that the kernel's other axes contribute.
    pub fn choose_chunk_size(&self, total: usize, max_size: usize, alignment: usize, tasks_per_chunk: usize) -> usize {
        const TASKS_PER_THREAD: usize = 8;
        let min_chunk_count = match self.thread_pool.thread_count {
            ..=1 => 1,
            thread_count => (TASKS_PER_THREAD * thread_count).div_ceil(tasks_per_chunk.max(1)),
        };
        get_even_chunk_size(total, max_size.min(total.div_ceil(min_chunk_count)), alignment)
    }
}

/// Returns chunk `index` of `0..total`. The last chunk may be shorter than `chunk_size`.
pub fn get_chunk(index: usize, chunk_size: usize, total: usize) -> Range<usize> {
    index * chunk_size..total.min((index + 1) * chunk_size)
}

/// Returns the size that splits `total` into the fewest equal chunks of at most `max_size`, rounded up to a multiple
/// of `alignment`.
pub fn get_even_chunk_size(total: usize, max_size: usize, alignment: usize) -> usize {
    total.div_ceil(total.div_ceil(max_size.max(alignment)).max(1)).max(1).next_multiple_of(alignment)
}
