//! Reads the entropy-coded data of a scan, most significant bit first.
//!
//! Byte stuffing is removed ahead of the decoder, so a refill has no branch. The bytes are buffered in reverse order,
//! which makes a little-endian load return them most significant first: wasm has no instruction that swaps bytes.

use wide::u8x16;

use crate::media::decode_error::{create_corrupt_error, create_truncated_error};
use crate::{Error, Result};

const BUFFER_BYTES: usize = 4096;
/// An upper bound on the bytes that one block loads: 64 symbols of 30 bits, 63 correction bits and two refills.
const MAX_BLOCK_BYTES: usize = 288;
/// The zeros after the data. They cover a block that starts with the last 8 bytes already loaded.
const ZERO_PADDING_BYTES: usize = MAX_BLOCK_BYTES + 16;
const FIRST_RESTART_MARKER: u8 = 0xD0;

type Buffer = [u8; BUFFER_BYTES + 8];

/// Returns the number of bytes before the first 0xFF in `bytes`, or 16.
#[inline(always)]
pub fn count_plain_bytes(bytes: &[u8; 16]) -> usize {
    (u8x16::from_array(*bytes).simd_eq(u8x16::splat(0xFF)).to_bitmask() | 1 << 16).trailing_zeros() as usize
}

pub fn create_missing_rows_error() -> Error {
    create_truncated_error("the JPEG data ends before the last row")
}

/// The position of a [`BitReader`] within one block. It is copied out of the reader so that it stays in registers.
pub struct BitCursor<'a> {
    buffer: &'a Buffer,
    state: CursorState,
}

#[derive(Clone, Copy, Default)]
struct CursorState {
    /// The next bits, from the most significant one on.
    bits: u64,
    bit_count: u32,
    /// The buffer index after the next byte to load. It decreases.
    top: usize,
}

impl BitCursor<'_> {
    /// Makes at least 56 bits available. Those after the end of the data are zero.
    #[inline(always)]
    pub fn refill(&mut self) {
        let state = &mut self.state;
        let start = state.top.wrapping_sub(8) % BUFFER_BYTES;
        state.bits |= u64::from_le(bytemuck::pod_read_unaligned(&self.buffer[start..start + 8])) >> state.bit_count;
        state.top -= (63 ^ state.bit_count as usize) / 8;
        state.bit_count |= 56;
    }

    /// Returns the next `bit_count` bits, at least 1.
    #[inline(always)]
    pub fn peek(&self, bit_count: u32) -> u32 {
        (self.state.bits >> (64 - bit_count)) as u32
    }

    /// Consumes `bit_count` bits, at most 32. They are the lowest bits of the result, and its other bits are arbitrary.
    #[inline(always)]
    pub fn take_unmasked(&mut self, bit_count: u32) -> u32 {
        let rotated = self.state.bits.rotate_left(bit_count);
        self.state.bits <<= bit_count;
        self.state.bit_count -= bit_count;
        rotated as u32
    }

    /// Consumes `bit_count` bits, and returns `accumulator` with them shifted in from the right.
    #[inline(always)]
    pub fn shift_into(&mut self, accumulator: u64, bit_count: u32) -> u64 {
        let taken = self.state.bits >> 1 >> (63 - bit_count);
        self.take_unmasked(bit_count);
        accumulator << bit_count | taken
    }
}

pub struct BitReader<'a> {
    /// The part of the file that has not been buffered.
    input: &'a [u8],
    buffer: Box<Buffer>,
    state: CursorState,
    /// The buffer index of the last buffered byte.
    bottom: usize,
    /// A block may start without a call of [`BitReader::fill_buffer`] if `state.top` is at least this.
    min_top: usize,
    /// Whether `input` is empty or starts with a marker.
    is_at_marker: bool,
    restart_count: usize,
    /// Whether the data may end at any marker before the last block. It may always end at a restart marker.
    pub may_end_early: bool,
}

impl<'a> BitReader<'a> {
    pub fn new(input: &'a [u8], may_end_early: bool) -> Self {
        Self {
            input,
            buffer: Box::new([0; _]),
            state: CursorState::default(),
            bottom: 0,
            min_top: usize::MAX,
            is_at_marker: false,
            restart_count: 0,
            may_end_early,
        }
    }

    /// Calls `decode`, which may read one block and returns `None` if that block is invalid.
    #[inline(always)]
    pub fn read_block(&mut self, decode: impl FnOnce(&mut BitCursor) -> Option<()>) -> Result<()> {
        if self.state.top < self.min_top {
            self.fill_buffer()?;
        }
        let mut cursor = BitCursor { buffer: &self.buffer, state: self.state };
        let result = decode(&mut cursor);
        self.state = cursor.state;
        result.ok_or_else(|| self.create_block_error())
    }

    #[cold]
    fn create_block_error(&self) -> Error {
        if self.count_remaining_bits() < 16 {
            return create_missing_rows_error();
        }
        create_corrupt_error("a JPEG scan has an invalid Huffman code")
    }

    fn count_remaining_bits(&self) -> isize {
        8 * (self.state.top as isize - self.bottom as isize) + self.state.bit_count as isize
    }

    /// Whether the blocks that have been read extend past the end of the data.
    #[inline(always)]
    pub fn is_exhausted(&self) -> bool {
        self.state.top < self.bottom && self.count_remaining_bits() < 0
    }

    /// Fails if the data is exhausted at the end of the file, or at a marker where it may not end.
    pub fn check_overrun(&self) -> Result<()> {
        match self.input {
            _ if !self.is_exhausted() => Ok(()),
            [_, 0xD0..=0xD7, ..] => Ok(()),
            [_, 0xC0..=0xFE, ..] if self.may_end_early => Ok(()),
            _ => Err(create_missing_rows_error()),
        }
    }

    #[inline(never)]
    fn fill_buffer(&mut self) -> Result<()> {
        if self.is_at_marker {
            if self.is_exhausted() {
                // The remaining blocks of an MCU all read the same zeros.
                self.state = CursorState { top: self.bottom - 1, ..Default::default() };
            }
            return self.check_overrun();
        }
        let mut bottom = BUFFER_BYTES - (self.state.top - self.bottom);
        self.buffer.copy_within(self.bottom..self.state.top, bottom);
        let mut input = self.input;
        let reversed_indices = u8x16::from_array([15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0]);
        // The space below `bottom` lets a block run past the end of the data.
        while bottom >= 2 * MAX_BLOCK_BYTES {
            if let Some(chunk) = input.first_chunk() {
                let reversed = u8x16::from_array(*chunk).shuffle_zeroing(reversed_indices);
                self.buffer[bottom - 16..bottom].copy_from_slice(reversed.as_array());
                let plain_count = count_plain_bytes(chunk);
                if plain_count == 16 {
                    bottom -= 16;
                    input = &input[16..];
                    continue;
                }
                bottom -= plain_count;
                input = &input[plain_count..];
            }
            match input {
                [0xFF, 0xFF, ..] => input = &input[1..],
                [byte @ 0xFF, 0, rest @ ..] | [byte @ ..=0xFE, rest @ ..] => {
                    bottom -= 1;
                    self.buffer[bottom] = *byte;
                    input = rest;
                }
                _ => {
                    self.is_at_marker = true;
                    self.buffer[bottom - ZERO_PADDING_BYTES..bottom].fill(0);
                    break;
                }
            }
        }
        self.input = input;
        self.state.top = BUFFER_BYTES;
        self.bottom = bottom;
        self.min_top = if self.is_at_marker { bottom } else { bottom + MAX_BLOCK_BYTES };
        Ok(())
    }

    /// Discards the rest of a restart interval, and the marker after it.
    ///
    /// Recovers from a marker out of sequence as libjpeg does: up to two intervals are taken to be missing or repeated.
    pub fn restart(&mut self) -> Result<()> {
        self.check_overrun()?;
        let was_exhausted = self.is_exhausted();
        let expected = self.restart_count % 8;
        self.restart_count += 1;
        loop {
            while !self.is_at_marker {
                self.state.top = self.bottom;
                self.fill_buffer()?;
            }
            let intervals_ahead = match *self.input {
                [_, marker @ 0xD0..=0xD7, ..] => (usize::from(marker - FIRST_RESTART_MARKER) + 8 - expected) % 8,
                [_, 0xC0..=0xFE, ..] if self.may_end_early => 1,
                _ => return Err(create_missing_rows_error()),
            };
            if let 1 | 2 = intervals_ahead {
                self.state = CursorState { top: self.bottom - usize::from(was_exhausted), ..Default::default() };
                return Ok(());
            }
            self.input = &self.input[2..];
            self.is_at_marker = false;
            self.state = CursorState::default();
            self.bottom = 0;
            self.min_top = usize::MAX;
            if intervals_ahead < 6 {
                return Ok(());
            }
            // This interval is skipped, so the data may run out before the last row.
            self.may_end_early = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stuffed_intervals_are_read_back_until_their_last_bit() {
        let mut random = fastrand::Rng::with_seed(1);
        let intervals = [1, 17, 9000, 3520, 3521, 300, 2, 16, 5000].map(|length| {
            (0..length).map(|_| if random.u8(..20) == 0 { 0xFF } else { random.u8(..) }).collect::<Vec<_>>()
        });
        let mut file = Vec::new();
        for (index, interval) in intervals.iter().enumerate() {
            file.extend(interval.iter().flat_map(|&byte| [byte, 0].into_iter().take(1 + usize::from(byte == 0xFF))));
            file.extend([0xFF, 0xFF, FIRST_RESTART_MARKER + index as u8 % 8]);
        }
        let mut reader = BitReader::new(&file, false);
        for interval in &intervals {
            let mut bits = interval.iter().flat_map(|byte| (0..8).rev().map(move |bit| u64::from(byte >> bit & 1)));
            let mut remaining = 8 * interval.len() as u32;
            while remaining > 0 {
                let read_fields = |cursor: &mut BitCursor| {
                    for _ in 0..64 {
                        let bit_count = random.u32(..32).min(remaining);
                        remaining -= bit_count;
                        cursor.refill();
                        let expected = bits.by_ref().take(bit_count as usize).fold(1, |value, bit| value << 1 | bit);
                        assert_eq!(cursor.shift_into(1, bit_count), expected);
                    }
                    Some(())
                };
                reader.read_block(read_fields).unwrap();
            }
            reader.restart().unwrap();
        }
        let read_bit = |cursor: &mut BitCursor| {
            cursor.refill();
            cursor.take_unmasked(1);
            Some(())
        };
        reader.read_block(read_bit).unwrap();
        assert!(reader.check_overrun().is_err());
    }
}
