//! The microkernel whose accumulators have 32 bits, and the layouts of its `lhs`.
#![allow(unsafe_code)]

use std::slice::ChunksExact;

use wide::i32x4;

use crate::tensor::simd::{I32x4Ext, create_array};

/// A 32-bit word for each column of a panel. A word holds four int8 or two int16 along `k`, or one int32.
pub type PanelRow = [i32x4; 2];

/// Leaves the padding in the last word unspecified, since it is multiplied by 0.
#[inline(never)]
pub fn pack_lhs_row_i8(quants: &[u8], sign_flip: u8, words: &mut [i32]) {
    bytemuck::cast_slice_mut::<i32, u8>(words)
        .iter_mut()
        .zip(quants)
        .for_each(|(byte, quant)| *byte = quant ^ sign_flip);
}

/// Each four quants become a word of the even ones and a word of the odd ones, as int16 from which `center` is
/// subtracted.
#[inline(never)]
pub fn pack_lhs_row_i16(quants: &[u8], sign_flip: u8, center: u8, words: &mut [i32]) {
    // Setting and then flipping the top bit of each half keeps the subtraction from borrowing across halves.
    let subtract_center = |pair: u32| (((pair | 0x8000_8000) - u32::from(center) * 0x0001_0001) ^ 0x8000_8000) as i32;
    let deinterleave = |group: [u8; 4]| {
        let word = u32::from_le_bytes(group) ^ (u32::from(sign_flip) * 0x0101_0101);
        [subtract_center(word & 0x00ff_00ff), subtract_center(word >> 8 & 0x00ff_00ff)]
    };
    let (groups, remainder) = quants.as_chunks::<4>();
    let word_pairs = words.as_chunks_mut::<2>().0;
    word_pairs.iter_mut().zip(groups).for_each(|(pair, &group)| *pair = deinterleave(group));
    if let Some(last_pair) = word_pairs.get_mut(groups.len()) {
        *last_pair = deinterleave(create_array(|index| remainder.get(index).copied().unwrap_or(0)));
    }
}

/// Multiplies `ROWS` rows of `strip`, from `first_row` on, with each of `panels`. Rows and columns have `word_count`
/// words, which hold 8-bit integers if `IS_I8`, and 16-bit integers otherwise.
#[inline(never)]
pub fn compute_tiles<const ROWS: usize, const IS_I8: bool>(
    strip: &[i32x4],
    first_row: usize,
    panels: ChunksExact<'_, PanelRow>,
    word_count: usize,
    tiles: &mut [[PanelRow; ROWS]],
) {
    let words: &[i32] = bytemuck::cast_slice(strip);
    let rows = create_array(|row| &words[(first_row + row) * word_count..]);
    for (panel, tile) in panels.zip(tiles) {
        *tile = compute_tile::<ROWS, IS_I8>(rows, &panel[..word_count]);
    }
}

#[inline(always)]
fn compute_tile<const ROWS: usize, const IS_I8: bool>(rows: [&[i32]; ROWS], panel: &[PanelRow]) -> [PanelRow; ROWS] {
    let rows: [_; ROWS] = create_array(|row| &rows[row][..panel.len()]);
    let mut tile = [[i32x4::ZERO; 2]; ROWS];
    for (index, &[low, high]) in panel.iter().enumerate() {
        for (sums, row) in tile.iter_mut().zip(rows) {
            // SAFETY: each row was sliced to the length of `panel`.
            let word = i32x4::splat(unsafe { *row.get_unchecked(index) });
            *sums = match IS_I8 {
                true => [low.relaxed_dot_i8(word, sums[0]), high.relaxed_dot_i8(word, sums[1])],
                false => [sums[0] + word.dot_i16(low), sums[1] + word.dot_i16(high)],
            };
        }
    }
    tile
}
