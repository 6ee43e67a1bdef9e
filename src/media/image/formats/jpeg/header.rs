//! Reads the size and the orientation, and skips the segments that a peek does not need.

use crate::media::decode_error::create_corrupt_error;
use crate::media::image::orientation::Orientation;
use crate::media::image::pixels::{Raster, Sample};
use crate::source::SparseFile;
use crate::{Result, bail, ensure};

pub const START_OF_SCAN: u8 = 0xDA;
const APP1: u8 = 0xE1;

pub fn read_header(file: &SparseFile) -> Result<(Raster, Orientation)> {
    let mut raster = None;
    let mut orientation = None;
    let mut offset = 2;
    loop {
        let [0xFF, marker @ (0xC0..=0xCF | 0xDA..=0xFE), high, low] = file.read_array(offset)? else {
            // Skips fill bytes, markers without a segment, and the stray bytes that some cameras write.
            offset += 1;
            continue;
        };
        let length = u16::from_be_bytes([high, low]).max(2);
        match marker {
            START_OF_SCAN => break,
            0xC0..=0xC2 => raster = raster.or(Some(parse_frame_header(file.read_array(offset + 4)?)?)),
            0xC3 | 0xC5..=0xC7 => bail!(UnsupportedCodec, "lossless and hierarchical JPEG are not supported"),
            0xC9..=0xCF => bail!(UnsupportedCodec, "JPEG with arithmetic coding is not supported"),
            APP1 if orientation.is_none() && file.read_at_most(offset + 4, 6)? == b"Exif\0\0" => {
                orientation = Some(Orientation::from_exif(file.read_exact(offset + 4, usize::from(length) - 2)?));
            }
            _ => {}
        }
        offset += 2 + u64::from(length);
    }
    Ok((
        raster.ok_or_else(|| create_corrupt_error("expected a JPEG frame header before the first scan"))?,
        orientation.unwrap_or_default(),
    ))
}

pub fn parse_frame_header([bits, h0, h1, w0, w1, components]: [u8; 6]) -> Result<Raster> {
    ensure!(bits != 12, UnsupportedCodec, "12-bit JPEG is not supported. Convert it to 8 bits");
    let channels = match (bits, components) {
        (8, 1) => 1,
        (8, 3 | 4) => 3,
        _ => {
            return Err(create_corrupt_error(format_args!(
                "expected 1, 3 or 4 JPEG components of 8 bits, got {components} of {bits}"
            )));
        }
    };
    let [height, width] = [[h0, h1], [w0, w1]].map(|side| u16::from_be_bytes(side).into());
    Ok(Raster { height, width, channels, dtype: Sample::Uint8 })
}
