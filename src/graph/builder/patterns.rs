//! Recognizes the decomposed form of a layer, and replaces it with the fused kernel.
//!
//! Each rule matches backward from the node that was just added, and applies only if the replacement computes the same
//! result up to rounding, including for NaN and infinity. The matched nodes stay in the graph for any other consumer.

use std::ops::RangeInclusive;

use super::decoder::RmsNorm;
use super::state::Value;
use crate::Result;
use crate::graph::decoder_attributes::{GateActivation, Projection};
use crate::graph::ir::{Kernel, Op};
use crate::graph::kernel_attributes::{AttentionOptions, NanPolicy, Norm, Reduction};
use crate::graph::scalar::{Binary, ScalarOp, Unary};
use crate::graph::sym::SymInt;
use crate::tensor::DType;

/// The magnitudes of a constant factor that may be moved across a matmul. Moving a more extreme factor could make an
/// intermediate result overflow or underflow where the original graph does not.
const MOVABLE_FACTORS: RangeInclusive<f64> = 1e-4..=1e4;

/// `None` if a rule does not match. Otherwise the result of building the replacement.
type Replacement<'g> = Option<Result<Value<'g>>>;

impl<'g> Value<'g> {
    /// Returns a cheaper equivalent of this value, if a rule matches.
    pub(super) fn fuse_pattern(self) -> Result<Option<Value<'g>>> {
        let replacement = match self.op() {
            _ if self.dtype() != DType::F32 || self.is_constant() => None,
            Op::Scalar(ScalarOp::Binary(Binary::Pow)) => expand_small_power(self),
            Op::Scalar(ScalarOp::Binary(Binary::Div)) => fuse_normalization(self),
            Op::Scalar(ScalarOp::Binary(Binary::Mul)) => {
                fuse_gelu(self).or_else(|| fuse_normalization(self)).or_else(|| fuse_gate(self))
            }
            Op::Kernel(Kernel::MatMul) => fuse_attention(self),
            _ => None,
        };
        // A one-element constant in the pattern may have added leading axes.
        replacement.map(|replacement| replacement?.reshape(&self.shape())).transpose()
    }

    fn match_unary(self, op: Unary) -> Option<Value<'g>> {
        (self.op() == Op::Scalar(ScalarOp::Unary(op))).then(|| self.inputs()[0])
    }

    fn match_binary(self, op: Binary) -> Option<(Value<'g>, Value<'g>)> {
        (self.op() == Op::Scalar(ScalarOp::Binary(op))).then(|| (self.inputs()[0], self.inputs()[1]))
    }

    /// Returns the first match of `rule` on the operands of the commutative `op`, trying both orders.
    fn match_commutative<T>(self, op: Binary, rule: impl Fn(Value<'g>, Value<'g>) -> Option<T>) -> Option<T> {
        let (lhs, rhs) = self.match_binary(op)?;
        rule(lhs, rhs).or_else(|| rule(rhs, lhs))
    }

    /// Returns `(x, factor)` such that this value is `x * factor`, or `(self, 1.0)` if it has no movable factor.
    fn split_constant_factor(self) -> (Value<'g>, f64) {
        let product = self.match_commutative(Binary::Mul, |x, factor| Some((x, factor.as_literal()?)));
        let match_quotient =
            || self.match_binary(Binary::Div).and_then(|(x, divisor)| Some((x, 1.0 / divisor.as_literal()?)));
        product
            .or_else(match_quotient)
            .filter(|(x, factor)| x.shape() == self.shape() && MOVABLE_FACTORS.contains(&factor.abs()))
            .unwrap_or((self, 1.0))
    }

    /// Returns the operand of an expand that broadcasts only batch axes, or else `self`.
    fn skip_batch_broadcast(self) -> Value<'g> {
        let matrix_shape = &self.shape()[self.rank() - 2..];
        let source = (self.op() == Op::Expand).then(|| self.inputs()[0]);
        source.filter(|source| source.shape().ends_with(matrix_shape)).unwrap_or(self)
    }

    /// Matches the repetition of KV heads in grouped-query attention, and returns its operand, whose shape is
    /// `[batch, kv_heads, 1, sequence, head_dim]`.
    fn match_repeated_heads(self) -> Option<Value<'g>> {
        let expanded = (self.op() == Op::Reshape).then(|| self.inputs()[0]).filter(|input| input.op() == Op::Expand)?;
        let source = expanded.inputs()[0];
        let [batch_size, kv_head_count, repeat_count, key_count, head_dim] = expanded.dims().ok()?;
        let expected_dims = [kv_head_count.clone(), 1.into(), key_count.clone(), head_dim.clone()];
        let is_match = source.dims::<5>().ok()?[1..] == expected_dims
            && *self.shape() == [batch_size, kv_head_count * repeat_count, key_count, head_dim];
        is_match.then_some(source)
    }

    /// Matches a mean along the last axis, and returns its operand.
    fn match_row_mean(self) -> Option<Value<'g>> {
        let last_axis = self.rank().checked_sub(1)?;
        let mean = Op::Kernel(Kernel::Reduce(Reduction::Mean, last_axis..last_axis + 1));
        (self.op() == mean).then(|| self.inputs()[0])
    }

    /// If this value is an RMS norm times a vector of weights, returns the norm's operand and parameters. Otherwise, or if
    /// the builder does not optimize, returns `self`.
    pub(super) fn split_rms_norm(self) -> (Value<'g>, Option<RmsNorm<'g>>) {
        let matched = self.match_commutative(Binary::Mul, |normalized, weight| {
            let Op::Kernel(Kernel::Normalize(Norm::Rms(epsilon))) = normalized.op() else { return None };
            let is_match = normalized.shape() == self.shape() && *weight.shape() == [self.dim(-1).ok()?];
            is_match.then(|| (normalized.inputs()[0], Some(RmsNorm { weight, epsilon: epsilon.get() })))
        });
        matched.filter(|_| self.builder.optimize).unwrap_or((self, None))
    }

    /// Matches `x op literal` for the commutative `op`, and returns `x`.
    fn match_literal_operand(self, op: Binary, expected: f64) -> Option<Value<'g>> {
        self.match_commutative(op, |x, literal| ((literal.as_literal()? - expected).abs() < 1e-7).then_some(x))
    }

    /// Matches an activation in the form that [`crate::graph::nn::Activation`] builds, and returns its operand.
    fn match_gate_activation(self) -> Option<(Value<'g>, GateActivation)> {
        self.match_commutative(Binary::Mul, |first, second| {
            if second.match_unary(Unary::Sigmoid) == Some(first) {
                return Some((first, GateActivation::Silu));
            }
            let factor = std::f64::consts::FRAC_2_PI.sqrt();
            let x = second.match_literal_operand(Binary::Mul, 0.5)?;
            let cubic = first.match_literal_operand(Binary::Add, 1.0)?.match_unary(Unary::Tanh)?;
            let quadratic =
                cubic.match_commutative(Binary::Mul, |quadratic, other| (other == x).then_some(quadratic))?;
            let scaled_square = quadratic.match_literal_operand(Binary::Add, factor)?;
            let square = scaled_square.match_literal_operand(Binary::Mul, 0.044715 * factor)?;
            (square.match_binary(Binary::Mul)? == (x, x)).then_some((x, GateActivation::GeluTanh))
        })
    }

    /// Matches a projection by one matrix that has no experts.
    fn match_single_projection(self) -> Option<Projection> {
        let Op::Kernel(Kernel::MatMulQuantized(projection)) = self.op() else { return None };
        (projection.formats.len() == 1 && projection.expert_rows.is_none()).then_some(projection)
    }

    /// Matches `select(is_nan(x), 0, x)`, and returns `x`.
    fn match_nan_to_zero(self) -> Option<Value<'g>> {
        let [is_nan, zero, x] = self.inputs()[..] else { return None };
        let is_match = self.op() == Op::Scalar(ScalarOp::Select)
            && zero.as_literal() == Some(0.0)
            && is_nan.match_unary(Unary::Not)?.match_binary(Binary::Equal)? == (x, x);
        is_match.then_some(x)
    }
}

/// Replaces `pow(x, 2)` and `pow(x, 3)` with multiplications.
fn expand_small_power(value: Value<'_>) -> Replacement<'_> {
    let (x, exponent) = value.match_binary(Binary::Pow)?;
    match exponent.as_literal()? {
        2.0 => Some(x.mul(x)),
        3.0 => Some(x.mul(x).and_then(|square| square.mul(x))),
        _ => None,
    }
}

/// Fuses `x / sqrt(mean(x * x) + epsilon)` to RMS norm, or to layer norm if `x` is `y - mean(y)`.
fn fuse_normalization(value: Value<'_>) -> Replacement<'_> {
    let match_reciprocal_form = || {
        value.match_commutative(Binary::Mul, |x, reciprocal| {
            let (numerator, denominator) = reciprocal.match_binary(Binary::Div)?;
            (numerator.as_literal()? == 1.0).then_some((x, denominator))
        })
    };
    let (x, denominator) = value.match_binary(Binary::Div).or_else(match_reciprocal_form)?;
    let epsilon = denominator.match_unary(Unary::Sqrt)?.match_commutative(Binary::Add, |variance, epsilon| {
        (variance.match_row_mean()?.match_binary(Binary::Mul)? == (x, x)).then(|| epsilon.as_literal())?
    })? as f32;
    Some(match x.match_binary(Binary::Sub).filter(|&(y, mean)| mean.match_row_mean() == Some(y)) {
        Some((y, _)) => y.normalize(Norm::Layer(epsilon.into())),
        None => x.normalize(Norm::Rms(epsilon.into())),
    })
}

/// Fuses the product of `x`, `0.5` and `1 + erf(x / sqrt(2))`, in any order and association.
fn fuse_gelu<'g>(value: Value<'g>) -> Replacement<'g> {
    let match_gate = |gate: Value<'g>| {
        let erf = gate.match_commutative(Binary::Add, |erf, one| (one.as_literal()? == 1.0).then_some(erf))?;
        let (x, factor) = erf.match_unary(Unary::Erf)?.split_constant_factor();
        ((factor - std::f64::consts::FRAC_1_SQRT_2).abs() < 1e-6).then_some(x)
    };
    let x = value.match_commutative(Binary::Mul, |inner_product, third| {
        let (first, second) = inner_product.match_binary(Binary::Mul)?;
        let factors = [first, second, third];
        let x = factors.into_iter().find_map(match_gate)?;
        (factors.contains(&x) && factors.iter().any(|factor| factor.as_literal() == Some(0.5))).then_some(x)
    })?;
    Some(x.unary(Unary::Gelu))
}

/// Fuses `activation(gate) * up`, where `gate` and `up` are projections that differ only in their matrices.
fn fuse_gate<'g>(value: Value<'g>) -> Replacement<'g> {
    value.match_commutative(Binary::Mul, |activated, up| {
        let up_projection = up.match_single_projection()?;
        let (gate, activation) = activated.match_gate_activation()?;
        let mut projection = gate.match_single_projection()?;
        let mut inputs = gate.inputs();
        let up_inputs = up.inputs();
        let is_match = gate.shape() == up.shape()
            && (inputs[0], &inputs[2..]) == (up_inputs[0], &up_inputs[2..])
            && (projection.norm_epsilon, projection.precision) == (up_projection.norm_epsilon, up_projection.precision);
        is_match.then(|| {
            inputs.insert(2, up_inputs[1]);
            projection.formats.extend(up_projection.formats);
            projection.gate = Some(activation);
            value.builder.add_kernel(Kernel::MatMulQuantized(projection), &inputs, Vec::new(), DType::F32, up.shape())
        })
    })
}

/// The nodes of `softmax(scale * q·k + mask)·v`.
struct AttentionMatch<'g> {
    /// The left operand of the second matmul, broadcast to the batch shape of the result.
    probabilities: Value<'g>,
    /// The matmul of the queries and the transposed keys.
    query_key_matmul: Value<'g>,
    scale: f64,
    mask: Option<Value<'g>>,
    value: Value<'g>,
    nan_policy: NanPolicy,
}

/// Fuses `softmax(scale * q·k + mask)·v`. The scale may be applied to `q`, to `k` or to their matmul.
fn fuse_attention<'g>(output: Value<'g>) -> Replacement<'g> {
    let [probabilities, value] = output.inputs()[..] else { return None };
    let unexpanded = probabilities.skip_batch_broadcast();
    let nan_source = unexpanded.match_nan_to_zero();
    let softmax = nan_source.unwrap_or(unexpanded);
    if softmax.op() != Op::Kernel(Kernel::Normalize(Norm::Softmax)) || !(3..=4).contains(&output.rank()) {
        return None;
    }
    let scores = softmax.inputs()[0];
    let match_scaled_matmul = |scaled: Value<'g>, mask: Option<Value<'g>>| {
        let (query_key_matmul, scale) = scaled.split_constant_factor();
        let nan_policy = if nan_source.is_some() { NanPolicy::ZeroProbabilities } else { NanPolicy::Propagate };
        (query_key_matmul.op() == Op::Kernel(Kernel::MatMul)).then_some(AttentionMatch {
            probabilities,
            query_key_matmul,
            scale,
            mask,
            value,
            nan_policy,
        })
    };
    let match_masked = || scores.match_commutative(Binary::Add, |scaled, mask| match_scaled_matmul(scaled, Some(mask)));
    Some(match_scaled_matmul(scores, None).or_else(match_masked)?.build_fused_kernel())
}

impl<'g> AttentionMatch<'g> {
    fn build_fused_kernel(self) -> Result<Value<'g>> {
        let mut scale = self.scale;
        let mut hoist_scale = |operand: Value<'g>| {
            let operand = operand.skip_batch_broadcast();
            let (source, order) = operand.match_permute().unwrap_or((operand, (0..operand.rank()).collect()));
            let (unscaled, factor) = source.split_constant_factor();
            scale *= factor;
            unscaled.permute(&order)?.expand_rank(4, false)
        };
        let query = hoist_scale(self.query_key_matmul.inputs()[0])?;
        let mut key = hoist_scale(self.query_key_matmul.inputs()[1])?.transpose()?;
        let mut value = self.value.skip_batch_broadcast().expand_rank(4, false)?;
        // The mask and the values may broadcast any axis of `q·k`, so the sizes come from the probabilities.
        let [batch_size, head_count, query_count, key_count] = self.probabilities.expand_rank(4, false)?.dims()?;
        let mut kv_head_count = head_count.clone();
        if let Some((grouped_key, grouped_value)) = key.match_repeated_heads().zip(value.match_repeated_heads())
            && grouped_key.dim(1)? == grouped_value.dim(1)?
            && key.dim(1)? == head_count
            && value.dim(1)? == head_count
        {
            kv_head_count = grouped_key.dim(1)?;
            key = grouped_key.squeeze(2)?;
            value = grouped_value.squeeze(2)?;
        }
        let broadcast = |operand: Value<'g>, head_count: &SymInt, sequence_length| {
            operand.expand(&[batch_size.clone(), head_count.clone(), sequence_length, operand.dim(3)?])
        };
        let operands = [
            broadcast(query, &head_count, query_count)?,
            broadcast(key, &kv_head_count, key_count)?,
            broadcast(value, &kv_head_count, value.dim(2)?)?,
        ];
        let attributes =
            AttentionOptions { scale: (scale as f32).into(), is_causal: false, nan_policy: self.nan_policy };
        value.builder.attention(operands, self.mask, attributes, 0.into())
    }
}
