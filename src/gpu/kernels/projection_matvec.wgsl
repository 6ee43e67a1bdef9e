// A projection of few rows, which is bound by the bandwidth of loading the weights. A workgroup computes 16 results of
// one row. A thread owns four columns, so it uses each element of `x` four times, and `LANE_COUNT` threads divide the
// chunks of `k` between them. The workgroups for the rows of one tile are adjacent, so they share cached weights.
//
// `$n` unrolls over the matrices, `$v` over the vec4s of a group, and `$s` over the subgroup shuffles of the reduction.
// `$l` is the index of the last matrix.

// `up` is only used by a gate, and `square_sum` by a norm.
struct Sums { results: vec4f, up: vec4f, square_sum: f32 }

fn add_sums(a: Sums, b: Sums) -> Sums { return Sums(a.results + b.results, a.up + b.up, a.square_sum + b.square_sum); }

struct InputGroup { values: mat4x4f, square_sum: f32 }

fn load_input_group(row: u32, k: u32) -> InputGroup {
    let x = mat4x4f(
        load_masked_x(row, k + 4u * $vu),
    );
    let values = mat4x4f(
        apply_norm_weight(x[$v], k + 4u * $vu),
    );
    return InputGroup(values, accumulate_dot(0.0, x, x));
}

fn multiply_group(weights: DecodedGroup, x: InputGroup) -> f32 { return accumulate_dot(0.0, weights.values, x.values) * weights.scale; }

// Each field of `Sums` has its own array, so that an unused field does not reduce occupancy.
var<workgroup> partial_results: array<vec4f, 4u * PARTIAL_COUNT>;
var<workgroup> partial_ups: array<vec4f, select(1u, 4u * PARTIAL_COUNT, IS_GATED)>;
var<workgroup> partial_square_sums: array<f32, select(1u, 4u * PARTIAL_COUNT, HAS_NORM)>;

fn store_partial_sums(index: u32, sums: Sums) {
    partial_results[index] = sums.results;
    if IS_GATED { partial_ups[index] = sums.up; }
    if HAS_NORM { partial_square_sums[index] = sums.square_sum; }
}

fn load_partial_sums(index: u32) -> Sums {
    var sums = Sums(partial_results[index], vec4f(), 0.0);
    if IS_GATED { sums.up = partial_ups[index]; }
    if HAS_NORM { sums.square_sum = partial_square_sums[index]; }
    return sums;
}

fn run_workgroup(workgroup_index: u32, thread: u32) {
    let row = workgroup_index % params.row_count;
    let tile = locate_column_tile(workgroup_index / params.row_count, 16u, row);
    let x_row = get_x_row(row);
    let column_vec4 = tile.first_vec4 + thread % 4u;
    let chunk_count = (tile.k + 31u) / 32u;
    var sums = Sums();
    if IS_GATED {
        for (var chunk = thread / 4u; chunk < chunk_count; chunk += LANE_COUNT) {
            let gate = multiply_chunk_0(x_row, column_vec4, chunk);
            sums = add_sums(sums, Sums(gate.results, multiply_chunk_$l(x_row, column_vec4, chunk).results, gate.square_sum));
        }
    } else {
        if tile.matrix == $nu { for (var chunk = thread / 4u; chunk < chunk_count; chunk += LANE_COUNT) { sums = add_sums(sums, multiply_chunk_$n(x_row, column_vec4, chunk)); } }
    }

    sums.results += subgroupShuffleXor(sums.results, 4u << $su);
    if IS_GATED { sums.up += subgroupShuffleXor(sums.up, 4u << $su); }
    if HAS_NORM { sums.square_sum += subgroupShuffleXor(sums.square_sum, 4u << $su); }
    if PARTIAL_COUNT > 1u {
        const THREADS_PER_PARTIAL = WORKGROUP_SIZE / PARTIAL_COUNT;
        if thread % THREADS_PER_PARTIAL < 4u { store_partial_sums(thread / THREADS_PER_PARTIAL * 4u + thread % 4u, sums); }
        workgroupBarrier();
    }
    if thread >= 4u { return; }
    for (var index = 1u; index < PARTIAL_COUNT; index++) { sums = add_sums(sums, load_partial_sums(4u * index + thread)); }
    let factor = compute_norm_factor(sums.square_sum);
    var results = sums.results * factor;
    if IS_GATED { results = apply_gate(results, sums.up * factor); }
    store_results(tile, row, 4u * thread, results);
}
