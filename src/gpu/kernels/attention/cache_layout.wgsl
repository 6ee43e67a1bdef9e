// The GPU's layout of a KV cache. A `CacheElement` has four elements of a head, as float16 or as int8.
//
// Each run of `STEP_SLOTS` slots has a section for the keys of each head, and one for its values. Keys are stored as
// `[HEAD_SIZE / 4][slot]` and values as `[slot][HEAD_SIZE / 4]`, so that adjacent threads of the decode kernel read
// adjacent elements. The float32 scales of int8 elements follow them, as `[group][slot]`.

const QUANT_GROUP_SIZE = 32u;
const SECTION_LENGTH = STEP_SLOTS * HEAD_BYTES / select(8u, 4u, IS_QUANTIZED);

// Returns the index of the element that has `column`, and the index of its scale.
fn get_cache_indices(kv_head: u32, position: u32, column: u32, is_value: bool) -> vec2u {
    // A position before `ring_start` wraps around in the subtraction.
    let slot = min(position - params.ring_start, position - params.ring_start + params.capacity);
    let start = (2u * (slot / STEP_SLOTS * KV_HEAD_COUNT + kv_head) + u32(is_value)) * SECTION_LENGTH;
    let row = slot % STEP_SLOTS;
    let offset = select(column / 4u * STEP_SLOTS + row, row * (HEAD_SIZE / 4u) + column / 4u, is_value);
    return start + vec2u(offset, (HEAD_SIZE / 4u + column / QUANT_GROUP_SIZE) * STEP_SLOTS + row);
}
