//! One step of flash attention: the attention of up to four queries over one block of a KV cache.
//!
//! The result of a query does not depend on the other queries of its tile.

use std::hint::black_box;
use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_ref};
use wide::{f32x4, i16x8, i32x4};

use super::cache_block::{
    BLOCK_SLOTS, MAX_ELEMENT, PANEL_WIDTH, PanelFloats, PanelStep, Panels, get_panel_range, round_to_i16,
};
use crate::cpu::codegen::{hide_address, unroll};
use crate::cpu::math::VectorMath;
use crate::tensor::simd::{F32x4Ext, I32x4Ext};

/// The number of queries in a tile.
pub const TILE_ROWS: usize = 4;
const PANEL_COUNT: usize = BLOCK_SLOTS / PANEL_WIDTH;
/// The maximum sum of a query's int16 weights before rounding. Their dot product with int16 values then fits in int32.
const MAX_WEIGHT_SUM: f32 = 65_000.0;

/// Eight consecutive elements of each row of a tile.
pub type TileElements = [i16x8; TILE_ROWS];

/// The softmax of one query over some keys. It accompanies a weighted sum of values. Scores are in units of `ln 2`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct PartialSoftmax {
    pub max_score: f32,
    /// The sum of `2^(score - max_score)`.
    pub weight_sum: f32,
    /// The factor by which the accompanying sums must be multiplied.
    pub scale: f32,
}

impl PartialSoftmax {
    /// The softmax over no keys. Its maximum is finite, so that subtracting it from a masked score is not NaN.
    pub const EMPTY: Self = PartialSoftmax { max_score: f32::MIN, weight_sum: 0.0, scale: 0.0 };

    /// Adds `other` and its `other_sums` to `self` and its `sums`.
    #[inline(never)]
    pub fn merge(&mut self, sums: &mut [PanelFloats], other: Self, other_sums: &[PanelFloats]) {
        if other.weight_sum == 0.0 {
            return;
        }
        let max_score = self.max_score.max(other.max_score);
        let max_scores = f32x4::from([self.max_score, other.max_score, max_score, max_score]);
        let [correction, other_correction, ..] = VectorMath::new().exp2_nonpositive(max_scores - max_score).to_array();
        let factor = f32x4::splat(self.scale * correction);
        let other_factor = f32x4::splat(other.scale * other_correction);
        for (sums, other_sums) in sums.iter_mut().zip(other_sums) {
            *sums = [
                sums[0].madd(factor, other_sums[0] * other_factor),
                sums[1].madd(factor, other_sums[1] * other_factor),
            ];
        }
        let weight_sum = self.weight_sum * correction + other.weight_sum * other_correction;
        *self = PartialSoftmax { max_score, weight_sum, scale: 1.0 };
    }
}

/// The intermediate results of one step.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct TileScratch {
    /// For each query and slot: the dot product, then the score, and then the weight of the int16 value.
    scores: [[PanelFloats; PANEL_COUNT]; TILE_ROWS],
    /// The weights as int16.
    weights: [TileElements; PANEL_COUNT],
}

/// The properties of a query other than its elements.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct QueryInfo {
    /// The factor that turns the dot product of the query's int16 elements with a scaled key into a score.
    pub scale: f32,
    /// The first position and the end position of the query's keys.
    pub key_range: [u32; 2],
}

impl QueryInfo {
    /// Returns the slots that the query attends to in the block that starts at `first_position`.
    fn get_slot_range(&self, first_position: usize) -> Range<usize> {
        let to_slot = |position: u32| (position as usize).saturating_sub(first_position).min(BLOCK_SLOTS);
        to_slot(self.key_range[0])..to_slot(self.key_range[1])
    }
}

/// Returns the smallest range of slots that contains those of all `queries`, in the block at `first_position`.
pub fn get_slot_hull(queries: &[QueryInfo], first_position: usize) -> Range<usize> {
    let ranges = queries.iter().map(|query| query.get_slot_range(first_position)).filter(|range| !range.is_empty());
    ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
}

/// A block of the cache.
pub struct Block<'a> {
    pub first_position: usize,
    pub keys: Panels<'a>,
    pub values: Panels<'a>,
    /// The factor of the `tanh` of each score.
    pub softcap: Option<f32>,
}

impl Block<'_> {
    /// Attends up to [`TILE_ROWS`] `queries` with these `elements` to their keys in the block. Returns the softmax of
    /// each query, and writes its sums to a row of `sums`, which has the length of `elements`.
    pub fn attend(
        &self,
        queries: &[QueryInfo],
        elements: &[TileElements],
        sums: &mut [PanelFloats],
        scratch: &mut TileScratch,
    ) -> [PartialSoftmax; TILE_ROWS] {
        let mut results = [PartialSoftmax::EMPTY; TILE_ROWS];
        let panels = get_panel_range(get_slot_hull(queries, self.first_position));
        if panels.is_empty() {
            return results;
        }
        let multiply = match queries.len() {
            1 => multiply_panels::<1>,
            2 => multiply_panels::<2>,
            3 => multiply_panels::<3>,
            _ => multiply_panels::<4>,
        };
        let step_count = elements.len();
        let keys = &self.keys.steps[panels.start * step_count..panels.end * step_count];
        multiply(elements, keys, step_count, &mut scratch.scores.as_flattened_mut()[panels.start..], PANEL_COUNT);
        bytemuck::fill_zeroes(&mut scratch.weights[panels.clone()]);
        for (row, query) in queries.iter().enumerate() {
            let slots = query.get_slot_range(self.first_position);
            if !slots.is_empty() {
                results[row] = self.compute_weights(query.scale, slots, row, scratch);
            }
        }
        multiply(&scratch.weights[panels.clone()], &self.values.steps[panels.start..], PANEL_COUNT, sums, step_count);
        results
    }

    /// Turns the dot products of query `row` with the keys in `slots` into int16 weights.
    #[inline(never)]
    fn compute_weights(
        &self,
        query_scale: f32,
        slots: Range<usize>,
        row: usize,
        scratch: &mut TileScratch,
    ) -> PartialSoftmax {
        let row = row % TILE_ROWS;
        let panels = get_panel_range(slots.clone());
        let scores = &mut scratch.scores[row][panels.clone()];
        // The slots of the first and the last panel that the query does not attend to. Their scales may be NaN.
        let masked_ranges =
            [0..slots.start % PANEL_WIDTH, slots.end - panels.start * PANEL_WIDTH..scores.len() * PANEL_WIDTH];
        let fill_masked = |scores: &mut [PanelFloats], value: f32| {
            for range in masked_ranges.iter().filter(|range| !range.is_empty()) {
                bytemuck::cast_slice_mut(scores)[range.clone()].fill(value);
            }
        };

        let query_scale = f32x4::splat(query_scale);
        for (scores, key_scales) in scores.iter_mut().zip(&self.keys.scales[panels.clone()]) {
            *scores = [scores[0] * key_scales[0] * query_scale, scores[1] * key_scales[1] * query_scale];
        }
        let math = VectorMath::new();
        if let Some(softcap) = self.softcap {
            scores.as_flattened_mut().iter_mut().for_each(|score| *score = math.tanh(*score) * softcap);
        }
        fill_masked(scores, f32::NEG_INFINITY);
        let mut maxima = [f32x4::splat(f32::MIN); 2];
        for scores in &*scores {
            maxima = [maxima[0].pmax(scores[0]), maxima[1].pmax(scores[1])];
        }
        let max_score = get_max_lane(maxima);

        let max_scores = f32x4::splat(max_score);
        let mut weight_sums = f32x4::ZERO;
        for (scores, value_scales) in scores.iter_mut().zip(&self.values.scales[panels.clone()]) {
            let weights =
                [math.exp2_nonpositive(scores[0] - max_scores), math.exp2_nonpositive(scores[1] - max_scores)];
            weight_sums += weights[0] + weights[1];
            *scores = [weights[0] * value_scales[0], weights[1] * value_scales[1]];
        }
        fill_masked(scores, 0.0);
        let mut scaled_sums = f32x4::ZERO;
        let mut scaled_maxima = [f32x4::ZERO; 2];
        for weights in &*scores {
            scaled_sums += weights[0] + weights[1];
            scaled_maxima = [scaled_maxima[0].pmax(weights[0]), scaled_maxima[1].pmax(weights[1])];
        }

        // `clamp` propagates the NaN of a value's scale.
        let min_scale = (get_max_lane(scaled_maxima) * (1.0 / MAX_ELEMENT)).max(f32::MIN_POSITIVE);
        let scale = (scaled_sums.sum_lanes() * (1.0 / MAX_WEIGHT_SUM)).clamp(min_scale, f32::INFINITY);
        let factor = f32x4::splat(scale.recip());
        for (weights, scores) in scratch.weights[panels].iter_mut().zip(&*scores) {
            weights[row] = round_to_i16(cast_ref(scores), factor);
        }
        PartialSoftmax { max_score, weight_sum: weight_sums.sum_lanes(), scale }
    }
}

/// Returns the maximum of `values`, which are not NaN.
#[inline(always)]
fn get_max_lane(values: PanelFloats) -> f32 {
    let get_max = |a: f32, b: f32| if a < b { b } else { a };
    let [a, b, c, d] = values[0].pmax(values[1]).to_array();
    get_max(get_max(a, b), get_max(c, d))
}

/// Multiplies `ROWS` rows of `lhs` with each panel of `rhs`. Panels start `rhs_stride` steps apart, and the rows of
/// `output` start `output_stride` panels apart.
#[inline(never)]
fn multiply_panels<const ROWS: usize>(
    lhs: &[TileElements],
    rhs: &[PanelStep],
    rhs_stride: usize,
    output: &mut [PanelFloats],
    output_stride: usize,
) {
    let opaque_pair = black_box(usize::MAX);
    for (panel_index, panel) in rhs.chunks(rhs_stride).enumerate() {
        let mut sums = [[i32x4::ZERO; 2]; ROWS];
        for (lhs, rhs) in lhs.iter().zip(panel) {
            let lhs: &[[i32; 4]; TILE_ROWS] = cast_ref(&hide_address(std::slice::from_ref(lhs))[0]);
            let rhs = hide_address(rhs);
            'pairs: {
                unroll!(pair in [0, 1, 2, 3] {
                    for (row, sums) in sums.iter_mut().enumerate() {
                        let lhs = i32x4::splat(lhs[row][pair]);
                        *sums = [sums[0] + lhs.dot_i16(rhs[pair][0]), sums[1] + lhs.dot_i16(rhs[pair][1])];
                    }
                    // This branch is never taken. Without it LLVM moves all loads before all arithmetic, and V8 spills them.
                    if pair == opaque_pair {
                        break 'pairs;
                    }
                });
            }
        }
        for (row, sums) in sums.iter().enumerate() {
            output[row * output_stride + panel_index] = [sums[0].round_float(), sums[1].round_float()];
        }
    }
}
