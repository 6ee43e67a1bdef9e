//! Elementwise arithmetic, comparison, logic and casts.

use super::context::OpContext;
use super::operator::{Operator, define_op};
use crate::graph::{Binary, FakeTensor, Unary, Value};
use crate::tensor::{self, CastOptions, DType, PowerRounding};
use crate::{Result, ensure};

/// Defines an operator that has the name of its [`Unary`] primitive.
macro_rules! define_unary_op {
    ($name:ident) => {
        define_op(stringify!($name), |op| op.input(0)?.unary(Unary::$name))
    };
}

macro_rules! define_binary_op {
    ($name:literal, $primitive:ident) => {
        define_op($name, |op| op.input(0)?.binary(Binary::$primitive, op.input(1)?))
    };
}

pub(super) const OPERATORS: &[Operator] = &[
    define_unary_op!(Abs),
    define_unary_op!(Acos),
    define_unary_op!(Acosh),
    define_unary_op!(Asin),
    define_unary_op!(Asinh),
    define_unary_op!(Atan),
    define_unary_op!(Atanh),
    define_unary_op!(Ceil),
    define_unary_op!(Cos),
    define_unary_op!(Cosh),
    define_unary_op!(Erf),
    define_unary_op!(Exp),
    define_unary_op!(Expm1),
    define_unary_op!(Floor),
    define_unary_op!(Log),
    define_unary_op!(Log1p),
    define_unary_op!(Neg),
    define_unary_op!(Not),
    define_unary_op!(Round),
    define_unary_op!(Sigmoid),
    define_unary_op!(Sign),
    define_unary_op!(Sin),
    define_unary_op!(Sinh),
    define_unary_op!(Sqrt),
    define_unary_op!(Tan),
    define_unary_op!(Tanh),
    define_binary_op!("Add", Add),
    define_binary_op!("Sub", Sub),
    define_binary_op!("Mul", Mul),
    define_binary_op!("Div", Div),
    define_binary_op!("And", And),
    define_binary_op!("Or", Or),
    define_binary_op!("Xor", Xor),
    define_binary_op!("BitwiseAnd", And),
    define_binary_op!("BitwiseOr", Or),
    define_binary_op!("BitwiseXor", Xor),
    define_binary_op!("Equal", Equal),
    define_binary_op!("Less", Less),
    define_binary_op!("LessOrEqual", LessOrEqual),
    define_op("BitwiseNot", |op| op.input(0)?.not()),
    define_op("Reciprocal", |op| op.input(0)?.reciprocal()),
    define_op("Greater", |op| op.input(0)?.greater(op.input(1)?)),
    define_op("GreaterOrEqual", |op| op.input(0)?.greater_or_equal(op.input(1)?)),
    define_op("Sum", |op| fold_inputs(op, Binary::Add)),
    define_op("Min", |op| fold_inputs(op, Binary::Min)),
    define_op("Max", |op| fold_inputs(op, Binary::Max)),
    define_op("Mean", |op| fold_inputs(op, Binary::Add)?.div(op.variadic_inputs()?.len() as i64)),
    define_op("Where", |op| op.input(0)?.select(op.input(1)?, op.input(2)?)),
    define_op("IsNaN", lower_is_nan),
    define_op("IsInf", lower_is_inf),
    define_op("Pow", lower_pow),
    define_op("Mod", lower_mod),
    define_op("Clip", lower_clip),
    define_op("BitShift", lower_bit_shift),
    define_op("Cast", |op| lower_cast(op, op.get_required("to", OpContext::get_dtype)?)),
    define_op("BitCast", lower_bit_cast),
    define_op("CastLike", |op| lower_cast(op, op.input(1)?.dtype())),
];

fn fold_inputs<'g>(op: &OpContext<'g>, combine: Binary) -> Result<Value<'g>> {
    op.variadic_inputs()?[1..].iter().try_fold(op.input(0)?, |result, &next| result.binary(combine, next))
}

fn lower_is_nan<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let x = op.input(0)?.upcast_to_f32()?;
    x.equal(x)?.not()
}

fn lower_is_inf<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let x = op.input(0)?.upcast_to_f32()?;
    match (op.get_bool_or("detect_negative", true)?, op.get_bool_or("detect_positive", true)?) {
        (true, true) => x.abs()?.equal(f64::INFINITY),
        (true, false) => x.equal(f64::NEG_INFINITY),
        (false, true) => x.equal(f64::INFINITY),
        (false, false) => op.graph.full(&x.shape(), 0, DType::Bool),
    }
}

fn lower_pow<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let base = op.input(0)?;
    let exponent = op.input(1)?;
    let compute_dtype = match (base.is_float(), exponent.is_float()) {
        (false, true) => DType::F64,
        (false, false) if base.dtype() != exponent.dtype() => DType::I64,
        _ => base.upcast_to_f32()?.dtype(),
    };
    base.cast(compute_dtype)?.pow(exponent.cast(compute_dtype)?)?.cast(base.dtype())
}

/// The result has the dividend's sign if `fmod` is set, as in C, and otherwise the divisor's, as in Python.
fn lower_mod<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let divisor = op.input(1)?;
    let remainder = op.input(0)?.rem(divisor)?;
    if op.get_bool_or("fmod", false)? {
        return Ok(remainder);
    }
    let is_zero = remainder.equal(0)?;
    let signs_differ = remainder.less(0)?.binary(Binary::Xor, divisor.less(0)?)?;
    let signed_zero = divisor.unary(Unary::Sign)?.mul(0)?;
    is_zero.select(signed_zero, signs_differ.select(remainder.add(divisor)?, remainder)?)
}

fn lower_clip<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let mut x = op.input(0)?;
    for (attribute_name, input_index, clamp_op) in [("min", 1, Binary::Max), ("max", 2, Binary::Min)] {
        if let Some(bound) = op.get_float(attribute_name)? {
            x = x.binary(clamp_op, f64::from(bound))?;
        } else if let Some(bound) = op.optional_input(input_index) {
            x = x.binary(clamp_op, bound.reshape(&[])?)?;
        }
    }
    Ok(x)
}

fn lower_bit_shift<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let is_left = op.get_enum("direction", &["LEFT", "RIGHT"])? == "LEFT";
    op.input(0)?.binary(if is_left { Binary::ShiftLeft } else { Binary::ShiftRight }, op.input(1)?)
}

fn lower_cast<'g>(op: &OpContext<'g>, dtype: DType) -> Result<Value<'g>> {
    let x = op.input(0)?;
    let saturate = op.get_bool_or("saturate", true)?;
    let power_rounding = match op.get_enum("round_mode", &["up", "down", "nearest"])? {
        _ if dtype != DType::F8E8M0Fnu => return x.convert(dtype, saturate),
        "up" => PowerRounding::Up,
        "down" => PowerRounding::Down,
        _ => PowerRounding::Nearest,
    };
    op.graph.add_host_kernel(&[x], FakeTensor::new(dtype, x.shape()), move |inputs, output| {
        let element_count = output.len();
        tensor::cast(
            inputs[0].dtype,
            inputs[0].bytes,
            dtype,
            output,
            element_count,
            CastOptions { saturate, power_rounding },
        )
    })
}

fn lower_bit_cast<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let x = op.input(0)?;
    let dtype = op.get_required("to", OpContext::get_dtype)?;
    let bits = x.dtype().bits();
    ensure!(
        dtype.bits() == bits,
        DtypeMismatch,
        "attribute \"to\" must be a {bits}-bit dtype like the input, got {dtype}"
    );
    x.bitcast(dtype, &x.shape())
}
