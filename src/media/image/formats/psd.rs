//! Decodes the merged image of a Photoshop file. Layers are skipped.

use crate::media::decode_error::create_corrupt_error;
use crate::media::image::pixels::{Raster, RowSink, Sample, multiply_unorm8};
use crate::source::SparseFile;
use crate::{Result, bail, ensure};

const HEADER_BYTES: u64 = 26;

#[derive(Clone, Copy, PartialEq)]
enum ColorMode {
    Direct,
    Indexed,
    Cmyk,
}

struct Layout {
    raster: Raster,
    mode: ColorMode,
    plane_count: usize,
    /// The number of leading planes that form the image. The others are masks and spot colors.
    used_planes: usize,
}

fn read_layout(file: &SparseFile) -> Result<Layout> {
    let read_u16 = |offset| file.read_array(offset).map(u16::from_be_bytes);
    let read_u32 = |offset| file.read_array(offset).map(|bytes| u32::from_be_bytes(bytes) as usize);
    ensure!(read_u16(4)? == 1, Unsupported, "PSB (large document format) is not supported. Save the file as PSD");
    let plane_count = usize::from(read_u16(12)?);
    let height = read_u32(14)?;
    let width = read_u32(18)?;
    let bits = read_u16(22)?;
    let (mode, used_planes, channels) = match (read_u16(24)?, bits) {
        (1 | 8, 8 | 16) => (ColorMode::Direct, plane_count.clamp(1, 2), plane_count.clamp(1, 2)),
        (3, 8 | 16) => (ColorMode::Direct, plane_count.clamp(3, 4), plane_count.clamp(3, 4)),
        (2, 8) => (ColorMode::Indexed, 1, 3),
        (4, 8) => (ColorMode::Cmyk, 4, 3),
        (mode, _) => bail!(Unsupported, "PSD with color mode {mode} and {bits} bits is not supported. Save it as RGB"),
    };
    if plane_count < used_planes {
        return Err(create_corrupt_error(format_args!(
            "expected at least {used_planes} PSD channels, got {plane_count}"
        )));
    }
    let dtype = if bits == 16 { Sample::Uint16 } else { Sample::Uint8 };
    Ok(Layout { raster: Raster { height, width, channels, dtype }, mode, plane_count, used_planes })
}

pub fn read_header(file: &SparseFile) -> Result<Raster> {
    read_layout(file).map(|layout| layout.raster)
}

/// Decodes PackBits into `row`. Returns `None` if the runs do not fill it exactly.
fn decode_packbits(mut packed: &[u8], mut row: &mut [u8]) -> Option<()> {
    while !row.is_empty() {
        match *packed.split_off_first()? {
            code @ ..128 => {
                let count = usize::from(code) + 1;
                row.split_off_mut(..count)?.copy_from_slice(packed.split_off(..count)?);
            }
            128 => {}
            code => row.split_off_mut(..257 - usize::from(code))?.fill(*packed.split_off_first()?),
        }
    }
    Some(())
}

pub fn decode(file: &SparseFile, sink: RowSink) -> Result<()> {
    let Layout { raster, mode, plane_count, used_planes } = read_layout(file)?;
    // Skips the palette, resource and layer sections, each of which starts with its length.
    let mut offset = HEADER_BYTES;
    for _ in 0..3 {
        offset += 4 + u64::from(u32::from_be_bytes(file.read_array(offset)?));
    }
    let palette = file.read_exact(HEADER_BYTES + 4, if mode == ColorMode::Indexed { 768 } else { 0 })?;
    let is_packed = match u16::from_be_bytes(file.read_array(offset)?) {
        0 => false,
        1 => true,
        _ => bail!(Unsupported, "PSD with ZIP compression is not supported. Save it with RLE"),
    };

    let sample_bytes = raster.dtype.byte_size();
    let height = raster.height;
    let plane_row_bytes = raster.width * sample_bytes;
    let row_lengths = file.read_exact(offset + 2, if is_packed { 2 * used_planes * height } else { 0 })?.as_chunks().0;
    let get_row_length = |plane, y| {
        if is_packed { u16::from_be_bytes(row_lengths[plane * height + y]).into() } else { plane_row_bytes }
    };
    let mut next_offset = offset + 2 + if is_packed { 2 * plane_count as u64 * height as u64 } else { 0 };
    let mut plane_offsets = Vec::new();
    for plane in 0..used_planes {
        plane_offsets.push(next_offset);
        next_offset += (0..height).map(|y| get_row_length(plane, y) as u64).sum::<u64>();
    }

    let mut planar_row = vec![0; used_planes * plane_row_bytes];
    let mut row = vec![0; raster.row_bytes()];
    for y in 0..height {
        for (plane, plane_row) in planar_row.chunks_exact_mut(plane_row_bytes).enumerate() {
            let stored = file.read_exact(plane_offsets[plane], get_row_length(plane, y))?;
            plane_offsets[plane] += stored.len() as u64;
            if is_packed {
                decode_packbits(stored, plane_row)
                    .ok_or_else(|| create_corrupt_error(format_args!("row {y} has invalid PackBits runs")))?;
            } else {
                plane_row.copy_from_slice(stored);
            }
        }
        for (x, pixel) in row.chunks_exact_mut(raster.pixel_bytes()).enumerate() {
            let get_byte = |plane: usize, byte: usize| planar_row[plane * plane_row_bytes + x * sample_bytes + byte];
            for (channel, sample) in pixel.chunks_exact_mut(sample_bytes).enumerate() {
                match mode {
                    ColorMode::Direct => {
                        (0..sample_bytes).for_each(|byte| sample[byte] = get_byte(channel, sample_bytes - 1 - byte))
                    }
                    ColorMode::Indexed => sample[0] = palette[channel * 256 + usize::from(get_byte(0, 0))],
                    // CMYK values are stored inverted: 255 means no ink.
                    ColorMode::Cmyk => sample[0] = multiply_unorm8(get_byte(channel, 0), get_byte(3, 0)),
                }
            }
        }
        sink(&row)?;
    }
    Ok(())
}
