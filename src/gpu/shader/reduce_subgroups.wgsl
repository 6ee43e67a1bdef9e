// Like `reduce_lanes.wgsl` for a workgroup that is one reduction group, but with shuffles in the first level and one
// barrier. Each `SHUFFLE_WIDTH` consecutive threads are in one subgroup. `$s` unrolls over the shuffles.

const PARTIAL_COUNT = WORKGROUP_SIZE / SHUFFLE_WIDTH;

// Calls alternate between the halves, so that one call's stores cannot overtake the previous call's loads.
var<workgroup> subgroup_partials: array<Accumulator, 2u * PARTIAL_COUNT>;
var<private> first_partial: u32;

fn reduce_lanes(group: u32, lane: u32, partial: Accumulator) -> Accumulator {
    var merged = partial;
    merged = merge_accumulators(merged, shuffle_accumulator(merged, 1u << $su));
    first_partial ^= PARTIAL_COUNT;
    if lane % SHUFFLE_WIDTH == 0u { subgroup_partials[first_partial + lane / SHUFFLE_WIDTH] = merged; }
    workgroupBarrier();
    var total = subgroup_partials[first_partial];
    for (var index = 1u; index < PARTIAL_COUNT; index++) {
        total = merge_accumulators(total, subgroup_partials[first_partial + index]);
    }
    return total;
}
