//! Operators that pad, mask or rearrange elements by position.

use super::context::OpContext;
use super::operator::{Operator, define_op};
use crate::graph::{SymInt, Value};
use crate::tensor::DType;
use crate::{Result, ensure};

pub(super) const OPERATORS: &[Operator] = &[
    define_op("Pad", lower_pad),
    define_op("CenterCropPad", lower_center_crop_pad),
    define_op("Trilu", lower_trilu),
    define_op("Trilu", lower_trilu).in_microsoft_domain(),
    define_op("DepthToSpace", lower_depth_to_space),
    define_op("SpaceToDepth", lower_space_to_depth),
    define_op("ReverseSequence", lower_reverse_sequence),
];

fn lower_pad<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let mut x = op.input(0)?;
    let pads = op.get_ints_or_input("pads", 1)?.map_or_else(|| op.input(1), Ok)?;
    let pads = pads.read_bounded_sizes((-SymInt::MAX_DIM, SymInt::MAX_DIM))?;
    let axes = op.optional_input(3).map_or(Ok((0..x.rank() as i64).collect()), |axes| axes.specialize_ints())?;
    let axis_count = axes.len();
    ensure!(
        pads.len() == 2 * axis_count,
        InvalidArgument,
        "expected {} pads for {axis_count} axes, got {}",
        2 * axis_count,
        pads.len()
    );
    let pad_value = match op.optional_input(2).filter(|value| !value.ty().numel().equals_constant(0)) {
        Some(value) => value.reshape(&[])?,
        None => op.graph.full(&[], op.get_float_or("value", 0.0)?, x.dtype())?,
    };
    let mode = op.get_enum("mode", &["constant", "reflect", "edge", "wrap"])?;
    for ((&axis, before), after) in axes.iter().zip(&pads).zip(&pads[axis_count..]) {
        let only_crops = (before.less(1) * after.less(1)).equals_constant(1);
        if mode == "constant" || only_crops {
            x = x.pad(axis, before, after, pad_value)?;
            continue;
        }
        // Negative pads crop first, and a gather then adds the positive ones.
        x = x.pad(axis, before.minimum(0), after.minimum(0), pad_value)?;
        let size = x.dim(axis)?;
        let before = before.maximum(0);
        let coordinates = op.graph.iota(&size + &before + after.maximum(0))?.cast(DType::I32)?.sub(before)?;
        let indices = match mode {
            "edge" => coordinates.clamp(0, size - 1)?,
            // The remainder may be negative, which the gather counts from the end.
            "wrap" => coordinates.rem(size)?,
            _ => reflect_coordinates(coordinates, size - 1)?.max(0)?,
        };
        x = x.take(axis, indices)?;
    }
    Ok(x)
}

/// Reflects `coordinates` about 0 and `max` until they are between the two.
pub(super) fn reflect_coordinates(coordinates: Value<'_>, max: SymInt) -> Result<Value<'_>> {
    let period = max * 2;
    let wrapped = coordinates.abs()?.rem(period.maximum(1))?;
    wrapped.min(wrapped.sub_from(period)?)
}

fn lower_center_crop_pad<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let mut x = op.input(0)?;
    let sizes = op.input(1)?.read_bounded_sizes((0, SymInt::MAX_DIM))?;
    let axes = op.get_ints("axes")?.unwrap_or_else(|| (0..x.rank() as i64).collect());
    ensure!(
        sizes.len() == axes.len(),
        InvalidArgument,
        "input \"shape\" must have {} elements, got {}",
        axes.len(),
        sizes.len()
    );
    for (axis, size) in axes.into_iter().zip(sizes) {
        let total_padding = &size - x.dim(axis)?;
        let before = total_padding.div_trunc(2);
        x = x.pad(axis, &before, total_padding - &before, 0)?.narrow(axis, 0, size)?;
    }
    Ok(x)
}

fn lower_trilu<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let x = op.input(0)?;
    let k = op.optional_input(1).map_or_else(|| op.graph.full(&[], 0, DType::I64), |k| k.reshape(&[]))?;
    let diagonals = x.create_axis_indices(-1)?.sub(x.create_axis_indices(-2)?)?;
    let is_kept =
        if op.get_bool_or("upper", true)? { diagonals.greater_or_equal(k)? } else { diagonals.less_or_equal(k)? };
    is_kept.select(x, 0)
}

/// Whether `mode` is DCR, in which the channel varies faster than the position within a block.
fn is_dcr_mode(op: &OpContext<'_>) -> Result<bool> {
    Ok(op.get_enum("mode", &["DCR", "CRD"])? == "DCR")
}

fn lower_depth_to_space<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let x = op.input(0)?;
    let block_size = SymInt::from(op.get_positive_int("blocksize")?);
    let [batch_size, channel_count, height, width] = x.dims()?;
    let output_channels = channel_count.div_floor(&block_size * &block_size);
    let image = x.move_axis(1, -1)?;
    let blocks = match is_dcr_mode(op)? {
        true => image.reshape_axes(3..4, &[block_size.clone(), block_size.clone(), output_channels.clone()])?,
        false => image
            .reshape_axes(3..4, &[output_channels.clone(), block_size.clone(), block_size.clone()])?
            .move_axis(3, -1)?,
    };
    let output_shape = [batch_size, height * &block_size, width * block_size, output_channels];
    blocks.move_axis(3, 2)?.reshape(&output_shape)?.move_axis(-1, 1)
}

fn lower_space_to_depth<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let x = op.input(0)?;
    let block_size = SymInt::from(op.get_positive_int("blocksize")?);
    let [_, _, height, width] = x.dims()?;
    let spatial_dims = [height.div_floor(&block_size), block_size.clone(), width.div_floor(&block_size), block_size];
    let blocks = x.move_axis(1, -1)?.reshape_axes(1..3, &spatial_dims)?.move_axis(2, 3)?;
    let ordered = if is_dcr_mode(op)? { blocks } else { blocks.move_axis(-1, 3)? };
    ordered.flatten(3..6)?.move_axis(-1, 1)
}

fn lower_reverse_sequence<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let x = op.input(0)?;
    let batch_axis = x.axis(op.get_int_or("batch_axis", 1)?)?;
    let time_axis = op.get_int_or("time_axis", 0)?;
    let lengths = op.input(1)?.cast(DType::I64)?.expand_rank(x.rank() - batch_axis, true)?;
    let times = x.create_axis_indices(time_axis)?;
    let indices = times.less(lengths)?.select(lengths.sub(1)?.sub(times)?, times)?;
    x.take_along_axis(time_axis, indices.expand(&x.shape())?)
}
