//! Strided copies of operands.

use super::buffers::BufferTable;
use super::context::KernelContext;
use super::scratch::ScratchBuffer;
use crate::Result;
use crate::graph::MAX_RANK;
use crate::graph::plan::Operand;
use crate::tensor::copy_strided;

#[inline(never)]
pub fn run(context: KernelContext<'_>) -> Result<()> {
    let output = &context.call.outputs[0];
    let target = &mut context.output[output.offset * (output.dtype.bits() / 8)..];
    copy_operand(context.buffers, &context.call.inputs[0], target, &output.strides)
}

/// Copies `source` to the start of `target`. `target_strides` count elements, and are not negative.
fn copy_operand(buffers: BufferTable<'_>, source: &Operand, target: &mut [u8], target_strides: &[isize]) -> Result<()> {
    let rank = source.shape.len();
    let element_size = source.dtype.bits() / 8;
    let mut source_byte_strides = [0; MAX_RANK];
    let mut target_byte_strides = [0; MAX_RANK];
    for axis in 0..rank {
        source_byte_strides[axis] = source.strides[axis] * element_size as isize;
        target_byte_strides[axis] = target_strides[axis] as usize * element_size;
    }
    copy_strided(
        element_size,
        &source.shape,
        buffers.bytes(source.buffer),
        source.offset * element_size,
        &source_byte_strides[..rank],
        target,
        &target_byte_strides[..rank],
    )
}

/// A float32 operand whose last axis is contiguous, and which has no negative stride.
pub struct ContiguousRows<'a> {
    /// Starts at the operand's first element.
    pub data: &'a [f32],
    pub strides: [isize; MAX_RANK],
}

impl<'a> ContiguousRows<'a> {
    /// Borrows `operand` if it has this layout, and copies it to `staging` otherwise.
    pub fn new(buffers: BufferTable<'a>, operand: &Operand, staging: &'a mut ScratchBuffer) -> Result<Self> {
        let rank = operand.shape.len();
        let mut strides = [0; MAX_RANK];
        let has_contiguous_rows = operand.strides[rank - 1] == 1 || operand.shape[rank - 1] <= 1;
        if has_contiguous_rows && operand.strides.iter().all(|&stride| stride >= 0) {
            strides[..rank].copy_from_slice(&operand.strides);
            return Ok(ContiguousRows { data: &buffers.elements(operand)[operand.offset..], strides });
        }
        let data = staging.reserve_slice::<f32>(operand.numel() as u64)?;
        for (axis, stride) in strides[..rank].iter_mut().enumerate() {
            *stride = operand.shape[axis + 1..].iter().product::<usize>() as isize;
        }
        copy_operand(buffers, operand, bytemuck::cast_slice_mut(data), &strides)?;
        Ok(ContiguousRows { data, strides })
    }
}
