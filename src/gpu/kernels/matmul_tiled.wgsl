// A workgroup computes one output tile, and stages `K_BLOCK` indices of both operands at a time in workgroup memory. A
// thread accumulates `THREAD_ROWS` rows of `THREAD_VEC4S` vec4s in registers, and prefetches its part of the next block
// while it multiplies the current one. `K_SPLITS` threads divide each block between them, which gives a small matmul
// enough threads.
//
// `$r` and `$c` unroll over a thread's rows and vec4s, and `$a` and `$b` over its loads of `lhs` and `rhs`.

const TILE_VEC4S = TILE_COLUMNS / 4u;
const K_BLOCK_VEC4S = K_BLOCK / 4u;
const THREADS_Y = TILE_ROWS / THREAD_ROWS;
const THREADS_X = TILE_VEC4S / THREAD_VEC4S;
const RHS_START = TILE_ROWS * K_BLOCK_VEC4S;
const RESULT_VEC4S = TILE_ROWS * TILE_VEC4S;

// Holds a block of `lhs` followed by a block of `rhs`, and after the main loop the partial sums of each split.
var<workgroup> staging: array<Vec4, max(RHS_START + K_BLOCK * TILE_VEC4S, select(0u, K_SPLITS * RESULT_VEC4S, K_SPLITS > 1u))>;

// The index in `staging` of one of the four loads of an `RhsBlock`. A transposed `rhs` is swizzled along `k` to avoid
// bank conflicts between the threads that stage it.
fn get_staged_rhs_index(k_vec4: u32, column_vec4: u32, load_index: u32) -> u32 {
    let swizzle = select(0u, k_vec4 % min(8u, TILE_VEC4S), IS_RHS_TRANSPOSED);
    return RHS_START + (4u * k_vec4 + load_index) * TILE_VEC4S + (column_vec4 ^ swizzle);
}

// The `k` and column, relative to the staged block, of the `rhs` load with this `index` in memory order.
fn get_rhs_position(index: u32) -> vec2u {
    if IS_RHS_TRANSPOSED { return vec2u(index % K_BLOCK_VEC4S * 4u, index / K_BLOCK_VEC4S); }
    return vec2u(index / TILE_VEC4S, index % TILE_VEC4S * 4u);
}

fn load_staged_rhs(k_vec4: u32, column_vec4: u32) -> RhsBlock {
    return to_rhs_block(RhsBlock(
        staging[get_staged_rhs_index(k_vec4, column_vec4, $vu)],
    ));
}

fn store_if_in_bounds(batch: u32, row: u32, column: u32, results: Vec4) {
    if row < params.row_count && column < params.column_count { store_results(batch, row, column, results); }
}

fn run_workgroup(workgroup_index: u32, thread: u32) {
    let column_tile_count = ceil_div(params.column_count, TILE_COLUMNS);
    let row_tile_count = ceil_div(params.row_count, TILE_ROWS);
    let batch = workgroup_index / (column_tile_count * row_tile_count);
    let first_row = workgroup_index / column_tile_count % row_tile_count * TILE_ROWS;
    let first_column = workgroup_index % column_tile_count * TILE_COLUMNS;

    let lhs_k = thread % K_BLOCK_VEC4S * 4u;
    let lhs_row$a = locate_lhs_row(batch, min(first_row + (thread + $au * WORKGROUP_SIZE) / K_BLOCK_VEC4S, params.row_count - 1u));
    let position$b = get_rhs_position(thread + $bu * WORKGROUP_SIZE);
    var next_lhs$a = load_lhs(lhs_row$a, lhs_k);
    var next_rhs$b = load_rhs(batch, position$b.x, first_column + position$b.y);

    let split = select(0u, thread / (THREADS_Y * THREADS_X), K_SPLITS > 1u);
    let thread_y = thread / THREADS_X % THREADS_Y;
    let thread_x = thread % THREADS_X;
    var sum$r_$c = Vec4();

    for (var block = 0u; block < params.k_block_count; block++) {
        let k = block * K_BLOCK;
        staging[thread + $au * WORKGROUP_SIZE] = mask_along_k(next_lhs$a, k + lhs_k);
        staging[get_staged_rhs_index(position$b.x / 4u, position$b.y / 4u, (position$b.x | position$b.y) % 4u)] = unpack_masked_rhs(next_rhs$b, k + position$b.x);
        workgroupBarrier();
        next_lhs$a = load_lhs(lhs_row$a, k + K_BLOCK + lhs_k);
        next_rhs$b = load_rhs(batch, k + K_BLOCK + position$b.x, first_column + position$b.y);
        for (var index = 0u; index < K_BLOCK_VEC4S / K_SPLITS; index++) {
            let k_vec4 = split * (K_BLOCK_VEC4S / K_SPLITS) + index;
            let rhs$c = load_staged_rhs(k_vec4, thread_x + $cu * THREADS_X);
            let lhs$r = staging[(thread_y + $ru * THREADS_Y) * K_BLOCK_VEC4S + k_vec4];
            sum$r_$c = multiply_accumulate(sum$r_$c, lhs$r, rhs$c);
        }
        workgroupBarrier();
    }

    if K_SPLITS == 1u {
        store_if_in_bounds(batch, first_row + thread_y + $ru * THREADS_Y, first_column + 4u * (thread_x + $cu * THREADS_X), sum$r_$c);
        return;
    }
    staging[split * RESULT_VEC4S + (thread_y + $ru * THREADS_Y) * TILE_VEC4S + thread_x + $cu * THREADS_X] = sum$r_$c;
    workgroupBarrier();
    for (var index = thread; index < RESULT_VEC4S; index += WORKGROUP_SIZE) {
        var sum = staging[index];
        for (var other_split = 1u; other_split < K_SPLITS; other_split++) { sum += staging[other_split * RESULT_VEC4S + index]; }
        store_if_in_bounds(batch, first_row + index / TILE_VEC4S, first_column + index % TILE_VEC4S * 4u, sum);
    }
}
