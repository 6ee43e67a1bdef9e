//! HEVC: the `hvcC` record, the sequence parameter set (SPS) and NAL unit types.

use super::bits::BitReader;
use super::header::{CHROMA_444, PacketKind, SequenceHeader};
use super::nal;

const SPS: u8 = 33;
/// The offset in the record of the byte with `numTemporalLayers` and `lengthSizeMinusOne`.
const LENGTH_FIELD: usize = 21;

fn get_unit_type(unit: &[u8]) -> u8 {
    unit.first().map_or(u8::MAX, |header| header >> 1 & 0x3F)
}

pub fn format_codec_string(record: &[u8]) -> Option<String> {
    let record: &[u8; 13] = record.first_chunk()?;
    let profile_space = ["", "A", "B", "C"][usize::from(record[1] >> 6)];
    let compatibility = u32::from_be_bytes(*record[2..].first_chunk()?).reverse_bits();
    let tier = if record[1] & 0x20 == 0 { 'L' } else { 'H' };
    let prefix = format!("hvc1.{profile_space}{}.{compatibility:x}.{tier}{}", record[1] & 0x1F, record[12]);
    let last_constraint = record[6..12].iter().rposition(|&byte| byte != 0).unwrap_or(0);
    Some(record[6..=6 + last_constraint].iter().fold(prefix, |text, byte| format!("{text}.{byte:02x}")))
}

fn find_record_sps(record: &[u8]) -> Option<&[u8]> {
    let mut arrays = record.get(LENGTH_FIELD + 2..)?;
    loop {
        let (&[_, high, low], rest) = arrays.split_first_chunk()?;
        arrays = rest;
        for unit in nal::split_length_prefixed(rest, 2).take(u16::from_be_bytes([high, low]).into()) {
            if get_unit_type(unit) == SPS {
                return Some(unit);
            }
            arrays = &arrays[2 + unit.len()..];
        }
    }
}

/// Parses the base layer's SPS in `packet`, or else the one in `record`.
pub fn parse_header(record: &[u8], packet: &[u8]) -> Option<SequenceHeader> {
    let is_base_sps = |unit: &&[u8]| get_unit_type(unit) == SPS && unit[1] >> 3 == 0;
    let sps = nal::split_packet(packet, record.get(LENGTH_FIELD)).find(is_base_sps).or_else(|| find_record_sps(record));
    let reader = &mut BitReader::from_nal_payload(sps?.get(2..)?);
    let sub_layer_count = reader.read_bits(8)? >> 1 & 7;
    reader.read_bits(96)?; // profile, tier and level
    let presence_flags = reader.read_bits(if sub_layer_count > 0 { 16 } else { 0 })?;
    for layer in 0..sub_layer_count {
        let flags = presence_flags >> (14 - 2 * layer);
        reader.read_bits(88 * (flags >> 1 & 1) + 8 * (flags & 1))?;
    }
    reader.read_golomb()?;
    let chroma_format = reader.read_golomb()?;
    reader.read_bits((chroma_format == CHROMA_444).into())?;
    let coded_size = [reader.read_golomb()?, reader.read_golomb()?];
    let size = Some(nal::read_cropped_size(reader, coded_size, chroma_format, 1)?);
    let bit_depth = reader.read_golomb()?.checked_add(8)?;
    let mut header = SequenceHeader { size, chroma_format, bit_depth, ..SequenceHeader::default() };
    skip_to_vui(reader, sub_layer_count).and_then(|()| nal::read_vui(reader, &mut header));
    Some(header)
}

/// Skips the fields between the luma bit depth and the VUI.
fn skip_to_vui(reader: &mut BitReader, sub_layer_count: u32) -> Option<()> {
    reader.read_golomb()?;
    let order_count_bits = reader.read_golomb()?.min(12) + 4;
    let ordering_info_count = if reader.read_flag()? { sub_layer_count + 1 } else { 1 };
    reader.skip_golombs(3 * ordering_info_count + 6)?;
    if reader.read_optional_bits(1)? == 1 {
        // scaling_list_data
        for (list_count, coefficient_count) in [(6, 16), (6, 64), (6, 65), (2, 65)] {
            for _ in 0..list_count {
                let code_count = if reader.read_flag()? { coefficient_count } else { 1 };
                reader.skip_golombs(code_count)?;
            }
        }
    }
    if reader.read_bits(3)? & 1 == 1 {
        reader.read_bits(8)?; // PCM
        reader.skip_golombs(2)?;
        reader.read_flag()?;
    }
    // Short-term reference picture sets, each of which may be predicted from the previous one.
    let mut picture_count = 0;
    for set_index in 0..reader.read_golomb()? {
        if set_index > 0 && reader.read_flag()? {
            reader.read_flag()?;
            reader.read_golomb()?;
            picture_count = (0..=picture_count)
                .try_fold(0, |count, _| Some(count + u32::from(reader.read_flag()? || reader.read_flag()?)))?;
        } else {
            picture_count = reader.read_golomb()?.checked_add(reader.read_golomb()?)?;
            (0..picture_count).try_for_each(|_| reader.read_golomb().and_then(|_| reader.read_flag()).map(drop))?;
        }
    }
    if reader.read_flag()? {
        // Long-term reference pictures.
        (0..reader.read_golomb()?).try_for_each(|_| reader.read_bits(order_count_bits + 1).map(drop))?;
    }
    reader.read_bits(2).map(drop)
}

pub fn classify_packet(record: &[u8], packet: &[u8]) -> PacketKind {
    let layer_count = record.get(LENGTH_FIELD).map_or(0, |byte| byte >> 3 & 7);
    let units = || nal::split_packet(packet, record.get(LENGTH_FIELD));
    let has_parameter_sets = units().any(|unit| (32..=37).contains(&get_unit_type(unit)));
    match units().find(|unit| get_unit_type(unit) < 32).map(|slice| (get_unit_type(slice), slice[1] & 7)) {
        Some((16..=20, _)) => PacketKind::Idr,
        // Only higher temporal layers reference these types, and this is the highest.
        Some((0 | 2 | 4 | 6 | 8, layer)) if layer == layer_count && !has_parameter_sets => PacketKind::Disposable,
        _ => PacketKind::Reference,
    }
}
