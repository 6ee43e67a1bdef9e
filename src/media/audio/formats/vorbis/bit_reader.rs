//! Reads the fields of a packet, least significant bit first (section 2).

use crate::media::decode_error::create_corrupt_error;
use crate::{Error, Result};

/// Returns the bit count of `value` without its leading zeros, which the specification calls `ilog`.
pub fn count_significant_bits(value: usize) -> u32 {
    usize::BITS - value.leading_zeros()
}

pub fn create_header_error(cause: impl std::fmt::Display) -> Error {
    create_corrupt_error(format_args!("the Vorbis header is invalid: {cause}"))
}

#[derive(Clone, Copy)]
pub struct BitReader<'a> {
    /// The packet, followed by 8 zero bytes.
    padded: &'a [u8],
    bit_offset: usize,
    bit_count: usize,
}

impl<'a> BitReader<'a> {
    /// Copies `packet` to `scratch`, where it is padded for whole-word loads.
    pub fn new(packet: &[u8], scratch: &'a mut Vec<u8>) -> Self {
        scratch.clear();
        scratch.extend_from_slice(packet);
        scratch.extend_from_slice(&[0; 8]);
        Self { padded: scratch, bit_offset: 0, bit_count: packet.len().saturating_mul(8) }
    }

    /// Returns the next 32 bits. Those after the end of the packet are zero.
    #[inline(always)]
    pub fn peek(&self) -> u32 {
        let start = self.bit_offset / 8;
        let word = self.padded.get(start..start + 8).map_or(0, bytemuck::pod_read_unaligned);
        (u64::from_le(word) >> (self.bit_offset % 8)) as u32
    }

    /// Consumes `bit_count` bits. Returns `None` if the packet ends first, as every later call then does.
    #[inline(always)]
    pub fn skip(&mut self, bit_count: u32) -> Option<()> {
        self.bit_offset += bit_count as usize;
        (self.bit_offset <= self.bit_count).then_some(())
    }

    /// Reads a field of at most 32 bits. Returns `None` at the end of the packet, which is valid in an audio packet.
    pub fn read(&mut self, bit_count: u32) -> Option<u32> {
        let value = u64::from(self.peek()) & ((1 << bit_count) - 1);
        self.skip(bit_count).map(|()| value as u32)
    }

    /// Reads a field of a header, which must not end early.
    #[inline(never)]
    pub fn read_field(&mut self, bit_count: u32) -> Result<usize> {
        Ok(self.read(bit_count).ok_or_else(|| create_header_error("it ends before its last field"))? as usize)
    }

    pub fn read_flag(&mut self) -> Result<bool> {
        Ok(self.read_field(1)? == 1)
    }

    /// Reads the header field `name`, which must be less than `limit`.
    pub fn read_index(&mut self, bit_count: u32, limit: usize, name: &str) -> Result<usize> {
        match self.read_field(bit_count)? {
            index if index < limit => Ok(index),
            index => Err(create_header_error(format_args!("expected a {name} less than {limit}, got {index}"))),
        }
    }

    /// Reads a count of `bit_count` bits, which is stored minus one, and then that many elements.
    pub fn read_list<T>(&mut self, bit_count: u32, mut parse: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..=self.read_field(bit_count)?).map(|_| parse(self)).collect()
    }
}
