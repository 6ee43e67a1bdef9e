// Online softmax, with one reduction group per row. One pass computes both the maximum and the sum of exponentials.

// `sum` is the sum of `exp(score - max_score)`.
struct Accumulator { max_score: f32, sum: f32 }

fn merge_accumulators(a: Accumulator, b: Accumulator) -> Accumulator {
    let max_score = max(a.max_score, b.max_score);
    return Accumulator(max_score, a.sum * exp_shifted(a.max_score, max_score) + b.sum * exp_shifted(b.max_score, max_score));
}

fn run_workgroup(workgroup_index: u32, thread: u32) {
    let group = thread / LANE_COUNT;
    let lane = thread % LANE_COUNT;
    let row = workgroup_index * GROUP_COUNT + group;
    let end = select(0u, params.column_count, row < params.row_count);
    let row_offset = row * params.column_count;
    var total = Accumulator(f32_lowest(), 0.0);
    for (var column = 4u * lane; column < end; column += 4u * LANE_COUNT) {
        let scores = select(vec4f(-f32_infinity()), load_input(row_offset + column), are_in_bounds(column, end));
        let max_score = max(total.max_score, max_components(scores));
        let rescaled_sum = total.sum * exp_shifted(total.max_score, max_score);
        total = Accumulator(max_score, rescaled_sum + sum_components(exp_shifted_vec4(scores, max_score)));
    }
    total = reduce_lanes(group, lane, total);
    let scale = select(1.0 / total.sum, f32_nan(), total.sum == 0.0);
    for (var column = 4u * lane; column < end; column += 4u * LANE_COUNT) {
        let exponentials = exp_shifted_vec4(load_input(row_offset + column), total.max_score);
        store_with_epilogue(row, column, exponentials * scale, end - column);
    }
}
