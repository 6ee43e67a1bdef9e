//! Activation functions.

use std::f64::consts::FRAC_2_PI;

use crate::Result;
use crate::graph::{Reduction, Unary, Value};

/// An elementwise activation function with its parameters.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "each formula defines its parameters")]
pub enum Activation {
    /// `max(x, 0)`.
    Relu,
    /// `alpha * x` below 0, and `x` elsewhere.
    LeakyRelu { alpha: f64 },
    /// `x` above `alpha`, and 0 elsewhere.
    ThresholdedRelu { alpha: f64 },
    /// `alpha * (exp(x) - 1)` below 0, and `x` elsewhere.
    Elu { alpha: f64 },
    /// `alpha * (exp(x / alpha) - 1)` below 0, and `x` elsewhere.
    Celu { alpha: f64 },
    /// `x / 2 * (1 + erf(x / sqrt(2)))`.
    Gelu,
    /// The tanh approximation of [`Self::Gelu`].
    GeluTanh,
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// `alpha * x + beta`, clamped to `[0, 1]`.
    HardSigmoid { alpha: f64, beta: f64 },
    /// `x * sigmoid(x)`.
    Silu,
    /// `x * sigmoid(alpha * x)`.
    Swish { alpha: f64 },
    /// `x * clamp(x / 6 + 1 / 2, 0, 1)`.
    HardSwish,
    /// `log(1 + exp(x))`.
    Softplus,
    /// `x / (1 + |x|)`.
    Softsign,
    /// `x * tanh(softplus(x))`.
    Mish,
    /// `tanh(x)`.
    Tanh,
    /// `alpha * tanh(beta * x)`.
    ScaledTanh { alpha: f64, beta: f64 },
    /// `alpha * x + beta`.
    Affine { alpha: f64, beta: f64 },
}

impl Activation {
    /// Applies the function to each element of `x`.
    pub fn apply(self, x: Value<'_>) -> Result<Value<'_>> {
        match self {
            Self::Relu => x.max(0),
            Self::LeakyRelu { alpha } => x.less(0)?.select(x.mul(alpha)?, x),
            Self::ThresholdedRelu { alpha } => x.greater(alpha)?.select(x, 0),
            Self::Elu { alpha } => x.less(0)?.select(x.unary(Unary::Expm1)?.mul(alpha)?, x),
            Self::Celu { alpha } => x.less(0)?.select(x.div(alpha)?.unary(Unary::Expm1)?.mul(alpha)?, x),
            Self::Gelu => x.unary(Unary::Gelu),
            Self::GeluTanh => {
                let factor = FRAC_2_PI.sqrt();
                x.mul(x)?.mul(0.044715 * factor)?.add(factor)?.mul(x)?.tanh()?.add(1)?.mul(x.mul(0.5)?)
            }
            Self::Sigmoid => x.sigmoid(),
            Self::HardSigmoid { alpha, beta } => Self::Affine { alpha, beta }.apply(x)?.clamp(0, 1),
            Self::Silu => x.mul(x.sigmoid()?),
            Self::Swish { alpha } => x.mul(x.mul(alpha)?.sigmoid()?),
            Self::HardSwish => x.mul(Self::HardSigmoid { alpha: 1.0 / 6.0, beta: 0.5 }.apply(x)?),
            // The exponent is never positive, so it cannot overflow.
            Self::Softplus => x.max(0)?.add(x.abs()?.neg()?.exp()?.unary(Unary::Log1p)?),
            Self::Softsign => x.div(x.abs()?.add(1)?),
            Self::Mish => x.mul(Self::Softplus.apply(x)?.tanh()?),
            Self::Tanh => x.tanh(),
            Self::ScaledTanh { alpha, beta } => x.mul(beta)?.tanh()?.mul(alpha),
            Self::Affine { alpha, beta } => x.mul(alpha)?.add(beta),
        }
    }
}

/// Multiplies the negative elements of `x` by `slope`, which broadcasts.
pub fn apply_prelu<'g>(x: Value<'g>, slope: Value<'g>) -> Result<Value<'g>> {
    x.less(0)?.select(x.mul(slope)?, x)
}

/// Bounds `x` smoothly to `(-cap, cap)`, as `cap * tanh(x / cap)`.
pub fn apply_softcap(x: Value<'_>, cap: f64) -> Result<Value<'_>> {
    x.div(cap)?.tanh()?.mul(cap)
}

/// Computes the logarithm of the softmax along `axis` in at least float32, and returns it in the dtype of `x`.
pub fn apply_log_softmax(x: Value<'_>, axis: i64) -> Result<Value<'_>> {
    let widened = x.upcast_to_f32()?;
    let shifted = widened.sub(widened.reduce(Reduction::Max, &[axis])?)?;
    shifted.sub(shifted.exp()?.sum(&[axis])?.log()?)?.cast(x.dtype())
}
