//! The syntax that H.264 and HEVC share: NAL unit framing, cropping and video usability information (VUI).

use super::bits::BitReader;
use super::header::SequenceHeader;
use super::header::{CHROMA_420, CHROMA_422};
use crate::media::video::color::ColorTags;
use crate::media::video::display_tags::DisplayTags;

pub const START_CODE: [u8; 3] = [0, 0, 1];

/// Splits `bytes` into NAL units, each of which follows a big-endian length of `length_size` bytes.
pub fn split_length_prefixed(mut bytes: &[u8], length_size: usize) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = bytes.split_at_checked(length_size)?;
        let length = length.iter().fold(0, |length, &byte| length << 8 | usize::from(byte));
        let unit;
        (unit, bytes) = rest.split_at(length.min(rest.len()));
        Some(unit)
    })
}

/// Returns the size of the length prefixes from the record's `length_field`. Without a record, as in the files that
/// browsers record, the stream is in Annex B format and there are none.
pub fn get_length_size(length_field: Option<&u8>) -> Option<usize> {
    length_field.map(|field| usize::from(field & 3) + 1)
}

/// Splits `packet` into NAL units of at least two bytes. In Annex B format, each extends to the end of the packet.
pub fn split_packet<'a>(packet: &'a [u8], length_field: Option<&u8>) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let length_size = get_length_size(length_field);
    let (prefixed, annex_b) = if length_size.is_some() { (packet, &[][..]) } else { (&[][..], packet) };
    let start_codes = annex_b.windows(3).enumerate().filter(|(_, bytes)| *bytes == START_CODE);
    let annex_b_units = start_codes.map(|(offset, _)| &annex_b[offset + 3..]);
    split_length_prefixed(prefixed, length_size.unwrap_or(4)).chain(annex_b_units).filter(|unit| unit.len() >= 2)
}

/// Appends `payload` to `unit`, inserting emulation prevention bytes.
pub fn append_escaped(unit: &mut Vec<u8>, payload: &[u8]) {
    for &byte in payload {
        if byte <= 3 && unit.ends_with(&[0, 0]) {
            unit.push(3);
        }
        unit.push(byte);
    }
}

/// Reads the cropping window, and returns the cropped size. `field_count` is 2 where frames may be coded as fields.
pub fn read_cropped_size(
    reader: &mut BitReader,
    [width, height]: [u32; 2],
    chroma_format: u32,
    field_count: u32,
) -> Option<[u32; 2]> {
    if !reader.read_flag()? {
        return Some([width, height]);
    }
    let mut crop = |side: u32, crop_unit: u32| {
        side.checked_sub(reader.read_golomb()?.checked_add(reader.read_golomb()?)?.checked_mul(crop_unit)?)
    };
    Some([
        crop(width, if matches!(chroma_format, CHROMA_420 | CHROMA_422) { 2 } else { 1 })?,
        crop(height, field_count * if chroma_format == CHROMA_420 { 2 } else { 1 })?,
    ])
}

/// Reads the aspect ratio and overscan fields at the start of the VUI, and returns the width and height of a pixel.
pub fn read_pixel_size(reader: &mut BitReader) -> Option<[u32; 2]> {
    const WIDTHS: [u8; 17] = [0, 1, 12, 10, 16, 40, 24, 20, 32, 80, 18, 15, 64, 160, 4, 3, 2];
    const HEIGHTS: [u8; 17] = [0, 1, 11, 11, 11, 33, 11, 11, 11, 33, 11, 11, 33, 99, 3, 2, 1];
    let size = match reader.read_optional_bits(8)? {
        255 => [reader.read_bits(16)?, reader.read_bits(16)?],
        index => [WIDTHS, HEIGHTS].map(|table| table.get(index as usize).map_or(0, |&length| length.into())),
    };
    reader.read_optional_bits(1).map(|_| size)
}

/// Reads the tags of the VUI into `header`, from `vui_parameters_present_flag` on. It stops at the first absent part.
pub fn read_vui(reader: &mut BitReader, header: &mut SequenceHeader) -> Option<()> {
    reader.read_flag()?.then_some(())?;
    let [width, height] = read_pixel_size(reader)?.map(f64::from);
    header.display = DisplayTags::default().with_pixel_size(width, height);
    reader.read_flag()?.then_some(())?;
    let is_full_range = Some(reader.read_bits(4)? & 1 == 1);
    header.color = ColorTags { matrix: None, is_full_range };
    reader.read_flag()?.then_some(())?;
    let description = reader.read_bits(24)?;
    header.color = ColorTags::new((description & 0xFF).into(), is_full_range);
    header.display = DisplayTags::from_color_description(description).with_pixel_size(width, height);
    Some(())
}
