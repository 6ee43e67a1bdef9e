//! The inner loops for weights that are multiplied as float32.
//!
//! A packed panel of float16 or bfloat16 has one vector for each index of `k`, with the lanes of a header field (see `scales`).

use std::hint::black_box;

use bytemuck::cast;
use wide::{f32x4, i32x4};

use super::integer_kernels::TILE_ROWS;
use super::scales::{HalfDecoder, PanelFloats, STREAM_COUNT, StreamFloats};
use crate::cpu::matmul::gemm::compute_tile;
use crate::tensor::DType;
use crate::tensor::simd::{F32x4Ext, create_array};

#[inline(always)]
fn decode_bf16(halves: i32x4, high_half_mask: i32x4) -> PanelFloats {
    cast([halves << 16, halves & high_half_mask])
}

/// Decodes part of a packed panel of `dtype`, whose values are finite.
#[inline(never)]
pub fn decode_half_panel(dtype: DType, halves: &[i32x4], panel: &mut [PanelFloats]) {
    let decoder = HalfDecoder::new();
    let high_half_mask = i32x4::splat(black_box(-1 << 16));
    for (&halves, floats) in halves.iter().zip(panel) {
        *floats = if dtype == DType::F16 { decoder.decode_finite(halves) } else { decode_bf16(halves, high_half_mask) };
    }
}

/// Adds the products of parts of packed `panels` of `dtype` and the same part of one row to `totals`.
pub fn multiply_half_row(dtype: DType, panels: &[&[i32x4]; STREAM_COUNT], lhs: &[f32], totals: &mut StreamFloats) {
    /// The square root of [`HalfDecoder::BIAS_FACTOR`]. Scaling `lhs` and the sums by it saves one multiplication for each
    /// weight, and neither overflows nor underflows for activations between 1e-14 and 1e21.
    const HALF_BIAS_FACTOR: f32 = (1_u64 << 56) as f32;
    if dtype == DType::F16 {
        let decoder = HalfDecoder::new();
        accumulate_row(panels, lhs, HALF_BIAS_FACTOR, |halves| decoder.decode_unbiased(halves), totals);
    } else {
        let high_half_mask = i32x4::splat(black_box(-1 << 16));
        accumulate_row(panels, lhs, 1.0, |halves| decode_bf16(halves, high_half_mask), totals);
    }
}

/// `decode` returns weights that are divided by the square of `factor`.
#[inline(never)]
fn accumulate_row(
    panels: &[&[i32x4]; STREAM_COUNT],
    lhs: &[f32],
    factor: f32,
    decode: impl Fn(i32x4) -> PanelFloats,
    totals: &mut StreamFloats,
) {
    let factor = f32x4::splat(black_box(factor));
    let panels: [_; STREAM_COUNT] = create_array(|stream| &panels[stream][..lhs.len()]);
    let mut sums = [[f32x4::ZERO; 2]; STREAM_COUNT];
    for (index, &activation) in lhs.iter().enumerate() {
        let activation = f32x4::splat(activation) * factor;
        for (sums, panel) in sums.iter_mut().zip(panels) {
            let [low, high] = decode(panel[index]);
            *sums = [low.madd(activation, sums[0]), high.madd(activation, sums[1])];
        }
    }
    totals
        .as_flattened_mut()
        .iter_mut()
        .zip(sums.as_flattened())
        .for_each(|(total, sum)| *total = sum.madd(factor, *total));
}

/// Transposes the 8 consecutive `rows`, which have the length of `panel`.
#[inline(never)]
pub fn transpose_rows(rows: &[f32], panel: &mut [PanelFloats]) {
    let row_len = panel.len();
    let (groups, remainder) = panel.as_chunks_mut::<4>();
    for (half, rows) in rows.chunks_exact(4 * row_len).enumerate().take(2) {
        for (group_index, group) in groups.iter_mut().enumerate() {
            let vectors = f32x4::transpose(create_array(|lane| f32x4::load(&rows[lane * row_len + 4 * group_index..])));
            group.iter_mut().zip(vectors).for_each(|(floats, vector)| floats[half] = vector);
        }
        for (index, floats) in (4 * groups.len()..).zip(&mut *remainder) {
            floats[half] = f32x4::from_array(create_array(|lane| rows[lane * row_len + index]));
        }
    }
}

/// Adds the products of `panel` and `ROWS` rows to the elements `stream` of `totals`. The rows start every `row_stride`
/// elements of `lhs`.
#[inline(never)]
fn multiply_float_tile<const ROWS: usize>(
    panel: &[PanelFloats],
    lhs: &[f32],
    row_stride: usize,
    stream: usize,
    totals: &mut [StreamFloats; ROWS],
) {
    let tile = compute_tile::<ROWS>(create_array(|row| &lhs[row * row_stride..]), bytemuck::cast_slice(panel));
    for (totals, [low, high]) in totals.iter_mut().zip(tile) {
        totals[stream] = [totals[stream][0] + low, totals[stream][1] + high];
    }
}

/// Like [`multiply_float_tile`], for one row for each element of `totals`.
pub fn multiply_float_panel(
    panel: &[PanelFloats],
    lhs: &[f32],
    row_stride: usize,
    stream: usize,
    totals: &mut [StreamFloats],
) {
    let (tiles, rows) = totals.as_chunks_mut::<TILE_ROWS>();
    for (tile_index, totals) in tiles.iter_mut().enumerate() {
        multiply_float_tile(panel, &lhs[tile_index * TILE_ROWS * row_stride..], row_stride, stream, totals);
    }
    for (row, totals) in (tiles.len() * TILE_ROWS..).zip(rows) {
        multiply_float_tile(panel, &lhs[row * row_stride..], row_stride, stream, std::array::from_mut(totals));
    }
}
