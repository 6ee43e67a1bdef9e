//! ONNX Runtime's operators with quantized inputs and outputs. Each operand is followed by its scale and zero point.

use super::activation::{apply_along_axis, parse_leaky_relu};
use super::context::OpContext;
use super::operator::{Operator, define_op};
use super::pooling::{apply_average_pool, reduce_spatial_axes};
use super::quantization::quantize_values;
use crate::Result;
use crate::graph::{Binary, Reduction, Value};
use crate::tensor::DType;

pub(super) const OPERATORS: &[Operator] = &[
    define_op("QLinearAdd", |op| lower_binary(op, Binary::Add)).in_microsoft_domain(),
    define_op("QLinearMul", |op| lower_binary(op, Binary::Mul)).in_microsoft_domain(),
    define_op("QLinearSigmoid", |op| lower_unary(op, Value::sigmoid)).in_microsoft_domain(),
    define_op("QLinearLeakyRelu", |op| lower_unary(op, |x| parse_leaky_relu(op)?.apply(x))).in_microsoft_domain(),
    define_op("QLinearGlobalAveragePool", |op| lower_pool(op, |x| reduce_spatial_axes(x, Reduction::Mean)))
        .in_microsoft_domain(),
    define_op("QLinearAveragePool", |op| lower_pool(op, |x| apply_average_pool(op, x))).in_microsoft_domain(),
    define_op("QLinearSoftmax", |op| {
        let opset = op.get_required("opset", OpContext::get_int)?;
        lower_unary(op, |x| apply_along_axis(x, op.get_int_or("axis", -1)?, opset, Value::softmax))
    })
    .in_microsoft_domain(),
    define_op("QLinearWhere", |op| {
        quantize_output(op, op.input(0)?.select(dequantize_input(op, 1)?, dequantize_input(op, 4)?)?, 7)
    })
    .in_microsoft_domain(),
    define_op("QLinearConcat", lower_concat).in_microsoft_domain(),
    define_op("QGemm", lower_gemm).in_microsoft_domain(),
];

/// Returns the zero point at `index`, or a 0 of the first input's dtype if it is omitted.
fn get_zero_point<'g>(op: &OpContext<'g>, index: usize) -> Result<Value<'g>> {
    op.optional_input(index).map_or_else(|| op.graph.full(&[], 0, op.input(0)?.dtype()), Ok)
}

fn dequantize_input<'g>(op: &OpContext<'g>, index: usize) -> Result<Value<'g>> {
    op.input(index)?.dequantize(op.input(index + 1)?, get_zero_point(op, index + 2)?, None)
}

fn quantize_output<'g>(op: &OpContext<'g>, output: Value<'g>, scale_index: usize) -> Result<Value<'g>> {
    quantize_values(output, op.input(scale_index)?, get_zero_point(op, scale_index + 1)?)
}

fn lower_unary<'g>(op: &OpContext<'g>, apply: impl FnOnce(Value<'g>) -> Result<Value<'g>>) -> Result<Value<'g>> {
    quantize_output(op, apply(dequantize_input(op, 0)?)?, 3)
}

fn lower_binary<'g>(op: &OpContext<'g>, primitive: Binary) -> Result<Value<'g>> {
    quantize_output(op, dequantize_input(op, 0)?.binary(primitive, dequantize_input(op, 3)?)?, 6)
}

fn lower_pool<'g>(op: &OpContext<'g>, apply_pool: impl FnOnce(Value<'g>) -> Result<Value<'g>>) -> Result<Value<'g>> {
    let channel_axis = if op.get_bool_or("channels_last", false)? { -1 } else { 1 };
    lower_unary(op, |x| apply_pool(x.move_axis(channel_axis, 1)?)?.move_axis(1, channel_axis))
}

/// The output's scale and zero point come first.
fn lower_concat<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let operand_indices = (2..op.variadic_inputs()?.len()).step_by(3);
    let operands: Vec<_> = operand_indices.map(|index| dequantize_input(op, index)).collect::<Result<_>>()?;
    quantize_values(
        op.graph.concat(&operands, op.get_required("axis", OpContext::get_int)?)?,
        op.input(0)?,
        op.input(1)?,
    )
}

/// The output is float32 if it has no scale.
fn lower_gemm<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let get_matrix = |index: usize, flag_name| {
        if op.get_bool_or(flag_name, false)? { op.input(index)?.transpose() } else { op.input(index) }
    };
    let sums = get_matrix(0, "transA")?.matmul_integer(get_matrix(3, "transB")?, op.input(2)?, op.input(5)?)?;
    let scale = op.input(1)?.mul(op.input(4)?)?.mul(op.get_float_or("alpha", 1.0)?)?;
    let output = op.optional_input(6).map_or(Ok(sums), |bias| sums.add(bias))?.cast(DType::F32)?.mul(scale)?;
    if op.has_input(7) { quantize_output(op, output, 7) } else { Ok(output) }
}
