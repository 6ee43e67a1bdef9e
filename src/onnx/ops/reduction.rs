//! Reductions and cumulative operators.

use super::context::OpContext;
use super::operator::{Operator, define_op};
use crate::graph::{Binary, FakeTensor, Reduction, Value};
use crate::tensor::DType;
use crate::{Result, ensure};

pub(super) const OPERATORS: &[Operator] = &[
    define_op("ReduceSum", |op| lower_reduce(op, Value::sum)),
    define_op("ReduceMean", |op| lower_reduce(op, Value::mean)),
    define_op("ReduceProd", |op| lower_reduce(op, |x, axes| x.reduce(Reduction::Product, axes))),
    define_op("ReduceMin", |op| lower_reduce(op, |x, axes| x.reduce(Reduction::Min, axes))),
    define_op("ReduceMax", |op| lower_reduce(op, |x, axes| x.reduce(Reduction::Max, axes))),
    define_op("ReduceL1", |op| lower_reduce(op, |x, axes| x.abs()?.sum(axes))),
    define_op("ReduceL2", |op| lower_reduce(op, |x, axes| x.mul(x)?.sum(axes)?.sqrt())),
    define_op("ReduceSumSquare", |op| lower_reduce(op, |x, axes| x.mul(x)?.sum(axes))),
    define_op("ReduceLogSum", |op| lower_reduce(op, |x, axes| x.sum(axes)?.log())),
    define_op("ReduceLogSumExp", |op| lower_reduce(op, compute_log_sum_exp)),
    define_op("ArgMin", |op| lower_arg_reduce(op, Reduction::ArgMin)),
    define_op("ArgMax", |op| lower_arg_reduce(op, Reduction::ArgMax)),
    define_op("CumSum", |op| lower_cumulative(op, Binary::Add, 0)),
    define_op("CumProd", |op| lower_cumulative(op, Binary::Mul, 1)),
    define_op("LogCumSumExp", lower_log_cum_sum_exp),
];

/// Removes `axes`, which have size 1 in `reduced`, unless the attribute `keepdims` is set.
fn apply_keepdims<'g>(op: &OpContext<'g>, reduced: Value<'g>, axes: &[i64]) -> Result<Value<'g>> {
    let axes: Vec<usize> = axes.iter().map(|&axis| reduced.axis(axis)).collect::<Result<_>>()?;
    let keepdims = op.get_bool_or("keepdims", true)?;
    let shape = reduced.shape();
    let kept_axes = (0..shape.len()).filter(|axis| keepdims || !axes.contains(axis));
    reduced.reshape(&kept_axes.map(|axis| shape[axis].clone()).collect::<Vec<_>>())
}

fn lower_reduce<'g>(op: &OpContext<'g>, reduce: fn(Value<'g>, &[i64]) -> Result<Value<'g>>) -> Result<Value<'g>> {
    let x = op.input(0)?;
    let mut axes = op.get_ints_or_input("axes", 1)?.map_or(Ok(Vec::new()), |axes| axes.specialize_ints())?;
    if !op.get_bool_or("noop_with_empty_axes", false)? && axes.is_empty() {
        axes.extend(0..x.rank() as i64);
    }
    apply_keepdims(op, reduce(x.upcast_to_f32()?, &axes)?.cast(x.dtype())?, &axes)
}

/// Subtracts the maximum, if it is finite, so that the exponentials do not overflow.
fn compute_log_sum_exp<'g>(x: Value<'g>, axes: &[i64]) -> Result<Value<'g>> {
    let x = if x.is_float() { x } else { x.cast(DType::F64)? };
    let max = x.reduce(Reduction::Max, axes)?;
    let shift = max.abs()?.less(f64::INFINITY)?.select(max, 0)?;
    x.sub(shift)?.exp()?.sum(axes)?.log()?.add(shift)
}

fn lower_arg_reduce<'g>(op: &OpContext<'g>, reduction: Reduction) -> Result<Value<'g>> {
    let x = op.input(0)?;
    let axis = op.get_int_or("axis", 0)?;
    let indices = match op.get_bool_or("select_last_index", false)? {
        true => x.flip(axis)?.reduce(reduction, &[axis])?.sub_from(x.dim(axis)? - 1)?,
        false => x.reduce(reduction, &[axis])?,
    };
    apply_keepdims(op, indices, &[axis])
}

fn lower_cumulative<'g>(op: &OpContext<'g>, combine: Binary, identity: i64) -> Result<Value<'g>> {
    let x = op.input(0)?;
    let axis = op.input(1)?.specialize_int()?;
    let is_reverse = op.get_bool_or("reverse", false)?;
    let flip_if_reverse = |x: Value<'g>| if is_reverse { x.flip(axis) } else { Ok(x) };
    let mut cumulative = flip_if_reverse(x)?.prefix_scan(combine, axis)?;
    if op.get_bool_or("exclusive", false)? {
        cumulative = cumulative.pad(axis, 1, 0, identity)?.narrow(axis, 0, x.dim(axis)?)?;
    }
    flip_if_reverse(cumulative)
}

fn lower_log_cum_sum_exp<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let x = op.input(0)?;
    let axis = op.get_int_or("axis", 0)?;
    let rows = x.cast(DType::F64)?.move_axis(axis, -1)?;
    let cumulative =
        op.graph.add_host_kernel(&[rows], FakeTensor::new(DType::F64, rows.shape()), |inputs, output| {
            output.copy_from_slice(inputs[0].bytes);
            let row_length = inputs[0].shape[inputs[0].shape.len() - 1];
            for row in bytemuck::cast_slice_mut::<u8, f64>(output).chunks_mut(row_length) {
                for index in 1..row.len() {
                    row[index] = compute_log_add_exp(row[index - 1], row[index]);
                }
            }
            Ok(())
        })?;
    cumulative.move_axis(-1, axis)?.cast(x.dtype())
}

fn compute_log_add_exp(a: f64, b: f64) -> f64 {
    // The difference of two equal infinities is NaN.
    let ratio = if a == b { 1.0 } else { (-(a - b).abs()).exp() };
    a.max(b) + ratio.ln_1p()
}

/// Returns `sum(|x|^p)^(1/p)` in at least float32.
pub(super) fn compute_p_norm<'g>(
    x: Value<'g>,
    p: i64,
    sum: impl Fn(Value<'g>) -> Result<Value<'g>>,
) -> Result<Value<'g>> {
    ensure!(p > 0, InvalidArgument, "attribute \"p\" must be positive, got {p}");
    let x = x.upcast_to_f32()?;
    match p {
        1 => sum(x.abs()?),
        2 => sum(x.mul(x)?)?.sqrt(),
        _ => sum(x.abs()?.pow(p)?)?.pow(1.0 / p as f64),
    }
}
