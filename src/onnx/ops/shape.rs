//! Operators that return a shape, or a view with another shape.

use super::context::OpContext;
use super::operator::{Operator, define_multi_output_op, define_op};
use crate::graph::{SymInt, Value};
use crate::sorting::sort_by;
use crate::tensor::DType;
use crate::{Result, ensure};

pub(super) const OPERATORS: &[Operator] = &[
    define_op("Shape", lower_shape),
    define_op("Size", |op| op.graph.full(&[], op.input(0)?.ty().numel(), DType::I64)),
    define_op("Reshape", lower_reshape),
    define_op("Flatten", lower_flatten),
    define_op("Squeeze", lower_squeeze),
    define_op("Unsqueeze", lower_unsqueeze),
    define_op("Transpose", lower_transpose),
    define_op("Concat", |op| op.graph.concat(&op.variadic_inputs()?, op.get_required("axis", OpContext::get_int)?)),
    define_multi_output_op("Split", lower_split),
    define_op("Slice", lower_slice),
    define_op("Expand", lower_expand),
    define_op("Tile", lower_tile),
];

fn lower_shape<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let shape = op.input(0)?.shape();
    let rank = shape.len() as i64;
    let clamp_axis = |axis: i64| (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize;
    let start = clamp_axis(op.get_int_or("start", 0)?);
    let end = clamp_axis(op.get_int_or("end", rank)?);
    op.graph.add_sizes(&shape[start..end.max(start)])
}

fn lower_reshape<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let x = op.input(0)?;
    let input_shape = x.shape();
    let mut output_shape = op.input(1)?.read_sizes()?;
    if !op.get_bool_or("allowzero", false)? {
        for (dim, input_dim) in output_shape.iter_mut().zip(input_shape.iter()) {
            *dim = op.graph.replace_zero_size(dim, input_dim)?;
        }
    }
    let inferred_count = output_shape.iter().filter(|dim| dim.equals_constant(-1)).count();
    ensure!(inferred_count <= 1, InvalidArgument, "input \"shape\" may contain -1 once, got it {inferred_count} times");
    // Canceling equal factors first keeps the expression for the inferred dimension short.
    let mut numerator = input_shape.to_vec();
    let mut denominator = Vec::new();
    for dim in &output_shape {
        match numerator.iter().position(|factor| factor == dim) {
            Some(index) => drop(numerator.remove(index)),
            None => denominator.push(dim.less(0).select(1, dim)),
        }
    }
    let inferred = op.graph.abbreviate_size(&SymInt::product(&numerator).div_floor(SymInt::product(&denominator)));
    let resolve_dim = |dim: &SymInt| {
        let is_inferred = if dim.as_constant().is_some() { dim.equals(-1) } else { dim.less(0) };
        is_inferred.select(&inferred, dim)
    };
    x.reshape(&output_shape.iter().map(resolve_dim).collect::<Vec<_>>())
}

fn lower_flatten<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let x = op.input(0)?;
    let axis = op.get_int_or("axis", 1)?;
    let axis = if axis == x.rank() as i64 { x.rank() } else { x.axis(axis)? };
    let shape = x.shape();
    x.reshape(&[SymInt::product(&shape[..axis]), SymInt::product(&shape[axis..])])
}

fn lower_squeeze<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let x = op.input(0)?;
    let mut axes = Vec::new();
    match op.get_ints_or_input("axes", 1)? {
        Some(listed_axes) => {
            axes = listed_axes.specialize_ints()?.into_iter().map(|axis| x.axis(axis)).collect::<Result<_>>()?
        }
        None => {
            for (axis, dim) in x.shape().iter().enumerate() {
                if op.graph.specialize_size(&dim.equals(1))? == 1 {
                    axes.push(axis);
                }
            }
        }
    }
    (0..x.rank()).rev().filter(|axis| axes.contains(axis)).try_fold(x, |x, axis| x.squeeze(axis as i64))
}

fn lower_unsqueeze<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let x = op.input(0)?;
    let mut axes = op.get_ints_or_input("axes", 1)?.map_or_else(|| op.input(1), Ok)?.specialize_ints()?;
    let output_rank = (x.rank() + axes.len()) as i64;
    axes.iter_mut().filter(|axis| (-output_rank..0).contains(*axis)).for_each(|axis| *axis += output_rank);
    sort_by(&mut axes, i64::cmp);
    ensure!(axes.windows(2).all(|pair| pair[0] != pair[1]), InvalidArgument, "\"axes\" must be unique, got {axes:?}");
    axes.into_iter().try_fold(x, Value::unsqueeze)
}

fn lower_transpose<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let x = op.input(0)?;
    let permutation = op.get_ints("perm")?.unwrap_or_else(|| (0..x.rank() as i64).rev().collect());
    x.permute(&permutation.into_iter().map(|axis| x.axis(axis)).collect::<Result<Vec<_>>>()?)
}

fn lower_split<'g>(op: &OpContext<'g>) -> Result<Vec<Value<'g>>> {
    let x = op.input(0)?;
    let axis = op.get_int_or("axis", 0)?;
    let axis_size = x.dim(axis)?;
    let output_count = op.output_count() as i64;
    let declared_count = op.get_int_or("num_outputs", output_count)?;
    ensure!(
        declared_count == output_count && output_count > 0,
        InvalidArgument,
        "num_outputs must be positive and equal the node's {output_count} outputs, got {declared_count}"
    );
    let sizes = match op.get_ints_or_input("split", 1)? {
        Some(sizes) => sizes.read_bounded_sizes((0, SymInt::MAX_DIM))?,
        None => {
            let chunk_size = axis_size.div_ceil(output_count);
            (0..output_count).map(|index| (&axis_size - &chunk_size * index).minimum(&chunk_size).maximum(0)).collect()
        }
    };
    let mut offset = SymInt::from(0);
    let mut outputs = Vec::new();
    for size in &sizes {
        outputs.push(x.narrow(axis, &offset, size)?);
        offset = op.graph.abbreviate_size(&(offset + size));
    }
    op.graph.require_equal(&axis_size, &offset, "the sizes in \"split\" must add up to the axis size {}, got {}")?;
    Ok(outputs)
}

fn lower_slice<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let mut x = op.input(0)?;
    let get_bounds =
        |name: &str, index: usize| op.get_ints_or_input(name, index)?.map_or_else(|| op.input(index), Ok)?.read_sizes();
    let starts = get_bounds("starts", 1)?;
    let ends = get_bounds("ends", 2)?;
    let axes = op
        .get_ints_or_input("axes", 3)?
        .map_or(Ok((0..starts.len() as i64).collect()), |axes| axes.specialize_ints())?;
    let steps = op.optional_input(4).map_or(Ok(vec![1; starts.len()]), |steps| steps.specialize_ints())?;
    let lengths = [starts.len(), ends.len(), axes.len(), steps.len()];
    ensure!(
        lengths == [starts.len(); 4],
        InvalidArgument,
        "starts, ends, axes and steps must have equal lengths, got {lengths:?}"
    );
    for (index, &axis) in axes.iter().enumerate() {
        let size = x.dim(axis)?;
        let step = steps[index].clamp(-SymInt::MAX_DIM, SymInt::MAX_DIM);
        ensure!(step != 0, InvalidArgument, "\"steps\" must not contain 0, got {steps:?}");
        // A negative bound counts from the end.
        let resolve_bound = |bound: &SymInt, min: i64, max: &SymInt| {
            let bound = bound.minimum(SymInt::MAX_DIM).maximum(-SymInt::MAX_DIM - 1);
            (bound.less(0) * &size + bound).minimum(max).maximum(min)
        };
        let mut start = resolve_bound(&starts[index], 0, &size);
        let distance = if step > 0 {
            resolve_bound(&ends[index], 0, &size) - &start
        } else {
            start = start.minimum(&size - 1);
            &start - resolve_bound(&ends[index], -1, &(&size - 1))
        };
        x = x.slice(x.axis(axis)?, &start, &step.into(), &distance.maximum(0).div_ceil(step.abs()))?;
    }
    Ok(x)
}

fn lower_expand<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let x = op.input(0)?;
    let requested_shape = op.input(1)?.read_bounded_sizes((0, SymInt::MAX_DIM))?;
    let output_shape = op.graph.broadcast_shape(&[x.shape(), requested_shape[..].into()]);
    op.graph.require_broadcast(&requested_shape, &output_shape)?;
    x.expand(&output_shape)
}

fn lower_tile<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let mut x = op.input(0)?;
    let repeats = op.input(1)?.read_bounded_sizes((0, SymInt::MAX_DIM))?;
    ensure!(
        repeats.len() == x.rank(),
        InvalidArgument,
        "input \"repeats\" must have {} elements, got {}",
        x.rank(),
        repeats.len()
    );
    for (axis, repeat_count) in repeats.iter().enumerate().filter(|(_, count)| !count.equals_constant(1)) {
        let mut shape = x.shape().to_vec();
        shape.insert(axis, repeat_count.clone());
        x = x.unsqueeze(axis as i64)?.expand(&shape)?.flatten(axis..axis + 2)?;
    }
    Ok(x)
}
