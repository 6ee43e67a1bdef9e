//! Scaled dot-product attention, tiled over queries so that the scores stay in the cache.
#![allow(unsafe_code)]

use wide::f32x4;

use super::context::KernelContext;
use super::copy::ContiguousRows;
use super::matmul::gemm::{self, LhsRows};
use super::matmul::packing::{self, PANEL_WIDTH, PackedRhs, StridedMatrix};
use super::normalize::{exponentiate_row, find_max};
use super::scratch::scratch_size_of;
use super::shared_slice::SharedSlice;
use super::tasks::get_chunk;
use super::vector_ops::{add_scaled, dot, map_in_place};
use crate::Result;
use crate::graph::plan::Operand;
use crate::graph::{AttentionOptions, NanPolicy};
use crate::tensor::simd::F32x4Ext;

/// The number of queries whose scores are materialized at once.
const QUERY_BLOCK_SIZE: usize = 32;
/// A task packs the keys and values of its head once for up to this many queries.
const MAX_QUERIES_PER_TASK: usize = 2048;
/// With fewer queries, packing costs more than it saves.
const MIN_QUERIES_TO_PACK: usize = 4;

#[inline(never)]
pub fn run(context: KernelContext<'_>, settings: AttentionOptions) -> Result<()> {
    let KernelContext { call, buffers, output, tasks, staging, .. } = context;
    let [query, key, value, ..] = &call.inputs[..] else { unreachable!("attention has at least three inputs") };
    let mask = call.inputs.get(3);
    let &[batch_size, head_count, query_count, head_dim] = &query.shape[..] else {
        unreachable!("the query has rank 4")
    };
    let &[_, kv_head_count, key_count, value_dim] = &value.shape[..] else { unreachable!("the value has rank 4") };
    let queries = ContiguousRows::new(buffers, query, staging)?;
    let get_head_offset =
        |strides: &[isize], batch: usize, head: usize| batch as isize * strides[0] + head as isize * strides[1];
    let get_head_matrix = |operand: &Operand, batch: usize, head: usize| {
        StridedMatrix::from_operand(buffers.elements(operand), operand, get_head_offset(&operand.strides, batch, head))
    };
    let count_visible_keys = |query_index: usize| match settings.is_causal {
        true => (query_index as i64 + 1).saturating_add(call.params[0]).clamp(0, key_count as i64) as usize,
        false => key_count,
    };

    let uses_gemm = query_count >= MIN_QUERIES_TO_PACK || key.strides[3] != 1 || value.strides[3] != 1;
    let block_size = QUERY_BLOCK_SIZE.min(query_count) as u64;
    // Rows of whole panels let the GEMM store whole tiles, and the softmax process whole vectors.
    let score_stride = key_count.next_multiple_of(PANEL_WIDTH);
    let sum_stride = value_dim.next_multiple_of(PANEL_WIDTH);
    let scratch_lens = [
        packing::get_packed_len(head_dim, key_count) * u64::from(uses_gemm),
        packing::get_packed_len(key_count, value_dim) * u64::from(uses_gemm),
        block_size * score_stride as u64,
        block_size * sum_stride as u64,
    ];
    let scratch_size = scratch_lens.into_iter().map(scratch_size_of::<f32>).sum();
    let chunk_size =
        tasks.choose_chunk_size(query_count, MAX_QUERIES_PER_TASK, 2 * QUERY_BLOCK_SIZE, batch_size * head_count);
    let chunk_count = query_count.div_ceil(chunk_size);
    let output = SharedSlice::new(bytemuck::cast_slice_mut::<u8, f32>(output));
    tasks.run(batch_size * head_count * chunk_count, scratch_size, &|task_index, mut scratch| {
        let batch = task_index / chunk_count / head_count;
        let head = task_index / chunk_count % head_count;
        let kv_head = head / (head_count / kv_head_count);
        let query_range = get_chunk(task_index % chunk_count, chunk_size, query_count);
        let keys = get_head_matrix(key, batch, kv_head);
        let values = get_head_matrix(value, batch, kv_head);
        let mask = mask.map(|mask| get_head_matrix(mask, batch, head));
        let [packed_keys, packed_values, scores, weighted_sums] =
            scratch_lens.map(|len| scratch.take::<f32>(len as usize));
        if uses_gemm {
            let visible_count = count_visible_keys(query_range.end - 1);
            packing::pack_rhs(keys.transpose(), 0..head_dim, visible_count, head_dim, packed_keys);
            packing::pack_rhs(values, 0..visible_count, value_dim, key_count, packed_values);
        }
        for first_query in query_range.clone().step_by(QUERY_BLOCK_SIZE) {
            let row_count = QUERY_BLOCK_SIZE.min(query_range.end - first_query);
            let visible_count = count_visible_keys(first_query + row_count - 1);
            let offset = get_head_offset(&queries.strides, batch, head) + first_query as isize * queries.strides[2];
            let block = LhsRows {
                data: &queries.data[offset as usize..],
                stride: queries.strides[2] as usize,
                row_count,
                k: head_dim,
            };
            if uses_gemm {
                let rhs = PackedRhs {
                    data: packed_keys,
                    k: head_dim,
                    column_count: visible_count.next_multiple_of(PANEL_WIDTH),
                };
                gemm::multiply_into(block, rhs, scores, score_stride);
            } else {
                for row in 0..row_count {
                    let query = &block.data[row * block.stride..][..head_dim];
                    compute_scores(query, keys, &mut scores[row * score_stride..][..visible_count]);
                }
            }
            let mut inverse_sums = [0.0; QUERY_BLOCK_SIZE];
            for (row, inverse_sum) in inverse_sums[..row_count].iter_mut().enumerate() {
                let row_scores = &mut scores[row * score_stride..][..visible_count.next_multiple_of(4)];
                let query_index = first_query + row;
                *inverse_sum =
                    exponentiate_scores(row_scores, count_visible_keys(query_index), mask, query_index, settings);
            }
            if uses_gemm {
                let lhs = LhsRows { data: scores, stride: score_stride, row_count, k: visible_count };
                let rhs = PackedRhs { data: packed_values, k: key_count, column_count: sum_stride };
                gemm::multiply_into(lhs, rhs, weighted_sums, sum_stride);
            } else {
                for row in 0..row_count {
                    let weights = &scores[row * score_stride..][..visible_count];
                    sum_weighted_values(weights, values, &mut weighted_sums[row * sum_stride..][..value_dim]);
                }
            }
            for (row, &inverse_sum) in inverse_sums[..row_count].iter().enumerate() {
                let start = ((batch * query_count + first_query + row) * head_count + head) * value_dim;
                // SAFETY: no other task has this head and query.
                let results = unsafe { output.slice_mut(start..start + value_dim) };
                results
                    .iter_mut()
                    .zip(&weighted_sums[row * sum_stride..])
                    .for_each(|(result, sum)| *result = sum * inverse_sum);
            }
        }
    })
}

/// The columns of `matrix` must be contiguous.
fn get_row<'a>(matrix: StridedMatrix<'a>, row: usize, len: usize) -> &'a [f32] {
    &matrix.data[matrix.get_index(row, 0)..][..len]
}

/// Replaces the first `visible_count` scores in the `row` of one query with unnormalized softmax weights, and returns
/// the reciprocal of their sum. The other scores get no weight. The length of `row` is a multiple of four.
#[inline(never)]
fn exponentiate_scores(
    row: &mut [f32],
    visible_count: usize,
    mask: Option<StridedMatrix<'_>>,
    query_index: usize,
    settings: AttentionOptions,
) -> f32 {
    let (padded_scores, masked) = row.split_at_mut(visible_count.next_multiple_of(4));
    if !masked.is_empty() {
        masked.fill(0.0);
    }
    let scores = &mut padded_scores[..visible_count];
    let scale = settings.scale.get();
    // Without a mask, a positive scale does not change which score is the maximum, so it can be folded into `exp`.
    let defers_scale = mask.is_none() && (1e-6..1e6).contains(&scale);
    match mask {
        None if defers_scale => {}
        None => map_in_place(scores, |score| score * scale),
        Some(mask) if mask.column_stride == 1 => {
            let biases = get_row(mask, query_index, scores.len());
            scores.iter_mut().zip(biases).for_each(|(score, bias)| *score = *score * scale + bias);
        }
        Some(mask) => {
            let biases = (0..).map(|key_index| mask.data[mask.get_index(query_index, key_index)]);
            scores.iter_mut().zip(biases).for_each(|(score, bias)| *score = *score * scale + bias);
        }
    }
    let scores = padded_scores;
    if let Some(last) = scores.last_chunk_mut::<4>() {
        let is_padding =
            f32x4::from([3.0, 2.0, 1.0, 0.0]).simd_lt(f32x4::splat((visible_count.wrapping_neg() % 4) as f32));
        is_padding.select(f32x4::splat(f32::NEG_INFINITY), f32x4::load(last)).store(last);
    }
    let max = find_max(scores);
    // `find_max` ignores NaN.
    let is_fully_masked = max == f32::NEG_INFINITY && !scores.iter().any(|score| score.is_nan());
    let sum = exponentiate_row(scores, max, if defers_scale { scale } else { 1.0 });
    let zeroes_weights = match settings.nan_policy {
        NanPolicy::Propagate => false,
        NanPolicy::ZeroIfFullyMasked => is_fully_masked,
        NanPolicy::ZeroProbabilities => sum.is_nan(),
    };
    if scores.is_empty() || zeroes_weights {
        scores.fill(0.0);
        return 0.0;
    }
    sum.recip()
}

#[inline(never)]
fn compute_scores(query: &[f32], keys: StridedMatrix<'_>, scores: &mut [f32]) {
    scores.iter_mut().enumerate().for_each(|(index, score)| *score = dot(query, get_row(keys, index, query.len())));
}

#[inline(never)]
fn sum_weighted_values(weights: &[f32], values: StridedMatrix<'_>, sums: &mut [f32]) {
    sums.fill(0.0);
    for (index, &weight) in weights.iter().enumerate() {
        add_scaled(sums, get_row(values, index, sums.len()), weight);
    }
}
