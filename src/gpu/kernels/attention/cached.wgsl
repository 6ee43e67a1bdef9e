// The operands of attention over a KV cache, except for its queries; see `common.wgsl`.

fn get_key_range(query: u32) -> vec2u {
    let range = vec2i(load_key_ranges(2u * query), load_key_ranges(2u * query + 1u));
    let end = i32(params.end_position);
    return vec2u(clamp(range, vec2i(max(end - i32(params.capacity), 0i)), vec2i(end)));
}

fn adjust_scores(scores: vec4f, head: Head, query: u32, key: u32) -> vec4f {
    if !HAS_SOFTCAP { return scores; }
    let softcap = f32_from_bits(params.softcap);
    let ratios = scores / softcap;
    return softcap * vec4f(f32_tanh(ratios.x), f32_tanh(ratios.y), f32_tanh(ratios.z), f32_tanh(ratios.w));
}

fn load_cached(indices: vec2u) -> vec4f {
    let words = vec2u(fetch_cache(indices.x));
    if IS_QUANTIZED { return unpack4x8snorm(words.x) * f32_from_bits(vec2u(fetch_cache(indices.y)).x); }
    return vec4f(unpack2x16float(words.x), unpack2x16float(words.y));
}

fn load_key(head: Head, key: u32, column: u32) -> vec4f {
    return mask_columns(load_cached(get_cache_indices(head.kv_head, key, column, false)), column);
}

fn load_value(head: Head, key: u32, column: u32) -> vec4f {
    return load_cached(get_cache_indices(head.kv_head, key, column, true));
}
