// Numeric casts with the results of src/tensor/cast.rs. Graph kernels link these functions, and `Tensor.cast` includes
// this file in its shader, so it must not call any function from another file.
//
// Every float is passed as its bits in a `u32`, because a GPU may flush subnormals, assume that NaN never occurs, and
// round its own conversions in either direction.

// Shifts `value` right by `shift` bits, from 1 to 31, rounding to nearest with ties to even.
fn shift_right_rounded(value: u32, shift: u32) -> u32 {
    return (value + (1u << (shift - 1u)) - 1u + ((value >> shift) & 1u)) >> shift;
}

// Ignores the high 16 bits of `bits`.
fn cast_f16_to_f32(bits: u32) -> u32 {
    let magnitude = bits & 0x7fffu;
    var result = (magnitude << 13u) + 0x38000000u;
    if magnitude >= 0x7c00u { result = select(0x7fc00000u, 0x7f800000u, magnitude == 0x7c00u); }
    if magnitude < 0x400u { result = bitcast<u32>(f32(magnitude) * 0x1p-24f); }
    return result | ((bits & 0x8000u) << 16u);
}

// Rounds to nearest with ties to even, which `pack2x16float` does not guarantee.
fn cast_f32_to_f16(bits: u32) -> u32 {
    let magnitude = bits & 0x7fffffffu;
    var result = shift_right_rounded(magnitude - 0x38000000u, 13u);
    if magnitude < 0x38800000u { result = u32(round(bitcast<f32>(magnitude) * 0x1p24f)); }
    if magnitude >= 0x477ff000u { result = select(0x7c00u, 0x7e00u, magnitude > 0x7f800000u); }
    return result | ((bits >> 16u) & 0x8000u);
}

// Ignores the high 16 bits of `bits`.
fn cast_bf16_to_f32(bits: u32) -> u32 { return bits << 16u; }

fn cast_f32_to_bf16(bits: u32) -> u32 {
    let quiet_nan = ((bits >> 16u) & 0x8000u) | 0x7fc0u;
    return select(shift_right_rounded(bits, 16u), quiet_nan, (bits & 0x7fffffffu) > 0x7f800000u);
}

fn cast_u32_to_f32(value: u32) -> u32 {
    let leading_zeros = countLeadingZeros(value);
    let normalized = value << leading_zeros;
    // Halving makes room for the carry of the rounding, and the lost bit becomes a sticky bit.
    let significand = shift_right_rounded((normalized >> 1u) | (normalized & 1u), 7u);
    return select(((157u - leading_zeros) << 23u) + significand, 0u, value == 0u);
}

fn cast_i32_to_f32(value: i32) -> u32 {
    let bits = bitcast<u32>(value);
    return cast_u32_to_f32(select(bits, 0u - bits, value < 0i)) | (bits & 0x80000000u);
}

// Truncates toward zero and saturates. NaN becomes 0.
fn cast_f32_to_i32(bits: u32) -> i32 {
    let value = bitcast<f32>(bits);
    let saturated = select(i32(clamp(value, -0x1p31f, 0x1.fffffep30f)), 0x7fffffffi, value >= 0x1p31f);
    return select(saturated, 0i, (bits & 0x7fffffffu) > 0x7f800000u);
}

// Returns `vec2u(low, high)`. Truncates toward zero and saturates. NaN becomes 0.
fn cast_f32_to_i64(bits: u32) -> vec2u {
    let magnitude_bits = bits & 0x7fffffffu;
    let is_negative = bits > 0x7fffffffu;
    if magnitude_bits > 0x7f800000u { return vec2u(); }
    if magnitude_bits >= 0x5f000000u {
        return select(vec2u(0xffffffffu, 0x7fffffffu), vec2u(0u, 0x80000000u), is_negative);
    }
    let magnitude = bitcast<f32>(magnitude_bits);
    let high = floor(magnitude * 0x1p-32f);
    let words = vec2u(u32(magnitude - high * 0x1p32f), u32(high));
    return select(words, vec2u(0u - words.x, ~words.y + u32(words.x == 0u)), is_negative);
}
