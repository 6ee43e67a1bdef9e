//! The elementwise kernel, which runs a fused program over strided operands.
#![allow(unsafe_code)]

use super::context::KernelContext;
use super::interpreter::{CompiledProgram, OperandView};
use super::scratch::scratch_size_of;
use super::strides::MergedAxes;
use crate::Result;

#[inline(never)]
pub fn run(context: KernelContext<'_>, program: &CompiledProgram) -> Result<()> {
    let KernelContext { call, buffers, output, tasks, .. } = context;
    let axes = MergedAxes::new(&call.outputs[0].shape, call.inputs.iter().map(|input| &input.strides[..]));
    let (&width, outer_shape) = axes.shape().split_last().expect("a merged shape has at least one axis");
    let height = outer_shape.last().copied().unwrap_or(1);
    let element_count = call.outputs[0].numel();
    let element_size = program.result_size();
    let scratch_size =
        program.get_scratch_size(element_count) + scratch_size_of::<OperandView>(call.inputs.len() as u64);
    tasks.run_rows(output, element_size, scratch_size, &|mut element_index, mut output, mut scratch| {
        let mut interpreter = program.create_interpreter(element_count, &mut scratch);
        let views = scratch.take_filled(call.inputs.len(), OperandView::NULL);
        // Each iteration covers part of a row, or whole rows that are evenly spaced in every operand.
        while !output.is_empty() {
            let row = element_index / width;
            let column = element_index % width;
            let remaining_count = output.len() / element_size;
            let column_count = remaining_count.min(width - column);
            let row_count =
                if column_count == width { (remaining_count / width).min(height - row % height) } else { 1 };
            for (view, input) in views.iter_mut().zip(&call.inputs) {
                let column_stride = axes.get_stride(&input.strides, outer_shape.len());
                let row_stride = axes.get_stride(&input.strides, outer_shape.len().saturating_sub(1));
                let offset =
                    input.offset as isize + axes.get_row_offset(&input.strides, row) + column as isize * column_stride;
                let data =
                    buffers.bytes(input.buffer).as_ptr().wrapping_offset(offset * (input.dtype.bits() / 8) as isize);
                *view = OperandView { data, column_stride, row_stride };
            }
            // SAFETY: the schedule checked that each input lies inside its buffer, which is not the output's buffer.
            unsafe {
                interpreter.run(|index| views[index], output.as_mut_ptr(), column_count, [row_count, column_count])
            };
            element_index += row_count * column_count;
            output = &mut output[row_count * column_count * element_size..];
        }
    })
}
