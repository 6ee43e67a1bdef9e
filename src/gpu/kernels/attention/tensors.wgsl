// The operands of attention over tensors; see `common.wgsl`.

fn get_key_range(query: u32) -> vec2u {
    if !IS_CAUSAL { return vec2u(0u, params.key_count); }
    return vec2u(0u, u32(clamp(i32(query + 1u + params.causal_offset), 0i, i32(params.key_count))));
}

fn stage_query(head: Head, query: u32, thread: u32) {}

fn load_query(head: Head, query: u32, column: u32) -> vec4f {
    return mask_columns(load_queries(get_queries_offset(head.batch, head.query_head, query, column)), column);
}

fn load_key(head: Head, key: u32, column: u32) -> vec4f {
    return mask_columns(load_keys(get_keys_offset(head.batch, head.kv_head, key, column)), column);
}

fn load_value(head: Head, key: u32, column: u32) -> vec4f {
    return load_values(get_values_offset(head.batch, head.kv_head, key, column));
}
