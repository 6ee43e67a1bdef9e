//! Splits an integer matmul into tasks, and corrects their results for the zero points.
#![allow(unsafe_code)]

use wide::i32x4;

use super::arithmetic::{Arithmetic, get_sign_flip};
use super::byte_pairs::STRIP_ROWS;
use super::panels::PanelLayout;
use super::strips::{Strip, StripPacker};
use super::tile::PanelRow;
use crate::Result;
use crate::cpu::context::KernelContext;
use crate::cpu::epilogue::EpilogueRunner;
use crate::cpu::matmul::gemm::{self, MAX_ROWS_PER_TASK, OutputRegion, TASK_COLUMN_ALIGNMENT};
use crate::cpu::matmul::packing::PANEL_WIDTH;
use crate::cpu::scratch::{ScratchBuffer, scratch_size_of};
use crate::cpu::shared_slice::SharedSlice;
use crate::cpu::tasks::{get_chunk, get_even_chunk_size};
use crate::tensor::simd::create_array;
use crate::tensor::{AlignedBytes, DType};

/// The columns of `rhs` that one task multiplies, with the terms to subtract to account for the zero points.
struct RhsBlock<'a> {
    panels: &'a [PanelRow],
    column_count: usize,
    /// For each panel of the whole `rhs`, the zero point of `lhs` times the sum of each column.
    column_terms: &'a [PanelRow],
    /// For each panel of the whole `rhs`, the zero point of each column, which multiplies the sum of a row. Empty if
    /// all are 0.
    zero_points: &'a [PanelRow],
    converts_to_float: bool,
}

/// `packed_weight` is `rhs` from [`super::pack_weight`]. Without it, `rhs` is packed into `packed_operand`.
pub fn run(
    context: KernelContext<'_>,
    packed_weight: Option<&AlignedBytes>,
    packed_operand: &mut ScratchBuffer,
) -> Result<()> {
    let lhs = context.input::<u8>(0);
    let k = context.input_width(0);
    let row_count = context.output_row_count();
    let column_count = context.output_width();
    let KernelContext { call, buffers, output, epilogue, tasks, staging } = context;
    let [lhs_operand, rhs, lhs_zero_point, rhs_zero_points] = &call.inputs[..] else {
        unreachable!("an integer matmul has four inputs")
    };
    let layout = PanelLayout::new(Arithmetic::detect(), k);
    let packed_rhs: &[PanelRow] = match packed_weight {
        Some(packed) => packed.elements(),
        None => {
            let packed = packed_operand.reserve_slice(layout.get_packed_len(column_count))?;
            layout.pack_rhs(buffers.bytes(rhs.buffer), rhs, packed);
            packed
        }
    };
    let panel_len = layout.panel_len();
    let panel_count = column_count.div_ceil(PANEL_WIDTH);

    let zero_point_bytes = buffers.bytes(rhs_zero_points.buffer);
    let to_signed = get_sign_flip(rhs_zero_points.dtype, DType::I8);
    let get_rhs_zero_point = |column: usize| {
        let index =
            rhs_zero_points.offset as isize + column.min(column_count - 1) as isize * rhs_zero_points.strides[0];
        i32::from((zero_point_bytes[index as usize] ^ to_signed) as i8)
    };
    let distinct_zero_point_count = if rhs_zero_points.strides[0] == 0 { 1 } else { column_count };
    let has_rhs_zero_points = (0..distinct_zero_point_count).any(|column| get_rhs_zero_point(column) != 0);

    let packer = StripPacker::new(layout, lhs_operand.dtype, buffers.dense_elements::<u8>(lhs_zero_point)[0]);
    let strip_len = packer.strip_len();
    let strips_len = row_count.div_ceil(STRIP_ROWS) as u64 * strip_len as u64;
    let mut staging =
        staging.reserve(scratch_size_of::<i32x4>(strips_len) + 2 * scratch_size_of::<PanelRow>(panel_count as u64))?;
    let strips = staging.take::<i32x4>(strips_len as usize);
    let column_terms = staging.take::<PanelRow>(panel_count);
    for (terms, panel) in column_terms.iter_mut().zip(packed_rhs.chunks(panel_len)) {
        *terms = create_array(|half| panel[layout.step_count][half] * packer.packed_zero_point());
    }
    let zero_points = staging.take::<PanelRow>(if has_rhs_zero_points { panel_count } else { 0 });
    for (column, zero_point) in bytemuck::cast_slice_mut(zero_points).iter_mut().enumerate() {
        *zero_point = get_rhs_zero_point(column);
    }
    tasks.run_rows(strips, strip_len, 0, &|first_strip, strips: &mut [i32x4], _| {
        for (strip_index, strip) in (first_strip..).zip(strips.chunks_mut(strip_len)) {
            let rows = get_chunk(strip_index, STRIP_ROWS, row_count);
            packer.pack_strip(&lhs[rows.start * k..], rows.len(), k, has_rhs_zero_points, strip);
        }
    })?;

    let converts_to_float = epilogue.converts_to_float();
    let row_chunk_size = get_even_chunk_size(row_count, MAX_ROWS_PER_TASK, STRIP_ROWS);
    let row_chunk_count = row_count.div_ceil(row_chunk_size);
    let widening_factor = if layout.arithmetic == Arithmetic::Int16 { 2 } else { 1 };
    let block_width = gemm::get_block_width(layout.step_count * widening_factor, column_count);
    let column_chunk_size = tasks.choose_chunk_size(column_count, block_width, TASK_COLUMN_ALIGNMENT, row_chunk_count);
    let column_chunk_count = column_count.div_ceil(column_chunk_size);
    let may_widen = !matches!(layout.arithmetic, Arithmetic::ByteQuads(_));
    let widened_len = if may_widen { layout.get_packed_len(column_chunk_size) } else { 0 };
    let tile_row_count = STRIP_ROWS * column_chunk_size.div_ceil(PANEL_WIDTH);
    let output = SharedSlice::new(bytemuck::cast_slice_mut(output));
    epilogue.run_tasks(
        tasks,
        row_chunk_count * column_chunk_count,
        scratch_size_of::<[PanelRow; 2]>(widened_len) + scratch_size_of::<PanelRow>(tile_row_count as u64),
        &|task_index, mut scratch, epilogue| {
            let rows = get_chunk(task_index / column_chunk_count, row_chunk_size, row_count);
            let columns = get_chunk(task_index % column_chunk_count, column_chunk_size, column_count);
            let panels =
                &packed_rhs[columns.start / PANEL_WIDTH * panel_len..columns.end.div_ceil(PANEL_WIDTH) * panel_len];
            let tile_rows = scratch.take(tile_row_count);
            let mut widened_panels = None;
            let mut row = rows.start;
            while row < rows.end {
                let strip = Strip::new(layout, &strips[row / STRIP_ROWS * strip_len..][..strip_len]);
                let panels = match strip.is_widened {
                    false => panels,
                    true => *widened_panels.get_or_insert_with(|| {
                        let widened = scratch.take(panels.len());
                        layout.widen_panels(panels, widened);
                        widened.as_flattened()
                    }),
                };
                let rhs =
                    RhsBlock { panels, column_count: columns.len(), column_terms, zero_points, converts_to_float };
                let multiply =
                    if rows.end - row < STRIP_ROWS { multiply_rows::<1> } else { multiply_rows::<STRIP_ROWS> };
                // SAFETY: the regions of different tasks are disjoint.
                row += unsafe {
                    multiply(
                        &strip,
                        &rhs,
                        tile_rows,
                        &OutputRegion::new(output, column_count, row, columns.start),
                        epilogue,
                    )
                };
            }
            // SAFETY: the regions of different tasks are disjoint.
            unsafe { epilogue.apply_interpreted(output, rows, columns) };
        },
    )
}

/// Multiplies the `ROWS` rows of `strip` that start at the row of `output` with `rhs`, and returns `ROWS`.
/// `tile_rows` is scratch memory for `ROWS` rows of each panel.
///
/// # Safety
/// The caller must have exclusive access to the results in `output`.
#[inline(never)]
unsafe fn multiply_rows<const ROWS: usize>(
    strip: &Strip<'_>,
    rhs: &RhsBlock<'_>,
    tile_rows: &mut [PanelRow],
    output: &OutputRegion<'_>,
    epilogue: &EpilogueRunner<'_>,
) -> usize {
    let first_row = output.row % STRIP_ROWS;
    let tiles = &mut tile_rows.as_chunks_mut::<ROWS>().0[..rhs.column_count.div_ceil(PANEL_WIDTH)];
    strip.compute_tiles(first_row, rhs.panels, tiles);
    for (panel_index, &(mut tile)) in tiles.iter().enumerate() {
        let global_panel_index = output.column / PANEL_WIDTH + panel_index;
        let [low, high] = rhs.column_terms[global_panel_index];
        tile.iter_mut().for_each(|sums| *sums = [sums[0] - low, sums[1] - high]);
        if let Some(&[low, high]) = rhs.zero_points.get(global_panel_index) {
            for (sums, &row_sum) in tile.iter_mut().zip(&strip.row_sums[first_row..][..ROWS]) {
                *sums = [sums[0] - low * row_sum, sums[1] - high * row_sum];
            }
        }
        // An epilogue that does not start with a cast has an empty inline stage, which preserves the int32 bits.
        let results: [_; ROWS] = match rhs.converts_to_float {
            true => create_array(|row| [tile[row][0].round_float(), tile[row][1].round_float()]),
            false => create_array(|row| bytemuck::cast(tile[row])),
        };
        // SAFETY: guaranteed by the caller.
        unsafe { gemm::store_tile(results, output, panel_index * PANEL_WIDTH..rhs.column_count, epilogue) };
    }
    ROWS
}
