//! VP9: the uncompressed header of a key frame.

use super::bits::BitReader;
use super::header::{CHROMA_420, CHROMA_444, SequenceHeader, get_chroma_format};
use crate::media::video::color::{ColorTags, IDENTITY};

const SYNC_CODE: u32 = 0x49_8342;
/// The H.273 matrix code of each `color_space` value.
const MATRICES: [u8; 8] = [2, 5, 1, 6, 7, 9, 2, IDENTITY];

/// Reads a key frame up to `color_space`, and returns the profile and the bit depth.
fn read_to_color_space(reader: &mut BitReader) -> Option<(u32, u32)> {
    (reader.read_bits(2)? == 2).then_some(())?;
    let profile = reader.read_bits(1)? + 2 * reader.read_bits(1)?;
    reader.read_bits((profile == 3).into())?;
    (reader.read_bits(4)? >> 2 == 0 && reader.read_bits(24)? == SYNC_CODE).then_some(())?;
    Some((profile, if profile >= 2 { 10 + 2 * reader.read_bits(1)? } else { 8 }))
}

pub fn parse_header(key_frame: &[u8]) -> Option<SequenceHeader> {
    let reader = &mut BitReader::new(key_frame);
    let (profile, bit_depth) = read_to_color_space(reader)?;
    let matrix = MATRICES[reader.read_bits(3)? as usize];
    let is_full_range = matrix == IDENTITY || reader.read_flag()?;
    let chroma_format = match (matrix, profile % 2) {
        (IDENTITY, _) => CHROMA_444,
        (_, 0) => CHROMA_420,
        _ => get_chroma_format(reader.read_flag()?, reader.read_flag()?),
    };
    let color = ColorTags::new(matrix.into(), Some(is_full_range));
    Some(SequenceHeader { profile, chroma_format, bit_depth, color, ..SequenceHeader::default() })
}

/// Returns a YUV key frame with `color` in its header. Returns `None` for any other packet, and if VP9 has no value for
/// the matrix.
pub fn tag_packet(packet: &[u8], color: ColorTags) -> Option<Vec<u8>> {
    parse_header(packet).filter(|header| header.color.matrix != Some(IDENTITY) && !header.color.signals(color))?;
    let color_space = MATRICES.iter().position(|&matrix| matrix == color.effective_matrix())? as u8;
    let reader = &mut BitReader::new(packet);
    read_to_color_space(reader)?;
    // In every profile, the four bits of `color_space` and `color_range` lie in one byte.
    let shift = 4 - reader.position() % 8;
    let mut tagged = packet.to_vec();
    let byte = &mut tagged[reader.position() / 8];
    *byte = *byte & !(0xF << shift) | (color_space << 1 | u8::from(color.has_full_range())) << shift;
    Some(tagged)
}
