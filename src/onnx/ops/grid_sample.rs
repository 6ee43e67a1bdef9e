//! Operators that sample an image at computed coordinates.

use super::context::OpContext;
use super::convolution::build_conv_output;
use super::layout::reflect_coordinates;
use super::operator::{Operator, define_op};
use super::resize::compute_cubic_weight;
use super::window::{WindowGeometry, convolve_patches};
use crate::graph::{Indexing, SymInt, Value};
use crate::tensor::DType;
use crate::{Result, ensure};

const SAMPLER_LIMITS: &str = "At most three spatial axes.";

pub(super) const OPERATORS: &[Operator] = &[
    define_op("GridSample", lower_grid_sample).with_limits(SAMPLER_LIMITS),
    define_op("GridSample", lower_grid_sample).in_microsoft_domain(),
    define_op("AffineGrid", lower_affine_grid),
    define_op("DeformConv", lower_deform_conv).with_limits(SAMPLER_LIMITS),
];

/// The interpolation between pixels, and the padding outside the image.
#[derive(Clone, Copy)]
struct Sampler {
    mode: &'static str,
    padding_mode: &'static str,
    /// Whether the image ends at the centers of its outermost pixels, rather than at their outer edges.
    align_corners: bool,
}

impl Sampler {
    /// Reflects or clamps `coordinates` into an axis of `size`.
    fn map_into_range<'g>(self, mut coordinates: Value<'g>, size: &SymInt) -> Result<Value<'g>> {
        if self.padding_mode == "reflection" {
            let margin = if self.align_corners { 0.0 } else { 0.5 };
            let max = if self.align_corners { size - 1 } else { size.clone() };
            coordinates = reflect_coordinates(coordinates.add(margin)?, max)?.sub(margin)?;
        }
        coordinates.clamp(0, size - 1)
    }

    /// Returns `[int32 index, weight]` for each filter tap of `coordinates` along an axis of `size`.
    fn compute_taps<'g>(self, coordinates: Value<'g>, size: &SymInt) -> Result<Vec<[Value<'g>; 2]>> {
        let is_nearest = self.mode == "nearest";
        let is_cubic = self.mode.ends_with("cubic");
        let has_zero_padding = self.padding_mode == "zeros";
        let coordinates =
            if has_zero_padding || is_cubic { coordinates } else { self.map_into_range(coordinates, size)? };
        let compute_tap = |offset: i64| {
            let pixel = if is_nearest { coordinates.round()? } else { coordinates.floor()?.add(offset)? };
            let weight = match self.mode {
                "nearest" => coordinates.builder().full(&[], 1, coordinates.dtype())?,
                _ if is_cubic => compute_cubic_weight(pixel.sub(coordinates)?.abs()?, -0.75)?,
                _ => pixel.sub(coordinates)?.abs()?.sub_from(1)?,
            };
            let mapped = self.map_into_range(pixel, size)?;
            let weight = if has_zero_padding { mapped.equal(pixel)?.select(weight, 0)? } else { weight };
            // The float clamp propagates NaN, so the integer is clamped again.
            Ok([mapped.cast(DType::I32)?.clamp(0, size - 1)?, weight])
        };
        let offsets = match (is_nearest, is_cubic) {
            (true, _) => 0..1,
            (_, true) => -1..3,
            _ => 0..2,
        };
        offsets.map(compute_tap).collect()
    }

    /// Samples `image: [N, spatial..., C]` at `coordinates`, which has one `[N, output...]` tensor per spatial axis.
    /// Returns `[N, output..., C]`.
    fn sample_image<'g>(self, image: Value<'g>, coordinates: &[Value<'g>]) -> Result<Value<'g>> {
        let rank = coordinates.len();
        ensure!((1..=3).contains(&rank), UnsupportedOperator, "expected 1 to 3 spatial axes, got {rank}");
        let shape = [&coordinates[0].shape()[..], &[image.dim(-1)?]].concat();
        let data_axes = [vec![Some(0)], vec![None; shape.len().saturating_sub(2)], vec![Some(rank + 1)]].concat();
        let indexing = Indexing { data_axes, indexed_axes: (1..=rank).collect() };
        // The indices and the weight of each combination of taps on the axes so far.
        let mut neighbors = vec![(Vec::new(), image.builder().full(&[], 1, image.dtype())?)];
        for (axis, axis_coordinates) in (1..).zip(coordinates) {
            let taps = self.compute_taps(axis_coordinates.unsqueeze(-1)?, &image.dim(axis)?)?;
            let combinations = neighbors.iter().flat_map(|neighbor| taps.iter().map(move |tap| (neighbor, tap)));
            let extended = combinations.map(|((indices, weight), &[index, tap_weight])| {
                Ok(([&indices[..], &[index]].concat(), tap_weight.cast(image.dtype())?.mul(*weight)?))
            });
            neighbors = extended.collect::<Result<_>>()?;
        }
        let mut terms =
            neighbors.iter().map(|(indices, weight)| image.gather(indexing.clone(), indices, &shape)?.mul(*weight));
        let first = terms.next().expect("every axis has a tap")?;
        terms.try_fold(first, |sum, term| sum.add(term?))
    }
}

fn lower_grid_sample<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let sampler = Sampler {
        mode: op.get_enum("mode", &["linear", "nearest", "cubic", "bilinear", "bicubic"])?,
        padding_mode: op.get_enum("padding_mode", &["zeros", "border", "reflection"])?,
        align_corners: op.get_bool_or("align_corners", false)?,
    };
    let x = op.input(0)?;
    let grid = op.input(1)?.upcast_to_f32()?;
    let rank = x.rank() as i64 - 2;
    ensure!(grid.rank() == x.rank(), ShapeMismatch, "input \"grid\" must have {} axes, got {}", x.rank(), grid.rank());
    op.graph.require_equal(&rank.into(), &grid.dim(-1)?, "the last dimension of input \"grid\" must be {}, got {}")?;
    // The grid's coordinates are in [-1, 1], with the innermost axis first.
    let denormalize_axis = |axis: i64| {
        let shifted = grid.select_index(-1, rank - 1 - axis)?.add(1)?;
        let size = x.dim(2 + axis)?;
        if sampler.align_corners { shifted.mul(0.5)?.mul(size - 1) } else { shifted.mul(size)?.sub(1)?.mul(0.5) }
    };
    let coordinates: Vec<_> = (0..rank).map(denormalize_axis).collect::<Result<_>>()?;
    let image = if x.is_float() { x.upcast_to_f32()? } else { x.cast(DType::F64)? };
    sampler.sample_image(image.move_axis(1, -1)?, &coordinates)?.cast(x.dtype())?.move_axis(-1, 1)
}

fn lower_affine_grid<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let theta = op.input(0)?.upcast_to_f32()?;
    let image_shape = op.input(1)?.read_bounded_sizes((0, SymInt::MAX_DIM))?;
    let [batch_size, row_count, column_count] = theta.dims()?;
    let align_corners = op.get_bool_or("align_corners", false)?;
    let rank = image_shape.len() as i64 - 2;
    ensure!(rank > 0, ShapeMismatch, "input \"size\" must have at least 3 elements, got {}", image_shape.len());
    op.graph.require(
        row_count.equals(rank) * column_count.equals(rank + 1),
        "the matrices of input \"theta\" must be {} by {}, got {} by {}",
        &[&rank.into(), &(rank + 1).into(), &row_count, &column_count],
    )?;
    let column_shape = [vec![batch_size], vec![1.into(); rank as usize], vec![row_count]].concat();
    let get_column = |index: i64| theta.select_index(2, index)?.reshape(&column_shape);
    let mut grid = get_column(rank)?;
    for (index, size) in (0..).zip(image_shape[2..].iter().rev()) {
        let doubled = op.graph.iota(size)?.cast(theta.dtype())?.mul(2)?;
        let shifted = if align_corners { doubled.div((size - 1).maximum(1))? } else { doubled.add(1)?.div(size)? };
        grid = grid.add(shifted.sub(1)?.expand_rank(index as usize + 2, true)?.mul(get_column(index)?)?)?;
    }
    grid.cast(op.input(0)?.dtype())
}

fn lower_deform_conv<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let x = op.input(0)?.upcast_to_f32()?;
    let weights = op.input(1)?.upcast_to_f32()?;
    let geometry = WindowGeometry::for_conv(op, x, weights)?;
    let offset_group_count = op.get_int_or("offset_group", 1)?;
    let rank = geometry.output_size.len();
    let kernel_area = SymInt::product(&weights.shape()[2.min(weights.rank())..]);
    // Each group of channels has separate offsets, so it is sampled as a separate image.
    let move_groups_to_batch = |x: Value<'g>| x.upcast_to_f32()?.split_axis(1, offset_group_count)?.flatten(0..2);
    let offsets = move_groups_to_batch(op.input(2)?)?.split_axis(1, &kernel_area)?.move_axis(1, -1)?;
    let kernel_shape = geometry.window.kernel.iter().map(|&size| SymInt::from(size as i64));
    let grid_shape: Vec<SymInt> = geometry.output_size.iter().cloned().chain(kernel_shape).collect();
    let compute_coordinates = |axis: usize| {
        let undeformed =
            geometry.compute_coordinates(op.graph, axis)?.sub(&geometry.pads_before[axis])?.expand(&grid_shape)?;
        offsets.select_index(1, axis as i64)?.add(undeformed.flatten(rank..2 * rank)?.cast(x.dtype())?)
    };
    let coordinates: Vec<_> = (0..rank).map(compute_coordinates).collect::<Result<_>>()?;
    let sampler = Sampler { mode: "linear", padding_mode: "zeros", align_corners: false };
    let mut patches = sampler.sample_image(move_groups_to_batch(x)?.move_axis(1, -1)?, &coordinates)?;
    if let Some(mask) = op.optional_input(4) {
        patches = patches.mul(move_groups_to_batch(mask)?.move_axis(1, -1)?.unsqueeze(-1)?)?;
    }
    let patches = patches
        .reshape_axes(0..1, &[x.dim(0)?, offset_group_count.into()])?
        .move_axis(1, -2)?
        .flatten(rank + 2..rank + 4)?;
    let group_count = op.get_positive_int_or("group", 1)?;
    let convolved = convolve_patches(patches, weights.move_axis(1, -1)?, group_count, &Value::matmul)?;
    build_conv_output(op, convolved, op.optional_input(3))
}
