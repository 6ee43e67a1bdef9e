// Reads ggml's blocks as a file stores them. It mirrors src/tensor/quant: a group is 16 consecutive elements, its quants
// are the bytes of a vec4u, and `block` is a byte offset. `$m` names the matrix, whose words `fetch_matrix$m` returns.

fn read_u32$m(offset: u32) -> u32 {
    let shift = offset % 4u * 8u;
    return (fetch_matrix$m(offset / 4u) >> shift) | ((fetch_matrix$m(offset / 4u + 1u) << 1u) << (31u - shift));
}

// `offset` must be even.
fn read_u16$m(offset: u32) -> u32 { return (fetch_matrix$m(offset / 4u) >> (offset % 4u * 8u)) & 0xffffu; }

fn read_u8$m(offset: u32) -> u32 { return (fetch_matrix$m(offset / 4u) >> (offset % 4u * 8u)) & 0xffu; }

fn read_f16$m(offset: u32) -> f32 { return bitcast<f32>(cast_f16_to_f32(read_u16$m(offset))); }

fn read_nibble$m(offset: u32, index: u32) -> u32 { return (read_u8$m(offset + index / 2u) >> (index % 2u * 4u)) & 15u; }

fn read_bytes$m(offset: u32) -> vec4u {
    return vec4u(read_u32$m(offset), read_u32$m(offset + 4u), read_u32$m(offset + 8u), read_u32$m(offset + 12u));
}

// Each half of the 64 bytes holds 128 quants in four bit planes.
fn read_2_bit$m(offset: u32, group: u32) -> vec4u {
    return extract_byte_fields(read_bytes$m(offset + group / 8u * 32u + group % 2u * 16u), group / 2u % 4u * 2u, 3u);
}

// The 32 bytes hold 256 bits in eight bit planes.
fn read_high_bit$m(offset: u32, group: u32) -> vec4u {
    return extract_byte_fields(read_bytes$m(offset + group % 2u * 16u), group / 2u, 1u);
}

fn dequantize_q8_k$m(block: u32, group: u32) -> mat4x4f {
    return convert_signed_bytes(read_bytes$m(block + 4u + 16u * group)) * bitcast<f32>(read_u32$m(block));
}

fn dequantize_q1_0$m(block: u32, group: u32) -> mat4x4f {
    return convert_bytes(expand_bitmask(read_u16$m(block + 2u + 2u * group)) * 2u, 1.0) * read_f16$m(block);
}

fn dequantize_q2_0$m(block: u32, group: u32) -> mat4x4f {
    let bytes = split_bytes(read_u32$m(block + 2u + 4u * group));
    let spread = bytes | (bytes << vec4u(12u));
    return convert_bytes((spread | (spread << vec4u(6u))) & vec4u(0x03030303u), 1.0) * read_f16$m(block);
}

fn dequantize_tq1_0$m(block: u32, group: u32) -> mat4x4f {
    var bytes = read_bytes$m(block + select(32u, group % 2u * 16u, group < 10u));
    var digits = vec4u(select(group - 10u, group / 2u, group < 10u));
    if group == 15u {
        bytes = vec4u(read_u32$m(block + 48u));
        digits = vec4u(0u, 1u, 2u, 3u);
    }
    let powers = select((vec4u(0x1b090301u) >> (8u * (digits % 4u))) & vec4u(0xffu), vec4u(81u), digits == vec4u(4u));
    // Alternate bytes are multiplied in 16-bit lanes, so that no carry reaches a neighbor.
    let lanes = vec4u(0x00ff00ffu);
    let even = (((bytes & lanes) * powers) & lanes) * 3u;
    let odd = ((((bytes >> vec4u(8u)) & lanes) * powers) & lanes) * 3u;
    return convert_bytes(((even >> vec4u(8u)) & lanes) | (odd & ~lanes), 1.0) * read_f16$m(block + 52u);
}

fn dequantize_tq2_0$m(block: u32, group: u32) -> mat4x4f {
    return convert_bytes(read_2_bit$m(block, group), 1.0) * read_f16$m(block + 64u);
}

fn dequantize_mxfp4$m(block: u32, group: u32) -> mat4x4f {
    let exponent = read_u8$m(block);
    let half_scale = bitcast<f32>(select((exponent - 1u) << 23u, 0x200000u << (exponent & 1u), exponent < 2u));
    return convert_doubled_fp4(read_bytes$m(block + 1u) >> vec4u(4u * group)) * half_scale;
}

fn dequantize_nvfp4$m(block: u32, group: u32) -> mat4x4f {
    let scale_bits = read_u8$m(block + group);
    let exponent = (scale_bits >> 3u) & 15u;
    let scale_units = select(((8u + scale_bits % 8u) << exponent) / 2u, scale_bits % 8u, exponent == 0u);
    let words = vec2u(read_u32$m(block + 4u + 8u * group), read_u32$m(block + 8u + 8u * group));
    return convert_doubled_fp4(vec4u(words, words >> vec2u(4u))) * select(f32(scale_units) / 1024.0, 0.0, scale_bits == 0x7fu);
}

fn dequantize_q2_k$m(block: u32, group: u32) -> mat4x4f {
    let factors = read_u8$m(block + group);
    let scale = read_f16$m(block + 80u) * f32(factors & 15u);
    return scale_and_offset(convert_bytes(read_2_bit$m(block + 16u, group), 0.0), scale, -read_f16$m(block + 82u) * f32(factors >> 4u));
}

fn dequantize_q3_k$m(block: u32, group: u32) -> mat4x4f {
    let low = (read_u8$m(block + 96u + group % 8u) >> (group / 8u * 4u)) & 15u;
    let high = (read_u8$m(block + 104u + group % 4u) >> (group / 4u * 2u)) & 3u;
    let quants = read_2_bit$m(block + 32u, group) + 4u * read_high_bit$m(block, group);
    return convert_bytes(quants, 4.0) * (read_f16$m(block + 108u) * (f32(low + 16u * high) - 32.0));
}

// Returns the quants of two grid rows of 8 bytes. The grid follows the matrix in its buffer.
fn gather_2_grid_rows$m(indices: vec2u) -> vec4u {
    let words = params.grid_offset$m + 2u * indices;
    return vec4u(fetch_matrix$m(words.x), fetch_matrix$m(words.x + 1u), fetch_matrix$m(words.y), fetch_matrix$m(words.y + 1u));
}

fn gather_4_grid_rows$m(indices: vec4u) -> vec4u {
    let words = params.grid_offset$m + indices;
    return vec4u(fetch_matrix$m(words.x), fetch_matrix$m(words.y), fetch_matrix$m(words.z), fetch_matrix$m(words.w));
}

fn dequantize_iq2_xxs$m(block: u32, group: u32) -> mat4x4f {
    let pair = block + 2u + group / 2u * 8u;
    let quants = gather_2_grid_rows$m(split_bytes(read_u16$m(pair + group % 2u * 2u)).xy);
    return apply_signs_and_scale(quants, read_u32$m(pair + 4u), group, read_f16$m(block) * 0.25);
}

fn dequantize_iq2_xs$m(block: u32, group: u32) -> mat4x4f {
    let words = vec2u(read_u32$m(block + 2u + 4u * group)) >> vec2u(0u, 16u);
    let values = convert_with_signs(gather_2_grid_rows$m(words % 512u), expand_even_parity_signs(words / 512u));
    return values * (read_f16$m(block) * (0.5 + f32(read_nibble$m(block + 66u, group))) * 0.25);
}

fn dequantize_iq2_s$m(block: u32, group: u32) -> mat4x4f {
    let high = vec2u(read_nibble$m(block + 66u, group)) >> vec2u(0u, 2u);
    let quants = gather_2_grid_rows$m(split_bytes(read_u16$m(block + 2u + 2u * group)).xy + high % 4u * 256u);
    let scale = read_f16$m(block) * (0.5 + f32(read_nibble$m(block + 74u, group))) * 0.25;
    return convert_with_signs(quants, read_u16$m(block + 34u + 2u * group)) * scale;
}

fn dequantize_iq3_xxs$m(block: u32, group: u32) -> mat4x4f {
    let quants = gather_4_grid_rows$m(split_bytes(read_u32$m(block + 2u + 4u * group)));
    return apply_signs_and_scale(quants, read_u32$m(block + 66u + group / 2u * 4u), group, read_f16$m(block) * 0.5);
}

fn dequantize_iq3_s$m(block: u32, group: u32) -> mat4x4f {
    let high = vec4u(read_nibble$m(block + 66u, group)) >> vec4u(0u, 1u, 2u, 3u);
    let quants = gather_4_grid_rows$m(split_bytes(read_u32$m(block + 2u + 4u * group)) + high % 2u * 256u);
    let scale = read_f16$m(block) * f32(1u + 2u * read_nibble$m(block + 106u, group / 2u));
    return convert_with_signs(quants, read_u16$m(block + 74u + 2u * group)) * scale;
}

// Bits 0 to 2 of `high` extend each grid index, and bit 3 is the sign of the row's delta of 1/8.
fn gather_iq1_rows$m(low_offset: u32, high: vec2u) -> mat4x4f {
    let values = convert_signed_bytes(gather_2_grid_rows$m(split_bytes(read_u16$m(low_offset)).xy + high % 8u * 256u));
    let deltas = select(vec2f(0.125), vec2f(-0.125), high >= vec2u(8u));
    return values + mat4x4f(deltas.xxxx, deltas.xxxx, deltas.yyyy, deltas.yyyy);
}

fn dequantize_iq1_s$m(block: u32, group: u32) -> mat4x4f {
    let word = read_u16$m(block + 34u + group / 2u * 2u);
    let high = (vec2u(word) >> (group % 2u * 6u + vec2u(0u, 3u))) % 8u + (word >> 15u) * 8u;
    return gather_iq1_rows$m(block + 2u + 2u * group, high) * (read_f16$m(block) * f32(2u * ((word >> 12u) & 7u) + 1u));
}

fn dequantize_iq1_m$m(block: u32, group: u32) -> mat4x4f {
    // The block's float16 scale is stored in the high nibbles of the four 16-bit words of sub-scales.
    let words = vec2u(read_u32$m(block + 48u), read_u32$m(block + 52u));
    let scale_bits = dot((words.xxyy >> vec4u(12u, 28u, 12u, 28u)) % 16u, vec4u(1u, 16u, 256u, 4096u));
    let sub_scale = 2u * ((read_u16$m(block + 48u + group / 4u * 2u) >> (group % 4u * 3u)) & 7u) + 1u;
    let high = (vec2u(read_u8$m(block + 32u + group)) >> vec2u(0u, 4u)) % 16u;
    return gather_iq1_rows$m(block + 2u * group, high) * (bitcast<f32>(cast_f16_to_f32(scale_bits)) * f32(sub_scale));
}

// The functions below provide the fields of one chunk of an interleaved format; see `shader/interleaved.wgsl`. `chunk` is the
// index of the chunk in its block.

fn read_q4_0$m(block: u32, chunk: u32) -> ChunkFields {
    return ChunkFields(read_bytes$m(block + 2u), vec4u(), vec4u(read_u16$m(block), 0u, 0u, 0u));
}

fn read_q4_1$m(block: u32, chunk: u32) -> ChunkFields {
    return ChunkFields(read_bytes$m(block + 4u), vec4u(), vec4u(read_u32$m(block), 0u, 0u, 0u));
}

fn read_fifth_bits$m(offset: u32) -> u32 {
    return pack_fifth_bits(expand_bitmask(read_u16$m(offset)), expand_bitmask(read_u16$m(offset + 2u)));
}

fn read_q5_0$m(block: u32, chunk: u32) -> ChunkFields {
    return ChunkFields(read_bytes$m(block + 6u), vec4u(), vec4u(read_fifth_bits$m(block + 2u), read_u16$m(block), 0u, 0u));
}

fn read_q5_1$m(block: u32, chunk: u32) -> ChunkFields {
    return ChunkFields(read_bytes$m(block + 8u), vec4u(), vec4u(read_fifth_bits$m(block + 4u), read_u32$m(block), 0u, 0u));
}

fn read_int8_chunk$m(block: u32, quants: u32) -> ChunkFields {
    let sign_bits = vec4u(0x80808080u);
    return ChunkFields(read_bytes$m(quants) ^ sign_bits, read_bytes$m(quants + 16u) ^ sign_bits, vec4u(read_u16$m(block), 0u, 0u, 0u));
}

fn read_q8_0$m(block: u32, chunk: u32) -> ChunkFields { return read_int8_chunk$m(block, block + 2u); }

fn read_q8_1$m(block: u32, chunk: u32) -> ChunkFields { return read_int8_chunk$m(block, block + 4u); }

// Packs the nibbles at bit `shift` of 32 bytes.
fn read_nibble_plane$m(offset: u32, shift: u32) -> vec4u {
    return extract_byte_fields(read_bytes$m(offset), shift, 15u) + 16u * extract_byte_fields(read_bytes$m(offset + 16u), shift, 15u);
}

// Returns the 6-bit scale and minimum of a chunk of Q4_K or Q5_K, in one byte each.
fn read_scale_and_min$m(block: u32, chunk: u32) -> u32 {
    let offset = block + 4u + chunk % 4u;
    let first = read_u8$m(offset) + 256u * read_u8$m(offset + 4u);
    let nibbles = read_u8$m(offset + 8u);
    return select((nibbles % 16u + nibbles / 16u * 256u) | ((first >> 2u) & 0x3030u), first & 0x3f3fu, chunk < 4u);
}

fn read_q4_k$m(block: u32, chunk: u32) -> ChunkFields {
    let quants = read_nibble_plane$m(block + 16u + chunk / 2u * 32u, chunk % 2u * 4u);
    return ChunkFields(quants, vec4u(), vec4u(read_scale_and_min$m(block, chunk), read_u32$m(block), 0u, 0u));
}

fn read_q5_k$m(block: u32, chunk: u32) -> ChunkFields {
    let quants = read_nibble_plane$m(block + 48u + chunk / 2u * 32u, chunk % 2u * 4u);
    let high = pack_fifth_bits(read_high_bit$m(block + 16u, 2u * chunk), read_high_bit$m(block + 16u, 2u * chunk + 1u));
    return ChunkFields(quants, vec4u(), vec4u(high, read_scale_and_min$m(block, chunk), read_u32$m(block), 0u));
}

fn read_q6_k$m(block: u32, chunk: u32) -> ChunkFields {
    let quants = read_nibble_plane$m(block + chunk / 4u * 64u + chunk % 2u * 32u, chunk / 2u % 2u * 4u);
    let first_high = dot(read_2_bit$m(block + 128u, 2u * chunk), vec4u(1u, 4u, 16u, 64u));
    let second_high = dot(read_2_bit$m(block + 128u, 2u * chunk + 1u), vec4u(1u, 4u, 16u, 64u));
    let scale = cast_f16_to_f32(read_u16$m(block + 208u));
    return ChunkFields(quants, vec4u(), vec4u(first_high, second_high, read_u16$m(block + 192u + 2u * chunk), scale));
}

fn read_iq4_nl$m(block: u32, chunk: u32) -> ChunkFields { return read_q4_0$m(block, chunk); }

fn read_iq4_xs$m(block: u32, chunk: u32) -> ChunkFields {
    return ChunkFields(read_bytes$m(block + 8u + 16u * chunk), vec4u(), vec4u(read_u32$m(block), read_u32$m(block + 4u), 0u, 0u));
}

// Unpacks each of 16 consecutive nibbles into a byte.
fn read_consecutive_nibbles$m(offset: u32) -> vec4u {
    let shorts = vec4u(read_u16$m(offset), read_u16$m(offset + 2u), read_u16$m(offset + 4u), read_u16$m(offset + 6u));
    let bytes = (shorts | (shorts << vec4u(8u))) & vec4u(0x00ff00ffu);
    return (bytes | (bytes << vec4u(4u))) & vec4u(0x0f0f0f0fu);
}

// `chunk` is the index of the chunk in the row at byte offset `row`. The metadata is the header of the first group's block,
// followed by that of the second group's block.
fn read_affine$m(row: u32, chunk: u32, bits: u32, block_groups: u32, header_words: u32) -> ChunkFields {
    let groups = 2u * chunk + vec2u(0u, 1u);
    let blocks = row + groups / block_groups * (4u * header_words + 2u * bits * block_groups);
    let quants = blocks + 4u * header_words + groups % block_groups * 2u * bits;
    let headers = vec4u(read_u32$m(blocks.x), read_u32$m(blocks.x + 4u), read_u32$m(blocks.y), read_u32$m(blocks.y + 4u));
    let metadata = select(headers, headers.xzxz, header_words == 1u);
    if bits == 8u { return ChunkFields(read_bytes$m(quants.x), read_bytes$m(quants.y), metadata); }
    return ChunkFields(read_consecutive_nibbles$m(quants.x) + 16u * read_consecutive_nibbles$m(quants.y), vec4u(), metadata);
}
