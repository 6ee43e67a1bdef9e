//! Parses the frame header (RFC 6386, sections 9 and 19.2).

use super::bool_decoder::BoolDecoder;
use super::loop_filter::FilterStrength;
use super::tables::{
    AC_QUANTIZERS, COEFFICIENT_BANDS, DC_QUANTIZERS, DEFAULT_TOKEN_PROBABILITIES, TOKEN_UPDATE_PROBABILITIES,
};
use crate::media::decode_error::create_corrupt_error;
use crate::media::image::formats::webp::u24::parse_u24;
use crate::{Result, ensure};

/// The size of the uncompressed part of the header.
pub const HEADER_BYTES: usize = 10;
const START_CODE: [u8; 3] = [0x9d, 0x01, 0x2a];

/// The token probabilities of one block type, by coefficient index, context and tree node. Each axis is padded, so that
/// addressing needs no multiplication, and so that the entry after the last coefficient exists.
pub type TokenProbabilities = [[[u8; 16]; 4]; 17];

/// Returns the width and height from `data`, which has at least [`HEADER_BYTES`].
pub fn parse_size(data: &[u8]) -> Result<[usize; 2]> {
    ensure!(data[0] & 1 == 0, Unsupported, "expected a VP8 key frame, got an interframe");
    if data[3..6] != START_CODE {
        return Err(create_corrupt_error("the VP8 start code is missing"));
    }
    let size = [6, 8].map(|offset| usize::from(u16::from_le_bytes([data[offset], data[offset + 1]]) & 0x3fff));
    if size.contains(&0) {
        return Err(create_corrupt_error("the VP8 frame has a width or height of 0"));
    }
    Ok(size)
}

/// The parameters that the macroblocks of one segment share. Each pair of quantizers is for DC and AC.
#[derive(Clone, Copy, Default)]
pub struct Segment {
    pub luma_quantizers: [i16; 2],
    pub y2_quantizers: [i16; 2],
    pub chroma_quantizers: [i16; 2],
    /// For a macroblock without subblock modes, and for one with them. `None` disables the loop filter.
    pub filter_strengths: [Option<FilterStrength>; 2],
}

pub struct FrameHeader {
    pub segments: [Segment; 4],
    /// Present if each macroblock codes its segment.
    pub segment_probabilities: Option<[u8; 3]>,
    /// Present if each macroblock codes whether it has tokens.
    pub skip_probability: Option<u8>,
    pub token_probabilities: Box<[TokenProbabilities; 4]>,
}

impl FrameHeader {
    /// Returns the header, the decoder of the prediction modes, and the decoder of each token partition.
    pub fn read(data: &[u8]) -> Result<(Self, BoolDecoder, Vec<BoolDecoder>)> {
        let (first_partition, rest) = split_partition(&data[HEADER_BYTES..], parse_u24(data) >> 5)?;
        let mut decoder = BoolDecoder::new(first_partition);
        // The color space has one defined value, and clamping is harmless where the frame declares it unnecessary.
        decoder.read_unsigned(2);
        let mut segments = [Segment::default(); 4];
        let segmentation = Segmentation::read(&mut decoder);
        read_filter_strengths(&mut decoder, &segmentation, &mut segments);
        let token_decoders = create_token_decoders(rest, 1 << decoder.read_unsigned(2))?;
        read_quantizers(&mut decoder, &segmentation, &mut segments);
        // `refresh_entropy_probs` affects only later frames.
        decoder.read_flag();
        let token_probabilities = read_token_probabilities(&mut decoder);
        let skip_probability = decoder.read_flag().then(|| decoder.read_unsigned(8) as u8);
        let segment_probabilities = segmentation.probabilities;
        Ok((Self { segments, segment_probabilities, skip_probability, token_probabilities }, decoder, token_decoders))
    }
}

#[derive(Default)]
struct Segmentation {
    /// Whether the values replace those of the frame, instead of being added to them.
    is_absolute: bool,
    quantizer_indices: [i32; 4],
    filter_levels: [i32; 4],
    probabilities: Option<[u8; 3]>,
}

impl Segmentation {
    fn read(decoder: &mut BoolDecoder) -> Self {
        let mut segmentation = Self::default();
        if !decoder.read_flag() {
            return segmentation;
        }
        let has_map = decoder.read_flag();
        let has_values = decoder.read_flag();
        segmentation.is_absolute = !has_values || decoder.read_flag();
        if has_values {
            segmentation.quantizer_indices.fill_with(|| decoder.read_optional_signed(7));
            segmentation.filter_levels.fill_with(|| decoder.read_optional_signed(6));
        }
        if has_map {
            let read_probability = |_| if decoder.read_flag() { decoder.read_unsigned(8) as u8 } else { 255 };
            segmentation.probabilities = Some(std::array::from_fn(read_probability));
        }
        segmentation
    }

    fn combine_values(&self, frame_value: i32, segment_value: i32) -> i32 {
        if self.is_absolute { segment_value } else { frame_value + segment_value }
    }
}

fn read_filter_strengths(decoder: &mut BoolDecoder, segmentation: &Segmentation, segments: &mut [Segment]) {
    let is_simple = decoder.read_flag();
    let frame_level = decoder.read_unsigned(6);
    let sharpness = decoder.read_unsigned(3) as u8;
    // Four deltas by reference frame, and four by mode. A key frame uses the first of each.
    let mut deltas = [0; 8];
    let has_deltas = decoder.read_flag();
    if has_deltas && decoder.read_flag() {
        deltas.fill_with(|| decoder.read_optional_signed(6));
    }
    for (segment, &segment_level) in segments.iter_mut().zip(&segmentation.filter_levels) {
        for (strength, mode_delta) in segment.filter_strengths.iter_mut().zip([0, deltas[4]]) {
            let level = segmentation.combine_values(frame_level, segment_level) + deltas[0] + mode_delta;
            if frame_level > 0 && level > 0 {
                *strength = Some(FilterStrength::new(level.min(63) as u8, sharpness, is_simple));
            }
        }
    }
}

fn read_quantizers(decoder: &mut BoolDecoder, segmentation: &Segmentation, segments: &mut [Segment]) {
    let frame_index = decoder.read_unsigned(7);
    let [luma_dc, y2_dc, y2_ac, chroma_dc, chroma_ac] = std::array::from_fn(|_| decoder.read_optional_signed(4));
    for (segment, &segment_index) in segments.iter_mut().zip(&segmentation.quantizer_indices) {
        let index = segmentation.combine_values(frame_index, segment_index);
        let look_up = |table: &[i16; 128], delta: i32| table[(index + delta).clamp(0, 127) as usize];
        let y2_ac = i32::from(look_up(&AC_QUANTIZERS, y2_ac)) * 155 / 100;
        segment.luma_quantizers = [look_up(&DC_QUANTIZERS, luma_dc), look_up(&AC_QUANTIZERS, 0)];
        segment.y2_quantizers = [2 * look_up(&DC_QUANTIZERS, y2_dc), y2_ac.max(8) as i16];
        segment.chroma_quantizers = [look_up(&DC_QUANTIZERS, chroma_dc).min(132), look_up(&AC_QUANTIZERS, chroma_ac)];
    }
}

fn read_token_probabilities(decoder: &mut BoolDecoder) -> Box<[TokenProbabilities; 4]> {
    let mut by_band = DEFAULT_TOKEN_PROBABILITIES;
    let update_probabilities = TOKEN_UPDATE_PROBABILITIES.as_flattened().as_flattened();
    for (probability, &update) in by_band.as_flattened_mut().as_flattened_mut().iter_mut().zip(update_probabilities) {
        if decoder.read_bool(update) {
            *probability = decoder.read_unsigned(8) as u8;
        }
    }
    let mut by_index: Box<[TokenProbabilities; 4]> = Box::default();
    for (indices, bands) in by_index.iter_mut().zip(by_band.as_chunks::<8>().0) {
        for (contexts, &band) in indices.iter_mut().zip(&COEFFICIENT_BANDS) {
            for (nodes, source) in contexts.iter_mut().zip(&bands[usize::from(band)]) {
                nodes[..source.len()].copy_from_slice(source);
            }
        }
    }
    by_index
}

fn split_partition(data: &[u8], size: usize) -> Result<(&[u8], &[u8])> {
    data.split_at_checked(size).ok_or_else(|| {
        create_corrupt_error(format_args!("expected {size} bytes of a VP8 partition, got {}", data.len()))
    })
}

/// `data` starts with the sizes of all partitions but the last.
fn create_token_decoders(data: &[u8], partition_count: usize) -> Result<Vec<BoolDecoder>> {
    let (sizes, mut rest) = split_partition(data, 3 * (partition_count - 1))?;
    let mut decoders = Vec::new();
    for index in 0..partition_count {
        let size = if index + 1 < partition_count { parse_u24(&sizes[3 * index..]) } else { rest.len() };
        let partition;
        (partition, rest) = split_partition(rest, size)?;
        decoders.push(BoolDecoder::new(partition));
    }
    Ok(decoders)
}
