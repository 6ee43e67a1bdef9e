//! Wraps selected packets in a live Matroska stream, for a decoder in another process.

use super::write::{encode_block_header, encode_file_header, encode_info, encode_track_entry, encode_video_settings};
use crate::media::container::matroska::ebml::{VIDEO_TRACK, encode_header, encode_master, encode_uint, id};
use crate::media::video::track::Track;

const UNKNOWN_SIZE: u8 = 0xFF;

/// Returns the bytes that precede the first packet.
pub fn encode_stream_header(track: &Track) -> Vec<u8> {
    let description = &track.description;
    let matrix = description.color.matrix.map(|code| encode_uint(id::MATRIX_COEFFICIENTS, code.into()));
    let range =
        description.color.is_full_range.map(|is_full_range| encode_uint(id::RANGE, 1 + u64::from(is_full_range)));
    let video = encode_video_settings(description.size, &[matrix, range].map(Option::unwrap_or_default));
    let entry = encode_track_entry(VIDEO_TRACK, description.codec.matroska_id(), &description.record, &[video]);
    let segment = [&id::SEGMENT.to_be_bytes()[..], &[UNKNOWN_SIZE]].concat();
    [encode_file_header("matroska"), segment, encode_info(Vec::new()), encode_master(id::TRACKS, &[entry])].concat()
}

/// Returns the bytes that precede a packet of `size` bytes, whose decoded frame will have `timestamp`.
pub fn encode_packet_header(timestamp: u64, is_key: bool, size: u32) -> Vec<u8> {
    let block_header = encode_block_header(id::SIMPLE_BLOCK, VIDEO_TRACK, 0, is_key, size);
    let body = [encode_uint(id::TIMESTAMP, timestamp), block_header].concat();
    [encode_header(id::CLUSTER, body.len() as u64 + u64::from(size)), body].concat()
}
