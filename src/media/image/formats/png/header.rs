//! Reads the chunks before the pixels with the png crate, and finds the orientation.

use png::{BitDepth, ColorType, Decoder, DecodingError, Reader, Transformations};

use super::chunk::split_chunk;
use crate::media::decode_error::{create_corrupt_error, create_truncated_error};
use crate::media::image::orientation::Orientation;
use crate::media::image::pixels::{Raster, Sample};
use crate::source::{SparseCursor, SparseFile};
use crate::{Error, Result};

/// The length of the file's tail that is searched for an `eXIf` chunk after the pixels, where ImageMagick writes it.
/// Following the chunk list would read every `IDAT` header, and therefore the whole file.
const TAIL_BYTES: usize = 32 << 10;

fn convert_error(cause: DecodingError) -> Error {
    match cause {
        DecodingError::IoError(cause) => create_truncated_error(cause),
        cause => create_corrupt_error(cause),
    }
}

pub fn create_reader(file: &SparseFile) -> Result<Reader<SparseCursor<'_>>> {
    let mut decoder = Decoder::new(file.cursor());
    decoder.set_transformations(Transformations::EXPAND);
    decoder.set_ignore_text_chunk(true);
    decoder.set_ignore_iccp_chunk(true);
    decoder.read_info().map_err(convert_error)
}

pub fn read_header(file: &SparseFile, applies_orientation: bool) -> Result<(Raster, Orientation)> {
    let reader = create_reader(file)?;
    let info = reader.info();
    let (color_type, depth) = reader.output_color_type();
    let dtype = if depth == BitDepth::Sixteen { Sample::Uint16 } else { Sample::Uint8 };
    let raster =
        Raster { height: info.height as usize, width: info.width as usize, channels: color_type.samples(), dtype };
    let exif = match info.exif_metadata.as_deref() {
        None if applies_orientation => {
            find_trailing_exif(file.read_at_most(file.read_size()?.saturating_sub(TAIL_BYTES as u64), TAIL_BYTES)?)
        }
        exif => exif,
    };
    Ok((raster, exif.map(Orientation::from_exif).unwrap_or_default()))
}

/// Whether the image has a palette whose transparency is other than a single, fully transparent entry.
pub fn has_palette_alpha(file: &SparseFile) -> Result<bool> {
    let reader = create_reader(file)?;
    let info = reader.info();
    let mut translucent_entries = info.trns.as_deref().unwrap_or_default().iter().filter(|&&alpha| alpha != u8::MAX);
    let is_color_key = translucent_entries.next() == Some(&0) && translucent_entries.next().is_none();
    Ok(info.color_type == ColorType::Indexed && !is_color_key)
}

/// Returns the data of an `eXIf` chunk in `tail` that a valid chunk sequence connects to `IEND`.
fn find_trailing_exif(tail: &[u8]) -> Option<&[u8]> {
    let candidates = tail.windows(8).enumerate().filter(|(_, start)| start.ends_with(b"eXIf"));
    candidates.filter_map(|(offset, _)| split_chunk(&tail[offset..])).find_map(|(exif, rest)| {
        let mut following_chunks = std::iter::successors(split_chunk(rest), |(_, rest)| split_chunk(rest));
        following_chunks.any(|(chunk, _)| chunk.kind == b"IEND").then_some(exif.data)
    })
}
