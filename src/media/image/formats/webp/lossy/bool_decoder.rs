//! The boolean entropy decoder (RFC 6386, section 7).

/// The number of input bytes that one refill consumes.
const WORD_BYTES: usize = 7;

/// The part of the decoder that every bit changes. A hot loop copies it, so that it stays in registers.
#[derive(Clone, Copy)]
struct CoderState {
    /// The input bits that are not consumed. The 8 bits above the lowest `spare_bits` are compared with the split.
    value: u64,
    /// The size of the interval minus 1, from 127 to 254.
    range: u32,
    spare_bits: i32,
}

/// Decodes one partition. Past its end, the input is zeros.
pub struct BoolDecoder {
    state: CoderState,
    /// The partition as big-endian words, because wasm has no byte swap instruction.
    words: Vec<u64>,
    word_index: usize,
    byte_count: usize,
}

impl BoolDecoder {
    pub fn new(partition: &[u8]) -> Self {
        let pack_word = |bytes: &[u8]| {
            bytes.iter().fold(0, |word, &byte| (word << 8) | u64::from(byte)) << (8 * (WORD_BYTES - bytes.len()))
        };
        let words = partition.chunks(WORD_BYTES).map(pack_word).collect();
        let state = CoderState { value: 0, range: 254, spare_bits: -8 };
        Self { state, words, word_index: 0, byte_count: partition.len() }
    }

    /// Whether more bits were consumed than the partition has.
    pub fn is_past_end(&self) -> bool {
        let loaded_bits = 8 * WORD_BYTES as i64 * self.word_index as i64;
        loaded_bits - i64::from(self.state.spare_bits + 8) > 8 * self.byte_count as i64
    }

    /// Returns a reader whose methods are inlined. Dropping it stores its state.
    #[inline(always)]
    pub fn create_reader(&mut self) -> BoolReader<'_> {
        BoolReader { state: self.state, decoder: self }
    }

    /// Reads a bit that is 0 with a probability of `probability` / 256.
    #[inline(never)]
    pub fn read_bool(&mut self, probability: u8) -> bool {
        self.create_reader().read_bool(probability)
    }

    pub fn read_flag(&mut self) -> bool {
        self.read_bool(128)
    }

    #[inline(never)]
    pub fn read_unsigned(&mut self, bit_count: u32) -> i32 {
        (0..bit_count).fold(0, |value, _| 2 * value + i32::from(self.read_flag()))
    }

    /// Reads a presence flag, and then a magnitude and a sign. An absent value is 0.
    #[inline(never)]
    pub fn read_optional_signed(&mut self, bit_count: u32) -> i32 {
        if !self.read_flag() {
            return 0;
        }
        let magnitude = self.read_unsigned(bit_count);
        if self.read_flag() { -magnitude } else { magnitude }
    }
}

pub struct BoolReader<'a> {
    state: CoderState,
    decoder: &'a mut BoolDecoder,
}

impl Drop for BoolReader<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.decoder.state = self.state;
    }
}

impl BoolReader<'_> {
    #[inline(always)]
    fn refill(&mut self) {
        if self.state.spare_bits < 0 {
            std::hint::cold_path();
            let decoder = &mut *self.decoder;
            let word = if decoder.word_index < decoder.words.len() { decoder.words[decoder.word_index] } else { 0 };
            decoder.word_index += 1;
            self.state.value = (self.state.value << (8 * WORD_BYTES)) | word;
            self.state.spare_bits += 8 * WORD_BYTES as i32;
        }
    }

    /// Scales an interval of `size`, which is from 1 to 255, to at least 128.
    #[inline(always)]
    fn normalize(&mut self, size: u32) {
        let shift = size.leading_zeros() - 24;
        self.state.range = (size << shift) - 1;
        self.state.spare_bits -= shift as i32;
    }

    /// See [`BoolDecoder::read_bool`].
    #[inline(always)]
    pub fn read_bool(&mut self, probability: u8) -> bool {
        self.refill();
        let CoderState { value, range, spare_bits } = self.state;
        let split = (range * u32::from(probability)) >> 8;
        if (value >> spare_bits) as u32 > split {
            self.state.value -= u64::from(split + 1) << spare_bits;
            self.normalize(range - split);
            true
        } else {
            self.normalize(split + 1);
            false
        }
    }

    /// Like [`Self::read_bool`], without a branch. It is faster for a bit that does not affect control flow.
    #[inline(always)]
    pub fn read_bit(&mut self, probability: u8) -> i32 {
        self.refill();
        let CoderState { value, range, spare_bits } = self.state;
        let split = (range * u32::from(probability)) >> 8;
        let bit = (value >> spare_bits) as u32 > split;
        self.state.value -= u64::from(std::hint::select_unpredictable(bit, split + 1, 0)) << spare_bits;
        self.normalize(std::hint::select_unpredictable(bit, range - split, split + 1));
        bit.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_read_methods_match_a_bit_serial_decoder() {
        let mut random = fastrand::Rng::with_seed(6);
        for byte_count in 1..60 {
            // No encoder writes 255 first, because the value must be inside the interval.
            let bytes: Vec<u8> =
                (0..byte_count).map(|index| random.u8(..=if index == 0 { 254 } else { 255 })).collect();
            let get_bit = |index: usize| bytes.get(index / 8).map_or(0, |byte| u32::from(byte >> (7 - index % 8)) & 1);
            let mut decoder = BoolDecoder::new(&bytes);
            let mut value = u32::from(bytes[0]);
            let mut range = 255;
            let mut shift_count = 0;
            while shift_count < 8 * byte_count + 100 {
                let probability = random.u8(..);
                let split = 1 + (((range - 1) * u32::from(probability)) >> 8);
                let expected = value >= split;
                (value, range) = if expected { (value - split, range - split) } else { (value, split) };
                while range < 128 {
                    value = 2 * value + get_bit(8 + shift_count);
                    range *= 2;
                    shift_count += 1;
                }
                let actual = if random.bool() {
                    decoder.read_bool(probability)
                } else {
                    decoder.create_reader().read_bit(probability) == 1
                };
                assert_eq!(actual, expected);
                assert_eq!(decoder.is_past_end(), shift_count > 8 * byte_count);
            }
        }
    }
}
