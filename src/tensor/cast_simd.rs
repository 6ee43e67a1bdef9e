//! The most common casts, vectorized over groups of 16 elements.
//!
//! Each function returns the number of elements that it converted. It stops before a partial group, and before a group
//! with a NaN or an infinite encoding. The scalar conversions, which define the results, handle the rest.

use bytemuck::{Pod, cast};
use wide::{f32x4, i8x16, i16x8, i32x4, u8x16, u32x4};

use super::minifloat::Minifloat;
use super::simd::interleave;

#[inline(always)]
fn map_groups<S: Pod, T: Pod>(source: &[u8], target: &mut [u8], convert: impl Fn(S) -> Option<T>) -> usize {
    let mut converted_count = 0;
    for (input, output) in source.chunks_exact(size_of::<S>()).zip(target.chunks_exact_mut(size_of::<T>())) {
        let Some(group) = convert(bytemuck::pod_read_unaligned(input)) else { break };
        output.copy_from_slice(bytemuck::bytes_of(&group));
        converted_count += 16;
    }
    converted_count
}

/// Broadcasts `bits` as an opaque value, which stays in a register. V8 rematerializes a vector literal at each use.
#[inline(always)]
fn splat_opaque<V: Pod>(bits: u32) -> V {
    cast(u32x4::splat(std::hint::black_box(bits)))
}

#[inline(always)]
fn as_floats(bits: i32x4) -> f32x4 {
    cast(bits)
}

#[inline(always)]
fn as_bits(floats: f32x4) -> i32x4 {
    cast(floats)
}

#[inline(always)]
fn shift_right_unsigned(bits: i32x4, shift: u32) -> i32x4 {
    cast(cast::<_, u32x4>(bits) >> shift)
}

/// Signed saturation, which preserves the sign of each lane.
#[inline(always)]
fn narrow_to_i16(low: i32x4, high: i32x4) -> i16x8 {
    i16x8::from_i32x8_saturate(cast([low, high]))
}

/// Also true if `values` has infinities of both signs, which merely selects the scalar path.
#[inline(always)]
fn may_contain_nan([a, b, c, d]: [i32x4; 4]) -> bool {
    ((as_floats(a) + as_floats(b)) + (as_floats(c) + as_floats(d))).is_nan().any()
}

/// Converts float32 to `format`. Each result occupies `BITS` bits, which is 8 for every format narrower than 16 bits.
#[inline(never)]
pub(super) fn encode_minifloats<const BITS: u32>(format: Minifloat, source: &[u8], target: &mut [u8]) -> usize {
    let dropped_bits = 23 - format.mantissa_bits;
    let min_normal_bits = (128 - format.bias) << 23;
    let magnitude_mask: i32x4 = splat_opaque(0x7fff_ffff);
    let exponent_mask: i32x4 = splat_opaque(0xff << 23);
    let min_normal: i32x4 = splat_opaque(min_normal_bits);
    let exponent_offset: i32x4 = splat_opaque(dropped_bits << 23);
    let max_magnitude: i32x4 = splat_opaque((format.overflow << dropped_bits) + min_normal_bits - (1 << 23));
    let encode_magnitude = |bits: i32x4| {
        let magnitude = (bits & magnitude_mask).min(max_magnitude);
        let exponent = (magnitude & exponent_mask).max(min_normal);
        // The ULP of `rounding_bias` is that of the result, so the float addition does the rounding.
        let rounding_bias = exponent + exponent_offset;
        let mantissa = as_bits(as_floats(magnitude) + as_floats(rounding_bias)) - rounding_bias;
        mantissa + shift_right_unsigned(exponent - min_normal, dropped_bits)
    };
    let encode_magnitudes = |low, high| narrow_to_i16(encode_magnitude(low), encode_magnitude(high));
    if BITS == 16 {
        let sign_mask: i16x8 = splat_opaque(0x8000_8000);
        let encode = |low, high| encode_magnitudes(low, high) | (narrow_to_i16(low, high) & sign_mask);
        return map_groups(source, target, |values @ [a, b, c, d]: [i32x4; 4]| {
            (!may_contain_nan(values)).then(|| [encode(a, b), encode(c, d)])
        });
    }
    let sign_mask: i8x16 = splat_opaque(0x0101_0101 << (format.bits - 1));
    // The magnitude that takes no sign: 0 in a format without negative zero, and otherwise one that never occurs.
    let unsigned_magnitude: i8x16 = splat_opaque(if format.has_negative_zero() { u32::MAX } else { 0 });
    map_groups(source, target, |values @ [a, b, c, d]: [i32x4; 4]| {
        let magnitudes: i8x16 = cast(u8x16::narrow_i16x8(encode_magnitudes(a, b), encode_magnitudes(c, d)));
        let is_negative =
            i8x16::from_i16x16_saturate(cast([narrow_to_i16(a, b), narrow_to_i16(c, d)])).simd_lt(i8x16::ZERO);
        let signs = is_negative & sign_mask & !magnitudes.simd_eq(unsigned_magnitude);
        (!may_contain_nan(values)).then(|| magnitudes | signs)
    })
}

/// The inverse of [`encode_minifloats`].
#[inline(never)]
pub(super) fn decode_minifloats<const BITS: u32>(format: Minifloat, source: &[u8], target: &mut [u8]) -> usize {
    // The closures take encodings that are aligned to the top of 16-bit lanes.
    let magnitude_mask: i16x8 = splat_opaque(0x7fff_7fff);
    let max_finite: i16x8 = splat_opaque(0x1_0001 * (format.max_finite << (16 - format.bits)));
    let unsigned_nan: i16x8 = splat_opaque(if format.has_negative_zero() { 0x7fff_7fff } else { 0x8000_8000 });
    let bias_difference: i32x4 = splat_opaque((127 - format.bias) << 23);
    let min_normal: f32x4 = splat_opaque((128 - format.bias) << 23);
    let shift = 9 + format.mantissa_bits - format.bits;
    let is_non_finite = |encoded: i16x8| (encoded & magnitude_mask).simd_gt(max_finite) | encoded.simd_eq(unsigned_nan);
    let decode_vector = |magnitudes: i32x4, signs: i32x4| {
        let normal = shift_right_unsigned(magnitudes, shift) + bias_difference;
        // A subnormal that is decoded as a normal number is half of its value plus half of `min_normal`.
        let subnormal = as_floats(normal) + as_floats(normal) - min_normal;
        normal.min(as_bits(subnormal)) | signs
    };
    let decode_half = |encoded: i16x8| {
        let magnitudes = interleave::<2, _>(i32x4::ZERO, cast(encoded & magnitude_mask));
        let signs = interleave::<2, _>(i32x4::ZERO, cast(encoded & !magnitude_mask));
        [decode_vector(magnitudes[0], signs[0]), decode_vector(magnitudes[1], signs[1])]
    };
    let decode_group = |[low, high]: [i16x8; 2]| {
        let has_non_finite = cast::<_, u8x16>(is_non_finite(low) | is_non_finite(high)).any();
        (!has_non_finite).then(|| [decode_half(low), decode_half(high)])
    };
    if BITS == 16 {
        map_groups(source, target, decode_group)
    } else {
        map_groups(source, target, |bytes: u8x16| {
            decode_group(interleave::<1, _>(i16x8::ZERO, cast(bytes << (8 - format.bits))))
        })
    }
}

#[inline(never)]
pub(super) fn encode_bfloat16s(source: &[u8], target: &mut [u8]) -> usize {
    let one: i32x4 = splat_opaque(1);
    let rounding_bias: i32x4 = splat_opaque(0x7fff);
    // The arithmetic shift keeps each result in the range of int16, so narrowing does not saturate.
    let round = |bits: i32x4| (bits + rounding_bias + (shift_right_unsigned(bits, 16) & one)) >> 16u32;
    map_groups(source, target, |values @ [a, b, c, d]: [i32x4; 4]| {
        (!may_contain_nan(values)).then(|| [narrow_to_i16(round(a), round(b)), narrow_to_i16(round(c), round(d))])
    })
}

#[inline(never)]
pub(super) fn convert_u8_to_f32(source: &[u8], target: &mut [u8]) -> usize {
    // With a known zero the compiler would select the unsigned conversion, which x86 lacks.
    let zero: i32x4 = splat_opaque(0);
    let convert_half = |half| {
        let [low, high] = interleave::<2, _>(half, zero);
        [low.round_float(), high.round_float()]
    };
    map_groups(source, target, |bytes| {
        let [low, high] = interleave::<1, _>(bytes, zero);
        Some([convert_half(low), convert_half(high)])
    })
}
