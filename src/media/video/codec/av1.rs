//! AV1: the sequence header OBU and the `av1C` record.

use std::ops::Range;

use super::bits::BitReader;
use super::header::{CHROMA_400, CHROMA_420, CHROMA_422, CHROMA_444, SequenceHeader, get_chroma_format};
use crate::media::video::color::ColorTags;
use crate::media::video::display_tags::DisplayTags;

const OBU_SEQUENCE_HEADER: u8 = 1;
const HAS_SIZE_FIELD: u8 = 2;
/// Color descriptions: the H.273 codes of the primaries, the transfer function and the matrix.
const UNSPECIFIED_COLOR: u32 = 0x02_0202;
const SRGB_COLOR: u32 = 0x01_0D00;

/// The location of an OBU in a packet.
struct Obu {
    header: Range<usize>,
    payload: Range<usize>,
}

fn find_sequence_header(packet: &[u8]) -> Option<Obu> {
    let mut offset = 0;
    loop {
        let first = *packet.get(offset)?;
        let header = offset..offset + 1 + usize::from(first >> 2 & 1);
        let mut payload = header.end..packet.len();
        let rest = packet.get(header.end..)?;
        if first & HAS_SIZE_FIELD != 0 {
            let leb128 = &rest[..=rest.iter().take(8).position(|byte| byte & 0x80 == 0)?];
            let length = leb128.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7F));
            payload.start += leb128.len();
            payload.end = payload.start.checked_add(length.try_into().ok()?).filter(|&end| end <= packet.len())?;
        }
        if first >> 3 & 0xF == OBU_SEQUENCE_HEADER {
            return Some(Obu { header, payload });
        }
        offset = payload.end;
    }
}

/// Reads the timing info and the operating points, and returns the first one's level and whether its tier is high.
fn read_operating_points(reader: &mut BitReader) -> Option<(u32, bool)> {
    let mut buffer_delay_bits = None;
    if reader.read_flag()? {
        reader.read_bits(64)?; // timing_info
        if reader.read_flag()? {
            reader.read_golomb()?;
        }
        if reader.read_flag()? {
            buffer_delay_bits = Some(reader.read_bits(5)? + 1);
            reader.read_bits(42)?;
        }
    }
    let has_display_delay = reader.read_flag()?;
    let mut first_point = None;
    for _ in 0..=reader.read_bits(5)? {
        let level = reader.read_bits(17)? & 0x1F;
        let point = (level, level > 7 && reader.read_flag()?);
        first_point = first_point.or(Some(point));
        if let Some(bit_count) = buffer_delay_bits {
            reader.read_optional_bits(2 * bit_count + 1)?;
        }
        if has_display_delay {
            reader.read_optional_bits(4)?;
        }
    }
    first_point
}

/// Reads a sequence header up to `color_description_present_flag`. `chroma_format` is final only for monochrome video.
fn read_to_color_description(reader: &mut BitReader) -> Option<SequenceHeader> {
    let profile = reader.read_bits(3)?;
    let is_reduced = reader.read_bits(2)? & 1 == 1;
    let (level, is_high_tier) = if is_reduced { (reader.read_bits(5)?, false) } else { read_operating_points(reader)? };
    let size_bits = reader.read_bits(4)? + reader.read_bits(4)? + 2;
    reader.read_bits(size_bits)?;
    if !is_reduced {
        reader.read_optional_bits(7)?; // frame ID lengths
    }
    reader.read_bits(3)?;
    if !is_reduced {
        let has_order_hint = reader.read_bits(5)? & 1;
        reader.read_bits(2 * has_order_hint)?;
        if (reader.read_flag()? || reader.read_flag()?) && !reader.read_flag()? {
            reader.read_flag()?; // seq_force_integer_mv
        }
        reader.read_bits(3 * has_order_hint)?;
    }
    let is_high_bit_depth = reader.read_bits(4)? & 1 == 1;
    let bit_depth = if is_high_bit_depth { 10 + 2 * reader.read_bits((profile == 2).into())? } else { 8 };
    let chroma_format = if profile != 1 && reader.read_flag()? { CHROMA_400 } else { CHROMA_420 };
    Some(SequenceHeader { profile, level, is_high_tier, chroma_format, bit_depth, ..SequenceHeader::default() })
}

fn read_color_description(reader: &mut BitReader) -> Option<u32> {
    if reader.read_flag()? { reader.read_bits(24) } else { Some(UNSPECIFIED_COLOR) }
}

pub fn parse_header(packet: &[u8]) -> Option<SequenceHeader> {
    let reader = &mut BitReader::new(&packet[find_sequence_header(packet)?.payload]);
    let header = read_to_color_description(reader)?;
    let is_monochrome = header.chroma_format == CHROMA_400;
    let description = read_color_description(reader)?;
    let is_srgb = !is_monochrome && description == SRGB_COLOR;
    let is_full_range = is_srgb || reader.read_flag()?;
    let chroma_format = match header.profile {
        _ if is_monochrome => CHROMA_400,
        _ if is_srgb => CHROMA_444,
        0 => CHROMA_420,
        1 => CHROMA_444,
        _ if header.bit_depth < 12 => CHROMA_422,
        _ => get_chroma_format(reader.read_flag()?, reader.read_flag()?),
    };
    let color = ColorTags::new((description & 0xFF).into(), Some(is_full_range));
    Some(SequenceHeader { chroma_format, color, display: DisplayTags::from_color_description(description), ..header })
}

/// Returns `packet` with `color` in its sequence header, or `None` if it has no such header or needs no change.
pub fn tag_packet(packet: &[u8], color: ColorTags) -> Option<Vec<u8>> {
    parse_header(packet).filter(|header| !header.color.signals(color))?;
    let Obu { header, payload } = find_sequence_header(packet)?;
    let reader = &mut BitReader::new(&packet[payload.clone()]);
    read_to_color_description(reader).filter(|_| payload.len() <= BitReader::MAX_BYTES)?;
    let start = reader.position();
    let description = read_color_description(reader).filter(|&description| description != SRGB_COLOR)?;
    reader.read_flag()?;
    let description = 1 << 24 | u64::from(description & !0xFF) | u64::from(color.effective_matrix());
    let tagged = reader.splice(start, description << 1 | u64::from(color.has_full_range()), 26);

    let [low, high] = [tagged.len() as u8 & 0x7F, (tagged.len() >> 7) as u8];
    let leb128: &[u8] = if high == 0 { &[low] } else { &[low | 0x80, high] };
    let mut output = [&packet[..header.end], leb128, &tagged, &packet[payload.end..]].concat();
    output[header.start] |= HAS_SIZE_FIELD;
    Some(output)
}

/// Returns the `av1C` record of an 8-bit 4:2:0 stream.
pub fn create_av1_record(first_packet: &[u8]) -> Vec<u8> {
    let SequenceHeader { profile, level, is_high_tier, .. } = parse_header(first_packet).unwrap_or_default();
    let fields = [0x81, (profile << 5 | level) as u8, u8::from(is_high_tier) << 7 | 0x0C, 0];
    let obu = find_sequence_header(first_packet).map_or(0..0, |obu| obu.header.start..obu.payload.end);
    [&fields, &first_packet[obu]].concat()
}
