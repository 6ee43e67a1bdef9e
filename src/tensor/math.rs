//! Vectorized approximations of activation functions. All of them propagate NaN.
//!
//! The coefficients are minimax fits, highest power first. The stated error bounds include float32 rounding.
#![cfg_attr(not(feature = "cpu"), allow(dead_code, reason = "most functions serve the CPU kernels"))]

use std::f32::consts::{FRAC_1_PI, LOG2_E};

use wide::{f32x4, i32x4};

use super::simd::{F32x4Ext, OpaqueZero};

/// Adding this to a float leaves its nearest integer, plus the exponent bias 127, in the low mantissa bits.
const ROUNDING_BIAS: f32 = 12_583_039.0;

#[inline(always)]
fn from_biased_exponent(biased_exponent: i32x4) -> f32x4 {
    bytemuck::cast::<i32x4, _>(biased_exponent << 23)
}

/// Replaces each lane of `results` that `mask` selects with `function` of that lane of `x`.
#[inline(always)]
fn replace_lanes(results: f32x4, mask: f32x4, x: f32x4, function: fn(f32) -> f32) -> f32x4 {
    #[cold]
    #[inline(never)]
    fn map_lanes(x: f32x4, function: fn(f32) -> f32) -> f32x4 {
        x.to_array().map(function).into()
    }
    if mask.any() { mask.select(map_lanes(x, function), results) } else { results }
}

/// Evaluates the approximations. Create it outside a loop: their constants are then computed once, before the loop,
/// which makes them two to three times faster under V8.
#[derive(Clone, Copy)]
pub struct VectorMath(OpaqueZero);

impl VectorMath {
    #[inline(always)]
    pub fn new() -> VectorMath {
        VectorMath(OpaqueZero::new())
    }

    #[inline(always)]
    fn splat(self, value: f32) -> f32x4 {
        self.0.splat(value)
    }

    #[inline(always)]
    fn evaluate_polynomial<const N: usize>(self, x: f32x4, coefficients: [f32; N]) -> f32x4 {
        let mut sum = self.splat(coefficients[0]);
        for &coefficient in &coefficients[1..] {
            sum = sum.madd(x, self.splat(coefficient));
        }
        sum
    }

    #[inline(always)]
    fn clamp(self, x: f32x4, min: f32, max: f32) -> f32x4 {
        x.pmax(self.splat(min)).pmin(self.splat(max))
    }

    /// Decomposes `e^x` into `mantissa * 2^exponent`. The exponent is biased by 127, and only its low bits are valid.
    #[inline(always)]
    fn decompose_exp(self, x: f32x4) -> (f32x4, i32x4) {
        let (reduced, exponent) = self.reduce_by_ln_2(x);
        let coefficients = [0.008_290_315, 0.041_897_93, 0.166_676_36, 0.499_991_5, 0.999_999_7, 1.0];
        (self.evaluate_polynomial(reduced, coefficients), exponent)
    }

    /// Decomposes `x` into `reduced + exponent * ln 2`. The exponent is as for [`Self::decompose_exp`].
    #[inline(always)]
    fn reduce_by_ln_2(self, x: f32x4) -> (f32x4, i32x4) {
        let rounding_bias = self.splat(ROUNDING_BIAS);
        // Cody-Waite range reduction: the high part of -ln 2 has few bits, so its product with `exponent` is exact.
        let negative_ln_2_high = self.splat(-355.0 / 512.0);
        let negative_ln_2_low = self.splat(2.121_944_4e-4);
        let biased_exponent = x.madd(self.splat(LOG2_E), rounding_bias);
        let exponent = biased_exponent - rounding_bias;
        let reduced = exponent.madd(negative_ln_2_low, exponent.madd(negative_ln_2_high, x));
        (reduced, bytemuck::cast(biased_exponent))
    }

    /// The relative error is below 3e-7 wherever the result is a normal number.
    #[inline(always)]
    pub fn exp(self, x: f32x4) -> f32x4 {
        let (mantissa, exponent) = self.decompose_exp(self.clamp(x, -104.0, 89.0));
        // Two factors reach the infinities and subnormals that a single exponent field cannot.
        let exponent_sum = exponent + i32x4::splat(127);
        let first_exponent = exponent_sum >> 1;
        mantissa * from_biased_exponent(first_exponent) * from_biased_exponent(exponent_sum - first_exponent)
    }

    /// `e^x - 1`. The relative error is below 3e-7.
    #[inline(always)]
    pub fn expm1(self, x: f32x4) -> f32x4 {
        let (reduced, exponent) = self.reduce_by_ln_2(self.clamp(x, -30.0, 89.0));
        let coefficients = [0.001_394_647_9, 0.008_366_602, 0.041_666_28, 0.166_665_43, 0.5];
        let reduced_result = self.evaluate_polynomial(reduced, coefficients).madd(reduced * reduced, reduced);
        // Half of the power of two is finite wherever the result is.
        let half_power = from_biased_exponent(exponent - i32x4::splat(1));
        let half_result = reduced_result.madd(half_power, half_power - self.splat(0.5));
        x.abs().simd_lt(self.splat(1e-10)).select(x, half_result + half_result)
    }

    /// `ln(1 + x)`. The relative error is below 3e-7. It is vectorized from -0.5 to 1, which covers softplus.
    #[inline(always)]
    pub fn log1p(self, x: f32x4) -> f32x4 {
        // ln(1 + x) = 2 * atanh(ratio / 2)
        let ratio = x / x.madd(self.splat(0.5), self.splat(1.0));
        let square = ratio * ratio;
        let coefficients = [0.280_244_66 / 512.0, 0.279_991_4 / 128.0, 0.400_217 / 32.0, 0.666_664_1 / 8.0];
        let result = self.evaluate_polynomial(square, coefficients).madd(square * ratio, ratio);
        replace_lanes(result, x.simd_lt(self.splat(-0.5)) | self.splat(1.0).simd_lt(x), x, f32::ln_1p)
    }

    /// The absolute error is below 2e-7. It is vectorized for magnitudes up to 3000.
    #[inline(always)]
    pub fn sin(self, x: f32x4) -> f32x4 {
        // The bias is odd, so the lowest mantissa bit of the sum is set for an even multiple of π.
        let biased_multiple = x.madd(self.splat(FRAC_1_PI), self.splat(ROUNDING_BIAS));
        let multiple = biased_multiple - self.splat(ROUNDING_BIAS);
        // The first two parts of π have 14 bits, so their products with `multiple` are exact.
        let mut reduced = x;
        for part in [12867.0 / 4096.0, 15786.0 / 67_108_864.0, 1.984_187e-9] {
            reduced = multiple.madd(self.splat(-part), reduced);
        }
        let coefficients = [2.605_774_3e-6, -1.980_96e-4, 0.008_333_066, -0.166_666_6, 1.0];
        let magnitude = self.clamp(reduced * self.evaluate_polynomial(reduced * reduced, coefficients), -1.0, 1.0);
        let sign = (bytemuck::cast::<_, i32x4>(biased_multiple) + i32x4::splat(1)) << 31;
        replace_lanes(
            magnitude ^ bytemuck::cast::<i32x4, f32x4>(sign),
            self.splat(3000.0).simd_lt(x.abs()),
            x,
            f32::sin,
        )
    }

    /// `2^x` for `x <= 0`. The relative error is below 3e-7, and results below 1e-38 are flushed to zero.
    #[inline(always)]
    #[allow(clippy::approx_constant, reason = "a fitted coefficient, which is near ln 2 but not equal to it")]
    pub fn exp2_nonpositive(self, x: f32x4) -> f32x4 {
        // At -127 the biased exponent is 0, so the power of two is 0.
        let x = x.pmax(self.splat(-127.0));
        let rounding_bias = self.splat(ROUNDING_BIAS);
        let biased_exponent = x + rounding_bias;
        let coefficients = [0.001_326_472_7, 0.009_671_513, 0.055_507_336, 0.240_222_42, 0.693_147, 1.0];
        let mantissa = self.evaluate_polynomial(x - (biased_exponent - rounding_bias), coefficients);
        mantissa * from_biased_exponent(bytemuck::cast(biased_exponent))
    }

    /// The relative error is below 5e-7 wherever the result is a normal number.
    #[inline(always)]
    pub fn sigmoid(self, x: f32x4) -> f32x4 {
        let one = self.splat(1.0);
        // At -30 the exponential is lost in the sum. At 89 its biased exponent is 255, so the sum is infinite.
        let (mantissa, exponent) = self.decompose_exp(self.clamp(self.splat(0.0) - x, -30.0, 89.0));
        one / mantissa.madd(from_biased_exponent(exponent), one)
    }

    /// The relative error is below 5e-7.
    #[inline(always)]
    pub fn tanh(self, x: f32x4) -> f32x4 {
        let x = self.clamp(x, -9.0, 9.0);
        let square = x * x;
        let numerator =
            self.evaluate_polynomial(square, [1.335_469_2e-8, 2.060_910_6e-5, 0.003_495_589_6, 0.133_810_27, 1.0]);
        let denominator =
            self.evaluate_polynomial(square, [7.776_571_4e-7, 0.000_328_563_74, 0.025_876_988, 0.467_143_42, 1.0]);
        self.clamp(x * numerator / denominator, -1.0, 1.0)
    }

    /// Returns `erf(x * sqrt(square_scale)) / x * scale`, where the argument of `erf` is at most 4 in magnitude. The
    /// two scales are constants, which are folded into the coefficients.
    #[inline(always)]
    #[allow(clippy::approx_constant, reason = "a fitted coefficient, which is near 2 / sqrt(pi) but not equal to it")]
    fn compute_erf_ratio(self, x: f32x4, square_scale: f64, scale: f64) -> f32x4 {
        #[inline(always)]
        fn rescale(coefficients: [f64; 6], square_scale: f64, mut scale: f64) -> [f32; 6] {
            let mut scaled = [0.0; 6];
            for index in (0..6).rev() {
                scaled[index] = (coefficients[index] * scale) as f32;
                scale *= square_scale;
            }
            scaled
        }
        let numerator = [1.986_782_8e-6, 0.000_284_566_7, 0.003_883_364_6, 0.053_101_808, 0.193_545_5, 1.128_379_1];
        let denominator = [3.742_022e-5, 0.001_185_576_8, 0.015_207_292, 0.115_350_19, 0.504_857_8, 1.0];
        self.evaluate_polynomial(x * x, rescale(numerator, square_scale, scale * square_scale.sqrt()))
            / self.evaluate_polynomial(x * x, rescale(denominator, square_scale, 1.0))
    }

    /// The relative error is below 5e-7.
    #[inline(always)]
    pub fn erf(self, x: f32x4) -> f32x4 {
        let x = self.clamp(x, -4.0, 4.0);
        self.clamp(x * self.compute_erf_ratio(x, 1.0, 1.0), -1.0, 1.0)
    }

    /// The absolute error is below `5e-7 * max(1, x)`, or 2e-6 for negative `x`.
    #[inline(always)]
    pub fn gelu(self, x: f32x4) -> f32x4 {
        let gate = self.compute_erf_ratio(x, 0.5, 0.5).madd(x, self.splat(0.5)).pmax(self.splat(0.0));
        // Far from zero the gate must be exactly 0 or 1, or the magnitude of `x` would amplify the error of `erf`.
        x.simd_gt(self.splat(5.6)).select(x, x * (gate & !x.simd_lt(self.splat(-5.6))))
    }

    /// The tanh approximation of GELU, computed as `x * sigmoid(2 * sqrt(2 / pi) * (x + 0.044715 * x^3))`.
    #[inline(always)]
    pub fn gelu_tanh(self, x: f32x4) -> f32x4 {
        x * self.sigmoid(x * self.evaluate_polynomial(x * x, [0.071_354_814, 1.595_769_2]))
    }
}

#[cfg(all(test, feature = "cpu"))]
mod tests {
    use super::*;

    fn evaluate_scalar(function: fn(VectorMath, f32x4) -> f32x4, x: f32) -> f32 {
        function(VectorMath::new(), f32x4::splat(x)).first_lane()
    }

    #[test]
    fn gelu_keeps_the_sign_of_its_input_and_returns_large_inputs_unchanged() {
        for magnitude in (1..2000).map(|index| index as f32 / 200.0) {
            assert!(evaluate_scalar(VectorMath::gelu, -magnitude) <= 0.0, "gelu(-{magnitude})");
        }
        for x in [6.0, 1000.0, 1e30, f32::INFINITY] {
            assert_eq!(evaluate_scalar(VectorMath::gelu, x), x);
        }
    }

    #[test]
    fn approximations_meet_their_error_bounds() {
        type Case = (&'static str, fn(VectorMath, f32x4) -> f32x4, fn(f64) -> f64, f32, f32, f64);
        let cases: [Case; 10] = [
            ("expm1", VectorMath::expm1, f64::exp_m1, -40.0, 88.7, 3e-7),
            ("expm1 near 0", VectorMath::expm1, f64::exp_m1, -1.5, 1.5, 3e-7),
            ("log1p", VectorMath::log1p, f64::ln_1p, -0.999, 3.0, 3e-7),
            ("log1p near 0", VectorMath::log1p, f64::ln_1p, -1e-5, 1e-5, 3e-7),
            ("sin near 0", VectorMath::sin, f64::sin, -7.0, 7.0, 3e-7),
            ("exp", VectorMath::exp, f64::exp, -87.0, 88.5, 3e-7),
            ("exp2_nonpositive", VectorMath::exp2_nonpositive, f64::exp2, -125.0, 0.0, 3e-7),
            ("sigmoid", VectorMath::sigmoid, |x| 1.0 / (1.0 + (-x).exp()), -80.0, 30.0, 5e-7),
            ("tanh", VectorMath::tanh, f64::tanh, -12.0, 12.0, 5e-7),
            ("erf", VectorMath::erf, libm::erf, -6.0, 6.0, 5e-7),
        ];
        for (name, approximation, reference, min, max, tolerance) in cases {
            for x in (0..=20_001).map(|index| min + (max - min) * index as f32 / 20_001.0) {
                let error = (f64::from(evaluate_scalar(approximation, x)) / reference(x.into()) - 1.0).abs();
                assert!(error < tolerance, "{name}({x}) has a relative error of {error}");
            }
            assert!(evaluate_scalar(approximation, f32::NAN).is_nan(), "{name} does not propagate NaN");
        }
        for x in (-20_000..20_000).map(|index| index as f32 * 0.173) {
            assert!((f64::from(evaluate_scalar(VectorMath::sin, x)) - f64::from(x).sin()).abs() < 2e-7, "sin({x})");
        }
        for x in (-20_000..20_000).map(|index| index as f32 / 500.0) {
            let expected = f64::from(x) / 2.0 * (1.0 + libm::erf(f64::from(x) / 2f64.sqrt()));
            let tolerance = if x < 0.0 { 2e-6 } else { 5e-7 * f64::from(x.max(1.0)) };
            assert!((f64::from(evaluate_scalar(VectorMath::gelu, x)) - expected).abs() < tolerance, "gelu({x})");
        }
    }

    #[test]
    fn results_at_zero_and_infinity_are_exact() {
        for function in [VectorMath::expm1, VectorMath::log1p, VectorMath::sin] {
            for x in [0.0, -0.0, 1e-44, -1e-20] {
                assert_eq!(evaluate_scalar(function, x).to_bits(), x.to_bits());
            }
        }
        assert_eq!([f32::NEG_INFINITY, 89.0].map(|x| evaluate_scalar(VectorMath::expm1, x)), [-1.0, f32::INFINITY]);
        assert!(evaluate_scalar(VectorMath::sin, f32::INFINITY).is_nan());
        assert_eq!(
            [f32::NEG_INFINITY, 0.0, f32::INFINITY].map(|x| evaluate_scalar(VectorMath::exp, x)),
            [0.0, 1.0, f32::INFINITY]
        );
        assert_eq!([f32::NEG_INFINITY, 0.0].map(|x| evaluate_scalar(VectorMath::exp2_nonpositive, x)), [0.0, 1.0]);
        assert_eq!([f32::NEG_INFINITY, f32::INFINITY].map(|x| evaluate_scalar(VectorMath::sigmoid, x)), [0.0, 1.0]);
    }
}
