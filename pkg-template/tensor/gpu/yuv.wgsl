// Converts 4:2:0 YUV to packed RGB with the fixed-point arithmetic of src/tensor. Each thread writes four pixels, which
// are three words.

struct Params {
  // The offset, row stride and column stride of each plane, in bytes.
  y: vec4<u32>,
  u: vec4<u32>,
  v: vec4<u32>,
  width: u32,
  pixel_count: u32,
  target_word: u32,
  black_level: i32,
  luma_scale: i32,
  red_v: i32,
  green_u: i32,
  green_v: i32,
  blue_u: i32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> y_plane: array<u32>;
@group(0) @binding(2) var<storage, read> u_plane: array<u32>;
@group(0) @binding(3) var<storage, read> v_plane: array<u32>;
@group(0) @binding(4) var<storage, read_write> destination: array<u32>;

fn get_sample_offset(plane: vec4<u32>, coords: vec2<u32>) -> u32 {
  return plane.x + coords.y * plane.y + coords.x * plane.z;
}

fn extract_byte(word: u32, offset: u32) -> i32 {
  return i32(extractBits(word, offset % 4u * 8u, 8u));
}

fn multiply_q15(value: i32, coefficient: i32) -> i32 {
  return (value * coefficient + 0x4000) >> 15u;
}

// Returns red, green and blue in the low three bytes, or zero if `index` is past the last pixel.
fn convert_pixel(index: u32) -> u32 {
  if (index >= params.pixel_count) {
    return 0u;
  }
  let coords = vec2(index % params.width, index / params.width);
  let offsets = vec3(
    get_sample_offset(params.y, coords),
    get_sample_offset(params.u, coords / 2u),
    get_sample_offset(params.v, coords / 2u),
  );
  let y = multiply_q15((extract_byte(y_plane[offsets.x / 4u], offsets.x) - params.black_level) * 128, params.luma_scale) + 32;
  let u = (extract_byte(u_plane[offsets.y / 4u], offsets.y) - 128) * 256;
  let v = (extract_byte(v_plane[offsets.z / 4u], offsets.z) - 128) * 256;
  let chroma = vec3(
    multiply_q15(v, params.red_v),
    multiply_q15(u, params.green_u) + multiply_q15(v, params.green_v),
    multiply_q15(u, params.blue_u),
  );
  let rgb = vec3<u32>(clamp((y + chroma) >> vec3(6u), vec3(0), vec3(255)));
  return rgb.r | (rgb.g << 8u) | (rgb.b << 16u);
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>) {
  let thread_index = id.y * grid.x * 64u + id.x;
  let first = 4u * thread_index;
  let pixels = vec4(convert_pixel(first), convert_pixel(first + 1u), convert_pixel(first + 2u), convert_pixel(first + 3u));
  let words = (pixels.xyz >> vec3(0u, 8u, 16u)) | (pixels.yzw << vec3(24u, 16u, 8u));
  for (var i = 0u; i < 3u; i++) {
    if ((3u * thread_index + i) * 4u < 3u * params.pixel_count) {
      destination[params.target_word + 3u * thread_index + i] = words[i];
    }
  }
}
