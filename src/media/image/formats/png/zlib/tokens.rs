//! Decodes the literals and matches of a compressed block.

use std::hint::select_unpredictable;

use bytemuck::pod_read_unaligned;
use wide::u8x16;

use super::bit_reader::{BitCursor, InputBuffer};
use super::huffman::BlockCodes;

pub const WINDOW_BYTES: usize = 128 << 10;
/// An upper bound on the bytes that one token writes, including those after its end.
pub const MAX_TOKEN_BYTES: usize = 288;
const LITERAL_TABLE_BITS: u32 = 11;
const DISTANCE_TABLE_BITS: u32 = 9;
const END_OF_BLOCK: usize = 256;

type Window = [u8; WINDOW_BYTES + 16];

/// Returns the smallest length of a length symbol from 257, and the number of its extra bits.
fn get_length_range(symbol: usize) -> Option<(usize, u32)> {
    match symbol - 257 {
        index @ ..8 => Some((3 + index, 0)),
        index @ 8..28 => Some((3 + ((4 + index % 4) << (index / 4 - 1)), index as u32 / 4 - 1)),
        28 => Some((258, 0)),
        _ => None,
    }
}

/// Returns the smallest distance of a distance symbol, and the number of its extra bits.
fn get_distance_range(symbol: usize) -> Option<(usize, u32)> {
    match symbol {
        ..4 => Some((1 + symbol, 0)),
        4..30 => Some((1 + ((2 + symbol % 2) << (symbol / 2 - 1)), symbol as u32 / 2 - 1)),
        _ => None,
    }
}

/// An entry of the literal table: two literals, or up to one literal and then a match length, or one literal.
///
/// From the lowest bit: its bit count (6), the literal count (2), the match length or 0 (8), and the literals (16).
/// It is 0 if the next symbol is not in the table.
type LiteralEntry = u32;

/// An entry of the distance table. From the lowest bit: its bit count with the extra bits (6) and without (6), and its
/// smallest distance (20).
type DistanceEntry = u32;

/// Exceeds every window position, so the fast loop stops at it.
const MISSING_DISTANCE: DistanceEntry = 0xF_FFFF << 12;
/// Stands in after an entry without a match. It is far enough that its unused copy does not wait for a recent store.
const UNUSED_DISTANCE: DistanceEntry = 256 << 12;

/// The arrays of the decoding loop. In one allocation, they need one base register.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Buffers {
    literal_table: [LiteralEntry; 1 << LITERAL_TABLE_BITS],
    distance_table: [DistanceEntry; 1 << DISTANCE_TABLE_BITS],
    pub input: InputBuffer,
    pub window: Window,
}

/// For each period below 16, the shuffle that repeats it, and the bytes of its whole repeats.
static PATTERNS: [(u8x16, usize); 16] = {
    let mut patterns = [(u8x16::ZERO, 0); 16];
    let mut period = 1;
    while period < 16 {
        let mut indices = [0; 16];
        let mut index = 0;
        while index < 16 {
            indices[index] = (index % period) as u8;
            index += 1;
        }
        patterns[period] = (u8x16::from_array(indices), 16 / period * period);
        period += 1;
    }
    patterns
};

#[inline(always)]
fn load_vector(window: &Window, position: usize) -> u8x16 {
    pod_read_unaligned(&window[position % WINDOW_BYTES..][..16])
}

#[inline(always)]
fn store_vector(window: &mut Window, position: usize, bytes: u8x16) {
    window[position % WINDOW_BYTES..][..16].copy_from_slice(bytes.as_array());
}

/// Writes a match, and up to 15 arbitrary bytes after it. `distance` is from 1 to `position`.
#[inline(always)]
fn copy_match(window: &mut Window, mut position: usize, distance: usize, length: usize) {
    let end = position + length;
    if let Some(&(indices, step)) = PATTERNS.get(distance) {
        let pattern = load_vector(window, position - distance).shuffle_zeroing(indices);
        while position < end {
            store_vector(window, position, pattern);
            position += step;
        }
    }
    while position < end {
        store_vector(window, position, load_vector(window, position - distance));
        position += 16;
    }
}

/// Stores `entry` at every index of `table` whose lowest `length` bits are `code`.
#[inline(always)]
fn fill_code(table: &mut [u32], mut code: usize, length: u32, entry: u32) {
    while let Some(slot) = table.get_mut(code) {
        *slot = entry;
        code += 1 << length;
    }
}

impl Buffers {
    pub fn new() -> Box<Self> {
        Box::new(Self { literal_table: [0; _], distance_table: [0; _], input: [0; _], window: [0; _] })
    }

    /// Builds the tables for a block.
    pub fn load_codes(&mut self, codes: &BlockCodes) {
        let table = &mut self.literal_table;
        table.fill(0);
        codes.literals.visit_codes(LITERAL_TABLE_BITS, |symbol, code, code_length| {
            if symbol < END_OF_BLOCK {
                fill_code(table, code, code_length, (symbol as u32) << 16 | 1 << 6 | code_length);
            } else if symbol > END_OF_BLOCK
                && let Some((min_length, extra_bits)) = get_length_range(symbol)
                && code_length + extra_bits <= LITERAL_TABLE_BITS
            {
                let bit_count = code_length + extra_bits;
                for length in min_length..(min_length + (1 << extra_bits)).min(256) {
                    let entry = (length as u32) << 8 | bit_count;
                    fill_code(table, code | (length - min_length) << code_length, bit_count, entry);
                }
            }
        });
        // The second symbol has a lower index, which still holds a single symbol.
        for index in (0..table.len()).rev() {
            let first = table[index];
            let second = table[index >> (first & 15)];
            let pair = first + (second & 0xFFFF) + (second >> 16 << 24);
            table[index] = select_unpredictable((first & 1 << 6 != 0) & (pair & 63 <= LITERAL_TABLE_BITS), pair, first);
        }

        self.distance_table.fill(MISSING_DISTANCE);
        codes.distances.visit_codes(DISTANCE_TABLE_BITS, |symbol, code, code_length| {
            if let Some((min_distance, extra_bits)) = get_distance_range(symbol) {
                let entry = (min_distance as u32) << 12 | code_length << 6 | (code_length + extra_bits);
                fill_code(&mut self.distance_table, code, code_length, entry);
            }
        });
    }

    /// Decodes from `position` until the block ends or `limit` is reached, and returns whether the block has ended.
    /// Returns `None` for invalid data.
    ///
    /// The window must have [`MAX_TOKEN_BYTES`] after `limit`. Each byte of output takes at most 2 bytes of input.
    pub fn decode_tokens(
        &mut self,
        codes: &BlockCodes,
        cursor: &mut BitCursor,
        position: &mut usize,
        limit: usize,
    ) -> Option<bool> {
        loop {
            *position = self.decode_table_tokens(cursor, *position, limit);
            if *position >= limit {
                return Some(false);
            }
            cursor.refill(&self.input);
            match codes.literals.read_symbol(cursor)? {
                END_OF_BLOCK => return Some(true),
                literal @ ..END_OF_BLOCK => {
                    self.window[*position] = literal as u8;
                    *position += 1;
                }
                symbol => {
                    let (min_length, extra_bits) = get_length_range(symbol)?;
                    let length = min_length + cursor.take(extra_bits);
                    let (min_distance, extra_bits) = get_distance_range(codes.distances.read_symbol(cursor)?)?;
                    let distance =
                        Some(min_distance + cursor.take(extra_bits)).filter(|distance| distance <= position)?;
                    copy_match(&mut self.window, *position, distance, length);
                    *position += length;
                }
            }
        }
    }

    /// Decodes until `limit`, or until a token that is invalid or not in the tables. Returns the new position.
    #[inline(never)]
    fn decode_table_tokens(&mut self, saved_cursor: &mut BitCursor, mut position: usize, limit: usize) -> usize {
        let mut cursor = *saved_cursor;
        while position < limit {
            cursor.refill(&self.input);
            let entry = self.literal_table[cursor.bits as usize % (1 << LITERAL_TABLE_BITS)];
            if entry == 0 {
                break;
            }
            let length = usize::from((entry >> 8) as u8);
            self.window[position % WINDOW_BYTES..][..2].copy_from_slice(&((entry >> 16) as u16).to_le_bytes());
            let match_position = position + (entry >> 6 & 3) as usize;
            let distance_bits = (cursor.bits >> (entry & 63)) as u32;
            let distance_entry = self.distance_table[distance_bits as usize % (1 << DISTANCE_TABLE_BITS)];
            let distance_entry = select_unpredictable(length > 0, distance_entry, UNUSED_DISTANCE);
            let extra = (distance_bits & !(u32::MAX << (distance_entry & 31))) >> (distance_entry >> 6 & 31);
            let distance = ((distance_entry >> 12) + extra) as usize;
            if distance > match_position {
                break;
            }
            cursor.skip(entry.wrapping_add(distance_entry) & 63);
            position = match_position + length;
            if length <= distance.min(16) {
                let bytes = load_vector(&self.window, match_position - distance);
                store_vector(&mut self.window, match_position, bytes);
            } else {
                copy_match(&mut self.window, match_position, distance, length);
            }
        }
        *saved_cursor = cursor;
        position
    }
}
