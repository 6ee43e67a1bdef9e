// Decodes one group of a format in the interleaved layout of `matrix_layout.rs`. `fields` holds the group's vec4s of
// quants, followed by one vec4 for each other plane, with the fields of four adjacent columns.
//
// In a vec4 of nibbles, byte `i` holds quant `i` of the first group in its low bits and of the second in its high bits.
// A word of fifth bits has quant `4 * i + j` of group `half` at bit `8 * j + 4 * half + i`. Q6_K has one word for each
// group, with the two high bits of that quant at bit `8 * j + 2 * i`.

// Returns the 16-bit field of `column`, from a plane that two adjacent vec4s of columns share.
fn select_short(plane: vec4u, location: GroupLocation) -> u32 {
    return (select(plane.xy, plane.zw, location.column_vec4 % 2u == 1u)[location.column / 2u] >> (location.column % 2u * 16u)) & 0xffffu;
}

fn select_nibbles(quants: vec4u, location: GroupLocation) -> vec4u { return extract_byte_fields(quants, 4u * location.half, 15u); }

fn select_5_bit(fields: EncodedGroup, location: GroupLocation) -> vec4u {
    let high = vec4u(fields[1][location.column] >> (4u * location.half)) << vec4u(4u, 3u, 2u, 1u);
    return select_nibbles(fields[0], location) | (high & vec4u(0x10101010u));
}

fn decode_with_scale(values: mat4x4f, plane: vec4u, location: GroupLocation) -> DecodedGroup {
    return DecodedGroup(values, widen_f16_pair(select_short(plane, location)).x);
}

fn decode_with_offset(quants: vec4u, factors: vec2f) -> DecodedGroup {
    return DecodedGroup(scale_and_offset(convert_bytes(quants, 0.0), factors.x, factors.y), 1.0);
}

fn decode_with_min(quants: vec4u, sub_plane: vec4u, block_plane: vec4u, location: GroupLocation) -> DecodedGroup {
    let sub_factors = vec2f(split_bytes(select_short(sub_plane, location)).xy);
    return decode_with_offset(quants, widen_f16_pair(block_plane[location.column]) * sub_factors * vec2f(1.0, -1.0));
}

fn decode_q4_0(fields: EncodedGroup, location: GroupLocation) -> DecodedGroup {
    return decode_with_scale(convert_bytes(select_nibbles(fields[0], location), 8.0), fields[1], location);
}

fn decode_q4_1(fields: EncodedGroup, location: GroupLocation) -> DecodedGroup {
    return decode_with_offset(select_nibbles(fields[0], location), widen_f16_pair(fields[1][location.column]));
}

fn decode_q5_0(fields: EncodedGroup, location: GroupLocation) -> DecodedGroup {
    return decode_with_scale(convert_bytes(select_5_bit(fields, location), 16.0), fields[2], location);
}

fn decode_q5_1(fields: EncodedGroup, location: GroupLocation) -> DecodedGroup {
    return decode_with_offset(select_5_bit(fields, location), widen_f16_pair(fields[2][location.column]));
}

fn decode_q8_0(fields: EncodedGroup, location: GroupLocation) -> DecodedGroup {
    return decode_with_scale(convert_bytes(fields[0], 128.0), fields[1], location);
}

fn decode_q8_1(fields: EncodedGroup, location: GroupLocation) -> DecodedGroup { return decode_q8_0(fields, location); }

fn decode_q4_k(fields: EncodedGroup, location: GroupLocation) -> DecodedGroup {
    return decode_with_min(select_nibbles(fields[0], location), fields[1], fields[2], location);
}

fn decode_q5_k(fields: EncodedGroup, location: GroupLocation) -> DecodedGroup {
    return decode_with_min(select_5_bit(fields, location), fields[2], fields[3], location);
}

fn decode_q6_k(fields: EncodedGroup, location: GroupLocation) -> DecodedGroup {
    let word = select(fields[1], fields[2], location.half == 1u)[location.column];
    let high = vec4u(word << 4u, word << 2u, word, word >> 2u) & vec4u(0x30303030u);
    let sub_scale = bitcast<i32>(select_short(fields[3], location) << (24u - 8u * location.half)) >> 24u;
    let scale = bitcast<f32>(fields[4][location.column]) * f32(sub_scale);
    return DecodedGroup(convert_bytes(select_nibbles(fields[0], location) | high, 32.0), scale);
}

fn decode_iq4_nl(fields: EncodedGroup, location: GroupLocation) -> DecodedGroup {
    return decode_with_scale(convert_iq4(select_nibbles(fields[0], location)), fields[1], location);
}

fn decode_iq4_xs(fields: EncodedGroup, location: GroupLocation) -> DecodedGroup {
    let header = fields[1][location.column];
    let index = location.chunk % 8u;
    let sub_scale = (fields[2][location.column] >> (4u * index)) % 16u + (header >> (16u + 2u * index)) % 4u * 16u;
    return DecodedGroup(convert_iq4(select_nibbles(fields[0], location)), widen_f16_pair(header).x * (f32(sub_scale) - 32.0));
}

// The word planes hold the scale and the optional zero point of the chunk, or of each group if a block is one group.
fn decode_affine(fields: EncodedGroup, location: GroupLocation, bits: u32, block_groups: u32, header_words: u32) -> DecodedGroup {
    let quants = select(fields[0], select_nibbles(fields[0], location), bits == 4u);
    let is_second_block = block_groups == 1u && location.half == 1u;
    let scale = bitcast<f32>(select(fields[1], select(fields[3], fields[2], header_words == 1u), is_second_block)[location.column]);
    if header_words == 1u { return DecodedGroup(convert_bytes(quants, f32(1u << (bits - 1u))), scale); }
    let zero_point = bitcast<f32>(select(fields[2], fields[4], is_second_block)[location.column]);
    return DecodedGroup(scale_and_offset(convert_bytes(quants, 0.0), 1.0, -zero_point), scale);
}

fn decode_float32(fields: EncodedGroup, location: GroupLocation) -> DecodedGroup {
    return DecodedGroup(mat4x4f(bitcast<vec4f>(fields[0]), bitcast<vec4f>(fields[1]), bitcast<vec4f>(fields[2]), bitcast<vec4f>(fields[3])), 1.0);
}

fn decode_float16(fields: EncodedGroup, location: GroupLocation) -> DecodedGroup {
    return DecodedGroup(mat4x4f(widen_f16_vec4(fields[0].xy), widen_f16_vec4(fields[0].zw), widen_f16_vec4(fields[1].xy), widen_f16_vec4(fields[1].zw)), 1.0);
}

fn widen_f16_vec4(words: vec2u) -> vec4f { return vec4f(widen_f16_pair(words.x), widen_f16_pair(words.y)); }

fn decode_bfloat16(fields: EncodedGroup, location: GroupLocation) -> DecodedGroup {
    return DecodedGroup(mat4x4f(widen_bf16_vec4(fields[0].xy), widen_bf16_vec4(fields[0].zw), widen_bf16_vec4(fields[1].xy), widen_bf16_vec4(fields[1].zw)), 1.0);
}

fn widen_bf16_vec4(words: vec2u) -> vec4f { return bitcast<vec4f>((words.xxyy << vec4u(16u, 0u, 16u, 0u)) & vec4u(0xffff0000u)); }
