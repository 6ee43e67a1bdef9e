//! Attention over strided float32 tensors, with an optional additive mask.

use super::flash::FlashAttention;
use crate::gpu::shader::{ShaderBuilder, ShaderVariant, Target, is_multiple, wgsl};
use crate::graph::plan::{Step, View};
use crate::graph::{AttentionOptions, SymInt};

/// Defines `get_NAME_offset(batch, head, row, column)` for a view with four axes.
fn define_head_offset(shader: &mut ShaderBuilder<'_>, name: &str, view: &View) {
    let strides = [0, 1, 2, 3].map(|axis| shader.format_size(&view.strides[axis]));
    let [batch_stride, head_stride, row_stride, column_stride] = strides;
    wgsl!(shader, "fn get_{name}_offset(batch: u32, head: u32, row: u32, column: u32) -> u32 {{");
    wgsl!(
        shader,
        "return batch * {batch_stride} + head * {head_stride} + row * {row_stride} + column * {column_stride};"
    );
    wgsl!(shader, "}}");
}

pub fn generate_attention(target: Target<'_>, step: &Step, options: AttentionOptions) -> Option<Vec<ShaderVariant>> {
    let query_shape: [SymInt; 4] = step.inputs[0].shape.clone().try_into().ok()?;
    let [_, _, query_count, head_size] = &query_shape;
    let [_, kv_head_count, key_count, value_size] = &step.inputs[2].shape[..] else { return None };
    let causal_offset = step.params[0].minimum(key_count).maximum(SymInt::from(0) - query_count);
    let define_operands = |shader: &mut ShaderBuilder<'_>, is_tiled: bool| {
        for (name, view) in ["queries", "keys", "values"].into_iter().zip(&step.inputs) {
            shader.define_axis_load(name, view, 3)?;
            define_head_offset(shader, name, view);
        }
        let mut bias = "vec4f()";
        if let Some(mask) = step.inputs.get(3) {
            match is_tiled {
                true => shader.define_axis_load("mask", mask, 3)?,
                false => shader.define_scalar_load("mask", mask)?,
            }
            define_head_offset(shader, "mask", mask);
            bias = "vec4f(load_mask(get_mask_offset(head.batch, head.query_head, query, key)))";
        }
        wgsl!(shader, "fn adjust_scores(scores: vec4f, head: Head, query: u32, key: u32) -> vec4f {{");
        wgsl!(shader, "return scores + {bias}; }}");
        shader.add_params([("key_count", key_count), ("causal_offset", &causal_offset)]);
        wgsl!(shader, "const IS_CAUSAL = {};", options.is_causal);
        wgsl!(shader, "const IS_HEAD_SIZE_ALIGNED = {};", is_multiple(head_size, if is_tiled { 32 } else { 4 }));
        shader.append_template(include_str!("tensors.wgsl"), &[]);
        Some(())
    };
    let attention = FlashAttention {
        target,
        step,
        query_shape: query_shape.clone(),
        kv_head_count: kv_head_count.clone(),
        key_count: key_count.clone(),
        value_size: value_size.clone(),
        scale: options.scale.get(),
        nan_policy: options.nan_policy,
        define_operands: &define_operands,
        add_tiled_prepass: &Some,
    };
    attention.generate()
}
