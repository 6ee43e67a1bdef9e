//! Writes the framing of a WebM file.

use super::blocks::KEY_FRAME_FLAG;
use crate::media::container::matroska::ebml::{
    AUDIO_TRACK, VIDEO_TRACK, encode_binary, encode_header, encode_master, encode_u64, encode_uint, id,
};
use crate::media::video::clip::{Clip, ClipAudio, Packet};
use crate::media::video::color::BT709;
use crate::media::video::encoder_input::get_output_matrix;

/// A block's timestamp is a signed 16-bit offset from its cluster's.
const MAX_CLUSTER_MILLISECONDS: i64 = 30_000;
/// How much Opus a player decodes before the target of a seek.
const OPUS_PRE_ROLL_NANOSECONDS: u64 = 80_000_000;

pub(super) fn encode_file_header(doc_type: &str) -> Vec<u8> {
    let versions = [encode_uint(id::DOC_TYPE_VERSION, 4), encode_uint(id::DOC_TYPE_READ_VERSION, 2)].concat();
    encode_master(id::EBML, &[encode_binary(id::DOC_TYPE, doc_type.as_bytes()), versions])
}

/// Encodes the `Info` element, with a tick of one millisecond.
pub(super) fn encode_info(extra_children: Vec<u8>) -> Vec<u8> {
    let apps = [id::MUXING_APP, id::WRITING_APP].map(|id| encode_binary(id, b"tensorspan")).concat();
    encode_master(id::INFO, &[encode_uint(id::TIMESTAMP_SCALE, 1_000_000), apps, extra_children])
}

/// `track_type` is also the track's number and UID.
pub(super) fn encode_track_entry(
    track_type: u64,
    codec_id: &str,
    record: &[u8],
    extra_children: &[Vec<u8>],
) -> Vec<u8> {
    let numbers = [id::TRACK_NUMBER, id::TRACK_UID, id::TRACK_TYPE].map(|id| encode_uint(id, track_type)).concat();
    let codec_id = encode_binary(id::CODEC_ID, codec_id.as_bytes());
    let record = if record.is_empty() { Vec::new() } else { encode_binary(id::CODEC_PRIVATE, record) };
    encode_master(id::TRACK_ENTRY, &[numbers, codec_id, record, extra_children.concat()])
}

pub(super) fn encode_video_settings([width, height]: [u32; 2], color_children: &[Vec<u8>]) -> Vec<u8> {
    let size = [encode_uint(id::PIXEL_WIDTH, width.into()), encode_uint(id::PIXEL_HEIGHT, height.into())].concat();
    encode_master(id::VIDEO, &[size, encode_master(id::COLOUR, color_children)])
}

/// Returns the bytes that precede a block's frame of `size` bytes. `time` is relative to the cluster's.
pub(super) fn encode_block_header(id: u32, track_number: u64, time: i16, is_key: bool, size: u32) -> Vec<u8> {
    let [high, low] = time.to_be_bytes();
    let flags = if is_key { KEY_FRAME_FLAG } else { 0 };
    [encode_header(id, 4 + u64::from(size)), vec![0x80 | track_number as u8, high, low, flags]].concat()
}

fn to_nanoseconds(seconds: f64) -> u64 {
    (seconds * 1e9).round() as u64
}

fn encode_opus_track(audio: &ClipAudio) -> Vec<u8> {
    let timescale = f64::from(audio.timescale());
    let settings = [
        encode_u64(id::SAMPLING_FREQUENCY, timescale.to_bits()),
        encode_uint(id::CHANNELS, audio.channel_count.into()),
    ];
    let children = [
        encode_uint(id::CODEC_DELAY, to_nanoseconds(f64::from(audio.delay) / timescale)),
        encode_uint(id::SEEK_PRE_ROLL, OPUS_PRE_ROLL_NANOSECONDS),
        encode_master(id::AUDIO, &settings),
    ];
    let opus_head: [&[u8]; 5] = [
        b"OpusHead\x01",
        &[audio.channel_count],
        &audio.delay.to_le_bytes(),
        &audio.sample_rate.to_le_bytes(),
        &[0; 3],
    ];
    encode_track_entry(AUDIO_TRACK, "A_OPUS", &opus_head.concat(), &children)
}

fn encode_tracks(clip: &Clip) -> Vec<u8> {
    let color = [
        encode_uint(id::MATRIX_COEFFICIENTS, get_output_matrix(&clip.codec).into()),
        encode_uint(id::TRANSFER_CHARACTERISTICS, BT709.into()),
        encode_uint(id::PRIMARIES, BT709.into()),
        encode_uint(id::RANGE, 1),
    ];
    let children = [
        encode_uint(id::DEFAULT_DURATION, to_nanoseconds(clip.frames_to_seconds(1))),
        encode_video_settings([clip.width.into(), clip.height.into()], &color),
    ];
    let codec_id = format!("V_{}", clip.codec.to_ascii_uppercase());
    let video = encode_track_entry(VIDEO_TRACK, &codec_id, &clip.create_record(), &children);
    encode_master(id::TRACKS, &[video, clip.audio.as_ref().map(encode_opus_track).unwrap_or_default()])
}

/// Returns the bytes that precede `packet`. An audio packet that ends in padding needs a block group.
fn encode_packet_header(clip: &Clip, packet: &Packet, time: i16) -> Vec<u8> {
    let Some(audio) = clip.audio.as_ref().filter(|_| packet.is_audio) else {
        return encode_block_header(id::SIMPLE_BLOCK, VIDEO_TRACK, time, packet.is_key, packet.size);
    };
    let padding_ticks = (packet.time + u64::from(packet.duration)).saturating_sub(audio.end_tick());
    if padding_ticks == 0 {
        return encode_block_header(id::SIMPLE_BLOCK, AUDIO_TRACK, time, true, packet.size);
    }
    let padding = encode_u64(id::DISCARD_PADDING, to_nanoseconds(padding_ticks as f64 / f64::from(audio.timescale())));
    let group = [padding, encode_block_header(id::BLOCK, AUDIO_TRACK, time, false, packet.size)].concat();
    [encode_header(id::BLOCK_GROUP, group.len() as u64 + u64::from(packet.size)), group].concat()
}

/// Its size does not depend on `cues_position`.
fn encode_seek_head(cues_position: u64) -> Vec<u8> {
    let seek = [encode_uint(id::SEEK_ID, id::CUES.into()), encode_u64(id::SEEK_POSITION, cues_position)];
    encode_master(id::SEEK_HEAD, &[encode_master(id::SEEK, &seek)])
}

fn encode_cue_point(time: u64, cluster_position: u64) -> Vec<u8> {
    let position = [encode_uint(id::CUE_TRACK, VIDEO_TRACK), encode_uint(id::CUE_CLUSTER_POSITION, cluster_position)];
    encode_master(id::CUE_POINT, &[encode_uint(id::CUE_TIME, time), encode_master(id::CUE_TRACK_POSITIONS, &position)])
}

/// Returns the file without the data of `packets`, and the offset in it at which each packet is inserted.
pub fn write_framing(clip: &Clip, packets: &[Packet]) -> (Vec<u8>, Vec<u32>) {
    let get_milliseconds = |packet: &Packet| {
        let audio = clip.audio.as_ref().filter(|_| packet.is_audio);
        let video_seconds = clip.frames_to_seconds(packet.time);
        (1000.0 * audio.map_or(video_seconds, |audio| packet.time as f64 / f64::from(audio.timescale()))).round() as i64
    };
    let audio_seconds = clip.audio.as_ref().map_or(0.0, ClipAudio::duration_seconds);
    let duration_ms = 1000.0 * clip.frames_to_seconds(clip.packets.len() as u64).max(audio_seconds);
    let metadata = [encode_info(encode_u64(id::DURATION, duration_ms.to_bits())), encode_tracks(clip)].concat();

    let is_key_frame = |packet: &Packet| packet.is_key && !packet.is_audio;
    let mut clusters = Vec::new();
    let mut packet_offsets = Vec::new();
    let mut cue_points = Vec::new();
    let mut position = (encode_seek_head(0).len() + metadata.len()) as u64;
    let mut remaining = packets;
    while let [first, later @ ..] = remaining {
        let time = get_milliseconds(first);
        let fits_cluster = |packet: &&Packet| {
            !is_key_frame(packet) && (get_milliseconds(packet) - time).abs() < MAX_CLUSTER_MILLISECONDS
        };
        let cluster;
        (cluster, remaining) = remaining.split_at(1 + later.iter().take_while(fits_cluster).count());
        if is_key_frame(first) {
            cue_points.push(encode_cue_point(time as u64, position));
        }
        let encode = |packet| encode_packet_header(clip, packet, (get_milliseconds(packet) - time) as i16);
        let packet_headers: Vec<_> = cluster.iter().map(encode).collect();
        let timestamp = encode_uint(id::TIMESTAMP, time as u64);
        let block_sizes =
            cluster.iter().zip(&packet_headers).map(|(packet, header)| header.len() as u64 + u64::from(packet.size));
        let body_size = timestamp.len() as u64 + block_sizes.sum::<u64>();
        let cluster_header = encode_header(id::CLUSTER, body_size);
        position += cluster_header.len() as u64 + body_size;
        clusters.extend([cluster_header, timestamp].concat());
        for header in packet_headers {
            clusters.extend(header);
            packet_offsets.push(clusters.len() as u32);
        }
    }
    let cues = encode_master(id::CUES, &cue_points);
    let segment_header = encode_header(id::SEGMENT, position + cues.len() as u64);
    let prefix = [encode_file_header("webm"), segment_header, encode_seek_head(position), metadata].concat();
    packet_offsets.iter_mut().for_each(|offset| *offset += prefix.len() as u32);
    ([prefix, clusters, cues].concat(), packet_offsets)
}
