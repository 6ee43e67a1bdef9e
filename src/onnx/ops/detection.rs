//! Operators on the boxes of object detectors. Their control flow depends on the boxes, so they are host kernels.

use super::context::OpContext;
use super::operator::{Operator, define_op};
use crate::graph::{FakeTensor, HostTensor, SymInt, Value};
use crate::sorting::sort_by;
use crate::tensor::DType;
use crate::{Result, ensure, error};

const ROI_LIMITS: &str = "float64 is not supported.";

pub(super) const OPERATORS: &[Operator] = &[
    define_op("NonMaxSuppression", lower_non_max_suppression),
    define_op("RoiAlign", lower_roi_align).with_limits(ROI_LIMITS),
    define_op("MaxRoiPool", lower_max_roi_pool).with_limits(ROI_LIMITS),
];

/// The maximum number of samples along one axis of one bin.
const MAX_SAMPLES: u32 = 4096;

/// The two minimum coordinates, followed by the two maximum ones.
type Corners = [f32; 4];

fn lower_non_max_suppression<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let scores = op.input(1)?;
    let is_center_format = op.get_bool_or("center_point_box", false)?;
    let [batch_size, class_count, box_count] = scores.dims()?;
    let boxes = op.input(0)?.reshape(&[batch_size.clone(), box_count.clone(), 4.into()])?;
    let max_per_class = op.optional_input(2).map_or(Ok(0.into()), |max| max.read_size())?.minimum(box_count).maximum(0);
    let get_threshold = |index: usize, default: f64| match op.optional_input(index) {
        Some(threshold) => threshold.cast(DType::F32)?.reshape(&[]),
        None => op.graph.full(&[], default, DType::F32),
    };
    let iou_threshold = get_threshold(3, 0.0)?;
    let score_threshold = get_threshold(4, f64::NEG_INFINITY)?;
    let inputs = [boxes.cast(DType::F32)?, scores.cast(DType::F32)?, iou_threshold, score_threshold];
    let ty = FakeTensor::new(DType::I64, [batch_size * class_count * max_per_class + 1, 3.into()]);
    let rows = op.graph.add_host_kernel(&inputs, ty, move |inputs, output| {
        select_boxes(inputs, is_center_format, bytemuck::cast_slice_mut(output));
        Ok(())
    })?;
    rows.narrow(0, 1, rows.select_index(0, 0)?.select_index(0, 0)?.read_dim_size()?)
}

fn compute_area([min_a, min_b, max_a, max_b]: Corners) -> f32 {
    (max_a - min_a).max(0.0) * (max_b - min_b).max(0.0)
}

fn exceeds_iou(lhs: Corners, rhs: Corners, iou_threshold: f32) -> bool {
    let intersection = compute_area([lhs[0].max(rhs[0]), lhs[1].max(rhs[1]), lhs[2].min(rhs[2]), lhs[3].min(rhs[3])]);
    intersection > 0.0 && intersection / (compute_area(lhs) + compute_area(rhs) - intersection) > iou_threshold
}

/// Writes the number of selected boxes to the first of `rows`, and then `[batch index, class, box index]` for each.
fn select_boxes(inputs: &[HostTensor<'_>], is_center_format: bool, rows: &mut [[i64; 3]]) {
    let &[batch_size, class_count, box_count] = inputs[1].shape else { unreachable!("scores have three axes") };
    let [iou_threshold, score_threshold] = [2, 3].map(|index| inputs[index].elements::<f32>()[0]);
    let get_corners = |index: usize| match inputs[0].elements::<[f32; 4]>()[index] {
        [x, y, width, height] if is_center_format => {
            [x - width / 2.0, y - height / 2.0, x + width / 2.0, y + height / 2.0]
        }
        [y1, x1, y2, x2] => [y1.min(y2), x1.min(x2), y1.max(y2), x1.max(x2)],
    };
    let max_per_class = (rows.len() - 1) / batch_size.saturating_mul(class_count).max(1);
    let mut selected_count = 0;
    for (row_index, scores) in inputs[1].elements::<f32>().chunks(box_count.max(1)).enumerate() {
        let batch_index = row_index / class_count;
        let class = row_index % class_count;
        let mut candidates: Vec<usize> = (0..box_count).filter(|&index| scores[index] > score_threshold).collect();
        sort_by(&mut candidates, |&a, &b| scores[b].total_cmp(&scores[a]));
        let mut selected = Vec::new();
        for box_index in candidates {
            let corners = get_corners(batch_index * box_count + box_index);
            if selected.len() < max_per_class
                && !selected.iter().any(|&other| exceeds_iou(corners, other, iou_threshold))
            {
                selected.push(corners);
                selected_count += 1;
                rows[selected_count] = [batch_index, class, box_index].map(|index| index as i64);
            }
        }
    }
    rows[0] = [selected_count as i64; 3];
}

/// One channels-last image.
#[derive(Clone, Copy)]
struct Image<'a> {
    elements: &'a [f32],
    /// The height and the width.
    size: [usize; 2],
    channel_count: usize,
}

impl<'a> Image<'a> {
    fn get_pixel(self, y: usize, x: usize) -> &'a [f32] {
        &self.elements[(y * self.size[1] + x) * self.channel_count..][..self.channel_count]
    }
}

/// Pools each of `rois` to `output_size`, by calling `compute_bin(image, [top, left, bottom, right], [row, column],
/// output)` for each bin. The region is scaled by `spatial_scale`, and `output` has one element per channel.
fn pool_rois<'g>(
    op: &OpContext<'g>,
    rois: Value<'g>,
    batch_indices: Value<'g>,
    output_size: [i64; 2],
    compute_bin: impl Fn(Image<'_>, Corners, [f32; 2], &mut [f32]) -> Result<()> + Send + Sync + 'static,
) -> Result<Value<'g>> {
    let x = op.input(0)?;
    let roi_count = rois.dim(0)?;
    ensure!(x.dtype() != DType::F64, UnsupportedOperator, "input X must be at most float32, got float64");
    let [_, channel_count, height, width] = x.dims()?;
    let message = "the height and width of input X must be positive, got {} and {}";
    op.graph.require(SymInt::from(0).less(&height * &width), message, &[&height, &width])?;
    let rois =
        rois.cast(DType::F32)?.mul(op.get_float_or("spatial_scale", 1.0)?)?.reshape(&[roi_count.clone(), 4.into()])?;
    let batch_indices = batch_indices.cast(DType::I64)?.reshape(std::slice::from_ref(&roi_count))?;
    let ty = FakeTensor::new(DType::F32, [roi_count, output_size[0].into(), output_size[1].into(), channel_count]);
    let inputs = [x.cast(DType::F32)?.move_axis(1, -1)?, rois, batch_indices];
    let pooled = op.graph.add_host_kernel(&inputs, ty, move |inputs, output| {
        let &[batch_size, height, width, channel_count] = inputs[0].shape else {
            unreachable!("images have four axes")
        };
        let [row_count, column_count] = output_size.map(|size| size as usize);
        for (bin_index, bin) in bytemuck::cast_slice_mut::<u8, f32>(output).chunks_mut(channel_count).enumerate() {
            let roi_index = bin_index / column_count / row_count;
            let batch_index = inputs[2].elements::<i64>()[roi_index];
            ensure!(
                (0..batch_size as i64).contains(&batch_index),
                InvalidArgument,
                "region {roi_index} has batch index {batch_index}, which is out of range for a batch of {batch_size}"
            );
            let elements = &inputs[0].elements()[batch_index as usize * height * width * channel_count..];
            let image = Image { elements, size: [height, width], channel_count };
            let [left, top, right, bottom] = inputs[1].elements::<[f32; 4]>()[roi_index];
            let bin_position =
                [bin_index / column_count % row_count, bin_index % column_count].map(|index| index as f32);
            compute_bin(image, [top, left, bottom, right], bin_position, bin)?;
        }
        Ok(())
    })?;
    pooled.cast(x.dtype())?.move_axis(-1, 1)
}

/// Returns the index and weight of the two pixels around `coordinate`. The weights are 0 if it is over a pixel out of
/// range.
fn get_linear_taps(coordinate: f32, size: usize) -> [(usize, f32); 2] {
    if !(-1.0..=size as f32).contains(&coordinate) {
        return [(0, 0.0); 2];
    }
    let last = size - 1;
    let clamped = coordinate.clamp(0.0, last as f32);
    [((clamped as usize).min(last), 1.0 - clamped.fract()), ((clamped as usize + 1).min(last), clamped.fract())]
}

fn lower_roi_align<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let modes = if op.opset < 16 { &["output_half_pixel"][..] } else { &["half_pixel", "output_half_pixel"] };
    let is_half_pixel = op.get_enum("coordinate_transformation_mode", modes)? == "half_pixel";
    let is_average = op.get_enum("mode", &["avg", "max"])? == "avg";
    let sampling_ratio = op.get_int_or("sampling_ratio", 0)?;
    let output_size = [op.get_int_or("output_height", 1)?, op.get_int_or("output_width", 1)?];
    pool_rois(op, op.input(1)?, op.input(2)?, output_size, move |image, roi, bin_position, bin| {
        let get_sample_taps = |axis: usize| {
            let length = roi[axis + 2] - roi[axis];
            let start = if is_half_pixel { roi[axis] - 0.5 } else { roi[axis] };
            let bin_size = if is_half_pixel { length } else { length.max(1.0) } / output_size[axis] as f32;
            let sample_count = if sampling_ratio > 0 { sampling_ratio as f32 } else { bin_size.ceil() };
            ensure!(
                sample_count as u32 <= MAX_SAMPLES,
                LimitExceeded,
                "a bin requires {sample_count} samples per axis; the limit is {MAX_SAMPLES}"
            );
            let get_coordinate = move |index: u32| {
                start + bin_position[axis] * bin_size + (index as f32 + 0.5) * bin_size / sample_count
            };
            Ok((0..sample_count as u32).map(move |index| get_linear_taps(get_coordinate(index), image.size[axis])))
        };
        let row_taps = get_sample_taps(0)?;
        let column_taps = get_sample_taps(1)?;
        let sample_count = row_taps.len() * column_taps.len();
        bin.fill(if is_average || sample_count == 0 { 0.0 } else { f32::NEG_INFINITY });
        for (y, row_weight) in row_taps.flatten() {
            for (x, column_weight) in column_taps.clone().flatten() {
                let weight = row_weight * column_weight;
                let channels = bin.iter_mut().zip(image.get_pixel(y, x));
                if is_average {
                    let weight = weight / sample_count as f32;
                    channels.for_each(|(sum, value)| *sum += weight * value);
                } else {
                    channels.for_each(|(max, value)| *max = max.max(weight * value));
                }
            }
        }
        Ok(())
    })
}

fn lower_max_roi_pool<'g>(op: &OpContext<'g>) -> Result<Value<'g>> {
    let rois = op.input(1)?;
    let output_size: [i64; 2] = (op.get_required("pooled_shape", OpContext::get_ints)?.try_into())
        .map_err(|shape| error!(InvalidArgument, "pooled_shape must have 2 elements, got {shape:?}"))?;
    pool_rois(op, rois.narrow(1, 1, 4)?, rois.select_index(1, 0)?, output_size, move |image, roi, bin_position, bin| {
        let [rows, columns] = [0, 1].map(|axis| {
            let start = roi[axis].round();
            let bin_size = (roi[axis + 2].round() - start + 1.0).max(1.0) / output_size[axis] as f32;
            let clamp_offset = |offset: f32| ((start + offset) as usize).min(image.size[axis]);
            clamp_offset((bin_position[axis] * bin_size).floor())
                ..clamp_offset(((bin_position[axis] + 1.0) * bin_size).ceil())
        });
        bin.fill(if rows.is_empty() || columns.is_empty() { 0.0 } else { f32::NEG_INFINITY });
        for pixel in rows.flat_map(|y| columns.clone().map(move |x| image.get_pixel(y, x))) {
            bin.iter_mut().zip(pixel).for_each(|(max, &value)| *max = max.max(value));
        }
        Ok(())
    })
}
