//! The input and output of muxing: an encoded clip's tracks, its packets and the container's layout.

use super::codec::create_av1_record;

/// Opus timestamps use this rate, regardless of the input's sample rate.
const OPUS_TIMESCALE: u32 = 48_000;

/// A container format that can be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "lowercase")]
pub enum Container {
    /// MP4, with the `moov` box first.
    Mp4,
    /// WebM, with cues.
    WebM,
}

/// An audio codec that can be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "lowercase")]
pub enum AudioCodec {
    /// AAC-LC.
    Aac,
    /// Opus in 20 ms packets.
    Opus,
}

impl AudioCodec {
    /// Returns the ticks per second of the track's timestamps, for input at `sample_rate`.
    pub(super) fn get_timescale(self, sample_rate: u32) -> u32 {
        if self == Self::Opus { OPUS_TIMESCALE } else { sample_rate }
    }

    /// The duration of every packet.
    pub(super) fn packet_ticks(self) -> u32 {
        if self == Self::Opus { OPUS_TIMESCALE / 50 } else { 1024 }
    }
}

/// The audio track of a [`Clip`].
#[derive(Clone, Debug, serde::Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub struct ClipAudio {
    /// The codec of the packets.
    pub codec: AudioCodec,
    /// For AAC, the encoder's `AudioSpecificConfig`.
    pub config: Vec<u8>,
    /// The sample rate of the encoder's input.
    pub sample_rate: u32,
    /// The number of channels.
    pub channel_count: u8,
    /// The number of sample frames in the input, without padding.
    pub frame_count: u64,
    /// The ticks that a player must skip at the start. See [`measure_encoder_delay`](super::measure_encoder_delay).
    pub delay: u16,
    /// The size of each packet in bytes.
    pub packet_sizes: Vec<u32>,
}

impl ClipAudio {
    pub(super) fn timescale(&self) -> u32 {
        self.codec.get_timescale(self.sample_rate)
    }

    pub(super) fn duration_seconds(&self) -> f64 {
        self.frame_count as f64 / f64::from(self.sample_rate)
    }

    /// The tick at which the audio ends and the padding starts.
    pub(super) fn end_tick(&self) -> u64 {
        (self.duration_seconds() * f64::from(self.timescale())).round() as u64 + u64::from(self.delay)
    }
}

/// One encoded video frame or block of audio.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Packet {
    pub is_audio: bool,
    pub size: u32,
    /// The frame index for video, and the start tick for audio.
    pub time: u64,
    /// In the unit of `time`.
    pub duration: u32,
    pub is_key: bool,
}

/// A container file without the bytes of its packets.
#[derive(Clone, Debug)]
pub struct Layout {
    /// The container's own bytes.
    pub framing: Vec<u8>,
    /// For each packet in file order, the offset in `framing` at which it is inserted.
    pub packet_offsets: Vec<u32>,
    /// For each packet in file order, its track: 0 for video and 1 for audio.
    pub packet_tracks: Vec<u8>,
}

/// An encoded clip: 8-bit 4:2:0 limited-range video, and optional audio.
#[derive(Clone, Debug, serde::Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub struct Clip {
    /// The format to write.
    pub container: Container,
    /// `h264`, `vp8`, `vp9` or `av1`.
    pub codec: String,
    /// For H.264 the `avcC` record, and for AV1 the first packet.
    pub config: Vec<u8>,
    /// In pixels.
    pub width: u16,
    /// In pixels.
    pub height: u16,
    /// The numerator and denominator of the frames per second.
    pub frame_rate: [u32; 2],
    /// The video packets in decode order: each one's size in bytes, its frame index, and whether it is a key frame.
    pub packets: Vec<(u32, u32, bool)>,
    /// The audio track, if there is one.
    pub audio: Option<ClipAudio>,
}

impl Clip {
    pub(super) fn frames_to_seconds(&self, frame_count: u64) -> f64 {
        frame_count as f64 * f64::from(self.frame_rate[1]) / f64::from(self.frame_rate[0])
    }

    /// Returns the video codec's configuration record.
    pub(super) fn create_record(&self) -> Vec<u8> {
        if self.codec == "av1" { create_av1_record(&self.config) } else { self.config.clone() }
    }
}
