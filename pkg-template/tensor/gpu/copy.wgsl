// A strided copy of bit fields of 2 to 32 bits. Each thread moves up to 32 bits of them along the first axis.

struct Params {
  thread_count: u32,
  field_bits: u32,
  // Offsets and strides are in fields.
  source_offset: i32,
  target_offset: i32,
  rank: u32,
  // The size, source stride and target stride of each axis.
  axes: array<vec4<i32>, 32>,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> source: array<u32>;
@group(0) @binding(2) var<storage, read_write> destination: array<atomic<u32>>;

// Other threads may be writing the bits outside `mask`.
fn store_masked(word_index: u32, value: u32, mask: u32) {
  if (mask == 0xffffffffu) {
    atomicStore(&destination[word_index], value);
  } else {
    atomicAnd(&destination[word_index], ~mask);
    atomicOr(&destination[word_index], value);
  }
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>) {
  let thread_index = id.y * grid.x * 64u + id.x;
  if (thread_index >= params.thread_count) {
    return;
  }
  let fields_per_word = 32u / params.field_bits;
  let inner_axis = params.axes[0];
  let threads_per_row = (u32(inner_axis.x) + fields_per_word - 1u) / fields_per_word;
  let first_field = thread_index % threads_per_row * fields_per_word;
  var offsets = vec2(params.source_offset, params.target_offset) + i32(first_field) * inner_axis.yz;
  var outer_index = thread_index / threads_per_row;
  for (var axis = 1u; axis < params.rank; axis++) {
    offsets += i32(outer_index % u32(params.axes[axis].x)) * params.axes[axis].yz;
    outer_index /= u32(params.axes[axis].x);
  }

  let field_mask = 0xffffffffu >> (32u - params.field_bits);
  var word_index = u32(offsets.y) * params.field_bits / 32u;
  var value = 0u;
  var mask = 0u;
  for (var remaining = min(fields_per_word, u32(inner_axis.x) - first_field); remaining > 0u; remaining--) {
    let bit_offsets = vec2<u32>(offsets) * params.field_bits;
    if (bit_offsets.y / 32u != word_index) {
      store_masked(word_index, value, mask);
      word_index = bit_offsets.y / 32u;
      value = 0u;
      mask = 0u;
    }
    value |= ((source[bit_offsets.x / 32u] >> (bit_offsets.x % 32u)) & field_mask) << (bit_offsets.y % 32u);
    mask |= field_mask << (bit_offsets.y % 32u);
    offsets += inner_axis.yz;
  }
  store_masked(word_index, value, mask);
}
