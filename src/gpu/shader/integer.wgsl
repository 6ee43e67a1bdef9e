// Integer functions whose edge cases differ between WGSL and the CPU kernels, and int64 as `vec2u(low, high)`.

fn ceil_div(dividend: u32, divisor: u32) -> u32 { return (dividend + divisor - 1u) / divisor; }

// For each of the four indices from `start`, whether it is below `end`.
fn are_in_bounds(start: u32, end: u32) -> vec4<bool> { return start + vec4u(0u, 1u, 2u, 3u) < vec4u(end); }

fn i32_div(a: i32, b: i32) -> i32 { return select(a / b, 0i, b == 0i); }

fn u32_div(a: u32, b: u32) -> u32 { return select(a / b, 0u, b == 0u); }

// Some drivers compute `%` of negative operands incorrectly.
fn i32_rem(a: i32, b: i32) -> i32 { return select(a - a / b * b, 0i, b == 0i); }

fn u32_rem(a: u32, b: u32) -> u32 { return a % b; }

fn u32_pow(base: u32, exponent: u32) -> u32 {
    var power = 1u;
    var square = base;
    for (var remaining = exponent; remaining > 0u; remaining >>= 1u) {
        if (remaining & 1u) != 0u { power *= square; }
        square *= square;
    }
    return power;
}

fn i32_pow(base: i32, exponent: i32) -> i32 {
    return select(i32(u32_pow(u32(base), u32(exponent))), 0i, exponent < 0i && abs(base) != 1i);
}

fn u32_shiftleft(a: u32, count: u32) -> u32 { return select(a << count, 0u, count > 31u); }

fn i32_shiftleft(a: i32, count: i32) -> i32 { return i32(u32_shiftleft(u32(a), u32(count))); }

fn u32_shiftright(a: u32, count: u32) -> u32 { return select(a >> count, 0u, count > 31u); }

fn i32_shiftright(a: i32, count: i32) -> i32 { return a >> min(u32(count), 31u); }

fn i64_add(a: vec2u, b: vec2u) -> vec2u { return vec2u(a.x + b.x, a.y + b.y + u32(a.x + b.x < a.x)); }

fn i64_sub(a: vec2u, b: vec2u) -> vec2u { return vec2u(a.x - b.x, a.y - b.y - u32(a.x < b.x)); }

fn i64_neg(a: vec2u) -> vec2u { return i64_sub(vec2u(), a); }

fn i64_abs(a: vec2u) -> vec2u { return select(a, i64_neg(a), i32(a.y) < 0i); }

fn i64_mul(a: vec2u, b: vec2u) -> vec2u {
    let low = vec2u(a.x, b.x) & vec2u(0xffffu);
    let high = vec2u(a.x, b.x) >> vec2u(16u);
    let high_low = high.x * low.y + ((low.x * low.y) >> 16u);
    let low_high = low.x * high.y + (high_low & 0xffffu);
    return vec2u(a.x * b.x, high.x * high.y + (high_low >> 16u) + (low_high >> 16u) + a.x * b.y + a.y * b.x);
}

fn i64_less(a: vec2u, b: vec2u) -> bool { return i32(a.y) < i32(b.y) || (a.y == b.y && a.x < b.x); }

fn i64_min(a: vec2u, b: vec2u) -> vec2u { return select(b, a, i64_less(a, b)); }

fn i64_max(a: vec2u, b: vec2u) -> vec2u { return select(a, b, i64_less(a, b)); }

// Rounds once, because the bits that are shifted out become a sticky bit.
fn i64_to_f32(a: vec2u) -> f32 {
    let magnitude = i64_abs(a);
    let shift = 32u - countLeadingZeros(magnitude.y);
    let sticky_bit = u32(u32_shiftleft(magnitude.x, 32u - shift) != 0u);
    let top_word = u32_shiftleft(magnitude.y, 32u - shift) | u32_shiftright(magnitude.x, shift) | sticky_bit;
    return bitcast<f32>(cast_u32_to_f32(top_word)) * bitcast<f32>((a.y & 0x80000000u) | ((127u + shift) << 23u));
}
