//! Convolution and transposed convolution. The operators take `[N, C, spatial...]` and the kernels are channels-last;
//! the permutations between adjacent layers cancel.

use super::context::OpContext;
use super::integer::try_convolve_quants;
use super::operator::{Operator, define_op};
use super::window::{
    WindowGeometry, check_input_rank, convolve_patches, get_dilated_kernel_size, get_leading_padding, parse_auto_pad,
    parse_conv_window, parse_pads, parse_window,
};
use crate::graph::{SymInt, Value, Window};
use crate::tensor::DType;
use crate::{Result, ensure};

const FOLD_LIMITS: &str = "At most three spatial axes. float64 is not supported.";

pub(super) const OPERATORS: &[Operator] = &[
    define_op("Conv", |op| apply_conv(op, op.input(0)?, op.input(1)?)),
    define_op("ConvTranspose", lower_conv_transpose).with_limits(FOLD_LIMITS),
    define_op("Col2Im", lower_col2im).with_limits(FOLD_LIMITS),
];

/// Convolves the channels-first `x` with `weights`, and adds the node's third input.
pub(super) fn apply_conv<'g>(op: &OpContext<'g>, x: Value<'g>, weights: Value<'g>) -> Result<Value<'g>> {
    let group_count = op.get_positive_int_or("group", 1)?;
    if let Some(convolved) = try_convolve_quants(op, x, weights) {
        return build_conv_output(op, convolved?, op.optional_input(2));
    }
    let geometry = WindowGeometry::for_conv(op, x, weights)?;
    let image = x.upcast_to_f32()?.move_axis(1, -1)?;
    let filters = weights.upcast_to_f32()?.move_axis(1, -1)?;
    let convolved = if geometry.has_kernel_for(x.dtype()) {
        image.convolve(filters, &geometry.window, group_count as usize, &geometry.pads_before, &geometry.output_size)?
    } else {
        let patches = geometry.gather_patches(image, op.graph.full(&[], 0, image.dtype())?)?;
        convolve_patches(patches, filters, group_count, &Value::matmul)?
    };
    build_conv_output(op, convolved, op.optional_input(2))
}

/// Adds `bias` to the channels-last `convolved`, and returns it in the dtype and layout of the node's first input.
pub(super) fn build_conv_output<'g>(
    op: &OpContext<'g>,
    convolved: Value<'g>,
    bias: Option<Value<'g>>,
) -> Result<Value<'g>> {
    let biased =
        bias.map_or(Ok(convolved), |bias| convolved.add(bias.upcast_to_f32()?.reshape(&[convolved.dim(-1)?])?))?;
    biased.cast(op.input(0)?.dtype())?.move_axis(-1, 1)
}

/// Returns, for each spatial axis of a transposed convolution of `x`, the padding cropped from its start and its output
/// size.
fn resolve_transposed_geometry(
    op: &OpContext<'_>,
    x: Value<'_>,
    window: &Window,
) -> Result<(Vec<SymInt>, Vec<SymInt>)> {
    let rank = window.kernel.len();
    let auto_pad = parse_auto_pad(op)?;
    let pads = parse_pads(op, rank)?;
    let output_padding = op.get_ints("output_padding")?.unwrap_or(vec![0; rank]);
    let output_shape = op.get_ints("output_shape")?;
    check_input_rank(x, window)?;
    ensure!(
        output_padding.len() == rank,
        InvalidArgument,
        "output_padding must have {rank} elements, got {output_padding:?}"
    );
    if let Some(shape) = &output_shape {
        ensure!(shape.len() >= rank, InvalidArgument, "output_shape must have at least {rank} elements, got {shape:?}");
    }
    let resolve_axis = |(axis, input_size): (usize, &SymInt)| {
        let stride = window.strides[axis] as i64;
        let uncropped_size = (input_size - 1) * stride + output_padding[axis] + get_dilated_kernel_size(window, axis);
        match (&output_shape, auto_pad) {
            (None, "VALID") => (0.into(), uncropped_size),
            (None, "NOTSET" | "") => (pads[axis].into(), uncropped_size - pads[axis] - pads[rank + axis]),
            _ => {
                let size =
                    output_shape.as_ref().map_or(input_size * stride, |shape| shape[shape.len() - rank + axis].into());
                (get_leading_padding(&(uncropped_size - &size).maximum(0), auto_pad), size)
            }
        }
    };
    Ok(x.shape()[2..].iter().enumerate().map(resolve_axis).unzip())
}

/// Multiplies each pixel by the weights of every kernel offset, and accumulates the results with col2im.
fn lower_conv_transpose<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let x = op.input(0)?.upcast_to_f32()?;
    let weights = op.input(1)?.upcast_to_f32()?;
    let group_count = op.get_positive_int_or("group", 1)?;
    let window = parse_conv_window(op, weights)?;
    let rank = window.kernel.len();
    let (pads_before, output_size) = resolve_transposed_geometry(op, x, &window)?;
    ensure!(weights.rank() == rank + 2, ShapeMismatch, "input W must have {} axes, got {}", rank + 2, weights.rank());

    let image = x.move_axis(1, -1)?;
    let filters = weights.flatten(2..rank + 2)?.transpose()?;
    let [input_channels, kernel_area, group_output_channels] = filters.dims()?;
    op.graph.require_equal(&input_channels, &x.dim(1)?, "the weights require {} input channels, got {}")?;
    let columns = if group_count == 1 {
        image.matmul(filters.flatten(1..3)?)?
    } else if input_channels.equals_constant(group_count) && group_output_channels.equals_constant(1) {
        image.unsqueeze(-2)?.mul(filters.squeeze(2)?.transpose()?)?
    } else {
        let lhs = image.flatten(0..rank + 1)?.split_axis(1, group_count)?.move_axis(1, 0)?;
        lhs.matmul(filters.flatten(1..3)?.split_axis(0, group_count)?)?.split_axis(2, &kernel_area)?.move_axis(0, 2)?
    };
    let columns =
        columns.reshape(&[&image.shape()[..=rank], &[kernel_area, group_output_channels * group_count]].concat())?;
    build_conv_output(op, columns.col2im(&window, &pads_before, &output_size)?, op.optional_input(2))
}

fn lower_col2im<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let columns = op.input(0)?;
    let image_size = op.input(1)?.read_bounded_sizes((0, SymInt::MAX_DIM))?;
    let [batch_size, row_count, _] = columns.dims()?;
    let kernel_shape = op.input(2)?.specialize_ints()?;
    // Only the shape of this tensor is used.
    let placeholder = op.graph.full(&[&[1.into(), 1.into()], &image_size[..]].concat(), 0, DType::F32)?;
    let geometry = WindowGeometry::new(op, placeholder, parse_window(op, &kernel_shape)?, false)?;
    let kernel_area = kernel_shape.into_iter().fold(SymInt::from(1), |area, size| area * size);
    let shape = [&[batch_size, row_count.div_floor(&kernel_area), kernel_area], &geometry.output_size[..]].concat();
    let patches = columns.reshape(&shape)?.move_axis(2, -1)?.move_axis(1, -1)?;
    patches.col2im(&geometry.window, &geometry.pads_before, &image_size)?.move_axis(-1, 1)
}
