//! Converts pixels to the normalized floats that a model takes.

use super::geometry::AxisGeometry;
use super::options::{Normalize, Patches};
use super::pixels::{Raster, Sample};
use crate::{Result, bail, ensure};

/// Bounds each number of [`Patches`], and so the growth of the output.
const MAX_PATCH_PARAMETERS: [u32; 3] = [1024, 64, 8];

/// Broadcasts the option `name` to one value per channel. Empty `values` broadcast `default`.
pub(super) fn broadcast_to_channels(name: &str, values: &[f32], channels: usize, default: f32) -> Result<Vec<f32>> {
    ensure!(values.iter().all(|value| value.is_finite()), InvalidArgument, "`{name}` must contain only finite numbers");
    match values.len() {
        0 | 1 => Ok(vec![*values.first().unwrap_or(&default); channels]),
        count if count == channels => Ok(values.to_vec()),
        count => bail!(InvalidArgument, "`{name}` must have 1 value or {channels} (one per channel), got {count}"),
    }
}

/// A [`Normalize`] with its coefficients computed for one raster.
pub(super) struct Normalizer {
    raster: Raster,
    planar: bool,
    patches: Option<Patches>,
    /// The scale and bias of each channel.
    coefficients: Vec<(f32, f32)>,
}

impl Normalizer {
    pub fn new(options: &Normalize, raster: Raster) -> Result<Self> {
        let mean = broadcast_to_channels("mean", &options.mean, raster.channels, 0.0)?;
        let std = broadcast_to_channels("std", &options.std, raster.channels, 1.0)?;
        ensure!(!std.contains(&0.0), InvalidArgument, "`std` must not contain 0");
        let rescale = options.rescale.map_or(1.0, |factor| factor * 255.0) / f64::from(raster.dtype.white_level());
        ensure!(rescale.is_finite(), InvalidArgument, "`rescale` must be a finite number");
        let coefficients = mean.iter().zip(std).map(|(mean, std)| ((rescale / f64::from(std)) as f32, -mean / std));
        let Normalize { planar, patches, .. } = *options;
        let normalizer =
            Self { raster, planar: planar || patches.is_some(), patches, coefficients: coefficients.collect() };
        if let Some(Patches { size, merge_size, repeat_count }) = patches {
            let parameters = [size, merge_size, repeat_count];
            ensure!(
                parameters.iter().zip(MAX_PATCH_PARAMETERS).all(|(value, max)| (1..=max).contains(value)),
                InvalidArgument,
                "the patch, merge and temporal sizes must be from 1 to {MAX_PATCH_PARAMETERS:?}, got {parameters:?}"
            );
            let Raster { height, width, .. } = raster;
            let multiple = normalizer.row_multiple();
            ensure!(
                height.is_multiple_of(multiple) && width.is_multiple_of(multiple),
                InvalidArgument,
                "patches require sides that are multiples of {multiple}, got {width}×{height}"
            );
            let bytes = raster.bytes() as u64 / raster.dtype.byte_size() as u64 * 4 * u64::from(repeat_count);
            ensure!(bytes < 1 << 31, LimitExceeded, "the patches take {bytes} bytes, and the limit is 2 GiB");
        }
        Ok(normalizer)
    }

    pub fn output_raster(&self) -> Raster {
        let repeat_count = self.patches.map_or(1, |patches| patches.repeat_count as usize);
        Raster { channels: self.raster.channels * repeat_count, dtype: Sample::Float32, ..self.raster }
    }

    /// The number of rows of each call of [`Self::apply`] must be a multiple of this.
    pub fn row_multiple(&self) -> usize {
        self.patches.map_or(1, |patches| (patches.size * patches.merge_size) as usize)
    }

    /// Normalizes `pixels`, which start at the row `first_row`, and passes them to `emit` with their byte offset.
    /// The padding of `zeroed_geometry` becomes zero.
    pub fn apply(
        &self,
        pixels: &[u8],
        first_row: usize,
        zeroed_geometry: Option<[AxisGeometry; 2]>,
        emit: &mut dyn FnMut(usize, &[u8]),
    ) {
        let Raster { height, width, channels, dtype } = self.raster;
        let first_pixel = first_row * width;
        let pixel_count = pixels.len() / self.raster.pixel_bytes();
        let mut values = vec![0f32; pixel_count * channels];
        for (channel, &(scale, bias)) in self.coefficients.iter().enumerate() {
            let (offset, stride) = if self.planar { (channel * pixel_count, 1) } else { (channel, channels) };
            for pixel in 0..pixel_count {
                values[offset + pixel * stride] = dtype.load(pixels, pixel * channels + channel) * scale + bias;
            }
            let Some([rows, columns]) = zeroed_geometry else { continue };
            for row in 0..pixel_count / width {
                for column in
                    (0..width).filter(|&column| rows.is_padding(first_row + row) || columns.is_padding(column))
                {
                    values[offset + (row * width + column) * stride] = 0.0;
                }
            }
        }
        if let Some(patches) = self.patches {
            let output = split_into_patches(&values, pixel_count / width, width, patches);
            return emit(first_row * self.output_raster().row_bytes(), bytemuck::cast_slice(&output));
        }
        if !self.planar {
            return emit(4 * first_pixel * channels, bytemuck::cast_slice(&values));
        }
        for (channel, plane) in values.chunks_exact(pixel_count).enumerate() {
            emit(4 * (channel * height * width + first_pixel), bytemuck::cast_slice(plane));
        }
    }
}

/// Reorders `planes` of `height` by `width` values as [`Patches`] describes.
fn split_into_patches(planes: &[f32], height: usize, width: usize, patches: Patches) -> Vec<f32> {
    let size = patches.size as usize;
    let merge_size = patches.merge_size as usize;
    let blocks_per_row = width / (size * merge_size);
    let mut output = Vec::with_capacity(planes.len() * patches.repeat_count as usize);
    for patch in 0..height * width / (size * size) {
        let block = patch / (merge_size * merge_size);
        let top = (block / blocks_per_row * merge_size + patch / merge_size % merge_size) * size;
        let left = (block % blocks_per_row * merge_size + patch % merge_size) * size;
        for plane in planes.chunks_exact(height * width) {
            for row in (0..patches.repeat_count).flat_map(|_| top..top + size) {
                output.extend_from_slice(&plane[row * width + left..][..size]);
            }
        }
    }
    output
}
