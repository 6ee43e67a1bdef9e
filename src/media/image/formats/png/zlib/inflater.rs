//! Reads the blocks of a stream into a sliding window.

use super::bit_reader::{Input, LOOKAHEAD_BYTES, Parts};
use super::huffman::BlockCodes;
use super::tokens::{Buffers, MAX_TOKEN_BYTES, WINDOW_BYTES};
use crate::media::decode_error::create_corrupt_error;
use crate::{Error, Result};

/// The maximum distance of a match.
const HISTORY_BYTES: usize = 32 << 10;
/// The maximum output of one step, whose input is then within [`LOOKAHEAD_BYTES`].
const STEP_BYTES: usize = LOOKAHEAD_BYTES / 2 - 32;

enum State {
    BlockHeader,
    Stored { remaining_bytes: usize },
    Compressed,
}

fn create_invalid_data_error() -> Error {
    create_corrupt_error("the zlib data is invalid")
}

/// Decompresses only as far as it is read, so it does not verify the checksum at the end of the stream.
pub struct Inflater<'a> {
    input: Input<'a>,
    buffers: Box<Buffers>,
    state: State,
    is_last_block: bool,
    codes: BlockCodes,
    has_fixed_codes: bool,
    /// The part of the window that has not been read.
    unread: std::ops::Range<usize>,
}

impl<'a> Inflater<'a> {
    pub fn new(parts: Parts<'a>) -> Result<Self> {
        let mut input = Input::new(parts);
        let mut buffers = Buffers::new();
        input.fill_buffer(&mut buffers.input)?;
        let header = input.take_bytes(&buffers.input, 2)?;
        let header = u16::from_be_bytes([header[0], header[1]]);
        // The method must be Deflate, with a window of at most 32 KiB and no preset dictionary.
        if header & 0x8F20 != 0x0800 || !header.is_multiple_of(31) {
            return Err(create_corrupt_error(format_args!("expected a zlib header, got {header:#06x}")));
        }
        let codes = BlockCodes::default();
        Ok(Self {
            input,
            buffers,
            state: State::BlockHeader,
            is_last_block: false,
            codes,
            has_fixed_codes: false,
            unread: 0..0,
        })
    }

    /// Fills `output` with the next decompressed bytes.
    pub fn read_exact(&mut self, mut output: &mut [u8]) -> Result<()> {
        loop {
            let (filled, rest) = output.split_at_mut(output.len().min(self.unread.len()));
            filled.copy_from_slice(&self.buffers.window[self.unread.start..][..filled.len()]);
            self.unread.start += filled.len();
            output = rest;
            if output.is_empty() {
                return Ok(());
            }
            if self.unread.end + STEP_BYTES + MAX_TOKEN_BYTES > WINDOW_BYTES {
                self.buffers.window.copy_within(self.unread.end - HISTORY_BYTES..self.unread.end, 0);
                self.unread = HISTORY_BYTES..HISTORY_BYTES;
            }
            self.input.fill_buffer(&mut self.buffers.input)?;
            let result = self.advance(output.len().min(STEP_BYTES));
            // The bits after the end of a truncated stream may be invalid, so this error comes first.
            self.input.check_overrun().and(result)?;
        }
    }

    /// Reads a block header, or decompresses about `byte_count` bytes of the current block.
    fn advance(&mut self, byte_count: usize) -> Result<()> {
        let Self { input, buffers, unread, .. } = self;
        let has_block_ended = match &mut self.state {
            State::BlockHeader => return self.read_block_header(),
            State::Stored { remaining_bytes } => {
                let bytes = input.take_bytes(&buffers.input, byte_count.min(*remaining_bytes))?;
                buffers.window[unread.end..][..bytes.len()].copy_from_slice(bytes);
                unread.end += bytes.len();
                *remaining_bytes -= bytes.len();
                *remaining_bytes == 0
            }
            State::Compressed => {
                let limit = unread.end + byte_count;
                let result = buffers.decode_tokens(&self.codes, &mut input.cursor, &mut unread.end, limit);
                result.ok_or_else(create_invalid_data_error)?
            }
        };
        if has_block_ended {
            self.state = State::BlockHeader;
        }
        Ok(())
    }

    fn read_block_header(&mut self) -> Result<()> {
        if self.is_last_block {
            return Err(create_corrupt_error("the zlib data has fewer rows than the image"));
        }
        let Self { input, buffers, .. } = self;
        self.is_last_block = input.read_bits(&buffers.input, 1) == 1;
        let block_type = input.read_bits(&buffers.input, 2);
        self.state = State::Compressed;
        let codes = match block_type {
            0 => {
                let [length, complement]: [u16; 2] = bytemuck::pod_read_unaligned(input.take_bytes(&buffers.input, 4)?);
                self.state = State::Stored { remaining_bytes: u16::from_le(length).into() };
                return if length == !complement { Ok(()) } else { Err(create_invalid_data_error()) };
            }
            1 if self.has_fixed_codes => return Ok(()),
            1 => BlockCodes::create_fixed(),
            2 => BlockCodes::parse(input, &buffers.input),
            _ => None,
        };
        self.codes = codes.ok_or_else(create_invalid_data_error)?;
        self.has_fixed_codes = block_type == 1;
        buffers.load_codes(&self.codes);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use miniz_oxide::deflate::compress_to_vec_zlib;
    use miniz_oxide::inflate::decompress_to_vec;

    use super::*;
    use crate::ErrorCode;

    /// Returns literals with a skewed distribution, mixed with matches of every length and distance.
    fn generate_data(random: &mut fastrand::Rng, length: usize) -> Vec<u8> {
        let mut data = vec![0];
        let match_share = random.u8(1..100);
        while data.len() < length {
            let [scale, distance_scale] = [random.u32(..9), random.u32(..16)];
            if random.u8(..) >= match_share {
                data.push(random.usize(..1 << scale) as u8);
                continue;
            }
            let distance = random.usize(1..=data.len().min(1 << distance_scale));
            (0..random.usize(3..4 + (1 << scale))).for_each(|_| data.push(data[data.len() - distance]));
        }
        data
    }

    /// Decompresses `length` bytes from parts, and in reads, of random sizes.
    fn inflate(random: &mut fastrand::Rng, stream: &[u8], length: usize) -> Result<Vec<u8>> {
        let [part_bytes, read_bytes] = [(); 2].map(|()| 3usize.pow(random.u32(..12)));
        let mut inflater = Inflater::new(Box::new(stream.chunks(part_bytes).map(Ok)))?;
        let mut output = vec![0; length];
        output.chunks_mut(read_bytes).try_for_each(|chunk| inflater.read_exact(chunk)).map(|()| output)
    }

    #[test]
    fn streams_of_every_block_type_are_restored() {
        let mut random = fastrand::Rng::with_seed(1);
        for (round, length) in [1, 20, 40, 3000, 9000, 300_000].into_iter().cycle().take(24).enumerate() {
            let data = generate_data(&mut random, length);
            let stream = compress_to_vec_zlib(&data, [0, 1, 2, 6][round / 6]);
            assert!(inflate(&mut random, &stream, data.len()).unwrap() == data, "round {round}");
            assert_eq!(inflate(&mut random, &stream, data.len() + 1).unwrap_err().code, ErrorCode::CorruptFile);
            let truncated = &stream[..random.usize(..stream.len() - 6)];
            assert_eq!(inflate(&mut random, truncated, data.len()).unwrap_err().code, ErrorCode::TruncatedFile);
        }
    }

    #[test]
    fn a_mutated_stream_that_miniz_oxide_accepts_has_the_same_output() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut accepted_count = 0;
        for round in 0..600 {
            let mut stream = compress_to_vec_zlib(&generate_data(&mut random, [30, 900][round % 2]), 6);
            let offset = random.usize(2..stream.len());
            stream[offset] ^= 1 << random.u8(..8);
            let Ok(expected) = decompress_to_vec(&stream[2..]) else {
                assert!(inflate(&mut random, &stream, 100_000).is_err());
                continue;
            };
            assert_eq!(inflate(&mut random, &stream, expected.len()).unwrap(), expected, "round {round}");
            accepted_count += 1;
        }
        assert!(accepted_count > 100, "{accepted_count}");
    }
}
