//! Pooling and unpooling.

use super::context::OpContext;
use super::operator::{Operator, define_multi_output_op, define_op};
use super::reduction::compute_p_norm;
use super::window::{WindowGeometry, check_input_rank, get_dilated_kernel_size, parse_pads, parse_window};
use crate::Result;
use crate::graph::{PoolKind, Reduction, SymInt, Value, Window};
use crate::tensor::{DType, DTypeKind};

pub(super) const OPERATORS: &[Operator] = &[
    define_multi_output_op("MaxPool", lower_max_pool),
    define_op("NhwcMaxPool", |op| {
        let x = op.input(0)?.move_axis(-1, 1)?;
        apply_pool(&parse_pool_geometry(op, x)?, x, PoolKind::Max)?.move_axis(1, -1)
    })
    .in_microsoft_domain(),
    define_op("AveragePool", |op| apply_average_pool(op, op.input(0)?.upcast_to_f32()?)?.cast(op.input(0)?.dtype())),
    define_op("LpPool", |op| {
        let x = op.input(0)?;
        let geometry = parse_pool_geometry(op, x)?;
        compute_p_norm(x, op.get_int_or("p", 2)?, |powers| apply_pool(&geometry, powers, PoolKind::Sum))?
            .cast(x.dtype())
    }),
    define_op("GlobalAveragePool", |op| reduce_spatial_axes(op.input(0)?, Reduction::Mean)),
    define_op("GlobalMaxPool", |op| reduce_spatial_axes(op.input(0)?, Reduction::Max)),
    define_op("GlobalLpPool", |op| {
        let x = op.input(0)?;
        compute_p_norm(x, op.get_int_or("p", 2)?, |powers| reduce_spatial_axes(powers, Reduction::Sum))?.cast(x.dtype())
    }),
    define_op("MaxUnpool", lower_max_unpool),
];

pub(super) fn reduce_spatial_axes(x: Value<'_>, reduction: Reduction) -> Result<Value<'_>> {
    x.reduce(reduction, &(2..x.rank() as i64).collect::<Vec<_>>())
}

fn parse_pool_window(op: &OpContext<'_>) -> Result<Window> {
    parse_window(op, &op.get_required("kernel_shape", OpContext::get_ints)?)
}

fn parse_pool_geometry(op: &OpContext<'_>, x: Value<'_>) -> Result<WindowGeometry> {
    WindowGeometry::new(op, x, parse_pool_window(op)?, op.get_bool_or("ceil_mode", false)?)
}

/// Pools `x: [N, C, spatial...]`. The padding does not contribute.
fn apply_pool<'g>(geometry: &WindowGeometry, x: Value<'g>, kind: PoolKind) -> Result<Value<'g>> {
    let image = x.move_axis(1, -1)?;
    if geometry.has_kernel_for(x.dtype()) {
        return image.pool(kind, &geometry.window, &geometry.pads_before, &geometry.output_size)?.move_axis(-1, 1);
    }
    let (reduction, identity) = match kind {
        PoolKind::Max => (Reduction::Max, create_lowest_value(x)?),
        PoolKind::Sum => (Reduction::Sum, x.builder().full(&[], 0, x.dtype())?),
    };
    geometry.gather_patches(image, identity)?.reduce(reduction, &[-2])?.squeeze(-2)?.move_axis(-1, 1)
}

/// Returns the lowest value of the dtype of `x`, as a scalar.
fn create_lowest_value(x: Value<'_>) -> Result<Value<'_>> {
    match x.dtype().kind() {
        DTypeKind::Float => x.builder().full(&[], f64::NEG_INFINITY, x.dtype()),
        DTypeKind::Signed => x.builder().full(&[], -1i64 << (x.dtype().bits() - 1), x.dtype()),
        _ => x.builder().full(&[], 0, x.dtype()),
    }
}

fn lower_max_pool<'g>(op: &OpContext<'g>) -> Result<Vec<Value<'g>>> {
    let x = op.input(0)?;
    let is_column_major = op.get_bool_or("storage_order", false)?;
    let geometry = parse_pool_geometry(op, x)?;
    let maxima = apply_pool(&geometry, x, PoolKind::Max)?;
    if !op.has_output(1) {
        return Ok(vec![maxima]);
    }
    let mut permutation: Vec<usize> = (0..x.rank()).collect();
    if is_column_major {
        permutation[2..].reverse();
    }
    let flat_indices =
        op.graph.iota(x.ty().numel())?.reshape(&x.permute(&permutation)?.shape())?.permute(&permutation)?;
    // The index -1 marks padding.
    let index_patches = geometry.gather_patches(flat_indices.move_axis(1, -1)?, op.graph.full(&[], -1, DType::I64)?)?;
    let value_patches = geometry.gather_patches(x.move_axis(1, -1)?, create_lowest_value(x)?)?;
    let is_max =
        value_patches.equal(maxima.move_axis(1, -1)?.unsqueeze(-2)?)?.and(index_patches.greater_or_equal(0)?)?;
    let first_max = is_max.cast(DType::I32)?.reduce(Reduction::ArgMax, &[-2])?;
    Ok(vec![maxima, index_patches.take_along_axis(-2, first_max)?.squeeze(-2)?.move_axis(-1, 1)?])
}

/// Divides each sum by the same pooling of ones, which folds to a constant when the shape is static.
pub(super) fn apply_average_pool<'g>(op: &OpContext<'g>, x: Value<'g>) -> Result<Value<'g>> {
    let mut geometry = parse_pool_geometry(op, x)?;
    let sums = apply_pool(&geometry, x, PoolKind::Sum)?;
    let mut counted_size = x.shape()[2..].to_vec();
    if op.get_bool_or("count_include_pad", false)? {
        // ONNX's tests, whose windows are dilated, count the elements that `ceil_mode` puts past the padding. PyTorch,
        // whose windows are never dilated, does not.
        if geometry.window.dilations.iter().any(|&dilation| dilation > 1) {
            return sums.div(geometry.window.kernel.iter().map(|&size| size as f64).product::<f64>());
        }
        for ((size, before), after) in counted_size.iter_mut().zip(&mut geometry.pads_before).zip(&geometry.pads_after)
        {
            *size = &*size + std::mem::replace(before, 0.into()) + after;
        }
    }
    let ones = op.graph.full(&[&[1.into()], &counted_size[..], &[1.into()]].concat(), 1.0, x.dtype())?;
    sums.div(apply_pool(&geometry, ones.move_axis(-1, 1)?, PoolKind::Sum)?)
}

fn lower_max_unpool<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let x = op.input(0)?;
    let window = parse_pool_window(op)?;
    let rank = window.kernel.len();
    check_input_rank(x, &window)?;
    let pads = parse_pads(op, rank)?;
    let mut shape = x.shape().to_vec();
    for (axis, size) in shape[2..].iter_mut().enumerate() {
        let padded_size = (&*size - 1) * window.strides[axis] as i64 + get_dilated_kernel_size(&window, axis);
        *size = padded_size - pads[axis] - pads[rank + axis];
    }
    let shape = op.optional_input(2).map_or(Ok(shape), |shape| shape.read_bounded_sizes((0, SymInt::MAX_DIM)))?;
    let zeros = op.graph.full(&[SymInt::product(&shape)], 0, x.dtype())?;
    let values = x.flatten(0..x.rank())?;
    let indices = op.input(1)?.reshape(&values.shape())?;
    zeros.scatter(zeros.create_axis_indexing(0, indices)?, &[indices], values, None)?.reshape(&shape)
}
