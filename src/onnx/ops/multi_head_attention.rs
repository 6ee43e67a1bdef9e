//! ONNX Runtime's `MultiHeadAttention` and `Attention`, which its transformer optimizer writes.

use super::attention::{parse_attention_inputs, parse_scale};
use super::context::OpContext;
use super::integer::apply_quantized_linear;
use super::operator::{Operator, define_multi_output_op};
use crate::graph::nn::{
    AttentionInputs, add_bias, apply_attention, apply_linear, compute_attention_scores, merge_heads, split_heads,
};
use crate::graph::{SymInt, Value};
use crate::tensor::DType;
use crate::{Result, bail, ensure};

const PROJECTED_LIMITS: &str = "Past and present cannot share a buffer. `do_rotary` is not supported.";

pub(super) const OPERATORS: &[Operator] = &[
    define_multi_output_op("MultiHeadAttention", lower_multi_head_attention)
        .in_microsoft_domain()
        .with_limits("Past and present cannot share a buffer."),
    define_multi_output_op("Attention", |op| {
        let qkv = apply_linear(op.input(0)?, op.input(1)?, op.optional_input(2))?;
        apply_packed_attention(op, qkv, [3, 4, 5].map(|index| op.optional_input(index)))
    })
    .in_microsoft_domain()
    .with_limits(PROJECTED_LIMITS),
    define_multi_output_op("QAttention", |op| {
        let qkv = apply_quantized_linear(op, [3, 4], [6, 7], 2)?;
        apply_packed_attention(op, qkv, [op.optional_input(5), op.optional_input(8), None])
    })
    .in_microsoft_domain()
    .with_limits(PROJECTED_LIMITS),
];

/// Applies the attribute `unidirectional`, an additive `bias`, and a `padding_mask` in any of its formats.
fn add_contrib_masks<'g>(
    op: &OpContext<'g>,
    inputs: &mut AttentionInputs<'g>,
    padding_mask: Option<Value<'g>>,
    bias: Option<Value<'g>>,
) -> Result<()> {
    let masked_score = op.get_float_or("mask_filter_value", -10000.0)?;
    inputs.is_causal = op.get_bool_or("unidirectional", false)?;
    if let Some(bias) = bias {
        inputs.add_bias(bias)?;
    }
    let Some(mask) = padding_mask else { return Ok(()) };
    let mask = mask.cast(DType::I64)?;
    let is_visible = match mask.rank() {
        // The end position of each sequence, optionally followed by the start position of each.
        1 => {
            let batch_size = inputs.query.dim(0)?;
            let length = mask.dim(0)?;
            let has_starts = length.equals(&batch_size * 2);
            let message = "a 1-D mask must have one or two elements per sequence: got {} for a batch of {}";
            op.graph.require(length.equals(&batch_size).maximum(&has_starts), message, &[&length, &batch_size])?;
            let starts = mask.narrow(0, &length - &batch_size, &batch_size)?.mul(has_starts)?.expand_rank(4, true)?;
            let ends = mask.narrow(0, 0, &batch_size)?.expand_rank(4, true)?;
            let key_positions = op.graph.iota(inputs.key.dim(2)?)?;
            key_positions.less(ends)?.and(key_positions.greater_or_equal(starts)?)?
        }
        2 => mask.unsqueeze(1)?.unsqueeze(1)?.greater(0)?,
        3 => mask.unsqueeze(1)?.greater(0)?,
        rank => bail!(UnsupportedOperator, "the padding mask must have 1 to 3 axes, got {rank}"),
    };
    inputs.add_mask(is_visible, masked_score)
}

fn lower_multi_head_attention<'g>(op: &OpContext<'g>) -> Result<Vec<Value<'g>>> {
    ensure!(
        !op.has_input(8) && !op.has_input(9),
        UnsupportedOperator,
        "a shared past and present buffer (\"past_sequence_length\" or \"cache_indirection\") is not supported"
    );
    let query = op.input(0)?;
    let head_count = op.get_positive_int("num_heads")?;
    let unpack = |packed: Value<'g>, index: i64| packed.select_index(3, index)?.flatten(2..4);
    let mut operands = match (op.optional_input(1), op.optional_input(2)) {
        (Some(key), Some(value)) => [query, key, value],
        (Some(packed_kv), None) => [query, unpack(packed_kv, 0)?, unpack(packed_kv, 1)?],
        (None, _) => [unpack(query, 0)?, unpack(query, 1)?, unpack(query, 2)?],
    };
    let mut bias_offset = SymInt::from(0);
    // A 4-D key or value comes from an earlier step, which already added its bias.
    for operand in operands.iter_mut().filter(|operand| operand.rank() != 4) {
        let hidden_size = operand.dim(2)?;
        let bias = op.optional_input(3).map(|bias| bias.narrow(0, &bias_offset, &hidden_size)).transpose()?;
        *operand = split_heads(add_bias(*operand, bias)?, head_count)?;
        bias_offset = bias_offset + hidden_size;
    }
    let mut inputs = parse_attention_inputs(op, operands, 6)?;
    add_contrib_masks(op, &mut inputs, op.optional_input(4), op.optional_input(5))?;
    let mut outputs = vec![merge_heads(apply_attention(&inputs)?)?, inputs.key, inputs.value];
    if op.has_output(3) {
        outputs.push(compute_attention_scores(&inputs)?.masked.cast(query.dtype())?);
    }
    Ok(outputs)
}

/// Continues `com.microsoft.Attention` after its QKV projection. `past` stacks the past keys and values.
fn apply_packed_attention<'g>(
    op: &OpContext<'g>,
    qkv: Value<'g>,
    [padding_mask, past, bias]: [Option<Value<'g>>; 3],
) -> Result<Vec<Value<'g>>> {
    op.ignore_attributes(&["rotary_embedding_dim"]);
    op.require_int("do_rotary", 0)?;
    op.require_int("past_present_share_buffer", 0)?;
    let head_count = op.get_positive_int("num_heads")?;
    let [query_size, key_size, value_size] = match op.get_ints("qkv_hidden_sizes")?.as_deref() {
        Some(&[query_size, key_size, value_size]) => [query_size, key_size, value_size].map(SymInt::from),
        Some(sizes) => bail!(InvalidArgument, "attribute \"qkv_hidden_sizes\" must have 3 elements, got {sizes:?}"),
        None => [qkv.dim(-1)?, qkv.dim(-1)?, qkv.dim(-1)?].map(|size| size.div_floor(3)),
    };
    let query = split_heads(qkv.narrow(-1, 0, &query_size)?, head_count)?;
    let key = split_heads(qkv.narrow(-1, &query_size, &key_size)?, head_count)?;
    let value = split_heads(qkv.narrow(-1, query_size + key_size, value_size)?, head_count)?;
    let mut inputs = AttentionInputs::new(query, key, value, parse_scale(op, &query.dim(3)?)?);
    let mut present = None;
    if let Some(past) = past {
        let stacked = op.graph.concat(&[past, op.graph.stack(&[key, value], 0)?], 3)?;
        inputs.key = stacked.select_index(0, 0)?;
        inputs.value = stacked.select_index(0, 1)?;
        inputs.past_length = past.dim(3)?;
        present = Some(stacked);
    } else if op.has_output(1) {
        present = Some(op.graph.stack(&[key, value], 0)?);
    }
    add_contrib_masks(op, &mut inputs, padding_mask, bias)?;
    Ok([merge_heads(apply_attention(&inputs)?)?].into_iter().chain(present).collect())
}
