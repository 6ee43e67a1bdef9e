// Merges the results that `decode.wgsl` computed for the splits of the keys. A thread has four output columns.

fn run_thread(thread_index: u32) {
    let tile_index = thread_index / (VALUE_TILE / 4u);
    let group = thread_index % (VALUE_TILE / 4u);
    let partials = vec2u(tile_index, tile_index + 1u) * params.split_count;
    var max_score = f32_lowest();
    for (var partial = partials.x; partial < partials.y; partial++) {
        max_score = max(max_score, scratch[get_partial_index(partial, 0u)].x);
    }
    var weighted_values = vec4f();
    var weight_sum = 0.0;
    for (var partial = partials.x; partial < partials.y; partial++) {
        let softmax_state = scratch[get_partial_index(partial, 0u)];
        let factor = exp_shifted(softmax_state.x, max_score);
        weighted_values += scratch[get_partial_index(partial, group + 1u)] * factor;
        weight_sum += softmax_state.y * factor;
    }
    let tile = get_output_tile(tile_index);
    store_results(tile.head, tile.query, tile.column + 4u * group, weighted_values, weight_sum);
}
