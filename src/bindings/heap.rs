//! The global allocator. It counts live bytes for `memoryStats()`, and records allocation failures.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::panic::Location;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use wasm_bindgen::prelude::*;

/// Holds the number of live bytes.
struct CountingAllocator(AtomicUsize);

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator(AtomicUsize::new(0));

/// Whether the most recent allocation failed. Rust aborts right after a failure that it cannot handle, whereas code
/// that handles one allocates an error message, which clears the flag.
static ALLOCATION_FAILED: AtomicBool = AtomicBool::new(false);

#[cfg(feature = "module-runtime")]
use super::runtime::threads::with_heap_lock;

#[cfg(not(feature = "module-runtime"))]
fn with_heap_lock<T>(action: impl FnOnce() -> T) -> T {
    action()
}

impl CountingAllocator {
    /// Runs `action` and updates the count, unless `action` returns null.
    fn track(&self, added_bytes: usize, removed_bytes: usize, action: impl FnOnce() -> *mut u8) -> *mut u8 {
        with_heap_lock(|| {
            let pointer = action();
            ALLOCATION_FAILED.store(pointer.is_null(), Relaxed);
            if !pointer.is_null() {
                self.0.fetch_add(added_bytes.wrapping_sub(removed_bytes), Relaxed);
            }
            pointer
        })
    }
}

// SAFETY: every call is forwarded to `System` with its arguments unchanged.
unsafe impl GlobalAlloc for CountingAllocator {
    #[inline(never)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller upholds the same contract.
        self.track(layout.size(), 0, || unsafe { System.alloc(layout) })
    }

    #[inline(never)]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller upholds the same contract.
        self.track(layout.size(), 0, || unsafe { System.alloc_zeroed(layout) })
    }

    #[inline(never)]
    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller upholds the same contract.
        self.track(new_size, layout.size(), || unsafe { System.realloc(pointer, layout, new_size) })
    }

    #[inline(never)]
    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        self.track(0, layout.size(), || {
            // SAFETY: the caller upholds the same contract.
            unsafe { System.dealloc(pointer, layout) };
            pointer
        });
    }
}

/// Records whether the panic at `location` is an allocation failure. A `Vec` that would exceed `isize::MAX` bytes
/// (2 GiB on wasm32) panics in the standard library's `raw_vec` module without calling the allocator.
pub fn record_panic(location: Option<&Location>) {
    ALLOCATION_FAILED.store(location.is_some_and(|location| location.file().contains("/alloc/src/raw_vec")), Relaxed);
}

/// After a trap or a panic, returns whether an allocation failure caused it.
#[wasm_bindgen(js_name = isOutOfMemory)]
pub fn is_out_of_memory() -> bool {
    ALLOCATION_FAILED.load(Relaxed)
}

/// Returns the bytes that this instance has allocated and not yet freed.
#[wasm_bindgen(js_name = liveBytes)]
pub fn get_live_bytes() -> usize {
    ALLOCATOR.0.load(Relaxed)
}
