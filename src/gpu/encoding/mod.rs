//! Generates the functions through which a shader decodes a weight matrix, and the shader that interleaves one.

use std::ops::Range;

use crate::gpu::matrix_layout::{MatrixLayout, Planes};
use crate::gpu::shader::{Library, ShaderBuilder, ShaderVariant, Target, wgsl};
use crate::graph::plan::View;
use crate::graph::{SymInt, WeightFormat};

/// The largest number of vec4s that any format loads for one group.
const MAX_GROUP_VEC4S: usize = 5;

thread_local! {
    static BLOCK_READERS: Library = Library::new(&[include_str!("blocks.wgsl")]);
}

fn get_format_name(format: WeightFormat) -> &'static str {
    match format {
        WeightFormat::Float(dtype) => dtype.name(),
        WeightFormat::Blocks(block_type) => block_type.name(),
        WeightFormat::Affine(_) => "affine",
    }
}

/// Returns the arguments that follow the common ones in a call of the WGSL functions of `format`.
fn format_attributes(format: WeightFormat) -> String {
    let WeightFormat::Affine(format) = format else { return String::new() };
    format!(", {}u, {}u, {}u", format.bits, format.block_size / 16, format.header_bytes() / 4)
}

fn to_size(value: u64) -> SymInt {
    SymInt::from(value as i64)
}

/// Appends `code` and the functions of `blocks.wgsl` that it calls, for the matrix with `index`.
fn append_with_block_readers(shader: &mut ShaderBuilder<'_>, index: usize, code: &str) {
    let linked_code = BLOCK_READERS.with(|library| library.link(code));
    shader.append_template(&linked_code.replace("$m", &format!("_{index}")), &[]);
}

/// Defines the access to each of `matrices`, whose columns have the same length. For the matrix with index `N`:
///
/// - `load_group_N(GroupLocation) -> EncodedGroup` loads 16 elements of a column without using the loaded values, so
///   that the load can overlap other work.
/// - `decode_group_N(EncodedGroup, GroupLocation) -> DecodedGroup` returns values and a scale that multiplies them.
///
/// A location outside the matrix decodes to arbitrary values. The padding of the last chunk is finite.
pub fn define_matrices(shader: &mut ShaderBuilder<'_>, matrices: &[(&View, MatrixLayout)]) {
    // The column is `4 * column_vec4 + column`, and the group is `2 * chunk + half`.
    wgsl!(shader, "struct GroupLocation {{ column_vec4: u32, column: u32, chunk: u32, half: u32 }}");
    wgsl!(shader, "alias EncodedGroup = array<vec4u, {MAX_GROUP_VEC4S}>;");
    wgsl!(shader, "struct DecodedGroup {{ values: mat4x4f, scale: f32 }}");
    // Block scales are often subnormal, which a device without float16 arithmetic may flush to zero.
    let widened = match shader.features().has_f16 {
        true => "unpack2x16float(word)",
        false => "bitcast<vec2f>(vec2u(cast_f16_to_f32(word), cast_f16_to_f32(word >> 16u)))",
    };
    wgsl!(shader, "fn widen_f16_pair(word: u32) -> vec2f {{ return {widened}; }}");
    shader.add_params([("chunk_count", &to_size(matrices[0].1.chunk_count()))]);
    for (index, &(view, layout)) in matrices.iter().enumerate() {
        let name = get_format_name(layout.format);
        let decoded_name = match layout.planes() {
            Some(planes) => {
                define_interleaved_load(shader, index, view, layout, planes);
                name
            }
            None => {
                define_block_load(shader, index, view, layout);
                "float32"
            }
        };
        wgsl!(shader, "fn decode_group_{index}(fields: EncodedGroup, location: GroupLocation) -> DecodedGroup {{");
        wgsl!(shader, "return decode_{decoded_name}(fields, location{}); }}", format_attributes(layout.format));
    }
}

fn define_interleaved_load(
    shader: &mut ShaderBuilder<'_>,
    index: usize,
    view: &View,
    layout: MatrixLayout,
    planes: Planes,
) {
    let Planes { quant_count, word_count, short_count, block_count } = planes;
    shader.bind_input(&format!("matrix_{index}"), view, "vec4u", 16);
    // Both groups of a chunk share a plane of nibbles. Otherwise each group has half of the quant planes.
    let group_plane_count = quant_count.div_ceil(2);
    let words_offset = 16 * quant_count;
    let quants = (0..group_plane_count).map(|plane| format!("quants + {}u", 16 * plane));
    let words = (0..word_count).map(|plane| format!("record + {}u + lane", words_offset + 4 * plane));
    let shorts = (0..short_count).map(|_| format!("record + {}u + lane / 2u", words_offset + 4 * word_count));
    let block_words = (0..block_count).map(|plane| format!("block_record + {}u + lane", 4 * plane));
    let offsets = quants.chain(words).chain(shorts).chain(block_words);
    let mut fields: Vec<_> = offsets.map(|offset| format!("fetch_matrix_{index}({offset})")).collect();
    fields.resize(MAX_GROUP_VEC4S, "vec4u()".into());
    let block_records = format!("block_records_{index}");
    shader.add_params([(&block_records, &to_size(layout.record_count() * planes.record_vec4s() as u64))]);
    wgsl!(
        shader,
        "fn load_group_{index}(location: GroupLocation) -> EncodedGroup {{
let record_index = location.column_vec4 / 4u * params.chunk_count + location.chunk;
let record = record_index * {}u;
let block_record = params.{block_records} + record_index / 8u * {}u;
let lane = location.column_vec4 % 4u;
let quants = record + location.half * {}u + 4u * location.column + lane;
return EncodedGroup({}); }}",
        planes.record_vec4s(),
        4 * block_count,
        16 * (quant_count / 2),
        fields.join(", ")
    );
}

/// Defines a load from the file layout, which returns the group as float32.
fn define_block_load(shader: &mut ShaderBuilder<'_>, index: usize, view: &View, layout: MatrixLayout) {
    let WeightFormat::Blocks(block_type) = layout.format else { unreachable!("every other format is interleaved") };
    shader.bind_input(&format!("matrix_{index}"), view, "u32", 4);
    shader.add_params([
        (&format!("column_bytes_{index}"), &to_size(layout.column_bytes)),
        (&format!("grid_offset_{index}"), &to_size(layout.grid_offset() / 4)),
    ]);
    let code = format!(
        "fn load_group$m(location: GroupLocation) -> EncodedGroup {{
let group = 2u * location.chunk + location.half;
let block = (4u * location.column_vec4 + location.column) * params.column_bytes$m + group / {groups}u * {}u;
let values = dequantize_{}$m(block, group % {groups}u);
return EncodedGroup(bitcast<vec4u>(values[0]), bitcast<vec4u>(values[1]), bitcast<vec4u>(values[2]), bitcast<vec4u>(values[3]), vec4u()); }}",
        block_type.bytes(),
        block_type.name(),
        groups = block_type.elements() / 16
    );
    append_with_block_readers(shader, index, &code);
}

/// Generates the shader that writes the bytes `output_range` of the interleaved form of `source`.
pub fn generate_repack(
    target: Target<'_>,
    source: &View,
    layout: MatrixLayout,
    output_range: Range<u64>,
) -> Option<ShaderVariant> {
    let planes = layout.planes()?;
    let mut shader = ShaderBuilder::new(target);
    shader.bind_input("matrix_0", source, "u32", 4);
    shader.bind_output("u32");
    shader.define_constants([
        ("QUANT_PLANES", planes.quant_count),
        ("WORD_PLANES", planes.word_count),
        ("SHORT_PLANES", planes.short_count),
        ("BLOCK_PLANES", planes.block_count),
        ("RECORD_VEC4S", planes.record_vec4s()),
    ]);
    shader.add_params([
        ("row_count", &to_size(layout.column_count)),
        ("row_bytes", &to_size(layout.column_bytes)),
        ("chunk_count", &to_size(layout.chunk_count())),
        ("block_records_offset", &to_size(layout.record_count() * planes.record_vec4s() as u64 * 4)),
        ("output_start", &to_size(output_range.start / 4)),
        ("output_length", &to_size((output_range.end - output_range.start) / 4)),
    ]);
    let fields = match layout.format {
        WeightFormat::Float(_) => "ChunkFields()".to_owned(),
        WeightFormat::Affine(_) => format!("read_affine$m(row, chunk{})", format_attributes(layout.format)),
        WeightFormat::Blocks(block_type) => format!(
            "read_{}$m(row + chunk / {chunks}u * {}u, chunk % {chunks}u)",
            block_type.name(),
            block_type.bytes(),
            chunks = block_type.elements() / 32
        ),
    };
    wgsl!(shader, "const IS_FLOAT = {};", matches!(layout.format, WeightFormat::Float(_)));
    let read_chunk = format!("\nfn read_chunk(row: u32, chunk: u32) -> ChunkFields {{ return {fields}; }}");
    append_with_block_readers(&mut shader, 0, &[include_str!("repack.wgsl"), &read_chunk].concat());
    shader.finish_per_thread(&to_size(layout.record_count() * 8), (planes.record_vec4s() as i64).into())
}
