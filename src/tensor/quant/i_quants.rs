//! ggml's I-quants, which store indices into fixed tables of values or of short vectors.
//!
//! The grids are ggml's (MIT license), as signed bytes. `scripts/fixtures/ggml-grids.py` writes them.

use super::quants::{Quants, enumerate_groups, read_f16, read_u16, read_u32};
use crate::tensor::simd::create_array;

pub static IQ1: &[u8; 2048 * 8] = include_bytes!("grids/iq1_s.bin");
pub static IQ2_XXS: &[u8; 256 * 8] = include_bytes!("grids/iq2_xxs.bin");
pub static IQ2_XS: &[u8; 512 * 8] = include_bytes!("grids/iq2_xs.bin");
pub static IQ2_S: &[u8; 1024 * 8] = include_bytes!("grids/iq2_s.bin");
pub static IQ3_XXS: &[u8; 256 * 4] = include_bytes!("grids/iq3_xxs.bin");
pub static IQ3_S: &[u8; 512 * 4] = include_bytes!("grids/iq3_s.bin");
/// The values that the quants of IQ4_NL and IQ4_XS select.
pub const IQ4: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// Gathers two rows of 8 quants from `grid`. `get_index` maps a row number within the block to a grid index.
#[inline(always)]
fn gather_2_grid_rows(grid: &[u8], group: usize, get_index: impl Fn(usize) -> usize) -> Quants {
    Quants::new(bytemuck::cast::<[[u8; 8]; 2], _>(create_array(|i| grid.as_chunks().0[get_index(2 * group + i)])))
}

#[inline(always)]
fn gather_4_grid_rows(grid: &[u8], group: usize, get_index: impl Fn(usize) -> usize) -> Quants {
    Quants::new(bytemuck::cast::<[[u8; 4]; 4], _>(create_array(|i| grid.as_chunks().0[get_index(4 * group + i)])))
}

/// Expands the low seven bits of `first` and `second` to 16 sign bits. Each eighth bit gives its byte even parity.
#[inline(always)]
fn expand_even_parity_signs(first: u32, second: u32) -> u16 {
    let add_parity = |bits: u32| bits & 127 | ((bits & 127).count_ones() & 1) << 7;
    (add_parity(first) | add_parity(second) << 8) as u16
}

/// Returns the sign bits and the sub-scale of `group` from `word`, which two adjacent groups share.
#[inline(always)]
fn unpack_signs_and_scale(word: u32, group: usize) -> (u16, f32) {
    let signs = word >> (group % 2 * 14);
    (expand_even_parity_signs(signs, signs >> 7), 0.5 + (word >> 28) as f32)
}

#[inline(always)]
fn get_nibble(packed: &[u8], index: usize) -> u8 {
    packed[index / 2] >> (index % 2 * 4) & 15
}

pub fn dequantize_iq2_xxs(block: &[u8; 66], values: &mut [f32; 256]) {
    let scale = read_f16(block, 0);
    for (group, values) in enumerate_groups(values) {
        let (signs, sub_scale) = unpack_signs_and_scale(read_u32(block, 6 + group / 2 * 8), group);
        let quants = gather_2_grid_rows(IQ2_XXS, group, |row| block[2 + row / 4 * 8 + row % 4].into());
        quants.apply_signs(signs).dequantize(scale * sub_scale * 0.25, None, values);
    }
}

pub fn dequantize_iq2_xs(block: &[u8; 74], values: &mut [f32; 256]) {
    let scale = read_f16(block, 0);
    let get_word = |row: usize| u32::from(read_u16(block, 2 + 2 * row));
    for (group, values) in enumerate_groups(values) {
        let signs = expand_even_parity_signs(get_word(2 * group) >> 9, get_word(2 * group + 1) >> 9);
        let sub_scale = 0.5 + f32::from(get_nibble(&block[66..], group));
        let quants = gather_2_grid_rows(IQ2_XS, group, |row| get_word(row) as usize & 511);
        quants.apply_signs(signs).dequantize(scale * sub_scale * 0.25, None, values);
    }
}

pub fn dequantize_iq2_s(block: &[u8; 82], values: &mut [f32; 256]) {
    let scale = read_f16(block, 0);
    let get_index =
        |row: usize| usize::from(block[2 + row]) | usize::from(block[66 + row / 4] >> (row % 4 * 2) & 3) << 8;
    for (group, values) in enumerate_groups(values) {
        let sub_scale = 0.5 + f32::from(get_nibble(&block[74..], group));
        let quants = gather_2_grid_rows(IQ2_S, group, get_index).apply_signs(read_u16(block, 34 + 2 * group));
        quants.dequantize(scale * sub_scale * 0.25, None, values);
    }
}

pub fn dequantize_iq3_xxs(block: &[u8; 98], values: &mut [f32; 256]) {
    let scale = read_f16(block, 0);
    for (group, values) in enumerate_groups(values) {
        let (signs, sub_scale) = unpack_signs_and_scale(read_u32(block, 66 + group / 2 * 4), group);
        let quants = gather_4_grid_rows(IQ3_XXS, group, |row| block[2 + row].into());
        quants.apply_signs(signs).dequantize(scale * sub_scale * 0.5, None, values);
    }
}

pub fn dequantize_iq3_s(block: &[u8; 110], values: &mut [f32; 256]) {
    let scale = read_f16(block, 0);
    let get_index = |row: usize| usize::from(block[2 + row]) | usize::from(block[66 + row / 8] >> (row % 8) & 1) << 8;
    for (group, values) in enumerate_groups(values) {
        let sub_scale = f32::from(1 + 2 * get_nibble(&block[106..], group / 2));
        let quants = gather_4_grid_rows(IQ3_S, group, get_index).apply_signs(read_u16(block, 74 + 2 * group));
        quants.dequantize(scale * sub_scale, None, values);
    }
}

/// Gathers two IQ1 grid rows and adds a delta of ±1/8 to each, in units of 1/8. `get_entry` maps a row number within
/// the block to a grid index and whether its delta is negative.
#[inline(always)]
fn gather_iq1_rows(group: usize, get_entry: impl Fn(usize) -> (usize, bool)) -> Quants {
    let gather_row = |i: usize| {
        let (index, is_negative) = get_entry(2 * group + i);
        // SWAR: multiply each byte by 8, then add 1 or subtract 1 without borrowing from the next byte.
        const ONES: u64 = u64::MAX / 255;
        let eighths = u64::from_le_bytes(IQ1.as_chunks().0[index]) << 3 & (ONES * 0xF8);
        let with_delta =
            if is_negative { ((eighths | (ONES * 0x80)) - ONES) ^ (!eighths & (ONES * 0x80)) } else { eighths | ONES };
        with_delta.to_le_bytes()
    };
    Quants::new(bytemuck::cast([gather_row(0), gather_row(1)]))
}

pub fn dequantize_iq1_s(block: &[u8; 50], values: &mut [f32; 256]) {
    let scale = read_f16(block, 0);
    for (group, values) in enumerate_groups(values) {
        let word = read_u16(block, 34 + group / 2 * 2);
        let get_index = |row: usize| usize::from(block[2 + row]) | usize::from(word >> (row % 4 * 3) & 7) << 8;
        let sub_scale = f32::from(2 * (word >> 12 & 7) + 1);
        gather_iq1_rows(group, |row| (get_index(row), word >> 15 == 1)).dequantize(
            scale * sub_scale * 0.125,
            None,
            values,
        );
    }
}

pub fn dequantize_iq1_m(block: &[u8; 56], values: &mut [f32; 256]) {
    // The block's float16 scale is stored in the high nibbles of the four words of sub-scales.
    let words: [u16; 4] = create_array(|i| read_u16(block, 48 + 2 * i));
    let scale = half::f16::from_bits(words.iter().rfold(0, |bits, word| bits << 4 | word >> 12)).to_f32_const();
    for (group, values) in enumerate_groups(values) {
        let sub_scale = f32::from(2 * (words[group / 4] >> (group % 4 * 3) & 7) + 1);
        let quants = gather_iq1_rows(group, |row| {
            let high = get_nibble(&block[32..], row);
            (usize::from(block[row]) | usize::from(high & 7) << 8, high >= 8)
        });
        quants.dequantize(scale * sub_scale * 0.125, None, values);
    }
}

pub fn dequantize_iq4_nl(block: &[u8; 18], values: &mut [f32; 32]) {
    let scale = read_f16(block, 0);
    for (group, values) in enumerate_groups(values) {
        Quants::read(block, 2).extract_bits(4 * group, 4).look_up(IQ4).dequantize(scale, None, values);
    }
}

pub fn dequantize_iq4_xs(block: &[u8; 136], values: &mut [f32; 256]) {
    let scale = read_f16(block, 0);
    let high_bits = read_u16(block, 2);
    for (group, values) in enumerate_groups(values) {
        let sub_block = group / 2;
        let sub_scale =
            f32::from(u16::from(get_nibble(&block[4..], sub_block)) | (high_bits >> (2 * sub_block) & 3) << 4) - 32.0;
        Quants::read(block, 8 + 16 * sub_block).extract_bits(group % 2 * 4, 4).look_up(IQ4).dequantize(
            scale * sub_scale,
            None,
            values,
        );
    }
}
