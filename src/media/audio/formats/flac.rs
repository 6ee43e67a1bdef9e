//! Decodes FLAC. A frame does not store its length: it ends where its CRC is valid and another frame header follows.

use std::ops::Range;

use memchr::memmem::Finder;
use symphonia::core::checksum::{Crc8Ccitt, Crc16Ansi};
use symphonia::core::codecs::audio::well_known::CODEC_ID_FLAC;
use symphonia::core::codecs::audio::{AudioCodecParameters, AudioDecoderOptions};
use symphonia::core::io::Monitor;
use symphonia::default::codecs::FlacDecoder;

use super::packet::decode_packet;
use super::track::{Planes, Track};
use crate::Result;
use crate::media::audio::layout::Layout;
use crate::media::decode_error::{create_corrupt_error, create_truncated_error};
use crate::source::SparseFile;

const MAX_HEADER_BYTES: usize = 16;
/// The length of a frame with a header, one constant subframe and a CRC.
const MIN_FRAME_BYTES: u64 = 9;
/// The allowance for a trailing tag without cover art.
const TRAILING_TAG_BYTES: usize = 8192;
const TRAILING_TAGS: [&[u8]; 3] = [b"TAG", b"ID3", b"APETAGEX"];

#[derive(Clone, Copy)]
struct FrameHeader {
    /// Samples per channel.
    block_size: usize,
    /// The frame index if `has_fixed_block_size`, and otherwise the index of the first sample.
    number: u64,
    has_fixed_block_size: bool,
}

pub struct FlacTrack {
    layout: Layout,
    decoder: FlacDecoder,
    sync_finder: Finder<'static>,
    offset: u64,
    /// An upper bound on the length of a frame in this file.
    max_frame_bytes: usize,
    max_block_size: u16,
    samples_read: u64,
    previous_header: Option<FrameHeader>,
    has_ended: bool,
}

impl FrameHeader {
    /// Parses the header at the start of `bytes`, if its CRC is valid.
    fn parse(bytes: &[u8]) -> Option<Self> {
        let &[0xFF, sync @ (0xF8 | 0xF9), codes, _, number_start, ..] = bytes else { return None };
        // The number has the variable-length encoding of UTF-8.
        let leading_ones = number_start.leading_ones();
        let number_end = 4 + (leading_ones as usize).max(1);
        let (block_size, block_size_bytes) = match codes >> 4 {
            0 => return None,
            1 => (192, 0),
            code @ ..6 => (144 << code, 0),
            6 => (usize::from(*bytes.get(number_end)?) + 1, 1),
            7 => (usize::from(u16::from_be_bytes(*bytes.get(number_end..)?.first_chunk()?)) + 1, 2),
            code => (1 << code, 0),
        };
        let sample_rate_bytes = usize::from(codes & 15 >= 12) + usize::from(codes & 15 >= 13);
        let mut crc = Crc8Ccitt::new(0);
        crc.process_buf_bytes(bytes.get(..=number_end + block_size_bytes + sample_rate_bytes)?);
        let high_bits = u64::from(number_start) & 0x7F >> leading_ones;
        let number = bytes[5..number_end].iter().fold(high_bits, |number, &byte| number << 6 | u64::from(byte & 63));
        (crc.crc() == 0).then_some(Self { block_size, number, has_fixed_block_size: sync == 0xF8 })
    }

    /// Early encoders numbered samples without setting the variable-size flag, so that step is valid in both modes.
    fn follows(self, previous: Self) -> bool {
        self.number == previous.number + previous.block_size as u64
            || (self.has_fixed_block_size && self.number == previous.number + 1)
    }
}

impl FlacTrack {
    /// Opens the stream whose `fLaC` signature is at `start`.
    pub fn open(file: &SparseFile, start: u64) -> Result<Self> {
        let stream_info: [u8; 34] = file.read_array(start + 8)?;
        let mut parameters = AudioCodecParameters::new();
        parameters.for_codec(CODEC_ID_FLAC).with_extra_data(stream_info.into());
        let decoder =
            FlacDecoder::try_new(&parameters, &AudioDecoderOptions::default()).map_err(create_corrupt_error)?;

        let mut offset = start + 4;
        loop {
            let block_header = u32::from_be_bytes(file.read_array(offset)?);
            offset += 4 + u64::from(block_header & 0xFF_FFFF);
            if block_header >> 31 == 1 {
                break;
            }
        }
        let packed = u64::from_be_bytes(file.read_array(start + 18)?);
        let sample_rate = (packed >> 44) as u32;
        let channels = (packed >> 41 & 7) as usize + 1;
        let bits_per_sample = (packed >> 36 & 31) as usize + 1;
        let frames = packed & ((1 << 36) - 1);
        let max_block_size = u16::from_be_bytes([stream_info[2], stream_info[3]]);
        let file_size = file.read_size()?;
        let max_frames = file_size.checked_sub(offset).map(|bytes| bytes / MIN_FRAME_BYTES * u64::from(max_block_size));
        if max_frames < Some(frames) {
            let cause = format_args!("{file_size} bytes cannot hold the metadata and {frames} audio frames");
            return Err(create_truncated_error(cause));
        }
        let declared_frame_bytes = u32::from_be_bytes([0, stream_info[7], stream_info[8], stream_info[9]]) as usize;
        let worst_frame_bytes = usize::from(max_block_size) * channels * (bits_per_sample + 1) / 4;
        let sync_byte = file.read_at_most(offset + 1, 1)?.first().map_or(0xF8, |&byte| byte);
        Ok(Self {
            layout: Layout { sample_rate, channels, frames: (frames > 0).then_some(frames) },
            decoder,
            sync_finder: Finder::new(&[0xFF, sync_byte]).into_owned(),
            offset,
            max_frame_bytes: declared_frame_bytes.max(worst_frame_bytes) + 1024,
            max_block_size,
            samples_read: 0,
            previous_header: None,
            has_ended: false,
        })
    }

    /// Returns the offset of the second frame in `bytes`, which start with a frame.
    fn find_next_frame(&self, bytes: &[u8]) -> Option<usize> {
        let mut crc = Crc16Ansi::new(0);
        let mut crc_end = 0;
        // All frames have the same bit depth code, which makes a false match even less likely.
        let is_header = |&offset: &usize| {
            offset > 0 && FrameHeader::parse(&bytes[offset..]).is_some() && (bytes[offset + 3] ^ bytes[3]) & 15 == 0
        };
        self.sync_finder.find_iter(bytes).filter(is_header).find(|&offset| {
            crc.process_buf_bytes(&bytes[crc_end..offset]);
            crc_end = offset;
            crc.crc() == 0
        })
    }
}

/// Whether the frame at the start of `bytes` has a valid CRC before a trailing tag, or at a length that `can_end_at`.
fn is_last_frame(bytes: &[u8], can_end_at: impl Fn(usize) -> bool) -> bool {
    let mut crc = Crc16Ansi::new(0);
    (1..=bytes.len()).any(|end| {
        crc.process_byte(bytes[end - 1]);
        crc.crc() == 0 && (can_end_at(end) || TRAILING_TAGS.iter().any(|tag| bytes[end..].starts_with(tag)))
    })
}

impl Track for FlacTrack {
    fn layout(&self) -> Layout {
        self.layout
    }

    fn read_block(&mut self, file: &SparseFile, planes: Option<&mut Planes>) -> Result<Option<Range<usize>>> {
        let offset = self.offset;
        let remaining_bytes = file.read_size()? - offset;
        if self.has_ended || remaining_bytes == 0 {
            return Ok(None);
        }
        let bytes = file.read_at_most(offset, self.max_frame_bytes + MAX_HEADER_BYTES)?;
        let next_offset = self.find_next_frame(bytes);
        let is_valid = |header: &FrameHeader| {
            // Any data may follow the frame that completes the declared length.
            let completes_stream = self.layout.frames == Some(self.samples_read + header.block_size as u64);
            next_offset.is_some() || is_last_frame(bytes, |end| completes_stream || end as u64 == remaining_bytes)
        };
        let Some(header) = FrameHeader::parse(bytes).filter(is_valid) else {
            let cause = format_args!("the FLAC frame at byte {offset} is incomplete or has an invalid CRC");
            let is_at_end = bytes.len() as u64 == remaining_bytes;
            return Err(if is_at_end { create_truncated_error(cause) } else { create_corrupt_error(cause) });
        };
        // Zeros after a frame leave its CRC valid, so only the numbering reveals frames that zeros have replaced.
        if self.previous_header.is_some_and(|previous| !header.follows(previous)) {
            return Err(create_corrupt_error(format_args!("FLAC frames are missing before byte {offset}")));
        }
        let frame = &bytes[..next_offset.unwrap_or(bytes.len())];
        // A truncated last frame may have a valid CRC by chance, so it is decoded even if it is only counted.
        if planes.is_some() || next_offset.is_none() {
            decode_packet(&mut self.decoder, frame, header.block_size, planes.unwrap_or(&mut Vec::new()))?;
        }
        self.offset += frame.len() as u64;
        self.has_ended = next_offset.is_none();
        self.samples_read += header.block_size as u64;
        self.previous_header = Some(header);
        Ok(Some(0..header.block_size))
    }

    fn verify_declared_length(&self, file: &SparseFile) -> Result<bool> {
        let tail_bytes = self.max_frame_bytes + TRAILING_TAG_BYTES;
        let tail =
            file.read_at_most(file.read_size()?.saturating_sub(tail_bytes as u64).max(self.offset), tail_bytes)?;
        let completes_stream = |bytes: &&[u8]| {
            FrameHeader::parse(bytes).is_some_and(|header| {
                let samples_per_number = if header.has_fixed_block_size { self.max_block_size.into() } else { 1 };
                self.layout.frames == Some(header.number * samples_per_number + header.block_size as u64)
            })
        };
        let last_frame = self.sync_finder.find_iter(tail).map(|offset| &tail[offset..]).filter(completes_stream).last();
        Ok(last_frame.is_some_and(|bytes| is_last_frame(bytes, |end| end == bytes.len())))
    }

    fn read_offset(&self) -> u64 {
        self.offset
    }
}
