// A matmul with few rows, which is bound by the bandwidth of loading `rhs`. A reduction group computes four results of
// one row, and its lanes divide `k` between them.

alias Accumulator = Vec4;

fn merge_accumulators(a: Vec4, b: Vec4) -> Vec4 { return a + b; }

// Adds the products of a block of 4 by 4 elements of `rhs`.
fn accumulate_k_step(sum: Vec4, lhs_row: LhsRow, batch: u32, k: u32, column: u32) -> Vec4 {
    // The increments of `k` and `column` between two loads.
    let delta = select(vec2u(1u, 0u), vec2u(0u, 1u), IS_RHS_TRANSPOSED);
    let rhs = to_rhs_block(RhsBlock(
        unpack_masked_rhs(load_rhs(batch, k + $vu * delta.x, column + $vu * delta.y), k + $vu * delta.x),
    ));
    return multiply_accumulate(sum, mask_along_k(load_lhs(lhs_row, k), k), rhs);
}

fn run_workgroup(workgroup_index: u32, thread: u32) {
    let group = select(thread % GROUP_COUNT, thread / LANE_COUNT, IS_RHS_TRANSPOSED);
    let lane = select(thread / GROUP_COUNT, thread % LANE_COUNT, IS_RHS_TRANSPOSED);
    let column_tile_count = ceil_div(params.column_count, 4u * GROUP_COUNT);
    let row = workgroup_index % params.row_count;
    let column = 4u * (workgroup_index / params.row_count % column_tile_count * GROUP_COUNT + group);
    let batch = workgroup_index / params.row_count / column_tile_count;
    let lhs_row = locate_lhs_row(batch, row);
    var sum = Vec4();
    for (var k = lane * K_STEP; k < params.k; k += LANE_COUNT * K_STEP) {
        sum = accumulate_k_step(sum, lhs_row, batch, k, column);
    }
    sum = reduce_lanes(group, lane, sum);
    if lane == 0u && column < params.column_count { store_results(batch, row, column, sum); }
}
