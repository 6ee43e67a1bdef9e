//! Sequence layers that carry a fixed-size state from one call to the next, and the gates around them.

use super::attention::parse_scale;
use super::context::OpContext;
use super::operator::{Operator, define_multi_output_op, define_op};
use crate::graph::nn::{
    Activation, CausalConv, DeltaRuleInputs, apply_causal_conv, apply_delta_rule, apply_gated_rms_norm,
};
use crate::graph::{DeltaRuleOptions, MAX_DELTA_RULE_KEY_SIZE, SymInt, Value};
use crate::tensor::DType;
use crate::{Result, ensure};

pub(super) const OPERATORS: &[Operator] = &[
    define_multi_output_op("LinearAttention", lower_standard_linear_attention),
    define_multi_output_op("LinearAttention", lower_contrib_linear_attention)
        .in_microsoft_domain()
        .with_limits("`state_window` must be 0."),
    define_multi_output_op("LinearAttentionGate", lower_linear_attention_gate).in_microsoft_domain(),
    define_op("GatedRMSNorm", lower_gated_rms_norm).in_microsoft_domain(),
    define_multi_output_op("CausalConvWithState", |op| lower_causal_conv(op, false)),
    define_multi_output_op("CausalConvWithState", lower_contrib_causal_conv)
        .in_microsoft_domain()
        .with_limits("`ndim` must be 1 and `state_window` 0. The attributes that only CUDA has are not supported."),
];

/// The head counts of a linear attention. Each value head has a state, which one or more query heads read.
struct HeadCounts {
    query: i64,
    /// How many times each query head is repeated.
    query_repeats: i64,
    key: i64,
    value: i64,
}

fn lower_standard_linear_attention<'g>(op: &OpContext<'g>) -> Result<Vec<Value<'g>>> {
    let query = op.get_positive_int("q_num_heads")?;
    let key = op.get_positive_int("kv_num_heads")?;
    let value = if op.get_int_or("v_num_heads", 0)? == 0 { key } else { op.get_positive_int("v_num_heads")? };
    lower_linear_attention(op, HeadCounts { query, query_repeats: value / key, key, value })
}

/// `kv_num_heads` counts the value heads, and the key heads follow from their width.
fn lower_contrib_linear_attention<'g>(op: &OpContext<'g>) -> Result<Vec<Value<'g>>> {
    op.require_int("state_window", 0)?;
    let query = op.get_positive_int("q_num_heads")?;
    let value = op.get_positive_int("kv_num_heads")?;
    let key_size = op.graph.specialize_size(&op.input(0)?.dim(2)?)? / query;
    let key = op.graph.specialize_size(&op.input(1)?.dim(2)?)? / key_size.max(1);
    lower_linear_attention(op, HeadCounts { query, query_repeats: (value / query).max(1), key, value })
}

fn lower_linear_attention<'g>(op: &OpContext<'g>, counts: HeadCounts) -> Result<Vec<Value<'g>>> {
    op.ignore_attributes(&["chunk_size"]);
    ensure!(
        counts.key > 0 && counts.value % counts.key == 0,
        ShapeMismatch,
        "expected a key head count that divides the value head count {}, got {}",
        counts.value,
        counts.key
    );
    let rule = op.get_enum("update_rule", &["gated_delta", "linear", "gated", "delta"])?;
    for (name, index, is_required) in [("decay", 4, rule.starts_with("gated")), ("beta", 5, rule.ends_with("delta"))] {
        let requirement = if is_required { "requires" } else { "does not take" };
        ensure!(
            op.has_input(index) == is_required,
            InvalidArgument,
            "update_rule {rule:?} {requirement} input {name:?}"
        );
    }
    let split_input = |index: usize, head_count: i64| op.input(index)?.cast(DType::F32)?.split_axis(2, head_count);
    let queries = split_input(0, counts.query)?;
    let keys = split_input(1, counts.key)?;
    let values = split_input(2, counts.value)?;
    let [batch_size, step_count, _, key_size] = keys.dims()?;
    let log_decay = op.has_input(4).then(|| split_input(4, counts.value)).transpose()?;
    let beta = op.optional_input(5).map(|beta| beta.cast(DType::F32)).transpose()?;
    let past_state = op.optional_input(3);
    let zero = op.graph.full(&[], 0, DType::F32)?;
    let state = past_state.map_or(Ok(zero), |past| past.cast(DType::F32))?;
    let scale = parse_scale(op, &key_size)?;
    let dtype = op.input(0)?.dtype();
    let state_dtype = past_state.map_or(dtype, |past| past.dtype());

    let has_kernel = counts.query * counts.query_repeats == counts.value
        && log_decay.is_none_or(|decay| decay.shape()[3].equals_constant(1))
        && key_size.as_constant().is_some_and(|size| (1..=MAX_DELTA_RULE_KEY_SIZE).contains(&size))
        && !op.has_output(2);
    if let Some(beta) = beta.filter(|_| has_kernel) {
        let log_decay = log_decay.map_or(Ok(zero), |decay| decay.squeeze(3))?;
        let options = DeltaRuleOptions { scale: (scale as f32).into(), norm_epsilon: None, tiles_heads: false };
        let (output, state) =
            apply_delta_rule(DeltaRuleInputs { queries, keys, values, log_decay, beta, state }, options)?;
        return Ok(vec![output.cast(dtype)?.flatten(2..4)?, state.cast(state_dtype)?]);
    }

    let queries = queries.repeat_interleave(2, counts.query_repeats)?.split_axis(2, counts.value)?;
    let keys = keys.repeat_interleave(2, counts.value / counts.key)?;
    let decay = log_decay.map(|decay| decay.exp()?.unsqueeze(-1)).transpose()?;
    let beta = beta.map(|beta| beta.expand_rank(5, true)).transpose()?;
    let initial_states = [state.expand(&[batch_size, counts.value.into(), key_size, values.dim(3)?])?];
    let (final_states, sequences) = op.graph.scan(&step_count, &initial_states, &mut |time, states| {
        let key = keys.take(1, time)?;
        let mut update = values.take(1, time)?.unsqueeze(-2)?;
        let decayed = decay.map_or(Ok(states[0]), |decay| states[0].mul(decay.take(1, time)?))?;
        if let Some(beta) = beta {
            update = update.sub(key.unsqueeze(-2)?.matmul(decayed)?)?.mul(beta.take(1, time)?)?;
        }
        let next_state = decayed.add(key.unsqueeze(-1)?.mul(update)?)?;
        let output = queries.take(1, time)?.matmul(next_state)?;
        Ok((vec![next_state], [output].into_iter().chain(op.has_output(2).then_some(next_state)).collect()))
    })?;
    let output = sequences[0].mul(scale)?.cast(dtype)?.flatten(2..5)?.move_axis(0, 1)?;
    let mut outputs = vec![output, final_states[0].cast(state_dtype)?];
    outputs.extend(sequences.get(1).map(|states| states.move_axis(0, 1)?.cast(state_dtype)).transpose()?);
    Ok(outputs)
}

fn lower_linear_attention_gate<'g>(op: &OpContext<'g>) -> Result<Vec<Value<'g>>> {
    let decay_gate = op.input(0)?;
    let time_step = Activation::Softplus.apply(decay_gate.cast(DType::F32)?.add(op.input(1)?)?)?;
    let mut outputs = vec![time_step.mul(op.input(2)?)?.cast(decay_gate.dtype())?];
    if op.has_output(1) {
        outputs.push(op.input(3)?.cast(DType::F32)?.sigmoid()?.cast(decay_gate.dtype())?);
    }
    Ok(outputs)
}

fn lower_gated_rms_norm<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let x = op.input(0)?;
    let is_sigmoid = op.get_enum("activation", &["silu", "swish", "sigmoid"])? == "sigmoid";
    let activation = if is_sigmoid { Activation::Sigmoid } else { Activation::Silu };
    let epsilon = op.get_float_or("epsilon", 1e-5)? as f32;
    apply_gated_rms_norm(x, op.input(1)?, op.input(2)?, activation, epsilon)?.cast(x.dtype())
}

fn lower_contrib_causal_conv<'g>(op: &OpContext<'g>) -> Result<Vec<Value<'g>>> {
    op.require_int("ndim", 1)?;
    op.require_int("state_window", 0)?;
    lower_causal_conv(op, op.get_bool_or("channels_last", false)?)
}

/// With `is_channels_last`, the input and the state are `[batch, length, channels...]`.
fn lower_causal_conv<'g>(op: &OpContext<'g>, is_channels_last: bool) -> Result<Vec<Value<'g>>> {
    let input = op.input(0)?;
    let to_channels_last = |value: Value<'g>| match is_channels_last {
        true => value.flatten(value.axis(2)?..value.rank()),
        false => value.transpose(),
    };
    let to_input_layout = |value: Value<'g>| match is_channels_last {
        true => value.cast(input.dtype())?.reshape_axes(2..3, &input.shape()[2..]),
        false => value.cast(input.dtype())?.transpose(),
    };
    let x = to_channels_last(input)?;
    let weights = op.input(1)?.squeeze(1)?.transpose()?;
    let dilation = op.get_positive_int_or("dilation", 1)?;
    let state = match op.optional_input(3) {
        Some(past_state) => {
            let state = to_channels_last(past_state)?;
            let state_length: SymInt = (weights.dim(0)? - 1) * dilation;
            op.graph.require_equal(&state_length, &state.dim(1)?, "past_state must have length {}, got {}")?;
            state
        }
        None => op.graph.full(&[], 0, DType::F32)?,
    };
    let has_silu = op.get_enum("activation", &["none", "silu", "swish"])? != "none";
    let conv = CausalConv { weights, bias: op.optional_input(2), dilation: dilation as usize, has_silu, gates: None };
    let (output, next_state) = apply_causal_conv(x, state, conv)?;
    Ok(vec![to_input_layout(output)?, to_input_layout(next_state)?])
}
