//! Reads the segment and the prediction modes of a macroblock (RFC 6386, sections 10 and 11).

use super::bool_decoder::{BoolDecoder, BoolReader};
use super::header::FrameHeader;
use super::tables::SUBBLOCK_MODE_PROBABILITIES;

/// An intra prediction mode. Only a subblock can have the modes after `Horizontal`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Dc,
    TrueMotion,
    Vertical,
    Horizontal,
    DownLeft,
    DownRight,
    VerticalRight,
    VerticalLeft,
    HorizontalDown,
    HorizontalUp,
}

/// The modes of the four subblocks along an edge of the macroblock.
pub type ModeContext = [Mode; 4];

pub enum LumaModes {
    Whole(Mode),
    Subblocks([[Mode; 4]; 4]),
}

pub struct MacroblockModes {
    pub segment: usize,
    pub has_tokens: bool,
    pub luma: LumaModes,
    pub chroma: Mode,
}

impl MacroblockModes {
    #[inline(always)]
    pub fn has_subblocks(&self) -> bool {
        matches!(self.luma, LumaModes::Subblocks(_))
    }
}

#[inline(never)]
pub fn read_modes(
    decoder: &mut BoolDecoder,
    header: &FrameHeader,
    top: &mut ModeContext,
    left: &mut ModeContext,
) -> MacroblockModes {
    let mut reader = decoder.create_reader();
    let mut segment = 0;
    if let Some(probabilities) = &header.segment_probabilities {
        let high_bit = reader.read_bit(probabilities[0]) as usize;
        segment = 2 * high_bit + reader.read_bit(probabilities[1 + high_bit]) as usize;
    }
    let has_tokens = match header.skip_probability {
        Some(probability) => !reader.read_bool(probability),
        None => true,
    };
    let luma = if reader.read_bool(145) {
        let mode = match reader.read_bool(156) {
            false => [Mode::Dc, Mode::Vertical][reader.read_bit(163) as usize],
            true => [Mode::Horizontal, Mode::TrueMotion][reader.read_bit(128) as usize],
        };
        *top = [mode; 4];
        *left = [mode; 4];
        LumaModes::Whole(mode)
    } else {
        let mut modes = [[Mode::Dc; 4]; 4];
        for (index, mode) in modes.as_flattened_mut().iter_mut().enumerate() {
            let top = &mut top[index % 4];
            let left = &mut left[index / 4];
            *mode = read_subblock_mode(&mut reader, &SUBBLOCK_MODE_PROBABILITIES[*top as usize][*left as usize]);
            *top = *mode;
            *left = *mode;
        }
        LumaModes::Subblocks(modes)
    };
    let chroma = if !reader.read_bool(142) {
        Mode::Dc
    } else if !reader.read_bool(114) {
        Mode::Vertical
    } else {
        [Mode::Horizontal, Mode::TrueMotion][reader.read_bit(183) as usize]
    };
    MacroblockModes { segment, has_tokens, luma, chroma }
}

#[inline(always)]
fn read_subblock_mode(reader: &mut BoolReader, probabilities: &[u8; 9]) -> Mode {
    if !reader.read_bool(probabilities[0]) {
        Mode::Dc
    } else if !reader.read_bool(probabilities[1]) {
        Mode::TrueMotion
    } else if !reader.read_bool(probabilities[2]) {
        Mode::Vertical
    } else if !reader.read_bool(probabilities[3]) {
        if !reader.read_bool(probabilities[4]) {
            Mode::Horizontal
        } else {
            [Mode::DownRight, Mode::VerticalRight][reader.read_bit(probabilities[5]) as usize]
        }
    } else if !reader.read_bool(probabilities[6]) {
        Mode::DownLeft
    } else if !reader.read_bool(probabilities[7]) {
        Mode::VerticalLeft
    } else {
        [Mode::HorizontalDown, Mode::HorizontalUp][reader.read_bit(probabilities[8]) as usize]
    }
}
