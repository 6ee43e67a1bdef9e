//! General convolution as a GEMM in which each row of `lhs` is one window.
#![allow(unsafe_code)]

use std::ops::Range;

use super::filter::Filter;
use super::reader::{PATCH_PADDING, WindowReader};
use crate::Result;
use crate::cpu::context::KernelContext;
use crate::cpu::matmul::gemm::{
    self, IndirectLhs, IndirectionEntry, LhsRows, MAX_ROWS_PER_TASK, OutputRegion, TASK_COLUMN_ALIGNMENT, TILE_ROWS,
};
use crate::cpu::matmul::k_blocks::KBlocks;
use crate::cpu::matmul::packing::{self, PANEL_WIDTH, StridedMatrix};
use crate::cpu::scratch::scratch_size_of;
use crate::cpu::shared_slice::SharedSlice;
use crate::cpu::tasks::{get_chunk, get_even_chunk_size};
use crate::graph::plan::Geometry;

/// A task copies about this many floats, or looks up this many pixels, but has at least [`MIN_ROWS_PER_TASK`] rows.
const LHS_ENTRIES_PER_TASK: usize = 32 * 1024;
const MIN_ROWS_PER_TASK: usize = 16;
/// With fewer input channels in a group, im2col is faster than an indirection buffer.
const MIN_INDIRECT_CHANNELS: usize = 8;

/// How the GEMM reads the windows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LhsSource {
    /// Each window is one pixel, so the image is already the `lhs`.
    Pointwise,
    Im2col,
    Indirect,
}

fn get_group_packed_len(filter: Filter<'_>, group_count: usize) -> u64 {
    packing::get_packed_len(filter.kernel_size * filter.input_channels, filter.output_channels / group_count)
}

pub fn get_packed_len(filter: Filter<'_>, group_count: usize) -> u64 {
    get_group_packed_len(filter, group_count).saturating_mul(group_count as u64)
}

/// Packs one `rhs` for each group. `get_weights(kernel_index, output_channel)` returns the matrix of every input channel
/// and one panel of output channels, and `filter` provides only the sizes.
pub fn pack_filter<'a>(
    filter: Filter<'_>,
    group_count: usize,
    packed: &mut [f32],
    get_weights: &dyn Fn(usize, usize) -> StridedMatrix<'a>,
) {
    let Filter { kernel_size, input_channels, .. } = filter;
    let output_channels = filter.output_channels / group_count;
    let k_blocks = KBlocks::new(kernel_size, input_channels, output_channels);
    for (group, packed) in packed.chunks_mut(get_group_packed_len(filter, group_count).max(1) as usize).enumerate() {
        // The panel loop is outermost, so that all weights of an output channel are read while they are cached.
        for panel_index in 0..output_channels.div_ceil(PANEL_WIDTH) {
            let columns = get_chunk(panel_index, PANEL_WIDTH, output_channels);
            for kernel_index in 0..kernel_size {
                let source = get_weights(kernel_index, group * output_channels + columns.start);
                let rows = kernel_index * input_channels..(kernel_index + 1) * input_channels;
                k_blocks.pack_rhs(source, rows, columns.clone(), packed);
            }
        }
    }
}

/// If `pixel_flags` is provided, only the output pixels with a nonzero flag are computed.
pub fn run(
    context: KernelContext<'_>,
    geometry: &Geometry,
    group_count: usize,
    packed: &[f32],
    pixel_flags: Option<&[u8]>,
) -> Result<()> {
    let image = context.input::<f32>(0);
    let total_input_channels = context.input_width(0);
    let total_output_channels = context.output_width();
    let position_count = context.output_row_count();
    let KernelContext { output, epilogue, tasks, staging, .. } = context;
    let input_channels = total_input_channels / group_count;
    let output_channels = total_output_channels / group_count;
    let kernel_size = geometry.kernel_volume();
    let k = kernel_size * input_channels;
    let k_blocks = KBlocks::new(kernel_size, input_channels, output_channels);
    let reader = WindowReader::new(geometry, image, total_input_channels, staging)?;
    let keeps_pixel_grid =
        geometry.strides == [1; 3] && geometry.padding == [0; 3] && geometry.window_counts == geometry.image_dims;
    let lhs_source = if kernel_size == 1 && keeps_pixel_grid {
        LhsSource::Pointwise
    } else if input_channels < MIN_INDIRECT_CHANNELS {
        LhsSource::Im2col
    } else {
        LhsSource::Indirect
    };

    let entries_per_row = if lhs_source == LhsSource::Im2col { k.max(1) } else { kernel_size };
    let max_rows = (LHS_ENTRIES_PER_TASK / entries_per_row).clamp(MIN_ROWS_PER_TASK, MAX_ROWS_PER_TASK);
    let min_row_chunk_size = get_even_chunk_size(position_count, max_rows.min(64), TILE_ROWS);
    let row_chunk_size = tasks.choose_chunk_size(position_count, max_rows, TILE_ROWS, 1).max(min_row_chunk_size);
    let row_chunk_count = position_count.div_ceil(row_chunk_size);
    // Each column chunk reads the windows again, so a chunk must be wide enough to amortize that.
    let (max_columns, column_alignment) = match lhs_source {
        _ if group_count > 1 => (256, output_channels),
        LhsSource::Im2col => (512, 128),
        _ => (k_blocks.block_width(), TASK_COLUMN_ALIGNMENT),
    };
    let column_chunk_size =
        tasks.choose_chunk_size(total_output_channels, max_columns, column_alignment, row_chunk_count);
    let column_chunk_count = total_output_channels.div_ceil(column_chunk_size);
    let patches_len =
        if lhs_source == LhsSource::Im2col { row_chunk_size as u64 * k as u64 + PATCH_PADDING as u64 } else { 0 };
    let indirection_len =
        if lhs_source == LhsSource::Indirect { reader.get_indirection_len(row_chunk_size) } else { 0 };
    let scratch_size = scratch_size_of::<f32>(patches_len) + scratch_size_of::<IndirectionEntry>(indirection_len);
    let output = SharedSlice::new(bytemuck::cast_slice_mut(output));
    epilogue.run_tasks(
        tasks,
        row_chunk_count * column_chunk_count,
        scratch_size,
        &|task_index, mut scratch, epilogue| {
            let task_rows = get_chunk(task_index / column_chunk_count, row_chunk_size, position_count);
            let columns = get_chunk(task_index % column_chunk_count, column_chunk_size, total_output_channels);
            let patches = scratch.take::<f32>(patches_len as usize);
            let indirection = scratch.take_filled(indirection_len as usize, [std::ptr::null(); TILE_ROWS]);
            for_each_flagged_range(task_rows, pixel_flags, &mut |rows| {
                let row_count = rows.len();
                if lhs_source == LhsSource::Indirect {
                    reader.fill_indirection(rows.clone(), indirection);
                }
                for group in columns.start / output_channels..columns.end.div_ceil(output_channels) {
                    let first_channel = group * input_channels;
                    let group_start = group * output_channels;
                    let first_column = columns.start.max(group_start);
                    let group_columns = first_column - group_start..output_channels.min(columns.end - group_start);
                    let group_rhs = &packed[group * packing::get_packed_len(k, output_channels) as usize..];
                    let region = OutputRegion::new(output, total_output_channels, rows.start, first_column);
                    let contiguous_lhs = match lhs_source {
                        LhsSource::Pointwise => {
                            let data = &image[rows.start * total_input_channels + first_channel..];
                            Some(LhsRows { data, stride: total_input_channels, row_count, k })
                        }
                        LhsSource::Im2col => {
                            reader.copy_patches(rows.clone(), first_channel..first_channel + input_channels, patches);
                            Some(LhsRows { data: patches, stride: k, row_count, k })
                        }
                        LhsSource::Indirect => None,
                    };
                    let indirect_lhs = IndirectLhs {
                        indirection,
                        tile_stride: kernel_size,
                        row_count,
                        segment_count: kernel_size,
                        segment_offset: first_channel,
                        segment_len: input_channels,
                    };
                    // SAFETY: the regions of different tasks are disjoint, and `fill_indirection` checked the pixels.
                    k_blocks.for_each_block(
                        group_rhs,
                        group_columns,
                        region,
                        epilogue,
                        |k_range, rhs, region, epilogue| unsafe {
                            match contiguous_lhs {
                                Some(lhs) => gemm::multiply(lhs.slice_k(k_range), rhs, region, epilogue),
                                None => gemm::multiply_indirect(indirect_lhs.slice_k(k_range), rhs, region, epilogue),
                            }
                        },
                    );
                }
                // SAFETY: the regions of different tasks are disjoint.
                unsafe { epilogue.apply_interpreted(output, rows, columns.clone()) };
            });
        },
    )
}

/// Calls `visit` with each maximal subrange of `rows` whose flags are nonzero, or with `rows` if there are no flags.
fn for_each_flagged_range(rows: Range<usize>, flags: Option<&[u8]>, visit: &mut dyn FnMut(Range<usize>)) {
    let Some(flags) = flags else { return visit(rows) };
    let mut start = rows.start;
    for equal_flags in flags[rows].chunk_by(u8::eq) {
        if equal_flags[0] != 0 {
            visit(start..start + equal_flags.len());
        }
        start += equal_flags.len();
    }
}
