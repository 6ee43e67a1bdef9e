//! The configuration of a host's decoder for a track, and the classification of its packets.

use super::codec::{CHROMA_444, PacketKind};
use super::color::{ColorTags, IDENTITY};
use super::track::Track;
use crate::{Result, error};

/// The coding parameters that apply from one key frame on.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub struct DecoderConfig {
    /// The WebCodecs codec string, if the codec has one.
    pub codec_string: Option<String>,
    /// The decoder's native pixel format, or `RGB` if that is unknown.
    pub format: String,
    /// The width and height before rotation.
    pub size: [u32; 2],
    /// The bitstream's tags, with the container's in place of missing ones.
    pub color: ColorTags,
    /// Whether a decoder that ignores the container uses `color`, once [`Track::tag_packet`] is applied.
    pub can_signal_color: bool,
}

impl Track {
    /// Returns the `description` for a WebCodecs decoder, if the codec has one.
    pub fn get_decoder_description(&self) -> Option<Vec<u8>> {
        self.description.codec.get_decoder_description(&self.description.record, self.description.color)
    }

    /// Returns the coding parameters from `key_frame` on.
    pub fn get_decoder_config(&self, key_frame: &[u8]) -> Result<DecoderConfig> {
        let codec = &self.description.codec;
        let record = &self.description.record;
        let header = codec
            .parse_header(record, key_frame)
            .ok_or_else(|| error!(CorruptFile, "the header of a {} key frame is corrupt", codec.name()))?;
        let codec_string = codec.format_codec_string(record, key_frame, &header);
        let format = match (["I400", "I420", "I422", "I444"].get(header.chroma_format as usize), header.bit_depth) {
            _ if codec_string.is_none() => "RGB".into(),
            (Some(&planes), 8) => planes.into(),
            (Some(planes), bit_depth @ (10 | 12)) => format!("{planes}P{bit_depth}"),
            _ => "RGB".into(),
        };
        let container = self.description.color;
        // The identity matrix is valid only without chroma subsampling.
        let is_valid = |&matrix: &u8| matrix != IDENTITY || header.chroma_format == CHROMA_444;
        let color = ColorTags {
            matrix: header.color.matrix.or(container.matrix).filter(is_valid),
            is_full_range: header.color.is_full_range.or(container.is_full_range),
        };
        let can_signal_color = codec.can_signal_color(&header, color);
        Ok(DecoderConfig { codec_string, format, size: self.description.size, color, can_signal_color })
    }

    /// Returns how other packets depend on `packet`. `is_key` is the container's flag for it.
    pub fn classify_packet(&self, packet: &[u8], is_key: bool) -> PacketKind {
        self.description.codec.classify_packet(&self.description.record, packet, is_key)
    }

    /// Returns `packet` with `color` signaled in its sequence header, or `None` if there is nothing to change.
    pub fn tag_packet(&self, packet: &[u8], color: ColorTags) -> Option<Vec<u8>> {
        self.description.codec.tag_packet(&self.description.record, packet, color)
    }
}
