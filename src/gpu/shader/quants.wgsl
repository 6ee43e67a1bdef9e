// Operations on a group of 16 quants, which are the bytes of a vec4u. Their values are the columns of a mat4x4f.

fn split_bytes(word: u32) -> vec4u { return (vec4u(word) >> vec4u(0u, 8u, 16u, 24u)) & vec4u(0xffu); }

fn extract_byte_fields(bytes: vec4u, shift: u32, mask: u32) -> vec4u {
    return (bytes >> vec4u(shift)) & vec4u(mask * 0x01010101u);
}

// Unpacks one of the low 16 bits of `mask` into each byte.
fn expand_bitmask(mask: u32) -> vec4u {
    return ((vec4u(mask) >> vec4u(0u, 4u, 8u, 12u)) % 16u * 0x00204081u) & vec4u(0x01010101u);
}

// Returns each byte of `word` minus the integer `zero_point`, exactly. A byte is inserted into the mantissa of a power of
// two, because many GPUs convert integers at a fraction of the rate at which they add.
fn convert_word(word: u32, zero_point: f32) -> vec4f {
    let fields = vec4u(word, word, word >> 16u, word >> 16u) & vec4u(0xffu, 0xff00u, 0xffu, 0xff00u);
    let powers = vec4f(0x1p23f, 0x1p15f, 0x1p23f, 0x1p15f);
    return bitcast<vec4f>(fields | bitcast<vec4u>(powers)) - (powers + zero_point);
}

fn convert_bytes(bytes: vec4u, zero_point: f32) -> mat4x4f {
    return mat4x4f(convert_word(bytes.x, zero_point), convert_word(bytes.y, zero_point), convert_word(bytes.z, zero_point), convert_word(bytes.w, zero_point));
}

fn convert_signed_bytes(bytes: vec4u) -> mat4x4f { return convert_bytes(bytes ^ vec4u(0x80808080u), 128.0); }

fn scale_and_offset(values: mat4x4f, scale: f32, offset: f32) -> mat4x4f {
    return mat4x4f(values[0] * scale + offset, values[1] * scale + offset, values[2] * scale + offset, values[3] * scale + offset);
}

// Returns twice the value of the E2M1 number in the low nibble of each byte.
fn convert_doubled_fp4(bytes: vec4u) -> mat4x4f {
    return mat4x4f(look_up_fp4(bytes.x), look_up_fp4(bytes.y), look_up_fp4(bytes.z), look_up_fp4(bytes.w));
}

fn look_up_fp4(word: u32) -> vec4f {
    let quants = split_bytes(word);
    let magnitudes = vec4f((vec4u(0xc8643210u) >> (quants % 8u * 4u)) % 16u);
    return select(magnitudes, -magnitudes, (quants & vec4u(8u)) != vec4u());
}

// Returns the IQ4 table entry for the low nibble of each byte.
fn convert_iq4(bytes: vec4u) -> mat4x4f {
    return mat4x4f(look_up_iq4(bytes.x), look_up_iq4(bytes.y), look_up_iq4(bytes.z), look_up_iq4(bytes.w));
}

// This polynomial is within 0.44 of each of the 16 integers in the table, so the result is exact and needs no memory.
fn look_up_iq4(word: u32) -> vec4f {
    let q = vec4f(split_bytes(word & 0x0f0f0f0fu));
    return round((((0.0015860428 * q + 0.031086439) * q - 1.371927) * q + 24.17383) * q - 126.56701);
}

// Returns `sum` plus the dot product of two groups, as one chain of fused multiply-adds.
fn accumulate_dot(sum: f32, a: mat4x4f, b: mat4x4f) -> f32 {
    return accumulate_dot4(accumulate_dot4(accumulate_dot4(accumulate_dot4(sum, a[0], b[0]), a[1], b[1]), a[2], b[2]), a[3], b[3]);
}

fn accumulate_dot4(sum: f32, a: vec4f, b: vec4f) -> f32 { return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }

// Applies the signs and the sub-scale of `group` in `word`, which two adjacent groups share.
fn apply_signs_and_scale(quants: vec4u, word: u32, group: u32, scale: f32) -> mat4x4f {
    let signs = expand_even_parity_signs(vec2u(word) >> (group % 2u * 14u + vec2u(0u, 7u)));
    return convert_with_signs(quants, signs) * (scale * (0.5 + f32(word >> 28u)));
}

// Expands the low seven bits of each component to 8 sign bits with even parity.
fn expand_even_parity_signs(words: vec2u) -> u32 {
    let bits = words & vec2u(127u);
    let bytes = bits + 128u * (countOneBits(bits) % 2u);
    return bytes.x + 256u * bytes.y;
}

// `magnitudes` must be positive, so that negating a byte does not carry.
fn convert_with_signs(magnitudes: vec4u, signs: u32) -> mat4x4f {
    let is_negative = expand_bitmask(signs);
    return convert_signed_bytes((magnitudes ^ (is_negative * 255u)) + is_negative);
}

fn pack_fifth_bits(first: vec4u, second: vec4u) -> u32 { return dot(first + 16u * second, vec4u(1u, 2u, 4u, 8u)); }
