//! Reads canonical prefix codes, and decodes them with two-level tables (RFC 9649, section 3.7.2.1).

use super::bit_reader::{BitReader, peek_bits};
use crate::Result;
use crate::media::decode_error::create_corrupt_error;

const MAX_CODE_LENGTH: usize = 15;
/// The number of bits that index the root table.
const ROOT_BITS: usize = 9;
const ROOT_SIZE: usize = 1 << ROOT_BITS;
/// The order in which the lengths of the code length code are stored.
const CODE_LENGTH_ORDER: [u8; 19] = [17, 18, 0, 1, 2, 3, 4, 5, 16, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];

/// A table entry has a code length in its low 4 bits and a symbol above them. A root entry whose length exceeds
/// [`ROOT_BITS`] instead has the offset of a subtable, and the length of the longest code in it.
pub struct PrefixCode {
    root: [u16; ROOT_SIZE],
    subtables: Vec<u16>,
}

fn create_entry(value: usize, length: usize) -> u16 {
    ((value << 4) | length) as u16
}

impl PrefixCode {
    pub const fn new() -> Self {
        Self { root: [0; ROOT_SIZE], subtables: Vec::new() }
    }

    /// Returns the symbol at the low end of `bits`, and the length of its code.
    #[inline(always)]
    pub fn decode(&self, bits: u64) -> (u32, u64) {
        let mut entry = u32::from(self.root[bits as usize % ROOT_SIZE]);
        if entry & 15 > ROOT_BITS as u32 {
            std::hint::cold_path();
            let index = (bits as u32 & ((1 << (entry & 15)) - 1)) >> ROOT_BITS;
            entry = self.subtables[((entry >> 4) + index) as usize].into();
        }
        (entry >> 4, (entry & 15).into())
    }

    /// Returns the symbol of a code that has only one, and so consumes no bits.
    pub fn get_only_symbol(&self) -> Option<u32> {
        (self.root[0] & 15 == 0).then_some(u32::from(self.root[0] >> 4))
    }

    /// Replaces this code with the next one in `reader`.
    pub fn read(&mut self, reader: &mut BitReader, alphabet_size: usize) -> Result<()> {
        let mut lengths = vec![0; alphabet_size];
        if reader.read_flag() {
            let symbol_count = 1 + reader.read_bits(1);
            let first_bit_count = 1 + 7 * reader.read_bits(1);
            for &bit_count in &[first_bit_count, 8][..symbol_count] {
                if let Some(length) = lengths.get_mut(reader.read_bits(bit_count)) {
                    *length = 1;
                }
            }
        } else {
            let mut length_code_lengths = [0; CODE_LENGTH_ORDER.len()];
            for &symbol in &CODE_LENGTH_ORDER[..4 + reader.read_bits(4)] {
                length_code_lengths[usize::from(symbol)] = reader.read_bits(3) as u8;
            }
            self.build_tables(&length_code_lengths)?;
            self.read_code_lengths(reader, &mut lengths)?;
        }
        reader.check_position()?;
        self.build_tables(&lengths)
    }

    /// Fills `lengths`, with `self` as the code length code.
    fn read_code_lengths(&self, reader: &mut BitReader, lengths: &mut [u8]) -> Result<()> {
        let alphabet_size = lengths.len();
        let create_overflow_error =
            || create_corrupt_error(format_args!("a prefix code has more than {alphabet_size} code lengths"));
        let mut token_count = alphabet_size;
        if reader.read_flag() {
            let bit_count = 2 + 2 * reader.read_bits(3);
            token_count = 2 + reader.read_bits(bit_count);
        }
        if token_count > alphabet_size {
            return Err(create_overflow_error());
        }
        let mut previous_length = 8;
        let mut index = 0;
        while token_count > 0 && index < alphabet_size {
            token_count -= 1;
            let (token, token_length) = self.decode(peek_bits(&reader.bytes, reader.position));
            reader.position += token_length;
            let (length, repeat_count) = match token {
                0..16 => {
                    lengths[index] = token as u8;
                    previous_length = if token == 0 { previous_length } else { token as u8 };
                    index += 1;
                    continue;
                }
                16 => (previous_length, 3 + reader.read_bits(2)),
                17 => (0, 3 + reader.read_bits(3)),
                _ => (0, 11 + reader.read_bits(7)),
            };
            lengths.get_mut(index..index + repeat_count).ok_or_else(create_overflow_error)?.fill(length);
            index += repeat_count;
        }
        Ok(())
    }

    fn build_tables(&mut self, lengths: &[u8]) -> Result<()> {
        // The code space that each length occupies, in units of the longest code.
        let mut spans = [0u32; MAX_CODE_LENGTH + 1];
        let mut symbols = Vec::with_capacity(lengths.len());
        for (symbol, &length) in lengths.iter().enumerate() {
            if length != 0 {
                spans[usize::from(length)] += 1 << (MAX_CODE_LENGTH as u8 - length);
                symbols.push(create_entry(symbol, length.into()));
            }
        }
        if let [entry] = symbols[..] {
            self.root = [entry & !15; ROOT_SIZE];
            return Ok(());
        }
        // The next code of each length, aligned to the most significant of 15 bits.
        let mut next_codes = [0; MAX_CODE_LENGTH + 1];
        let mut total_span = 0;
        for (next_code, span) in next_codes.iter_mut().zip(spans) {
            *next_code = total_span;
            total_span += span;
        }
        if total_span != 1 << MAX_CODE_LENGTH {
            return Err(create_corrupt_error("the code lengths of a prefix code do not form a complete tree"));
        }
        self.allocate_subtables(&next_codes, &spans);
        for entry in symbols {
            let length = usize::from(entry & 15);
            let code = reverse_code(next_codes[length]);
            next_codes[length] += 1 << (MAX_CODE_LENGTH - length);
            let (table, mut index, step) = if length <= ROOT_BITS {
                (&mut self.root[..], code, 1 << length)
            } else {
                let link = usize::from(self.root[code % ROOT_SIZE]);
                let subtable = &mut self.subtables[link >> 4..][..1 << ((link & 15) - ROOT_BITS)];
                (subtable, code >> ROOT_BITS, 1 << (length - ROOT_BITS))
            };
            while index < table.len() {
                table[index] = entry;
                index += step;
            }
        }
        Ok(())
    }

    /// Links each root entry that is a prefix of longer codes to a subtable that fits the last and longest of them.
    fn allocate_subtables(&mut self, first_codes: &[u32; MAX_CODE_LENGTH + 1], spans: &[u32; MAX_CODE_LENGTH + 1]) {
        const PREFIX_SPAN: u32 = 1 << (MAX_CODE_LENGTH - ROOT_BITS);
        let mut prefix = first_codes[ROOT_BITS + 1];
        let mut size = 0;
        for length in ROOT_BITS + 1..=MAX_CODE_LENGTH {
            while prefix + PREFIX_SPAN <= first_codes[length] + spans[length] {
                self.root[reverse_code(prefix) % ROOT_SIZE] = create_entry(size, length);
                size += 1 << (length - ROOT_BITS);
                prefix += PREFIX_SPAN;
            }
        }
        self.subtables = vec![0; size];
    }
}

/// Converts a code that is aligned to the most significant of 15 bits to the order of the bitstream.
#[inline(always)]
fn reverse_code(code: u32) -> usize {
    usize::from(((code << 1) as u16).reverse_bits())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_decode_every_canonical_code_and_reject_incomplete_trees() {
        let mut random = fastrand::Rng::with_seed(9);
        let mut code = PrefixCode::new();
        for round in 0..100 {
            // Splitting leaves keeps the tree complete. Splitting the newest one makes it deep.
            let mut lengths = vec![1, 1];
            for _ in 0..random.usize(..[20, 2300][round % 2]) {
                let leaf = if random.bool() { lengths.len() - 1 } else { random.usize(..lengths.len()) };
                if lengths[leaf] < 15 {
                    lengths[leaf] += 1;
                    lengths.push(lengths[leaf]);
                }
            }
            lengths.extend([0; 20]);
            random.shuffle(&mut lengths);
            code.build_tables(&lengths).unwrap();
            let mut next_code = 0u64;
            for length in 1..=15 {
                next_code *= 2;
                for symbol in (0..lengths.len()).filter(|&symbol| lengths[symbol] == length) {
                    let bits = (next_code.reverse_bits() >> (64 - length)) | (random.u64(..) << length);
                    assert_eq!(code.decode(bits), (symbol as u32, length.into()));
                    next_code += 1;
                }
            }
            let symbol = lengths.iter().position(|&length| length == 0).unwrap();
            lengths[symbol] = random.u8(1..16);
            assert!(code.build_tables(&lengths).is_err());
        }
        assert!(code.build_tables(&[0, 1, 2]).is_err());
        assert!(code.build_tables(&[0, 0]).is_err());
    }
}
