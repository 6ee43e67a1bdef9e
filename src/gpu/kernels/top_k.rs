//! Selects the largest elements of short rows, such as the scores of experts.

use crate::gpu::shader::{ShaderBuilder, ShaderVariant, Target};
use crate::graph::plan::Step;

pub fn generate_top_k(target: Target<'_>, step: &Step) -> Option<ShaderVariant> {
    let [row_count, width] = &step.inputs[0].shape[..] else { return None };
    let mut shader = ShaderBuilder::new(target);
    shader.define_scalar_load("input", &step.inputs[0])?;
    shader.define_scalar_store(&step.outputs[0])?;
    shader.add_params([("row_count", row_count), ("width", width), ("count", &step.outputs[0].shape[2])]);
    shader.append_template(include_str!("top_k.wgsl"), &[]);
    shader.finish_per_thread(&(row_count * width), width.clone())
}
