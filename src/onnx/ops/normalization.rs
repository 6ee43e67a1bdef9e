//! Normalization layers.

use super::context::OpContext;
use super::operator::{Operator, define_multi_output_op, define_op};
use super::reduction::compute_p_norm;
use crate::graph::nn::{
    GroupNormAffine, add_bias, apply_affine, apply_group_norm, apply_layer_norm, apply_rms_norm, reshape_per_channel,
};
use crate::graph::{Reduction, SymInt, Value};
use crate::tensor::DType;
use crate::{Result, ensure};

pub(super) const OPERATORS: &[Operator] = &[
    define_multi_output_op("LayerNormalization", lower_layer_norm),
    define_op("RMSNormalization", lower_rms_norm),
    // This is a contrib operator, but ONNX Runtime registers it in the standard domain.
    define_op("SimplifiedLayerNormalization", lower_rms_norm),
    define_multi_output_op("SkipLayerNormalization", lower_skip_layer_norm).in_microsoft_domain(),
    define_multi_output_op("SkipSimplifiedLayerNormalization", lower_skip_rms_norm).in_microsoft_domain(),
    define_op("InstanceNormalization", |op| lower_group_norm(op, op.input(0)?.dim(1)?, false)),
    define_op("GroupNormalization", |op| {
        lower_group_norm(op, op.get_required("num_groups", OpContext::get_int)?.into(), op.opset < 21)
    }),
    define_multi_output_op("BatchNormalization", lower_batch_norm),
    define_op("MeanVarianceNormalization", lower_mean_variance_norm),
    define_op("LpNormalization", lower_lp_norm),
    define_op("LRN", lower_local_response_norm),
    define_multi_output_op("EmbedLayerNormalization", |op| lower_embed_layer_norm(op, false)).in_microsoft_domain(),
    define_multi_output_op("QEmbedLayerNormalization", |op| lower_embed_layer_norm(op, true)).in_microsoft_domain(),
];

fn parse_epsilon(op: &OpContext<'_>) -> Result<f32> {
    Ok(op.get_float("epsilon")?.unwrap_or(1e-5))
}

fn parse_contrib_epsilon(op: &OpContext<'_>) -> Result<f32> {
    Ok(op.get_float("epsilon")?.unwrap_or(1e-12))
}

fn compute_inverse_std_dev<'g>(centered: Value<'g>, axes: &[i64], epsilon: f32) -> Result<Value<'g>> {
    centered.mul(centered)?.mean(axes)?.add(f64::from(epsilon))?.sqrt()?.reciprocal()
}

fn lower_layer_norm<'g>(op: &OpContext<'g>) -> Result<Vec<Value<'g>>> {
    let x = op.input(0)?;
    let axis = op.get_int_or("axis", -1)?;
    let epsilon = parse_epsilon(op)?;
    let stash_dtype = op.get_dtype("stash_type")?.unwrap_or(DType::F32);
    let mut outputs = vec![apply_layer_norm(x, op.input(1)?, op.optional_input(2), axis, epsilon)?.cast(x.dtype())?];
    if op.output_count() > 1 {
        let axes: Vec<i64> = (x.axis(axis)? as i64..x.rank() as i64).collect();
        let mean = x.upcast_to_f32()?.mean(&axes)?;
        let inverse_std_dev = compute_inverse_std_dev(x.upcast_to_f32()?.sub(mean)?, &axes, epsilon)?;
        outputs.extend([mean.cast(stash_dtype)?, inverse_std_dev.cast(stash_dtype)?]);
    }
    Ok(outputs)
}

fn lower_rms_norm<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    op.ignore_attributes(&["stash_type"]);
    let scale = op.input(1)?;
    apply_rms_norm(op.input(0)?, scale, op.get_int_or("axis", -1)?, parse_epsilon(op)?)?.cast(scale.dtype())
}

/// Returns `input + skip + bias` in at least float32, where the bias is the optional input at `bias_index`.
fn compute_skip_sum<'g>(op: &OpContext<'g>, bias_index: usize) -> Result<Value<'g>> {
    add_bias(op.input(0)?.upcast_to_f32()?.add(op.input(1)?.upcast_to_f32()?)?, op.optional_input(bias_index))
}

fn build_skip_norm_outputs<'g>(
    op: &OpContext<'g>,
    normalized: Value<'g>,
    sum: Value<'g>,
    mean: Value<'g>,
) -> Result<Vec<Value<'g>>> {
    let dtype = op.input(0)?.dtype();
    let inverse_std_dev = compute_inverse_std_dev(sum.sub(mean)?, &[-1], parse_contrib_epsilon(op)?)?;
    Ok(vec![normalized.cast(dtype)?, mean, inverse_std_dev, sum.cast(dtype)?])
}

fn lower_skip_layer_norm<'g>(op: &OpContext<'g>) -> Result<Vec<Value<'g>>> {
    let sum = compute_skip_sum(op, 4)?;
    let normalized = apply_layer_norm(sum, op.input(2)?, op.optional_input(3), -1, parse_contrib_epsilon(op)?)?;
    build_skip_norm_outputs(op, normalized, sum, sum.mean(&[-1])?)
}

fn lower_skip_rms_norm<'g>(op: &OpContext<'g>) -> Result<Vec<Value<'g>>> {
    let sum = compute_skip_sum(op, 3)?;
    let normalized = apply_rms_norm(sum, op.input(2)?, -1, parse_contrib_epsilon(op)?)?;
    build_skip_norm_outputs(op, normalized, sum, sum.mean(&[-1])?.mul(0)?)
}

fn lower_group_norm<'g>(op: &OpContext<'g>, group_count: SymInt, is_per_group: bool) -> Result<Value<'g>> {
    op.ignore_attributes(&["stash_type"]);
    let x = op.input(0)?;
    let affine = GroupNormAffine { scale: op.input(1)?, bias: op.input(2)?, is_per_group };
    apply_group_norm(x, group_count, affine, parse_epsilon(op)?)?.cast(x.dtype())
}

fn lower_batch_norm<'g>(op: &OpContext<'g>) -> Result<Vec<Value<'g>>> {
    op.ignore_attributes(&["is_test"]);
    let x = op.input(0)?.upcast_to_f32()?;
    let momentum = op.get_float_or("momentum", 0.9)?;
    let get_parameter = |index: usize| reshape_per_channel(op.input(index)?.cast(x.dtype())?, x);
    let mut mean = get_parameter(3)?;
    let mut variance = get_parameter(4)?;
    let mut running_statistics = Vec::new();
    let first_spatial_axis = if op.get_bool_or("spatial", true)? { 2 } else { x.rank() as i64 };
    // Before opset 14, requesting the running statistics selects training mode.
    if op.get_bool_or("training_mode", op.opset < 14 && op.has_output(1))? {
        let axes: Vec<i64> = std::iter::once(0).chain(first_spatial_axis..x.rank() as i64).collect();
        mean = x.mean(&axes)?;
        variance = x.sub(mean)?.pow(2)?.mean(&axes)?;
        for (index, batch_statistic) in [(3, mean), (4, variance)] {
            let updated = get_parameter(index)?.mul(momentum)?.add(batch_statistic.mul(1.0 - momentum)?)?;
            running_statistics.push(updated.reshape(&op.input(index)?.shape())?.cast(op.input(index)?.dtype())?);
        }
    }
    let scale = get_parameter(1)?.div(variance.add(f64::from(parse_epsilon(op)?))?.sqrt()?)?;
    let bias = get_parameter(2)?.sub(mean.mul(scale)?)?;
    let normalized = apply_affine(x, scale, Some(bias))?.cast(op.input(0)?.dtype())?;
    Ok([vec![normalized], running_statistics].concat())
}

fn lower_mean_variance_norm<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let x = op.input(0)?.upcast_to_f32()?;
    let mut axes = op.get_ints("axes")?.unwrap_or(vec![0, 2, 3]);
    if axes.is_empty() {
        axes.extend(0..x.rank() as i64);
    }
    let centered = x.sub(x.mean(&axes)?)?;
    let std_dev = centered.mul(centered)?.mean(&axes)?.sqrt()?;
    centered.div(std_dev.add(op.get_float_or("epsilon", 1e-9)?)?)?.cast(op.input(0)?.dtype())
}

/// Divides by the maximum magnitude first, so that the powers neither overflow nor underflow.
fn lower_lp_norm<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let x = op.input(0)?.upcast_to_f32()?;
    let axes = [op.get_int_or("axis", -1)?];
    let max = x.abs()?.reduce(Reduction::Max, &axes)?;
    let scaled = x.div(max.greater(0)?.and(max.less(f64::INFINITY)?)?.select(max, 1)?)?;
    let norm = compute_p_norm(scaled, op.get_int_or("p", 2)?, |powers| powers.sum(&axes))?;
    scaled.div(norm.equal(0)?.not()?.select(norm, 1)?)?.cast(op.input(0)?.dtype())
}

fn lower_local_response_norm<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    // Each channel of the window adds nodes to the graph.
    const MAX_RADIUS: i64 = 1024;
    let x = op.input(0)?.upcast_to_f32()?;
    let size = op.get_positive_int("size")?;
    let channel_count = x.dim(1)?;
    let [before, after] = [(size - 1) / 2, size / 2].map(|radius| radius.min(channel_count.bounds().1));
    ensure!(
        after <= MAX_RADIUS,
        LimitExceeded,
        "attribute \"size\" must be at most {}, got {size}",
        2 * MAX_RADIUS + 1
    );
    let squares = x.mul(x)?.pad(1, before, after, 0)?;
    let shift_channels = |offset: i64| squares.narrow(1, offset, &channel_count);
    let sums = (1..=before + after).try_fold(shift_channels(0)?, |sum, offset| sum.add(shift_channels(offset)?))?;
    let base = sums.mul(op.get_float_or("alpha", 1e-4)? / size as f64)?.add(op.get_float_or("bias", 1.0)?)?;
    x.div(base.pow(op.get_float_or("beta", 0.75)?)?)?.cast(op.input(0)?.dtype())
}

/// The outputs are the normalized sum of the word, position and segment embeddings, each sequence's length, and the
/// sum. If `is_quantized`, the scale and the zero point of the weights at input `i` are inputs `i + 6` and `i + 11`.
fn lower_embed_layer_norm<'g>(op: &OpContext<'g>, is_quantized: bool) -> Result<Vec<Value<'g>>> {
    op.ignore_attributes(&["mask_index_type"]);
    let input_ids = op.input(0)?;
    let dtype = if is_quantized { DType::F32 } else { op.input(2)?.dtype() };
    let [batch_size, sequence_length] = input_ids.dims()?;
    let position_ids = op.optional_input(8).filter(|_| !is_quantized);
    let position_ids = position_ids.map_or_else(|| op.graph.iota(sequence_length), Ok)?;
    let decode_weights = |index: usize, weights: Value<'g>| match is_quantized {
        true => weights.dequantize(op.input(index + 6)?, op.input(index + 11)?, None),
        false => weights.upcast_to_f32(),
    };
    let gather_embeddings = |table_index: usize, ids| decode_weights(table_index, op.input(table_index)?.take(0, ids)?);
    let mut sum = gather_embeddings(2, input_ids)?.add(gather_embeddings(3, position_ids)?)?;
    if let Some(segment_ids) = op.optional_input(1) {
        sum = sum.add(gather_embeddings(4, segment_ids)?)?;
    }
    let bias = op.optional_input(6).map(|bias| decode_weights(6, bias)).transpose()?;
    let normalized = apply_layer_norm(sum, decode_weights(5, op.input(5)?)?, bias, -1, parse_contrib_epsilon(op)?)?;
    let lengths = match op.optional_input(7) {
        Some(mask) => mask.equal(1)?.cast(DType::I32)?.sum(&[1])?.squeeze(1)?,
        None => op.graph.full(&[batch_size], 0, DType::I32)?,
    };
    Ok(vec![normalized.cast(dtype)?, lengths, sum.cast(dtype)?])
}
