//! Vector operations on 16 quants, and the little-endian readers that the block decoders share.

use bytemuck::cast;
use wide::{f32x4, i32x4, u8x16, u16x8, u64x2};

use crate::tensor::simd::{F32x4Ext, sign_extend};

/// Sixteen quants, one in each byte.
#[derive(Clone, Copy)]
pub struct Quants(pub u8x16);

impl Quants {
    #[inline(always)]
    pub fn new(bytes: [u8; 16]) -> Self {
        Self(cast(bytes))
    }

    /// Reads 16 bytes at `offset`.
    #[inline(always)]
    pub fn read(block: &[u8], offset: usize) -> Self {
        Self(bytemuck::pod_read_unaligned(&block[offset..][..16]))
    }

    /// Unpacks one bit of `mask` into each quant, lowest bit first.
    #[inline(always)]
    pub fn from_bitmask(mask: u16) -> Self {
        Self(u8x16::ZERO - expand_bitmask(mask))
    }

    /// Extracts `bit_count` bits of each byte, starting at `first_bit`. They must lie within the byte.
    #[inline(always)]
    pub fn extract_bits(self, first_bit: usize, bit_count: u32) -> Self {
        // x86 has no 8-bit shift, and the mask removes the bits that a 16-bit shift moves between bytes.
        Self(cast::<u16x8, u8x16>(cast::<_, u16x8>(self.0) >> first_bit as u32) & u8x16::splat((1 << bit_count) - 1))
    }

    /// Computes `self | high << shift`. Each result must fit a byte.
    #[inline(always)]
    pub fn with_high_bits(self, high: Self, shift: u32) -> Self {
        Self(self.0 | cast::<u16x8, u8x16>(cast::<_, u16x8>(high.0) << shift))
    }

    #[inline(always)]
    pub fn subtract(self, zero_point: u8) -> Self {
        Self(self.0 - u8x16::splat(zero_point))
    }

    /// Each quant must be below 16.
    #[inline(always)]
    pub fn look_up(self, table: [i8; 16]) -> Self {
        Self(cast::<_, u8x16>(table).shuffle_zeroing(self.0))
    }

    /// Negates the quants whose bit in `mask` is set.
    #[inline(always)]
    pub fn apply_signs(self, mask: u16) -> Self {
        let is_negative = expand_bitmask(mask);
        Self((self.0 ^ is_negative) - is_negative)
    }

    /// Writes `quant * scale + offset` to `values`, treating each quant as signed.
    #[inline(always)]
    pub fn dequantize(self, scale: f32, offset: Option<f32>, values: &mut [f32; 16]) {
        let dequantize = |quants: i32x4| {
            let scaled = quants.round_float() * f32x4::splat(scale);
            offset.map_or(scaled, |offset| scaled + f32x4::splat(offset))
        };
        for (values, quants) in values.as_chunks_mut::<4>().0.iter_mut().zip(sign_extend(cast(self.0))) {
            dequantize(quants).store(values);
        }
    }
}

/// Returns 0xff in each byte whose bit in `mask` is set, and 0 in the others.
#[inline(always)]
fn expand_bitmask(mask: u16) -> u8x16 {
    let mask_bytes = cast::<_, u8x16>(u16x8::splat(mask)).shuffle_zeroing(cast([0u64, 0x0101_0101_0101_0101]));
    let lane_bits: u8x16 = cast(u64x2::splat(0x8040_2010_0804_0201));
    (mask_bytes & lane_bits).simd_eq(lane_bits)
}

#[inline(always)]
pub fn read_u16(block: &[u8], offset: usize) -> u16 {
    u16::from_le_bytes([block[offset], block[offset + 1]])
}

#[inline(always)]
pub fn read_u32(block: &[u8], offset: usize) -> u32 {
    u32::from_le_bytes(bytemuck::pod_read_unaligned(&block[offset..][..4]))
}

#[inline(always)]
pub fn read_f16(block: &[u8], offset: usize) -> f32 {
    half::f16::from_bits(read_u16(block, offset)).to_f32_const()
}

/// Enumerates the groups of 16 in `values`.
#[inline(always)]
pub fn enumerate_groups(values: &mut [f32]) -> impl Iterator<Item = (usize, &mut [f32; 16])> {
    values.as_chunks_mut().0.iter_mut().enumerate()
}
