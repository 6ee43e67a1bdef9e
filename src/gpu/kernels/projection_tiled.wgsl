// A projection of many rows. A workgroup computes `TILE_ROWS` rows of `TILE_COLUMNS` columns, and stages `K_BLOCK`
// indices of `x` and of the decoded weights at a time in workgroup memory. A thread accumulates `THREAD_ROWS` rows of two
// vec4s, one in each half of the tile; with a gate, the halves are the same columns of the two matrices. It loads its
// part of the next block while it multiplies the current one. `K_SPLITS` threads divide each block between them, which
// gives a small matmul enough threads. `get_output_row(row_tile, index)` lists the rows of a tile, padded with rows
// that are out of bounds.
//
// `$n` unrolls over the matrices, `$r` and `$c` over a thread's rows and vec4s, `$a` and `$b` over its loads of `x` and of
// the weights, and `$v` over the components of a vec4.

const K_VEC4S = K_BLOCK / 4u;
const THREADS_X = TILE_COLUMNS / 8u;
const THREADS_Y = TILE_ROWS / THREAD_ROWS;
const WEIGHTS_START = TILE_ROWS * K_VEC4S;
const RESULT_VEC4S = TILE_ROWS * TILE_COLUMNS / 4u;

// Holds a block of `x` as `[row][k]` and a block of weights as `[k][slot]`, in vec4s along `k`. After the main loop it
// holds the sums of squares, and then the partial results of each split.
var<workgroup> staging: array<vec4f, max(WEIGHTS_START + K_VEC4S * TILE_COLUMNS, select(0u, K_SPLITS * RESULT_VEC4S, K_SPLITS > 1u))>;

// The swizzle puts the same `k` of adjacent rows in different banks.
fn get_staged_x_index(row: u32, k_vec4: u32) -> u32 { return row * K_VEC4S + (k_vec4 ^ (row % 4u)); }

// Column `i` of the eight that thread `x` accumulates has the slot `i * THREADS_X + x`, so adjacent threads read and write
// adjacent vec4s. Returns the location of one group of the column in `slot`.
fn locate_group(tile: ColumnTile, slot: u32, group: u32) -> GroupLocation {
    let half_offset = select(slot / (4u * THREADS_X) * THREADS_X, 0u, IS_GATED);
    return GroupLocation(tile.first_vec4 + half_offset + slot % THREADS_X, slot / THREADS_X % 4u, group / 2u, group % 2u);
}

fn load_weights(matrix: u32, location: GroupLocation) -> EncodedGroup {
    if $nu > 0u && matrix == $nu { return load_group_$n(location); }
    return load_group_0(location);
}

fn decode_weights(matrix: u32, fields: EncodedGroup, location: GroupLocation) -> DecodedGroup {
    if $nu > 0u && HAS_MIXED_FORMATS && matrix == $nu { return decode_group_$n(fields, location); }
    return decode_group_0(fields, location);
}

fn stage_weights(weights: DecodedGroup, is_in_bounds: bool, slot: u32, group: u32) {
    staging[WEIGHTS_START + (4u * group + $vu) * TILE_COLUMNS + slot] = select(vec4f(), weights.values[$v] * weights.scale, IS_K_ALIGNED || is_in_bounds);
}

fn multiply_accumulate(sums: vec4f, x: vec4f, weights: mat4x4f) -> vec4f {
    return vec4f(
        accumulate_dot4(sums[$v], x, weights[$v]),
    );
}

fn load_staged_weights(index: u32) -> mat4x4f {
    return mat4x4f(
        staging[index + $vu * THREADS_X],
    );
}

fn load_norm_factor(row: u32) -> f32 {
    var square_sum = 0.0;
    for (var index = 0u; HAS_NORM && index < K_VEC4S; index++) { square_sum += staging[row * K_VEC4S + index].x; }
    return compute_norm_factor(square_sum);
}

fn store_row(tile: ColumnTile, row: u32, thread_x: u32, first: vec4f, second: vec4f) {
    if IS_GATED {
        store_results(tile, row, 4u * thread_x, apply_gate(first, second));
    } else {
        store_results(tile, row, 4u * thread_x, first);
        store_results(tile, row, 4u * (THREADS_X + thread_x), second);
    }
}

fn run_workgroup(workgroup_index: u32, thread: u32) {
    let row_tile = workgroup_index % params.row_tile_count;
    let first_row = get_output_row(row_tile, 0u);
    if first_row >= params.row_count { return; }
    let tile = locate_column_tile(workgroup_index / params.row_tile_count, select(TILE_COLUMNS, TILE_COLUMNS / 2u, IS_GATED), first_row);

    let x_vec4 = thread % K_VEC4S;
    let tile_row$a = (thread + $au * WORKGROUP_SIZE) / K_VEC4S;
    let x_row$a = get_x_row(min(get_output_row(row_tile, tile_row$a), params.row_count - 1u));
    let slot = thread % TILE_COLUMNS;
    let matrix = select(tile.matrix, slot / (4u * THREADS_X), IS_GATED);
    let group$b = (thread + $bu * WORKGROUP_SIZE) / TILE_COLUMNS;
    var next_x$a = load_masked_x(x_row$a, 4u * x_vec4);
    var next_weights$b = load_weights(matrix, locate_group(tile, slot, group$b));

    let split = select(0u, thread / (THREADS_Y * THREADS_X), K_SPLITS > 1u);
    let thread_y = thread / THREADS_X % THREADS_Y;
    let thread_x = thread % THREADS_X;
    var square_sum$a = 0.0;
    var sums$r_$c = vec4f();

    for (var k = 0u; k < tile.k; k += K_BLOCK) {
        square_sum$a = accumulate_dot4(square_sum$a, next_x$a, next_x$a);
        staging[get_staged_x_index(tile_row$a, x_vec4)] = apply_norm_weight(next_x$a, k + 4u * x_vec4);
        stage_weights(decode_weights(matrix, next_weights$b, locate_group(tile, slot, k / 16u + group$b)), k + 16u * group$b < params.k, slot, group$b);
        workgroupBarrier();
        next_x$a = load_masked_x(x_row$a, k + K_BLOCK + 4u * x_vec4);
        next_weights$b = load_weights(matrix, locate_group(tile, slot, (k + K_BLOCK) / 16u + group$b));
        for (var index = 0u; index < K_VEC4S / K_SPLITS; index++) {
            let k_vec4 = split * (K_VEC4S / K_SPLITS) + index;
            let weights$c = load_staged_weights(WEIGHTS_START + k_vec4 * TILE_COLUMNS + $cu * 4u * THREADS_X + thread_x);
            let x$r = staging[get_staged_x_index(thread_y, k_vec4) + $ru * THREADS_Y * K_VEC4S];
            sums$r_$c = multiply_accumulate(sums$r_$c, x$r, weights$c);
        }
        workgroupBarrier();
    }

    if HAS_NORM {
        staging[thread + $au * WORKGROUP_SIZE].x = square_sum$a;
        workgroupBarrier();
    }
    if K_SPLITS == 1u {
        let factor$r = load_norm_factor(thread_y + $ru * THREADS_Y);
        store_row(tile, get_output_row(row_tile, thread_y + $ru * THREADS_Y), thread_x, sums$r_0 * factor$r, sums$r_1 * factor$r);
        return;
    }
    // There are as many splits as rows in a thread, so each thread finishes one row of two vec4s.
    let row = thread / THREADS_X;
    let factor = load_norm_factor(row);
    if HAS_NORM { workgroupBarrier(); }
    staging[split * RESULT_VEC4S + ($cu * TILE_ROWS + thread_y + $ru * THREADS_Y) * THREADS_X + thread_x] = sums$r_$c;
    workgroupBarrier();
    var total$c = vec4f();
    for (var index = 0u; index < K_SPLITS; index++) {
        total$c += staging[index * RESULT_VEC4S + $cu * WORKGROUP_SIZE + thread];
    }
    store_row(tile, get_output_row(row_tile, row), thread_x, total0 * factor, total1 * factor);
}
