//! Parses the chunks of a WAV file in its RIFF, RIFX and RF64 forms.

use std::ops::Range;

use crate::Result;
use crate::media::decode_error::{create_corrupt_error, create_truncated_error};
use crate::source::SparseFile;

const FORMAT_EXTENSIBLE: u16 = 0xFFFE;
/// Bounds the search for the `data` chunk. Real files have only a few chunks before it.
const MAX_CHUNKS: usize = 4096;

/// The fields of the `fmt ` chunk. `nAvgBytesPerSec` is redundant and often wrong, so it is not read.
pub struct WavFormat {
    /// `wFormatTag`, or the tag in the `SubFormat` of an extensible header.
    pub tag: u16,
    pub channels: usize,
    pub sample_rate: u32,
    pub block_align: usize,
    pub bits_per_sample: usize,
    /// The first field of the extension, which is `wSamplesPerBlock` for ADPCM.
    pub samples_per_block: Option<usize>,
}

pub struct WavHeader {
    pub is_big_endian: bool,
    pub format: WavFormat,
    pub data: Range<u64>,
    /// The frame count in the `fact` chunk.
    pub fact_frames: Option<u64>,
}

#[derive(Clone, Copy)]
struct RiffReader<'a> {
    file: &'a SparseFile,
    /// The offset of the `RIFF` signature.
    start: u64,
    is_big_endian: bool,
}

impl WavHeader {
    /// Reads the chunks from the signature at `start` up to the `data` chunk.
    pub fn read(file: &SparseFile, start: u64) -> Result<Self> {
        let is_big_endian = file.read_array(start)? == *b"RIFX";
        let reader = RiffReader { file, start, is_big_endian };
        let mut format = None;
        let mut fact_frames = None;
        let mut rf64_data_length = None;
        let mut offset = start + 12;
        for _ in 0..MAX_CHUNKS {
            let body = offset + 8;
            let length = reader.read_uint(offset + 4, 4)?;
            match &file.read_array(offset)? {
                b"fmt " if length >= 16 => format = Some(reader.read_format(body, length)?),
                b"ds64" => rf64_data_length = Some(reader.read_uint(body + 8, 8)?),
                b"fact" => fact_frames = Some(reader.read_uint(body, 4)?),
                b"data" => {
                    let Some(format) = format else { break };
                    let length = reader.resolve_data_length(body, rf64_data_length.unwrap_or(length))?;
                    return Ok(Self { is_big_endian, format, data: body..body + length, fact_frames });
                }
                _ => {}
            }
            offset = body + length.next_multiple_of(2);
        }
        Err(create_corrupt_error("expected a fmt chunk followed by a data chunk"))
    }
}

/// Whether `length` is a large round number, or one less than a header below it. A streaming server writes such a length.
fn is_round_placeholder(length: u64) -> bool {
    [100_000_000, 1 << 26]
        .iter()
        .any(|&unit| length.checked_next_multiple_of(unit).is_some_and(|round| round - length <= 44))
}

impl RiffReader<'_> {
    fn read_uint(self, offset: u64, byte_count: usize) -> Result<u64> {
        let bytes = self.file.read_exact(offset, byte_count)?.iter();
        let append_byte = |value, &byte| value << 8 | u64::from(byte);
        Ok(if self.is_big_endian { bytes.fold(0, append_byte) } else { bytes.rfold(0, append_byte) })
    }

    fn read_format(self, body: u64, length: u64) -> Result<WavFormat> {
        let read_u16 = |offset| self.read_uint(body + offset, 2).map(|value| value as u16);
        let tag = match read_u16(0)? {
            FORMAT_EXTENSIBLE if length < 28 => {
                let cause = format_args!("expected an extensible fmt chunk of 40 bytes, got {length}");
                return Err(create_corrupt_error(cause));
            }
            FORMAT_EXTENSIBLE => self.read_uint(body + 24, 4)? as u16,
            tag => tag,
        };
        Ok(WavFormat {
            tag,
            channels: read_u16(2)?.into(),
            sample_rate: self.read_uint(body + 4, 4)? as u32,
            block_align: read_u16(12)?.into(),
            bits_per_sample: read_u16(14)?.into(),
            samples_per_block: if length >= 20 { Some(read_u16(18)?.into()) } else { None },
        })
    }

    /// Returns the byte count of the samples at `body`, for a `data` chunk that declares `declared_length`.
    fn resolve_data_length(self, body: u64, declared_length: u64) -> Result<u64> {
        let file_size = self.file.read_size()?;
        let available = file_size - body;
        // A writer that streams to a pipe, or that was killed, leaves 0 or a value near 2^31 or 2^32.
        let is_placeholder = match declared_length {
            0 => !self.is_chunk_header(body, available)?,
            0xFFFF_FFFF => true,
            0x7FFF_0000..=0x8000_0000 | 0xFFFF_0000..0xFFFF_FFFF => declared_length > available,
            // Some writers store the size of the file or of the RIFF chunk, which include the header.
            _ if [file_size, file_size - 8].contains(&declared_length) => declared_length > available,
            _ => declared_length > available && is_round_placeholder(declared_length),
        };
        if !is_placeholder && declared_length > available {
            return Err(create_truncated_error(format_args!(
                "expected {declared_length} bytes of samples, got {available}"
            )));
        }
        Ok(if is_placeholder { available } else { declared_length })
    }

    /// Whether the `available` bytes at `offset` start with a chunk that the RIFF length includes, and not with samples.
    fn is_chunk_header(self, offset: u64, available: u64) -> Result<bool> {
        if available < 8 || self.start + 8 + self.read_uint(self.start + 4, 4)? <= offset {
            return Ok(false);
        }
        let has_printable_id = self.file.read_exact(offset, 4)?.iter().all(|byte| (b' '..=b'~').contains(byte));
        Ok(has_printable_id && self.read_uint(offset + 4, 4)? <= available - 8)
    }
}
