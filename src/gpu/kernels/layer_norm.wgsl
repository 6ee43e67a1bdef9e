// Layer or RMS normalization, with one reduction group per row. The variance is computed from centered values in a
// second pass, which avoids catastrophic cancellation.

alias Accumulator = f32;

fn merge_accumulators(a: f32, b: f32) -> f32 { return a + b; }

fn run_workgroup(workgroup_index: u32, thread: u32) {
    let group = thread / LANE_COUNT;
    let lane = thread % LANE_COUNT;
    let row = workgroup_index * GROUP_COUNT + group;
    let end = select(0u, params.column_count, row < params.row_count);
    let row_offset = row * params.column_count;
    var mean = 0.0;
    if SUBTRACTS_MEAN {
        var sums = vec4f();
        for (var column = 4u * lane; column < end; column += 4u * LANE_COUNT) {
            sums += select(vec4f(), load_input(row_offset + column), are_in_bounds(column, end));
        }
        mean = reduce_lanes(group, lane, sum_components(sums)) / f32(params.column_count);
    }
    var squares = vec4f();
    for (var column = 4u * lane; column < end; column += 4u * LANE_COUNT) {
        let centered = select(vec4f(), load_input(row_offset + column) - mean, are_in_bounds(column, end));
        squares += centered * centered;
    }
    let variance = reduce_lanes(group, lane, sum_components(squares)) / f32(params.column_count);
    let scale = 1.0 / f32_sqrt(variance + f32_from_bits(params.epsilon));
    for (var column = 4u * lane; column < end; column += 4u * LANE_COUNT) {
        store_with_epilogue(row, column, (load_input(row_offset + column) - mean) * scale, end - column);
    }
}
