//! Normalization layers. Each computes in at least float32 and returns that dtype, so the caller decides when to round.

use super::activation::Activation;
use super::mlp::add_bias;
use crate::Result;
use crate::graph::{Norm, SymInt, Value};

/// Returns `x * scale + bias`, with both parameters cast to the dtype of `x`.
pub fn apply_affine<'g>(x: Value<'g>, scale: Value<'g>, bias: Option<Value<'g>>) -> Result<Value<'g>> {
    add_bias(x.mul(scale.cast(x.dtype())?)?, bias)
}

/// Reshapes the vector `parameter` so that it broadcasts along axis 1 of `x: [N, C, ...]`.
pub fn reshape_per_channel<'g>(parameter: Value<'g>, x: Value<'g>) -> Result<Value<'g>> {
    parameter.expand_rank(x.rank().saturating_sub(1), true)
}

/// Normalizes `x` over `first_axis` and all later axes together.
fn normalize_trailing_axes(x: Value<'_>, first_axis: i64, norm: Norm) -> Result<Value<'_>> {
    x.upcast_to_f32()?.flatten(x.axis(first_axis)?..x.rank())?.normalize(norm)?.reshape(&x.shape())
}

/// Computes `x / sqrt(mean(x * x) + epsilon) * scale`, with the mean over `first_axis` and all later axes.
pub fn apply_rms_norm<'g>(x: Value<'g>, scale: Value<'g>, first_axis: i64, epsilon: f32) -> Result<Value<'g>> {
    apply_affine(normalize_trailing_axes(x, first_axis, Norm::Rms(epsilon.into()))?, scale, None)
}

/// Applies an RMS norm to each group of `scale`'s length along the last axis of `x`, and multiplies the result by
/// `activation(gate)`. `gate` has as many elements as `x`.
pub fn apply_gated_rms_norm<'g>(
    x: Value<'g>,
    scale: Value<'g>,
    gate: Value<'g>,
    activation: Activation,
    epsilon: f32,
) -> Result<Value<'g>> {
    let groups = x.split_axis(-1, x.dim(-1)?.div_floor(scale.dim(-1)?))?;
    let factors = activation.apply(gate.upcast_to_f32()?)?.reshape(&groups.shape())?;
    apply_rms_norm(groups, scale, -1, epsilon)?.mul(factors)?.reshape(&x.shape())
}

/// Computes `(x - mean) / sqrt(variance + epsilon) * scale + bias`, over `first_axis` and all later axes.
pub fn apply_layer_norm<'g>(
    x: Value<'g>,
    scale: Value<'g>,
    bias: Option<Value<'g>>,
    first_axis: i64,
    epsilon: f32,
) -> Result<Value<'g>> {
    apply_affine(normalize_trailing_axes(x, first_axis, Norm::Layer(epsilon.into()))?, scale, bias)
}

/// The affine parameters of a group norm.
#[derive(Clone, Copy)]
pub struct GroupNormAffine<'g> {
    /// The vector that multiplies the normalized values.
    pub scale: Value<'g>,
    /// The vector that is then added.
    pub bias: Value<'g>,
    /// Whether the vectors have one element per group. Otherwise they have one per channel.
    pub is_per_group: bool,
}

/// Normalizes `x: [N, C, spatial...]` over each of `group_count` groups of channels, and applies `affine`.
pub fn apply_group_norm<'g>(
    x: Value<'g>,
    group_count: SymInt,
    affine: GroupNormAffine<'g>,
    epsilon: f32,
) -> Result<Value<'g>> {
    let grouped = x.reshape_axes(1..2, &[group_count.clone(), x.dim(1)?.div_floor(group_count)])?;
    let group_count = grouped.dim(1)?;
    if let Some(image) = find_channels_last_source(x, &group_count) {
        let parameter_shape = [if affine.is_per_group { group_count.clone() } else { x.dim(1)? }];
        for parameter in [affine.scale, affine.bias] {
            x.builder().require_broadcast(&parameter.shape(), &parameter_shape)?;
        }
        return apply_channels_last_group_norm(image, group_count, affine, epsilon)?.reshape(&x.shape());
    }
    let mut normalized = normalize_trailing_axes(grouped, 2, Norm::Layer(epsilon.into()))?;
    if !affine.is_per_group {
        normalized = normalized.reshape(&x.shape())?;
    }
    let scale = reshape_per_channel(affine.scale, normalized)?;
    let bias = reshape_per_channel(affine.bias, normalized)?;
    apply_affine(normalized, scale, Some(bias))?.reshape(&x.shape())
}

/// Returns the `[N, spatial..., C]` tensor that `x` is a view of. `x` may regroup the channels, because exporters write
/// a group norm as a reshape and an instance norm.
fn find_channels_last_source<'g>(x: Value<'g>, group_count: &SymInt) -> Option<Value<'g>> {
    let channels_first = x.skip_reshape();
    let (source, permutation) = channels_first.match_permute().filter(|_| channels_first.rank() > 2)?;
    let is_channels_last = permutation[..2] == [0, permutation.len() - 1] && permutation[2..].is_sorted();
    let source_channels = channels_first.shape()[1].as_constant()?;
    let view_channels = x.shape()[1].as_constant()?;
    let group_count = group_count.as_constant()?;
    let is_divisible = group_count > 0
        && view_channels > 0
        && view_channels % group_count == 0
        && source_channels % view_channels == 0;
    (is_channels_last && is_divisible && channels_first.shape()[0] == x.shape()[0]).then_some(source)
}

/// Normalizes `image: [N, spatial..., C]` without transposing it, by averaging each channel and then each group's
/// channels. Returns a channels-first view.
fn apply_channels_last_group_norm<'g>(
    image: Value<'g>,
    group_count: SymInt,
    affine: GroupNormAffine<'g>,
    epsilon: f32,
) -> Result<Value<'g>> {
    let image = image.upcast_to_f32()?;
    let channel_count = image.dim(-1)?;
    let spatial_axes: Vec<i64> = (1..image.rank() as i64 - 1).collect();
    let repeat_per_channel = |values: Value<'g>| values.repeat_interleave(-1, channel_count.div_floor(values.dim(-1)?));
    let compute_group_mean = |values: Value<'g>| {
        repeat_per_channel(values.mean(&spatial_axes)?.split_axis(-1, &group_count)?.mean(&[-1])?.squeeze(-1)?)
    };
    let centered = image.sub(compute_group_mean(image)?)?;
    let deviation = compute_group_mean(centered.mul(centered)?)?.add(f64::from(epsilon))?.sqrt()?;
    let expand_parameter =
        |parameter: Value<'g>| repeat_per_channel(parameter.expand_rank(1, false)?.cast(image.dtype())?);
    centered.mul(expand_parameter(affine.scale)?.div(deviation)?)?.add(expand_parameter(affine.bias)?)?.move_axis(-1, 1)
}
