// Loads a `[token_count, head_count, HEAD_SIZE]` operand with its RMS norm and RoPE applied.

struct HeadRow { token: u32, offset: u32, norm_factor: f32 }

fn open_head(token: u32, head_index: u32) -> HeadRow {
    let offset = token * params.token_stride + head_index * HEAD_SIZE;
    if !HAS_NORM { return HeadRow(token, offset, 1.0); }
    var squares = vec4f();
    for (var column = 0u; column < HEAD_SIZE; column += 4u) {
        let values = load_heads(offset + column);
        squares += values * values;
    }
    return HeadRow(token, offset, inverseSqrt(sum_components(squares) / f32(HEAD_SIZE) + f32_from_bits(params.norm_epsilon)));
}

fn load_normalized(head: HeadRow, index: u32) -> f32 {
    return load_heads(head.offset + (index & ~3u))[index % 4u] * head.norm_factor * load_norm_weight(index);
}

fn load_rotated(head: HeadRow, index: u32) -> f32 {
    let value = load_normalized(head, index);
    let pair_count = params.pair_count;
    if index >= 2u * pair_count { return value; }
    let is_second = select(index >= pair_count, index % 2u == 1u, IS_INTERLEAVED);
    let distance = select(pair_count, 1u, IS_INTERLEAVED);
    let other = load_normalized(head, select(index + distance, index - distance, is_second));
    let pair = select(index - select(0u, pair_count, is_second), index / 2u, IS_INTERLEAVED);
    let rotation = 2u * pair_count * head.token + pair;
    return value * load_rotations(rotation) + select(-other, other, is_second) * load_rotations(rotation + pair_count);
}

fn load_transformed(head: HeadRow, column: u32) -> vec4f {
    return vec4f(load_rotated(head, column), load_rotated(head, column + 1u), load_rotated(head, column + 2u), load_rotated(head, column + 3u));
}
