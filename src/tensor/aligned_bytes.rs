//! Cache-line-aligned memory with fallible allocation.

use std::ops::{Deref, DerefMut};

use bytemuck::{Pod, Zeroable};

use crate::{Result, error};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

/// A byte buffer that starts on a cache line. A failed allocation is an `OutOfMemory` error instead of an abort.
#[derive(Default)]
pub struct AlignedBytes {
    cache_lines: Vec<CacheLine>,
    length: usize,
}

impl AlignedBytes {
    /// Allocates `byte_count` zero bytes.
    pub fn zeroed(byte_count: u64) -> Result<AlignedBytes> {
        let mut buffer = AlignedBytes::default();
        buffer.grow(byte_count)?;
        Ok(buffer)
    }

    /// Allocates a copy of `bytes`.
    pub fn from_slice(bytes: &[u8]) -> Result<AlignedBytes> {
        let mut buffer = AlignedBytes::zeroed(bytes.len() as u64)?;
        buffer.copy_from_slice(bytes);
        Ok(buffer)
    }

    /// Extends the buffer with zeros to at least `byte_count` bytes.
    pub fn grow(&mut self, byte_count: u64) -> Result<()> {
        if byte_count > self.length as u64 {
            let create_error = || error!(OutOfMemory, "out of memory: cannot allocate {byte_count} bytes");
            let length = usize::try_from(byte_count).map_err(|_| create_error())?;
            let line_count = length.div_ceil(size_of::<CacheLine>());
            self.cache_lines.try_reserve_exact(line_count - self.cache_lines.len()).map_err(|_| create_error())?;
            self.cache_lines.resize(line_count, CacheLine::zeroed());
            self.length = length;
        }
        Ok(())
    }

    /// Shortens the buffer to at most `byte_count` bytes, and keeps its allocation.
    pub fn truncate(&mut self, byte_count: usize) {
        if let Some(removed) = self.get_mut(byte_count..) {
            // `grow` exposes the end of the last cache line.
            removed.fill(0);
            self.length = byte_count;
            self.cache_lines.truncate(byte_count.div_ceil(size_of::<CacheLine>()));
        }
    }

    /// The contents, reinterpreted as elements of type `T`.
    pub fn elements<T: Pod>(&self) -> &[T] {
        bytemuck::cast_slice(self)
    }

    /// The contents, reinterpreted as mutable elements of type `T`.
    pub fn elements_mut<T: Pod>(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(self)
    }
}

impl Deref for AlignedBytes {
    type Target = [u8];
    fn deref(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.cache_lines)[..self.length]
    }
}

impl DerefMut for AlignedBytes {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.cache_lines)[..self.length]
    }
}
