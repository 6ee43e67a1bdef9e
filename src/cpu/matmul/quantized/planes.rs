//! The bit layout of packed quants.
//!
//! A group is a vector with 4 consecutive quants, one in each byte, of each of 4 columns. A chunk is 8 groups, which
//! cover 32 indices of `k`. A chunk of `BITS`-bit quants is stored in `BITS` vectors, called planes.

use bytemuck::cast;
use wide::{i32x4, u8x16, u16x8};

use crate::cpu::codegen::unroll;

/// The number of `k` indices in a chunk.
pub const CHUNK_LEN: usize = 32;
pub const GROUPS_PER_CHUNK: usize = 8;

/// The bits `mask` of each byte of a plane, which a right shift by `shift` moves to their position in a quant.
#[derive(Clone, Copy)]
struct BitField {
    plane: usize,
    shift: u32,
    mask: u8,
}

/// Returns the bit fields that hold `group`.
///
/// A group is the XOR of its shifted planes, masked once. The other bits that the shifts move into the quant are cancelled
/// when the fields are written, which saves one mask for each field.
#[inline(always)]
const fn get_bit_fields(bits: usize, group: usize) -> [Option<BitField>; 3] {
    const fn field(plane: usize, shift: usize, mask: u8) -> Option<BitField> {
        Some(BitField { plane, shift: shift as u32, mask })
    }
    match (bits, group) {
        (2, _) => [field(group / 4, group % 4 * 2, 3 << (group % 4 * 2)), None, None],
        (3, ..6) => [field(group / 2, group % 2 * 3, 7 << (group % 2 * 3)), None, None],
        (3, 6) => [field(0, 6, 0xc0), field(2, 4, 0x40), None],
        (3, _) => [field(1, 6, 0xc0), field(2, 5, 0x80), None],
        (4, _) => [field(group / 2, group % 2 * 4, 15 << (group % 2 * 4)), None, None],
        (5, 2 | 5) => [field(group / 3 * 2, 5, 0xe0), field(group / 3 * 2 + 1, 2, 0x60), None],
        (5, 7) => [field(4, 5, 0xe0), field(1, 4, 0x80), field(3, 3, 0x80)],
        (5, _) => [field(group - group / 3, 0, 0x1f), None, None],
        (6, 3 | 7) => {
            [field(group / 4 * 3, 2, 0xc0), field(group / 4 * 3 + 1, 4, 0xc0), field(group / 4 * 3 + 2, 6, 0xc0)]
        }
        (6, _) => [field(group - group / 4, 0, 0x3f), None, None],
        _ => [field(group, 0, 0xff), None, None],
    }
}

/// Returns the mask of the low `BITS` bits of each byte. It is opaque, since V8 rematerializes a literal at each use.
#[inline(always)]
pub fn get_quant_mask<const BITS: usize>() -> i32x4 {
    cast(u8x16::splat(std::hint::black_box(u8::MAX >> (8 - BITS))))
}

/// Extracts `group` from the planes of a chunk. `mask` is from [`get_quant_mask`].
#[inline(always)]
pub fn unpack_group<const BITS: usize>(planes: &[i32x4; BITS], group: usize, mask: i32x4) -> i32x4 {
    let fields = get_bit_fields(BITS, group);
    let mut quants = i32x4::ZERO;
    unroll!(index in [0, 1, 2] {
        if let Some(BitField { plane, shift, .. }) = fields[index] {
            // x86 has no 8-bit shift.
            quants ^= cast::<_, i32x4>(cast::<_, u16x8>(planes[plane]) >> shift);
        }
    });
    if BITS == 8 { quants } else { quants & mask }
}

/// The inverse of [`unpack_group`].
#[inline(always)]
pub fn pack_chunk<const BITS: usize>(groups: &[i32x4; GROUPS_PER_CHUNK], mask: i32x4) -> [i32x4; BITS] {
    let mut planes = [i32x4::ZERO; BITS];
    unroll!(group in [0, 1, 2, 3, 4, 5, 6, 7] {
        let fields = get_bit_fields(BITS, group);
        let is_split = fields[1].is_some();
        let residual = if is_split { groups[group] ^ unpack_group(&planes, group, mask) } else { groups[group] };
        unroll!(index in [0, 1, 2] {
            if let Some(field) = fields[index] {
                let shifted: i32x4 = cast(cast::<_, u16x8>(residual) << field.shift);
                planes[field.plane] |= if is_split { shifted & cast::<_, i32x4>(u8x16::splat(field.mask)) } else { shifted };
            }
        });
    });
    planes
}
