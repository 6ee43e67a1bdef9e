// Groups the rows of a projection by expert, so that each tile of `TILE_ROWS` output words lists rows of one expert.
// `row_count` pads a tile. There is one thread for each expert, and one for the rows whose expert is not in the stack.

// Each expert has a spare tile, so its rows end before those of the next expert start.
fn get_first_index(expert: u32, preceding_row_count: u32) -> u32 { return (preceding_row_count / TILE_ROWS + expert) * TILE_ROWS; }

fn run_thread(expert: u32) {
    var preceding_row_count = 0u;
    for (var row = 0u; row < params.row_count; row++) { preceding_row_count += u32(load_expert(row) < expert); }
    let first_index = get_first_index(expert, preceding_row_count);
    var index = first_index;
    for (var row = 0u; row < params.row_count; row++) {
        if load_expert(row) == expert {
            output[index] = row;
            index++;
        }
    }
    let end = get_first_index(expert + 1u, preceding_row_count + index - first_index);
    for (; index < end; index++) { output[index] = params.row_count; }
}
