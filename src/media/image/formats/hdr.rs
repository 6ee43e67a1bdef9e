//! Decodes Radiance HDR: three 8-bit mantissas with a shared exponent, in rows that may be run-length encoded.

use crate::media::decode_error::{create_corrupt_error, create_row_error};
use crate::media::image::orientation::Orientation;
use crate::media::image::pixels::{Raster, RowSink, Sample};
use crate::source::SparseFile;
use crate::{Result, ensure};

const MAX_HEADER_BYTES: usize = 1 << 16;

/// Returns the raster, the orientation from the resolution line, and the offset of the first row.
pub fn read_header(file: &SparseFile) -> Result<(Raster, Orientation, u64)> {
    let mut offset = 0;
    let mut read_line = || {
        let start = offset;
        while file.read_array(offset)? != *b"\n" {
            offset += 1;
            ensure!(offset < MAX_HEADER_BYTES as u64, LimitExceeded, "the HDR header exceeds {MAX_HEADER_BYTES} bytes");
        }
        offset += 1;
        file.read_exact(start, (offset - start) as usize).map(<[u8]>::trim_ascii)
    };
    while let line @ [_, ..] = read_line()? {
        ensure!(
            line != b"FORMAT=32-bit_rle_xyze",
            Unsupported,
            "HDR in the XYZ color space is not supported. Convert it to RGBE"
        );
    }
    let words: Vec<_> = read_line()?.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).collect();
    let parse_number = |word| str::from_utf8(word).ok()?.parse().ok();
    // In the displayed image, the row index increases along -Y and the column index along +X.
    let is_mirrored = |axis: &[u8]| matches!(axis, b"+Y" | b"-X");
    if let [rows @ [_, major], height, columns @ [_, minor], width] = words[..]
        && let ((b'X', b'Y') | (b'Y', b'X'), Some(height), Some(width)) =
            ((major, minor), parse_number(height), parse_number(width))
    {
        let orientation = Orientation {
            mirrors_rows: is_mirrored(rows),
            mirrors_columns: is_mirrored(columns),
            transposes: *major == b'X',
        };
        return Ok((Raster { height, width, channels: 3, dtype: Sample::Float32 }, orientation, offset));
    }
    Err(create_corrupt_error("expected a resolution line after the HDR header"))
}

/// Decodes one `row` from the start of `data`, and advances `data`. Returns `None` if the data is invalid or too short.
fn decode_row(data: &mut &[u8], row: &mut [[u8; 4]]) -> Option<()> {
    if let [2, 2, high @ ..128, low, ..] = **data
        && (8..1 << 15).contains(&row.len())
    {
        data.split_off(..4).filter(|_| usize::from(u16::from_be_bytes([high, low])) == row.len())?;
        for channel in 0..4 {
            let mut rest = &mut *row;
            while !rest.is_empty() {
                let code = usize::from(*data.split_off_first()?);
                let (count, literal_count) = if code > 128 { (code - 128, 1) } else { (code, code) };
                let values = data.split_off(..literal_count)?.iter().cycle();
                rest.split_off_mut(..count)?.iter_mut().zip(values).for_each(|(pixel, &value)| pixel[channel] = value);
            }
        }
        return Some(());
    }
    // In the old encoding, the pixel (1, 1, 1, n) repeats its predecessor. Consecutive ones are the base-256 digits
    // of the repeat count.
    let mut filled = 0usize;
    let mut shift = 0;
    while filled < row.len() {
        let (pixel, count) = match *data.split_off(..4)?.first_chunk()? {
            [1, 1, 1, digit] if shift < 24 => {
                shift += 8;
                (row[filled.checked_sub(1)?], usize::from(digit) << (shift - 8))
            }
            pixel => {
                shift = 0;
                (pixel, 1)
            }
        };
        row.get_mut(filled..filled + count)?.fill(pixel);
        filled += count;
    }
    Some(())
}

pub fn decode(file: &SparseFile, sink: RowSink) -> Result<()> {
    let (raster, _, start) = read_header(file)?;
    let mut data = file.read_at_least(start, 0)?;
    let mut rgbe_row = vec![[0; 4]; raster.width];
    let mut values = vec![[0f32; 3]; raster.width];
    for y in 0..raster.height {
        decode_row(&mut data, &mut rgbe_row).ok_or_else(|| create_row_error(y, raster.height))?;
        for (values, &[red, green, blue, exponent]) in values.iter_mut().zip(&rgbe_row) {
            let scale = if exponent == 0 { 0.0 } else { f64::from_bits((u64::from(exponent) + 1023 - 136) << 52) };
            *values = [red, green, blue].map(|mantissa| (f64::from(mantissa) * scale) as f32);
        }
        sink(bytemuck::cast_slice(&values))?;
    }
    Ok(())
}
