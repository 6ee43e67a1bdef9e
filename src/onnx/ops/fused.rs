//! The operators that ONNX Runtime's optimizers fuse from standard ones, or convert to channels-last.

use super::context::OpContext;
use super::convolution::apply_conv;
use super::matmul::{lower_fused_matmul, lower_gemm};
use super::operator::{Operator, define_multi_output_op, define_op};
use crate::graph::Value;
use crate::graph::nn::{Activation, GroupNormAffine, add_bias, apply_glu, apply_group_norm, apply_linear};
use crate::{Result, bail};

pub(super) const OPERATORS: &[Operator] = &[
    define_op("FusedConv", lower_fused_conv).in_microsoft_domain(),
    define_op("NhwcConv", |op| {
        apply_conv(op, op.input(0)?.move_axis(-1, 1)?, op.input(1)?.move_axis(-1, 1)?)?.move_axis(1, -1)
    })
    .in_microsoft_domain(),
    define_op("FusedGemm", lower_fused_gemm).in_microsoft_domain(),
    define_op("TransposeMatMul", lower_fused_matmul).in_microsoft_domain(),
    define_op("GemmFastGelu", |op| {
        Activation::GeluTanh.apply(apply_linear(op.input(0)?, op.input(1)?, op.optional_input(2))?)
    })
    .in_microsoft_domain(),
    define_op("BiasAdd", |op| op.input(0)?.add(op.input(1)?)?.add(op.input(2)?)).in_microsoft_domain(),
    define_op("BiasSplitGelu", |op| {
        let halves = op.input(0)?.add(op.input(1)?)?.split_axis(-1, 2)?;
        apply_glu(halves.select_index(-2, 1)?, halves.select_index(-2, 0)?, Activation::Gelu)
    })
    .in_microsoft_domain(),
    define_op("GroupNorm", |op| apply_activated_group_norm(op, op.input(0)?)).in_microsoft_domain(),
    define_multi_output_op("SkipGroupNorm", lower_skip_group_norm).in_microsoft_domain(),
];

/// Applies the operator that the attribute `activation` names. `alpha`, `beta` and `gamma` are its attributes.
fn apply_fused_activation<'g>(op: &OpContext<'g>, x: Value<'g>, [alpha, beta, gamma]: [f64; 3]) -> Result<Value<'g>> {
    let activation = match op.get_string("activation")?.unwrap_or_default().as_str() {
        "" => return Ok(x),
        "Clip" => return x.clamp(alpha, beta),
        "Selu" => return Activation::Elu { alpha }.apply(x)?.mul(gamma),
        "Relu" => Activation::Relu,
        "LeakyRelu" => Activation::LeakyRelu { alpha },
        "ThresholdedRelu" => Activation::ThresholdedRelu { alpha },
        "Elu" => Activation::Elu { alpha },
        "Sigmoid" => Activation::Sigmoid,
        "HardSigmoid" => Activation::HardSigmoid { alpha, beta },
        "HardSwish" => Activation::HardSwish,
        "Softplus" => Activation::Softplus,
        "Softsign" => Activation::Softsign,
        "Tanh" => Activation::Tanh,
        "ScaledTanh" => Activation::ScaledTanh { alpha, beta },
        other => bail!(UnsupportedOperator, "the activation {other:?} is not supported"),
    };
    activation.apply(x)
}

/// The fourth input is a residual, which is added before the activation.
fn lower_fused_conv<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let mut parameters = [0.0; 3];
    for (parameter, value) in parameters.iter_mut().zip(op.get_floats("activation_params")?.unwrap_or_default()) {
        *parameter = value.into();
    }
    apply_fused_activation(op, add_bias(apply_conv(op, op.input(0)?, op.input(1)?)?, op.optional_input(3))?, parameters)
}

fn lower_fused_gemm<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let alpha = op.get_float_or("activation_alpha", 0.01)?;
    let beta = op.get_float_or("activation_beta", 0.5)?;
    let gamma = op.get_float_or("activation_gamma", 1.050_701)?;
    apply_fused_activation(op, lower_gemm(op)?, [alpha, beta, gamma])
}

fn apply_activated_group_norm<'g>(op: &OpContext<'g>, x: Value<'g>) -> Result<Value<'g>> {
    let channel_axis = if op.get_bool_or("channels_last", true)? { -1 } else { 1 };
    let affine = GroupNormAffine { scale: op.input(1)?, bias: op.input(2)?, is_per_group: false };
    let epsilon = op.get_float_or("epsilon", 1e-5)? as f32;
    let mut y =
        apply_group_norm(x.move_axis(channel_axis, 1)?, op.get_positive_int("groups")?.into(), affine, epsilon)?;
    if op.get_bool_or("activation", false)? {
        y = Activation::Silu.apply(y)?;
    }
    y.cast(x.dtype())?.move_axis(1, channel_axis)
}

/// The skip input has the shape of the first, or has one value for each image and channel.
fn lower_skip_group_norm<'g>(op: &OpContext<'g>) -> Result<Vec<Value<'g>>> {
    op.require_int("channels_last", 1)?;
    let skip = op.input(3)?;
    let skip = if skip.rank() == 2 { skip.unsqueeze(1)?.unsqueeze(1)? } else { skip };
    let sum = add_bias(op.input(0)?.add(skip)?, op.optional_input(4))?;
    Ok(vec![apply_activated_group_norm(op, sum)?, sum])
}
