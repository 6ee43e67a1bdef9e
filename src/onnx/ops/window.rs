//! The sliding windows of convolution and pooling: attribute parsing, padding, and im2col.

use super::context::OpContext;
use crate::graph::{Builder, Indexing, SymInt, Value, Window};
use crate::tensor::DType;
use crate::{Result, ensure};

const AXIS_TOO_SHORT: &str = "a spatial axis of size {} is shorter than the kernel, even with its padding";

/// A window with its padding resolved against an input. Each vector has one element per spatial axis.
pub(super) struct WindowGeometry {
    pub window: Window,
    pub pads_before: Vec<SymInt>,
    pub pads_after: Vec<SymInt>,
    pub output_size: Vec<SymInt>,
}

/// Reads `strides` and `dilations` for a kernel of `kernel_shape`.
pub(super) fn parse_window(op: &OpContext<'_>, kernel_shape: &[i64]) -> Result<Window> {
    let rank = kernel_shape.len();
    let validate_sizes = |name: &str, values: Vec<i64>| {
        let is_valid = values.len() == rank && values.iter().all(|value| (1..=SymInt::MAX_DIM).contains(value));
        ensure!(is_valid, InvalidArgument, "{name} must be {rank} positive integers, got {values:?}");
        Ok(values.into_iter().map(|value| value as usize).collect())
    };
    let parse_sizes = |name: &str| validate_sizes(name, op.get_ints(name)?.unwrap_or(vec![1; rank]));
    Ok(Window {
        kernel: validate_sizes("kernel_shape", kernel_shape.to_vec())?,
        strides: parse_sizes("strides")?,
        dilations: parse_sizes("dilations")?,
    })
}

/// Reads the window of a convolution. `kernel_shape` defaults to the spatial dimensions of `weights`.
pub(super) fn parse_conv_window(op: &OpContext<'_>, weights: Value<'_>) -> Result<Window> {
    let get_weight_dims = || weights.shape().iter().skip(2).map(|dim| op.graph.specialize_size(dim)).collect();
    parse_window(op, &op.get_ints("kernel_shape")?.map_or_else(get_weight_dims, Ok)?)
}

/// Reads `pads`: the padding before each of `rank` axes, followed by the padding after each.
pub(super) fn parse_pads(op: &OpContext<'_>, rank: usize) -> Result<Vec<i64>> {
    let pads = op.get_ints("pads")?.unwrap_or(vec![0; 2 * rank]);
    let is_valid = pads.len() == 2 * rank && pads.iter().all(|pad| (0..SymInt::MAX_DIM).contains(pad));
    ensure!(is_valid, InvalidArgument, "pads must be {} non-negative integers, got {pads:?}", 2 * rank);
    Ok(pads)
}

pub(super) fn parse_auto_pad(op: &OpContext<'_>) -> Result<&'static str> {
    op.get_enum("auto_pad", &["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", ""])
}

/// Returns the part of `total_padding` that goes before an axis. `SAME_UPPER` puts an odd element at the end.
pub(super) fn get_leading_padding(total_padding: &SymInt, auto_pad: &str) -> SymInt {
    if auto_pad == "SAME_UPPER" { total_padding.div_floor(2) } else { total_padding.div_ceil(2) }
}

/// Returns the number of input elements that the dilated kernel spans along `axis`.
pub(super) fn get_dilated_kernel_size(window: &Window, axis: usize) -> i64 {
    (window.kernel[axis] as i64 - 1) * window.dilations[axis] as i64 + 1
}

/// Fails unless `x` has a batch axis, a channel axis, and one axis for each of the kernel's.
pub(super) fn check_input_rank(x: Value<'_>, window: &Window) -> Result<()> {
    let expected = window.kernel.len() + 2;
    let actual = x.rank();
    ensure!(
        actual == expected,
        ShapeMismatch,
        "a {:?} kernel requires an input with {expected} axes, got {actual}",
        window.kernel
    );
    Ok(())
}

impl WindowGeometry {
    /// Reads `pads` and `auto_pad` for `x: [N, C, spatial...]`. With `ceil_mode`, the last window may extend past the
    /// padding.
    pub fn new(op: &OpContext<'_>, x: Value<'_>, window: Window, ceil_mode: bool) -> Result<Self> {
        let rank = window.kernel.len();
        let pads = parse_pads(op, rank)?;
        let auto_pad = parse_auto_pad(op)?;
        check_input_rank(x, &window)?;
        let mut geometry = WindowGeometry { window, pads_before: vec![], pads_after: vec![], output_size: vec![] };
        for (axis, input_size) in x.shape()[2..].iter().enumerate() {
            let stride = geometry.window.strides[axis] as i64;
            let kernel_size = get_dilated_kernel_size(&geometry.window, axis);
            let (before, after, output_size) = if auto_pad.starts_with("SAME") {
                let output_size = input_size.div_ceil(stride);
                let total_padding = ((&output_size - 1) * stride + kernel_size - input_size).maximum(0);
                let before = get_leading_padding(&total_padding, auto_pad);
                (before.clone(), total_padding - before, output_size)
            } else {
                let [before, after] = if auto_pad == "VALID" { [0, 0] } else { [pads[axis], pads[rank + axis]] };
                let max_start = input_size + before + after - kernel_size;
                let output_size = match ceil_mode && auto_pad != "VALID" {
                    // No window may start in the trailing padding.
                    true => (max_start.div_ceil(stride) + 1).minimum((input_size + before).div_ceil(stride)),
                    false => max_start.div_floor(stride) + 1,
                };
                (before.into(), after.into(), output_size)
            };
            op.graph.require(output_size.less(0).not(), AXIS_TOO_SHORT, &[input_size])?;
            geometry.pads_before.push(before);
            geometry.pads_after.push(after);
            geometry.output_size.push(output_size);
        }
        Ok(geometry)
    }

    /// The geometry of a convolution, whose output, unlike a pool's, must not have an empty spatial axis.
    pub fn for_conv(op: &OpContext<'_>, x: Value<'_>, weights: Value<'_>) -> Result<Self> {
        let geometry = Self::new(op, x, parse_conv_window(op, weights)?, false)?;
        for (output_size, input_size) in geometry.output_size.iter().zip(&x.shape()[2..]) {
            op.graph.require(SymInt::from(0).less(output_size), AXIS_TOO_SHORT, &[input_size])?;
        }
        Ok(geometry)
    }

    /// Whether the convolution and pooling kernels support this window for `dtype`. Otherwise use
    /// [`Self::gather_patches`].
    pub fn has_kernel_for(&self, dtype: DType) -> bool {
        self.output_size.len() <= 3 && (dtype.bits() < 32 || dtype == DType::F32)
    }

    /// Returns the coordinates along `axis` of the padded input, shaped to broadcast against `[output..., kernel...]`.
    pub fn compute_coordinates<'g>(&self, graph: &'g Builder, axis: usize) -> Result<Value<'g>> {
        let Window { kernel, strides, dilations } = &self.window;
        let rank = self.output_size.len();
        let starts =
            graph.iota(&self.output_size[axis])?.mul(strides[axis] as i64)?.expand_rank(2 * rank - axis, true)?;
        starts.add(graph.iota(kernel[axis] as i64)?.mul(dilations[axis] as i64)?.expand_rank(rank - axis, true)?)
    }

    /// Performs im2col on `image: [N, spatial..., C]` padded with `pad_value`, and returns `[N, output..., kernel_area,
    /// C]`.
    pub fn gather_patches<'g>(&self, mut image: Value<'g>, pad_value: Value<'g>) -> Result<Value<'g>> {
        let Window { kernel, strides, .. } = &self.window;
        let rank = self.output_size.len();
        let mut indices = Vec::new();
        for (axis, &stride) in strides.iter().enumerate() {
            let required_size =
                (&self.output_size[axis] - 1) * stride as i64 + get_dilated_kernel_size(&self.window, axis);
            let pad_after = (required_size - &self.pads_before[axis] - image.dim(axis as i64 + 1)?).maximum(0);
            image = image.pad(axis as i64 + 1, &self.pads_before[axis], pad_after, pad_value)?;
            indices.push(self.compute_coordinates(image.builder(), axis)?.unsqueeze(-1)?);
        }
        if kernel.iter().chain(strides).all(|&size| size == 1) {
            return image.unsqueeze(-2);
        }
        let kernel_shape: Vec<SymInt> = kernel.iter().map(|&size| (size as i64).into()).collect();
        let shape = [&[image.dim(0)?][..], &self.output_size, &kernel_shape, &[image.dim(-1)?]].concat();
        let data_axes = [vec![Some(0)], vec![None; 2 * rank], vec![Some(rank + 1)]].concat();
        let patches = image.gather(Indexing { data_axes, indexed_axes: (1..=rank).collect() }, &indices, &shape)?;
        patches.flatten(rank + 1..2 * rank + 1)
    }
}

/// Convolves `patches: [N, output..., kernel_area, C]` with `filters: [O, kernel..., C / group_count]`, through one
/// call of `matmul` whose batch axis is the group.
pub(super) fn convolve_patches<'g>(
    patches: Value<'g>,
    filters: Value<'g>,
    group_count: i64,
    matmul: &dyn Fn(Value<'g>, Value<'g>) -> Result<Value<'g>>,
) -> Result<Value<'g>> {
    let kernel_axis = patches.axis(-2)?;
    let lhs = patches.flatten(0..kernel_axis)?.split_axis(-1, group_count)?.permute(&[2, 0, 1, 3])?.flatten(2..4)?;
    let rhs = filters.flatten(1..filters.rank())?.split_axis(0, group_count)?.transpose()?;
    matmul(lhs, rhs)?.move_axis(0, 1)?.reshape(&[&patches.shape()[..kernel_axis], &[filters.dim(0)?]].concat())
}
