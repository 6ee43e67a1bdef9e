// Attention for few queries, with one workgroup for each output tile and each split of its keys.
// Each thread scores one key of a block. Then each reduction
// group accumulates four columns of the values, and its lanes divide the keys between them.

struct Accumulator { weighted_values: vec4f, weight_sum: f32 }

fn merge_accumulators(a: Accumulator, b: Accumulator) -> Accumulator {
    return Accumulator(a.weighted_values + b.weighted_values, a.weight_sum + b.weight_sum);
}

fn rescale_accumulator(total: Accumulator, factor: f32) -> Accumulator {
    return Accumulator(total.weighted_values * factor, total.weight_sum * factor);
}

var<workgroup> block_scores: array<f32, WORKGROUP_SIZE>;
var<workgroup> block_weights: array<f32, WORKGROUP_SIZE>;

fn run_workgroup(workgroup_index: u32, thread: u32) {
    let tile = get_output_tile(workgroup_index / params.split_count);
    let head = tile.head;
    let query = tile.query;
    let group = thread % GROUP_COUNT;
    let lane = thread / GROUP_COUNT;
    let column = tile.column + 4u * group;
    let range = get_key_range(query);
    let key_start = range.x + workgroup_index % params.split_count * params.split_length;
    let key_end = min(range.y, key_start + params.split_length);
    stage_query(head, query, thread);

    // Each lane keeps a separate online softmax over the keys that its threads score.
    var max_score = f32_lowest();
    var total = Accumulator();
    for (var first_key = key_start; first_key < key_end; first_key += WORKGROUP_SIZE) {
        var score = -f32_infinity();
        if first_key + thread < key_end {
            var partial_dots = vec4f();
            for (var index = 0u; index < ceil_div(get_head_size(), 4u); index++) {
                partial_dots += load_query(head, query, 4u * index) * load_key(head, first_key + thread, 4u * index);
            }
            score = compute_scores(vec4f(sum_components(partial_dots)), head, query, first_key + thread).x;
        }
        block_scores[thread] = score;
        workgroupBarrier();
        var new_max = max_score;
        for (var index = 0u; index < GROUP_COUNT; index++) { new_max = max(new_max, block_scores[lane * GROUP_COUNT + index]); }
        block_weights[thread] = exp_shifted(score, new_max);
        workgroupBarrier();
        total = rescale_accumulator(total, exp_shifted(max_score, new_max));
        max_score = new_max;
        if first_key + lane * GROUP_COUNT < key_end {
            for (var index = 0u; index < GROUP_COUNT; index++) {
                let key = first_key + lane * GROUP_COUNT + index;
                let weight = block_weights[lane * GROUP_COUNT + index];
                let value = select(vec4f(), load_value(head, key, column), key < key_end);
                total = Accumulator(total.weighted_values + weight * value, total.weight_sum + weight);
            }
        }
    }
    if group == 0u { block_scores[lane] = max_score; }
    workgroupBarrier();
    var global_max = max_score;
    for (var index = 0u; index < LANE_COUNT; index++) { global_max = max(global_max, block_scores[index]); }
    total = reduce_lanes(group, lane, rescale_accumulator(total, exp_shifted(max_score, global_max)));
    if lane == 0u { store_total(workgroup_index, tile, group, total, global_max); }
}
