//! Read access to the buffers of a step.

use bytemuck::Pod;

use crate::graph::plan::{BufferId, Operand};

/// Resolves the ID of any buffer that a step reads to its bytes.
#[derive(Clone, Copy)]
pub struct BufferTable<'a>(pub &'a (dyn Fn(BufferId) -> &'a [u8] + Sync));

impl<'a> BufferTable<'a> {
    pub fn bytes(self, buffer: BufferId) -> &'a [u8] {
        (self.0)(buffer)
    }

    /// The whole buffer into which the offset and strides of `operand` index.
    pub fn elements<T: Pod>(self, operand: &Operand) -> &'a [T] {
        bytemuck::cast_slice(self.bytes(operand.buffer))
    }

    /// The elements of a dense `operand`.
    pub fn dense_elements<T: Pod>(self, operand: &Operand) -> &'a [T] {
        bytemuck::cast_slice(&self.bytes(operand.buffer)[operand.byte_range()])
    }
}
