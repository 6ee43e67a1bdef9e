//! Canonical Huffman codes, and the header of a block that defines them.

use super::bit_reader::{BitCursor, Input, InputBuffer};

const MAX_CODE_BITS: usize = 15;

#[derive(Default)]
pub struct HuffmanCode {
    /// The number of codes of each length.
    counts: [u16; MAX_CODE_BITS + 1],
    /// The symbols in the order of their codes.
    symbols: Vec<u16>,
}

impl HuffmanCode {
    /// Returns `None` if there are more codes than their `lengths` allow. A symbol of length 0 is unused.
    fn new(lengths: &[u8]) -> Option<Self> {
        let mut counts = [0; MAX_CODE_BITS + 1];
        lengths.iter().for_each(|&length| counts[usize::from(length)] += 1);
        counts[1..].iter().try_fold(1u16, |free_codes, &count| (2 * free_codes).checked_sub(count))?;
        let mut next_indices = [0; MAX_CODE_BITS + 2];
        (1..=MAX_CODE_BITS)
            .for_each(|length| next_indices[length + 1] = next_indices[length] + usize::from(counts[length]));
        let mut symbols = vec![0; next_indices[MAX_CODE_BITS + 1]];
        for (symbol, length) in (0..).zip(lengths.iter().copied().map(usize::from)).filter(|&(_, length)| length > 0) {
            symbols[next_indices[length]] = symbol;
            next_indices[length] += 1;
        }
        Some(Self { counts, symbols })
    }

    /// Decodes one bit at a time. Returns `None` for an unused code. `cursor` must have 15 bits available.
    pub fn read_symbol(&self, cursor: &mut BitCursor) -> Option<usize> {
        // The distance of the code from the first one of its length, and the index of that one.
        let mut rank = 0;
        let mut first_index = 0;
        for (length, &count) in (1..).zip(&self.counts[1..]) {
            rank = 2 * rank + (cursor.bits >> (length - 1)) as usize % 2;
            if rank < usize::from(count) {
                cursor.skip(length);
                return Some(self.symbols[first_index + rank].into());
            }
            rank -= usize::from(count);
            first_index += usize::from(count);
        }
        None
    }

    /// Calls `visit` with each symbol of at most `max_length` bits, its code in reading order, and its length.
    pub fn visit_codes(&self, max_length: u32, mut visit: impl FnMut(usize, usize, u32)) {
        let mut symbols = self.symbols.iter();
        let mut code = 0u32;
        for (length, &count) in (1..=max_length).zip(&self.counts[1..]) {
            for &symbol in symbols.by_ref().take(count.into()) {
                visit(symbol.into(), (code.reverse_bits() >> (32 - length)) as usize, length);
                code += 1;
            }
            code *= 2;
        }
    }
}

#[derive(Default)]
pub struct BlockCodes {
    /// The code of literals, of the end of the block and of match lengths.
    pub literals: HuffmanCode,
    pub distances: HuffmanCode,
}

impl BlockCodes {
    pub fn create_fixed() -> Option<Self> {
        let lengths = [&[8; 144][..], &[9; 112], &[7; 24], &[8; 8]].concat();
        Some(Self { literals: HuffmanCode::new(&lengths)?, distances: HuffmanCode::new(&[5; 30])? })
    }

    /// Parses the header of a dynamic block, which has less than 1 kB. Returns `None` if it is invalid.
    pub fn parse(input: &mut Input, buffer: &InputBuffer) -> Option<Self> {
        const LENGTH_ORDER: [u8; 19] = [16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15];
        let literal_count = input.read_bits(buffer, 5) + 257;
        let total_count = literal_count + input.read_bits(buffer, 5) + 1;
        let mut length_code_lengths = [0; 19];
        for &symbol in &LENGTH_ORDER[..input.read_bits(buffer, 4) + 4] {
            length_code_lengths[usize::from(symbol)] = input.read_bits(buffer, 3) as u8;
        }
        let length_code = HuffmanCode::new(&length_code_lengths)?;
        let mut lengths = Vec::with_capacity(total_count);
        while lengths.len() < total_count {
            let cursor = &mut input.cursor;
            cursor.refill(buffer);
            match length_code.read_symbol(cursor)? {
                16 => lengths.resize(lengths.len() + 3 + cursor.take(2), *lengths.last()?),
                17 => lengths.resize(lengths.len() + 3 + cursor.take(3), 0),
                18 => lengths.resize(lengths.len() + 11 + cursor.take(7), 0),
                length => lengths.push(length as u8),
            }
        }
        let (literals, distances) = (lengths.len() == total_count).then(|| lengths.split_at(literal_count))?;
        Some(Self { literals: HuffmanCode::new(literals)?, distances: HuffmanCode::new(distances)? })
    }
}
