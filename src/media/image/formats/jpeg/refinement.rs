//! Decodes one more bit of the AC coefficients of a progressive block (G.1.2.3).
//!
//! The stream interleaves new coefficients, whose runs count only zeros, with one correction bit for each coefficient
//! that is already nonzero. A list of the zeros resolves each run with one lookup, and the correction bits are collected
//! and then applied with vectors, so no branch depends on a single coefficient.

use bytemuck::cast;
use wide::{i8x16, i16x8};

use super::bit_reader::BitCursor;
use super::coefficients::{Band, Block, get_coefficients};
use super::huffman::HuffmanTable;

/// The tables that depend on which of 8 coefficients are selected, indexed by that mask.
pub struct MaskTables {
    /// The indices of the selected coefficients, one per byte.
    indices: [u64; 256],
    /// In the lane of the nth selected coefficient, the nth bit from the top. The other lanes are 0.
    bit_selectors: [i16x8; 256],
}

impl MaskTables {
    pub fn new() -> Box<Self> {
        let mut tables = Box::new(Self { indices: [0; 256], bit_selectors: [i16x8::ZERO; 256] });
        for mask in 0..256 {
            for (rank, lane) in (0..8).filter(|lane| mask >> lane & 1 == 1).enumerate() {
                tables.indices[mask] |= (lane as u64) << (8 * rank);
                tables.bit_selectors[mask].as_mut_array()[lane] = (0x8000u16 >> rank) as i16;
            }
        }
        tables
    }

    /// Writes the indices of the set bits of `mask` to the start of `list`.
    #[inline(always)]
    fn list_indices(&self, mask: u64, list: &mut [u8; 72]) {
        let mut count = 0;
        for group in 0..8 {
            let group_mask = (mask >> (8 * group)) as u8;
            let indices = self.indices[usize::from(group_mask)] + group * 0x0808_0808_0808_0808;
            list[count % 64..][..8].copy_from_slice(&indices.to_le_bytes());
            count += group_mask.count_ones() as usize;
        }
    }

    /// Increases the magnitudes of the coefficients in `mask` by `step` where the low bits of `corrections` are 1.
    #[inline(always)]
    fn apply_corrections(&self, block: &mut Block, mut mask: u64, corrections: u64, step: i16) {
        let mut corrections = corrections.rotate_right(mask.count_ones());
        let step = i16x8::splat(step);
        for coefficients in block {
            let selectors = self.bit_selectors[usize::from(mask as u8)];
            let is_unchanged = (i16x8::splat((corrections >> 48) as i16) & selectors).simd_eq(i16x8::ZERO);
            let sign = *coefficients >> 15;
            *coefficients += ((step & !is_unchanged) ^ sign) - sign;
            corrections <<= (mask as u8).count_ones();
            mask >>= 8;
            if corrections == 0 {
                break;
            }
        }
    }
}

/// Returns a bit for each nonzero coefficient.
#[inline(always)]
pub fn find_nonzero(block: &Block) -> u64 {
    let find_zeros = |index: usize| {
        let bytes = i8x16::from_i16x16_saturate(cast([block[2 * index], block[2 * index + 1]]));
        u64::from(bytes.simd_eq(i8x16::ZERO).to_bitmask()) << (16 * index)
    };
    !(find_zeros(0) | find_zeros(1) | find_zeros(2) | find_zeros(3))
}

/// Shifts at most 63 bits into `corrections`. `cursor` must have 32 bits available.
#[inline(always)]
fn read_corrections(cursor: &mut BitCursor, mut corrections: u64, mut bit_count: u32) -> u64 {
    if bit_count > 32 {
        std::hint::cold_path();
        corrections = cursor.shift_into(corrections, 32);
        cursor.refill();
        bit_count -= 32;
    }
    cursor.shift_into(corrections, bit_count)
}

/// Refines `block`, which is in zigzag order. `block_run` is the number of blocks, from this one on, that have no new
/// coefficients. `zero_indices` is scratch.
#[inline(always)]
pub fn refine_ac(
    cursor: &mut BitCursor,
    table: &HuffmanTable,
    mask_tables: &MaskTables,
    band: Band,
    block_run: &mut u32,
    zero_indices: &mut [u8; 72],
    block: &mut Block,
) -> Option<()> {
    let nonzero = find_nonzero(block) & band.to_mask();
    let mut corrections = 0;
    // The number of nonzero coefficients whose correction bits have been read.
    let mut corrected_count = 0;
    // A new coefficient for which the band has no zero left. libjpeg stores it after the band.
    let mut excess_value = 0;
    if *block_run > 0 {
        *block_run -= 1;
    } else {
        let zeros = !nonzero & band.to_mask();
        mask_tables.list_indices(zeros, zero_indices);
        let mut passed_zeros = 0;
        loop {
            cursor.refill();
            let symbol = table.peek_symbol(cursor)?;
            passed_zeros += symbol.advance();
            if passed_zeros > zeros.count_ones() as usize || symbol.mask() > 1 {
                // A run of zeros that is too long also ends the block.
                if symbol.is_end_of_block() || symbol.mask() == 0 {
                    *block_run = symbol.take_block_run(cursor);
                } else {
                    excess_value = (symbol.mask() == 1).then(|| symbol.take_value(cursor))?;
                }
                break;
            }
            let index = usize::from(zero_indices[(passed_zeros - 1) % 64]);
            get_coefficients(block)[index % 64] = symbol.take_value(cursor) << band.shift;
            let passed_nonzero = (index + 1 - band.first - passed_zeros) as u32;
            corrections = read_corrections(cursor, corrections, passed_nonzero - corrected_count);
            corrected_count = passed_nonzero;
            if index == band.last {
                break;
            }
        }
    }
    cursor.refill();
    corrections = read_corrections(cursor, corrections, nonzero.count_ones() - corrected_count);
    if corrections != 0 {
        mask_tables.apply_corrections(block, nonzero, corrections, 1 << band.shift);
    }
    if excess_value != 0 {
        get_coefficients(block)[(band.last + 1).min(63)] = excess_value << band.shift;
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mask_kernels_match_scalar_loops() {
        let mut random = fastrand::Rng::with_seed(2);
        let tables = MaskTables::new();
        for density in 0..200 {
            let mut expected: [i16; 64] = std::array::from_fn(|index| {
                if index > 0 && random.u8(..190) < density { 4 * random.i16(-200..200) } else { 0 }
            });
            let mut block: Block = cast(expected);
            let indices: Vec<u8> = (0..64).filter(|&index| expected[usize::from(index)] != 0).collect();
            let mask = find_nonzero(&block);
            let mut list = [0; 72];
            tables.list_indices(mask, &mut list);
            assert_eq!(list[..mask.count_ones() as usize], indices);

            let mut corrections = 0;
            for index in indices.into_iter().map(usize::from) {
                let is_corrected = random.bool();
                corrections = corrections << 1 | u64::from(is_corrected);
                expected[index] += 2 * expected[index].signum() * i16::from(is_corrected);
            }
            tables.apply_corrections(&mut block, mask, corrections, 2);
            assert_eq!(*get_coefficients(&mut block), expected);
        }
    }
}
