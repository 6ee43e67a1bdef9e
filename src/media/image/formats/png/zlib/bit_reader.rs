//! Buffers the compressed bytes, and reads them least significant bit first.

use crate::Result;
use crate::media::decode_error::create_truncated_error;

const BUFFER_BYTES: usize = 32 << 10;
/// The bytes that may be read after a call of [`Input::fill_buffer`].
pub const LOOKAHEAD_BYTES: usize = BUFFER_BYTES * 3 / 4;

pub type InputBuffer = [u8; BUFFER_BYTES + 8];
/// The consecutive parts of a stream.
pub type Parts<'a> = Box<dyn Iterator<Item = Result<&'a [u8]>> + 'a>;

/// A position in an [`InputBuffer`].
#[derive(Clone, Copy, Default)]
pub struct BitCursor {
    /// The next bits, from the least significant one on.
    pub bits: u64,
    bit_count: u32,
    /// The index of the next byte to load.
    offset: usize,
}

impl BitCursor {
    /// Makes at least 56 bits available. Those after the end of the stream are arbitrary.
    #[inline(always)]
    pub fn refill(&mut self, buffer: &InputBuffer) {
        let start = self.offset % BUFFER_BYTES;
        self.bits |= u64::from_le(bytemuck::pod_read_unaligned(&buffer[start..start + 8])) << self.bit_count;
        self.offset += (63 ^ self.bit_count as usize) / 8;
        self.bit_count |= 56;
    }

    #[inline(always)]
    pub fn skip(&mut self, bit_count: u32) {
        self.bits >>= bit_count;
        self.bit_count -= bit_count;
    }

    /// Reads `bit_count` bits, which must be available.
    pub fn take(&mut self, bit_count: u32) -> usize {
        let value = self.bits & ((1 << bit_count) - 1);
        self.skip(bit_count);
        value as usize
    }
}

pub struct Input<'a> {
    /// `None` after the last part.
    parts: Option<Parts<'a>>,
    /// The rest of the current part.
    part: &'a [u8],
    pub cursor: BitCursor,
    /// The index after the last byte in the buffer.
    end: usize,
}

impl<'a> Input<'a> {
    pub fn new(parts: Parts<'a>) -> Self {
        Self { parts: Some(parts), part: &[], cursor: BitCursor::default(), end: 0 }
    }

    /// Buffers at least [`LOOKAHEAD_BYTES`], or the rest of the stream.
    pub fn fill_buffer(&mut self, buffer: &mut InputBuffer) -> Result<()> {
        if self.end.saturating_sub(self.cursor.offset) >= LOOKAHEAD_BYTES || self.parts.is_none() {
            return Ok(());
        }
        // The bytes in the cursor stay in the buffer, for `take_bytes`.
        let start = self.cursor.offset.saturating_sub(8);
        buffer.copy_within(start..self.end, 0);
        self.cursor.offset -= start;
        self.end -= start;
        while let (Some(parts), free_bytes @ 1..) = (&mut self.parts, BUFFER_BYTES - self.end) {
            let (bytes, rest) = self.part.split_at(self.part.len().min(free_bytes));
            buffer[self.end..][..bytes.len()].copy_from_slice(bytes);
            self.end += bytes.len();
            self.part = rest;
            if rest.is_empty() {
                match parts.next() {
                    Some(part) => self.part = part?,
                    None => self.parts = None,
                }
            }
        }
        Ok(())
    }

    pub fn read_bits(&mut self, buffer: &InputBuffer, bit_count: u32) -> usize {
        self.cursor.refill(buffer);
        self.cursor.take(bit_count)
    }

    /// Skips to the next byte boundary, and returns `byte_count` bytes, at most half of [`LOOKAHEAD_BYTES`].
    pub fn take_bytes<'b>(&mut self, buffer: &'b InputBuffer, byte_count: usize) -> Result<&'b [u8]> {
        let end = self.cursor.offset - self.cursor.bit_count as usize / 8 + byte_count;
        self.cursor = BitCursor { offset: end, ..BitCursor::default() };
        self.check_overrun().map(|()| &buffer[end - byte_count..end])
    }

    /// Fails if the bits that have been read extend past the end of the stream.
    pub fn check_overrun(&self) -> Result<()> {
        if self.cursor.offset - self.cursor.bit_count as usize / 8 > self.end {
            return Err(create_truncated_error("the compressed data ends before the last row"));
        }
        Ok(())
    }
}
