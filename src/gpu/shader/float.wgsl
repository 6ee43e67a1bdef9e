// WGSL allows a compiler to assume that NaN and infinity never occur, and allows large errors in built-in functions.
// These functions therefore create and detect special values by their bits, and the only transcendental built-ins that
// they call are `exp`, `log` and `sqrt`, within their domains.

// Unlike a constant expression, a function call may evaluate to NaN or infinity.
fn f32_from_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }

fn f32_infinity() -> f32 { return f32_from_bits(0x7f800000u); }

fn f32_nan() -> f32 { return f32_from_bits(0x7fc00000u); }

fn abs_bits(x: f32) -> u32 { return bitcast<u32>(x) & 0x7fffffffu; }

fn is_nan(x: f32) -> bool { return abs_bits(x) > 0x7f800000u; }

fn is_finite(x: f32) -> bool { return abs_bits(x) < 0x7f800000u; }

// Whether neither operand is NaN.
fn are_ordered(a: f32, b: f32) -> bool { return max(abs_bits(a), abs_bits(b)) <= 0x7f800000u; }

fn copy_sign(x: f32, sign_source: f32) -> f32 {
    return bitcast<f32>(abs_bits(x) | (bitcast<u32>(sign_source) & 0x80000000u));
}

fn f32_sign(x: f32) -> f32 { return select(copy_sign(1.0, x), x, abs_bits(x) == 0u || is_nan(x)); }

fn f32_min(a: f32, b: f32) -> f32 { return select(f32_nan(), min(a, b), are_ordered(a, b)); }

fn f32_max(a: f32, b: f32) -> f32 { return select(f32_nan(), max(a, b), are_ordered(a, b)); }

// Correctly rounded for normal numbers. The `/` operator may have an error of 2.5 ULP, which can change the result of
// quantization. The approximate quotient of the significands is corrected with its exact remainder.
fn f32_div(a: f32, b: f32) -> f32 {
    let bits = vec2u(abs_bits(a), abs_bits(b));
    let exponents = bits >> vec2u(23u);
    let significands = (bits & vec2u(0x7fffffu)) | vec2u(0x800000u);
    let is_less = u32(significands.x < significands.y);
    let exponent = exponents.x - exponents.y + 127u - is_less;
    if any(vec3u(exponents, exponent) - 1u > vec3u(253u)) { return a / b; }
    let divisor = i32(significands.y);
    var quotient = i32(f32(significands.x << is_less) / f32(divisor) * 0x1p23f);
    var remainder = i32(significands.x << (23u + is_less)) - quotient * divisor;
    let correction = i32(round(f32(remainder) / f32(divisor)));
    remainder -= correction * divisor;
    quotient += correction + i32(2i * remainder > divisor) - i32(2i * remainder < -divisor);
    let sign_bit = (bitcast<u32>(a) ^ bitcast<u32>(b)) & 0x80000000u;
    return bitcast<f32>(sign_bit | (((exponent - 1u) << 23u) + u32(quotient)));
}

fn f32_sqrt(x: f32) -> f32 {
    if x < 0.0 { return f32_nan(); }
    return select(x, sqrt(x), is_finite(x));
}

fn f32_exp(x: f32) -> f32 {
    if is_nan(x) { return x; }
    if x > 88.72283 { return f32_infinity(); }
    return select(exp(x), 0.0, x < -104.0);
}

fn f32_expm1(x: f32) -> f32 {
    if is_nan(x) || abs(x) >= 0.25 { return f32_exp(x) - 1.0; }
    return x * (1.0 + x / 2.0 * (1.0 + x / 3.0 * (1.0 + x / 4.0 * (1.0 + x / 5.0 * (1.0 + x / 6.0)))));
}

// Returns `log((1 + s) / (1 - s))` for `|s| < 0.2`.
fn log_ratio(s: f32) -> f32 {
    let square = s * s;
    return s * (2.0 + square * (2.0 / 3.0 + square * (2.0 / 5.0 + square * (2.0 / 7.0 + square * (2.0 / 9.0)))));
}

fn f32_log(x: f32) -> f32 {
    if x < 0.0 { return f32_nan(); }
    if !is_finite(x) { return x; }
    if x == 0.0 { return -f32_infinity(); }
    return select(log(x), log_ratio((x - 1.0) / (x + 1.0)), abs(x - 1.0) < 0.3);
}

fn f32_log1p(x: f32) -> f32 {
    if is_nan(x) || abs(x) >= 0.3 { return f32_log(1.0 + x); }
    return log_ratio(x / (2.0 + x));
}

fn f32_sigmoid(x: f32) -> f32 {
    let exp_negative = f32_exp(-abs(x));
    return select(1.0, exp_negative, x < 0.0) / (1.0 + exp_negative);
}

// The same rational approximation as in the CPU kernels, with a relative error below 5e-7.
fn f32_erf(value: f32) -> f32 {
    let x = clamp(value, -4.0, 4.0);
    let s = x * x;
    let numerator = ((((1.9867828e-6 * s + 2.845667e-4) * s + 3.8833646e-3) * s + 0.053101808) * s + 0.1935455) * s + 1.1283791;
    let denominator = ((((3.742022e-5 * s + 1.1855768e-3) * s + 0.015207292) * s + 0.11535019) * s + 0.5048578) * s + 1.0;
    return select(clamp(x * numerator / denominator, -1.0, 1.0), value, is_nan(value));
}

fn f32_gelu(x: f32) -> f32 {
    // Far below zero the gate must be exactly 0, or the magnitude of `x` would amplify the error of `erf`.
    let gate = select(0.5 + 0.5 * f32_erf(x * 0.70710678), 0.0, x < -5.6);
    return x * gate;
}

fn f32_tanh(x: f32) -> f32 {
    let exp_minus_one = f32_expm1(-2.0 * abs(x));
    return copy_sign(exp_minus_one / (exp_minus_one + 2.0), x);
}

fn f32_cosh(x: f32) -> f32 {
    let exp_half = f32_exp(0.5 * abs(x));
    return select(0.5 * exp_half * exp_half + 0.5 / (exp_half * exp_half), 0.5 * exp_half * exp_half, abs(x) > 20.0);
}

fn f32_sinh(x: f32) -> f32 {
    let exp_minus_one = f32_expm1(abs(x));
    return copy_sign(select(0.5 * (exp_minus_one + exp_minus_one / (exp_minus_one + 1.0)), f32_cosh(x), abs(x) > 20.0), x);
}

fn f32_asinh(x: f32) -> f32 {
    let a = abs(x);
    if a > 1e8 { return copy_sign(f32_log(a) + 0.69314718, x); }
    return copy_sign(f32_log1p(a + a * a / (1.0 + sqrt(1.0 + a * a))), x);
}

fn f32_acosh(x: f32) -> f32 {
    if x < 1.0 { return f32_nan(); }
    if x > 1e8 { return f32_log(x) + 0.69314718; }
    return f32_log1p(x - 1.0 + f32_sqrt((x - 1.0) * (x + 1.0)));
}

fn f32_atanh(x: f32) -> f32 { return 0.5 * (f32_log1p(x) - f32_log1p(-x)); }

fn f32_atan(value: f32) -> f32 {
    if is_nan(value) { return value; }
    var x = min(abs(value), 1e30);
    var angle = 0.0;
    if x > 2.4142135 {
        angle = 1.57079633;
        x = -1.0 / x;
    } else if x > 0.41421356 {
        angle = 0.78539816;
        x = (x - 1.0) / (x + 1.0);
    }
    let s = x * x;
    let tail = 1.0 / 9.0 - s * (1.0 / 11.0 - s * (1.0 / 13.0 - s / 15.0));
    return copy_sign(angle + x * (1.0 - s * (1.0 / 3.0 - s * (1.0 / 5.0 - s * (1.0 / 7.0 - s * tail)))), value);
}

fn f32_asin(x: f32) -> f32 { return 2.0 * f32_atan(x / (1.0 + f32_sqrt((1.0 - x) * (1.0 + x)))); }

fn f32_acos(x: f32) -> f32 {
    // A GPU may return 0 for a division by a very large number, which would hide that `x` is out of range.
    if abs_bits(x) > 0x3f800000u { return f32_nan(); }
    if x == -1.0 { return 3.14159265; }
    return 2.0 * f32_atan(f32_sqrt((1.0 - x) / (1.0 + x)));
}

// Returns the sine and the cosine. Payne-Hanek reduction with the bits of 1 / 2π keeps large arguments accurate.
fn f32_sincos(value: f32) -> vec2f {
    if !is_finite(value) { return vec2f(f32_nan()); }
    var x = abs(value);
    var quadrant = 0u;
    if x > 0.785 {
        var words = array(0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u);
        let bits = abs_bits(value);
        let bit_offset = (bits >> 23u) - 118u;
        let word = bit_offset / 32u;
        let upper = vec2u(words[word + 1u], words[word]) << vec2u(bit_offset % 32u);
        let lower = (vec2u(words[word + 2u], words[word + 1u]) >> vec2u(1u)) >> vec2u(31u - bit_offset % 32u);
        let turns = i64_mul(upper | lower, vec2u((bits & 0x7fffffu) | 0x800000u, 0u));
        quadrant = (turns.y + 0x20000000u) >> 30u;
        x = i64_to_f32(vec2u(turns.x, turns.y - (quadrant << 30u))) * (6.283185307 * 0x1p-64);
    }
    let s = x * x;
    let sine = x * (1.0 - s / 6.0 * (1.0 - s / 20.0 * (1.0 - s / 42.0 * (1.0 - s / 72.0))));
    let cosine = 1.0 - s / 2.0 * (1.0 - s / 12.0 * (1.0 - s / 30.0 * (1.0 - s / 56.0 * (1.0 - s / 90.0))));
    let rotated = select(vec2f(sine, cosine), vec2f(cosine, -sine), (quadrant & 1u) != 0u);
    return select(rotated, -rotated, quadrant >= 2u) * vec2f(copy_sign(1.0, value), 1.0);
}

fn f32_sin(x: f32) -> f32 { return f32_sincos(x).x; }

fn f32_cos(x: f32) -> f32 { return f32_sincos(x).y; }

fn f32_tan(x: f32) -> f32 {
    let sin_cos = f32_sincos(x);
    return sin_cos.x / sin_cos.y;
}

// Computes the exact remainder by long division of the significands. The `%` operator rounds the quotient.
fn f32_rem(a: f32, b: f32) -> f32 {
    let bits = vec2u(abs_bits(a), abs_bits(b));
    if !is_finite(a) || is_nan(b) || bits.y == 0u { return f32_nan(); }
    if bits.x < bits.y { return a; }
    let exponents = max(bits >> vec2u(23u), vec2u(1u));
    let significands = bits - ((exponents - 1u) << vec2u(23u));
    var remainder = significands.x % significands.y;
    for (var remaining = exponents.x - exponents.y; remaining > 0u; remaining -= min(remaining, 8u)) {
        remainder = (remainder << min(remaining, 8u)) % significands.y;
    }
    return copy_sign(f32(remainder) * 0x1p-23f * bitcast<f32>(exponents.y << 23u), a);
}

// Follows C's `pow`. Small integer exponents use repeated squaring, so that powers of integers are exact.
fn f32_pow(x: f32, y: f32) -> f32 {
    if abs_bits(y) == 0u || bitcast<u32>(x) == 0x3f800000u { return 1.0; }
    let is_integer = floor(y) == y;
    if !are_ordered(x, y) || (x < 0.0 && is_finite(x) && !is_integer) { return f32_nan(); }
    var power = 1.0;
    if is_integer && abs(y) <= 32.0 {
        var square = select(abs(x), 1.0 / abs(x), y < 0.0);
        for (var remaining = u32(abs(y)); remaining > 0u; remaining >>= 1u) {
            if (remaining & 1u) != 0u { power *= square; }
            square *= square;
        }
    } else if abs(x) != 1.0 {
        power = f32_exp(y * f32_log(abs(x)));
    }
    return select(power, copy_sign(power, x), is_integer && floor(0.5 * y) != 0.5 * y);
}

// The initial running maximum. It is finite, so that subtracting it from a score of -infinity does not give NaN.
fn f32_lowest() -> f32 { return f32_from_bits(0xff7fffffu); }

// Returns `exp(scores - max_score)`, which is exactly 0 for a score of -infinity. The difference is at most 0 unless
// it is NaN, which is passed through because `exp(NaN)` is infinity on some adapters.
fn exp_shifted_vec4(scores: vec4f, max_score: f32) -> vec4f {
    let shifted = scores - max_score;
    return select(select(shifted, exp(shifted), shifted <= vec4f()), vec4f(), shifted < vec4f(-87.0));
}

fn exp_shifted(score: f32, max_score: f32) -> f32 {
    let shifted = score - max_score;
    return select(select(shifted, exp(shifted), shifted <= 0.0), 0.0, shifted < -87.0);
}

fn max_components(values: vec4f) -> f32 { return max(max(values.x, values.y), max(values.z, values.w)); }

fn sum_components(values: vec4f) -> f32 { return (values.x + values.y) + (values.z + values.w); }
