//! The SIMD kernel of both `uint8` passes: a weighted sum with Pillow's fixed-point weights.
//!
//! The 16-bit dot product sums two taps at a time, so the passes widen their input once into pairs of adjacent pixels.

use std::hint::black_box;

use bytemuck::cast;
use wide::{i16x8, i32x4, u8x16};

use super::filter::FilterTaps;
use crate::tensor::simd::{create_array, narrow_to_i8, narrow_to_i16};

/// The number of samples in one output vector.
pub const LANE_COUNT: usize = 16;
/// The fraction bits of a fixed-point weight.
const FRACTION_BITS: u32 = 22;
/// The dot product takes 16-bit operands, so each weight is split into a high part and this many low bits.
const LOW_BITS: u32 = 11;

/// For each lane, the sample of an even input pixel and that of the next pixel along the axis.
pub type SamplePairs = [i16x8; 4];

/// The high parts of the weights of a pair of pixels, and then the low parts, each as two packed `i16`.
pub type WeightPair = [i32; 2];

pub fn to_fixed_point(weight: f64) -> i32 {
    (weight * f64::from(1 << FRACTION_BITS) + 0.5f64.copysign(weight)) as i32
}

/// The weights of a pass. Zeros pad those of each output pixel to one length, so the kernel's loop is predictable.
pub struct WeightTable {
    pub pair_count: usize,
    /// For each output pixel, the input pair after the last one that it needs. It is at least `pair_count`.
    pub end_pairs: Vec<usize>,
    pub weights: Vec<WeightPair>,
}

impl WeightTable {
    /// The weights of an output pixel are for the `pair_count` pairs before its end. They are in order, or if
    /// `is_circular`, at the index of their pair modulo `pair_count`.
    pub fn new(taps: &[FilterTaps], is_circular: bool) -> Self {
        let pair_count = taps.iter().fold(1, |count, taps| count.max(taps.end().div_ceil(2) - taps.start / 2));
        let mut end_pairs = vec![0; taps.len()];
        let mut weights = vec![[0; 2]; taps.len() * pair_count];
        for (output_index, taps) in taps.iter().enumerate() {
            let end_pair = taps.end().div_ceil(2).max(pair_count);
            end_pairs[output_index] = end_pair;
            let pairs = &mut weights[output_index * pair_count..][..pair_count];
            let mut index =
                if is_circular { taps.start % (2 * pair_count) } else { taps.start - 2 * (end_pair - pair_count) };
            for &weight in &taps.weights {
                let weight = to_fixed_point(weight);
                let [high, low]: &mut [[i16; 2]; 2] = bytemuck::cast_mut(&mut pairs[index / 2]);
                high[index % 2] = (weight >> LOW_BITS) as i16;
                low[index % 2] = (weight & ((1 << LOW_BITS) - 1)) as i16;
                index = if index + 1 == 2 * pair_count { 0 } else { index + 1 };
            }
        }
        Self { pair_count, end_pairs, weights }
    }
}

/// The indices of the first weight pair and the first sample pair of one output vector.
#[derive(Clone, Copy)]
pub struct Operands {
    pub first_weight: usize,
    pub first_sample: usize,
}

/// Writes to each lane of each output the rounded and clamped sum of `pair_count` pairs of samples times weights.
/// Consecutive pairs along the axis are `sample_stride` apart in `samples`.
#[inline(never)]
pub fn sum_pairs(
    pair_count: usize,
    weights: &[WeightPair],
    samples: &[SamplePairs],
    sample_stride: usize,
    operands: &[Operands],
    outputs: &mut [u8x16],
) {
    // The bias rounds, and subtracts 128 for the signed saturation. V8 would rebuild a vector literal at each use.
    let bias = black_box(i32x4::splat(-255 << (FRACTION_BITS - LOW_BITS - 1)));
    let sign_bits = black_box(u8x16::splat(0x80));
    for (output, &Operands { first_weight, first_sample }) in outputs.iter_mut().zip(operands) {
        let [first, rest @ ..] = &weights[first_weight..first_weight + pair_count] else { return };
        let mut index = first_sample;
        let mut sums = multiply_pair(first, &samples[index]);
        for [high_sum, _] in &mut sums {
            *high_sum += bias;
        }
        for weights in rest {
            index += sample_stride;
            let products = multiply_pair(weights, &samples[index]);
            for quarter in 0..4 {
                sums[quarter] = [sums[quarter][0] + products[quarter][0], sums[quarter][1] + products[quarter][1]];
            }
        }
        let [a, b, c, d] = create_array(
            #[inline(always)]
            |quarter| (sums[quarter][0] + (sums[quarter][1] >> LOW_BITS)) >> (FRACTION_BITS - LOW_BITS),
        );
        *output = narrow_to_i8(narrow_to_i16(a, b), narrow_to_i16(c, d)) ^ sign_bits;
    }
}

/// Returns the dot products of each quarter of `samples` with the high parts and the low parts.
#[inline(always)]
fn multiply_pair([high, low]: &WeightPair, samples: &SamplePairs) -> [[i32x4; 2]; 4] {
    let high: i16x8 = cast(i32x4::splat(*high));
    let low: i16x8 = cast(i32x4::splat(*low));
    create_array(
        #[inline(always)]
        |quarter| [samples[quarter].dot(high), samples[quarter].dot(low)],
    )
}
