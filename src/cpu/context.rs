//! The arguments that every kernel receives.

use bytemuck::Pod;

use super::buffers::BufferTable;
use super::epilogue::BoundEpilogue;
use super::scratch::ScratchBuffer;
use super::tasks::TaskRunner;
use crate::graph::plan::Call;

/// The operands and resources of one kernel call.
pub struct KernelContext<'a> {
    pub call: &'a Call,
    pub buffers: BufferTable<'a>,
    /// The whole buffer of the output, which is never empty.
    pub output: &'a mut [u8],
    pub epilogue: BoundEpilogue<'a>,
    pub tasks: &'a mut TaskRunner,
    /// Scratch memory that all tasks share, and that persists across the kernel's parallel phases.
    pub staging: &'a mut ScratchBuffer,
}

impl<'a> KernelContext<'a> {
    /// The elements of input `index`, which must be dense.
    pub fn input<T: Pod>(&self, index: usize) -> &'a [T] {
        self.buffers.dense_elements(&self.call.inputs[index])
    }

    /// The size of the last axis of input `index`.
    pub fn input_width(&self, index: usize) -> usize {
        self.call.inputs[index].shape.last().copied().unwrap_or(1)
    }

    /// The size of the last axis of the output.
    pub fn output_width(&self) -> usize {
        self.call.outputs[0].shape.last().copied().unwrap_or(1)
    }

    /// The number of output elements divided by [`Self::output_width`].
    pub fn output_row_count(&self) -> usize {
        self.call.outputs[0].numel() / self.output_width()
    }
}
