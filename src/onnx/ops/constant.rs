//! Operators that create a tensor from attributes and sizes.

use super::context::OpContext;
use super::operator::{Operator, define_op};
use crate::graph::{SymInt, Value};
use crate::tensor::DType;
use crate::{Result, bail};

pub(super) const OPERATORS: &[Operator] = &[
    define_op("Constant", lower_constant),
    define_op("ConstantOfShape", lower_constant_of_shape),
    define_op("Range", lower_range),
    define_op("EyeLike", lower_eye_like),
];

fn lower_constant<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    if let Some(value) = op.get_tensor("value")?.or(op.get_tensor("sparse_value")?) {
        Ok(value)
    } else if let Some(value) = op.get_int("value_int")? {
        op.graph.full(&[], value, DType::I64)
    } else if let Some(value) = op.get_float("value_float")? {
        op.graph.full(&[], f64::from(value), DType::F32)
    } else if let Some(values) = op.get_ints("value_ints")? {
        op.graph.add_vector(DType::I64, &values)
    } else if let Some(values) = op.get_floats("value_floats")? {
        op.graph.add_vector(DType::F32, &values)
    } else {
        bail!(UnsupportedOperator, "expected a numeric value attribute; string constants are not supported")
    }
}

fn lower_constant_of_shape<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let shape = op.input(0)?.read_bounded_sizes((0, SymInt::MAX_DIM))?;
    match op.get_tensor("value")? {
        Some(value) => value.reshape(&[])?.expand(&shape),
        None => op.graph.full(&shape, 0.0, DType::F32),
    }
}

fn lower_range<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    op.ignore_attributes(&["stash_type"]);
    let get_scalar = |index: usize| op.input(index)?.reshape(&[])?.upcast_to_f32();
    let start = get_scalar(0)?;
    let limit = get_scalar(1)?;
    let delta = get_scalar(2)?;
    let length = if start.is_float() {
        limit.sub(start)?.div(delta)?.ceil()?.cast(DType::I64)?.read_size()?
    } else {
        let delta = delta.read_size()?;
        op.graph.require(delta.equals(0).not(), "input \"delta\" must not be 0", &[])?;
        -&(start.read_size()? - limit.read_size()?).div_floor(delta)
    };
    let mut values = op.graph.iota(length.maximum(0))?.cast(start.dtype())?;
    if delta.as_literal() != Some(1.0) {
        values = values.mul(delta)?;
    }
    if start.as_literal() != Some(0.0) {
        values = values.add(start)?;
    }
    values.cast(op.input(0)?.dtype())
}

fn lower_eye_like<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let x = op.input(0)?;
    x.dims::<2>()?;
    let is_on_diagonal = x.create_axis_indices(1)?.sub(x.create_axis_indices(0)?)?.equal(op.get_int_or("k", 0)?)?;
    is_on_diagonal.cast(op.get_dtype("dtype")?.unwrap_or(x.dtype()))
}
