//! A mutable slice that parallel tasks divide among themselves.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

/// An output that concurrent tasks write in disjoint ranges.
#[derive(Clone, Copy)]
pub struct SharedSlice<'a, T> {
    start: *mut T,
    length: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: elements are accessed only through `slice_mut` and `get_pointer`, whose callers keep their ranges disjoint.
unsafe impl<T: Send> Sync for SharedSlice<'_, T> {}

impl<'a, T> SharedSlice<'a, T> {
    pub fn new(elements: &'a mut [T]) -> Self {
        SharedSlice { start: elements.as_mut_ptr(), length: elements.len(), borrow: PhantomData }
    }

    /// Returns the address of the first element of `range`. Panics unless the whole range is in bounds.
    #[inline(always)]
    pub fn get_pointer(&self, range: Range<usize>) -> *mut T {
        assert!(range.start <= range.end && range.end <= self.length);
        self.start.wrapping_add(range.start)
    }

    /// # Safety
    /// Nothing else may access `range` while the returned slice is alive.
    #[inline(always)]
    pub unsafe fn slice_mut(&self, range: Range<usize>) -> &'a mut [T] {
        // SAFETY: `range` is inside the borrowed slice, and the caller has exclusive access to it.
        unsafe { std::slice::from_raw_parts_mut(self.get_pointer(range.clone()), range.end - range.start) }
    }
}
