//! The float32 GEMM that matmul, convolution and attention share.
//!
//! `rhs` is packed into panels of eight columns, and `lhs` is read in place. The microkernel keeps a tile of four rows
//! in registers for all of `k`. [`TileWidth`] selects its columns for the processor.
#![allow(unsafe_code)]

use std::ops::Range;

use wide::f32x4;

use super::packing::{PANEL_WIDTH, PackedRhs};
use super::tile_width::TileWidth;
use crate::cpu::codegen::unroll;
use crate::cpu::epilogue::{EpilogueRunner, InlineStage};
use crate::cpu::shared_slice::SharedSlice;
use crate::cpu::tasks::get_even_chunk_size;
use crate::tensor::simd::{F32x4Ext, OpaqueZero, create_array};

/// The number of rows in a full tile.
pub const TILE_ROWS: usize = 4;
/// Enough rows to amortize packing or fetching a block of `rhs`.
pub const MAX_ROWS_PER_TASK: usize = 256;
/// Tasks split columns at cache lines, which avoids false sharing.
pub const TASK_COLUMN_ALIGNMENT: usize = 16;
/// The floats in a block of `rhs`, which stays in the L2 cache while every row of `lhs` is multiplied with it.
const RHS_BLOCK_LEN: usize = 64 * 1024;
const MIN_BLOCK_WIDTH: usize = 4 * PANEL_WIDTH;

/// The accumulators for `ROWS` rows of one panel.
pub type Tile<const ROWS: usize> = [[f32x4; 2]; ROWS];

/// An `lhs` with contiguous rows that are `stride` elements apart.
#[derive(Clone, Copy)]
pub struct LhsRows<'a> {
    pub data: &'a [f32],
    pub stride: usize,
    pub row_count: usize,
    pub k: usize,
}

impl<'a> LhsRows<'a> {
    pub fn slice_k(self, k_range: Range<usize>) -> LhsRows<'a> {
        LhsRows { data: &self.data[k_range.start..], k: k_range.len(), ..self }
    }
}

/// The address of one segment of each row of a tile.
pub type IndirectionEntry = [*const f32; TILE_ROWS];

/// An `lhs` whose rows consist of segments that are found through an indirection buffer, such as the input pixels
/// under a convolution window.
#[derive(Clone, Copy)]
pub struct IndirectLhs<'a> {
    /// For each tile of rows, one entry per segment. The missing rows of a partial last tile are not read.
    pub indirection: &'a [IndirectionEntry],
    /// The number of entries from one tile to the next.
    pub tile_stride: usize,
    pub row_count: usize,
    /// At least 1.
    pub segment_count: usize,
    /// The offset in floats of a segment from the address that its entry holds.
    pub segment_offset: usize,
    pub segment_len: usize,
}

impl<'a> IndirectLhs<'a> {
    /// If there are several segments, `k_range` must cover whole segments.
    pub fn slice_k(self, k_range: Range<usize>) -> IndirectLhs<'a> {
        match self.segment_count {
            1 => {
                IndirectLhs { segment_offset: self.segment_offset + k_range.start, segment_len: k_range.len(), ..self }
            }
            _ => IndirectLhs {
                indirection: &self.indirection[k_range.start / self.segment_len..],
                segment_count: k_range.len() / self.segment_len,
                ..self
            },
        }
    }
}

/// The region of a row-major matrix that starts at `row` and `column`.
#[derive(Clone, Copy)]
pub struct OutputRegion<'a> {
    pub data: SharedSlice<'a, f32>,
    pub row_stride: usize,
    pub row: usize,
    pub column: usize,
    /// Whether results are added to the existing values instead of replacing them.
    pub accumulates: bool,
}

impl<'a> OutputRegion<'a> {
    pub fn new(data: SharedSlice<'a, f32>, row_stride: usize, row: usize, column: usize) -> OutputRegion<'a> {
        OutputRegion { data, row_stride, row, column, accumulates: false }
    }
}

/// Returns the number of columns in a cache block of `rhs`: enough to amortize fetching the rows of `lhs`, and few
/// enough that the results are still cached when the epilogue runs.
pub fn get_block_width(k: usize, column_count: usize) -> usize {
    get_even_chunk_size(
        column_count,
        (RHS_BLOCK_LEN / k.max(1)).clamp(MIN_BLOCK_WIDTH, 24 * PANEL_WIDTH),
        2 * PANEL_WIDTH,
    )
}

/// Writes `lhs` times `rhs` to `output`, and applies the inline stage of `epilogue`.
///
/// # Safety
/// The caller must have exclusive access to the results in `output`.
pub unsafe fn multiply(lhs: LhsRows<'_>, rhs: PackedRhs<'_>, output: OutputRegion<'_>, epilogue: &EpilogueRunner<'_>) {
    // SAFETY: guaranteed by the caller.
    unsafe { multiply_with_tile_width(lhs, rhs, output, &epilogue.inline_stage, TileWidth::detect()) }
}

/// Like [`multiply`]. The results do not depend on `tile_width`.
///
/// # Safety
/// As for [`multiply`].
#[inline(always)]
unsafe fn multiply_with_tile_width(
    lhs: LhsRows<'_>,
    rhs: PackedRhs<'_>,
    output: OutputRegion<'_>,
    inline_stage: &InlineStage<'_>,
    tile_width: TileWidth,
) {
    let LhsRows { data, stride, row_count, k } = lhs;
    assert!(row_count == 0 || (row_count - 1) * stride + k <= data.len());
    let indirection = &[create_array(|row| data.as_ptr().wrapping_add(row * stride))];
    let lhs =
        IndirectLhs { indirection, tile_stride: 0, row_count, segment_count: 1, segment_offset: 0, segment_len: k };
    // SAFETY: the assertion above checked the rows, and the caller has exclusive access to the results.
    unsafe { Block { lhs, tile_offset: TILE_ROWS * stride, rhs, output, inline_stage }.multiply(tile_width) };
}

/// Like [`multiply`], for an indirect `lhs`.
///
/// # Safety
/// As for [`multiply`]. Every segment of every row of `lhs` must be readable.
pub unsafe fn multiply_indirect(
    lhs: IndirectLhs<'_>,
    rhs: PackedRhs<'_>,
    output: OutputRegion<'_>,
    epilogue: &EpilogueRunner<'_>,
) {
    let block = Block { lhs, tile_offset: 0, rhs, output, inline_stage: &epilogue.inline_stage };
    // SAFETY: guaranteed by the caller.
    unsafe { block.multiply(TileWidth::detect()) };
}

/// Like [`multiply`], without an epilogue and into exclusively borrowed memory.
pub fn multiply_into(lhs: LhsRows<'_>, rhs: PackedRhs<'_>, output: &mut [f32], row_stride: usize) {
    // SAFETY: `output` is borrowed exclusively.
    unsafe {
        multiply(lhs, rhs, OutputRegion::new(SharedSlice::new(output), row_stride, 0, 0), &EpilogueRunner::default())
    };
}

/// The operands of a matmul whose `rhs` has one block along `k`.
struct Block<'a> {
    lhs: IndirectLhs<'a>,
    /// The floats that are added to the addresses in `lhs` for each preceding tile of rows.
    tile_offset: usize,
    rhs: PackedRhs<'a>,
    output: OutputRegion<'a>,
    inline_stage: &'a InlineStage<'a>,
}

impl Block<'_> {
    /// Selects the microkernels. With fewer rows they take several panels at once, to keep eight accumulators busy.
    ///
    /// # Safety
    /// As for [`multiply_indirect`].
    #[inline(never)]
    unsafe fn multiply(&self, tile_width: TileWidth) {
        let Block { lhs, rhs, output, .. } = self;
        let PackedRhs { column_count, .. } = *rhs;
        if lhs.row_count == 0 || column_count == 0 {
            return;
        }
        let k = lhs.segment_count * lhs.segment_len;
        assert!(k <= rhs.k && column_count.next_multiple_of(PANEL_WIDTH) * rhs.k <= rhs.data.len());
        assert!((lhs.row_count - 1) / TILE_ROWS * lhs.tile_stride + lhs.segment_count <= lhs.indirection.len());
        self.inline_stage.check_bounds(output.row + lhs.row_count, output.column + column_count);
        output.data.get_pointer(0..(output.row + lhs.row_count - 1) * output.row_stride + output.column + column_count);

        let block_width = if column_count <= MIN_BLOCK_WIDTH { column_count } else { get_block_width(k, column_count) };
        let full_tiles = 0..lhs.row_count / TILE_ROWS;
        let last_tile = || full_tiles.end..full_tiles.end + 1;
        let mut start = 0;
        while start < column_count {
            let end = column_count.min(start + block_width);
            // SAFETY: the bounds were checked above, and the caller guarantees the rest.
            unsafe {
                let next_column = match tile_width {
                    TileWidth::OnePanel => start,
                    TileWidth::TwoPanels => self.multiply_tiles::<TILE_ROWS, 2>(full_tiles.clone(), start..end),
                };
                self.multiply_tiles::<TILE_ROWS, 1>(full_tiles.clone(), next_column..end);
                match lhs.row_count % TILE_ROWS {
                    0 => end,
                    1 => self
                        .multiply_tiles::<1, 1>(last_tile(), self.multiply_tiles::<1, 4>(last_tile(), start..end)..end),
                    2 => self
                        .multiply_tiles::<2, 1>(last_tile(), self.multiply_tiles::<2, 2>(last_tile(), start..end)..end),
                    _ => self.multiply_tiles::<3, 1>(last_tile(), start..end),
                };
            }
            start = end;
        }
    }

    /// Multiplies the first `ROWS` rows of each of `tiles` with `PANELS` panels of `columns` at a time. Returns the
    /// first column from which fewer than `PANELS` panels remain.
    ///
    /// # Safety
    /// As for [`Self::multiply`], which must have checked the bounds.
    #[inline(never)]
    unsafe fn multiply_tiles<const ROWS: usize, const PANELS: usize>(
        &self,
        tiles: Range<usize>,
        columns: Range<usize>,
    ) -> usize {
        let zero = OpaqueZero::new();
        let end_column = columns.start + columns.len().div_ceil(PANEL_WIDTH) / PANELS * PANELS * PANEL_WIDTH;
        for tile_index in tiles {
            let mut column = columns.start;
            while column < end_column {
                // SAFETY: guaranteed by the caller.
                unsafe {
                    let Block { lhs, rhs, output, .. } = self;
                    let mut sums = [[[f32x4::ZERO; 2]; ROWS]; PANELS];
                    let mut panels = rhs.data.as_ptr().add(column * rhs.k);
                    let offset = lhs.segment_offset + tile_index * self.tile_offset;
                    for segment in 0..lhs.segment_count {
                        let entry = lhs.indirection.get_unchecked(tile_index * lhs.tile_stride + segment);
                        let rows = create_array(|row| entry[row].add(offset));
                        accumulate_tiles(&mut sums, rows, panels, PANEL_WIDTH * rhs.k, lhs.segment_len, zero);
                        panels = panels.add(PANEL_WIDTH * lhs.segment_len);
                    }
                    let output = OutputRegion { row: output.row + tile_index * TILE_ROWS, ..*output };
                    unroll!(panel in [0, 1, 2, 3] {
                        if let Some(&tile) = sums.get(panel) {
                            store_tile_unchecked(tile, &output, column..columns.end, self.inline_stage);
                            column += PANEL_WIDTH;
                        }
                    });
                }
            }
        }
        end_column
    }
}

/// Applies the inline stage of `epilogue` to `tile`, and stores it at the start of `columns`, which are relative to
/// `output`. Columns of the tile past the end of `columns` are discarded.
///
/// # Safety
/// The caller must have exclusive access to those results.
#[inline(always)]
pub unsafe fn store_tile<const ROWS: usize>(
    tile: Tile<ROWS>,
    output: &OutputRegion<'_>,
    columns: Range<usize>,
    epilogue: &EpilogueRunner<'_>,
) {
    let end_column = output.column + columns.end;
    epilogue.inline_stage.check_bounds(output.row + ROWS, end_column);
    output.data.get_pointer(0..(output.row + ROWS - 1) * output.row_stride + end_column);
    // SAFETY: the bounds were checked above, and the caller has exclusive access.
    unsafe { store_tile_unchecked(tile, output, columns, &epilogue.inline_stage) };
}

/// # Safety
/// As for [`store_tile`]. The results must be inside the bounds of `output` and of `inline_stage`.
#[inline(always)]
unsafe fn store_tile_unchecked<const ROWS: usize>(
    mut tile: Tile<ROWS>,
    output: &OutputRegion<'_>,
    columns: Range<usize>,
    inline_stage: &InlineStage<'_>,
) {
    let column = output.column + columns.start;
    // SAFETY: guaranteed by the caller.
    unsafe {
        let start = output.data.get_pointer(0..0).add(output.row * output.row_stride + column);
        let get_results = |row: usize| start.add(row * output.row_stride);
        if columns.start + PANEL_WIDTH <= columns.end {
            if output.accumulates {
                for (row, sums) in tile.iter_mut().enumerate() {
                    *sums = create_array(|half| sums[half] + f32x4::load_unchecked(get_results(row).add(4 * half)));
                }
            }
            inline_stage.apply_to_tile(&mut tile, output.row, column);
            for (row, [low, high]) in tile.into_iter().enumerate() {
                low.store_unchecked(get_results(row));
                high.store_unchecked(get_results(row).add(4));
            }
        } else {
            let mut rows: [[f32; PANEL_WIDTH]; ROWS] = create_array(|row| bytemuck::cast(tile[row]));
            let shape = [output.row, column, columns.len()];
            store_partial_tile(&mut rows, start, output.row_stride, output.accumulates, shape, inline_stage);
        }
    }
}

/// Stores the first `len` columns of `rows` from `start` on, which is the result at `first_row` and `column`.
///
/// # Safety
/// As for [`store_tile_unchecked`].
#[inline(never)]
unsafe fn store_partial_tile(
    rows: &mut [[f32; PANEL_WIDTH]],
    start: *mut f32,
    row_stride: usize,
    accumulates: bool,
    [first_row, column, len]: [usize; 3],
    inline_stage: &InlineStage<'_>,
) {
    for (row, sums) in rows.iter_mut().enumerate() {
        // SAFETY: guaranteed by the caller.
        unsafe {
            let results = start.add(row * row_stride);
            if accumulates {
                sums[..len].iter_mut().enumerate().for_each(|(index, sum)| *sum += *results.add(index));
            }
            inline_stage.apply_to_remainder(sums.as_ptr(), results, [first_row + row, column, len]);
        }
    }
}

/// The microkernel: adds `rows` times `PANELS` panels, which are `panel_stride` floats apart, to `tiles`.
///
/// The loop is unrolled, so that it advances its pointers once in four steps. Every step tests for the exit, because V8
/// would otherwise schedule the loads of all four steps first, and spill them.
///
/// # Safety
/// `k` floats of each row, and `k` rows of each panel, must be readable.
#[inline(always)]
pub unsafe fn accumulate_tiles<const ROWS: usize, const PANELS: usize>(
    tiles: &mut [Tile<ROWS>; PANELS],
    mut rows: [*const f32; ROWS],
    first_panel: *const f32,
    panel_stride: usize,
    mut k: usize,
    zero: OpaqueZero,
) {
    if k == 0 {
        return;
    }
    // SAFETY: guaranteed by the caller.
    unsafe {
        let mut panels: [_; PANELS] = create_array(|index| first_panel.add(index * panel_stride));
        loop {
            unroll!(step in [0, 1, 2, 3] {
                for (tile, panel) in tiles.iter_mut().zip(panels) {
                    let low = f32x4::load_unchecked(panel.add(step * PANEL_WIDTH));
                    let high = f32x4::load_unchecked(panel.add(step * PANEL_WIDTH + 4));
                    for (sums, row) in tile.iter_mut().zip(rows) {
                        let value = f32x4::splat(*row.add(step));
                        *sums = [value.madd(low, sums[0]), value.madd(high, sums[1])];
                    }
                }
                if k == step + 1 {
                    return;
                }
            });
            k -= 4;
            rows = create_array(|index| zero.hide_pointer(rows[index].add(4)));
            panels = create_array(|index| zero.hide_pointer(panels[index].add(4 * PANEL_WIDTH)));
        }
    }
}

/// Returns `rows` times `panel`. Each row must have at least `panel.len()` elements.
#[inline(always)]
pub fn compute_tile<const ROWS: usize>(rows: [&[f32]; ROWS], panel: &[[f32; PANEL_WIDTH]]) -> Tile<ROWS> {
    let mut tiles = [[[f32x4::ZERO; 2]; ROWS]];
    let rows = create_array(|row| rows[row][..panel.len()].as_ptr());
    // SAFETY: the slicing checked the length of each row.
    unsafe { accumulate_tiles(&mut tiles, rows, panel.as_ptr().cast(), 0, panel.len(), OpaqueZero::new()) };
    tiles[0]
}

#[cfg(test)]
mod tests {
    use super::super::packing::{StridedMatrix, get_packed_len, pack_rhs};
    use super::*;

    #[test]
    fn every_tile_width_matches_a_naive_matmul() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let [row_count, k, column_count] = [14, 14, 220].map(|max| random.usize(1..max));
            // Sums of small integers are exact in any order.
            let mut create_matrix = |len: usize| (0..len).map(|_| random.i8(-9..10).into()).collect::<Vec<f32>>();
            let [lhs, rhs, initial] =
                [row_count * (k + 1), k * column_count, row_count * column_count].map(&mut create_matrix);
            let accumulates = random.bool();
            let compute_expected = |index: usize| {
                let terms = (0..k)
                    .map(|i| lhs[index / column_count * (k + 1) + i] * rhs[i * column_count + index % column_count]);
                terms.sum::<f32>() + if accumulates { initial[index] } else { 0.0 }
            };
            let expected: Vec<f32> = (0..initial.len()).map(compute_expected).collect();

            let mut packed = vec![0.0; get_packed_len(k, column_count) as usize];
            let source = StridedMatrix { data: &rhs, offset: 0, row_stride: column_count as isize, column_stride: 1 };
            pack_rhs(source, 0..k, column_count, k, &mut packed);
            for tile_width in [TileWidth::OnePanel, TileWidth::TwoPanels] {
                let mut actual = initial.clone();
                let output = OutputRegion::new(SharedSlice::new(&mut actual), column_count, 0, 0);
                let output = OutputRegion { accumulates, ..output };
                let lhs = LhsRows { data: &lhs, stride: k + 1, row_count, k };
                let rhs = PackedRhs { data: &packed, k, column_count };
                // SAFETY: `actual` is borrowed exclusively.
                unsafe { multiply_with_tile_width(lhs, rhs, output, &InlineStage::default(), tile_width) };
                assert_eq!(actual, expected, "{tile_width:?}, {row_count} by {k} by {column_count}");
            }
        }
    }
}
