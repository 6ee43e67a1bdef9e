//! The `Tracks` element.

use crate::Result;
use crate::media::container::TrackKind;
use crate::media::container::matroska::ebml::{AUDIO_TRACK, Element, VIDEO_TRACK, id};
use crate::media::image::Orientation;
use crate::media::video::codec::Codec;
use crate::media::video::color::ColorTags;
use crate::media::video::display_tags::DisplayTags;
use crate::media::video::track::{TrackDescription, matrix_to_orientation};

pub struct VideoTrack {
    pub number: u64,
    pub frame_nanoseconds: Option<u64>,
    pub description: TrackDescription,
}

impl VideoTrack {
    /// Selects the first enabled video track, or else the first video track.
    pub fn select(tracks: Element) -> Result<Self> {
        let find_tracks = |track_type| {
            tracks.find_all(id::TRACK_ENTRY).filter(move |entry| entry.get_uint(id::TRACK_TYPE) == Some(track_type))
        };
        let entry = find_tracks(VIDEO_TRACK).min_by_key(|entry| entry.get_uint(id::FLAG_ENABLED) == Some(0));
        let entry = entry.ok_or_else(|| TrackKind::Video.create_missing_error())?;
        let video = entry.get_child(id::VIDEO);
        let color = video.get_child(id::COLOUR);
        let is_full_range = color.get_uint(id::RANGE).filter(|range| matches!(range, 1 | 2)).map(|range| range == 2);
        let has_content_encoding = entry.find_all(id::CONTENT_ENCODINGS).next().is_some();
        let description = TrackDescription {
            codec: Codec::from_matroska_id(
                String::from_utf8_lossy(entry.get_child(id::CODEC_ID).0).trim_end_matches('\0'),
            ),
            record: entry.get_child(id::CODEC_PRIVATE).0.to_vec(),
            size: [id::PIXEL_WIDTH, id::PIXEL_HEIGHT]
                .map(|id| video.get_child(id).to_uint().try_into().unwrap_or(u32::MAX)),
            orientation: parse_orientation(video.get_child(id::PROJECTION)),
            color: ColorTags::new(color.get_uint(id::MATRIX_COEFFICIENTS).unwrap_or(u64::MAX), is_full_range),
            display: parse_display_tags(video),
            unsupported_reason: has_content_encoding.then_some("its blocks are encrypted or compressed"),
            has_audio: find_tracks(AUDIO_TRACK).next().is_some(),
        };
        let frame_nanoseconds = entry.get_uint(id::DEFAULT_DURATION).filter(|&duration| duration > 0);
        Ok(Self { number: entry.get_child(id::TRACK_NUMBER).to_uint(), frame_nanoseconds, description })
    }
}

fn parse_display_tags(video: Element) -> DisplayTags {
    let get_code = |id| video.get_child(id::COLOUR).get_child(id).to_uint();
    let get_length = |id| video.get_child(id).to_uint() as f64;
    DisplayTags::from_codes(get_code(id::PRIMARIES), get_code(id::TRANSFER_CHARACTERISTICS)).with_pixel_size(
        get_length(id::DISPLAY_WIDTH) * get_length(id::PIXEL_HEIGHT),
        get_length(id::DISPLAY_HEIGHT) * get_length(id::PIXEL_WIDTH),
    )
}

/// In a rectangular projection, a yaw of 180° mirrors the frame, and the roll then rotates it counterclockwise.
fn parse_orientation(projection: Element) -> Orientation {
    if projection.get_child(id::PROJECTION_TYPE).to_uint() != 0 {
        return Orientation::default();
    }
    let quarter_turns = (projection.get_float(id::PROJECTION_POSE_ROLL) / 90.0).round() as i32;
    let (cos, sin) = [(1.0, 0.0), (0.0, 1.0), (-1.0, 0.0), (0.0, -1.0)][quarter_turns.rem_euclid(4) as usize];
    let mirror = if projection.get_float(id::PROJECTION_POSE_YAW).abs() == 180.0 { -1.0 } else { 1.0 };
    matrix_to_orientation([mirror * cos, -mirror * sin, sin, cos])
}
