//! Gather and scatter. The shaders assume valid indices; see `validation.rs`.

use super::elementwise::finish_elementwise;
use crate::gpu::shader::{
    ScalarType, ShaderBuilder, ShaderVariant, Target, format_operation, is_multiple, join_components, merge_axes,
    reinterpret_as_integer, wgsl,
};
use crate::graph::plan::{Step, View};
use crate::graph::{Binary, ScalarOp, SymInt};
use crate::tensor::DType;

/// A scatter runs on the host if one thread would apply more updates than this. An update count that is unknown at
/// compile time is accepted if there can be at least `MIN_SCATTER_THREADS` threads.
const MAX_UPDATES_PER_THREAD: i64 = 4096;
const MIN_SCATTER_THREADS: i64 = 32;

/// Defines `get_table_offset(index)`, which returns the offset in `table` that `index_operands` select for the element
/// with that row-major index.
fn define_table_offset(shader: &mut ShaderBuilder<'_>, table: &View, index_operands: &[View]) -> Option<()> {
    let iterated_rank = table.shape.len() - index_operands.len();
    shader.define_offset_function("iterated", &table.shape[..iterated_rank], &table.strides[..iterated_rank]);
    let mut terms = String::new();
    for (operand_index, view) in index_operands.iter().enumerate() {
        let name = format!("indices{operand_index}");
        shader.define_scalar_load(&name, view)?;
        shader.define_offset_function(&name, &view.shape, &view.strides);
        let dim = shader.format_size(&table.shape[iterated_rank + operand_index]);
        let stride = shader.format_size(&table.strides[iterated_rank + operand_index]);
        let low_word = if view.dtype == DType::I64 { ".x" } else { "" };
        terms += &format!(" + normalize_index(u32(load_{name}(get_{name}_offset(index)){low_word}), {dim}) * {stride}");
    }
    wgsl!(shader, "fn normalize_index(index: u32, dim: u32) -> u32 {{");
    wgsl!(shader, "return select(index, index + dim, i32(index) < 0i); }}");
    wgsl!(shader, "fn get_table_offset(index: u32) -> u32 {{ return get_iterated_offset(index){terms}; }}");
    Some(())
}

pub fn generate_gather(target: Target<'_>, step: &Step) -> Option<ShaderVariant> {
    let table = reinterpret_as_integer(&step.inputs[0])?;
    let index_operands = &step.inputs[1..];
    let output = reinterpret_as_integer(&step.outputs[0])?;
    let mut shader = ShaderBuilder::new(target);
    define_table_offset(&mut shader, &table, index_operands)?;
    let has_vec4_inner_axis = |view: &View, expected_stride: i64| {
        let inner_axis = merge_axes(&output.shape, &view.strides).pop();
        inner_axis.is_some_and(|(size, stride)| is_multiple(&size, 4) && stride.equals_constant(expected_stride))
    };
    let gathers_rows = has_vec4_inner_axis(&table, 1) && index_operands.iter().all(|view| has_vec4_inner_axis(view, 0));
    if gathers_rows {
        let iterated_axes = merge_axes(&output.shape, &table.strides);
        let indexed_strides = &table.strides[output.shape.len()..];
        let mut row_strides = iterated_axes.iter().rev().skip(1).map(|(_, stride)| stride).chain(indexed_strides);
        shader.define_vec4_load("table", &table, &1.into(), row_strides.all(|stride| is_multiple(stride, 4)))?;
        return finish_elementwise(shader, &output, "load_table(get_table_offset(index))");
    }
    shader.define_scalar_load("table", &table)?;
    let components = join_components(|component| format!("load_table(get_table_offset(index + {component}u))"));
    finish_elementwise(shader, &output, &format!("{}({components})", ScalarType::from_dtype(table.dtype)?.vec4_name()))
}

/// Two updates can target the same element only if they differ along an axis on which the table has stride 0. One
/// thread therefore applies the updates along those axes sequentially, and the other axes are parallel.
pub fn generate_scatter(target: Target<'_>, step: &Step, reduction: Option<Binary>) -> Option<ShaderVariant> {
    let convert_view =
        |view: &View| if reduction.is_some() { Some(view.clone()) } else { reinterpret_as_integer(view) };
    let updates = convert_view(&step.inputs[0])?;
    let table = convert_view(&step.outputs[0])?;
    let mut shader = ShaderBuilder::new(target);
    let mut define_axis_subset = |name: &str, is_parallel: bool| {
        let axes = (0..updates.shape.len()).filter(|&axis| table.strides[axis].equals_constant(0) != is_parallel);
        let (shape, strides): (Vec<_>, Vec<_>) =
            axes.map(|axis| (updates.shape[axis].clone(), SymInt::product(&updates.shape[axis + 1..]))).unzip();
        shader.define_offset_function(name, &shape, &strides);
        SymInt::product(&shape)
    };
    let thread_count = define_axis_subset("parallel", true);
    let iteration_count = define_axis_subset("sequential", false);
    if iteration_count.bounds().1 > MAX_UPDATES_PER_THREAD
        && (iteration_count.as_constant().is_some() || thread_count.bounds().1 < MIN_SCATTER_THREADS)
    {
        return None;
    }
    define_table_offset(&mut shader, &table, &step.inputs[1..])?;
    shader.define_scalar_load("update", &updates)?;
    shader.define_offset_function("update", &updates.shape, &updates.strides);
    shader.define_scalar_store(&table)?;
    shader.add_params([("iteration_count", &iteration_count)]);
    let value = match reduction {
        Some(op) => {
            format_operation(ScalarOp::Binary(op), &["load_output(offset)", "update"], table.dtype, table.dtype)?
        }
        None => "update".into(),
    };
    wgsl!(shader, "fn run_thread(thread_index: u32) {{");
    wgsl!(shader, "for (var iteration = 0u; iteration < params.iteration_count; iteration++) {{");
    wgsl!(shader, "let index = get_parallel_offset(thread_index) + get_sequential_offset(iteration);");
    wgsl!(shader, "let offset = get_table_offset(index);\nlet update = load_update(get_update_offset(index));");
    wgsl!(shader, "store_output(offset, {value}); }} }}");
    shader.finish_per_thread(&thread_count, iteration_count)
}
