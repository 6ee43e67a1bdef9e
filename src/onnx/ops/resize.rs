//! Separable resizing. A host kernel computes the source coordinates, so that every device rounds them identically.

use super::context::OpContext;
use super::operator::{Operator, define_op};
use super::quantization::cast_saturating;
use crate::graph::{FakeTensor, IntoValue, Reduction, SymInt, Value};
use crate::sorting::sort_by_key;
use crate::tensor::DType;
use crate::{Result, bail, ensure};

pub(super) const OPERATORS: &[Operator] = &[define_op("Resize", lower_resize), define_op("Upsample", lower_resize)];

const TRANSFORMATION_MODES: &[&str] = &[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
];
const NEAREST_MODES: &[&str] = &["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"];
/// The rounding before opset 11: down when an axis is enlarged, and up when it is reduced.
const LEGACY_NEAREST_MODE: &str = "legacy";

/// The resizing of one axis.
struct AxisResize<'g> {
    axis: i64,
    output_size: SymInt,
    /// A float32 scalar. 0 selects `output_size` divided by the input size.
    scale: Value<'g>,
    /// The start and end of the region of interest, as float32 fractions of the axis.
    roi: [Value<'g>; 2],
}

/// The attributes that apply to every axis.
#[derive(Clone, Copy)]
struct ResizeOptions {
    mode: &'static str,
    transformation_mode: &'static str,
    nearest_mode: &'static str,
    antialias: bool,
    exclude_outside: bool,
    cubic_coefficient: f64,
}

/// Returns the Keys cubic kernel with the coefficient `a` at the non-negative `distance`.
pub(super) fn compute_cubic_weight(distance: Value<'_>, a: f64) -> Result<Value<'_>> {
    let d = distance.min(2)?;
    let inner = d.mul(a + 2.0)?.sub(a + 3.0)?.mul(d)?.mul(d)?.add(1)?;
    d.less_or_equal(1)?.select(inner, d.sub(1)?.mul(d.sub(2)?)?.mul(d.sub(2)?)?.mul(a)?)
}

fn lower_resize<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let x = op.input(0)?;
    let options = ResizeOptions::from_attributes(op)?;
    let is_nearest = options.mode == "nearest";
    let has_roi = options.transformation_mode == "tf_crop_and_resize";
    let extrapolation_value = op.get_float_or("extrapolation_value", 0.0)?;
    let compute_dtype = if x.dtype().bits() > 16 && x.dtype() != DType::F32 { DType::F64 } else { DType::F32 };
    let mut result = if is_nearest { x } else { x.cast(compute_dtype)? };
    let mut resizes = parse_axis_resizes(op, has_roi)?;
    // A gather along an inner axis copies the shortest contiguous ranges, so it goes first, before they multiply.
    sort_by_key(&mut resizes, |resize| -resize.axis);
    let mut in_range_masks = Vec::new();
    for resize in &resizes {
        let input_size = x.dim(resize.axis)?;
        let is_uncropped = !has_roi || resize.roi.map(|bound| bound.as_literal()) == [Some(0.0), Some(1.0)];
        if resize.output_size == input_size && is_uncropped && matches!(resize.scale.as_literal(), Some(0.0 | 1.0)) {
            continue;
        }
        result = match is_nearest {
            true => result.take(resize.axis, options.build_source_coordinates(resize, &input_size, DType::I32)?)?,
            false => options.interpolate_axis(result, resize)?,
        };
        if has_roi {
            let coordinates = options.build_source_coordinates(resize, &input_size, DType::F32)?;
            let coordinates = coordinates.expand_rank(x.rank() - resize.axis as usize, true)?;
            in_range_masks.push(coordinates.greater_or_equal(0)?.and(coordinates.less_or_equal(input_size - 1)?)?);
        }
    }
    result = in_range_masks.into_iter().try_fold(result, |result, mask| mask.select(result, extrapolation_value))?;
    if x.is_float() || is_nearest { result.cast(x.dtype()) } else { cast_saturating(result.round()?, x.dtype()) }
}

fn parse_axis_resizes<'g>(op: &OpContext<'g>, has_roi: bool) -> Result<Vec<AxisResize<'g>>> {
    let x = op.input(0)?;
    let axes = op.get_ints("axes")?.unwrap_or_else(|| (0..x.rank() as i64).collect());
    let axes: Vec<i64> = axes.into_iter().map(|axis| Ok(x.axis(axis)? as i64)).collect::<Result<_>>()?;
    let axis_count = axes.len() as i64;
    let input_sizes: Vec<SymInt> = axes.iter().map(|&axis| x.dim(axis)).collect::<Result<_>>()?;
    // In opsets 11 and 12, an unused input is an empty tensor.
    let get_nonempty_input =
        |index: usize| op.optional_input(index).filter(|input| !input.ty().numel().equals_constant(0));
    let scales_attribute =
        op.get_floats("scales")?.map(|scales| op.graph.add_vector(DType::F32, &scales)).transpose()?;
    let policy = op.get_enum("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])?;
    let create_scalar = |value: f64| value.into_value(op.graph, DType::F32);
    let mut sizes_and_scales = Vec::new();
    if let Some(sizes) = get_nonempty_input(3) {
        let sizes = sizes.read_bounded_sizes((0, SymInt::MAX_DIM))?;
        ensure!(
            sizes.len() == axes.len(),
            InvalidArgument,
            "input \"sizes\" must have {axis_count} elements, got {}",
            sizes.len()
        );
        let ratios =
            op.graph.add_sizes(&sizes)?.cast(DType::F32)?.div(op.graph.add_sizes(&input_sizes)?.cast(DType::F32)?)?;
        let uniform_scale =
            ratios.reduce(if policy == "not_larger" { Reduction::Min } else { Reduction::Max }, &[0])?;
        for (size, input_size) in sizes.into_iter().zip(&input_sizes) {
            sizes_and_scales.push(match policy {
                "stretch" => (size, create_scalar(0.0)?),
                _ => (uniform_scale.mul(input_size)?.add(0.5)?.read_dim_size()?, uniform_scale.reshape(&[])?),
            });
        }
    } else if let Some(scales) = scales_attribute.or(get_nonempty_input(if op.opset < 11 { 1 } else { 2 })) {
        op.graph.require_equal(&axis_count.into(), &scales.ty().numel(), "\"scales\" must have {} elements, got {}")?;
        for (index, input_size) in (0..).zip(&input_sizes) {
            let mut scale = scales.get_element(index)?.cast(DType::F32)?;
            if scale.is_constant() {
                scale = create_scalar(scale.specialize_float()?)?;
            }
            sizes_and_scales.push((compute_scaled_size(input_size, scale)?, scale));
        }
    } else {
        bail!(InvalidArgument, "expected the input \"scales\" or \"sizes\", got neither");
    }
    let roi = get_nonempty_input(1).filter(|_| has_roi);
    let get_roi_bound =
        |index: i64, default: f64| roi.map_or(create_scalar(default), |roi| roi.get_element(index)?.cast(DType::F32));
    let create_resize = |((index, axis), (output_size, scale))| {
        Ok(AxisResize {
            axis,
            output_size,
            scale,
            roi: [get_roi_bound(index, 0.0)?, get_roi_bound(axis_count + index, 1.0)?],
        })
    };
    (0..).zip(axes).zip(sizes_and_scales).map(create_resize).collect()
}

/// Returns `floor(input_size * scale)`. For a constant multiple of 1/64 it stays a symbolic expression of `input_size`.
fn compute_scaled_size(input_size: &SymInt, scale: Value<'_>) -> Result<SymInt> {
    const DENOMINATOR: i64 = 64;
    let Some(constant) = scale.as_literal() else { return scale.mul(input_size)?.read_dim_size() };
    let is_positive = constant > 0.0;
    ensure!(is_positive, InvalidArgument, "each of \"scales\" must be positive, got {constant}");
    let numerator = constant * DENOMINATOR as f64;
    if numerator.fract() != 0.0 || numerator >= 1e6 {
        return scale.mul(input_size)?.read_dim_size();
    }
    let common_factor = 1 << (numerator as i64).trailing_zeros().min(DENOMINATOR.ilog2());
    Ok((input_size * (numerator as i64 / common_factor)).div_floor(DENOMINATOR / common_factor))
}

impl ResizeOptions {
    fn from_attributes(op: &OpContext<'_>) -> Result<Self> {
        let is_legacy = op.opset < 11;
        let transformation_modes = if is_legacy { &["asymmetric"] } else { TRANSFORMATION_MODES };
        Ok(ResizeOptions {
            mode: op.get_enum("mode", &["nearest", "linear", "cubic", "bilinear"])?,
            transformation_mode: op.get_enum("coordinate_transformation_mode", transformation_modes)?,
            nearest_mode: op
                .get_enum("nearest_mode", if is_legacy { &[LEGACY_NEAREST_MODE] } else { NEAREST_MODES })?,
            antialias: op.get_bool_or("antialias", false)?,
            exclude_outside: op.get_bool_or("exclude_outside", false)?,
            cubic_coefficient: op.get_float_or("cubic_coeff_a", -0.75)?,
        })
    }

    /// Returns the source coordinate of each output index: unrounded if `dtype` is float32, and the nearest index if
    /// int32.
    fn build_source_coordinates<'g>(
        self,
        resize: &AxisResize<'g>,
        input_size: &SymInt,
        dtype: DType,
    ) -> Result<Value<'g>> {
        let graph = resize.scale.builder();
        let inputs = [graph.add_sizes(std::slice::from_ref(input_size))?, resize.scale, resize.roi[0], resize.roi[1]];
        graph.add_host_kernel(&inputs, FakeTensor::new(dtype, [resize.output_size.clone()]), move |inputs, output| {
            let input_size = inputs[0].elements::<i64>()[0] as f32;
            let output_size = (output.len() / 4) as f32;
            let last = input_size - 1.0;
            let [scale, roi_start, roi_end] = [1, 2, 3].map(|index| inputs[index].elements::<f32>()[0]);
            let scale = if scale == 0.0 { output_size / input_size } else { scale };
            for (index, bytes) in output.chunks_exact_mut(4).enumerate() {
                let x = index as f32;
                let coordinate = match self.transformation_mode {
                    "asymmetric" => x / scale,
                    "tf_half_pixel_for_nn" => (x + 0.5) / scale,
                    "align_corners" | "pytorch_half_pixel" if output_size == 1.0 => 0.0,
                    "align_corners" => x * last / (output_size - 1.0),
                    "tf_crop_and_resize" if output_size == 1.0 => 0.5 * (roi_start + roi_end) * last,
                    "tf_crop_and_resize" => roi_start * last + x * (roi_end - roi_start) * last / (output_size - 1.0),
                    "half_pixel_symmetric" => {
                        input_size / 2.0 * (1.0 - output_size / (scale * input_size)) + (x + 0.5) / scale - 0.5
                    }
                    _ => (x + 0.5) / scale - 0.5,
                };
                let rounded = match self.nearest_mode {
                    "round_prefer_floor" => (coordinate - 0.5).ceil(),
                    "round_prefer_ceil" => (coordinate + 0.5).floor(),
                    "ceil" => coordinate.ceil(),
                    LEGACY_NEAREST_MODE if scale < 1.0 => coordinate.ceil(),
                    _ => coordinate.floor(),
                };
                let nearest = rounded.min(last).max(0.0) as i32;
                bytes.copy_from_slice(&if dtype == DType::I32 {
                    nearest.to_le_bytes()
                } else {
                    coordinate.to_le_bytes()
                });
            }
            Ok(())
        })
    }

    /// Resizes one axis of `x` with the linear or the cubic filter.
    fn interpolate_axis<'g>(self, x: Value<'g>, resize: &AxisResize<'g>) -> Result<Value<'g>> {
        let graph = x.builder();
        let axis = resize.axis;
        let input_size = x.dim(axis)?;
        // Resizing the source of a permutation preserves its memory layout.
        if let Some((source, permutation)) = x.match_permute() {
            let axis = permutation[axis as usize] as i64;
            let source_resize = AxisResize { axis, output_size: resize.output_size.clone(), ..*resize };
            return self.interpolate_axis(source, &source_resize)?.permute(&permutation);
        }
        let is_cubic = self.mode == "cubic";
        let mut radius = SymInt::from(if is_cubic { 2 } else { 1 });
        if self.antialias {
            // This is at least `radius / scale`, allowing for the rounding of `output_size`.
            radius = (&radius * &input_size * 2).div_ceil((&resize.output_size * 2 - 1).maximum(1)).maximum(radius);
        }
        let coordinates = self.build_source_coordinates(resize, &input_size, DType::F32)?.unsqueeze(1)?;
        // `not` is `1 - radius`, so the offsets run from `1 - radius` to `radius`.
        let taps = coordinates.floor()?.add(graph.iota(&radius * 2)?.add(radius.not())?.cast(DType::F32)?)?;
        let mut distances = taps.sub(coordinates)?.abs()?;
        if self.antialias {
            let size_ratio = graph.full(&[], &resize.output_size, DType::F32)?.div(&input_size)?;
            distances = distances.mul(resize.scale.equal(0)?.select(size_ratio, resize.scale)?.min(1)?)?;
        }
        let mut weights = if is_cubic {
            compute_cubic_weight(distances, self.cubic_coefficient)?
        } else {
            distances.sub_from(1)?.max(0)?
        };
        let clamped_taps = taps.clamp(0, input_size - 1)?;
        if self.exclude_outside {
            weights = clamped_taps.equal(taps)?.select(weights, 0)?;
        }
        if self.exclude_outside || self.antialias {
            weights = weights.div(weights.sum(&[1])?)?;
        }
        let indices = clamped_taps.cast(DType::I32)?;
        let weights = weights.cast(x.dtype())?;
        let trailing_rank = x.rank() - axis as usize;
        let Some(radius @ 1..=2) = radius.as_constant() else {
            let terms = x.take(axis, indices)?.mul(weights.expand_rank(trailing_rank + 1, true)?)?;
            return terms.sum(&[axis + 1])?.squeeze(axis + 1);
        };
        // A few taps are added elementwise, which needs no intermediate with a tap axis.
        let compute_term = |tap: i64| {
            x.take(axis, indices.select_index(1, tap)?)?
                .mul(weights.select_index(1, tap)?.expand_rank(trailing_rank, true)?)
        };
        (1..2 * radius).try_fold(compute_term(0)?, |sum, tap| sum.add(compute_term(tap)?))
    }
}
