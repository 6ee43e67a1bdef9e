// Stores a run's keys and values in the cache. A thread has four elements of a head.

fn load_source(key_head: HeadRow, value_offset: u32, column: u32, is_value: bool) -> vec4f {
    if is_value { return load_values(value_offset + column); }
    return load_transformed(key_head, column);
}

// Clamps a finite value to the range of float16, and makes any other NaN.
fn encode_f16(value: f32) -> u32 {
    return select(0x7e00u, cast_f32_to_f16(bitcast<u32>(clamp(value, -65504.0, 65504.0))), is_finite(value));
}

fn run_thread(thread_index: u32) {
    let column = 4u * thread_index % HEAD_SIZE;
    let row = thread_index / (HEAD_SIZE / 4u);
    let kv_head = row % KV_HEAD_COUNT;
    let is_value = row / KV_HEAD_COUNT % 2u == 1u;
    let token = row / KV_HEAD_COUNT / 2u;
    let key_head = open_head(token, kv_head);
    let value_offset = token * params.value_stride + kv_head * HEAD_SIZE;
    let values = load_source(key_head, value_offset, column, is_value);
    let indices = get_cache_indices(kv_head, params.position + token, column, is_value);
    if !IS_QUANTIZED {
        let low = vec2u(encode_f16(values.x), encode_f16(values.z));
        let high = vec2u(encode_f16(values.y), encode_f16(values.w));
        output[indices.x] = to_cache_element(low | (high << vec2u(16u)));
        return;
    }
    let group_start = column - column % QUANT_GROUP_SIZE;
    var max_abs_bits = vec4u();
    for (var index = group_start; index < min(group_start + QUANT_GROUP_SIZE, HEAD_SIZE); index += 4u) {
        max_abs_bits = max(max_abs_bits, bitcast<vec4u>(load_source(key_head, value_offset, index, is_value)) & vec4u(0x7fffffffu));
    }
    // The lower bound is 2^-100, which keeps the reciprocal finite.
    let scale_bits = max(max(max(max_abs_bits.x, max_abs_bits.y), max(max_abs_bits.z, max_abs_bits.w)), 0x0d800000u);
    // A GPU may return 0 for a division by a number above 2^126.
    output[indices.x] = CacheElement(pack4x8snorm(0.125 * values / (0.125 * f32_from_bits(scale_bits))));
    if column == group_start { output[indices.y] = CacheElement(select(0x7fc00000u, scale_bits, scale_bits < 0x7f800000u)); }
}
