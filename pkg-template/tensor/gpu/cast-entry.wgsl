// The entry point of `Tensor.cast`, which selects the functions of src/gpu/shader/cast.wgsl by dtype. Each thread writes
// one word.

// The kinds of dtype. Any other value is float32.
const BOOL = 0u;
const UNSIGNED = 1u;
const SIGNED = 2u;
const FLOAT16 = 3u;
const BFLOAT16 = 4u;

struct Params {
  element_count: u32,
  source_element: u32,
  target_word: u32,
  source_kind: u32,
  source_bits: u32,
  target_kind: u32,
  target_bits: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> source: array<u32>;
@group(0) @binding(2) var<storage, read_write> destination: array<u32>;

// Returns the bits of a 32-bit integer for an integer source, and of a float32 for a float source.
fn widen_source(bits: u32) -> u32 {
  switch (params.source_kind) {
    case BOOL: { return u32(bits != 0u); }
    case SIGNED: { return bitcast<u32>(extractBits(bitcast<i32>(bits), 0u, params.source_bits)); }
    case FLOAT16: { return cast_f16_to_f32(bits); }
    case BFLOAT16: { return cast_bf16_to_f32(bits); }
    default: { return bits; }
  }
}

// The caller keeps only the low `target_bits` of the result.
fn cast_element(source_bits: u32) -> u32 {
  var bits = widen_source(source_bits);
  if (params.source_kind <= SIGNED) {
    if (params.target_kind <= SIGNED) {
      return select(bits, u32(bits != 0u), params.target_kind == BOOL);
    }
    bits = select(cast_u32_to_f32(bits), cast_i32_to_f32(bitcast<i32>(bits)), params.source_kind == SIGNED);
  }
  if (params.target_kind == UNSIGNED && params.target_bits == 32u) {
    return cast_f32_to_i64(bits).x;
  }
  switch (params.target_kind) {
    case BOOL: { return u32((bits & 0x7fffffffu) != 0u); }
    case UNSIGNED, SIGNED: { return bitcast<u32>(cast_f32_to_i32(bits)); }
    case FLOAT16: { return cast_f32_to_f16(bits); }
    case BFLOAT16: { return cast_f32_to_bf16(bits); }
    default: { return bits; }
  }
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>) {
  let thread_index = id.y * grid.x * 64u + id.x;
  let elements_per_word = 32u / params.target_bits;
  let first_element = thread_index * elements_per_word;
  if (first_element >= params.element_count) {
    return;
  }
  var word = 0u;
  for (var i = 0u; i < min(elements_per_word, params.element_count - first_element); i++) {
    let bit_offset = (params.source_element + first_element + i) * params.source_bits;
    let result = cast_element(extractBits(source[bit_offset / 32u], bit_offset % 32u, params.source_bits));
    word = insertBits(word, result, i * params.target_bits, params.target_bits);
  }
  destination[params.target_word + thread_index] = word;
}
