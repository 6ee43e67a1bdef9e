// Shared by the kernels that multiply the rows of `x` by encoded matrices. An RMS norm needs no pass of its own: `x` is
// multiplied by the norm's weight as it is loaded, and the results by the inverse of the row's root mean square.

// The experts of one token may share a row of `x`.
fn get_x_row(output_row: u32) -> u32 { return select(output_row, output_row / params.outputs_per_x_row, HAS_EXPERTS); }

// Returns four elements of a row of `x` from index `k`, and zeros past the end of the row.
fn load_masked_x(row: u32, k: u32) -> vec4f { return mask_along_k(load_x(row * params.k + k), k); }

fn apply_norm_weight(values: vec4f, k: u32) -> vec4f { return values * mask_along_k(load_norm_weight(k), k); }

fn mask_along_k(values: vec4f, k: u32) -> vec4f {
    if IS_K_ALIGNED { return values; }
    return select(vec4f(), values, are_in_bounds(k, params.k));
}

fn compute_norm_factor(square_sum: f32) -> f32 {
    if !HAS_NORM { return 1.0; }
    return inverseSqrt(square_sum / f32(params.k) + bitcast<f32>(params.epsilon));
}

fn apply_gate(gate: vec4f, up: vec4f) -> vec4f {
    let logits = get_gate_logits(gate);
    return gate * vec4f(f32_sigmoid(logits.x), f32_sigmoid(logits.y), f32_sigmoid(logits.z), f32_sigmoid(logits.w)) * up;
}

// The results of one workgroup, which all belong to one matrix, or to both matrices of a gate.
struct ColumnTile {
    matrix: u32,
    // The tile's first column in its matrix.
    first_column: u32,
    // The number of columns of that matrix.
    column_count: u32,
    // The output column of the matrix's first column.
    output_offset: u32,
    // The index of the tile's first four columns in the stored matrix, which may be a stack of experts.
    first_vec4: u32,
    // The number of elements to sum, which is 0 for an expert that is not in the stack.
    k: u32,
}

// `row` is any output row of the tile.
fn locate_column_tile(tile_index: u32, tile_columns: u32, row: u32) -> ColumnTile {
    var tile = ColumnTile(0u, tile_index * tile_columns, params.column_count_0, 0u, 0u, params.k);
    tile = skip_matrix(tile, $nu, params.column_count_$n, tile_columns);
    let expert = load_expert(row);
    tile.first_vec4 = (expert * params.column_count_0 + tile.first_column) / 4u;
    if HAS_EXPERTS && expert == params.expert_count { tile.k = 0u; }
    return tile;
}

// Advances to `next_matrix` if `tile` lies past the end of the matrix before it.
fn skip_matrix(tile: ColumnTile, next_matrix: u32, column_count: u32, tile_columns: u32) -> ColumnTile {
    if IS_GATED || next_matrix == 0u || tile.first_column < tile.column_count { return tile; }
    let padded_count = ceil_div(tile.column_count, tile_columns) * tile_columns;
    return ColumnTile(next_matrix, tile.first_column - padded_count, column_count, tile.output_offset + tile.column_count, 0u, tile.k);
}

// Stores four results from `column` of the tile, without those that lie outside the output.
fn store_results(tile: ColumnTile, row: u32, column: u32, results: vec4f) {
    let matrix_column = tile.first_column + column;
    if row < params.row_count && matrix_column < tile.column_count {
        store_with_epilogue(row, tile.output_offset + matrix_column, results, tile.column_count - matrix_column);
    }
}
