// A workgroup consists of `GROUP_COUNT` reduction groups of `LANE_COUNT` threads. The kernel defines the type
// `Accumulator` and the function `merge_accumulators`. The reduction has two levels, with `FAN_IN` values in the second.

var<workgroup> lane_partials: array<Accumulator, WORKGROUP_SIZE>;
var<workgroup> merged_partials: array<Accumulator, GROUP_COUNT * FAN_IN>;

// Returns to every lane the merge of the `partial` values of its group, in a fixed order. It contains barriers, so
// every thread of the workgroup must call it.
fn reduce_lanes(group: u32, lane: u32, partial: Accumulator) -> Accumulator {
    lane_partials[group * LANE_COUNT + lane] = partial;
    workgroupBarrier();
    if lane < FAN_IN {
        var merged = partial;
        for (var index = 1u; index < LANE_COUNT / FAN_IN; index++) {
            merged = merge_accumulators(merged, lane_partials[group * LANE_COUNT + index * FAN_IN + lane]);
        }
        merged_partials[group * FAN_IN + lane] = merged;
    }
    workgroupBarrier();
    var total = merged_partials[group * FAN_IN];
    for (var index = 1u; index < FAN_IN; index++) {
        total = merge_accumulators(total, merged_partials[group * FAN_IN + index]);
    }
    return total;
}
