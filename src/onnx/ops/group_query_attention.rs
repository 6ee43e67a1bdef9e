//! ONNX Runtime's `GroupQueryAttention`, which its model builder writes for decoders.

use super::attention::parse_attention_inputs;
use super::context::OpContext;
use super::operator::{Operator, define_multi_output_op};
use super::rotary::parse_rope_layout;
use crate::graph::nn::{apply_attention, apply_rms_norm, apply_rope, compute_attention_scores, merge_heads};
use crate::graph::{Reduction, SymInt, Value};
use crate::tensor::DType;
use crate::{Result, ensure};

pub(super) const OPERATORS: &[Operator] = &[define_multi_output_op("GroupQueryAttention", lower_group_query_attention)
    .in_microsoft_domain()
    .with_limits("The KV cache must be float and grow with each step. Only the first prompt may be padded.")];

// Input indices.
const QUERY: usize = 0;
const KEY: usize = 1;
const VALUE: usize = 2;
const PAST_KEY: usize = 3;
const SEQLENS_K: usize = 5;
const TOTAL_SEQUENCE_LENGTH: usize = 6;
const COS_CACHE: usize = 7;
const SIN_CACHE: usize = 8;
const POSITION_IDS: usize = 9;
const ATTENTION_BIAS: usize = 10;
const HEAD_SINK: usize = 11;
const Q_NORM_WEIGHT: usize = 14;
const K_NORM_WEIGHT: usize = 15;
const QUERY_SEQLENS: usize = 16;

fn lower_group_query_attention<'g>(op: &OpContext<'g>) -> Result<Vec<Value<'g>>> {
    op.get_enum("k_quant_type", &["NONE"])?;
    op.get_enum("v_quant_type", &["NONE"])?;
    op.ignore_attributes(&["kv_cache_bit_width"]);
    ensure!(
        !op.get_bool_or("sliding_window_cache", false)? && !op.has_input(QUERY_SEQLENS),
        UnsupportedOperator,
        "a fixed-size KV cache (\"sliding_window_cache\" or \"query_seqlens\") is not supported"
    );
    let past_length = op.optional_input(PAST_KEY).map_or(Ok(0.into()), |past_key| past_key.dim(2))?;
    require_unpadded_cache(op, &past_length)?;
    let [query, key, value] = build_rotated_heads(op, &past_length)?.map(|operand| operand.move_axis(2, 1));
    let mut inputs = parse_attention_inputs(op, [query?, key?, value?], PAST_KEY)?;
    let key_length = inputs.key.dim(2)?;
    inputs.is_causal = op.get_bool_or("causal", true)?;
    inputs.softcap = op.get_float_or("softcap", 0.0)?;
    inputs.sliding_window = op.get_int("local_window_size")?.filter(|&size| size >= 0);
    if !inputs.is_causal {
        let last_positions = op.input(SEQLENS_K)?.cast(DType::I64)?;
        let last_positions = last_positions.flatten(0..last_positions.rank())?.expand_rank(4, true)?;
        inputs.add_mask(op.graph.iota(&key_length)?.less_or_equal(last_positions)?, f64::NEG_INFINITY)?;
    }
    if let Some(bias) = op.optional_input(ATTENTION_BIAS) {
        inputs.add_bias(bias.narrow(-1, 0, key_length)?)?;
    }
    let is_smooth = op.get_int_or("smooth_softmax", 0)? == 1;
    inputs.sinks = op.optional_input(HEAD_SINK).or(is_smooth.then_some(op.graph.full(&[], 0, DType::F32)?));

    let mut outputs = vec![merge_heads(apply_attention(&inputs)?)?, inputs.key, inputs.value];
    if let mode @ 1..=2 = op.get_int_or("qk_output", 0)? {
        let scores = compute_attention_scores(&inputs)?;
        outputs.push(if mode == 1 { scores.masked } else { scores.probabilities }.cast(inputs.query.dtype())?);
    }
    Ok(outputs)
}

/// New keys are appended to the cache, which is correct only if no sequence has padding in it. The causal mask hides
/// the padding at the end of a first prompt.
fn require_unpadded_cache(op: &OpContext<'_>, past_length: &SymInt) -> Result<()> {
    let total_length = past_length + op.input(QUERY)?.dim(1)?;
    let message =
        "total_sequence_length is {}, but the past and new tokens are {}: pass only the used part of the KV cache";
    op.graph.require_equal(&op.input(TOTAL_SEQUENCE_LENGTH)?.read_size()?, &total_length, message)?;
    let padding = compute_minimum(op.input(SEQLENS_K)?)?.sub_from(total_length - 1)?.max(0)?.read_size()?;
    let message =
        "a sequence with {} tokens of padding cannot be continued: run sequences of different lengths separately";
    op.graph.require(past_length.equals(0).maximum(padding.equals(0)), message, &[&padding])
}

fn compute_minimum(x: Value<'_>) -> Result<Value<'_>> {
    x.flatten(0..x.rank())?.reduce(Reduction::Min, &[0])
}

/// Returns the `[batch, sequence]` rows of the RoPE caches that the input `position_ids` selects.
///
/// For a first prompt the specification uses only the first element: every sequence counts up from it.
fn resolve_position_ids<'g>(op: &OpContext<'g>, position_ids: Value<'g>, past_length: &SymInt) -> Result<Value<'g>> {
    let [batch_size, sequence_length, _] = op.input(QUERY)?.dims()?;
    let [row_count, column_count] = position_ids.dims()?;
    // ONNX Runtime also accepts extra columns, but reads them as the next row if there is one.
    let has_valid_columns =
        column_count.equals(&sequence_length).maximum(sequence_length.less(&column_count) * batch_size.equals(1));
    op.graph.require(
        row_count.equals(&batch_size) * has_valid_columns,
        "position_ids must have shape [{}, {}], got [{}, {}]",
        &[&batch_size, &sequence_length, &row_count, &column_count],
    )?;
    let per_token = position_ids.cast(DType::I64)?.narrow(1, 0, &sequence_length)?;
    let first = per_token.narrow(0, 0, batch_size.minimum(1))?.narrow(1, 0, sequence_length.minimum(1))?;
    let is_first_prompt = op.graph.full(&[], past_length, DType::I64)?.equal(0)?;
    let positions = is_first_prompt.select(first.add(op.graph.iota(sequence_length)?)?, per_token)?;
    // A gather would count a negative position from the end of the cache.
    let negative = compute_minimum(positions)?.min(0)?.read_size()?;
    op.graph.require(negative.equals(0), "position_ids must not be negative, got {}", &[&negative])?;
    Ok(positions)
}

/// Returns the query, key and value as `[batch, sequence, heads, head_size]`, after the QK norm and RoPE.
fn build_rotated_heads<'g>(op: &OpContext<'g>, past_length: &SymInt) -> Result<[Value<'g>; 3]> {
    let input = op.input(QUERY)?;
    let [_, sequence_length, _] = input.dims()?;
    let head_count = op.get_positive_int("num_heads")?;
    let kv_head_count = op.get_positive_int("kv_num_heads")?;

    let layout = parse_rope_layout(op, "rotary_interleaved")?;
    let mut cos_and_sin = None;
    if op.get_bool_or("do_rotary", false)? {
        let positions =
            op.optional_input(POSITION_IDS).map(|ids| resolve_position_ids(op, ids, past_length)).transpose()?;
        let get_rows = |cache_index: usize| match positions {
            Some(positions) => op.input(cache_index)?.take(0, positions),
            None => op.input(cache_index)?.narrow(0, past_length, &sequence_length),
        };
        cos_and_sin = Some((get_rows(COS_CACHE)?, get_rows(SIN_CACHE)?));
    }
    let rotate = |x: Value<'g>| cos_and_sin.map_or(Ok(x), |(cos, sin)| apply_rope(x, cos, sin, layout));

    let shared_epsilon = op.get_float("qk_norm_epsilon")?.unwrap_or(1e-6);
    let query_epsilon = op.get_float("q_norm_epsilon")?.unwrap_or(shared_epsilon);
    let key_epsilon = op.get_float("k_norm_epsilon")?.unwrap_or(shared_epsilon);
    let normalize = |x: Value<'g>, weight_index: usize, epsilon: f32| {
        op.optional_input(weight_index).map_or(Ok(x), |weight| apply_rms_norm(x, weight, -1, epsilon)?.cast(x.dtype()))
    };

    let [query, key, value] = if let Some(key) = op.optional_input(KEY) {
        let value = op.input(VALUE)?.split_axis(2, kv_head_count)?;
        [input.split_axis(2, head_count)?, key.split_axis(2, kv_head_count)?, value]
    } else {
        let packed = input.split_axis(2, head_count + 2 * kv_head_count)?;
        let value = packed.narrow(2, head_count + kv_head_count, kv_head_count)?;
        let split_query_and_key =
            |x: Value<'g>| Ok([x.narrow(2, 0, head_count)?, x.narrow(2, head_count, kv_head_count)?, value]);
        if !op.has_input(Q_NORM_WEIGHT) && !op.has_input(K_NORM_WEIGHT) {
            // The query and key heads are adjacent, so one kernel rotates both.
            return split_query_and_key(rotate(packed.narrow(2, 0, head_count + kv_head_count)?)?);
        }
        split_query_and_key(packed)?
    };
    let query = rotate(normalize(query, Q_NORM_WEIGHT, query_epsilon)?)?;
    let key = rotate(normalize(key, K_NORM_WEIGHT, key_epsilon)?)?;
    Ok([query, key, value])
}
