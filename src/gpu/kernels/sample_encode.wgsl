// A workgroup adjusts one block of logits, and stores their keys and the largest key.

alias Accumulator = u32;

fn merge_accumulators(a: u32, b: u32) -> u32 { return max(a, b); }

fn compute_key(row: u32, token: u32) -> u32 {
    if token >= params.vocabulary_size { return EXCLUDED_KEY; }
    let logit = load_logits(row * params.vocabulary_size + token);
    if !is_finite(logit) { return INVALID_KEY; }
    if params.adjustment_count == 0u { return encode_key(logit); }
    let penalty = load_adjustments(2u * token);
    let bias = load_adjustments(2u * token + 1u);
    if bitcast<u32>(bias) >= bitcast<u32>(f32_lowest()) { return EXCLUDED_KEY; }
    return encode_key(select(logit * penalty, f32_div(logit, penalty), logit > 0.0) + bias);
}

fn run_workgroup(workgroup_index: u32, thread: u32) {
    let row = workgroup_index / params.block_count;
    let block = workgroup_index % params.block_count;
    var max_key = EXCLUDED_KEY;
    for (var token = block * params.block_length + thread; token < (block + 1u) * params.block_length; token += WORKGROUP_SIZE) {
        let key = compute_key(row, token);
        output[row * params.row_length + MAX_BLOCK_COUNT + token] = key;
        max_key = max(max_key, key);
    }
    max_key = reduce_lanes(0u, thread, max_key);
    if thread == 0u { output[row * params.row_length + block] = max_key; }
}
