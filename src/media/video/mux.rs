//! Interleaves an encoded clip's packets, and lays out its container.

use super::clip::{Clip, ClipAudio, Container, Layout, Packet};
use super::codec::Codec;
use super::color::ColorTags;
use super::encoder_input::get_output_matrix;
use super::{matroska, mp4};
use crate::Result;

/// Returns an encoder's VP9 or AV1 `packet` with the output matrix signaled, or `None` if there is nothing to change.
pub fn tag_encoded_packet(codec: &str, packet: &[u8]) -> Option<Vec<u8>> {
    let color = ColorTags::new(get_output_matrix(codec).into(), Some(false));
    Codec::from_name(codec).filter(|codec| matches!(codec, Codec::Vp9 | Codec::Av1))?.tag_packet(&[], packet, color)
}

/// Returns the packets of `audio`, without those that hold only padding.
fn list_audio_packets(audio: &ClipAudio) -> impl Iterator<Item = Packet> {
    let duration = audio.codec.packet_ticks();
    let times = (0..audio.end_tick()).step_by(duration as usize);
    times.zip(&audio.packet_sizes).map(move |(time, &size)| Packet {
        is_audio: true,
        size,
        time,
        duration,
        is_key: true,
    })
}

/// Merges the packets of both tracks by decode time.
fn interleave_packets(clip: &Clip) -> Vec<Packet> {
    let timescale = clip.audio.as_ref().map_or(1.0, |audio| f64::from(audio.timescale()));
    let mut audio_packets = clip.audio.iter().flat_map(list_audio_packets).peekable();
    let mut packets = Vec::new();
    for (&(size, frame_index, is_key), decode_index) in clip.packets.iter().zip(0..) {
        let decode_tick = clip.frames_to_seconds(decode_index) * timescale;
        packets.extend(std::iter::from_fn(|| audio_packets.next_if(|packet| (packet.time as f64) < decode_tick)));
        packets.push(Packet { is_audio: false, size, time: frame_index.into(), duration: 1, is_key });
    }
    packets.extend(audio_packets);
    packets
}

/// Returns the container's bytes, and the position of each packet in them. Each track's packets keep their order.
pub fn mux_clip(clip: &Clip) -> Result<Layout> {
    let packets = interleave_packets(clip);
    let (framing, packet_offsets) = match clip.container {
        Container::Mp4 => mp4::write_framing(clip, &packets)?,
        Container::WebM => matroska::write_framing(clip, &packets),
    };
    Ok(Layout { framing, packet_offsets, packet_tracks: packets.iter().map(|packet| packet.is_audio.into()).collect() })
}
