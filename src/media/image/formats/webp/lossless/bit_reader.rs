//! Reads bits, least significant first.

use crate::Result;
use crate::media::decode_error::create_corrupt_error;
use crate::media::image::pixels::allocate_zeroed;

const PADDING_BYTES: usize = 8;

/// Past the end of its data, the reader returns zeros.
pub struct BitReader {
    /// The data and [`PADDING_BYTES`] zeros.
    pub bytes: Vec<u8>,
    /// The number of bits that are consumed.
    pub position: u64,
}

/// Returns at least 57 bits of `bytes` from bit `position` on.
#[inline(always)]
pub fn peek_bits(bytes: &[u8], position: u64) -> u64 {
    let offset = (position >> 3) as usize;
    match bytes.get(offset..offset.wrapping_add(8)) {
        Some(word) => bytemuck::pod_read_unaligned::<u64>(word).to_le() >> (position & 7),
        None => 0,
    }
}

impl BitReader {
    pub fn new(data: &[u8]) -> Result<Self> {
        let mut bytes = allocate_zeroed(data.len() + PADDING_BYTES)?;
        bytes[..data.len()].copy_from_slice(data);
        Ok(Self { bytes, position: 0 })
    }

    pub fn read_bits(&mut self, bit_count: usize) -> usize {
        let bits = peek_bits(&self.bytes, self.position) & ((1 << bit_count) - 1);
        self.position += bit_count as u64;
        bits as usize
    }

    pub fn read_flag(&mut self) -> bool {
        self.read_bits(1) != 0
    }

    /// Fails if more bits were consumed than the data has.
    pub fn check_position(&self) -> Result<()> {
        let byte_count = self.bytes.len() - PADDING_BYTES;
        if self.position > 8 * byte_count as u64 {
            return Err(create_corrupt_error(format_args!(
                "the VP8L bitstream of {byte_count} bytes ends before the last pixel"
            )));
        }
        Ok(())
    }
}
