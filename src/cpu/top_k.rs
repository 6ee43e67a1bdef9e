//! Selects the largest elements of short rows, such as the scores of experts.

use super::context::KernelContext;
use crate::Result;

#[inline(never)]
pub fn run(context: KernelContext<'_>) -> Result<()> {
    let rows = context.input::<f32>(0).chunks(context.input_width(0));
    let count = context.output_width();
    let output = bytemuck::cast_slice_mut::<u8, f32>(context.output);
    let (values, indices) = output.split_at_mut(output.len() / 2);
    for (row_index, row) in rows.enumerate() {
        for (index, value) in row.iter().enumerate() {
            let is_ahead =
                |&(other_index, other): &(usize, &f32)| other.total_cmp(value).then(index.cmp(&other_index)).is_gt();
            let rank = row.iter().enumerate().filter(is_ahead).take(count).count();
            if rank < count {
                values[row_index * count + rank] = *value;
                indices[row_index * count + rank] = index as f32;
            }
        }
    }
    Ok(())
}
