//! Matmuls and convolutions of 8-bit quants, which accumulate exactly in int32.

use super::context::OpContext;
use super::operator::{Operator, define_op};
use super::quantization::{quantize_dynamically, quantize_values};
use super::window::{WindowGeometry, convolve_patches};
use crate::graph::nn::add_bias;
use crate::graph::{MIN_TRANSFORMED_CHANNELS, SymInt, Value};
use crate::tensor::DType;
use crate::{Result, ensure};

pub(super) const OPERATORS: &[Operator] = &[
    define_op("MatMulInteger", |op| {
        multiply_quants(Quantized::from_inputs(op, 0, 2)?, Quantized::from_inputs(op, 1, 3)?)
    }),
    define_op("QLinearMatMul", |op| {
        let sums = multiply_quants(Quantized::from_inputs(op, 0, 2)?, Quantized::from_inputs(op, 3, 5)?)?;
        requantize_sums(op, sums, reshape_per_row(op.input(1)?)?.upcast_to_f32()?.mul(op.input(4)?.upcast_to_f32()?)?)
    }),
    define_op("ConvInteger", |op| {
        convolve_quants(op, Quantized::from_inputs(op, 0, 2)?, Quantized::from_inputs(op, 1, 3)?)?.move_axis(-1, 1)
    }),
    define_op("QLinearConv", |op| lower_qlinear_conv(op, 1)),
    define_op("QLinearConv", |op| lower_qlinear_conv(op, if op.get_bool_or("channels_last", false)? { -1 } else { 1 }))
        .in_microsoft_domain(),
    define_op("MatMulIntegerToFloat", |op| apply_quantized_linear(op, [2, 3], [4, 5], 6)).in_microsoft_domain(),
    define_op("DynamicQuantizeMatMul", |op| {
        let [quants, scale, zero_point] = quantize_dynamically(op.input(0)?)?;
        let sums = multiply_quants(Quantized { quants, zero_point }, Quantized::from_inputs(op, 1, 3)?)?;
        dequantize_sums(sums, scale.mul(op.input(2)?)?, op.optional_input(4))
    })
    .in_microsoft_domain(),
];

/// The largest `k` for which float32 sums the products of 8-bit differences without rounding.
const MAX_EXACT_FLOAT_K: i64 = 256;

/// The largest `k` for which the int32 sum of such products cannot overflow.
const MAX_INT32_K: i64 = 1 << 15;

/// The largest im2col buffer per image for which a QDQ convolution uses integers. The float kernel needs no buffer.
const MAX_PATCH_BYTES: i64 = 4 << 20;

/// An int8 or uint8 operand.
#[derive(Clone, Copy)]
struct Quantized<'g> {
    quants: Value<'g>,
    zero_point: Value<'g>,
}

impl<'g> Quantized<'g> {
    fn from_inputs(op: &OpContext<'g>, quants_index: usize, zero_point_index: usize) -> Result<Self> {
        let quants = op.input(quants_index)?;
        let dtype = quants.dtype();
        ensure!(
            quants.is_8bit_integer(),
            UnsupportedOperator,
            "input {quants_index} must be int8 or uint8, got {dtype}"
        );
        let zero_point = op.optional_input(zero_point_index).map_or_else(|| op.graph.full(&[], 0, dtype), Ok)?;
        Ok(Quantized {
            quants,
            zero_point: if zero_point.has_one_element() { zero_point.reshape(&[])? } else { zero_point },
        })
    }

    /// Returns `quants - zero_point` as float32.
    fn subtract_zero_point(self) -> Result<Value<'g>> {
        self.quants.cast(DType::F32)?.sub(self.zero_point.cast(DType::F32)?)
    }
}

/// Returns the float matmul of the first two inputs plus a bias. The arguments are the indices of the other inputs.
pub(super) fn apply_quantized_linear<'g>(
    op: &OpContext<'g>,
    scales: [usize; 2],
    zero_points: [usize; 2],
    bias: usize,
) -> Result<Value<'g>> {
    let sums = multiply_quants(
        Quantized::from_inputs(op, 0, zero_points[0])?,
        Quantized::from_inputs(op, 1, zero_points[1])?,
    )?;
    dequantize_sums(sums, op.input(scales[0])?.mul(op.input(scales[1])?)?, op.optional_input(bias))
}

fn lower_qlinear_conv<'g>(op: &OpContext<'g>, channel_axis: i64) -> Result<Value<'g>> {
    let mut x = Quantized::from_inputs(op, 0, 2)?;
    x.quants = x.quants.move_axis(channel_axis, 1)?;
    let sums = convolve_quants(op, x, Quantized::from_inputs(op, 3, 5)?)?;
    let biased = op.optional_input(8).map_or(Ok(sums), |bias| sums.add(bias))?;
    requantize_sums(op, biased, op.input(1)?.mul(op.input(4)?)?)?.move_axis(-1, channel_axis)
}

/// Reshapes a scale or zero point of a matmul's `lhs` or output, so that a vector broadcasts with one element per row.
fn reshape_per_row(parameter: Value<'_>) -> Result<Value<'_>> {
    match parameter.ty().static_numel() {
        Some(1) => parameter.reshape(&[]),
        _ => parameter.expand_rank(2, true),
    }
}

/// Returns `sums * scale + bias` in the dtype of `scale`.
fn dequantize_sums<'g>(sums: Value<'g>, scale: Value<'g>, bias: Option<Value<'g>>) -> Result<Value<'g>> {
    add_bias(sums.cast(DType::F32)?.mul(scale.upcast_to_f32()?)?, bias)?.cast(scale.dtype())
}

/// Quantizes `sums * scale` with the output's scale and zero point, which are inputs 6 and 7.
fn requantize_sums<'g>(op: &OpContext<'g>, sums: Value<'g>, scale: Value<'g>) -> Result<Value<'g>> {
    quantize_values(dequantize_sums(sums, scale, None)?, reshape_per_row(op.input(6)?)?, reshape_per_row(op.input(7)?)?)
}

/// Returns the int32 matmul of the operands minus their zero points.
fn multiply_quants<'g>(lhs: Quantized<'g>, rhs: Quantized<'g>) -> Result<Value<'g>> {
    if rhs.quants.rank() == 2 && lhs.zero_point.rank() == 0 && rhs.zero_point.rank() <= 1 {
        return lhs.quants.matmul_integer(rhs.quants, lhs.zero_point, rhs.zero_point);
    }
    // The integer kernel does not take this layout, so the float kernel sums blocks of k that are short enough to be
    // exact.
    let lhs = Quantized { zero_point: reshape_per_row(lhs.zero_point)?, ..lhs }.subtract_zero_point()?;
    let rhs = rhs.subtract_zero_point()?;
    let k = lhs.dim(-1)?;
    if lhs.rank() < 2 || rhs.rank() < 2 {
        return lhs.cast(DType::I32)?.matmul(rhs.cast(DType::I32)?);
    }
    if k.less_or_equal(MAX_EXACT_FLOAT_K).equals_constant(1) {
        return lhs.matmul(rhs)?.cast(DType::I32);
    }
    let block_count = k.div_ceil(MAX_EXACT_FLOAT_K).maximum(1);
    let split_k_blocks = |x: Value<'g>, k_axis: i64| {
        let index = x.axis(k_axis)?;
        let padded = x.pad(k_axis, 0, &block_count * MAX_EXACT_FLOAT_K - &k, 0)?;
        padded.reshape_axes(index..index + 1, &[block_count.clone(), MAX_EXACT_FLOAT_K.into()])
    };
    let block_sums = split_k_blocks(lhs, -1)?.move_axis(-2, -3)?.matmul(split_k_blocks(rhs, -2)?)?;
    block_sums.cast(DType::I32)?.sum(&[-3])?.squeeze(-3)
}

/// If `x` and `weights` are dequantized from 8 bits and an integer convolution is faster, returns that convolution as
/// channels-last float32, without the bias.
pub(super) fn try_convolve_quants<'g>(
    op: &OpContext<'g>,
    x: Value<'g>,
    weights: Value<'g>,
) -> Option<Result<Value<'g>>> {
    let [x_quants, x_scale, x_zero_point] = x.match_8bit_dequantization()?;
    let [weight_quants, weight_scales, weight_zero_points] = weights.match_8bit_dequantization()?;
    let is_per_output_channel = |parameter: Value<'_>| {
        parameter.has_one_element()
            || (parameter.rank() == weights.rank() && parameter.ty().numel() == parameter.shape()[0])
    };
    let has_supported_parameters = x_scale.has_one_element()
        && x_zero_point.has_one_element()
        && is_per_output_channel(weight_scales)
        && is_per_output_channel(weight_zero_points);
    (has_supported_parameters && is_integer_conv_faster(op, x, weights)?).then(|| {
        let flatten = |parameter: Value<'g>| parameter.flatten(0..parameter.rank());
        let x = Quantized { quants: x_quants, zero_point: x_zero_point.reshape(&[])?.cast(x_quants.dtype())? };
        let weights =
            Quantized { quants: weight_quants, zero_point: flatten(weight_zero_points)?.cast(weight_quants.dtype())? };
        let sums = convolve_quants(op, x, weights)?.cast(DType::F32)?;
        sums.mul(flatten(weight_scales)?.cast(DType::F32)?.mul(x_scale.reshape(&[])?.cast(DType::F32)?)?)
    })
}

/// Whether im2col is cheap enough in time and memory. Returns `None` for an invalid node, which the float path reports.
fn is_integer_conv_faster(op: &OpContext<'_>, x: Value<'_>, weights: Value<'_>) -> Option<bool> {
    let WindowGeometry { window, pads_before, pads_after, output_size } =
        WindowGeometry::for_conv(op, x, weights).ok()?;
    let channel_count = weights.dim(1).ok()?;
    let k = SymInt::product(&weights.shape()[1..]);
    let is_dense = x.dim(1).ok()? == channel_count && channel_count.as_constant()? >= MIN_TRANSFORMED_CHANNELS;
    let is_pointwise = k == channel_count && pads_before.iter().chain(&pads_after).all(|pad| pad.equals_constant(0));
    let has_small_steps = window.strides.iter().chain(&window.dilations).all(|&step| step <= 2);
    let has_small_patches = (SymInt::product(&output_size) * &k).less_or_equal(MAX_PATCH_BYTES).equals_constant(1);
    Some(is_dense && k.as_constant()? <= MAX_INT32_K && (is_pointwise || (has_small_steps && has_small_patches)))
}

/// Returns the channels-last int32 convolution of the operands minus their zero points.
fn convolve_quants<'g>(op: &OpContext<'g>, x: Quantized<'g>, weights: Quantized<'g>) -> Result<Value<'g>> {
    let geometry = WindowGeometry::for_conv(op, x.quants, weights.quants)?;
    let group_count = op.get_positive_int_or("group", 1)?;
    let image = x.quants.move_axis(1, -1)?;
    let filters = weights.quants.move_axis(1, -1)?;
    let rank = image.rank();
    // The float kernel is exact where it uses no Winograd transform and k is small.
    let is_direct = group_count > 1 || image.dim(-1)?.less(MIN_TRANSFORMED_CHANNELS).equals_constant(1);
    let k = SymInt::product(&filters.shape()[1..]);
    if is_direct && geometry.has_kernel_for(DType::F32) && k.less_or_equal(MAX_EXACT_FLOAT_K).equals_constant(1) {
        let zero_point = weights.zero_point.expand_rank(filters.rank(), true)?;
        let filters = Quantized { quants: filters, zero_point }.subtract_zero_point()?;
        let image = Quantized { quants: image, ..x }.subtract_zero_point()?;
        let WindowGeometry { window, pads_before, output_size, .. } = &geometry;
        return image.convolve(filters, window, group_count as usize, pads_before, output_size)?.cast(DType::I32);
    }
    // The bitcast materializes the channels-last layout, so that im2col copies whole pixels.
    let patches = geometry.gather_patches(image.bitcast(image.dtype(), &image.shape())?, x.zero_point)?;
    if group_count == 1 {
        let rhs = filters.flatten(1..filters.rank())?.transpose()?;
        let lhs = patches.flatten(rank - 1..rank + 1)?;
        return multiply_quants(Quantized { quants: lhs, ..x }, Quantized { quants: rhs, ..weights });
    }
    let zero_point = weights.zero_point.expand(&[filters.dim(0)?])?.split_axis(0, group_count)?.unsqueeze(1)?;
    convolve_patches(patches, filters, group_count, &|lhs, rhs| {
        multiply_quants(Quantized { quants: lhs, ..x }, Quantized { quants: rhs, zero_point })
    })
}
