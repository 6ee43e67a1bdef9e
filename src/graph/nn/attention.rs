//! Scaled dot-product attention, with grouped heads, masks, a KV cache, a softcap and sinks.

use super::activation::apply_softcap;
use crate::Result;
use crate::graph::{AttentionOptions, Builder, IntoValue, NanPolicy, Reduction, SymInt, Value};
use crate::tensor::DType;

/// Views `x: [batch, sequence, head_count * head_size]` as `[batch, head_count, sequence, head_size]`.
pub fn split_heads(x: Value<'_>, head_count: i64) -> Result<Value<'_>> {
    x.dims::<3>()?;
    x.split_axis(2, head_count)?.move_axis(2, 1)
}

/// The inverse of [`split_heads`].
pub fn merge_heads(x: Value<'_>) -> Result<Value<'_>> {
    x.move_axis(1, 2)?.flatten(2..4)
}

/// Returns `1 / sqrt(head_size)`. The plan is specialized on `head_size` if it is dynamic.
pub fn get_default_scale(graph: &Builder, head_size: &SymInt) -> Result<f64> {
    Ok((graph.specialize_size(head_size)? as f64).sqrt().recip())
}

/// The operands and options of [`apply_attention`].
pub struct AttentionInputs<'g> {
    /// `[batch, head_count, query_length, head_size]`.
    pub query: Value<'g>,
    /// `[batch, kv_head_count, key_length, head_size]`, where `kv_head_count` divides `head_count`.
    pub key: Value<'g>,
    /// `[batch, kv_head_count, key_length, value_head_size]`.
    pub value: Value<'g>,
    /// The factor of each dot product.
    pub scale: f64,
    /// The position of the first query among the keys.
    pub past_length: SymInt,
    /// Whether the keys after a query's position are masked.
    pub is_causal: bool,
    /// Masks the keys that are this many positions or more before a query.
    pub sliding_window: Option<i64>,
    /// If positive, the bound that [`apply_softcap`] applies to the scaled scores.
    pub softcap: f64,
    /// A logit, or one per head, that takes part in the softmax but has no value.
    pub sinks: Option<Value<'g>>,
    bias: Option<Value<'g>>,
}

/// The `[batch, head_count, query_length, key_length]` intermediates of an attention, in at least float32.
pub struct AttentionScores<'g> {
    /// The dot products times the scale.
    pub scaled: Value<'g>,
    /// `scaled` after the softcap.
    pub capped: Value<'g>,
    /// `capped` after the bias and the masks.
    pub masked: Value<'g>,
    /// The softmax of `masked`, with zeros in a row that is fully masked.
    pub probabilities: Value<'g>,
}

impl<'g> AttentionInputs<'g> {
    /// Bidirectional attention with no mask.
    pub fn new(query: Value<'g>, key: Value<'g>, value: Value<'g>, scale: f64) -> Self {
        AttentionInputs {
            query,
            key,
            value,
            scale,
            past_length: 0.into(),
            is_causal: false,
            sliding_window: None,
            softcap: 0.0,
            sinks: None,
            bias: None,
        }
    }

    /// Prepends cached keys and values, and sets `past_length`. Afterwards `key` and `value` are the updated cache.
    ///
    /// This is a plain concatenation, which is the pattern that lets the planner update a session's cache in place.
    pub fn prepend_past(&mut self, past_key: Value<'g>, past_value: Value<'g>) -> Result<()> {
        let graph = self.query.builder();
        self.key = graph.concat(&[past_key, self.key], 2)?;
        self.value = graph.concat(&[past_value, self.value], 2)?;
        self.past_length = past_key.dim(2)?;
        Ok(())
    }

    /// Adds `bias`, which broadcasts, to the scores.
    pub fn add_bias(&mut self, bias: Value<'g>) -> Result<()> {
        self.bias = Some(self.combine_bias(bias)?);
        Ok(())
    }

    /// Adds `masked_score` to the scores where the bool `mask` is false.
    pub fn add_mask(&mut self, mask: Value<'g>, masked_score: f64) -> Result<()> {
        self.add_bias(convert_mask_to_bias(mask, masked_score)?)
    }

    /// Returns each key's position minus each query's, where the first query is at `first_query_position`.
    pub fn compute_key_offsets(&self, first_query_position: impl IntoValue<'g>) -> Result<Value<'g>> {
        self.key.builder().iota(self.key.dim(2)?)?.sub(self.query.create_axis_indices(2)?.add(first_query_position)?)
    }

    fn combine_bias(&self, bias: Value<'g>) -> Result<Value<'g>> {
        let bias = bias.cast(self.query.upcast_to_f32()?.dtype())?;
        self.bias.map_or(Ok(bias), |previous| previous.add(bias))
    }

    /// Returns the sum of every bias and mask except the causal one.
    fn compute_total_bias(&self) -> Result<Option<Value<'g>>> {
        let Some(window) = self.sliding_window else { return Ok(self.bias) };
        let is_in_window = self.compute_key_offsets(&self.past_length)?.greater(-window)?;
        self.combine_bias(convert_mask_to_bias(is_in_window, f64::NEG_INFINITY)?).map(Some)
    }

    /// Repeats each head of the keys or values for the query heads that share it.
    pub fn repeat_kv_heads(&self, operand: Value<'g>) -> Result<Value<'g>> {
        let [_, kv_head_count, ..] = operand.dims::<4>()?;
        operand
            .cast(self.query.upcast_to_f32()?.dtype())?
            .repeat_interleave(1, self.query.dim(1)?.div_floor(kv_head_count))
    }
}

fn convert_mask_to_bias(mask: Value<'_>, masked_score: f64) -> Result<Value<'_>> {
    mask.select(0.0.into_value(mask.builder(), DType::F32)?, masked_score)
}

/// Computes the score matrices, which [`apply_attention`] does not materialize when it can use the fused kernel.
pub fn compute_attention_scores<'g>(inputs: &AttentionInputs<'g>) -> Result<AttentionScores<'g>> {
    let query = inputs.query.upcast_to_f32()?;
    let scaled = query.matmul(inputs.repeat_kv_heads(inputs.key)?.transpose()?)?.mul(inputs.scale)?;
    let capped = if inputs.softcap > 0.0 { apply_softcap(scaled, inputs.softcap)? } else { scaled };
    let mut masked = inputs.compute_total_bias()?.map_or(Ok(capped), |bias| capped.add(bias))?;
    if inputs.is_causal {
        masked =
            inputs.compute_key_offsets(&inputs.past_length)?.less_or_equal(0)?.select(masked, f64::NEG_INFINITY)?;
    }
    let softmax = match inputs.sinks {
        None => masked.softmax(-1)?,
        Some(sinks) => {
            let column_shape = [&masked.shape()[..3], &[1.into()]].concat();
            let sinks = sinks.cast(masked.dtype())?.expand_rank(3, true)?.expand(&column_shape)?;
            query.builder().concat(&[masked, sinks], -1)?.softmax(-1)?.narrow(-1, 0, masked.dim(-1)?)?
        }
    };
    let has_visible_key = masked.reduce(Reduction::Max, &[-1])?.equal(f64::NEG_INFINITY)?.not()?;
    Ok(AttentionScores { scaled, capped, masked, probabilities: has_visible_key.select(softmax, 0)? })
}

/// Returns `[batch, head_count, query_length, value_head_size]` in the dtype of the query. A query whose keys are all
/// masked gets zeros. It is one kernel, unless there is a softcap or a sink, or the dtype is float64.
pub fn apply_attention<'g>(inputs: &AttentionInputs<'g>) -> Result<Value<'g>> {
    let &AttentionInputs { query, key, value, .. } = inputs;
    if inputs.softcap > 0.0 || inputs.sinks.is_some() || query.dtype() == DType::F64 {
        let probabilities = compute_attention_scores(inputs)?.probabilities;
        return probabilities.matmul(inputs.repeat_kv_heads(value)?)?.cast(query.dtype());
    }
    let options = AttentionOptions {
        scale: (inputs.scale as f32).into(),
        is_causal: inputs.is_causal,
        nan_policy: NanPolicy::ZeroIfFullyMasked,
    };
    query.builder().attention([query, key, value], inputs.compute_total_bias()?, options, inputs.past_length.clone())
}
