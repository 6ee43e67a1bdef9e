//! EBML, the binary encoding of Matroska, and the element IDs in use.

use crate::{Error, error};

pub mod id {
    pub const EBML: u32 = 0x1A45_DFA3;
    pub const DOC_TYPE: u32 = 0x4282;
    pub const DOC_TYPE_VERSION: u32 = 0x4287;
    pub const DOC_TYPE_READ_VERSION: u32 = 0x4285;
    pub const SEGMENT: u32 = 0x1853_8067;
    pub const SEEK_HEAD: u32 = 0x114D_9B74;
    pub const SEEK: u32 = 0x4DBB;
    pub const SEEK_ID: u32 = 0x53AB;
    pub const SEEK_POSITION: u32 = 0x53AC;
    pub const INFO: u32 = 0x1549_A966;
    pub const TIMESTAMP_SCALE: u32 = 0x2A_D7B1;
    pub const DURATION: u32 = 0x4489;
    pub const MUXING_APP: u32 = 0x4D80;
    pub const WRITING_APP: u32 = 0x5741;
    pub const TRACKS: u32 = 0x1654_AE6B;
    pub const TRACK_ENTRY: u32 = 0xAE;
    pub const TRACK_NUMBER: u32 = 0xD7;
    pub const TRACK_UID: u32 = 0x73C5;
    pub const TRACK_TYPE: u32 = 0x83;
    pub const FLAG_ENABLED: u32 = 0xB9;
    pub const FLAG_DEFAULT: u32 = 0x88;
    pub const DEFAULT_DURATION: u32 = 0x23_E383;
    pub const CODEC_ID: u32 = 0x86;
    pub const CODEC_PRIVATE: u32 = 0x63A2;
    pub const CODEC_DELAY: u32 = 0x56AA;
    pub const SEEK_PRE_ROLL: u32 = 0x56BB;
    pub const CONTENT_ENCODINGS: u32 = 0x6D80;
    pub const VIDEO: u32 = 0xE0;
    pub const PIXEL_WIDTH: u32 = 0xB0;
    pub const PIXEL_HEIGHT: u32 = 0xBA;
    pub const COLOUR: u32 = 0x55B0;
    pub const DISPLAY_WIDTH: u32 = 0x54B0;
    pub const DISPLAY_HEIGHT: u32 = 0x54BA;
    pub const TRANSFER_CHARACTERISTICS: u32 = 0x55BA;
    pub const PRIMARIES: u32 = 0x55BB;
    pub const MATRIX_COEFFICIENTS: u32 = 0x55B1;
    pub const RANGE: u32 = 0x55B9;
    pub const PROJECTION: u32 = 0x7670;
    pub const PROJECTION_TYPE: u32 = 0x7671;
    pub const PROJECTION_POSE_YAW: u32 = 0x7673;
    pub const PROJECTION_POSE_ROLL: u32 = 0x7675;
    pub const AUDIO: u32 = 0xE1;
    pub const SAMPLING_FREQUENCY: u32 = 0xB5;
    pub const CHANNELS: u32 = 0x9F;
    pub const CLUSTER: u32 = 0x1F43_B675;
    pub const TIMESTAMP: u32 = 0xE7;
    pub const SIMPLE_BLOCK: u32 = 0xA3;
    pub const BLOCK_GROUP: u32 = 0xA0;
    pub const BLOCK: u32 = 0xA1;
    pub const REFERENCE_BLOCK: u32 = 0xFB;
    pub const DISCARD_PADDING: u32 = 0x75A2;
    pub const CUES: u32 = 0x1C53_BB6B;
    pub const CUE_POINT: u32 = 0xBB;
    pub const CUE_TIME: u32 = 0xB3;
    pub const CUE_TRACK_POSITIONS: u32 = 0xB7;
    pub const CUE_TRACK: u32 = 0xF7;
    pub const CUE_CLUSTER_POSITION: u32 = 0xF1;
}

/// Values of `TRACK_TYPE`.
pub const VIDEO_TRACK: u64 = 1;
pub const AUDIO_TRACK: u64 = 2;
/// The maximum encoded size of an [`ElementHeader`].
pub const MAX_HEADER_BYTES: usize = 12;

pub fn create_corruption_error(offset: u64) -> Error {
    error!(CorruptFile, "the Matroska structure is corrupt at byte {offset}")
}

/// Parses a big-endian unsigned integer. Only the last eight bytes count.
pub fn parse_uint(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// Returns the variable-length integer at the start of `bytes`, and its size in bytes.
pub fn parse_varint(bytes: &[u8]) -> Option<(u64, usize)> {
    let length = bytes.first().filter(|&&first| first != 0)?.leading_zeros() as usize + 1;
    Some((parse_uint(bytes.get(..length)?) ^ (1 << (7 * length)), length))
}

pub struct ElementHeader {
    pub id: u32,
    pub header_size: u64,
    /// `None` if it is unknown, as in a live recording.
    pub body_size: Option<u64>,
}

impl ElementHeader {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (_, id_length) = parse_varint(bytes).filter(|&(_, length)| length <= 4)?;
        let (size, size_length) = parse_varint(&bytes[id_length..])?;
        let body_size = (size != (1 << (7 * size_length)) - 1).then_some(size);
        Some(Self {
            id: parse_uint(&bytes[..id_length]) as u32,
            header_size: (id_length + size_length) as u64,
            body_size,
        })
    }
}

/// The body of an element.
#[derive(Clone, Copy, Default)]
pub struct Element<'a>(pub &'a [u8]);

impl<'a> Element<'a> {
    /// Returns the children with `id`. It stops at the first child that overflows this element.
    pub fn find_all(mut self, id: u32) -> impl Iterator<Item = Element<'a>> {
        std::iter::from_fn(move || {
            loop {
                let header = ElementHeader::parse(self.0)?;
                let body;
                (body, self.0) =
                    self.0[header.header_size as usize..].split_at_checked(header.body_size?.try_into().ok()?)?;
                if header.id == id {
                    return Some(Element(body));
                }
            }
        })
    }

    /// Returns the first child with `id`, or an empty element.
    pub fn get_child(self, id: u32) -> Element<'a> {
        self.find_all(id).next().unwrap_or_default()
    }

    pub fn to_uint(self) -> u64 {
        parse_uint(self.0)
    }

    pub fn get_uint(self, id: u32) -> Option<u64> {
        self.find_all(id).next().map(Element::to_uint)
    }

    /// Returns the value of the child with `id`, or zero.
    pub fn get_float(self, id: u32) -> f64 {
        let child = self.get_child(id);
        if child.0.len() == 4 { f32::from_bits(child.to_uint() as u32).into() } else { f64::from_bits(child.to_uint()) }
    }
}

/// Encodes the header of an element whose body has `length` bytes.
pub fn encode_header(id: u32, length: u64) -> Vec<u8> {
    // All ones would mean an unknown length.
    let size_length = (1..8).find(|bytes| length < (1 << (7 * bytes)) - 1).unwrap_or(8);
    let size = (length | 1 << (7 * size_length)).to_be_bytes();
    [&id.to_be_bytes()[id.leading_zeros() as usize / 8..], &size[8 - size_length..]].concat()
}

pub fn encode_binary(id: u32, body: &[u8]) -> Vec<u8> {
    [&encode_header(id, body.len() as u64), body].concat()
}

pub fn encode_master(id: u32, children: &[Vec<u8>]) -> Vec<u8> {
    encode_binary(id, &children.concat())
}

pub fn encode_uint(id: u32, value: u64) -> Vec<u8> {
    encode_binary(id, &value.to_be_bytes()[(value.leading_zeros() as usize / 8).min(7)..])
}

/// Encodes `value` in eight bytes, so that the size does not depend on it.
pub fn encode_u64(id: u32, value: u64) -> Vec<u8> {
    encode_binary(id, &value.to_be_bytes())
}
