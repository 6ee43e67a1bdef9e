//! The standard `Attention` operator, and the attribute parsing that the contrib attention operators share with it.

use super::context::OpContext;
use super::operator::{Operator, define_multi_output_op, define_op};
use crate::graph::nn::{
    AttentionInputs, apply_attention, compute_attention_scores, get_default_scale, merge_heads, split_heads,
};
use crate::graph::{IntoValue, SymInt, Value};
use crate::tensor::DType;
use crate::{Result, bail, ensure};

pub(super) const OPERATORS: &[Operator] =
    &[define_multi_output_op("Attention", lower_attention), define_op("TensorScatter", lower_tensor_scatter)];

/// Reads the attribute `scale`, where 0 selects the default for `head_size`.
pub(super) fn parse_scale(op: &OpContext<'_>, head_size: &SymInt) -> Result<f64> {
    match op.get_float_or("scale", 0.0)? {
        0.0 => get_default_scale(op.graph, head_size),
        scale => Ok(scale),
    }
}

/// Reads `scale`, and the past keys and values from the inputs at `past_key_index` and the next index.
pub(super) fn parse_attention_inputs<'g>(
    op: &OpContext<'g>,
    [query, key, value]: [Value<'g>; 3],
    past_key_index: usize,
) -> Result<AttentionInputs<'g>> {
    let mut inputs = AttentionInputs::new(query, key, value, parse_scale(op, &query.dim(3)?)?);
    match [past_key_index, past_key_index + 1].map(|index| op.optional_input(index)) {
        [Some(past_key), Some(past_value)] => inputs.prepend_past(past_key, past_value)?,
        [None, None] => {}
        _ => bail!(InvalidArgument, "expected both \"past_key\" and \"past_value\" or neither, got only one"),
    }
    Ok(inputs)
}

fn lower_attention<'g>(op: &OpContext<'g>) -> Result<Vec<Value<'g>>> {
    // The softmax is never less precise than float32, and 4-D operands have their head counts in their shapes.
    op.ignore_attributes(&["softmax_precision", "q_num_heads", "kv_num_heads"]);
    let has_merged_heads = op.input(0)?.rank() == 3;
    let get_operand = |index, head_count_name| match has_merged_heads {
        true => split_heads(op.input(index)?, op.get_positive_int(head_count_name)?),
        false => op.input(index),
    };
    let operands = [get_operand(0, "q_num_heads")?, get_operand(1, "kv_num_heads")?, get_operand(2, "kv_num_heads")?];
    let mut inputs = parse_attention_inputs(op, operands, 4)?;
    inputs.is_causal = op.get_bool_or("is_causal", false)?;
    inputs.softcap = op.get_float_or("softcap", 0.0)?;
    add_standard_masks(op, &mut inputs)?;

    let result = apply_attention(&inputs)?;
    let mode = op.get_int_or("qk_matmul_output_mode", 0)?;
    ensure!((0..4).contains(&mode), InvalidArgument, "qk_matmul_output_mode must be from 0 to 3, got {mode}");
    let mut outputs = vec![if has_merged_heads { merge_heads(result)? } else { result }, inputs.key, inputs.value];
    if op.has_output(3) {
        let scores = compute_attention_scores(&inputs)?;
        let by_mode = [scores.scaled, scores.capped, scores.masked, scores.probabilities];
        outputs.push(by_mode[mode as usize].cast(result.dtype())?);
    }
    Ok(outputs)
}

/// Applies the inputs `attn_mask` and `nonpad_kv_seqlen`, and the two window sizes.
fn add_standard_masks<'g>(op: &OpContext<'g>, inputs: &mut AttentionInputs<'g>) -> Result<()> {
    const MASKED: f64 = f64::NEG_INFINITY;
    let key_length = inputs.key.dim(2)?;
    if let Some(mask) = op.optional_input(3) {
        let mask = mask.expand_rank(1, false)?;
        let padding = (&key_length - mask.dim(-1)?).maximum(0);
        match mask.dtype() {
            DType::Bool => inputs.add_mask(mask.pad(-1, 0, padding, 0)?, MASKED)?,
            _ => inputs.add_bias(mask.cast(inputs.query.upcast_to_f32()?.dtype())?.pad(-1, 0, padding, MASKED)?)?,
        }
    }
    let left_window = op.get_int_or("left_window_size", -1)?;
    let mut right_window = op.get_int_or("right_window_size", -1)?;
    let mut first_query_position = inputs.past_length.clone().into_value(op.graph, DType::I64)?;
    if let Some(valid_lengths) = op.optional_input(6) {
        let valid_lengths = valid_lengths.cast(DType::I64)?.expand_rank(4, true)?;
        inputs.add_mask(op.graph.iota(&key_length)?.less(valid_lengths)?, MASKED)?;
        first_query_position = valid_lengths.sub(inputs.query.dim(2)?)?;
        // The kernel's causal mask has one offset for the whole batch, so a window replaces it.
        if std::mem::take(&mut inputs.is_causal) {
            right_window = 0;
        }
    }
    if left_window >= 0 {
        inputs.add_mask(inputs.compute_key_offsets(first_query_position)?.greater_or_equal(-left_window)?, MASKED)?;
    }
    if right_window >= 0 {
        inputs.add_mask(inputs.compute_key_offsets(first_query_position)?.less_or_equal(right_window)?, MASKED)?;
    }
    Ok(())
}

fn lower_tensor_scatter<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let cache = op.input(0)?;
    let update = op.input(1)?;
    let axis = op.get_int_or("axis", -2)?;
    let mut indices = update.create_axis_indices(axis)?.expand_rank(update.rank(), false)?;
    if let Some(write_offsets) = op.optional_input(2) {
        indices = indices.add(write_offsets.cast(DType::I64)?.expand_rank(update.rank(), true)?)?;
    }
    if op.get_enum("mode", &["linear", "circular"])? == "circular" {
        indices = indices.rem(cache.dim(axis)?)?;
    }
    cache.scatter(cache.create_axis_indexing(axis, indices)?, &[indices], update, None)
}
