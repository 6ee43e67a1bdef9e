//! Operators that select elements by value.

use super::context::OpContext;
use super::operator::{Operator, define_multi_output_op, define_op};
use crate::graph::{Binary, FakeTensor, Reduction, SymInt, Value};
use crate::sorting::sort_indices;
use crate::tensor::DType;
use crate::{Result, ensure};

pub(super) const OPERATORS: &[Operator] = &[
    define_op("NonZero", |op| find_nonzero(op.input(0)?)),
    define_op("Compress", lower_compress),
    define_multi_output_op("TopK", lower_top_k),
    define_multi_output_op("Unique", lower_unique),
    define_op("OneHot", lower_one_hot),
];

/// Returns the int64 coordinates of the non-zero elements of `x`, as `[rank, count]`.
fn find_nonzero(x: Value<'_>) -> Result<Value<'_>> {
    let mask = x.cast(DType::Bool)?;
    let max_count = x.ty().numel().bounds().1.clamp(0, SymInt::MAX_DIM);
    let count = mask.cast(DType::I32)?.flatten(0..x.rank())?.sum(&[0])?.read_bounded_sizes((0, max_count))?.remove(0);
    x.builder().add_host_kernel(
        &[mask],
        FakeTensor::new(DType::I64, [(x.rank() as i64).into(), count]),
        |inputs, output| {
            let shape = inputs[0].shape;
            let coordinates = bytemuck::cast_slice_mut::<u8, i64>(output);
            let count = coordinates.len() / shape.len();
            let nonzero = inputs[0].bytes.iter().enumerate().filter(|(_, flag)| **flag != 0);
            for (column, (mut flat_index, _)) in nonzero.take(count).enumerate() {
                for (axis, size) in shape.iter().enumerate().rev() {
                    coordinates[axis * count + column] = (flat_index % size) as i64;
                    flat_index /= size;
                }
            }
            Ok(())
        },
    )
}

/// Returns the first input and the attribute `axis`. If that is absent, the input is flattened and the axis is 0.
fn get_input_and_axis<'g>(op: &OpContext<'g>) -> Result<(Value<'g>, i64)> {
    let x = op.input(0)?;
    op.get_int("axis")?.map_or_else(|| Ok((x.flatten(0..x.rank())?, 0)), |axis| Ok((x, axis)))
}

fn lower_compress<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let (x, axis) = get_input_and_axis(op)?;
    let condition = op.input(1)?;
    condition.dims::<1>()?;
    x.take(axis, find_nonzero(condition)?.squeeze(0)?)
}

fn lower_top_k<'g>(op: &OpContext<'g>) -> Result<Vec<Value<'g>>> {
    op.ignore_attributes(&["sorted"]);
    let x = op.input(0)?;
    let axis = op.get_int_or("axis", -1)?;
    let is_largest = op.get_bool_or("largest", true)?;
    let k = op.get_int("k")?.map_or_else(|| op.input(1)?.read_dim_size(), |k| Ok(k.into()))?;
    let indices = match k.equals_constant(1) && is_largest {
        true => x.reduce(Reduction::ArgMax, &[axis])?,
        false => x.argsort(axis, is_largest)?.narrow(axis, 0, k)?,
    };
    Ok(vec![x.take_along_axis(axis, indices)?, indices])
}

/// Sorts the slices along `axis`, and finds the start of each run of equal slices.
fn lower_unique<'g>(op: &OpContext<'g>) -> Result<Vec<Value<'g>>> {
    let (x, axis) = get_input_and_axis(op)?;
    let rows = x.move_axis(axis, 0)?.flatten(1..x.rank())?;
    let [row_count, row_length] = rows.dims()?;
    let order = if row_length.equals_constant(1) { rows.squeeze(1)?.argsort(0, false)? } else { argsort_rows(rows)? };
    let sorted = rows.take(0, order)?;
    let previous = sorted.take(0, op.graph.iota(&row_count)?.sub(1)?)?;
    let difference_counts = sorted.equal(previous)?.not()?.cast(DType::I32)?.sum(&[1])?.squeeze(1)?;
    let is_run_start = difference_counts.greater(0)?.or(order.create_axis_indices(0)?.equal(0)?)?;
    let run_starts = find_nonzero(is_run_start)?.squeeze(0)?;
    let mut counts = run_starts.pad(0, 0, 1, row_count)?.narrow(0, 1, run_starts.dim(0)?)?.sub(run_starts)?;
    let mut first_indices = order.take(0, run_starts)?;
    let run_indices = is_run_start.cast(DType::I64)?.prefix_scan(Binary::Add, 0)?.sub(1)?;
    let mut inverse_indices = run_indices.take(0, order.argsort(0, false)?)?;
    if !op.get_bool_or("sorted", true)? {
        let occurrence_order = first_indices.argsort(0, false)?;
        first_indices = first_indices.take(0, occurrence_order)?;
        counts = counts.take(0, occurrence_order)?;
        inverse_indices = occurrence_order.argsort(0, false)?.take(0, inverse_indices)?;
    }
    Ok(vec![x.take(axis, first_indices)?, first_indices, inverse_indices, counts])
}

/// Returns the stable lexicographic order of the matrix `rows`.
fn argsort_rows(rows: Value<'_>) -> Result<Value<'_>> {
    // Each element is replaced by its dense rank, so that the host kernel compares int64 whatever the dtype.
    let elements = rows.flatten(0..2)?;
    let order = elements.argsort(0, false)?;
    let sorted = elements.take(0, order)?;
    let increments = sorted.equal(sorted.take(0, order.create_axis_indices(0)?.sub(1)?)?)?.not()?.cast(DType::I64)?;
    let ranks = increments.prefix_scan(Binary::Add, 0)?.take(0, order.argsort(0, false)?)?.reshape(&rows.shape())?;
    rows.builder().add_host_kernel(&[ranks], FakeTensor::new(DType::I64, [rows.dim(0)?]), |inputs, output| {
        let ranks = inputs[0].elements::<i64>();
        let row_length = inputs[0].shape[1];
        let order = bytemuck::cast_slice_mut::<u8, i64>(output);
        (0..).zip(order.iter_mut()).for_each(|(row, element)| *element = row);
        let get_row = |row: usize| &ranks[row * row_length..][..row_length];
        sort_indices(order, &|a, b| get_row(a).cmp(get_row(b)));
        Ok(())
    })
}

fn lower_one_hot<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let axis = op.get_int_or("axis", -1)?;
    let depth = op.input(1)?.read_dim_size()?;
    let values = op.input(2)?;
    ensure!(values.rank() == 1, ShapeMismatch, "input \"values\" must have 1 axis, got {}", values.rank());
    let indices = op.input(0)?.cast(DType::I64)?.unsqueeze(axis)?;
    let classes = op.graph.iota(&depth)?.expand_rank(indices.rank() - indices.axis(axis)?, true)?;
    indices
        .less(0)?
        .select(indices.add(depth)?, indices)?
        .equal(classes)?
        .select(values.select_index(0, 1)?, values.select_index(0, 0)?)
}
