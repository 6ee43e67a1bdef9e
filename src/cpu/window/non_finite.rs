//! Tracks the outputs that a Winograd convolution cannot compute.
//!
//! The Winograd transforms mix all inputs of a tile, so one NaN, infinity or overflow contaminates outputs whose window
//! does not contain it. The output transform detects such tiles, and their pixels are recomputed by direct convolution.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU8, Ordering};

use wide::f32x4;

use crate::cpu::shared_slice::SharedSlice;

/// Detects whether any of a sequence of vectors has a lane that is not finite.
#[derive(Default)]
pub struct NonFiniteDetector(f32x4);

impl NonFiniteDetector {
    /// `sum` may be the sum of several results. If only the sum overflows, the recomputation is merely redundant.
    #[inline(always)]
    #[allow(clippy::eq_op, reason = "x - x is 0 if x is finite, and NaN otherwise")]
    pub fn observe(&mut self, sum: f32x4) {
        self.0 |= sum - sum;
    }

    #[inline(always)]
    pub fn has_non_finite(&self) -> bool {
        self.0.is_nan().any()
    }
}

/// One byte for each output pixel, which is 1 if the pixel must be recomputed.
#[derive(Clone, Copy)]
pub struct PixelFlags<'a>(SharedSlice<'a, u8>);

impl<'a> PixelFlags<'a> {
    /// Clears `flags`.
    pub fn new(flags: &'a mut [u8]) -> PixelFlags<'a> {
        flags.fill(0);
        PixelFlags(SharedSlice::new(flags))
    }

    /// Tasks that compute different channels of `pixel` may call this concurrently.
    #[cold]
    pub fn set(self, pixel: usize) {
        // SAFETY: the pointer is in bounds, and this is the only access to the flags while they are borrowed. On wasm
        // the store is a plain byte store, and concurrent stores of the same value are well defined.
        unsafe { AtomicU8::from_ptr(self.0.get_pointer(pixel..pixel + 1)) }.store(1, Ordering::Relaxed);
    }
}
