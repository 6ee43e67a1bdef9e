// Reduces the middle axis of `[outer_size, axis_length, inner_size]`, with one reduction group per result. `$v` unrolls
// over the components of a vec4, and `$u` over the loads of one iteration.

// `index` is used only by ArgMin and ArgMax.
struct Accumulator { value: Scalar, index: u32 }

const NO_INDEX = 0xffffffffu;

// Reduces the components of `loaded`, which start at index `start` of the axis, that are below `end`.
fn reduce_components(loaded: vec4<Scalar>, start: u32, end: u32) -> Accumulator {
    let values = select(vec4(get_identity()), loaded, are_in_bounds(start, end));
    let component$v = Accumulator(values[$v], select(NO_INDEX, start + $vu, start + $vu < end));
    return merge_accumulators(merge_accumulators(component0, component1), merge_accumulators(component2, component3));
}

fn run_workgroup(workgroup_index: u32, thread: u32) {
    // Adjacent threads load adjacent elements: along the axis if it is innermost, and across results otherwise.
    let group = select(thread % GROUP_COUNT, thread / LANE_COUNT, IS_INNERMOST);
    let lane = select(thread / GROUP_COUNT, thread % LANE_COUNT, IS_INNERMOST);
    let result_index = workgroup_index * GROUP_COUNT + group;
    let end = select(0u, params.axis_length, result_index < params.result_count);
    let base = result_index / params.inner_size * params.axis_length * params.inner_size + result_index % params.inner_size;
    var total = Accumulator(get_identity(), NO_INDEX);
    // Several loads are in flight at once, because a long axis may have only one workgroup to hide their latency.
    for (var start = 4u * lane; start < end; start += 4u * LANE_COUNT * UNROLL_COUNT) {
        let index$u = start + $uu * 4u * LANE_COUNT;
        let loaded$u = load_input(base + index$u * params.inner_size);
        total = merge_accumulators(total, reduce_components(loaded$u, index$u, end));
    }
    total = reduce_lanes(group, lane, total);
    if lane == 0u && result_index < params.result_count { store_output(result_index, get_result(total)); }
}
