//! Decodes the coefficients of one block in a sequential scan, or in the first pass of a progressive one (F.2.2, G.2).

use wide::i16x8;

use super::bit_reader::BitCursor;
use super::huffman::HuffmanTable;

/// The 64 coefficients of a block.
pub type Block = [i16x8; 8];

#[inline(always)]
pub fn get_coefficients(block: &mut Block) -> &mut [i16; 64] {
    bytemuck::cast_mut(block)
}

/// The coefficients that a scan codes.
#[derive(Clone, Copy)]
pub struct Band {
    /// The zigzag index of the first coefficient, at most `last`.
    pub first: usize,
    /// The zigzag index of the last coefficient, at most 63.
    pub last: usize,
    /// The position of the lowest coded bit, at most 13.
    pub shift: u32,
}

impl Band {
    /// Returns a bit for each zigzag index.
    #[inline(always)]
    pub fn to_mask(self) -> u64 {
        u64::MAX << self.first & u64::MAX >> (63 - self.last)
    }
}

/// Adds the next difference to `prediction`, and returns the sum.
#[inline(always)]
pub fn decode_dc(cursor: &mut BitCursor, table: &HuffmanTable, prediction: &mut i16) -> Option<i16> {
    cursor.refill();
    *prediction = prediction.wrapping_add(table.peek_symbol(cursor)?.take_value(cursor));
    Some(*prediction)
}

/// Calls `store` with the zigzag index and the value of each coded AC coefficient of `band`. Returns the number of later
/// blocks that have none. `cursor` must have 28 bits available.
#[inline(always)]
pub fn decode_ac(
    cursor: &mut BitCursor,
    table: &HuffmanTable,
    band: Band,
    mut store: impl FnMut(usize, i16),
) -> Option<u32> {
    let mut index = band.first - 1;
    macro_rules! decode_symbol {
        () => {
            let symbol = table.peek_symbol(cursor)?;
            index += symbol.advance();
            if index >= band.last {
                if symbol.is_end_of_block() {
                    cursor.refill();
                    return Some(symbol.take_block_run(cursor));
                }
                let value = symbol.take_value(cursor);
                // Some encoders end a block with a run of zeros that is too long. libjpeg keeps a coefficient after one.
                if value != 0 {
                    store(index.min(63), value << band.shift);
                }
                return Some(0);
            }
            store(index % 64, symbol.take_value(cursor) << band.shift);
        };
    }
    loop {
        decode_symbol!();
        cursor.refill();
        decode_symbol!();
    }
}
