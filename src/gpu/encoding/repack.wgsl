// Converts a matrix from its file layout to the interleaved layout of `matrix_layout.rs`. A thread converts one chunk of two
// adjacent columns, which share a word in the plane of 16-bit fields. It requires `read_chunk(row, chunk)` for quantized
// formats; the words of a float format are copied.

struct ChunkFields { first_quants: vec4u, second_quants: vec4u, metadata: vec4u }

// The output binding is one part of the interleaved matrix, and words outside it are discarded.
fn store_word(index: u32, word: u32) {
    if index - params.output_start < params.output_length { output[index - params.output_start] = word; }
}

// Returns one word of the float row at byte offset `row`, padded with zeros.
fn read_padded_word(row: u32, offset: u32) -> u32 {
    let word = read_u32$m(row + offset);
    return select(select(0u, word & 0xffffu, offset < params.row_bytes), word, offset + 2u < params.row_bytes);
}

fn run_thread(thread_index: u32) {
    let pair = thread_index % 8u;
    let record_index = thread_index / 8u;
    let chunk = record_index % params.chunk_count;
    let record = record_index * RECORD_VEC4S * 4u;
    var shorts = 0u;
    for (var column = 2u * pair; column < 2u * pair + 2u; column++) {
        let row = min(record_index / params.chunk_count * 16u + column, params.row_count - 1u) * params.row_bytes;
        let fields = read_chunk(row, chunk);
        for (var word = 0u; word < 4u * QUANT_PLANES; word++) {
            var value = select(fields.first_quants, fields.second_quants, word >= 4u)[word % 4u];
            if IS_FLOAT { value = read_padded_word(row, (chunk * 4u * QUANT_PLANES + word) * 4u); }
            store_word(record + word / 4u * 64u + column % 4u * 16u + column / 4u * 4u + word % 4u, value);
        }
        for (var plane = 0u; plane < WORD_PLANES; plane++) {
            store_word(record + QUANT_PLANES * 64u + plane * 16u + column, fields.metadata[plane]);
        }
        shorts |= fields.metadata[WORD_PLANES % 4u] << (column % 2u * 16u);
        let block_record = params.block_records_offset + record_index / 8u * BLOCK_PLANES * 16u;
        for (var plane = 0u; plane < BLOCK_PLANES && chunk % 8u == 0u; plane++) {
            store_word(block_record + plane * 16u + column, fields.metadata[WORD_PLANES + SHORT_PLANES + plane]);
        }
    }
    if SHORT_PLANES == 1u { store_word(record + QUANT_PLANES * 64u + WORD_PLANES * 16u + pair, shorts); }
}
