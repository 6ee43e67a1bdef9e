//! Assembles the strips or tiles of a TIFF file into rows.

use super::compression::{ChunkLayout, Compression};
use super::directory::{Directory, tag};
use super::pixel_format::PixelFormat;
use crate::Result;
use crate::media::decode_error::{create_corrupt_error, create_row_error};
use crate::media::image::orientation::Orientation;
use crate::media::image::pixels::{Raster, RowSink, allocate_zeroed};
use crate::source::{SparseFile, check_file_size};

/// The pixels by which tiles may overhang an image, in addition to three times its area.
const MAX_TILE_PADDING_PIXELS: u64 = 1 << 24;

pub fn read_header(file: &SparseFile) -> Result<(Raster, Orientation)> {
    let directory = Directory::read(file)?;
    let format = PixelFormat::read(&directory)?;
    Compression::read(&directory, format)?;
    let raster = Raster {
        height: directory.read_value(tag::IMAGE_LENGTH, 0)?,
        width: directory.read_value(tag::IMAGE_WIDTH, 0)?,
        channels: format.count_output_channels(),
        dtype: format.dtype,
    };
    Ok((raster, Orientation::from_tag(directory.read_value(tag::ORIENTATION, 1)?)))
}

/// Returns the size of each strip or tile, and the tags of their offsets and byte counts.
fn read_chunk_layout(directory: &Directory, format: PixelFormat, raster: Raster) -> Result<(ChunkLayout, [u16; 2])> {
    let is_planar = directory.read_value(tag::PLANAR_CONFIGURATION, 1)? == 2;
    let (width, max_rows, tags) = if directory.get_field(tag::TILE_OFFSETS).count > 0 {
        let width = directory.read_value(tag::TILE_WIDTH, 0)?;
        (width, directory.read_value(tag::TILE_LENGTH, 0)?, [tag::TILE_OFFSETS, tag::TILE_BYTE_COUNTS])
    } else {
        let max_rows = directory.read_value(tag::ROWS_PER_STRIP, raster.height)?.min(raster.height);
        (raster.width, max_rows, [tag::STRIP_OFFSETS, tag::STRIP_BYTE_COUNTS])
    };
    let covered_pixels = (width.max(raster.width) as u64).saturating_mul(max_rows.max(raster.height) as u64);
    let max_pixels = 4 * raster.width as u64 * raster.height as u64 + MAX_TILE_PADDING_PIXELS;
    let sample_bytes = (format.samples_per_pixel * format.dtype.byte_size()) as u64;
    let band_bytes = (width.max(raster.width) as u64 * sample_bytes).saturating_mul(max_rows as u64);
    if width == 0 || max_rows == 0 || covered_pixels > max_pixels || width >> 22 > 0 || band_bytes >> 31 > 0 {
        return Err(create_corrupt_error(format_args!("the TIFF strip or tile size {width}×{max_rows} is invalid")));
    }
    let samples_per_pixel = if is_planar { 1 } else { format.samples_per_pixel };
    Ok((ChunkLayout { width, max_rows, samples_per_pixel, bits_per_sample: format.bits_per_sample }, tags))
}

/// Copies the samples of `chunk_row` to every `step`th sample of `samples`. A sample below 8 bits becomes a byte.
fn scatter_samples(chunk_row: &[u8], bits_per_sample: usize, step: usize, samples: &mut [u8]) {
    let sample_bytes = bits_per_sample.div_ceil(8);
    if bits_per_sample >= 8 && step == 1 {
        return samples.copy_from_slice(&chunk_row[..samples.len()]);
    }
    for (index, target) in samples.chunks_mut(step * sample_bytes).enumerate() {
        if bits_per_sample < 8 {
            let bit_offset = index * bits_per_sample;
            target[0] = chunk_row[bit_offset / 8] << (bit_offset % 8) >> (8 - bits_per_sample);
        } else {
            target[..sample_bytes].copy_from_slice(&chunk_row[index * sample_bytes..][..sample_bytes]);
        }
    }
}

/// Decodes one band at a time, which is a strip or a row of tiles, in all planes.
pub fn decode(file: &SparseFile, raster: Raster, sink: RowSink) -> Result<()> {
    let directory = Directory::read(file)?;
    let format = PixelFormat::read(&directory)?;
    let compression = Compression::read(&directory, format)?;
    let palette = format.read_palette(&directory)?;
    let (layout, tags) = read_chunk_layout(&directory, format, raster)?;
    let offsets = directory.get_field(tags[0]);
    let byte_counts = directory.get_field(tags[1]);
    let plane_count = format.samples_per_pixel / layout.samples_per_pixel;
    let chunks_per_band = raster.width.div_ceil(layout.width);
    let band_count = raster.height.div_ceil(layout.max_rows);
    let pixel_bytes = format.samples_per_pixel * format.dtype.byte_size();
    let band_row_bytes = raster.width * pixel_bytes;
    let band_rows = layout.max_rows.min(raster.height);
    let mut band = allocate_zeroed(band_rows * band_row_bytes)?;
    let mut chunk = allocate_zeroed(band_rows * layout.row_bytes())?;
    let mut pixels = allocate_zeroed(raster.row_bytes())?;
    // Chunks may share their data. This bound keeps the time linear if they do.
    let mut input_budget = 2 * (file.read_size()? + raster.bytes() as u64);

    for band_index in 0..band_count {
        let top = band_index * layout.max_rows;
        let row_count = band_rows.min(raster.height - top);
        let chunk = &mut chunk[..row_count * layout.row_bytes()];
        for index in 0..plane_count * chunks_per_band {
            let plane = index / chunks_per_band;
            let column = index % chunks_per_band;
            let chunk_index = (plane * band_count + band_index) * chunks_per_band + column;
            let offset = directory.read_element(offsets, chunk_index)?;
            let byte_count = directory.read_element(byte_counts, chunk_index)?;
            // Some writers overstate the last byte count, so the file is truncated only if the data does not suffice.
            let input = file.read_at_most(offset, byte_count.min(u32::MAX.into()) as usize)?;
            input_budget = input_budget.saturating_sub(input.len() as u64);
            if input_budget == 0 || !compression.decompress(input, layout, chunk)? {
                check_file_size(offset + byte_count, file.read_size()?)?;
                return Err(create_row_error(top, raster.height));
            }
            let start = column * layout.width * pixel_bytes + plane * format.dtype.byte_size();
            let end = raster.width.min((column + 1) * layout.width) * pixel_bytes;
            for (source, target) in chunk.chunks_exact(layout.row_bytes()).zip(band.chunks_exact_mut(band_row_bytes)) {
                scatter_samples(source, format.bits_per_sample, plane_count, &mut target[start..end]);
            }
        }
        for samples in band.chunks_exact(band_row_bytes).take(row_count) {
            format.convert_row(samples, &palette, &mut pixels);
            sink(&pixels)?;
        }
    }
    Ok(())
}
