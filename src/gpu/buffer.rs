//! An owned GPU buffer.

use std::cell::Cell;
use std::ops::Deref;
use std::rc::Rc;

/// A buffer that is destroyed on drop. A browser would otherwise keep its memory until the next garbage collection.
pub struct Buffer {
    buffer: wgpu::Buffer,
    /// The total size of all live buffers on the device.
    allocated_bytes: Rc<Cell<u64>>,
}

impl Buffer {
    /// Sizes are rounded up to a multiple of this, so that the last vec4 of a tensor lies inside the buffer.
    pub const SIZE_ALIGNMENT: u64 = 16;

    /// Creates a buffer of at least `byte_length` bytes, and adds its size to `allocated_bytes` until it is dropped.
    pub fn new(
        device: &wgpu::Device,
        byte_length: u64,
        usage: wgpu::BufferUsages,
        allocated_bytes: Rc<Cell<u64>>,
    ) -> Buffer {
        let size = byte_length.max(1).next_multiple_of(Self::SIZE_ALIGNMENT);
        let buffer =
            device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false });
        allocated_bytes.update(|total| total + size);
        Buffer { buffer, allocated_bytes }
    }
}

impl Deref for Buffer {
    type Target = wgpu::Buffer;

    fn deref(&self) -> &wgpu::Buffer {
        &self.buffer
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.allocated_bytes.update(|total| total - self.buffer.size());
        self.buffer.destroy();
    }
}
