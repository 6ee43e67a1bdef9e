//! A track's sample entry: its codec, size and color.

use mp4_atom::{Colr, Esds, Pasp, VpcC};

use crate::Result;
use crate::media::container::mp4::boxes::{BoxBody, create_corruption_error};
use crate::media::video::codec::Codec;
use crate::media::video::color::ColorTags;
use crate::media::video::display_tags::DisplayTags;
use crate::media::video::track::TrackDescription;

/// The size of the fixed fields of a visual sample entry, which its child boxes follow.
const VISUAL_FIELDS_BYTES: usize = 78;

/// Parses the first entry of `stsd`.
pub fn parse_sample_entry(stsd: BoxBody) -> Result<TrackDescription> {
    let entries = BoxBody(stsd.0.get(8..).unwrap_or_default());
    let entry = entries.children().next().filter(|(_, body)| body.len() >= VISUAL_FIELDS_BYTES);
    let (stored_kind, body) = entry.ok_or_else(|| create_corruption_error("the video track has no sample entry"))?;
    let boxes = BoxBody(&body[VISUAL_FIELDS_BYTES..]);
    let kind = *boxes.get_child(b"sinf").get_child(b"frma").0.first_chunk().unwrap_or(&stored_kind);
    let get_record = |kind| boxes.get_child(kind).0.to_vec();
    let create_codec = |name: &str, id: &str| Codec::Other { name: name.into(), matroska_id: id.into() };
    let es_config = boxes.decode_optional::<Esds>().ok().flatten().map(|esds| esds.es_desc.dec_config);
    let (codec, record) = match (&kind, es_config.as_ref().map(|es_config| es_config.object_type_indication)) {
        (b"avc1" | b"avc3" | b"dva1" | b"dvav", _) => (Codec::H264, get_record(b"avcC")),
        (b"hvc1" | b"hev1" | b"dvh1" | b"dvhe", _) => (Codec::Hevc, get_record(b"hvcC")),
        (b"av01", _) => (Codec::Av1, get_record(b"av1C")),
        (b"vp08", _) => (Codec::Vp8, Vec::new()),
        (b"vp09", _) => (Codec::Vp9, Vec::new()),
        (b"mp4v", Some(0x20)) => {
            let specific = es_config.and_then(|es_config| es_config.dec_specific);
            (create_codec("mpeg4", "V_MPEG4/ISO/ASP"), specific.map(|specific| specific.raw).unwrap_or_default())
        }
        (b"mp4v", Some(0x60..=0x65)) => (create_codec("mpeg2", "V_MPEG2"), Vec::new()),
        (b"mp4v", Some(0x6C)) | (b"jpeg", _) => (create_codec("mjpeg", "V_MJPEG"), Vec::new()),
        _ => {
            let name = if kind.starts_with(b"ap") { "prores".into() } else { kind.escape_ascii().to_string() };
            (create_codec(name.trim(), "V_QUICKTIME"), [&(body.len() as u32 + 8).to_be_bytes(), &kind, body].concat())
        }
    };
    let (color, mut display) = parse_color(boxes);
    if let Ok(Some(pasp)) = boxes.decode_optional::<Pasp>() {
        display = display.with_pixel_size(pasp.h_spacing.into(), pasp.v_spacing.into());
    }
    Ok(TrackDescription {
        codec,
        record,
        size: [24, 26].map(|offset| u16::from_be_bytes([body[offset], body[offset + 1]]).into()),
        color,
        display,
        unsupported_reason: (&stored_kind == b"encv").then_some("it is encrypted"),
        ..TrackDescription::default()
    })
}

fn parse_color(boxes: BoxBody) -> (ColorTags, DisplayTags) {
    let colr_codes = boxes.find_all(b"colr").find_map(|colr| match colr.decode().ok()? {
        Colr::Nclx { colour_primaries, transfer_characteristics, matrix_coefficients, full_range_flag } => {
            Some(([colour_primaries, transfer_characteristics, matrix_coefficients], Some(full_range_flag)))
        }
        Colr::Nclc { colour_primaries, transfer_characteristics, matrix_coefficients } => {
            Some(([colour_primaries, transfer_characteristics, matrix_coefficients], None))
        }
        _ => None,
    });
    let get_vpcc_codes = || {
        let vpcc = boxes.decode_optional::<VpcC>().ok()??;
        let codes = [vpcc.color_primaries, vpcc.transfer_characteristics, vpcc.matrix_coefficients];
        Some((codes.map(u16::from), Some(vpcc.video_full_range_flag)))
    };
    let Some((codes, is_full_range)) = colr_codes.or_else(get_vpcc_codes) else { return Default::default() };
    let [primaries, transfer, matrix] = codes.map(u64::from);
    (ColorTags::new(matrix, is_full_range), DisplayTags::from_codes(primaries, transfer))
}
