//! Selects the integer kernels of a format, and multiplies a panel with any number of rows.

use std::ops::Range;

use wide::i32x4;

use super::activations::{ActivationFormat, Arithmetic};
use super::integer_kernels::mapping::{FLIP_SIGN, IDENTITY, TABLE};
use super::integer_kernels::{
    PanelWords, TILE_ROWS, add_row_offsets, add_tile_offsets, get_arithmetic, multiply_row, multiply_tile,
    unpack_bytes, widen_bytes,
};
use super::repack::IntegerFormat;
use super::scales::{STREAM_COUNT, StreamFloats};
use crate::cpu::matmul::integer::probe_dot_operand_dtype;
use crate::tensor::DType;
use crate::tensor::simd::HAS_RELAXED_SIMD;

/// Tests emulate the byte dot products.
const HAS_BYTE_KERNELS: bool = HAS_RELAXED_SIMD || cfg!(test);

const INT16: u8 = Arithmetic::Int16 as u8;
const BYTE_PAIRS: u8 = Arithmetic::BytePairs as u8;
const BYTE_QUADS: u8 = Arithmetic::ByteQuads as u8;

/// The fastest exact dot product of bytes on a processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ByteDot {
    Unavailable,
    /// Sums of two products, in 16 bits.
    Pairs,
    /// Sums of four products, in 32 bits. The second operand has this dtype.
    Quads(DType),
}

impl ByteDot {
    pub fn detect() -> ByteDot {
        if HAS_RELAXED_SIMD {
            probe_dot_operand_dtype().map_or(ByteDot::Pairs, ByteDot::Quads)
        } else {
            ByteDot::Unavailable
        }
    }
}

type RowKernel = fn(&[&[i32x4]; STREAM_COUNT], i32, &[StreamFloats], &[i32], &mut StreamFloats);
type UnpackKernel = fn(&[i32x4], i32, &mut [PanelWords]);
type TileKernel = fn(&[PanelWords], &[StreamFloats], usize, &[i32], &mut [StreamFloats; TILE_ROWS]);

/// The kernels for one layout of quants on one processor.
#[derive(Clone, Copy)]
pub struct IntegerKernels {
    pub activation_format: ActivationFormat,
    multiply_row: RowKernel,
    unpack_bytes: UnpackKernel,
    multiply_tile: TileKernel,
}

impl IntegerKernels {
    pub fn new(format: IntegerFormat, byte_dot: ByteDot) -> IntegerKernels {
        // Affine blocks of 16 are rare, so they have no kernels for bytes.
        match (format.bits, format.block_len) {
            (4, 16) => return Self::instantiate::<INT16, 4, IDENTITY, 4>(format.zero_point),
            (8, 16) => return Self::instantiate::<INT16, 8, IDENTITY, 4>(format.zero_point),
            _ => {}
        }
        let has_8_bit_values = format.bits == 8 || format.has_table();
        let zero_point = match byte_dot {
            ByteDot::Quads(DType::I8) if has_8_bit_values => 0,
            _ => format.zero_point,
        };
        macro_rules! select_by_layout {
            ($arithmetic:ident) => {
                match format.bits {
                    2 => Self::instantiate::<$arithmetic, 2, IDENTITY, 4>(zero_point),
                    3 => Self::instantiate::<$arithmetic, 3, IDENTITY, 4>(zero_point),
                    4 => Self::instantiate::<$arithmetic, 4, IDENTITY, 8>(zero_point),
                    5 => Self::instantiate::<$arithmetic, 5, IDENTITY, 8>(zero_point),
                    _ => Self::instantiate::<$arithmetic, 6, IDENTITY, 4>(zero_point),
                }
            };
        }
        match byte_dot {
            ByteDot::Quads(dtype) if HAS_BYTE_KERNELS => match format.bits {
                4 if format.has_table() => Self::instantiate::<BYTE_QUADS, 4, TABLE, 8>(zero_point),
                8 if dtype == DType::I8 => Self::instantiate::<BYTE_QUADS, 8, FLIP_SIGN, 8>(zero_point),
                8 => Self::instantiate::<BYTE_QUADS, 8, IDENTITY, 8>(zero_point),
                _ => select_by_layout!(BYTE_QUADS),
            },
            ByteDot::Pairs if HAS_BYTE_KERNELS && !has_8_bit_values => select_by_layout!(BYTE_PAIRS),
            _ => match format.bits {
                4 if format.has_table() => Self::instantiate::<INT16, 4, TABLE, 8>(zero_point),
                8 => Self::instantiate::<INT16, 8, IDENTITY, 8>(zero_point),
                _ => select_by_layout!(INT16),
            },
        }
    }

    fn instantiate<const ARITHMETIC: u8, const BITS: usize, const MAPPING: u8, const GROUPS: usize>(
        zero_point: i32,
    ) -> Self {
        IntegerKernels {
            activation_format: ActivationFormat {
                arithmetic: get_arithmetic(ARITHMETIC),
                block_len: 4 * GROUPS,
                zero_point,
            },
            multiply_row: multiply_row::<ARITHMETIC, BITS, MAPPING, GROUPS>,
            unpack_bytes: unpack_bytes::<BITS, MAPPING>,
            multiply_tile: multiply_tile::<ARITHMETIC, GROUPS>,
        }
    }

    /// Unpacks `planes` to one vector of bytes for each group and each half of the panel.
    #[inline]
    pub fn unpack_planes(&self, planes: &[i32x4], groups: &mut [PanelWords]) {
        (self.unpack_bytes)(planes, self.activation_format.zero_point, groups);
    }

    /// Adds the products of a `segment` and the quantized rows `lhs` to `totals`, which has one element for each
    /// row. `buffer` must hold one panel of the segment both as bytes and as int16.
    #[inline]
    pub fn multiply_segment(
        &self,
        segment: Segment<'_>,
        lhs: LhsRows<'_>,
        buffer: &mut [PanelWords],
        totals: &mut [StreamFloats],
    ) {
        let Segment { k_range, planes, panel_count, scales, offsets } = segment;
        let ActivationFormat { arithmetic, block_len, zero_point } = self.activation_format;
        let block_words = arithmetic.get_block_words(block_len);
        let block_count = scales.len();
        let get_blocks = |first_row: usize, row_count: usize| {
            let start =
                first_row * lhs.row_words + (k_range.start >> block_len.trailing_zeros()) * row_count * block_words;
            &lhs.words[start..][..block_count * row_count * block_words]
        };
        let (tile_totals, row_totals) = totals.as_chunks_mut::<TILE_ROWS>();
        let tiled_panel_count = if tile_totals.is_empty() { 0 } else { panel_count };
        for (stream, planes) in planes[..tiled_panel_count].iter().enumerate() {
            let (mut panel, widened) = buffer.split_at_mut(k_range.len() / 4);
            self.unpack_planes(planes, panel);
            if arithmetic == Arithmetic::Int16 {
                widen_bytes(panel, zero_point, widened);
                panel = widened;
            }
            for (tile_index, totals) in tile_totals.iter_mut().enumerate() {
                let lhs_blocks = get_blocks(tile_index * TILE_ROWS, TILE_ROWS);
                (self.multiply_tile)(panel, scales, stream, lhs_blocks, totals);
                if !offsets.is_empty() {
                    add_tile_offsets(offsets, stream, lhs_blocks, block_words, totals);
                }
            }
        }
        for (row, totals) in (tile_totals.len() * TILE_ROWS..).zip(row_totals) {
            let lhs_blocks = get_blocks(row, 1);
            (self.multiply_row)(&planes, zero_point, scales, lhs_blocks, totals);
            if !offsets.is_empty() {
                add_row_offsets(offsets, lhs_blocks, block_words, totals);
            }
        }
    }
}

/// The same range of `k` in several panels.
pub struct Segment<'a> {
    /// At most [`super::repack::SEGMENT_LEN`] indices.
    pub k_range: Range<usize>,
    pub planes: [&'a [i32x4]; STREAM_COUNT],
    /// The number of distinct panels. The last one is repeated to fill all streams.
    pub panel_count: usize,
    /// The scales of each block.
    pub scales: &'a [StreamFloats],
    /// Like `scales`, or empty if the format has no offsets.
    pub offsets: &'a [StreamFloats],
}

/// Rows of activations. If they are quantized, the blocks of each whole tile of rows are interleaved.
#[derive(Clone, Copy)]
pub struct LhsRows<'a> {
    pub words: &'a [i32],
    pub row_words: usize,
}
