//! Linear layers and feed-forward blocks.
//!
//! A block takes each projection as a function, so that its weights may be dense, quantized or fused with others.

use super::activation::Activation;
use crate::Result;
use crate::graph::Value;

/// Returns `x + bias`, or `x` if there is no `bias`. `bias` is cast to the dtype of `x`.
pub fn add_bias<'g>(x: Value<'g>, bias: Option<Value<'g>>) -> Result<Value<'g>> {
    bias.map_or(Ok(x), |bias| x.add(bias.cast(x.dtype())?))
}

/// Multiplies `x: [..., k]` by `weight: [k, n]`, and adds `bias: [n]`.
pub fn apply_linear<'g>(x: Value<'g>, weight: Value<'g>, bias: Option<Value<'g>>) -> Result<Value<'g>> {
    add_bias(x.matmul(weight)?, bias)
}

/// Computes the gated linear unit `activation(gate) * up`: SwiGLU with SiLU, and GeGLU with GELU.
pub fn apply_glu<'g>(gate: Value<'g>, up: Value<'g>, activation: Activation) -> Result<Value<'g>> {
    activation.apply(gate)?.mul(up)
}

/// Computes `project_down(activation(project_up(x)))`.
pub fn apply_mlp<'g>(
    x: Value<'g>,
    activation: Activation,
    project_up: impl FnOnce(Value<'g>) -> Result<Value<'g>>,
    project_down: impl FnOnce(Value<'g>) -> Result<Value<'g>>,
) -> Result<Value<'g>> {
    project_down(activation.apply(project_up(x)?)?)
}

/// Computes `project_down(activation(project_gate(x)) * project_up(x))`.
pub fn apply_gated_mlp<'g>(
    x: Value<'g>,
    activation: Activation,
    project_gate: impl FnOnce(Value<'g>) -> Result<Value<'g>>,
    project_up: impl FnOnce(Value<'g>) -> Result<Value<'g>>,
    project_down: impl FnOnce(Value<'g>) -> Result<Value<'g>>,
) -> Result<Value<'g>> {
    project_down(apply_glu(project_gate(x)?, project_up(x)?, activation)?)
}
