//! Huffman tables (annex C).

use super::bit_reader::BitCursor;
use crate::Result;
use crate::media::decode_error::create_corrupt_error;

/// The maximum length of the codes that one table lookup decodes.
const LOOKUP_BITS: u32 = 10;
/// The [`Symbol::advance`] of an end of block, which leaves any block.
const END_OF_BLOCK_ADVANCE: u32 = 64;

/// The example tables of annex K.3 as a DHT segment. Motion JPEG frames use them without defining them.
pub const DEFAULT_TABLES: &[u8] = b"\
    \x00\x00\x01\x05\x01\x01\x01\x01\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x01\x02\x03\x04\x05\x06\x07\x08\x09\x0A\
    \x0B\x10\x00\x02\x01\x03\x03\x02\x04\x03\x05\x05\x04\x04\x00\x00\x01\x7D\x01\x02\x03\x00\x04\x11\x05\x12\x21\x31\
    \x41\x06\x13\x51\x61\x07\x22\x71\x14\x32\x81\x91\xA1\x08\x23\x42\xB1\xC1\x15\x52\xD1\xF0\x24\x33\x62\x72\x82\x09\
    \x0A\x16\x17\x18\x19\x1A\x25\x26\x27\x28\x29\x2A\x34\x35\x36\x37\x38\x39\x3A\x43\x44\x45\x46\x47\x48\x49\x4A\x53\
    \x54\x55\x56\x57\x58\x59\x5A\x63\x64\x65\x66\x67\x68\x69\x6A\x73\x74\x75\x76\x77\x78\x79\x7A\x83\x84\x85\x86\x87\
    \x88\x89\x8A\x92\x93\x94\x95\x96\x97\x98\x99\x9A\xA2\xA3\xA4\xA5\xA6\xA7\xA8\xA9\xAA\xB2\xB3\xB4\xB5\xB6\xB7\xB8\
    \xB9\xBA\xC2\xC3\xC4\xC5\xC6\xC7\xC8\xC9\xCA\xD2\xD3\xD4\xD5\xD6\xD7\xD8\xD9\xDA\xE1\xE2\xE3\xE4\xE5\xE6\xE7\xE8\
    \xE9\xEA\xF1\xF2\xF3\xF4\xF5\xF6\xF7\xF8\xF9\xFA\x01\x00\x03\x01\x01\x01\x01\x01\x01\x01\x01\x01\x00\x00\x00\x00\
    \x00\x00\x01\x02\x03\x04\x05\x06\x07\x08\x09\x0A\x0B\x11\x00\x02\x01\x02\x04\x04\x03\x04\x07\x05\x04\x04\x00\x01\
    \x02\x77\x00\x01\x02\x03\x11\x04\x05\x21\x31\x06\x12\x41\x51\x07\x61\x71\x13\x22\x32\x81\x08\x14\x42\x91\xA1\xB1\
    \xC1\x09\x23\x33\x52\xF0\x15\x62\x72\xD1\x0A\x16\x24\x34\xE1\x25\xF1\x17\x18\x19\x1A\x26\x27\x28\x29\x2A\x35\x36\
    \x37\x38\x39\x3A\x43\x44\x45\x46\x47\x48\x49\x4A\x53\x54\x55\x56\x57\x58\x59\x5A\x63\x64\x65\x66\x67\x68\x69\x6A\
    \x73\x74\x75\x76\x77\x78\x79\x7A\x82\x83\x84\x85\x86\x87\x88\x89\x8A\x92\x93\x94\x95\x96\x97\x98\x99\x9A\xA2\xA3\
    \xA4\xA5\xA6\xA7\xA8\xA9\xAA\xB2\xB3\xB4\xB5\xB6\xB7\xB8\xB9\xBA\xC2\xC3\xC4\xC5\xC6\xC7\xC8\xC9\xCA\xD2\xD3\xD4\
    \xD5\xD6\xD7\xD8\xD9\xDA\xE2\xE3\xE4\xE5\xE6\xE7\xE8\xE9\xEA\xF2\xF3\xF4\xF5\xF6\xF7\xF8\xF9\xFA";

/// What the symbols of a table mean.
#[derive(Clone, Copy, PartialEq)]
pub enum TableKind {
    Dc,
    SequentialAc,
    /// An end of block is followed by the length of a run of such blocks.
    ProgressiveAc,
}

/// A decoded code. From the lowest byte: its bit count including the extra bits after it, its advance, and the two
/// bytes of the mask of the extra bits.
#[derive(Clone, Copy, PartialEq)]
pub struct Symbol(u32);

impl Symbol {
    const INVALID: Self = Self(0);

    fn new(kind: TableKind, code_length: u32, value: u8) -> Self {
        let (extra_bits, advance) = match (u32::from(value >> 4), u32::from(value & 15)) {
            // Coefficients of 8-bit samples have at most 11 bits. With this limit, two symbols fit in one refill.
            (_, 13..) => return Self::INVALID,
            (1.., _) if kind == TableKind::Dc => return Self::INVALID,
            (run @ ..15, 0) if kind == TableKind::ProgressiveAc => (run, END_OF_BLOCK_ADVANCE),
            (..15, 0) => (0, END_OF_BLOCK_ADVANCE),
            (run, size) => (size, run + 1),
        };
        Self(((1 << extra_bits) - 1) << 16 | advance << 8 | (code_length + extra_bits))
    }

    /// The distance from the previous coefficient to this one.
    #[inline(always)]
    pub fn advance(self) -> usize {
        usize::from((self.0 >> 8) as u8)
    }

    #[inline(always)]
    pub fn is_end_of_block(self) -> bool {
        self.0 & END_OF_BLOCK_ADVANCE << 8 != 0
    }

    /// The largest value of the extra bits.
    #[inline(always)]
    pub fn mask(self) -> u32 {
        self.0 >> 16
    }

    /// Consumes the code and its extra bits, and returns the latter.
    #[inline(always)]
    fn take_extra_bits(self, cursor: &mut BitCursor) -> u32 {
        cursor.take_unmasked(self.0 & 63) & self.mask()
    }

    /// Consumes the symbol, which has up to 28 bits, and returns its coefficient. A leading zero means a negative one.
    #[inline(always)]
    pub fn take_value(self, cursor: &mut BitCursor) -> i16 {
        let bits = self.take_extra_bits(cursor) as i32;
        let mask = self.mask() as i32;
        (bits - (mask & ((2 * bits - mask) >> 31))) as i16
    }

    /// Consumes an end of block, which has up to 30 bits, and returns the number of later blocks that it also ends.
    #[inline(always)]
    pub fn take_block_run(self, cursor: &mut BitCursor) -> u32 {
        self.mask() + self.take_extra_bits(cursor)
    }
}

pub struct HuffmanTable {
    /// The symbol for each value of the next [`LOOKUP_BITS`] bits.
    short_codes: [Symbol; 1 << LOOKUP_BITS],
    /// The symbol for each value of the next 16 bits, from `first_long_code` on. It has at most 8192 entries.
    long_codes: Vec<Symbol>,
    first_long_code: u32,
}

impl HuffmanTable {
    /// `definition` is the number of codes of each length from 1 to 16, and then exactly that many values.
    pub fn new(definition: &[u8], kind: TableKind) -> Result<Box<Self>> {
        let (counts, values) = definition.split_at(16);
        let mut table =
            Box::new(Self { short_codes: [Symbol::INVALID; _], long_codes: Vec::new(), first_long_code: 0 });
        let mut values = values.iter();
        // Codes ascend with their length. This one is padded to 16 bits.
        let mut code = 0;
        for (length, &count) in (1..).zip(counts) {
            for &value in values.by_ref().take(count.into()) {
                let symbol = Symbol::new(kind, length, value);
                let next_code = code + (1 << (16 - length));
                if next_code > 1 << 16 {
                    return Err(create_corrupt_error(format_args!(
                        "a JPEG Huffman table has too many {length}-bit codes"
                    )));
                }
                if length <= LOOKUP_BITS {
                    table.short_codes[code >> (16 - LOOKUP_BITS)..next_code >> (16 - LOOKUP_BITS)].fill(symbol);
                    table.first_long_code = next_code as u32;
                } else {
                    table.long_codes.resize(next_code - table.first_long_code as usize, symbol);
                }
                code = next_code;
            }
        }
        Ok(table)
    }

    /// Returns the next symbol without consuming it, or `None` if it is invalid. `cursor` must have 16 bits available.
    #[inline(always)]
    pub fn peek_symbol(&self, cursor: &BitCursor) -> Option<Symbol> {
        let symbol = self.short_codes[cursor.peek(LOOKUP_BITS) as usize];
        if symbol != Symbol::INVALID {
            return Some(symbol);
        }
        std::hint::cold_path();
        let index = cursor.peek(16).wrapping_sub(self.first_long_code);
        self.long_codes.get(index as usize).copied().filter(|&symbol| symbol != Symbol::INVALID)
    }
}
