//! Conversion between element types, with the results of NumPy and ml_dtypes.
//!
//! Rust's primitive types convert directly. Any other source is first widened to a primitive type, and any other
//! target is narrowed from one.

use bytemuck::Pod;

use super::bits::{pack_bits, unpack_bits};
use super::cast_simd;
use super::dtype::{DType, DTypeKind};
use super::minifloat::{
    Minifloat, PowerRounding, decode_e8m0, encode_bfloat16, encode_e8m0, round_integer_to_odd, round_to_odd,
};
use crate::{Result, ensure};

/// The options of ONNX's `Cast`. The default matches ml_dtypes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CastOptions {
    /// A value too large for a float8 becomes its largest finite value, rather than infinity or NaN.
    pub saturate: bool,
    /// The rounding mode of a cast to `float8_e8m0fnu`.
    pub power_rounding: PowerRounding,
}

/// The elements in one chunk of a cast with several steps. Each chunk of packed elements starts on a byte boundary.
const CHUNK_LEN: usize = 512;

/// Converts the first `count` packed elements of `source` into `target`. Neither needs alignment.
///
/// Floats round once, to nearest, ties to even. Integers wrap. A complex number loses its imaginary part. A float
/// becomes an integer by dropping its fraction, and NaN gives 0. So does a float out of range, if either type is one of
/// ml_dtypes'; between NumPy's own, it wraps if the integer is unsigned or narrower than 32 bits, and else saturates.
///
/// # Errors
/// `InvalidArgument` if either slice is too short for `count` elements.
pub fn cast(
    from: DType,
    source: &[u8],
    to: DType,
    target: &mut [u8],
    count: usize,
    options: CastOptions,
) -> Result<()> {
    let is_long_enough =
        |dtype: DType, len: usize| dtype.packed_bytes(count as u64).is_some_and(|bytes| bytes <= len as u64);
    ensure!(
        is_long_enough(from, source.len()) && is_long_enough(to, target.len()),
        InvalidArgument,
        "cannot cast {count} elements from {from} to {to}: the source has {} bytes and the target has {} bytes",
        source.len(),
        target.len()
    );
    let source = &source[..get_byte_count(from, count)];
    let target = &mut target[..get_byte_count(to, count)];

    if from == to {
        target.copy_from_slice(source);
    } else if from.kind() == DTypeKind::Complex && to.kind() == DTypeKind::Complex {
        convert_primitives(get_primitive_type(from), source, get_primitive_type(to), target);
    } else if from.kind() == DTypeKind::Complex && to == DType::Bool {
        for (flag, parts) in target.iter_mut().zip(source.chunks_exact(from.bits() / 8)) {
            let mut flags = [0; 2];
            convert_primitives(get_primitive_type(from), parts, to, &mut flags);
            *flag = flags[0] | flags[1];
        }
    } else if get_primitive_type(from) == from && (get_primitive_type(to) == to || to == DType::Bool) {
        convert_primitives(from, source, to, target);
    } else {
        cast_in_steps(from, source, to, target, count, options);
    }
    Ok(())
}

fn get_byte_count(dtype: DType, count: usize) -> usize {
    (count as u64 * dtype.bits() as u64).div_ceil(8) as usize
}

/// Returns the primitive type through which values of `dtype` are converted.
fn get_primitive_type(dtype: DType) -> DType {
    match (dtype.kind(), dtype.bits()) {
        (DTypeKind::Signed, ..8) => DType::I8,
        (DTypeKind::Unsigned, ..8) | (DTypeKind::Bool, _) => DType::U8,
        (DTypeKind::Float, ..32) | (DTypeKind::Complex, 64) => DType::F32,
        (DTypeKind::Complex, _) => DType::F64,
        _ => dtype,
    }
}

fn cast_in_steps(from: DType, source: &[u8], to: DType, target: &mut [u8], count: usize, options: CastOptions) {
    let wide_from = get_primitive_type(from);
    let wide_to = if to == DType::Bool { to } else { get_primitive_type(to) };
    let mut widened = [0; CHUNK_LEN * 8];
    let mut bounded = [0; CHUNK_LEN * 8];
    let mut converted = [0; CHUNK_LEN * 8];
    let bounds = get_integer_bounds(from, to);
    let chunks = source.chunks(get_byte_count(from, CHUNK_LEN)).zip(target.chunks_mut(get_byte_count(to, CHUNK_LEN)));
    for (index, (mut values, target)) in chunks.enumerate() {
        let count = CHUNK_LEN.min(count - index * CHUNK_LEN);
        if wide_from == to {
            widen_to_primitive(from, values, target);
            continue;
        }
        if wide_from != from {
            let widened = &mut widened[..get_byte_count(wide_from, count)];
            widen_to_primitive(from, values, widened);
            values = widened;
        }
        if let Some((min, end)) = bounds {
            let bounded = &mut bounded[..values.len()];
            if wide_from == DType::F32 {
                map_elements(values, bounded, |x: f32| if (x.trunc() >= min) & (x < end) { x } else { 0.0 });
            } else {
                map_elements(
                    values,
                    bounded,
                    |x: f64| if (x.trunc() >= min.into()) & (x < end.into()) { x } else { 0.0 },
                );
            }
            values = bounded;
        }
        if wide_to == to {
            convert_primitives(wide_from, values, to, target);
            continue;
        }
        if wide_from != wide_to {
            let converted = &mut converted[..get_byte_count(wide_to, count)];
            if to.kind() == DTypeKind::Float {
                convert_to_odd_f32(wide_from, values, converted);
            } else {
                convert_primitives(wide_from, values, wide_to, converted);
            }
            values = converted;
        }
        narrow_from_primitive(values, to, target, options);
    }
}

/// Returns the half-open range outside which a float becomes the integer 0, for the casts that ml_dtypes defines.
fn get_integer_bounds(from: DType, to: DType) -> Option<(f32, f32)> {
    let from_ml_dtypes = from.kind() == DTypeKind::Float && from.bits() < 32 && from != DType::F16;
    let to_ml_dtypes = to.bits() < 8 && matches!(from.kind(), DTypeKind::Float | DTypeKind::Complex);
    let value_count = 2f32.powi(to.bits() as i32);
    match to.kind() {
        DTypeKind::Signed if from_ml_dtypes || to_ml_dtypes => Some((-value_count / 2.0, value_count / 2.0)),
        DTypeKind::Unsigned if from_ml_dtypes || to_ml_dtypes => Some((0.0, value_count)),
        _ => None,
    }
}

/// Converts to float32 by rounding to odd, so that [`narrow_from_primitive`] does not round twice.
fn convert_to_odd_f32(from: DType, source: &[u8], target: &mut [u8]) {
    match from {
        DType::F64 => map_elements(source, target, round_to_odd),
        DType::I32 => map_elements(source, target, |x: i32| round_to_odd(x.into())),
        DType::U32 => map_elements(source, target, |x: u32| round_to_odd(x.into())),
        DType::I64 => map_elements(source, target, |x: i64| round_integer_to_odd(x.unsigned_abs()).copysign(x as f32)),
        DType::U64 => map_elements(source, target, round_integer_to_odd),
        _ => convert_primitives(from, source, DType::F32, target),
    }
}

/// Applies `convert` to unaligned elements, in a loop that the compiler vectorizes. Each loop is a separate function,
/// which a wasm engine optimizes as soon as it is hot.
#[inline(never)]
fn map_elements<S: Pod, T: Pod>(source: &[u8], target: &mut [u8], convert: impl Fn(S) -> T) {
    for (input, output) in source.chunks_exact(size_of::<S>()).zip(target.chunks_exact_mut(size_of::<T>())) {
        output.copy_from_slice(bytemuck::bytes_of(&convert(bytemuck::pod_read_unaligned(input))));
    }
}

/// Like [`map_elements`], but skips the first `converted_count` elements.
#[inline(always)]
fn map_remaining<S: Pod, T: Pod>(converted_count: usize, source: &[u8], target: &mut [u8], convert: impl Fn(S) -> T) {
    map_elements(&source[converted_count * size_of::<S>()..], &mut target[converted_count * size_of::<T>()..], convert);
}

/// Converts at most [`CHUNK_LEN`] elements of `from` to its primitive type.
fn widen_to_primitive(from: DType, source: &[u8], target: &mut [u8]) {
    let mut unpacked = [0; CHUNK_LEN];
    let mut source = source;
    if from.bits() < 8 {
        let encodings = &mut unpacked[..target.len() / (get_primitive_type(from).bits() / 8)];
        unpack_bits(from.bits(), source, encodings);
        source = encodings;
    }
    match (from, Minifloat::from_dtype(from)) {
        (_, Some(format)) => {
            let converted_count = cast_simd::decode_minifloats::<8>(format, source, target);
            map_remaining(converted_count, source, target, |encoded: u8| format.decode(encoded.into()));
        }
        (DType::F16, _) => {
            let converted_count = cast_simd::decode_minifloats::<16>(Minifloat::HALF, source, target);
            map_remaining(converted_count, source, target, |encoded: u16| Minifloat::HALF.decode(encoded.into()));
        }
        (DType::BF16, _) => map_elements(source, target, |encoded: u16| u32::from(encoded) << 16),
        (DType::F8E8M0Fnu, _) => map_elements(source, target, decode_e8m0),
        (DType::Bool, _) => map_elements(source, target, |flag: u8| u8::from(flag != 0)),
        (DType::C64, _) => map_elements(source, target, |[real, _]: [f32; 2]| real),
        (DType::C128, _) => map_elements(source, target, |[real, _]: [f64; 2]| real),
        (DType::I2 | DType::I4, _) => {
            let sign = 1 << (from.bits() - 1);
            map_elements(source, target, |encoded: u8| (encoded ^ sign).wrapping_sub(sign));
        }
        _ => target.copy_from_slice(source),
    }
}

/// Converts at most [`CHUNK_LEN`] elements to `to` from its primitive type.
fn narrow_from_primitive(source: &[u8], to: DType, target: &mut [u8], options: CastOptions) {
    match (to, Minifloat::from_dtype(to)) {
        (_, Some(format)) if to.bits() == 8 => {
            encode_to_bytes(if options.saturate { format.saturating() } else { format }, source, target);
        }
        (_, Some(format)) => {
            let encodings = &mut [0; CHUNK_LEN][..source.len() / 4];
            encode_to_bytes(format, source, encodings);
            pack_bits(to.bits(), encodings, target);
        }
        (DType::F16, _) => {
            let converted_count = cast_simd::encode_minifloats::<16>(Minifloat::HALF, source, target);
            map_remaining(converted_count, source, target, |value| Minifloat::HALF.encode(value) as u16);
        }
        (DType::BF16, _) => map_remaining(cast_simd::encode_bfloat16s(source, target), source, target, encode_bfloat16),
        (DType::F8E8M0Fnu, _) => {
            map_elements(source, target, |value| encode_e8m0(value, options.power_rounding, options.saturate));
        }
        (DType::C64, _) => map_elements(source, target, |real: f32| [real, 0.0]),
        (DType::C128, _) => map_elements(source, target, |real: f64| [real, 0.0]),
        _ => pack_bits(to.bits(), source, target),
    }
}

#[inline(never)]
fn encode_to_bytes(format: Minifloat, source: &[u8], target: &mut [u8]) {
    map_remaining(cast_simd::encode_minifloats::<8>(format, source, target), source, target, |value| {
        format.encode(value) as u8
    });
}

/// Converts between two primitive types, or from one to bool.
#[allow(clippy::unnecessary_cast, reason = "the macro casts every type to every type")]
fn convert_primitives(from: DType, source: &[u8], to: DType, target: &mut [u8]) {
    macro_rules! convert_from {
        ($type:ty) => {
            match to {
                DType::Bool => map_elements(source, target, |x: $type| u8::from(x != 0 as $type)),
                DType::I8 | DType::U8 => map_elements(source, target, |x: $type| x as i32 as u8),
                DType::I16 | DType::U16 => map_elements(source, target, |x: $type| x as i32 as u16),
                DType::U32 if from.kind() == DTypeKind::Float => {
                    map_elements(source, target, |x: $type| x as i64 as u32)
                }
                DType::I32 | DType::U32 => map_elements(source, target, |x: $type| x as i32),
                DType::U64 if from.kind() == DTypeKind::Float => {
                    map_elements(source, target, |x: $type| if x > 0 as $type { x as u64 } else { x as i64 as u64 })
                }
                DType::I64 | DType::U64 => map_elements(source, target, |x: $type| x as i64),
                DType::F32 => map_elements(source, target, |x: $type| x as f32),
                _ => map_elements(source, target, |x: $type| x as f64),
            }
        };
    }
    match from {
        DType::I8 => convert_from!(i8),
        DType::U8 if to == DType::F32 => {
            map_remaining(cast_simd::convert_u8_to_f32(source, target), source, target, |x: u8| f32::from(x));
        }
        DType::U8 => convert_from!(u8),
        DType::I16 => convert_from!(i16),
        DType::U16 => convert_from!(u16),
        DType::I32 => convert_from!(i32),
        DType::U32 => convert_from!(u32),
        DType::I64 => convert_from!(i64),
        DType::U64 => convert_from!(u64),
        DType::F32 => convert_from!(f32),
        _ => convert_from!(f64),
    }
}

#[cfg(test)]
mod tests {
    use half::{bf16, f16};

    use super::*;

    fn cast_all<S: Pod, T: Pod>(from: DType, values: &[S], to: DType, options: CastOptions) -> Vec<T> {
        let mut target = vec![T::zeroed(); values.len()];
        let source = bytemuck::cast_slice(values);
        cast(from, source, to, bytemuck::cast_slice_mut(&mut target), values.len(), options).unwrap();
        target
    }

    #[test]
    fn sixteen_bit_floats_match_the_half_crate() {
        let encodings: Vec<u16> = (0..=u16::MAX).filter(|&encoded| !f16::from_bits(encoded).is_nan()).collect();
        let widened: Vec<u32> = cast_all(DType::F16, &encodings, DType::F32, CastOptions::default());
        assert!(
            encodings
                .iter()
                .zip(widened)
                .all(|(&encoded, actual)| f16::from_bits(encoded).to_f32().to_bits() == actual)
        );

        let near_ties = (0..1 << 20).step_by(7).flat_map(|high: u32| [0, 1, 0xfff].map(|low| high << 12 | low));
        let values: Vec<f32> = near_ties.map(f32::from_bits).filter(|value| !value.is_nan()).collect();
        let float16s: Vec<u16> = cast_all(DType::F32, &values, DType::F16, CastOptions::default());
        assert!(values.iter().zip(float16s).all(|(&value, actual)| f16::from_f32(value).to_bits() == actual));
        let bfloat16s: Vec<u16> = cast_all(DType::F32, &values, DType::BF16, CastOptions::default());
        assert!(values.iter().zip(bfloat16s).all(|(&value, actual)| bf16::from_f32(value).to_bits() == actual));
    }

    #[test]
    fn saturation_keeps_float8s_finite() {
        let saturate = CastOptions { saturate: true, ..CastOptions::default() };
        for (dtype, largest) in [
            (DType::F8E4M3Fn, 448.0),
            (DType::F8E4M3FnUz, 240.0),
            (DType::F8E5M2, 57344.0),
            (DType::F8E5M2FnUz, 57344.0),
        ] {
            let encodings: Vec<u8> = cast_all(DType::F32, &[1e9, f32::NEG_INFINITY, f32::NAN], dtype, saturate);
            let values: Vec<f32> = cast_all(dtype, &encodings, DType::F32, saturate);
            assert_eq!(values[..2], [largest, -largest], "{dtype}");
            assert!(values[2].is_nan(), "{dtype}");
        }
    }

    #[test]
    fn e8m0_supports_each_rounding_mode() {
        for (power_rounding, expected) in [
            (PowerRounding::Up, [127, 128, 128, 254, 0]),
            (PowerRounding::Down, [127, 127, 127, 254, 0]),
            (PowerRounding::Nearest, [127, 127, 128, 254, 0]),
        ] {
            let options = CastOptions { saturate: true, power_rounding };
            let encodings: Vec<u8> = cast_all(DType::F32, &[1.0, 1.1, 1.5, f32::MAX, 0.0], DType::F8E8M0Fnu, options);
            assert_eq!(encodings, expected);
        }
    }

    #[test]
    fn rejects_short_buffers() {
        assert!(cast(DType::F32, &[0; 7], DType::U8, &mut [0; 2], 2, CastOptions::default()).is_err());
        assert!(cast(DType::U8, &[0; 3], DType::I4, &mut [0; 1], 3, CastOptions::default()).is_err());
    }
}
