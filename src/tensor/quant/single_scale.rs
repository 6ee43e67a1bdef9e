//! The block formats without sub-blocks or grids. A group is 16 consecutive values of a block.

use super::quants::{Quants, enumerate_groups, read_f16, read_u16, read_u32};
use crate::tensor::simd::create_array;

/// The values of E2M1, doubled so that they are integers.
const DOUBLED_FP4: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

pub fn dequantize_q4_0(block: &[u8; 18], values: &mut [f32; 32]) {
    let scale = read_f16(block, 0);
    for (group, values) in enumerate_groups(values) {
        Quants::read(block, 2).extract_bits(4 * group, 4).subtract(8).dequantize(scale, None, values);
    }
}

pub fn dequantize_q4_1(block: &[u8; 20], values: &mut [f32; 32]) {
    let scale = read_f16(block, 0);
    let offset = read_f16(block, 2);
    for (group, values) in enumerate_groups(values) {
        Quants::read(block, 4).extract_bits(4 * group, 4).dequantize(scale, Some(offset), values);
    }
}

/// `packed` holds 32 high bits, followed by 32 nibbles.
#[inline(always)]
pub fn unpack_5_bit(packed: &[u8], group: usize) -> Quants {
    Quants::read(packed, 4)
        .extract_bits(4 * group, 4)
        .with_high_bits(Quants::from_bitmask(read_u16(packed, 2 * group)), 4)
}

pub fn dequantize_q5_0(block: &[u8; 22], values: &mut [f32; 32]) {
    let scale = read_f16(block, 0);
    for (group, values) in enumerate_groups(values) {
        unpack_5_bit(&block[2..], group).subtract(16).dequantize(scale, None, values);
    }
}

pub fn dequantize_q5_1(block: &[u8; 24], values: &mut [f32; 32]) {
    let scale = read_f16(block, 0);
    let offset = read_f16(block, 2);
    for (group, values) in enumerate_groups(values) {
        unpack_5_bit(&block[4..], group).dequantize(scale, Some(offset), values);
    }
}

#[inline(always)]
fn dequantize_int8(quants: &[u8], scale: f32, values: &mut [f32]) {
    for (group, values) in enumerate_groups(values) {
        Quants::read(quants, 16 * group).dequantize(scale, None, values);
    }
}

pub fn dequantize_q8_0(block: &[u8; 34], values: &mut [f32; 32]) {
    dequantize_int8(&block[2..], read_f16(block, 0), values);
}

pub fn dequantize_q8_1(block: &[u8; 36], values: &mut [f32; 32]) {
    dequantize_int8(&block[4..], read_f16(block, 0), values);
}

pub fn dequantize_q8_k(block: &[u8; 292], values: &mut [f32; 256]) {
    dequantize_int8(&block[4..], f32::from_bits(read_u32(block, 0)), values);
}

pub fn dequantize_q1_0(block: &[u8; 18], values: &mut [f32; 128]) {
    let scale = read_f16(block, 0);
    for (group, values) in enumerate_groups(values) {
        Quants::new([1; 16]).apply_signs(!read_u16(block, 2 + 2 * group)).dequantize(scale, None, values);
    }
}

pub fn dequantize_q2_0(block: &[u8; 18], values: &mut [f32; 64]) {
    let scale = read_f16(block, 0);
    for (group, values) in enumerate_groups(values) {
        let word = read_u32(block, 2 + 4 * group);
        Quants::new(create_array(|i| (word >> (2 * i)) as u8 & 3)).subtract(1).dequantize(scale, None, values);
    }
}

/// Each byte is a fraction of 256 whose base-3 digits are five quants, or four in each of the last four bytes.
pub fn dequantize_tq1_0(block: &[u8; 54], values: &mut [f32; 256]) {
    const POWERS_OF_3: [u8; 5] = [1, 3, 9, 27, 81];
    let get_digit =
        |byte: u8, digit_index: usize| ((u16::from(byte.wrapping_mul(POWERS_OF_3[digit_index])) * 3) >> 8) as u8;
    let scale = read_f16(block, 52);
    for (group, values) in enumerate_groups(values) {
        let digits = if group < 15 {
            let (offset, digit_index) = if group < 10 { (group % 2 * 16, group / 2) } else { (32, group - 10) };
            create_array(|i| get_digit(block[offset + i], digit_index))
        } else {
            create_array(|i| get_digit(block[48 + i % 4], i / 4))
        };
        Quants::new(digits).subtract(1).dequantize(scale, None, values);
    }
}

/// `packed` has 64 bytes. Each half holds 128 quants in four bit planes.
#[inline(always)]
pub fn unpack_2_bit(packed: &[u8], group: usize) -> Quants {
    Quants::read(packed, group / 8 * 32 + group % 2 * 16).extract_bits(group / 2 % 4 * 2, 2)
}

pub fn dequantize_tq2_0(block: &[u8; 66], values: &mut [f32; 256]) {
    let scale = read_f16(block, 64);
    for (group, values) in enumerate_groups(values) {
        unpack_2_bit(block, group).subtract(1).dequantize(scale, None, values);
    }
}

pub fn dequantize_mxfp4(block: &[u8; 17], values: &mut [f32; 32]) {
    let exponent = u32::from(block[0]);
    let half_scale = f32::from_bits(if exponent < 2 { 1 << (21 + exponent) } else { (exponent - 1) << 23 });
    for (group, values) in enumerate_groups(values) {
        Quants::read(block, 1).extract_bits(4 * group, 4).look_up(DOUBLED_FP4).dequantize(half_scale, None, values);
    }
}

pub fn dequantize_nvfp4(block: &[u8; 36], values: &mut [f32; 64]) {
    for (group, values) in enumerate_groups(values) {
        // An unsigned E4M3 scale, in units of its smallest subnormal, 2^-9. NaN is treated as zero.
        let exponent = block[group] >> 3 & 15;
        let mantissa = u32::from(block[group] & 7);
        let scale_units = match exponent {
            _ if block[group] == 0x7F => 0,
            0 => mantissa,
            _ => (8 + mantissa) << (exponent - 1),
        };
        let packed = u64::from_le_bytes(bytemuck::pod_read_unaligned(&block[4 + 8 * group..][..8]));
        let nibbles =
            Quants::new(bytemuck::cast([packed.to_le_bytes(), (packed >> 4).to_le_bytes()])).extract_bits(0, 4);
        nibbles.look_up(DOUBLED_FP4).dequantize(scale_units as f32 / 1024.0, None, values);
    }
}
