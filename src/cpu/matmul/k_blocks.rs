//! Splits a matmul with a large `k` into blocks along `k`, each of which is packed separately.
//!
//! A tile's rows of `lhs` then stay in the L1 cache, and `rhs` streams sequentially from memory. With few rows this is
//! 25% faster.

use std::ops::Range;

use super::gemm::{self, OutputRegion};
use super::packing::{self, PANEL_WIDTH, PackedRhs, StridedMatrix};
use crate::cpu::epilogue::EpilogueRunner;
use crate::cpu::tasks::{get_chunk, get_even_chunk_size};

const MAX_K_BLOCK_SIZE: usize = 576;

/// The layout of a packed `rhs`, which occupies [`packing::get_packed_len`] floats.
#[derive(Clone, Copy)]
pub struct KBlocks {
    k: usize,
    k_block_size: usize,
    column_count: usize,
}

impl KBlocks {
    /// `k` is `segment_count * segment_len`. If there are several segments, each block holds whole segments.
    pub fn new(segment_count: usize, segment_len: usize, column_count: usize) -> KBlocks {
        let k_block_size = match segment_count {
            1 => get_even_chunk_size(segment_len, MAX_K_BLOCK_SIZE, 1),
            _ => get_even_chunk_size(segment_count, MAX_K_BLOCK_SIZE / segment_len.max(1), 1) * segment_len.max(1),
        };
        KBlocks { k: segment_count * segment_len, k_block_size, column_count }
    }

    /// The number of columns in a cache block.
    pub fn block_width(self) -> usize {
        gemm::get_block_width(self.k_block_size, self.column_count)
    }

    /// Returns the `k` range of block `index`, and the offset of its panel that starts at `column`.
    fn locate_block(self, index: usize, column: usize) -> (Range<usize>, usize) {
        let k_range = get_chunk(index, self.k_block_size, self.k);
        let offset = k_range.start * self.column_count.next_multiple_of(PANEL_WIDTH) + column * k_range.len();
        (k_range, offset)
    }

    /// Writes `source` to `rows` and `columns` of `packed`. `columns` must start at a panel boundary.
    pub fn pack_rhs(self, source: StridedMatrix<'_>, rows: Range<usize>, columns: Range<usize>, packed: &mut [f32]) {
        for index in rows.start / self.k_block_size..rows.end.div_ceil(self.k_block_size) {
            let (k_range, offset) = self.locate_block(index, columns.start);
            let start = rows.start.max(k_range.start);
            let end = rows.end.min(k_range.end);
            let block_rows = start - k_range.start..end - k_range.start;
            packing::pack_rhs(
                source.offset_by(start - rows.start, 0),
                block_rows,
                columns.len(),
                k_range.len(),
                &mut packed[offset..],
            );
        }
    }

    /// Calls `multiply(k_range, rhs, output, epilogue)` for each block of `columns`, which must start at a panel
    /// boundary. Later blocks accumulate into `output`, and only the last receives `epilogue`.
    #[inline(always)]
    pub fn for_each_block(
        self,
        packed: &[f32],
        columns: Range<usize>,
        output: OutputRegion<'_>,
        epilogue: &EpilogueRunner<'_>,
        multiply: impl Fn(Range<usize>, PackedRhs<'_>, OutputRegion<'_>, &EpilogueRunner<'_>),
    ) {
        let block_count = self.k.div_ceil(self.k_block_size).max(1);
        let empty_epilogue = EpilogueRunner::default();
        for index in 0..block_count {
            let (k_range, offset) = self.locate_block(index, columns.start);
            let rhs = PackedRhs { data: &packed[offset..], k: k_range.len(), column_count: columns.len() };
            let epilogue = if index + 1 == block_count { epilogue } else { &empty_epilogue };
            multiply(k_range, rhs, OutputRegion { accumulates: index > 0, ..output }, epilogue);
        }
    }
}
