//! The kernels of recurrent layers.

use crate::gpu::shader::{MEMORY_ACCESS_COST, ReductionGroups, ShaderBuilder, ShaderVariant, Target, wgsl};
use crate::graph::plan::Step;
use crate::graph::{CausalConvOptions, DeltaRuleOptions, SymInt};

/// Each reduction group owns one column of a head's state, and its lanes divide the rows.
const STATE_GROUPS: ReductionGroups = ReductionGroups { group_count: 16, lane_count: 8 };

/// Starts a shader that defines `store_output`, and `read_NAME(indices)` for each input of `step`, in order.
fn begin_shader<'a>(target: Target<'a>, step: &Step, names: &[&str]) -> Option<ShaderBuilder<'a>> {
    let mut shader = ShaderBuilder::new(target);
    for (name, view) in names.iter().zip(&step.inputs) {
        shader.define_scalar_load(name, view)?;
        let strides: Vec<String> = view.strides.iter().map(|stride| shader.format_size(stride)).collect();
        let offset = format!("dot(indices, vec{}u({}))", strides.len(), strides.join(", "));
        wgsl!(shader, "fn read_{name}(indices: vec{}u) -> f32 {{ return load_{name}({offset}); }}", strides.len());
    }
    shader.define_scalar_store(&step.outputs[0])?;
    Some(shader)
}

pub fn generate_causal_conv(target: Target<'_>, step: &Step, options: CausalConvOptions) -> Option<ShaderVariant> {
    let names = ["x", "state", "weights", "input_gate", "output_gate"];
    let mut shader = begin_shader(target, step, &names)?;
    for name in &names[step.inputs.len()..] {
        wgsl!(shader, "fn read_{name}(indices: vec3u) -> f32 {{ return 1.0; }}");
    }
    let [kernel_size, channel_count] = &step.inputs[2].shape[..] else { return None };
    shader.add_params([
        ("token_count", &step.inputs[0].shape[1]),
        ("state_length", &step.inputs[1].shape[1]),
        ("channel_count", channel_count),
        ("kernel_size", kernel_size),
        ("dilation", &(options.dilation as i64).into()),
    ]);
    wgsl!(shader, "const HAS_SILU = {};", options.has_silu);
    shader.append_template(include_str!("causal_conv.wgsl"), &[]);
    shader.finish_per_thread(&SymInt::product(&step.outputs[0].shape), kernel_size.clone())
}

pub fn generate_delta_rule(target: Target<'_>, step: &Step, options: DeltaRuleOptions) -> Option<ShaderVariant> {
    let mut shader = begin_shader(target, step, &["queries", "keys", "values", "log_decay", "beta", "state"])?;
    let [batch_size, head_count, key_size, value_size] = &step.inputs[5].shape[..] else { return None };
    let token_count = &step.inputs[0].shape[1];
    let key_size = key_size.as_constant()?;
    shader.add_params([
        ("token_count", token_count),
        ("head_count", head_count),
        ("query_head_count", &step.inputs[0].shape[2]),
        ("key_head_count", &step.inputs[1].shape[2]),
        ("value_size", value_size),
        ("state_length", &SymInt::product(&step.inputs[5].shape)),
    ]);
    shader.add_float_param("scale", options.scale.get());
    shader.add_float_param("epsilon", options.norm_epsilon.map_or(0.0, |epsilon| epsilon.get()));
    shader.define_constants([("KEY_SIZE", key_size as usize)]);
    wgsl!(shader, "const HAS_NORM = {};\nconst TILES_HEADS = {};", options.norm_epsilon.is_some(), options.tiles_heads);
    shader.define_lane_reduction(STATE_GROUPS, None);
    let rows_per_lane = (key_size as usize).div_ceil(STATE_GROUPS.lane_count);
    shader.append_template(include_str!("delta_rule.wgsl"), &[("$r", rows_per_lane)]);
    let column_count = STATE_GROUPS.group_count as i64;
    let workgroup_count = batch_size * head_count * value_size.div_ceil(column_count);
    let workgroup_cost = (token_count + 2) * (column_count * key_size * MEMORY_ACCESS_COST);
    shader.finish(STATE_GROUPS.workgroup_size(), workgroup_count, workgroup_cost)
}
