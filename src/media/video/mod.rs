//! Video: indexing MP4 and Matroska files, planning which packets to decode, converting frames to RGB, and muxing.
//!
//! The host provides the decoders and encoders.

mod clip;
mod codec;
mod color;
mod decoder_config;
mod demuxer;
mod display_tags;
mod encoder_delay;
mod encoder_input;
mod frame_rate;
mod host_color;
mod index;
mod matroska;
mod mp4;
mod mux;
mod pixels;
mod plan;
#[cfg(test)]
mod tests;
mod tone_map;
mod track;

pub use clip::{AudioCodec, Clip, ClipAudio, Container, Layout};
pub use codec::PacketKind;
pub use color::ColorTags;
pub use decoder_config::DecoderConfig;
pub use demuxer::IndexOptions;
pub use encoder_delay::{create_delay_probe, measure_encoder_delay};
pub use encoder_input::{convert_rgb_to_i420, normalize_samples};
pub use frame_rate::approximate_frame_rate;
pub use host_color::create_color_probe;
pub use index::Indexer;
pub use matroska::pipe;
pub use mux::{mux_clip, tag_encoded_packet};
pub use pixels::FrameFormat;
pub use plan::{PlannedPacket, PlannedRead};
pub use track::{FrameTimings, Track, VideoInfo};
