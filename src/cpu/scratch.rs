//! Reusable scratch memory, which replaces heap allocation in kernels.
#![allow(unsafe_code)]

use bytemuck::Pod;

use crate::Result;
use crate::tensor::AlignedBytes;

pub const CACHE_LINE_SIZE: usize = 64;
const MIN_CAPACITY: u64 = 64 << 10;
/// Up to this size the capacity is a power of two. Above it, the capacity exceeds the request by at most an eighth.
const MAX_DOUBLING_CAPACITY: u64 = 4 << 20;
/// No allocation of this size succeeds, and sums of a few such sizes do not overflow.
const MAX_REQUEST: u64 = 1 << 56;

/// The bytes that taking `len` elements of type `T` from a [`Scratch`] consumes.
pub fn scratch_size_of<T>(len: u64) -> u64 {
    len.saturating_mul(size_of::<T>() as u64).min(MAX_REQUEST).next_multiple_of(CACHE_LINE_SIZE as u64)
}

/// Owns scratch memory. It grows geometrically, so a request that grows with the KV cache rarely reallocates.
#[derive(Default)]
pub struct ScratchBuffer(AlignedBytes);

impl ScratchBuffer {
    pub fn capacity(&self) -> usize {
        self.0.len()
    }

    /// Returns `byte_count` bytes with unspecified contents.
    pub fn reserve_bytes(&mut self, byte_count: u64) -> Result<&mut [u8]> {
        if byte_count > self.0.len() as u64 {
            let request = byte_count.clamp(MIN_CAPACITY, MAX_REQUEST);
            let power = request.next_power_of_two();
            let capacity = if power <= MAX_DOUBLING_CAPACITY { power } else { request.next_multiple_of(power / 16) };
            // The contents need not survive, and freeing first lowers the peak.
            self.0 = AlignedBytes::default();
            self.0.grow(capacity)?;
        }
        Ok(&mut self.0[..byte_count as usize])
    }

    /// Returns `len` elements with unspecified values.
    pub fn reserve_slice<T: Pod>(&mut self, len: u64) -> Result<&mut [T]> {
        Ok(bytemuck::cast_slice_mut(self.reserve_bytes(len.saturating_mul(size_of::<T>() as u64))?))
    }

    /// Returns a region to divide into several slices. `byte_count` is the sum of their [`scratch_size_of`].
    pub fn reserve(&mut self, byte_count: u64) -> Result<Scratch<'_>> {
        self.reserve_bytes(byte_count).map(Scratch::new)
    }
}

/// A bump allocator over borrowed memory. Taking more than was reserved panics.
pub struct Scratch<'a>(&'a mut [u8]);

impl<'a> Scratch<'a> {
    /// `bytes` must start on a cache line.
    pub fn new(bytes: &'a mut [u8]) -> Scratch<'a> {
        Scratch(bytes)
    }

    #[inline]
    fn take_bytes<T>(&mut self, len: usize) -> &'a mut [u8] {
        let (taken, remainder) = std::mem::take(&mut self.0).split_at_mut(scratch_size_of::<T>(len as u64) as usize);
        self.0 = remainder;
        &mut taken[..len * size_of::<T>()]
    }

    /// Takes `len` elements with unspecified values.
    #[inline]
    pub fn take<T: Pod>(&mut self, len: usize) -> &'a mut [T] {
        if len == 0 { &mut [] } else { bytemuck::cast_slice_mut(self.take_bytes::<T>(len)) }
    }

    /// Takes `len` copies of `value`.
    #[inline]
    pub fn take_filled<'b, T: NoPadding + 'b>(&mut self, len: usize, value: T) -> &'b mut [T]
    where
        'a: 'b,
    {
        if len == 0 {
            return &mut [];
        }
        let first = self.take_bytes::<T>(len).as_mut_ptr().cast::<T>();
        assert!(first.is_aligned());
        // SAFETY: the memory is exclusively borrowed, aligned and large enough, and it is initialized before the slice
        // is formed. `T` has no padding, so the bytes remain valid for the buffer's next user.
        unsafe {
            (0..len).for_each(|index| first.add(index).write(value));
            std::slice::from_raw_parts_mut(first, len)
        }
    }
}

/// A type that may hold pointers, and whose bytes are all initialized.
///
/// # Safety
/// The type must have no padding bytes.
pub unsafe trait NoPadding: Copy {}

// SAFETY: a thin pointer has no padding.
unsafe impl NoPadding for *const f32 {}
// SAFETY: arrays add no padding.
unsafe impl<T: NoPadding, const N: usize> NoPadding for [T; N] {}
