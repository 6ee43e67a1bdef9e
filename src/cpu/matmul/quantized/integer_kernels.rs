//! The inner loops that multiply a panel of quants with quantized activations.
//!
//! The row kernel reads the packed planes, and is bound by memory bandwidth. The tile kernel multiplies several rows
//! with a panel that was unpacked once. Both compute the same integers and scale them in the same order, so their
//! results are identical.
#![allow(unsafe_code)]

use std::hint::black_box;

use bytemuck::cast;
use wide::{f32x4, i16x8, i32x4, u8x16, u16x8};

use super::activations::{Arithmetic, HEADER_WORDS, SCALE_WORD, SUM_WORD, ZERO_POINT_WORD};
use super::planes::{get_quant_mask, unpack_group};
use super::scales::{PanelFloats, STREAM_COUNT, StreamFloats};
use crate::cpu::codegen::{hide_address, unroll};
use crate::tensor::quant::unpack::IQ4;
use crate::tensor::simd::{F32x4Ext, I32x4Ext, create_array};

/// One 32-bit lane for each column of a panel.
pub type PanelWords = [i32x4; 2];

/// The number of rows that [`multiply_tile`] multiplies at once.
pub const TILE_ROWS: usize = 4;

/// Maps stored quants to the operand of the dot product.
pub mod mapping {
    pub const IDENTITY: u8 = 0;
    /// Converts uint8 with a zero point of 128 to int8.
    pub const FLIP_SIGN: u8 = 1;
    /// Looks up the IQ4 table.
    pub const TABLE: u8 = 2;
}

/// The inverse of `arithmetic as u8`, since an enum cannot be a const parameter.
pub const fn get_arithmetic(id: u8) -> Arithmetic {
    [Arithmetic::Int16, Arithmetic::BytePairs, Arithmetic::ByteQuads][id as usize]
}

/// Reads the groups of a chunk.
#[derive(Clone, Copy)]
struct GroupReader<const BITS: usize, const MAPPING: u8> {
    mask: i32x4,
    /// The lookup table, or the sign bits.
    mapping_operand: u8x16,
}

impl<const BITS: usize, const MAPPING: u8> GroupReader<BITS, MAPPING> {
    #[inline(always)]
    fn new(zero_point: i32) -> Self {
        let mapping_operand = match MAPPING {
            mapping::TABLE => cast::<_, u8x16>(IQ4) + u8x16::splat(zero_point as u8),
            _ => u8x16::splat(black_box(0x80)),
        };
        GroupReader { mask: get_quant_mask::<BITS>(), mapping_operand }
    }

    #[inline(always)]
    fn read(self, planes: &[i32x4; BITS], group: usize) -> i32x4 {
        let quants = unpack_group(planes, group, self.mask);
        match MAPPING {
            mapping::TABLE => cast(self.mapping_operand.shuffle_zeroing(cast(quants))),
            mapping::FLIP_SIGN => quants ^ cast::<_, i32x4>(self.mapping_operand),
            _ => quants,
        }
    }
}

/// Zero-extends the even bytes, and the odd bytes, to int16.
#[inline(always)]
fn deinterleave_u8(bytes: i32x4, low_byte_mask: i32x4) -> [i32x4; 2] {
    [bytes & low_byte_mask, cast(cast::<_, u16x8>(bytes) >> 8)]
}

#[inline(always)]
fn accumulate(arithmetic: Arithmetic, sums: i32x4, activations: i32x4, quants: i32x4) -> i32x4 {
    match arithmetic {
        Arithmetic::Int16 => sums + activations.dot_i16(quants),
        Arithmetic::BytePairs => sums.add_i16(activations.relaxed_dot_i8_pairs(quants)),
        Arithmetic::ByteQuads => activations.relaxed_dot_i8(quants, sums),
    }
}

/// Adds the integer `sums` of a block, times the scales of both operands, to `totals`.
#[inline(always)]
fn accumulate_block(
    arithmetic: Arithmetic,
    totals: &mut PanelFloats,
    sums: PanelWords,
    scales: &PanelFloats,
    lhs_scale: i32,
    i16_ones: i32x4,
) {
    for half in 0..2 {
        let sums = if arithmetic == Arithmetic::BytePairs { sums[half].dot_i16(i16_ones) } else { sums[half] };
        totals[half] = sums.round_float().madd(scales[half] * splat_float(lhs_scale), totals[half]);
    }
}

#[inline(always)]
fn splat_float(word: i32) -> f32x4 {
    cast(i32x4::splat(word))
}

/// Adds the products of the `planes` of several panels and one row of activations to `totals`. A block has `GROUPS`
/// groups: 4 or 8.
#[inline(never)]
pub fn multiply_row<const ARITHMETIC: u8, const BITS: usize, const MAPPING: u8, const GROUPS: usize>(
    planes: &[&[i32x4]; STREAM_COUNT],
    zero_point: i32,
    scales: &[StreamFloats],
    lhs: &[i32],
    totals: &mut StreamFloats,
) {
    let arithmetic = const { get_arithmetic(ARITHMETIC) };
    let block_words = arithmetic.get_block_words(4 * GROUPS);
    let blocks_per_chunk = 8 / GROUPS;
    let groups_per_step = if BITS == 8 { 1 } else { 2 };
    let chunk_count = scales.len() / blocks_per_chunk;
    let chunks: [&[[[i32x4; BITS]; 2]]; STREAM_COUNT] =
        create_array(|stream| &planes[stream].as_chunks().0.as_chunks().0[..chunk_count]);
    let reader = GroupReader::<BITS, MAPPING>::new(zero_point);
    let i16_ones = i32x4::splat(black_box(0x10001));
    let low_byte_mask = i32x4::splat(black_box(0x00ff_00ff));
    let opaque_step = black_box(usize::MAX);
    let operands = lhs.chunks_exact(blocks_per_chunk * block_words).zip(scales.chunks_exact(blocks_per_chunk));
    for (chunk_index, (lhs_blocks, scales)) in (0..chunk_count).zip(operands) {
        let lhs_blocks = hide_address(lhs_blocks);
        let scales = hide_address(scales);
        let halves: [_; STREAM_COUNT] = create_array(|stream| hide_address(&chunks[stream][chunk_index]));
        unroll!(block_index in [0, 1] {
            if block_index < blocks_per_chunk {
                let block = &lhs_blocks[block_index * block_words..];
                let mut sums = [[i32x4::splat(block[ZERO_POINT_WORD]); 2]; STREAM_COUNT];
                'steps: {
                    unroll!(step in [0, 1, 2, 3, 4, 5, 6, 7] {
                        let groups = step * groups_per_step..(step + 1) * groups_per_step;
                        if groups.start < GROUPS {
                            unroll!(stream in [0, 1, 2, 3] {
                                unroll!(half in [0, 1] {
                                    for group in groups.clone() {
                                        let words = &block[HEADER_WORDS + group * arithmetic.get_group_words()..];
                                        let quants = reader.read(&halves[stream][half], block_index * GROUPS + group);
                                        let sums = &mut sums[stream][half];
                                        *sums = if arithmetic == Arithmetic::Int16 {
                                            let [even, odd] = deinterleave_u8(quants, low_byte_mask);
                                            *sums + even.dot_i16(i32x4::splat(words[0])) + odd.dot_i16(i32x4::splat(words[1]))
                                        } else {
                                            accumulate(arithmetic, *sums, i32x4::splat(words[0]), quants)
                                        };
                                    }
                                });
                            });
                            if step == opaque_step {
                                break 'steps;
                            }
                        }
                    });
                }
                for (stream, totals) in black_box(&mut *totals).iter_mut().enumerate() {
                    accumulate_block(arithmetic, totals, sums[stream], &scales[block_index][stream], block[SCALE_WORD], i16_ones);
                }
            }
        });
    }
}

/// Adds the product of each block's offset and its sum of activations to `totals`: for each panel and one row of `lhs`.
#[inline(never)]
pub fn add_row_offsets(offsets: &[StreamFloats], lhs: &[i32], block_words: usize, totals: &mut StreamFloats) {
    let mut sums = *totals;
    for (offsets, block) in offsets.iter().zip(lhs.chunks_exact(block_words.max(HEADER_WORDS))) {
        let block_sum = splat_float(block[SUM_WORD]);
        for (sum, offset) in sums.as_flattened_mut().iter_mut().zip(offsets.as_flattened()) {
            *sum = offset.madd(block_sum, *sum);
        }
    }
    *totals = sums;
}

/// Like [`add_row_offsets`], for the panel `stream` and the rows of a tile.
#[inline(never)]
pub fn add_tile_offsets(
    offsets: &[StreamFloats],
    stream: usize,
    lhs: &[i32],
    block_words: usize,
    totals: &mut [StreamFloats; TILE_ROWS],
) {
    assert!(lhs.len() >= offsets.len() * TILE_ROWS * block_words && block_words > SUM_WORD);
    let stream = stream % STREAM_COUNT;
    let mut sums: [_; TILE_ROWS] = create_array(|row| totals[row][stream]);
    for (block_index, offsets) in offsets.iter().enumerate() {
        let [low, high] = offsets[stream];
        for (row, sums) in sums.iter_mut().enumerate() {
            // SAFETY: the assertion checked the length of `lhs`.
            let block_sum =
                splat_float(unsafe { *lhs.get_unchecked((block_index * TILE_ROWS + row) * block_words + SUM_WORD) });
            *sums = [low.madd(block_sum, sums[0]), high.madd(block_sum, sums[1])];
        }
    }
    (0..TILE_ROWS).for_each(|row| totals[row][stream] = sums[row]);
}

/// Unpacks the planes of a panel to one byte for each quant.
#[inline(never)]
pub fn unpack_bytes<const BITS: usize, const MAPPING: u8>(
    planes: &[i32x4],
    zero_point: i32,
    groups: &mut [PanelWords],
) {
    let reader = GroupReader::<BITS, MAPPING>::new(zero_point);
    for (halves, groups) in planes.as_chunks::<BITS>().0.as_chunks::<2>().0.iter().zip(groups.as_chunks_mut::<8>().0) {
        for (half, planes) in halves.iter().copied().enumerate() {
            unroll!(group in [0, 1, 2, 3, 4, 5, 6, 7] {
                groups[group][half] = reader.read(&planes, group);
            });
        }
    }
}

/// Widens each group from [`unpack_bytes`] to its even and its odd quants, as int16 minus `zero_point`.
#[inline(never)]
pub fn widen_bytes(groups: &[PanelWords], zero_point: i32, widened: &mut [PanelWords]) {
    let low_byte_mask = i32x4::splat(black_box(0x00ff_00ff));
    let negated_zero_point: i32x4 = cast(i16x8::splat(-zero_point as i16));
    for (group, [even, odd]) in groups.iter().zip(widened.as_chunks_mut().0) {
        for half in 0..2 {
            let [even_quants, odd_quants] = deinterleave_u8(group[half], low_byte_mask);
            even[half] = even_quants.add_i16(negated_zero_point);
            odd[half] = odd_quants.add_i16(negated_zero_point);
        }
    }
}

/// Adds the products of an unpacked panel and [`TILE_ROWS`] rows of activations, whose blocks are interleaved, to `totals`.
#[inline(never)]
pub fn multiply_tile<const ARITHMETIC: u8, const GROUPS: usize>(
    panel: &[PanelWords],
    scales: &[StreamFloats],
    stream: usize,
    lhs: &[i32],
    totals: &mut [StreamFloats; TILE_ROWS],
) {
    let arithmetic = const { get_arithmetic(ARITHMETIC) };
    let block_words = arithmetic.get_block_words(4 * GROUPS);
    let stream = stream % STREAM_COUNT;
    let step_count = GROUPS * arithmetic.get_group_words();
    let i16_ones = i32x4::splat(black_box(0x10001));
    let opaque_step = black_box(usize::MAX);
    let operands = lhs.chunks_exact(TILE_ROWS * block_words).zip(scales);
    for (weights, (blocks, scales)) in panel.chunks_exact(step_count).zip(operands) {
        let weights = hide_address(weights);
        let blocks = hide_address(blocks);
        let mut sums = [[i32x4::ZERO; 2]; TILE_ROWS];
        if arithmetic != Arithmetic::Int16 {
            sums = create_array(|row| [i32x4::splat(blocks[row * block_words + ZERO_POINT_WORD]); 2]);
        }
        'steps: {
            unroll!(step in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15] {
                if step < step_count {
                    for (row, sums) in sums.iter_mut().enumerate() {
                        let activations = i32x4::splat(blocks[row * block_words + HEADER_WORDS + step]);
                        for half in 0..2 {
                            sums[half] = accumulate(arithmetic, sums[half], activations, weights[step][half]);
                        }
                    }
                    // This branch is never taken. Without it LLVM moves all loads before all arithmetic, and V8 spills them.
                    if step == opaque_step {
                        break 'steps;
                    }
                }
            });
        }
        let scales = scales[stream];
        // `totals` stays in memory, since there are no registers left for it.
        let totals = &mut totals.as_flattened_mut()[stream..];
        let totals = black_box(
            totals.first_chunk_mut::<{ (TILE_ROWS - 1) * STREAM_COUNT + 1 }>().expect("`stream` is in range"),
        );
        for row in 0..TILE_ROWS {
            accumulate_block(
                arithmetic,
                &mut totals[row * STREAM_COUNT],
                sums[row],
                &scales,
                blocks[row * block_words + SCALE_WORD],
                i16_ones,
            );
        }
    }
}
