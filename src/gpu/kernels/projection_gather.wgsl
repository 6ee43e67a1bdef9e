// Each thread decodes one group of 16 elements of one selected row. `$v` unrolls over the group's vec4s.

fn run_thread(thread_index: u32) {
    let group = thread_index % params.group_count;
    let token = thread_index / params.group_count;
    let row = u32(load_indices(token)) - params.first_index;
    let location = GroupLocation(row / 4u, row % 4u, group / 2u, group % 2u);
    var values = mat4x4f();
    if row < params.row_count {
        let decoded = decode_group_0(load_group_0(location), location);
        values = decoded.values * decoded.scale;
    }
    let k$v = 16u * group + 4u * $vu;
    if k$v < params.k { store_with_epilogue(token, k$v, values[$v], params.k - k$v); }
}
