//! Activation functions and the softmax family.

use super::context::OpContext;
use super::operator::{Operator, define_op};
use crate::Result;
use crate::graph::nn::{Activation, add_bias, apply_glu, apply_log_softmax, apply_prelu};
use crate::graph::{Reduction, Value};
use crate::tensor::DType;

pub(super) const OPERATORS: &[Operator] = &[
    define_op("Relu", |op| Activation::Relu.apply(op.input(0)?)),
    define_op("LeakyRelu", |op| parse_leaky_relu(op)?.apply(op.input(0)?)),
    define_op("PRelu", |op| apply_prelu(op.input(0)?, op.input(1)?)),
    define_op("Elu", |op| Activation::Elu { alpha: op.get_float_or("alpha", 1.0)? }.apply(op.input(0)?)),
    define_op("Selu", |op| {
        let elu = Activation::Elu { alpha: op.get_float_or("alpha", 1.673_263_2)? };
        elu.apply(op.input(0)?)?.mul(op.get_float_or("gamma", 1.050_701)?)
    }),
    define_op("Celu", |op| Activation::Celu { alpha: op.get_float_or("alpha", 1.0)? }.apply(op.input(0)?)),
    define_op("ThresholdedRelu", |op| {
        Activation::ThresholdedRelu { alpha: op.get_float_or("alpha", 1.0)? }.apply(op.input(0)?)
    }),
    define_op("HardSigmoid", |op| {
        let alpha = op.get_float_or("alpha", 0.2)?;
        let beta = op.get_float_or("beta", 0.5)?;
        Activation::HardSigmoid { alpha, beta }.apply(op.input(0)?)
    }),
    define_op("HardSwish", |op| Activation::HardSwish.apply(op.input(0)?)),
    define_op("Swish", |op| parse_swish(op, 1.0)?.apply(op.input(0)?)),
    define_op("Softplus", |op| Activation::Softplus.apply(op.input(0)?)),
    define_op("Mish", |op| Activation::Mish.apply(op.input(0)?)),
    define_op("Softsign", |op| Activation::Softsign.apply(op.input(0)?)),
    define_op("Shrink", lower_shrink),
    define_op("Gelu", |op| parse_gelu(op)?.apply(op.input(0)?)),
    define_op("GeGLU", |op| apply_glu(op.input(0)?, op.input(1)?, parse_gelu(op)?)),
    define_op("SwiGLU", |op| apply_glu(op.input(0)?, op.input(1)?, parse_swish(op, 1.0)?)),
    define_op("Gelu", |op| parse_gelu(op)?.apply(op.input(0)?)).in_microsoft_domain(),
    define_op("QuickGelu", |op| parse_swish(op, 1.702)?.apply(op.input(0)?)).in_microsoft_domain(),
    define_op("FastGelu", |op| lower_with_bias(op, Activation::GeluTanh)).in_microsoft_domain(),
    define_op("BiasGelu", |op| lower_with_bias(op, Activation::Gelu)).in_microsoft_domain(),
    define_op("Softmax", |op| lower_softmax_family(op, Value::softmax)),
    define_op("LogSoftmax", |op| lower_softmax_family(op, apply_log_softmax)),
    define_op("Hardmax", |op| lower_softmax_family(op, apply_hardmax)),
];

pub(super) fn parse_leaky_relu(op: &OpContext<'_>) -> Result<Activation> {
    Ok(Activation::LeakyRelu { alpha: op.get_float_or("alpha", 0.01)? })
}

fn parse_swish(op: &OpContext<'_>, default_alpha: f32) -> Result<Activation> {
    Ok(Activation::Swish { alpha: op.get_float_or("alpha", default_alpha)? })
}

fn parse_gelu(op: &OpContext<'_>) -> Result<Activation> {
    Ok(if op.get_enum("approximate", &["none", "tanh"])? == "tanh" { Activation::GeluTanh } else { Activation::Gelu })
}

fn lower_with_bias<'g>(op: &OpContext<'g>, activation: Activation) -> Result<Value<'g>> {
    activation.apply(add_bias(op.input(0)?, op.optional_input(1))?)
}

fn lower_shrink<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let input = op.input(0)?;
    let threshold = op.get_float_or("lambd", 0.5)?;
    let bias = op.get_float_or("bias", 0.0)?;
    let x = if input.is_float() { input } else { input.cast(DType::F64)? };
    x.less(-threshold)?.select(x.add(bias)?, x.greater(threshold)?.select(x.sub(bias)?, 0)?)?.cast(input.dtype())
}

fn apply_hardmax(x: Value<'_>, axis: i64) -> Result<Value<'_>> {
    x.reduce(Reduction::ArgMax, &[axis])?.equal(x.create_axis_indices(axis)?)?.cast(x.dtype())
}

fn lower_softmax_family<'g>(op: &OpContext<'g>, apply: fn(Value<'g>, i64) -> Result<Value<'g>>) -> Result<Value<'g>> {
    apply_along_axis(op.input(0)?, op.get_int_or("axis", if op.opset >= 13 { -1 } else { 1 })?, op.opset, apply)
}

/// Before `opset` 13, `axis` and all later axes are flattened into one.
pub(super) fn apply_along_axis<'g>(
    x: Value<'g>,
    axis: i64,
    opset: i64,
    apply: fn(Value<'g>, i64) -> Result<Value<'g>>,
) -> Result<Value<'g>> {
    if opset >= 13 { apply(x, axis) } else { apply(x.flatten(x.axis(axis)?..x.rank())?, -1)?.reshape(&x.shape()) }
}
