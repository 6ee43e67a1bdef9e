// The recurrence of a gated delta net. A reduction group keeps one column of a head's state in registers for all tokens.
// `$r` unrolls over a lane's rows. A token needs one reduction, since `query·(S + key ⊗ delta)` is
// `query·S + (query·key) * delta`.

// The components of each vec2 are for the query and the key: their dot products with the state, and with themselves.
struct Accumulator { products: vec2f, squares: vec2f, query_key: f32 }

fn merge_accumulators(a: Accumulator, b: Accumulator) -> Accumulator {
    return Accumulator(a.products + b.products, a.squares + b.squares, a.query_key + b.query_key);
}

fn add_row(sums: Accumulator, pair: vec2f, state: f32) -> Accumulator {
    return merge_accumulators(sums, Accumulator(pair * state, pair * pair, pair.x * pair.y));
}

fn run_workgroup(workgroup_index: u32, thread: u32) {
    let group = thread % GROUP_COUNT;
    let lane = thread / GROUP_COUNT;
    let block_count = (params.value_size + GROUP_COUNT - 1u) / GROUP_COUNT;
    let column = workgroup_index % block_count * GROUP_COUNT + group;
    let state_index = workgroup_index / block_count;
    let batch = state_index / params.head_count;
    let head = state_index % params.head_count;
    let head_counts = vec2u(params.query_head_count, params.key_head_count);
    let heads = select(head / (params.head_count / head_counts), head % head_counts, TILES_HEADS);
    let row$r = $ru * LANE_COUNT + lane;
    let has_row$r = KEY_SIZE % LANE_COUNT == 0u || row$r < KEY_SIZE;
    var state$r = select(0.0, read_state(vec4u(batch, head, row$r, column)), has_row$r);
    for (var token = 0u; token < params.token_count; token++) {
        let pair$r = select(vec2f(), vec2f(read_queries(vec4u(batch, token, heads.x, row$r)), read_keys(vec4u(batch, token, heads.y, row$r))), has_row$r);
        let decay = exp(read_log_decay(vec3u(batch, token, head)));
        state$r *= decay;
        var sums = Accumulator();
        sums = add_row(sums, pair$r, state$r);
        sums = reduce_lanes(group, lane, sums);
        var factors = vec2f(1.0);
        if HAS_NORM { factors = inverseSqrt(sums.squares + f32_from_bits(params.epsilon)); }
        let residual = read_values(vec4u(batch, token, head, column)) - sums.products.y * factors.y;
        let delta = residual * read_beta(vec3u(batch, token, head)) * factors.y;
        state$r += pair$r.y * delta;
        if lane == 0u && column < params.value_size {
            let result = (sums.products.x + sums.query_key * delta) * factors.x * f32_from_bits(params.scale);
            let result_row = (batch * params.token_count + token) * params.head_count + head;
            store_output(params.state_length + result_row * params.value_size + column, result);
        }
    }
    if has_row$r && column < params.value_size { store_output((state_index * KEY_SIZE + row$r) * params.value_size + column, state$r); }
}
