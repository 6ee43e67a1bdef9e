//! Scalar conversion between float32 and the narrower float formats.

use super::dtype::DType;

const INFINITY: u32 = 0x7f80_0000;
const QUIET_NAN: u32 = 0x7fc0_0000;
/// An encoding that no format has.
const NONE: u32 = u32::MAX;

/// A format with a sign, an exponent and a mantissa. The encodings in its fields exclude the sign bit.
#[derive(Clone, Copy)]
pub(super) struct Minifloat {
    pub bits: u32,
    pub mantissa_bits: u32,
    pub bias: u32,
    /// The encoding of the largest finite value.
    pub max_finite: u32,
    infinity: u32,
    /// The encoding of NaN. If it is the sign bit alone, it replaces negative zero.
    nan: u32,
    /// The encoding of a value that overflows: `max_finite`, or the encoding after it.
    pub overflow: u32,
}

impl Minifloat {
    pub const HALF: Self = Self::new(16, 10, 15, 0x7bff, 0x7c00, 0x7e00, 0x7c00);

    const fn new(
        bits: u32,
        mantissa_bits: u32,
        bias: u32,
        max_finite: u32,
        infinity: u32,
        nan: u32,
        overflow: u32,
    ) -> Self {
        Self { bits, mantissa_bits, bias, max_finite, infinity, nan, overflow }
    }

    /// The format of a signed float of at most 8 bits.
    pub fn from_dtype(dtype: DType) -> Option<Self> {
        Some(match dtype {
            DType::F8E5M2 => Self::new(8, 2, 15, 0x7b, 0x7c, 0x7e, 0x7c),
            DType::F8E4M3Fn => Self::new(8, 3, 7, 0x7e, NONE, 0x7f, 0x7f),
            DType::F8E5M2FnUz => Self::new(8, 2, 16, 0x7f, NONE, 0x80, 0x80),
            DType::F8E4M3FnUz => Self::new(8, 3, 8, 0x7f, NONE, 0x80, 0x80),
            DType::F6E3M2Fn => Self::new(6, 2, 3, 0x1f, NONE, 0x20, 0x1f),
            DType::F6E2M3Fn => Self::new(6, 3, 1, 0x1f, NONE, 0x20, 0x1f),
            DType::F4E2M1Fn => Self::new(4, 1, 1, 0x7, NONE, 0x8, 0x7),
            _ => return None,
        })
    }

    /// The same format, except that overflow and infinity saturate to the largest finite value.
    pub fn saturating(self) -> Self {
        Self { overflow: self.max_finite, ..self }
    }

    /// False if the encoding of negative zero means NaN. The 4-bit and 6-bit formats have no NaN at all.
    #[inline(always)]
    pub fn has_negative_zero(self) -> bool {
        self.bits != 8 || self.nan != 0x80
    }

    #[inline(always)]
    fn unsigned_nan(self) -> u32 {
        if self.has_negative_zero() { NONE } else { 0x80 }
    }

    #[inline(always)]
    pub fn decode(self, encoded: u32) -> f32 {
        let sign_bit = 1 << (self.bits - 1);
        let magnitude = encoded & (sign_bit - 1);
        let normal = (magnitude << (23 - self.mantissa_bits)) + ((127 - self.bias) << 23);
        let min_subnormal = f32::from_bits((128 - self.bias - self.mantissa_bits) << 23);
        let subnormal = (magnitude as i32 as f32 * min_subnormal).to_bits();
        let finite = if (magnitude as i32) < 1 << self.mantissa_bits { subnormal } else { normal };
        let non_finite = if magnitude == self.infinity { INFINITY } else { QUIET_NAN };
        let is_non_finite = (magnitude as i32 > self.max_finite as i32) | (encoded == self.unsigned_nan());
        f32::from_bits(if is_non_finite { non_finite } else { finite } | (encoded & sign_bit) << (32 - self.bits))
    }

    /// Rounds to nearest, ties to even.
    #[inline(always)]
    pub fn encode(self, value: f32) -> u32 {
        let dropped_bits = 23 - self.mantissa_bits;
        let magnitude = value.to_bits() & 0x7fff_ffff;
        let rounded = magnitude + (1 << (dropped_bits - 1)) - 1 + (magnitude >> dropped_bits & 1);
        let normal = rounded.wrapping_sub((127 - self.bias) << 23) >> dropped_bits;
        // The ULP of `rounding_bias` is the smallest subnormal, so the float addition does the rounding.
        let rounding_bias = (128 - self.bias + dropped_bits) << 23;
        let subnormal =
            (f32::from_bits(magnitude) + f32::from_bits(rounding_bias)).to_bits().wrapping_sub(rounding_bias);
        let encoded = if (magnitude as i32) < ((128 - self.bias) << 23) as i32 { subnormal } else { normal };
        let encoded = if encoded as i32 > self.max_finite as i32 { self.overflow } else { encoded };
        let encoded = if magnitude as i32 > INFINITY as i32 { self.nan } else { encoded };
        let signed = encoded ^ (value.to_bits() >> 31) << (self.bits - 1);
        if encoded | 0x80 == self.unsigned_nan() { encoded } else { signed }
    }
}

/// Rounds to nearest, ties to even.
#[inline(always)]
pub(super) fn encode_bfloat16(value: f32) -> u16 {
    let bits = value.to_bits();
    let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    (if value.is_nan() { bits & 0x8000_0000 | QUIET_NAN } else { rounded } >> 16) as u16
}

/// Rounds to odd, so that rounding the result again to a much narrower format equals rounding `value` directly.
#[inline(always)]
pub(super) fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    let was_rounded_away = f64::from(nearest.abs()) > value.abs();
    let is_inexact = f64::from(nearest) != value;
    f32::from_bits((nearest.to_bits() - u32::from(was_rounded_away)) | u32::from(is_inexact))
}

/// [`round_to_odd`], for an integer that an `f64` may not represent exactly.
#[inline(always)]
pub(super) fn round_integer_to_odd(value: u64) -> f32 {
    let sticky = if value >> 53 == 0 { value } else { (value | ((value & 0x7ff) + 0x7ff)) & !0x7ff };
    round_to_odd(sticky as f64)
}

/// The rounding mode of a cast to `float8_e8m0fnu`, whose values are powers of two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PowerRounding {
    /// To nearest, with ties rounding up. Zero and negative values become NaN, as in ml_dtypes.
    #[default]
    Nearest,
    /// Up. The sign is ignored.
    Up,
    /// Down. The sign is ignored.
    Down,
}

#[inline(always)]
pub(super) fn decode_e8m0(encoded: u8) -> f32 {
    f32::from_bits(match encoded {
        0 => 1 << 22,
        255 => QUIET_NAN,
        _ => u32::from(encoded) << 23,
    })
}

#[inline(always)]
pub(super) fn encode_e8m0(value: f32, rounding: PowerRounding, saturate: bool) -> u8 {
    let magnitude = value.abs().to_bits();
    let carry = match rounding {
        PowerRounding::Nearest => 1 << 22,
        PowerRounding::Up => (1 << 23) - 1,
        PowerRounding::Down => 0,
    };
    // The smallest value, 2^-127, is a subnormal float32.
    let encoded = (magnitude + if magnitude < 1 << 23 { carry / 2 } else { carry }) >> 23;
    let becomes_nan = value.is_nan() || (value <= 0.0 && rounding == PowerRounding::Nearest && !saturate);
    if becomes_nan { 255 } else { encoded.min(if saturate { 254 } else { 255 }) as u8 }
}
