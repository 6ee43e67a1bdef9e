//! Layers that carry a state of a fixed size from one run to the next. Each returns its float32 result and its next state.

use super::activation::Activation;
use crate::Result;
use crate::graph::{CausalConvOptions, DeltaRuleOptions, Value};

/// The parameters of a depthwise convolution over the current token and earlier ones.
#[derive(Clone, Copy)]
pub struct CausalConv<'g> {
    /// `[kernel_size, channel_count]`. The last row multiplies the current token.
    pub weights: Value<'g>,
    /// The vector that is added to each sum.
    pub bias: Option<Value<'g>>,
    /// The distance between the tokens that adjacent weights multiply.
    pub dilation: usize,
    /// Whether SiLU is applied to each sum.
    pub has_silu: bool,
    /// The factors of the inputs and of the results, for a convolution without a bias.
    pub gates: Option<[Value<'g>; 2]>,
}

/// Convolves `x: [batch_size, token_count, channel_count]`, which follows the `(kernel_size - 1) * dilation` rows of
/// `state`. A scalar `state` is broadcast.
pub fn apply_causal_conv<'g>(x: Value<'g>, state: Value<'g>, conv: CausalConv<'g>) -> Result<(Value<'g>, Value<'g>)> {
    let CausalConv { weights, bias, dilation, has_silu, gates } = conv;
    assert!(bias.is_none() || gates.is_none());
    let mut operands = vec![x, state, weights];
    operands.extend_from_slice(gates.as_slice().as_flattened());
    let options = CausalConvOptions { dilation, has_silu: has_silu && bias.is_none(), is_gated: gates.is_some() };
    let output = x.builder().add_causal_conv(&operands, options)?;
    let state_length = output.dim(1)? - x.dim(1)?;
    let mut results = output.narrow(1, &state_length, x.dim(1)?)?;
    if let Some(bias) = bias {
        results = results.add(bias.cast(results.dtype())?)?;
        results = if has_silu { Activation::Silu.apply(results)? } else { results };
    }
    Ok((results, output.narrow(1, 0, state_length)?))
}

/// The operands of [`crate::graph::Kernel::DeltaRule`]. `log_decay`, `beta` and `state` are broadcast.
#[derive(Clone, Copy)]
pub struct DeltaRuleInputs<'g> {
    /// `[batch_size, token_count, query_head_count, key_size]`. The head count divides `head_count`.
    pub queries: Value<'g>,
    /// `[batch_size, token_count, key_head_count, key_size]`. The head count divides `head_count`.
    pub keys: Value<'g>,
    /// `[batch_size, token_count, head_count, value_size]`.
    pub values: Value<'g>,
    /// `[batch_size, token_count, head_count]`: the logarithm of the factor that decays the state.
    pub log_decay: Value<'g>,
    /// `[batch_size, token_count, head_count]`: the rate of the update.
    pub beta: Value<'g>,
    /// `[batch_size, head_count, key_size, value_size]`.
    pub state: Value<'g>,
}

/// Computes the linear attention of a gated delta net. The result has the shape of `inputs.values`.
pub fn apply_delta_rule<'g>(inputs: DeltaRuleInputs<'g>, options: DeltaRuleOptions) -> Result<(Value<'g>, Value<'g>)> {
    let DeltaRuleInputs { queries, keys, values, log_decay, beta, state } = inputs;
    values.builder().add_delta_rule([queries, keys, values, log_decay, beta, state], options)
}
