//! Selects a token from a row of logits, without sorting them.
//!
//! Each filter keeps the logits from some threshold up, which a histogram locates. The maximum of each block of logits
//! lets every pass but the first skip the blocks below the current threshold.

use std::f32::consts::LOG2_E;

use bytemuck::{cast, cast_slice, cast_slice_mut};
use wide::{f32x4, i32x4};

use crate::Result;
use crate::cpu::context::KernelContext;
use crate::cpu::math::VectorMath;
use crate::cpu::normalize::find_max;
use crate::cpu::scratch::{Scratch, scratch_size_of};
use crate::cpu::shared_slice::SharedSlice;
use crate::graph::SampleSettings;
use crate::tensor::simd::{F32x4Ext, interleave};

const BLOCK_LEN: usize = 32;
const BIN_COUNT: usize = 1024;
/// The number of histogram bins for each unit below the largest logit. The last bin has all lower logits.
const BINS_PER_UNIT: f32 = 32.0;

type LogitBlock = [f32x4; BLOCK_LEN / 4];

#[inline(never)]
pub fn run(context: KernelContext<'_>) -> Result<()> {
    let logits = context.input::<f32>(0);
    let settings = context.input::<[f32; SampleSettings::WIDTH]>(1);
    let adjustments = if context.call.inputs[2].is_empty() { &[] } else { context.input::<[f32; 2]>(2) };
    let vocabulary_size = context.input_width(0);
    let padded_len = vocabulary_size.next_multiple_of(BLOCK_LEN * BLOCK_LEN) as u64;
    let scratch_size = 3 * scratch_size_of::<f32>(padded_len) + scratch_size_of::<f32>(padded_len / BLOCK_LEN as u64);
    let output = SharedSlice::new(cast_slice_mut::<u8, i32>(context.output));
    context.tasks.run(settings.len(), scratch_size, &|row, scratch| {
        let logits = &logits[row * vocabulary_size..][..vocabulary_size];
        let token = sample_row(logits, adjustments, SampleSettings::from_row(settings[row]), scratch);
        // SAFETY: no other task has this row.
        #[allow(unsafe_code)]
        unsafe { output.slice_mut(row..row + 1) }.fill(token.map_or(-1, |token| token as i32));
    })
}

fn sample_row(
    logits: &[f32],
    adjustments: &[[f32; 2]],
    settings: SampleSettings,
    mut scratch: Scratch<'_>,
) -> Option<usize> {
    let block_count = logits.len().div_ceil(BLOCK_LEN);
    let blocks = scratch.take::<LogitBlock>(block_count);
    let maxima_blocks = scratch.take::<LogitBlock>(block_count.div_ceil(BLOCK_LEN));
    let candidates = scratch.take::<[f32; 2]>(block_count * BLOCK_LEN);
    if !load_logits(logits, adjustments, blocks, cast_slice_mut(maxima_blocks)) {
        return None;
    }
    let maxima: &[f32] = cast_slice(maxima_blocks);
    let max = find_max(maxima);
    if max == f32::NEG_INFINITY {
        return None;
    }
    let mut kept = KeptLogits { blocks, maxima: Some(maxima), max, threshold: f32::MIN };
    if settings.temperature <= 0.0 {
        let block_index = maxima.iter().position(|&value| value == max)?;
        let offset = cast::<_, [f32; BLOCK_LEN]>(blocks[block_index]).iter().position(|&value| value == max)?;
        return Some(block_index * BLOCK_LEN + offset);
    }
    if settings.top_k >= 1.0 && settings.top_k < logits.len() as f32 {
        let get_count = |_: f64| f64::from(settings.top_k);
        // At least k logits reach the k-th largest block maximum.
        let kept_maxima = KeptLogits { blocks: maxima_blocks, maxima: None, ..kept };
        kept.threshold = kept_maxima.find_threshold(0.0, f32::MIN, &get_count, candidates);
        kept.threshold = kept.find_threshold(0.0, f32::MIN, &get_count, candidates);
    }
    if settings.top_p < 1.0 {
        // The logits below this bound have less than the excluded probability in total.
        let lower_bound = max + libm::logf((1.0 - settings.top_p.max(0.0)) / logits.len() as f32);
        kept.threshold =
            kept.find_threshold(LOG2_E, lower_bound, &|total| total * f64::from(settings.top_p), candidates);
    }
    if settings.min_p > 0.0 {
        kept.threshold = kept.threshold.max(max + libm::logf(settings.min_p.min(1.0)));
    }
    kept.draw_token((LOG2_E / settings.temperature).min(f32::MAX), settings.uniform, cast_slice_mut(candidates))
}

/// Writes the adjusted logits to `blocks`, and the maximum of each block to `maxima`. Excluded tokens and padding are
/// negative infinity. Returns whether all of `logits` are finite.
#[inline(never)]
fn load_logits(logits: &[f32], adjustments: &[[f32; 2]], blocks: &mut [LogitBlock], maxima: &mut [f32]) -> bool {
    let (adjusted, padding) = cast_slice_mut::<_, f32>(blocks).split_at_mut(logits.len());
    let mut is_finite = true;
    for (output, &logit) in adjusted.iter_mut().zip(logits) {
        is_finite &= logit.abs() <= f32::MAX;
        *output = logit;
    }
    for (logit, &[penalty, bias]) in adjusted.iter_mut().zip(adjustments) {
        let value = if *logit > 0.0 { *logit / penalty } else { *logit * penalty } + bias;
        *logit = if bias > f32::MIN { value.clamp(f32::MIN, f32::MAX) } else { f32::NEG_INFINITY };
    }
    padding.fill(f32::NEG_INFINITY);
    maxima[blocks.len()..].fill(f32::NEG_INFINITY);
    for (max, block) in maxima.iter_mut().zip(blocks) {
        let lanes = block[1..].iter().fold(block[0], |max, &logits| max.pmax(logits));
        let [low, high] = interleave::<4, f32x4>(lanes, lanes);
        let [low, high] = interleave::<8, f32x4>(low.pmax(high), low.pmax(high));
        *max = low.pmax(high).first_lane();
    }
    is_finite
}

/// The logits that are at least `threshold`.
#[derive(Clone, Copy)]
struct KeptLogits<'a> {
    blocks: &'a [LogitBlock],
    /// The maximum of each block, if it is known.
    maxima: Option<&'a [f32]>,
    max: f32,
    threshold: f32,
}

impl KeptLogits<'_> {
    /// Iterates over the blocks that may have a kept logit, with their indices.
    fn iter_blocks(&self) -> impl Iterator<Item = (usize, &LogitBlock)> {
        self.blocks
            .iter()
            .enumerate()
            .filter(|(index, _)| self.maxima.is_none_or(|maxima| maxima[*index] >= self.threshold))
    }

    /// Returns `2^((logit - max) * scale)` for the kept logits, and 0 for the others.
    #[inline(always)]
    fn compute_weights(&self, logits: f32x4, scale: f32) -> f32x4 {
        let distances = (logits - self.max).pmax(f32x4::load_constant(&f32::MIN));
        VectorMath::new().exp2_nonpositive(distances * scale) & logits.simd_ge(f32x4::splat(self.threshold))
    }

    /// Returns the histogram bin of each logit. Larger logits have lower bins.
    #[inline(always)]
    fn compute_bins(&self, logits: f32x4) -> i32x4 {
        let bins = ((f32x4::splat(self.max) - logits) * BINS_PER_UNIT).pmin(f32x4::splat((BIN_COUNT - 1) as f32));
        // Adding 2^23 leaves the nearest integer in the low mantissa bits.
        cast::<_, i32x4>(bins + 8_388_608.0) & i32x4::splat(BIN_COUNT as i32 - 1)
    }

    /// Returns the largest threshold whose logits have a weight of at least `get_target(total_weight)`, or the current
    /// threshold if there is none. With a `scale` of 0, a weight is a count. The result is known to be at least `lower_bound`.
    #[inline(never)]
    fn find_threshold(
        &self,
        scale: f32,
        lower_bound: f32,
        get_target: &dyn Fn(f64) -> f64,
        candidates: &mut [[f32; 2]],
    ) -> f32 {
        // Each lane has its own histogram, so that consecutive additions are independent.
        let mut histograms = [[0.0f32; 4]; BIN_COUNT];
        let mut tail_weights = f32x4::ZERO;
        for (block_index, block) in self.iter_blocks() {
            let is_tail = self.maxima.is_some_and(|maxima| maxima[block_index] < lower_bound);
            for &logits in block {
                let weights = self.compute_weights(logits, scale);
                if is_tail {
                    tail_weights += weights;
                } else {
                    let bins: [u32; 4] = cast(self.compute_bins(logits));
                    (0..4)
                        .for_each(|lane| histograms[bins[lane] as usize % BIN_COUNT][lane] += weights.as_array()[lane]);
                }
            }
        }
        let bin_weights = histograms.iter().map(|&lanes| f64::from(f32x4::from(lanes).sum_lanes()));
        let mut remaining = get_target(bin_weights.clone().sum::<f64>() + f64::from(tail_weights.sum_lanes()));
        let Some(boundary_bin) = bin_weights.clone().position(|weight| {
            let is_reached = weight >= remaining;
            remaining -= if is_reached { 0.0 } else { weight };
            is_reached
        }) else {
            return self.threshold;
        };

        let mut candidate_count = 0;
        let bounded = KeptLogits { threshold: self.threshold.max(lower_bound), ..*self };
        for &logits in bounded.iter_blocks().flat_map(|(_, block)| block) {
            let is_in_bin: f32x4 = cast(self.compute_bins(logits).simd_eq(i32x4::splat(boundary_bin as i32)));
            let mut lanes = (is_in_bin & logits.simd_ge(f32x4::splat(self.threshold))).to_bitmask();
            while lanes != 0 {
                let logit = logits.as_array()[lanes.trailing_zeros() as usize % 4];
                candidates[candidate_count] = [logit, self.compute_weights(f32x4::splat(logit), scale).first_lane()];
                candidate_count += 1;
                lanes &= lanes - 1;
            }
        }
        select_by_weight(&mut candidates[..candidate_count], remaining).unwrap_or(self.threshold)
    }

    /// Returns the first token whose cumulative weight exceeds `uniform` times the total weight.
    #[inline(never)]
    fn draw_token(&self, scale: f32, uniform: f32, block_weights: &mut [f32]) -> Option<usize> {
        let block_weights = &mut block_weights[..self.blocks.len()];
        block_weights.fill(0.0);
        let mut total = 0.0;
        for (index, block) in self.iter_blocks() {
            let sums = block.iter().fold(f32x4::ZERO, |sums, &logits| sums + self.compute_weights(logits, scale));
            block_weights[index] = sums.sum_lanes();
            total += f64::from(block_weights[index]);
        }
        let mut remaining = total * f64::from(uniform);
        let block_index = find_cumulative_index(block_weights, &mut remaining)?;
        let weights: [f32; BLOCK_LEN] =
            cast(self.blocks[block_index].map(|logits| self.compute_weights(logits, scale)));
        Some(block_index * BLOCK_LEN + find_cumulative_index(&weights, &mut remaining)?)
    }
}

/// Returns the first index whose cumulative weight exceeds `remaining`, and subtracts the earlier weights from it. If
/// rounding leaves no such index, returns the last one with a positive weight.
fn find_cumulative_index(weights: &[f32], remaining: &mut f64) -> Option<usize> {
    let last_index = weights.iter().rposition(|&weight| weight > 0.0)?;
    for (index, &weight) in weights[..last_index].iter().enumerate() {
        if f64::from(weight) > *remaining {
            return Some(index);
        }
        *remaining -= f64::from(weight);
    }
    Some(last_index)
}

/// Returns the largest logit at which the weight of the `[logit, weight]` `candidates` from it up reaches `target`, or
/// else the smallest logit. Each pass halves the range of the logits' bits, and discards the other half's candidates.
fn select_by_weight(mut candidates: &mut [[f32; 2]], mut target: f64) -> Option<f32> {
    // Integers in the order of the floats. Adding 0 turns -0 into +0.
    let to_key = |logit: f32| {
        let bits = (logit + 0.0).to_bits() as i32;
        bits ^ ((bits >> 31) & i32::MAX)
    };
    loop {
        let keys = candidates.iter().map(|&[logit, _]| to_key(logit));
        let min_key = keys.clone().min()?;
        let max_key = keys.max()?;
        if min_key == max_key {
            return Some(candidates[0][0]);
        }
        let pivot = min_key.wrapping_add((max_key.abs_diff(min_key) / 2) as i32);
        let get_upper_weight = |&[logit, weight]: &[f32; 2]| f64::from(weight * f32::from(to_key(logit) > pivot));
        let upper_weight: f64 = candidates.iter().map(get_upper_weight).sum();
        let keeps_upper = upper_weight >= target;
        target -= if keeps_upper { 0.0 } else { upper_weight };
        let mut kept_count = 0;
        for index in 0..candidates.len() {
            candidates[kept_count] = candidates[index];
            kept_count += usize::from((to_key(candidates[index][0]) > pivot) == keeps_upper);
        }
        candidates = &mut candidates[..kept_count];
    }
}
