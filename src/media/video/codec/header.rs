//! The results of parsing a bitstream, which are the same for every codec.

use crate::media::video::color::ColorTags;
use crate::media::video::display_tags::DisplayTags;

/// Values of `chroma_format_idc`.
pub const CHROMA_400: u32 = 0;
pub const CHROMA_420: u32 = 1;
pub const CHROMA_422: u32 = 2;
pub const CHROMA_444: u32 = 3;

pub fn get_chroma_format(is_half_width: bool, is_half_height: bool) -> u32 {
    match (is_half_width, is_half_height) {
        (true, true) => CHROMA_420,
        (true, false) => CHROMA_422,
        (false, _) => CHROMA_444,
    }
}

/// The fields of a sequence header or sequence parameter set (SPS).
#[derive(Clone, Copy, Debug)]
pub struct SequenceHeader {
    /// The width and height after cropping. Only H.264 and HEVC set it.
    pub size: Option<[u32; 2]>,
    pub chroma_format: u32,
    pub bit_depth: u32,
    pub color: ColorTags,
    pub display: DisplayTags,
    pub profile: u32,
    pub level: u32,
    pub is_high_tier: bool,
}

impl Default for SequenceHeader {
    fn default() -> Self {
        let color = ColorTags::default();
        Self {
            size: None,
            chroma_format: CHROMA_420,
            bit_depth: 8,
            color,
            display: DisplayTags::default(),
            profile: 0,
            level: 0,
            is_high_tier: false,
        }
    }
}

/// How other packets depend on a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
pub enum PacketKind {
    /// An IDR frame or its equivalent, which clears the decoder's reference frames.
    Idr,
    /// Other frames may reference it. If it is a key frame, it starts an open GOP, and seeking to it needs a new decoder.
    Reference,
    /// No other frame references it.
    Disposable,
}
