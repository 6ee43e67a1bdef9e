//! H.264: the `avcC` record, the sequence parameter set (SPS) and NAL unit types.

use super::bits::BitReader;
use super::header::{CHROMA_420, CHROMA_444, PacketKind, SequenceHeader};
use super::nal;
use crate::media::video::color::{ColorTags, IDENTITY};

const NON_IDR_SLICE: u8 = 1;
const IDR_SLICE: u8 = 5;
const SPS: u8 = 7;
/// The offset in the record of `lengthSizeMinusOne`.
const LENGTH_FIELD: usize = 4;

fn is_sps(unit: &&[u8]) -> bool {
    unit.first().is_some_and(|header| header & 0x1F == SPS)
}

/// Returns the SPS in `packet`, or else the first one in `record`.
fn find_sps<'a>(record: &'a [u8], packet: &'a [u8]) -> Option<&'a [u8]> {
    let record_units = nal::split_length_prefixed(record.get(6..).unwrap_or_default(), 2).take(1);
    nal::split_packet(packet, record.get(LENGTH_FIELD)).chain(record_units).find(is_sps)
}

pub fn format_codec_string(record: &[u8], packet: &[u8]) -> Option<String> {
    let [_, profile, constraints, level, ..] = *find_sps(record, packet)? else { return None };
    Some(format!("avc1.{profile:02x}{constraints:02x}{level:02x}"))
}

pub fn parse_header(record: &[u8], packet: &[u8]) -> Option<SequenceHeader> {
    parse_sps(find_sps(record, packet)?)
}

fn parse_sps(unit: &[u8]) -> Option<SequenceHeader> {
    let reader = &mut BitReader::from_nal_payload(unit.get(1..)?);
    let mut header = read_sps_before_vui(reader)?;
    nal::read_vui(reader, &mut header);
    Some(header)
}

fn read_sps_before_vui(reader: &mut BitReader) -> Option<SequenceHeader> {
    let profile = reader.read_bits(24)? >> 16;
    reader.read_golomb()?;
    let mut chroma_format = CHROMA_420;
    let mut bit_depth = 8;
    if matches!(profile, 44 | 83 | 86 | 100 | 110 | 118 | 122 | 128 | 134 | 135 | 138 | 139 | 244) {
        chroma_format = reader.read_golomb()?;
        reader.read_bits((chroma_format == CHROMA_444).into())?;
        bit_depth = reader.read_golomb()?.checked_add(8)?;
        reader.read_golomb()?;
        if reader.read_bits(2)? & 1 == 1 {
            let list_count = if chroma_format == CHROMA_444 { 12 } else { 8 };
            (0..list_count).try_for_each(|list_index| skip_scaling_list(reader, list_index))?;
        }
    }
    reader.read_golomb()?;
    // pic_order_cnt_type
    match reader.read_golomb()? {
        0 => reader.skip_golombs(1)?,
        1 => {
            reader.read_flag()?;
            reader.skip_golombs(2)?;
            let cycle_length = reader.read_golomb()?;
            reader.skip_golombs(cycle_length)?;
        }
        _ => {}
    }
    reader.read_golomb()?;
    reader.read_flag()?;
    let [width, height] = [reader.read_golomb()?, reader.read_golomb()?].map(|blocks| (blocks.min(1 << 20) + 1) * 16);
    let field_count = if reader.read_flag()? { 1 } else { 2 };
    reader.read_bits(field_count)?; // mb_adaptive_frame_field_flag if there are fields, and direct_8x8_inference_flag
    let size = Some(nal::read_cropped_size(reader, [width, height * field_count], chroma_format, field_count)?);
    Some(SequenceHeader { size, chroma_format, bit_depth, ..SequenceHeader::default() })
}

fn skip_scaling_list(reader: &mut BitReader, list_index: u32) -> Option<()> {
    let mut scale = if reader.read_flag()? { 8u8 } else { 0 };
    for _ in 0..if list_index < 6 { 16 } else { 64 } {
        if scale != 0 {
            let code = reader.read_golomb()?;
            let delta = code.div_ceil(2) as u8;
            scale = if code % 2 == 1 { scale.wrapping_add(delta) } else { scale.wrapping_sub(delta) };
        }
    }
    Some(())
}

pub fn classify_packet(record: &[u8], packet: &[u8]) -> PacketKind {
    // Each unit's nal_unit_type and nal_ref_idc.
    let headers = || nal::split_packet(packet, record.get(LENGTH_FIELD)).map(|unit| (unit[0] & 0x1F, unit[0] >> 5));
    if headers().any(|(unit_type, _)| unit_type == IDR_SLICE) {
        PacketKind::Idr
    } else if headers().any(|(unit_type, _)| unit_type == NON_IDR_SLICE)
        // SEI, access unit delimiters and filler data do not affect other frames.
        && headers().all(|header| matches!(header, (NON_IDR_SLICE, 0) | (6 | 9 | 12, _)))
    {
        PacketKind::Disposable
    } else {
        PacketKind::Reference
    }
}

/// Returns the SPS `unit` with the tags that it lacks taken from `defaults`, or `None` if it has a valid matrix.
fn tag_sps(unit: &[u8], defaults: ColorTags) -> Option<Vec<u8>> {
    let SequenceHeader { color, chroma_format, .. } = parse_sps(unit).filter(|_| unit.len() <= BitReader::MAX_BYTES)?;
    let is_valid = |&matrix: &u8| matrix != IDENTITY || chroma_format == CHROMA_444;
    color.matrix.filter(is_valid).is_none().then_some(())?;
    let matrix = ColorTags { matrix: defaults.matrix.filter(is_valid), ..defaults }.effective_matrix();
    let is_full_range = color.is_full_range.unwrap_or(defaults.has_full_range());
    // The video signal type, with an unspecified video format, primaries and transfer function.
    let signal_type = 0b11_0101 << 24 | u64::from(is_full_range) << 25 | 0x02_0200 | u64::from(matrix);

    let reader = &mut BitReader::from_nal_payload(&unit[1..]);
    read_sps_before_vui(reader)?;
    let vui_start = reader.position();
    let payload = if reader.read_flag()? {
        nal::read_pixel_size(reader)?;
        let signal_type_start = reader.position();
        if reader.read_flag()? {
            reader.read_bits(4)?;
            reader.read_optional_bits(24)?;
        }
        reader.splice(signal_type_start, signal_type, 30)
    } else {
        // A new VUI, without the two optional parts before the signal type and the six after it.
        reader.splice(vui_start, (0b100 << 30 | signal_type) << 6, 39)
    };
    let mut tagged = vec![unit[0]];
    nal::append_escaped(&mut tagged, &payload);
    Some(tagged)
}

/// Replaces `sps`, a subslice of `bytes` that follows a length of `length_size` bytes, with its tagged version.
fn replace_sps(bytes: &[u8], sps: &[u8], length_size: usize, defaults: ColorTags) -> Option<Vec<u8>> {
    let tagged = tag_sps(sps, defaults)?;
    let start = sps.as_ptr().addr() - bytes.as_ptr().addr();
    let length = (tagged.len() as u32).to_be_bytes();
    let (overflow, length) = length.split_at(4 - length_size);
    let parts = [&bytes[..start - length_size], length, &tagged, &bytes[start + sps.len()..]];
    overflow.iter().all(|&byte| byte == 0).then(|| parts.concat())
}

/// Applies [`tag_sps`] to the first SPS of `record`.
pub fn tag_record(record: &[u8], defaults: ColorTags) -> Option<Vec<u8>> {
    replace_sps(record, find_sps(record, &[])?, 2, defaults)
}

/// Applies [`tag_sps`] to the first SPS of `packet`.
pub fn tag_packet(record: &[u8], packet: &[u8], defaults: ColorTags) -> Option<Vec<u8>> {
    let length_field = record.get(LENGTH_FIELD);
    let sps = nal::split_packet(packet, length_field).find(is_sps)?;
    if let Some(length_size) = nal::get_length_size(length_field) {
        return replace_sps(packet, sps, length_size, defaults);
    }
    let end = sps.windows(3).position(|bytes| bytes == nal::START_CODE || bytes == [0; 3]).unwrap_or(sps.len());
    let start = packet.len() - sps.len();
    Some([&packet[..start], &tag_sps(&sps[..end], defaults)?, &sps[end..]].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// ffmpeg's `trace_headers` reads the second as the first, with only a matrix of 6 added.
    const UNTAGGED_SPS: [u8; 7] = [0x67, 0x42, 0, 10, 0xF8, 0x41, 0xA2];
    const TAGGED_SPS: [u8; 12] = [0x67, 0x42, 0, 10, 0xF8, 0x41, 0xA4, 0xD4, 0x08, 0x08, 0x18, 0x08];

    fn create_record(sps: &[u8]) -> Vec<u8> {
        [&[1, 0x42, 0, 10, 0xFF, 0xE1, 0, sps.len() as u8], sps, &[1, 0, 4, 0x68, 0xCE, 0x38, 0x80]].concat()
    }

    #[test]
    fn an_sps_without_vui_is_tagged_once() {
        let untagged = create_record(&UNTAGGED_SPS);
        let tagged = create_record(&TAGGED_SPS);
        assert_eq!(tag_record(&untagged, ColorTags::default()).as_ref(), Some(&tagged));
        assert_eq!(tag_record(&tagged, ColorTags::new(1, None)), None);
        for length in 0..15 {
            assert_eq!(tag_record(&untagged[..length], ColorTags::default()), None);
        }
    }

    #[test]
    fn an_in_band_sps_is_tagged_in_both_framings() {
        let prefixed =
            |sps: &[u8]| [&[0, 0, 0, 2, 9, 0x10, 0, 0, 0, sps.len() as u8], sps, &[0, 0, 0, 1, 0x65]].concat();
        let actual = tag_packet(&create_record(&UNTAGGED_SPS), &prefixed(&UNTAGGED_SPS), ColorTags::default());
        assert_eq!(actual, Some(prefixed(&TAGGED_SPS)));
        let annex_b = |sps: &[u8]| [&[0, 0, 0, 1], sps, &[0, 0, 0, 1, 0x65, 0x88]].concat();
        assert_eq!(tag_packet(&[], &annex_b(&UNTAGGED_SPS), ColorTags::default()), Some(annex_b(&TAGGED_SPS)));
    }

    #[test]
    fn tagging_a_random_sps_changes_only_its_color() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut tagged_count = 0;
        for _ in 0..3000 {
            let noise = (0..rng.usize(..60)).map(|_| rng.u8(..) | rng.u8(..));
            let untagged = create_record(&[0x67, 0x64].into_iter().chain(noise).collect::<Vec<_>>());
            let Some(tagged) = tag_record(&untagged, ColorTags::new(1, None)) else { continue };
            let [before, after] = [untagged, tagged].map(|record| parse_header(&record, &[]).unwrap());
            assert_eq!(after.size, before.size);
            assert_eq!((after.chroma_format, after.bit_depth), (before.chroma_format, before.bit_depth));
            assert_eq!(after.color, ColorTags::new(1, before.color.is_full_range.or(Some(false))));
            tagged_count += 1;
        }
        assert!(tagged_count > 100, "{tagged_count}");
    }
}
