//! Reads the rows of an operand whose last axis is dense.

use crate::cpu::context::KernelContext;
use crate::graph::plan::Operand;

#[derive(Clone, Copy)]
pub struct Rows<'a> {
    elements: &'a [f32],
    operand: &'a Operand,
}

impl<'a> Rows<'a> {
    pub fn new(context: &KernelContext<'a>, input_index: usize) -> Self {
        let operand = &context.call.inputs[input_index];
        Rows { elements: context.buffers.elements(operand), operand }
    }

    pub fn shape(self) -> &'a [usize] {
        &self.operand.shape
    }

    /// Returns the row at `indices`, which has one item for each axis but the last.
    pub fn get_row(self, indices: &[usize]) -> &'a [f32] {
        let terms = indices.iter().zip(&self.operand.strides).map(|(&index, stride)| index as isize * stride);
        &self.elements[self.operand.offset.wrapping_add_signed(terms.sum())..][..self.operand.shape[indices.len()]]
    }
}
