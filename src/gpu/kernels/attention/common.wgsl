// Shared by the attention kernels. They process the keys in blocks with an online softmax, so the score matrix is never
// stored. A workgroup computes up to `VALUE_TILE` output columns.
//
// The operands define `load_query`, `load_key` and `load_value`, `get_key_range` for the first and the end index of a
// query's keys, `adjust_scores`, and `stage_query`, which the decode kernel calls before `load_query`.

struct Head { batch: u32, query_head: u32, kv_head: u32 }

// `index` is row-major in `[batch, head_count]`.
fn get_head(index: u32) -> Head {
    let query_head = index % params.head_count;
    return Head(index / params.head_count, query_head, query_head / params.heads_per_kv_head);
}

// The `VALUE_TILE` columns from `column` of one query's output.
struct OutputTile { head: Head, query: u32, column: u32 }

fn get_output_tile(index: u32) -> OutputTile {
    let value_tile_count = ceil_div(params.value_size, VALUE_TILE);
    let outer_index = index / params.query_count;
    return OutputTile(get_head(outer_index / value_tile_count), index % params.query_count, outer_index % value_tile_count * VALUE_TILE);
}

// The result for one split of an output tile's keys is a vec4 with the maximum score and the weight sum, and then the
// weighted values.
fn get_partial_index(partial: u32, vec4_index: u32) -> u32 { return partial * (VALUE_TILE / 4u + 1u) + vec4_index; }

// Zeroes the components past the head size, given four `values` from `column`.
fn mask_columns(values: vec4f, column: u32) -> vec4f {
    return select(vec4f(), values, are_in_bounds(column, get_head_size()) | vec4(IS_HEAD_SIZE_ALIGNED));
}

// The scaled and masked scores of the four keys from `key`, given their `dot_products` with `query`.
fn compute_scores(dot_products: vec4f, head: Head, query: u32, key: u32) -> vec4f {
    let scores = adjust_scores(dot_products * f32_from_bits(params.scale), head, query, key);
    let range = get_key_range(query);
    return select(vec4f(-f32_infinity()), scores, are_in_bounds(key, range.y) & !are_in_bounds(key, range.x));
}
