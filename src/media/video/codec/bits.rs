//! Reads and replaces the bit fields of codec headers. Every read returns `None` past the end.

pub struct BitReader {
    bytes: Vec<u8>,
    position: usize,
}

impl BitReader {
    /// Longer input is truncated. No header that is parsed here exceeds it.
    pub const MAX_BYTES: usize = 4096;

    pub fn new(bytes: &[u8]) -> Self {
        Self { bytes: bytes[..bytes.len().min(Self::MAX_BYTES)].to_vec(), position: 0 }
    }

    /// Reads an H.264 or HEVC NAL unit's `payload` without its emulation prevention bytes.
    pub fn from_nal_payload(payload: &[u8]) -> Self {
        let is_data = |&index: &usize| !payload[..=index].ends_with(&[0, 0, 3]);
        let bytes = (0..payload.len().min(Self::MAX_BYTES)).filter(is_data).map(|index| payload[index]).collect();
        Self { bytes, position: 0 }
    }

    /// The number of bits read.
    pub fn position(&self) -> usize {
        self.position
    }

    /// Returns the input with the bits from `start` to the current position replaced by the low `bit_count` bits of
    /// `value`. The input must end with a stop bit and zero padding, which is realigned.
    pub fn splice(&self, start: usize, value: u64, bit_count: u32) -> Vec<u8> {
        let get_bit = |index: usize| self.bytes[index / 8] >> (7 - index % 8) & 1;
        let inserted = (0..bit_count).rev().map(|shift| (value >> shift & 1) as u8);
        let suffix = (self.position..8 * self.bytes.len()).map(get_bit);
        let mut bits: Vec<u8> = (0..start).map(get_bit).chain(inserted).chain(suffix).collect();
        while bits.pop_if(|bit| *bit == 0).is_some() {}
        bits.chunks(8).map(|bits| bits.iter().fold(0, |byte, bit| byte << 1 | bit) << (8 - bits.len())).collect()
    }

    pub fn read_flag(&mut self) -> Option<bool> {
        let bit = self.bytes.get(self.position / 8)? >> (7 - self.position % 8) & 1;
        self.position += 1;
        Some(bit == 1)
    }

    /// Reads `bit_count` bits, and returns at most the last 32.
    #[inline(never)]
    pub fn read_bits(&mut self, bit_count: u32) -> Option<u32> {
        (0..bit_count).try_fold(0, |value: u32, _| Some(value << 1 | u32::from(self.read_flag()?)))
    }

    /// Reads a presence flag, then `bit_count` bits if it is set. An absent field is zero.
    pub fn read_optional_bits(&mut self, bit_count: u32) -> Option<u32> {
        if self.read_flag()? { self.read_bits(bit_count) } else { Some(0) }
    }

    /// Reads an unsigned Exp-Golomb code.
    #[inline(never)]
    pub fn read_golomb(&mut self) -> Option<u32> {
        let mut zero_count = 0;
        while !self.read_flag()? {
            zero_count += 1;
        }
        (1u32.checked_shl(zero_count)? - 1).checked_add(self.read_bits(zero_count)?)
    }

    pub fn skip_golombs(&mut self, count: u32) -> Option<()> {
        (0..count).try_for_each(|_| self.read_golomb().map(drop))
    }
}
