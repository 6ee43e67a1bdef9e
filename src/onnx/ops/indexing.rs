//! Gather and scatter operators.

use super::context::OpContext;
use super::operator::{Operator, define_op};
use crate::graph::{Binary, Indexing, SymInt, Value};
use crate::tensor::DType;
use crate::{Result, ensure};

pub(super) const OPERATORS: &[Operator] = &[
    define_op("Gather", |op| op.input(0)?.take(op.get_int_or("axis", 0)?, op.input(1)?)),
    define_op("GatherElements", |op| op.input(0)?.take_along_axis(op.get_int_or("axis", 0)?, op.input(1)?)),
    define_op("GatherND", |op| {
        let data = op.input(0)?;
        let NdIndices { indexing, indices, shape } =
            NdIndices::new(data, op.input(1)?, op.get_int_or("batch_dims", 0)?)?;
        data.gather(indexing, &indices, &shape)
    }),
    define_op("Scatter", lower_scatter_elements),
    define_op("ScatterElements", lower_scatter_elements),
    define_op("ScatterND", |op| {
        let NdIndices { indexing, indices, shape } = NdIndices::new(op.input(0)?, op.input(1)?, 0)?;
        scatter_updates(op, indexing, &indices, op.input(2)?.reshape(&shape)?)
    }),
];

/// The index tuples of `GatherND` or `ScatterND`, as one index tensor per axis.
struct NdIndices<'g> {
    indexing: Indexing,
    indices: Vec<Value<'g>>,
    /// The shape of the selected elements.
    shape: Vec<SymInt>,
}

impl<'g> NdIndices<'g> {
    /// The last axis of `tuples` indexes the axes of `data` that follow its first `batch_dims`.
    fn new(data: Value<'g>, tuples: Value<'g>, batch_dims: i64) -> Result<Self> {
        let tuple_length = data.builder().specialize_size(&tuples.dim(-1)?)?;
        let outer_rank = tuples.rank() - 1;
        let is_in_range = (0..=outer_rank as i64).contains(&batch_dims);
        ensure!(is_in_range, InvalidArgument, "batch_dims must be from 0 to {outer_rank}, got {batch_dims}");
        ensure!(
            batch_dims + tuple_length <= data.rank() as i64,
            ShapeMismatch,
            "index tuples of length {tuple_length} after {batch_dims} batch axes do not fit data with {} axes",
            data.rank()
        );
        let indexed_axes = batch_dims as usize..(batch_dims + tuple_length) as usize;
        let shape = [&tuples.shape()[..outer_rank], &data.shape()[indexed_axes.end..]].concat();
        let outer_axes = (0..outer_rank).map(|axis| (axis < indexed_axes.start).then_some(axis));
        let data_axes = outer_axes.chain((indexed_axes.end..data.rank()).map(Some)).collect();
        let get_component = |index: i64| tuples.narrow(-1, index, 1)?.squeeze(-1)?.expand_rank(shape.len(), true);
        let indices = (0..tuple_length).map(get_component).collect::<Result<_>>()?;
        Ok(NdIndices { indexing: Indexing { data_axes, indexed_axes: indexed_axes.collect() }, indices, shape })
    }
}

/// Scatters `updates` into the node's first input, with the node's `reduction`.
fn scatter_updates<'g>(
    op: &OpContext<'g>,
    indexing: Indexing,
    indices: &[Value<'g>],
    updates: Value<'g>,
) -> Result<Value<'g>> {
    let data = op.input(0)?;
    let scatter =
        |data: Value<'g>, updates: Value<'g>, reduction| data.scatter(indexing.clone(), indices, updates, reduction);
    let reduction = match op.get_enum("reduction", &["none", "add", "mul", "min", "max", "mean"])? {
        "none" => return scatter(data, updates, None),
        "add" if data.dtype() == DType::Bool => Binary::Max,
        "add" => Binary::Add,
        "mul" => Binary::Mul,
        "min" => Binary::Min,
        "max" => Binary::Max,
        _ => return scatter_mean(data, updates, &|data, updates| scatter(data, updates, Some(Binary::Add))),
    };
    scatter(data.upcast_to_f32()?, updates.upcast_to_f32()?, Some(reduction))?.cast(data.dtype())
}

/// Returns the mean of each element of `data` and the `updates` that `scatter_add` adds to it. Integers round down.
fn scatter_mean<'g>(
    data: Value<'g>,
    updates: Value<'g>,
    scatter_add: &dyn Fn(Value<'g>, Value<'g>) -> Result<Value<'g>>,
) -> Result<Value<'g>> {
    let sum_terms = |map: &dyn Fn(Value<'g>) -> Result<Value<'g>>| scatter_add(map(data)?, map(updates)?);
    let counts = sum_terms(&|x| x.builder().full(&x.shape(), 1, DType::I32))?;
    if data.is_float() {
        return sum_terms(&Value::upcast_to_f32)?.div(counts.cast(data.upcast_to_f32()?.dtype())?)?.cast(data.dtype());
    }
    // Long division with two 32-bit digits, so that no sum overflows. `offset` makes each term non-negative first.
    let offset = if data.dtype() == DType::U64 { 0 } else { i64::MIN };
    let counts = counts.cast(DType::U64)?;
    let to_unsigned = |x: Value<'g>| x.cast(DType::I64)?.add(offset)?.cast(DType::U64);
    let high = sum_terms(&|x| to_unsigned(x)?.binary(Binary::ShiftRight, 32))?;
    let low =
        sum_terms(&|x| to_unsigned(x)?.and(0xffff_ffff))?.add(high.rem(counts)?.binary(Binary::ShiftLeft, 32)?)?;
    let quotient = high.div(counts)?.binary(Binary::ShiftLeft, 32)?.add(low.div(counts)?)?;
    quotient.cast(DType::I64)?.sub(offset)?.cast(data.dtype())
}

fn lower_scatter_elements<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let indices = op.input(1)?;
    scatter_updates(
        op,
        op.input(0)?.create_axis_indexing(op.get_int_or("axis", 0)?, indices)?,
        &[indices],
        op.input(2)?,
    )
}
