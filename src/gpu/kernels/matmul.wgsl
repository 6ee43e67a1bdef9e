// Shared by the matmul kernels, which multiply `[row_count, k]` by `[k, column_count]` in each batch. They require:
//   locate_lhs_row(batch, row) -> LhsRow          the location of one row of `lhs`
//   load_lhs(lhs_row, k) -> Vec4                  four elements of that row, from index `k`
//   load_rhs(batch, k, column) -> PackedRhs       four elements of `rhs`: along `k` if it is transposed, else columns
//   unpack_rhs(packed, k) -> Vec4                 their values
//   store_results(batch, row, column, results)    stores four results
// An out-of-range load returns arbitrary values. Out-of-range rows and columns are never stored, and elements past the
// end of `k` are masked to zero. `$v` unrolls over the four components of a vec4.

alias Vec4 = vec4<Scalar>;
// Four consecutive indices of `k`, each with four columns.
alias RhsBlock = array<Vec4, 4>;

// Zeroes the components past the end of `k`, given four values from index `k`.
fn mask_along_k(values: Vec4, k: u32) -> Vec4 {
    if IS_K_ALIGNED { return values; }
    return select(Vec4(), values, are_in_bounds(k, params.k));
}

fn unpack_masked_rhs(packed: PackedRhs, k: u32) -> Vec4 {
    if IS_RHS_TRANSPOSED || IS_K_ALIGNED { return mask_along_k(unpack_rhs(packed, k), k); }
    return select(Vec4(), unpack_rhs(packed, k), k < params.k);
}

// Converts four adjacent loads of `rhs` to a block, by transposing them if `rhs` is transposed.
fn to_rhs_block(loads: RhsBlock) -> RhsBlock {
    if !IS_RHS_TRANSPOSED { return loads; }
    return RhsBlock(
        Vec4(loads[0][$v], loads[1][$v], loads[2][$v], loads[3][$v]),
    );
}

// Written as one chain so that it compiles to fused multiply-adds.
fn multiply_accumulate(sum: Vec4, lhs: Vec4, rhs: RhsBlock) -> Vec4 {
    return sum + lhs.x * rhs[0] + lhs.y * rhs[1] + lhs.z * rhs[2] + lhs.w * rhs[3];
}
