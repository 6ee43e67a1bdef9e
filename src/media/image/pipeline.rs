//! Applies a [`Transform`] to a stream of rows: cropping, channel conversion, resizing, orientation, padding and
//! normalization.

use std::ops::Range;

use super::alpha::{composite_on_white, premultiply_alpha, unpremultiply_alpha};
use super::geometry::{AxisGeometry, align_long_axis, compute_geometry};
use super::normalize::{Normalizer, broadcast_to_channels};
use super::options::{Fill, Transform};
use super::orientation::Orientation;
use super::pixels::{Raster, Sample, allocate_capacity, convert_pixels, swap_red_and_blue};
use super::resize::{Filter, ResizePass, ResizePlan, plan_resize, run_passes};
use crate::source::Limits;
use crate::tensor::copy_strided;
use crate::{Result, ensure};

/// A callback that receives a byte offset in the output and the bytes that belong there.
pub type Emit<'a> = &'a mut dyn FnMut(usize, &[u8]);

/// The approximate size of an output strip, chosen to fit in the CPU cache.
const OUTPUT_STRIP_BYTES: usize = 256 << 10;
/// The minimum size of the strips that [`Pipeline::run`] reads.
const INPUT_STRIP_BYTES: usize = 128 << 10;

/// The state of a [`Transform`] of one image.
pub struct Pipeline {
    source: Raster,
    /// The stored rows and columns that the output depends on.
    window: [Range<usize>; 2],
    received_rows: usize,
    /// Scratch for one window row, if the source is composited over white.
    composited_row: Option<Vec<u8>>,
    /// Scratch for one window row, if its channels, sample type or alpha are converted.
    converted_row: Option<Vec<u8>>,
    premultiplies: bool,
    passes: Vec<ResizePass>,
    /// The output of `passes`, in the stored orientation.
    resized: Raster,
    resized_rows: Vec<u8>,
    emitted_bytes: usize,
    orientation: Orientation,
    geometry: [AxisGeometry; 2],
    /// The image after orientation and padding, before normalization.
    canvas: Raster,
    background_pixel: Vec<u8>,
    fill: Fill,
    swaps_red_and_blue: bool,
    normalizer: Option<Normalizer>,
}

impl Pipeline {
    /// Creates a pipeline for pixels that are stored in their displayed orientation.
    pub fn new(source: Raster, transform: &Transform, limits: &Limits) -> Result<Self> {
        Self::with_orientation(source, Orientation::default(), transform, limits)
    }

    /// Creates a pipeline for pixels that are stored rotated or mirrored.
    pub(crate) fn with_orientation(
        source: Raster,
        orientation: Orientation,
        transform: &Transform,
        limits: &Limits,
    ) -> Result<Self> {
        source.validate(limits)?;
        let orientation = align_long_axis(orientation, [source.height, source.width], transform);
        let geometry = compute_geometry(orientation.swap_axes([source.height, source.width]), transform)?;
        Self::with_geometry(source, orientation, geometry, transform, limits)
    }

    /// Creates a pipeline from a `geometry` that may have been computed for a larger `source`, as in a draft decode.
    pub(super) fn with_geometry(
        source: Raster,
        orientation: Orientation,
        geometry: [AxisGeometry; 2],
        transform: &Transform,
        limits: &Limits,
    ) -> Result<Self> {
        let channels = transform.channels.unwrap_or(source.channels);
        let dtype = transform.dtype.unwrap_or(source.dtype);
        let canvas = Raster { height: geometry[0].output_length, width: geometry[1].output_length, channels, dtype };
        let output_dtype = if transform.normalize.is_some() { Sample::Float32 } else { dtype };
        Raster { dtype: output_dtype, ..canvas }.validate(limits)?;
        let mut background_pixel = vec![0; canvas.pixel_bytes()];
        let background = broadcast_to_channels("background", &transform.background, channels, 0.0)?;
        for (channel, value) in background.into_iter().enumerate() {
            dtype.store(&mut background_pixel, channel, f64::from(value) * f64::from(dtype.white_level()) / 255.0);
        }

        let filter = transform.filter.unwrap_or(Filter::Bilinear);
        let ResizePlan { window, passes, output: resized } =
            plan_resize(Raster { channels, dtype, ..source }, orientation, geometry, filter, transform.pad_to_square);
        let window_width = window[1].len();

        let composites = transform.composite_on_white && source.has_alpha() && !canvas.has_alpha();
        let premultiplies = canvas.has_alpha() && !passes.is_empty() && filter != Filter::Nearest;
        let converts = premultiplies || (channels, dtype) != (source.channels, source.dtype);
        let mut pipeline = Self {
            source,
            window,
            received_rows: 0,
            composited_row: composites.then(|| vec![0; window_width * source.pixel_bytes()]),
            converted_row: converts.then(|| vec![0; window_width * canvas.pixel_bytes()]),
            premultiplies,
            passes,
            resized,
            resized_rows: Vec::new(),
            emitted_bytes: 0,
            orientation,
            geometry,
            canvas,
            background_pixel,
            fill: transform.padding.map_or(Fill::Background, |padding| padding.fill),
            swaps_red_and_blue: transform.bgr && channels >= 3,
            normalizer: transform.normalize.as_ref().map(|options| Normalizer::new(options, canvas)).transpose()?,
        };
        if !pipeline.is_streaming() {
            pipeline.resized_rows = allocate_capacity(resized.bytes())?;
        }
        Ok(pipeline)
    }

    /// The shape and sample type of the output. A planar output has the same sizes in CHW order. With patches,
    /// `channels` includes their repeats.
    pub fn output_raster(&self) -> Raster {
        self.normalizer.as_ref().map_or(self.canvas, Normalizer::output_raster)
    }

    /// Discards the source's alpha channel instead of compositing it over white.
    pub(super) fn skip_compositing(&mut self) {
        self.composited_row = None;
    }

    /// Whether resized rows are emitted unchanged, so that the resized image need not be buffered.
    fn is_streaming(&self) -> bool {
        let changes_values = self.swaps_red_and_blue || self.normalizer.is_some();
        self.orientation == Orientation::default() && self.resized == self.canvas && !changes_values
    }

    /// Transforms the whole image. `read` fills a buffer with the source bytes at an offset, one strip at a time.
    pub fn run(mut self, read: &mut dyn FnMut(usize, &mut [u8]), emit: Emit) -> Result<()> {
        let byte_count = self.source.bytes();
        let mut strip = vec![0; INPUT_STRIP_BYTES.next_multiple_of(self.source.row_bytes())];
        for offset in (0..byte_count).step_by(strip.len()) {
            strip.truncate(byte_count - offset);
            read(offset, &mut strip);
            self.push(&strip, emit)?;
        }
        Ok(())
    }

    /// Consumes the next stored `rows`. The output is complete after the last row.
    pub fn push(&mut self, rows: &[u8], emit: Emit) -> Result<()> {
        let Self { source, resized, received_rows: first_row, .. } = *self;
        let row_count = rows.len() / source.row_bytes();
        ensure!(
            row_count * source.row_bytes() == rows.len() && first_row + row_count <= source.height,
            InvalidArgument,
            "expected at most {} more rows of {} bytes each, got {} bytes",
            source.height - first_row,
            source.row_bytes(),
            rows.len()
        );
        self.received_rows += row_count;
        if self.is_streaming() && resized == source && self.passes.is_empty() {
            emit(first_row * source.row_bytes(), rows);
            return Ok(());
        }
        let column_bytes = self.window[1].start * source.pixel_bytes()..self.window[1].end * source.pixel_bytes();
        for (row_index, row) in (first_row..).zip(rows.chunks_exact(source.row_bytes())) {
            if !self.window[0].contains(&row_index) {
                continue;
            }
            let mut row = &row[column_bytes.clone()];
            if let Some(composited) = &mut self.composited_row {
                composited.copy_from_slice(row);
                composite_on_white(source, composited);
                row = composited;
            }
            if let Some(converted) = &mut self.converted_row {
                convert_pixels(source, row, resized, converted);
                if self.premultiplies {
                    premultiply_alpha(resized, converted);
                }
                row = converted;
            }
            run_passes(&mut self.passes, row, &mut |row| {
                let start = self.resized_rows.len();
                self.resized_rows.extend_from_slice(row);
                if self.premultiplies {
                    unpremultiply_alpha(resized, &mut self.resized_rows[start..]);
                }
                Ok(())
            })?;
            let is_last_row = row_index + 1 == self.window[0].end;
            if self.is_streaming() && (self.resized_rows.len() >= OUTPUT_STRIP_BYTES || is_last_row) {
                emit(self.emitted_bytes, &self.resized_rows);
                self.emitted_bytes += self.resized_rows.len();
                self.resized_rows.clear();
            }
        }
        if self.received_rows == source.height && !self.is_streaming() { self.emit_canvas(emit) } else { Ok(()) }
    }

    /// Orients, pads and normalizes the buffered resized image, one strip at a time.
    fn emit_canvas(&self, emit: Emit) -> Result<()> {
        let Self { canvas, resized, orientation, geometry: [rows, columns], .. } = *self;
        let mut origin = 0;
        let mut orient_stride = |is_mirrored: bool, length: usize, stride: usize| {
            origin += if is_mirrored { (length - 1) * stride } else { 0 };
            if is_mirrored { -(stride as isize) } else { stride as isize }
        };
        let input_strides = orientation.swap_axes([
            orient_stride(orientation.mirrors_rows, resized.height, resized.row_bytes()),
            orient_stride(orientation.mirrors_columns, resized.width, resized.pixel_bytes()),
        ]);
        let row_bytes = canvas.row_bytes();
        let pixel_bytes = canvas.pixel_bytes();
        let top_padding = rows.leading_padding();
        let left_padding = columns.leading_padding();
        let visible_width = columns.visible_range().len();
        let row_multiple = self.normalizer.as_ref().map_or(1, Normalizer::row_multiple);
        let strip_height = (OUTPUT_STRIP_BYTES / row_bytes).max(32).next_multiple_of(row_multiple).min(canvas.height);
        let mut strip = vec![0; strip_height * row_bytes];
        for top in (0..canvas.height).step_by(strip_height) {
            let bottom = canvas.height.min(top + strip_height);
            let image_rows = top.max(top_padding)..bottom.min(top_padding + rows.visible_range().len());
            if image_rows != (top..bottom) || visible_width < canvas.width {
                strip.chunks_exact_mut(pixel_bytes).for_each(|pixel| pixel.copy_from_slice(&self.background_pixel));
            }
            let mut copy_rows = |first_image_row: usize, output_rows: Range<usize>| {
                let offset = origin.wrapping_add_signed(first_image_row as isize * input_strides[0]);
                let output = &mut strip[(output_rows.start - top) * row_bytes + left_padding * pixel_bytes..];
                let shape = [output_rows.len(), visible_width];
                let output_strides = [row_bytes, pixel_bytes];
                copy_strided(pixel_bytes, &shape, &self.resized_rows, offset, &input_strides, output, &output_strides)
            };
            if self.fill == Fill::Symmetric {
                (top..bottom).try_for_each(|row| copy_rows(reflect_index(row, rows), row..row + 1))?;
                for row in strip.chunks_exact_mut(row_bytes) {
                    for column in (0..left_padding).chain(left_padding + visible_width..canvas.width) {
                        let start = (left_padding + reflect_index(column, columns)) * pixel_bytes;
                        row.copy_within(start..start + pixel_bytes, column * pixel_bytes);
                    }
                }
            } else if !image_rows.is_empty() {
                copy_rows(image_rows.start - top_padding, image_rows)?;
            }
            let strip = &mut strip[..(bottom - top) * row_bytes];
            if self.swaps_red_and_blue {
                swap_red_and_blue(canvas, strip);
            }
            match &self.normalizer {
                Some(normalizer) => {
                    normalizer.apply(strip, top, (self.fill == Fill::Zero).then_some(self.geometry), emit)
                }
                None => emit(top * row_bytes, strip),
            }
        }
        Ok(())
    }
}

/// Maps an output index to an index of the visible image, which is mirrored to fill the padding.
fn reflect_index(index: usize, geometry: AxisGeometry) -> usize {
    let period = 2 * geometry.visible_range().len();
    let phase = (index as isize - geometry.leading_padding() as isize).rem_euclid(period as isize) as usize;
    phase.min(period - 1 - phase)
}
