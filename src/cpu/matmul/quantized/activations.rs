//! Quantizes rows of `lhs` for the integer kernels.

use bytemuck::cast;
use wide::{f32x4, i8x16, i16x8, i32x4, u8x16};

use crate::tensor::simd::{F32x4Ext, I32x4Ext};

/// The instructions that multiply quants. All of them give exact integer sums.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    /// int16 activations, and the dot product of int16 pairs. It needs only simd128.
    Int16,
    /// int8 activations, and the dot product of byte pairs with 16-bit sums. The quants must have at most 6 bits.
    BytePairs,
    /// int8 activations, and the dot product of four bytes with 32-bit sums.
    ByteQuads,
}

impl Arithmetic {
    /// The number of 32-bit words that hold 4 activations.
    #[inline(always)]
    pub const fn get_group_words(self) -> usize {
        match self {
            Arithmetic::Int16 => 2,
            _ => 1,
        }
    }

    /// The number of 32-bit words in a quantized block of `block_len` activations.
    #[inline(always)]
    pub const fn get_block_words(self, block_len: usize) -> usize {
        HEADER_WORDS + block_len / 4 * self.get_group_words()
    }
}

/// The index of the word with the block's float32 scale.
pub const SCALE_WORD: usize = 0;
/// The index of the word with the float32 sum of the dequantized activations.
pub const SUM_WORD: usize = 1;
/// The index of the word with the initial value of an accumulator, which subtracts the zero point of the weights.
pub const ZERO_POINT_WORD: usize = 2;
/// The number of words that precede the quants of a block.
pub const HEADER_WORDS: usize = 3;

/// The encoding of activations that one weight format needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ActivationFormat {
    pub arithmetic: Arithmetic,
    /// The number of activations that share a scale: 16 or 32.
    pub block_len: usize,
    /// The zero point of the weights.
    pub zero_point: i32,
}

impl ActivationFormat {
    /// The number of 32-bit words in a quantized row of `k` activations.
    pub fn get_row_words(self, k: usize) -> usize {
        k / self.block_len * self.arithmetic.get_block_words(self.block_len)
    }

    /// Quantizes `row` as row `lane` of `words`, which interleaves the blocks of `lane_count` rows. A non-finite value
    /// gives a non-finite scale.
    pub fn quantize_row(self, row: &[f32], words: &mut [i32], lane: usize, lane_count: usize) {
        let block_words = self.arithmetic.get_block_words(self.block_len);
        let words = &mut words[lane * block_words..];
        let stride = lane_count * block_words;
        match self.block_len {
            16 => quantize_blocks::<2>(self, row, words, stride),
            _ => quantize_blocks::<4>(self, row, words, stride),
        }
    }
}

/// Combines the four lanes of `vector`, and broadcasts the result.
#[inline(always)]
fn reduce_lanes(vector: i32x4, combine: impl Fn(i32x4, i32x4) -> i32x4) -> i32x4 {
    let [a, b, c, d] = vector.to_array();
    let pairs = combine(vector, i32x4::from_array([c, d, a, b]));
    let [a, b, c, d] = pairs.to_array();
    combine(pairs, i32x4::from_array([b, a, d, c]))
}

/// A block has `8 * VECTORS` activations, and starts every `stride` words.
#[inline(never)]
fn quantize_blocks<const VECTORS: usize>(format: ActivationFormat, row: &[f32], words: &mut [i32], stride: usize) {
    /// Adding this to a float leaves its nearest integer in the low mantissa bits.
    const ROUNDING_BIAS: f32 = 12_582_912.0;
    const MIN_MAGNITUDE: f32 = 1e-30;
    let is_int16 = format.arithmetic == Arithmetic::Int16;
    let max_quant = f32x4::splat(if is_int16 { 32_767.0 } else { 127.0 });
    let (rounding_bias, magnitude_mask, min_magnitude, i16_ones, even_then_odd) = std::hint::black_box((
        f32x4::splat(ROUNDING_BIAS),
        i32x4::splat(i32::MAX),
        cast::<_, i32x4>(f32x4::splat(MIN_MAGNITUDE)),
        i32x4::splat(0x10001),
        u8x16::from_array([0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15]),
    ));
    for (values, block) in row.chunks_exact(8 * VECTORS).zip(words.chunks_mut(stride)) {
        let load = |index: usize| f32x4::load(&values[4 * index..]);
        // As integers, the magnitudes of NaN and infinity exceed all others.
        let maxima =
            (0..2 * VECTORS).fold(min_magnitude, |max, index| max.max(cast::<_, i32x4>(load(index)) & magnitude_mask));
        let max_magnitude: f32x4 = cast(reduce_lanes(maxima, i32x4::max));
        let factor = max_quant / max_magnitude;
        let round =
            |index: usize| cast::<_, i32x4>(load(index) * factor + rounding_bias) - cast::<_, i32x4>(rounding_bias);
        let mut quants = [i32x4::ZERO; VECTORS];
        let mut lane_sums = i32x4::ZERO;
        for (index, quants) in quants.iter_mut().enumerate() {
            *quants = cast(i16x8::from_i32x8_saturate(cast([round(2 * index), round(2 * index + 1)])));
            lane_sums += quants.dot_i16(i16_ones);
        }
        // These sum the first two and the last two activations of each group.
        let [a, b, c, d] = lane_sums.to_array();
        let [first_sum, second_sum] = [a + c, b + d];
        let scale = (max_magnitude / max_quant).first_lane();
        let (header, block_quants) = block.split_at_mut(HEADER_WORDS);
        header[SCALE_WORD] = cast(scale);
        header[SUM_WORD] = cast(scale * (first_sum + second_sum) as f32);
        header[ZERO_POINT_WORD] = match format.arithmetic {
            Arithmetic::BytePairs => {
                cast([(-format.zero_point * first_sum) as i16, (-format.zero_point * second_sum) as i16])
            }
            _ => -format.zero_point * (first_sum + second_sum),
        };
        let mut store =
            |index: usize, vector: i32x4| block_quants[4 * index..][..4].copy_from_slice(&vector.to_array());
        if is_int16 {
            for (index, quants) in quants.into_iter().enumerate() {
                store(index, cast(cast::<_, u8x16>(quants).shuffle_zeroing(even_then_odd)));
            }
        } else {
            for index in 0..VECTORS / 2 {
                store(index, cast(i8x16::from_i16x16_saturate(cast([quants[2 * index], quants[2 * index + 1]]))));
            }
        }
    }
}
