//! Copies and elementwise programs. Each thread computes four elements.

use crate::gpu::shader::{ShaderBuilder, ShaderVariant, Target, reinterpret_as_integer, wgsl};
use crate::graph::plan::{Step, View};
use crate::graph::{Program, SymInt};

/// Completes a shader in which the expression `values` gives the four elements of `output` at the row-major `index`.
pub fn finish_elementwise(mut shader: ShaderBuilder<'_>, output: &View, values: &str) -> Option<ShaderVariant> {
    shader.define_row_major_store(output)?;
    wgsl!(shader, "fn run_thread(thread_index: u32) {{");
    wgsl!(shader, "let index = 4u * thread_index;\nstore_row_major(index, {values}); }}");
    shader.finish_per_thread(&SymInt::product(&output.shape).div_ceil(4), 4.into())
}

pub fn generate_copy(target: Target<'_>, source: &View, output: &View) -> Option<ShaderVariant> {
    let mut shader = ShaderBuilder::new(target);
    shader.define_row_major_load("source", &reinterpret_as_integer(source)?)?;
    finish_elementwise(shader, &reinterpret_as_integer(output)?, "load_source(index)")
}

pub fn generate_elementwise(target: Target<'_>, step: &Step, program: &Program) -> Option<ShaderVariant> {
    let mut shader = ShaderBuilder::new(target);
    let mut arguments = Vec::new();
    for (input_index, input) in step.inputs.iter().enumerate() {
        shader.define_row_major_load(&format!("input{input_index}"), input)?;
        arguments.push(format!("load_input{input_index}(index)"));
    }
    shader.define_program(program, &step.inputs.iter().map(|input| input.dtype).collect::<Vec<_>>())?;
    finish_elementwise(shader, &step.outputs[0], &format!("evaluate_program({})", arguments.join(", ")))
}
