//! Bitstream headers, dispatched by codec. Hosts differ in the color tags that they report, so the tags are read here.

mod av1;
mod bits;
mod h264;
mod header;
mod hevc;
mod nal;
mod vp9;

pub(super) use av1::create_av1_record;
pub use header::PacketKind;
pub(super) use header::{CHROMA_444, SequenceHeader};

use super::color::{ColorTags, IDENTITY};

/// In every method, `record` is the codec's configuration record, such as `avcC`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Codec {
    #[default]
    H264,
    Hevc,
    Vp8,
    Vp9,
    Av1,
    /// A codec that only ffmpeg decodes.
    Other {
        name: String,
        matroska_id: String,
    },
}

impl Codec {
    const WEB_CODECS: [Self; 5] = [Self::H264, Self::Hevc, Self::Vp8, Self::Vp9, Self::Av1];

    pub fn from_name(name: &str) -> Option<Self> {
        Self::WEB_CODECS.into_iter().find(|codec| codec.name() == name)
    }

    pub fn from_matroska_id(id: &str) -> Self {
        Self::WEB_CODECS.into_iter().find(|codec| codec.matroska_id() == id).unwrap_or_else(|| {
            let name = id.trim_start_matches("V_").split('/').next().unwrap_or_default().bytes().take(32);
            let name = name.filter(u8::is_ascii_graphic).map(|byte| char::from(byte.to_ascii_lowercase())).collect();
            Self::Other { name, matroska_id: id.into() }
        })
    }

    pub fn matroska_id(&self) -> &str {
        self.name_and_matroska_id().1
    }

    pub fn name(&self) -> &str {
        self.name_and_matroska_id().0
    }

    fn name_and_matroska_id(&self) -> (&str, &str) {
        match self {
            Self::H264 => ("h264", "V_MPEG4/ISO/AVC"),
            Self::Hevc => ("hevc", "V_MPEGH/ISO/HEVC"),
            Self::Vp8 => ("vp8", "V_VP8"),
            Self::Vp9 => ("vp9", "V_VP9"),
            Self::Av1 => ("av1", "V_AV1"),
            Self::Other { name, matroska_id } => (name, matroska_id),
        }
    }

    /// Parses the sequence header in `key_frame`, or else the one in `record`. Returns `None` if it is corrupt.
    pub fn parse_header(&self, record: &[u8], key_frame: &[u8]) -> Option<SequenceHeader> {
        match self {
            Self::H264 => h264::parse_header(record, key_frame),
            Self::Hevc => hevc::parse_header(record, key_frame),
            Self::Vp9 => vp9::parse_header(key_frame),
            Self::Av1 => av1::parse_header(key_frame).or_else(|| av1::parse_header(record.get(4..)?)),
            Self::Vp8 | Self::Other { .. } => Some(SequenceHeader::default()),
        }
    }

    /// Returns the WebCodecs codec string, if the codec has one. `header` is that of `key_frame`.
    pub fn format_codec_string(&self, record: &[u8], key_frame: &[u8], header: &SequenceHeader) -> Option<String> {
        let SequenceHeader { bit_depth, profile, level, is_high_tier, .. } = header;
        let tier = if *is_high_tier { 'H' } else { 'M' };
        match self {
            Self::H264 => h264::format_codec_string(record, key_frame),
            Self::Hevc => hevc::format_codec_string(record),
            Self::Vp8 => Some("vp8".into()),
            // A VP9 bitstream does not signal its level, and decoders do not enforce this one.
            Self::Vp9 => Some(format!("vp09.{profile:02}.41.{bit_depth:02}")),
            Self::Av1 => Some(format!("av01.{profile}.{level:02}{tier}.{bit_depth:02}")),
            Self::Other { .. } => None,
        }
    }

    /// `is_key` is the container's flag for `packet`.
    pub fn classify_packet(&self, record: &[u8], packet: &[u8], is_key: bool) -> PacketKind {
        match self {
            Self::H264 => h264::classify_packet(record, packet),
            Self::Hevc => hevc::classify_packet(record, packet),
            _ if is_key => PacketKind::Idr,
            _ => PacketKind::Reference,
        }
    }

    /// Returns the `description` for a WebCodecs decoder, if the codec has one. H.264's is tagged with `color`.
    pub fn get_decoder_description(&self, record: &[u8], color: ColorTags) -> Option<Vec<u8>> {
        match self {
            _ if record.is_empty() => None,
            Self::H264 => h264::tag_record(record, color).or_else(|| Some(record.to_vec())),
            Self::Hevc => Some(record.to_vec()),
            _ => None,
        }
    }

    /// Returns `packet` with `color` signaled in its sequence header, or `None` if there is nothing to change.
    ///
    /// Firefox converts to RGB with the bitstream's matrix, and guesses one from the frame size if there is none. Its
    /// encoders signal no matrix, and ffmpeg then assumes BT.601 regardless of the container's tags.
    pub fn tag_packet(&self, record: &[u8], packet: &[u8], color: ColorTags) -> Option<Vec<u8>> {
        match self {
            Self::H264 => h264::tag_packet(record, packet, color),
            // In VP9 and AV1, the identity matrix changes the header's layout.
            _ if color.matrix == Some(IDENTITY) => None,
            Self::Vp9 => vp9::tag_packet(packet, color),
            Self::Av1 => av1::tag_packet(packet, color),
            _ => None,
        }
    }

    /// Whether a decoder that reads only the bitstream, after [`Codec::tag_packet`], uses `color`.
    pub fn can_signal_color(&self, header: &SequenceHeader, color: ColorTags) -> bool {
        match self {
            Self::H264 | Self::Vp9 | Self::Av1 => true,
            // VP8 is BT.601 by definition.
            Self::Vp8 => matches!(color.effective_matrix(), 5 | 6),
            Self::Hevc | Self::Other { .. } => header.color.signals(color),
        }
    }
}
