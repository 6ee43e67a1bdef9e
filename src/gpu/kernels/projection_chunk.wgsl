// One iteration of `projection_matvec.wgsl` for matrix `$m`. `$h` unrolls over the groups of a chunk, and `$v` over
// `UNROLLED_COLUMNS` of a thread's four columns.

fn multiply_chunk_$m(row: u32, column_vec4: u32, chunk: u32) -> Sums {
    let x$h = load_input_group(row, 32u * chunk + 16u * $hu);
    var results = vec4f();
    for (var first_column = 0u; first_column < 4u; first_column += UNROLLED_COLUMNS) {
        // With four unrolled columns the indices are constants, even if the compiler keeps the loop.
        let column$v = select(first_column, 0u, UNROLLED_COLUMNS == 4u) + $vu;
        let location$h_$v = GroupLocation(column_vec4, column$v, chunk, $hu);
        let encoded$h_$v = load_group_$m(location$h_$v);
        results[column$v] += multiply_group(decode_group_$m(encoded$h_$v, location$h_$v), x$h);
    }
    return Sums(results, vec4f(), x0.square_sum + x1.square_sum);
}
