//! Decodes the scales of a panel to float32.
//!
//! The header of a block is every byte but its quants. A panel stores each 16-bit field of the headers as one
//! vector, in which lane `2 * i` belongs to column `i` and lane `2 * i + 1` to column `4 + i`.

use bytemuck::cast;
use wide::{f32x4, i16x8, i32x4, u16x8};

use super::planes::CHUNK_LEN;
use crate::cpu::codegen::unroll;
use crate::graph::{AffineFormat, WeightFormat};
use crate::tensor::BlockType;
use crate::tensor::simd::{F32x4Ext, create_array};

/// One float32 for each column of a panel.
pub type PanelFloats = [f32x4; 2];

/// The number of panels that the kernels process together. They are far apart, since the hardware prefetcher keeps more
/// memory requests in flight for several streams than for one.
pub const STREAM_COUNT: usize = 4;

/// One float32 for each column of each of the panels that are processed together.
pub type StreamFloats = [PanelFloats; STREAM_COUNT];

/// Converts vectors of float16, whose lanes are in the order of a header field.
#[derive(Clone, Copy)]
pub struct HalfDecoder {
    mask: i32x4,
    factor: f32x4,
}

impl HalfDecoder {
    /// 2^112, the ratio of the exponent biases.
    pub const BIAS_FACTOR: f32 = f32::from_bits(239 << 23);

    #[inline(always)]
    pub fn new() -> Self {
        // The constants are opaque, since V8 rematerializes a literal at each use.
        std::hint::black_box(HalfDecoder {
            mask: i32x4::splat(0x8fff_e000_u32 as i32),
            factor: f32x4::splat(Self::BIAS_FACTOR),
        })
    }

    /// Returns finite values divided by [`Self::BIAS_FACTOR`].
    #[inline(always)]
    pub fn decode_unbiased(self, halves: i32x4) -> PanelFloats {
        cast([halves << 16_u32 >> 3_u32 & self.mask, halves >> 3_u32 & self.mask])
    }

    /// Exact for finite values. Infinity and NaN become finite values of at least 65536.
    #[inline(always)]
    pub fn decode_finite(self, halves: i32x4) -> PanelFloats {
        let [low, high] = self.decode_unbiased(halves);
        [low * self.factor, high * self.factor]
    }

    /// Exact for finite values. Infinity and NaN become infinite.
    #[inline(always)]
    pub fn decode(self, halves: i32x4) -> PanelFloats {
        let [low, high] = self.decode_finite(halves);
        let inverse = f32x4::load_constant(&const { 1.0 / Self::BIAS_FACTOR });
        [low * self.factor * inverse, high * self.factor * inverse]
    }
}

/// Converts float16 without subnormal float32 operands, which are slow on Intel processors. The scale of a super-block is
/// often a subnormal float16.
#[inline(always)]
fn decode_super_scale(halves: i32x4) -> PanelFloats {
    let decode = |high_half: i32x4| {
        let sign = high_half & i32x4::splat(i32::MIN);
        let magnitude = high_half >> 3 & i32x4::splat(0x0fff_e000);
        let normal = cast::<_, f32x4>(magnitude | i32x4::splat(224 << 23)) * (1.0 / HalfDecoder::BIAS_FACTOR);
        // If the exponent field is 0, this removes the implicit leading bit. Otherwise it is at least `normal`.
        let subnormal = normal + normal - 1.0 / 16_384.0;
        normal.pmin(subnormal) | cast::<_, f32x4>(sign)
    };
    [decode(halves << 16), decode(halves)]
}

/// Returns `factors` times the int16 lanes of `integers`.
#[inline(always)]
fn multiply_integers(integers: u16x8, factors: PanelFloats) -> PanelFloats {
    let pairs: i32x4 = cast(integers);
    [(pairs << 16_u32 >> 16_u32).round_float() * factors[0], (pairs >> 16_u32).round_float() * factors[1]]
}

/// Extracts `bit_count` bits from `first_bit` of byte `index` of `fields`.
#[inline(always)]
fn extract_bits(fields: &[i32x4], index: usize, first_bit: usize, bit_count: usize) -> u16x8 {
    cast::<_, u16x8>(fields[index / 2]) << (16 - index % 2 * 8 - first_bit - bit_count) as u32
        >> (16 - bit_count) as u32
}

/// Decodes the `headers` of panels to the scale of each block of 16 or 32 quants and, if `format` has offsets, its
/// offset. A weight is `(quant - zero_point) * scale + offset`.
#[inline]
pub fn decode_scales(
    format: WeightFormat,
    headers: &[&[i32x4]; STREAM_COUNT],
    scales: &mut [StreamFloats],
    offsets: &mut [StreamFloats],
) {
    match format {
        WeightFormat::Blocks(BlockType::Q4_0 | BlockType::Q5_0 | BlockType::Q8_0 | BlockType::Iq4Nl)
            if decode_finite_scales(headers, scales) => {}
        WeightFormat::Blocks(block_type) => {
            (0..STREAM_COUNT).for_each(|stream| decode_stream(block_type, headers[stream], stream, scales, offsets));
        }
        WeightFormat::Affine(format) => decode_affine_scales(format, headers, scales, offsets),
        WeightFormat::Float(_) => unreachable!("a float format has no scales"),
    }
}

#[inline(never)]
fn decode_affine_scales(
    format: AffineFormat,
    headers: &[&[i32x4]; STREAM_COUNT],
    scales: &mut [StreamFloats],
    offsets: &mut [StreamFloats],
) {
    let low_half_mask = i32x4::splat(std::hint::black_box(0xffff));
    // Each float32 is in two fields.
    let join_fields = |[low, high]: [i32x4; 2]| -> PanelFloats {
        cast([low & low_half_mask | high << 16, low >> 16 & low_half_mask | high & !low_half_mask])
    };
    let parameter_count = 1 + usize::from(format.has_zero_points);
    let repeat_shift = format.block_size.div_ceil(CHUNK_LEN).ilog2();
    let parameter_len = (scales.len() >> repeat_shift) * parameter_count;
    let parameters: [_; STREAM_COUNT] = create_array(|stream| &headers[stream].as_chunks().0[..parameter_len]);
    for (index, scales) in scales.iter_mut().enumerate() {
        *scales = create_array(|stream| join_fields(parameters[stream][(index >> repeat_shift) * parameter_count]));
    }
    let center = f32x4::splat(format.default_zero_point() as f32);
    for (index, (offsets, scales)) in offsets.iter_mut().zip(scales).enumerate() {
        *offsets = create_array(|stream| {
            let [low, high] = join_fields(parameters[stream][2 * (index >> repeat_shift) + 1]);
            [(center - low) * scales[stream][0], (center - high) * scales[stream][1]]
        });
    }
}

/// Decodes headers that are one float16 each. Returns false if one of them is not finite.
#[inline(never)]
fn decode_finite_scales(headers: &[&[i32x4]; STREAM_COUNT], scales: &mut [StreamFloats]) -> bool {
    let decoder = HalfDecoder::new();
    let headers: [_; STREAM_COUNT] = create_array(|stream| &headers[stream][..scales.len()]);
    let mut max_magnitudes = u16x8::ZERO;
    for (index, scales) in scales.iter_mut().enumerate() {
        for (scale, headers) in scales.iter_mut().zip(headers) {
            let halves: u16x8 = cast(headers[index]);
            max_magnitudes = max_magnitudes.max(halves + halves);
            *scale = decoder.decode_finite(cast(halves));
        }
    }
    !cast::<_, i16x8>(max_magnitudes >> 11).simd_eq(i16x8::splat(31)).any()
}

#[inline(never)]
fn decode_stream(
    block_type: BlockType,
    headers: &[i32x4],
    stream: usize,
    scales: &mut [StreamFloats],
    offsets: &mut [StreamFloats],
) {
    let stream = stream % STREAM_COUNT;
    let negate = |[low, high]: PanelFloats| [-low, -high];
    let center = |integers: u16x8| integers - u16x8::splat(32);
    match block_type {
        BlockType::Q4_1 | BlockType::Q5_1 => {
            let decoder = HalfDecoder::new();
            for ((fields, scale), offset) in headers.chunks_exact(2).zip(&mut *scales).zip(&mut *offsets) {
                scale[stream] = decoder.decode(fields[0]);
                offset[stream] = decoder.decode(fields[1]);
            }
        }
        BlockType::Q2K => {
            for ((fields, scales), offsets) in
                headers.chunks_exact(10).zip(scales.chunks_exact_mut(16)).zip(offsets.chunks_exact_mut(16))
            {
                let scale = decode_super_scale(fields[8]);
                let min = negate(decode_super_scale(fields[9]));
                for index in 0..16 {
                    scales[index][stream] = multiply_integers(extract_bits(fields, index, 0, 4), scale);
                    offsets[index][stream] = multiply_integers(extract_bits(fields, index, 4, 4), min);
                }
            }
        }
        BlockType::Q3K => {
            for (fields, scales) in headers.chunks_exact(7).zip(scales.chunks_exact_mut(16)) {
                let super_scale = decode_super_scale(fields[6]);
                for (index, scale) in scales.iter_mut().enumerate() {
                    let low = extract_bits(fields, index % 8, index / 8 * 4, 4);
                    let high = extract_bits(fields, 8 + index % 4, index / 4 * 2, 2);
                    scale[stream] = multiply_integers(center(low | high << 4), super_scale);
                }
            }
        }
        BlockType::Q4K | BlockType::Q5K => {
            for ((fields, scales), offsets) in
                headers.chunks_exact(8).zip(scales.chunks_exact_mut(8)).zip(offsets.chunks_exact_mut(8))
            {
                let scale = decode_super_scale(fields[0]);
                let min = negate(decode_super_scale(fields[1]));
                let extract = |index: usize, first_bit: usize, bit_count: usize| {
                    extract_bits(fields, 4 + index, first_bit, bit_count)
                };
                unroll!(index in [0, 1, 2, 3] {
                    scales[index][stream] = multiply_integers(extract(index, 0, 6), scale);
                    offsets[index][stream] = multiply_integers(extract(index + 4, 0, 6), min);
                    scales[index + 4][stream] = multiply_integers(extract(index + 8, 0, 4) | extract(index, 6, 2) << 4, scale);
                    offsets[index + 4][stream] = multiply_integers(extract(index + 8, 4, 4) | extract(index + 4, 6, 2) << 4, min);
                });
            }
        }
        BlockType::Q6K => {
            for (fields, scales) in headers.chunks_exact(9).zip(scales.chunks_exact_mut(16)) {
                let [low, high] = decode_super_scale(fields[8]);
                for (&bytes, scales) in fields[..8].iter().zip(scales.chunks_exact_mut(2)) {
                    let extract = |index: u32| (bytes << (24 - 8 * index) >> 24_u32).round_float();
                    scales[0][stream] = [extract(0) * low, extract(2) * high];
                    scales[1][stream] = [extract(1) * low, extract(3) * high];
                }
            }
        }
        BlockType::Iq4Xs => {
            for (fields, scales) in headers.chunks_exact(4).zip(scales.chunks_exact_mut(8)) {
                let super_scale = decode_super_scale(fields[0]);
                for (index, scale) in scales.iter_mut().enumerate() {
                    let low = extract_bits(fields, 4 + index / 2, index % 2 * 4, 4);
                    let high = extract_bits(fields, 2 + index / 4, index % 4 * 2, 2);
                    scale[stream] = multiply_integers(center(low | high << 4), super_scale);
                }
            }
        }
        _ => headers.iter().zip(&mut *scales).for_each(|(&halves, scale)| scale[stream] = decode_super_scale(halves)),
    }
    // The quants of these formats are centered, so that their 16-bit sums do not overflow.
    if matches!(block_type, BlockType::Q5_1 | BlockType::Q5K) {
        let zero_point = f32x4::load_constant(&16.0);
        for (offset, scale) in offsets.iter_mut().zip(scales) {
            (0..2).for_each(|half| offset[stream][half] = scale[stream][half].madd(zero_point, offset[stream][half]));
        }
    }
}
