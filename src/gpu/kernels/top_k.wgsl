// Each thread counts the elements of its row that sort before its own.

// Returns an integer with the order of `value`, in which NaN has a rank too.
fn get_sort_key(value: f32) -> i32 {
    let bits = bitcast<i32>(value);
    return select(bits, bits ^ 0x7fffffff, bits < 0);
}

fn run_thread(thread_index: u32) {
    let row = thread_index / params.width;
    let index = thread_index % params.width;
    let value = load_input(thread_index);
    var rank = 0u;
    for (var other_index = 0u; other_index < params.width; other_index++) {
        let other_key = get_sort_key(load_input(row * params.width + other_index));
        rank += u32(other_key > get_sort_key(value) || (other_key == get_sort_key(value) && other_index < index));
    }
    if rank < params.count {
        store_output(row * params.count + rank, value);
        store_output((params.row_count + row) * params.count + rank, f32(index));
    }
}
