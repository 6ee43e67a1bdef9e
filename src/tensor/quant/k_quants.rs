//! ggml's K-quants: a super-block of 256 values has one float scale, and each sub-block has a small integer scale.

use super::quants::{Quants, enumerate_groups, read_f16};
use super::single_scale::unpack_2_bit;

/// `packed` has 32 bytes, which hold 256 bits in eight bit planes.
#[inline(always)]
fn unpack_high_bit(packed: &[u8], group: usize) -> Quants {
    Quants::read(packed, group % 2 * 16).extract_bits(group / 2, 1)
}

pub fn dequantize_q2_k(block: &[u8; 84], values: &mut [f32; 256]) {
    let scale = read_f16(block, 80);
    let min = read_f16(block, 82);
    for (group, values) in enumerate_groups(values) {
        let sub_scale = f32::from(block[group] & 15);
        let sub_min = f32::from(block[group] >> 4);
        unpack_2_bit(&block[16..], group).dequantize(scale * sub_scale, Some(-(min * sub_min)), values);
    }
}

#[inline(always)]
pub fn unpack_q3_k(block: &[u8], group: usize) -> Quants {
    unpack_2_bit(&block[32..], group).with_high_bits(unpack_high_bit(block, group), 2)
}

pub fn dequantize_q3_k(block: &[u8; 110], values: &mut [f32; 256]) {
    let scale = read_f16(block, 108);
    for (group, values) in enumerate_groups(values) {
        let low = block[96 + group % 8] >> (group / 8 * 4) & 15;
        let high = block[104 + group % 4] >> (group / 4 * 2) & 3;
        let sub_scale = f32::from(low | high << 4) - 32.0;
        unpack_q3_k(block, group).subtract(4).dequantize(scale * sub_scale, None, values);
    }
}

/// Decodes Q4_K or Q5_K. Two float16 factors precede 12 bytes with a 6-bit scale and minimum for each 32 values.
#[inline(always)]
fn dequantize_with_mins(block: &[u8], values: &mut [f32; 256], unpack_group: impl Fn(usize) -> Quants) {
    let scale = read_f16(block, 0);
    let min = read_f16(block, 2);
    let packed = &block[4..16];
    for (sub_block, values) in values.as_chunks_mut::<32>().0.iter_mut().enumerate() {
        let (sub_scale, sub_min) = if sub_block < 4 {
            (packed[sub_block] & 63, packed[sub_block + 4] & 63)
        } else {
            (
                packed[sub_block + 4] & 15 | packed[sub_block - 4] >> 6 << 4,
                packed[sub_block + 4] >> 4 | packed[sub_block] >> 6 << 4,
            )
        };
        for (half, values) in enumerate_groups(values) {
            unpack_group(2 * sub_block + half).dequantize(
                scale * f32::from(sub_scale),
                Some(-(min * f32::from(sub_min))),
                values,
            );
        }
    }
}

/// `packed` has 128 bytes. Each quarter holds 64 quants in two bit planes.
#[inline(always)]
pub fn unpack_4_bit(packed: &[u8], group: usize) -> Quants {
    Quants::read(packed, group / 4 * 32 + group % 2 * 16).extract_bits(group / 2 % 2 * 4, 4)
}

pub fn dequantize_q4_k(block: &[u8; 144], values: &mut [f32; 256]) {
    dequantize_with_mins(block, values, |group| unpack_4_bit(&block[16..], group));
}

/// `packed` holds 256 high bits, followed by 256 nibbles.
#[inline(always)]
pub fn unpack_q5_k(packed: &[u8], group: usize) -> Quants {
    unpack_4_bit(&packed[32..], group).with_high_bits(unpack_high_bit(packed, group), 4)
}

pub fn dequantize_q5_k(block: &[u8; 176], values: &mut [f32; 256]) {
    dequantize_with_mins(block, values, |group| unpack_q5_k(&block[16..], group));
}

#[inline(always)]
pub fn unpack_q6_k(block: &[u8], group: usize) -> Quants {
    let low = Quants::read(block, group / 8 * 64 + group % 4 * 16).extract_bits(group / 4 % 2 * 4, 4);
    low.with_high_bits(unpack_2_bit(&block[128..], group), 4)
}

pub fn dequantize_q6_k(block: &[u8; 210], values: &mut [f32; 256]) {
    let scale = read_f16(block, 208);
    for (group, values) in enumerate_groups(values) {
        let sub_scale = f32::from(block[192 + group] as i8);
        unpack_q6_k(block, group).subtract(32).dequantize(scale * sub_scale, None, values);
    }
}
