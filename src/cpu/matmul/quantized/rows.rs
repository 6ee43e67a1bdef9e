//! Decodes rows in their stored encoding.

use std::ops::Range;

use crate::graph::{AffineFormat, WeightFormat};
use crate::tensor::{CastOptions, DType, cast};

/// Decodes the elements `k_range` of `row` into `values`. The range starts and ends at a block boundary.
pub fn decode_range(format: WeightFormat, row: &[u8], k_range: Range<usize>, values: &mut [f32]) {
    let get_offset =
        |index: usize| format.get_row_bytes(index as u64).expect("the index is at a block boundary") as usize;
    let bytes = &row[get_offset(k_range.start)..get_offset(k_range.end)];
    let result = match format {
        WeightFormat::Blocks(block_type) => block_type.dequantize(bytes, values),
        WeightFormat::Affine(format) => return decode_affine_blocks(format, bytes, values),
        WeightFormat::Float(dtype) => {
            cast(dtype, bytes, DType::F32, bytemuck::cast_slice_mut(values), k_range.len(), CastOptions::default())
        }
    };
    result.expect("`values` has the length of `k_range`");
}

fn decode_affine_blocks(format: AffineFormat, bytes: &[u8], values: &mut [f32]) {
    for (block, values) in bytes.chunks_exact(format.block_bytes()).zip(values.chunks_exact_mut(format.block_size)) {
        let (header, quants) = block.split_at(format.header_bytes());
        let get_parameter = |index: usize| header.as_chunks().0.get(index).copied().map(f32::from_le_bytes);
        let scale = get_parameter(0).expect("a block has a scale");
        let zero_point = get_parameter(1).unwrap_or(format.default_zero_point() as f32);
        for (index, value) in values.iter_mut().enumerate() {
            let bit_offset = index * format.bits;
            let quant = quants[bit_offset / 8] >> (bit_offset % 8) & u8::MAX >> (8 - format.bits);
            *value = (f32::from(quant) - zero_point) * scale;
        }
    }
}
