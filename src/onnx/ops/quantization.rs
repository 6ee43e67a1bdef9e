//! Linear quantization and dequantization.

use super::context::OpContext;
use super::operator::{Operator, define_multi_output_op, define_op};
use crate::graph::{BlockLayout, Reduction, Value};
use crate::tensor::{DType, DTypeKind};
use crate::{Result, ensure};

pub(super) const OPERATORS: &[Operator] = &[
    define_op("QuantizeLinear", lower_quantize_linear),
    define_op("DequantizeLinear", lower_dequantize_linear),
    define_multi_output_op("DynamicQuantizeLinear", |op| Ok(quantize_dynamically(op.input(0)?)?.to_vec())),
    define_op("QuantizeLinear", lower_quantize_linear).in_microsoft_domain(),
    define_op("DequantizeLinear", lower_dequantize_linear).in_microsoft_domain(),
];

/// Casts the float `x` to `dtype`, clamping it to that range first if it is an integer dtype.
pub(super) fn cast_saturating(x: Value<'_>, dtype: DType) -> Result<Value<'_>> {
    let value_count = 2f64.powi(dtype.bits() as i32);
    match dtype.kind() {
        DTypeKind::Signed => x.clamp(-value_count / 2.0, value_count / 2.0 - 1.0)?.cast(dtype),
        DTypeKind::Unsigned => x.clamp(0, value_count - 1.0)?.cast(dtype),
        _ => x.cast(dtype),
    }
}

/// Returns `round(x / scale) + zero_point` for the float32 `x`, saturated to the integer dtype of `zero_point`.
pub(super) fn quantize_values<'g>(x: Value<'g>, scale: Value<'g>, zero_point: Value<'g>) -> Result<Value<'g>> {
    cast_saturating(x.div(scale.cast(DType::F32)?)?.round()?.add(zero_point.cast(DType::F32)?)?, zero_point.dtype())
}

/// Returns the uint8 quants, scale and zero point that cover 0 and every element of `x`.
pub(super) fn quantize_dynamically(x: Value<'_>) -> Result<[Value<'_>; 3]> {
    let x = x.cast(DType::F32)?;
    let axes: Vec<i64> = (0..x.rank() as i64).collect();
    let reduce_all = |reduction| x.reduce(reduction, &axes)?.reshape(&[]);
    let min = reduce_all(Reduction::Min)?;
    let range = reduce_all(Reduction::Max)?.max(0)?.sub(min.min(0)?)?;
    let scale = range.greater(0)?.select(range.div(255)?, 1)?;
    let zero_point = cast_saturating(min.neg()?.div(scale)?.round()?, DType::U8)?;
    Ok([quantize_values(x, scale, zero_point)?, scale, zero_point])
}

/// The scale and zero point of a node, shaped to broadcast against its first input, or against the blocks of that
/// input.
struct QuantizationParameters<'g> {
    scale: Value<'g>,
    zero_point: Value<'g>,
    blocks: BlockLayout,
}

/// An omitted zero point is a 0 of `quantized_dtype`.
fn parse_parameters<'g>(op: &OpContext<'g>, quantized_dtype: DType) -> Result<QuantizationParameters<'g>> {
    let x = op.input(0)?;
    let axis = op.get_int_or("axis", 1)?;
    let block_size = op.get_int_or("block_size", 0)?;
    let is_in_range = (0..=i64::from(i32::MAX)).contains(&block_size);
    ensure!(is_in_range, InvalidArgument, "block_size must be from 0 to {}, got {block_size}", i32::MAX);
    let reshape_parameter = |parameter: Value<'g>| match parameter.ty().static_numel() {
        _ if block_size > 0 && parameter.rank() == x.rank() => Ok(parameter),
        Some(1) => parameter.reshape(&[]),
        _ => parameter.reshape(&[x.dim(axis)?])?.expand_rank(x.rank() - x.axis(axis)?, true),
    };
    let zero_point = op.optional_input(2).map_or_else(|| op.graph.full(&[], 0, quantized_dtype), reshape_parameter)?;
    let blocks = if block_size > 0 { Some((x.axis(axis)?, block_size)) } else { None };
    Ok(QuantizationParameters { scale: reshape_parameter(op.input(1)?)?, zero_point, blocks })
}

fn lower_quantize_linear<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let x = op.input(0)?;
    let output_dtype = op.get_dtype("output_dtype")?;
    let dtype = op.optional_input(2).map(|zero_point| zero_point.dtype()).or(output_dtype).unwrap_or(DType::U8);
    let QuantizationParameters { scale, zero_point, blocks } = parse_parameters(op, dtype)?;
    let expand_blocks = |parameter: Value<'g>| parameter.cast(DType::F32)?.repeat_over_blocks(x, blocks);
    let precision = op.get_dtype("precision")?.or(Some(scale.dtype()).filter(|dtype| dtype.bits() >= 16));
    let round_to_precision = |value: Value<'g>| value.convert(precision.unwrap_or(DType::F32), true)?.cast(DType::F32);
    let quotient = round_to_precision(round_to_precision(x)?.div(round_to_precision(expand_blocks(scale)?)?)?)?;
    let saturate = op.get_bool_or("saturate", true)?;
    match dtype.kind() {
        DTypeKind::Float if zero_point.as_literal() == Some(0.0) || dtype.bits() == 8 => {
            quotient.convert(dtype, saturate)
        }
        DTypeKind::Float => quotient.add(expand_blocks(zero_point)?)?.convert(dtype, saturate),
        _ => cast_saturating(quotient.round()?.add(expand_blocks(zero_point)?)?, dtype),
    }
}

fn lower_dequantize_linear<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let quants = op.input(0)?;
    let QuantizationParameters { scale, zero_point, blocks } = parse_parameters(op, quants.dtype())?;
    let default_dtype = if scale.dtype().bits() < 16 { DType::F32 } else { scale.dtype() };
    quants.dequantize(scale, zero_point, blocks)?.cast(op.get_dtype("output_dtype")?.unwrap_or(default_dtype))
}
