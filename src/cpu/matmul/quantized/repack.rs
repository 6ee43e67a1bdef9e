//! Reorders the bytes of an encoded matrix, in place, into panels of 8 columns.
//!
//! A column of the matmul is a row of the stored matrix. A panel has the size of its 8 rows, and is divided along `k` into
//! segments. A segment holds the headers of its blocks (see `scales`), followed by the planes of each chunk (see `planes`)
//! for columns 0 to 3 and for columns 4 to 7.

use std::ops::Range;

use bytemuck::cast;
use wide::{f32x4, i32x4, u8x16, u64x2};

use super::planes::{CHUNK_LEN, get_quant_mask, pack_chunk};
use crate::graph::WeightFormat;
use crate::tensor::BlockType;
use crate::tensor::quant::unpack::{
    Quants, unpack_2_bit, unpack_4_bit, unpack_5_bit, unpack_q3_k, unpack_q5_k, unpack_q6_k,
};
use crate::tensor::simd::create_array;

pub const PANEL_COLUMNS: usize = 8;
/// The maximum number of `k` indices in a segment. Its unpacked quants and its scales fit in the L1 cache.
pub const SEGMENT_LEN: usize = 1024;

/// The same bytes of each row of a panel.
pub type PanelRows<'a> = [&'a [u8]; PANEL_COLUMNS];

/// A format that has integer kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IntegerFormat {
    pub source: WeightFormat,
    /// The bits of each stored quant.
    pub bits: usize,
    /// The number of quants that share a scale.
    pub block_len: usize,
    /// The value to subtract from each unsigned quant, after any table lookup.
    pub zero_point: i32,
    /// Whether each block has an offset in addition to its scale.
    pub has_offsets: bool,
    /// The base-2 logarithm of the number of quants in a block of `source`.
    source_block_shift: u32,
    source_block_bytes: usize,
    /// The offset of the quants in a block of `source`.
    quants_offset: usize,
}

impl IntegerFormat {
    pub fn new(source: WeightFormat) -> Option<IntegerFormat> {
        match source {
            WeightFormat::Float(_) => None,
            WeightFormat::Blocks(block_type) => Self::from_block_type(block_type),
            WeightFormat::Affine(format) => Some(IntegerFormat {
                source,
                bits: format.bits,
                block_len: format.block_size.min(CHUNK_LEN),
                zero_point: format.default_zero_point(),
                has_offsets: format.has_zero_points,
                source_block_shift: format.block_size.ilog2(),
                source_block_bytes: format.block_bytes(),
                quants_offset: format.header_bytes(),
            }),
        }
    }

    fn from_block_type(block_type: BlockType) -> Option<IntegerFormat> {
        let (bits, block_len, zero_point, has_offsets, quants_offset) = match block_type {
            BlockType::Q4_0 => (4, 32, 8, false, 2),
            BlockType::Q4_1 => (4, 32, 0, true, 4),
            BlockType::Q5_0 => (5, 32, 16, false, 2),
            BlockType::Q5_1 => (5, 32, 16, true, 4),
            BlockType::Q8_0 => (8, 32, 128, false, 2),
            BlockType::Q2K => (2, 16, 0, true, 16),
            BlockType::Q3K => (3, 16, 4, false, 0),
            BlockType::Q4K => (4, 32, 0, true, 16),
            BlockType::Q5K => (5, 32, 16, true, 16),
            BlockType::Q6K => (6, 16, 32, false, 0),
            BlockType::Iq4Nl => (4, 32, 128, false, 2),
            BlockType::Iq4Xs => (4, 32, 128, false, 8),
            _ => return None,
        };
        Some(IntegerFormat {
            source: WeightFormat::Blocks(block_type),
            bits,
            block_len,
            zero_point,
            has_offsets,
            source_block_shift: block_type.elements().ilog2(),
            source_block_bytes: block_type.bytes(),
            quants_offset,
        })
    }

    /// Whether the quants are indices into the IQ4 table.
    pub fn has_table(self) -> bool {
        matches!(self.source, WeightFormat::Blocks(BlockType::Iq4Nl | BlockType::Iq4Xs))
    }

    /// The number of vectors that `k` indices of a panel occupy.
    #[inline]
    pub fn get_packed_len(&self, k: usize) -> usize {
        (k >> self.source_block_shift) * self.source_block_bytes / (size_of::<i32x4>() / PANEL_COLUMNS)
    }

    /// The number of vectors that precede the planes in a segment of `k` indices.
    #[inline]
    pub fn get_headers_len(&self, k: usize) -> usize {
        self.get_packed_len(k) - k / CHUNK_LEN * 2 * self.bits
    }

    fn get_quant_range(self) -> Range<usize> {
        self.quants_offset..self.quants_offset + (self.bits << self.source_block_shift) / 8
    }

    /// Packs `rows` into `segment`, which has the same size.
    pub fn pack_segment(self, rows: &PanelRows<'_>, segment: &mut [i32x4]) {
        let block_bytes = self.source_block_bytes;
        let k = (rows[0].len() / block_bytes) << self.source_block_shift;
        let (headers, planes) = segment.split_at_mut(self.get_headers_len(k));
        interleave_fields(rows, block_bytes, self.get_quant_range(), headers);
        let WeightFormat::Blocks(block_type) = self.source else {
            return match self.bits {
                4 => self.pack_affine_planes::<4>(rows, planes),
                _ => self.pack_affine_planes::<8>(rows, planes),
            };
        };
        let unpack_nibbles =
            |packed: &[u8], group: usize| Quants::read(packed, group / 2 * 16).extract_bits(group % 2 * 4, 4);
        match block_type {
            BlockType::Q5_0 | BlockType::Q5_1 => self.pack_planes::<5, 1>(rows, planes, unpack_5_bit),
            BlockType::Q8_0 => {
                self.pack_planes::<8, 1>(rows, planes, |packed, group| Quants::read(packed, 16 * group).subtract(128))
            }
            BlockType::Q2K => self.pack_planes::<2, 8>(rows, planes, unpack_2_bit),
            BlockType::Q3K => self.pack_planes::<3, 8>(rows, planes, unpack_q3_k),
            BlockType::Q4K => self.pack_planes::<4, 8>(rows, planes, unpack_4_bit),
            BlockType::Q5K => self.pack_planes::<5, 8>(rows, planes, unpack_q5_k),
            BlockType::Q6K => self.pack_planes::<6, 8>(rows, planes, unpack_q6_k),
            BlockType::Iq4Xs => self.pack_planes::<4, 8>(rows, planes, unpack_nibbles),
            _ => self.pack_planes::<4, 1>(rows, planes, unpack_nibbles),
        }
    }

    #[inline(never)]
    fn pack_affine_planes<const BITS: usize>(self, rows: &PanelRows<'_>, planes: &mut [i32x4]) {
        let mask = get_quant_mask::<BITS>();
        for (chunk_index, chunk) in planes.as_chunks_mut::<BITS>().0.as_chunks_mut::<2>().0.iter_mut().enumerate() {
            for (planes, rows) in chunk.iter_mut().zip(rows.as_chunks::<4>().0) {
                let mut groups = [[f32x4::ZERO; 4]; 2];
                for (index, groups) in groups.iter_mut().enumerate() {
                    let start = chunk_index * CHUNK_LEN + 16 * index;
                    let header_count = (start >> self.source_block_shift) + 1;
                    let offset = header_count * self.quants_offset + start * BITS / 8;
                    *groups =
                        f32x4::transpose(create_array(|lane| cast(read_affine_quants::<BITS>(rows[lane], offset))));
                }
                *planes = pack_chunk(&cast(groups), mask);
            }
        }
    }

    /// A ggml block has `CHUNKS` chunks. `unpack(quant_bytes, index)` returns 16 of its quants, from `16 * index`.
    #[inline(never)]
    fn pack_planes<const BITS: usize, const CHUNKS: usize>(
        self,
        rows: &PanelRows<'_>,
        planes: &mut [i32x4],
        unpack: impl Fn(&[u8], usize) -> Quants,
    ) {
        let block_bytes = self.source_block_bytes;
        let mask = get_quant_mask::<BITS>();
        let chunks = planes.as_chunks_mut::<BITS>().0.as_chunks_mut::<2>().0;
        for (block_index, chunks) in chunks.as_chunks_mut::<CHUNKS>().0.iter_mut().enumerate() {
            for half in 0..2 {
                let get_quant_bytes = |lane: usize| {
                    &rows[4 * half + lane][block_index * block_bytes + self.quants_offset..][..CHUNKS * 4 * BITS]
                };
                let [a, b, c, d] = [get_quant_bytes(0), get_quant_bytes(1), get_quant_bytes(2), get_quant_bytes(3)];
                for (chunk_index, chunk) in chunks.iter_mut().enumerate() {
                    let mut groups = [[f32x4::ZERO; 4]; 2];
                    for (index, groups) in (2 * chunk_index..).zip(&mut groups) {
                        *groups = f32x4::transpose(cast([
                            unpack(a, index).0,
                            unpack(b, index).0,
                            unpack(c, index).0,
                            unpack(d, index).0,
                        ]));
                    }
                    chunk[half] = pack_chunk(&cast(groups), mask);
                }
            }
        }
    }
}

/// Reads the 16 consecutive quants at the byte `offset` of `row`.
#[inline(always)]
fn read_affine_quants<const BITS: usize>(row: &[u8], offset: usize) -> u8x16 {
    if BITS == 8 {
        return Quants::read(row, offset).0;
    }
    let packed = Quants(cast(u64x2::splat(bytemuck::pod_read_unaligned(&row[offset..][..8]))));
    u8x16::interleave_low(packed.extract_bits(0, 4).0, packed.extract_bits(4, 4).0)
}

/// Writes one vector for each 16-bit field of the blocks of 8 `rows`, except for the `skipped` bytes of each block.
#[inline(never)]
pub fn interleave_fields(rows: &PanelRows<'_>, block_bytes: usize, skipped: Range<usize>, fields: &mut [i32x4]) {
    let row_len = rows[0].len() / 2;
    let rows: [&[[u8; 2]]; PANEL_COLUMNS] =
        create_array(|lane| &rows[lane / 2 + lane % 2 * 4].as_chunks().0[..row_len]);
    let mut fields = fields.iter_mut();
    for start in (0..row_len).step_by(block_bytes / 2) {
        for range in [start..start + skipped.start / 2, start + skipped.end / 2..start + block_bytes / 2] {
            for (index, field) in range.zip(&mut fields) {
                *field = cast(create_array::<u16, PANEL_COLUMNS>(|lane| u16::from_le_bytes(rows[lane][index])));
            }
        }
    }
}
