//! The `GatherQuantized` kernel.

use super::matrix::{Matrix, MatrixBuffers, PackedOperands};
use crate::Result;
use crate::cpu::context::KernelContext;
use crate::graph::WeightFormat;

#[inline(never)]
pub fn run_gather(context: KernelContext<'_>, format: WeightFormat, packed: PackedOperands) -> Result<()> {
    let indices = context.input::<i32>(0);
    let first_index = context.call.params[0];
    let k = context.output_width();
    let matrix = Matrix::from_operand(&context, 0, format, k, packed, None);
    let output = bytemuck::cast_slice_mut(context.output);
    context.tasks.run_rows(output, k, MatrixBuffers::get_scratch_size(), &|first_row, rows: &mut [f32], mut scratch| {
        let mut buffers = MatrixBuffers::new(&mut scratch);
        for (&index, values) in indices[first_row..].iter().zip(rows.chunks_mut(k)) {
            match usize::try_from(i64::from(index) - first_index) {
                Ok(column) if column < matrix.layout.column_count => matrix.decode_column(column, &mut buffers, values),
                _ => values.fill(0.0),
            }
        }
    })
}
