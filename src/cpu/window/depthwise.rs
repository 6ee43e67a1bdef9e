//! Depthwise convolution, vectorized across channels.
//!
//! A register tile has four adjacent outputs of one row. A segment is the part of the kernel that one step of the
//! microkernel applies: a whole kernel row for the common sizes, whose input pixels the outputs share, and otherwise one
//! element. For each segment, a table holds the addresses of the input pixels along a row.
#![allow(unsafe_code)]

use wide::f32x4;

use super::filter::Filter;
use super::row_tasks::RowTasks;
use crate::Result;
use crate::cpu::codegen::unroll;
use crate::cpu::context::KernelContext;
use crate::cpu::epilogue::InlineStage;
use crate::cpu::matmul::gemm::{TILE_ROWS, Tile};
use crate::cpu::scratch::scratch_size_of;
use crate::cpu::shared_slice::SharedSlice;
use crate::graph::plan::Geometry;
use crate::tensor::simd::{F32x4Ext, OpaqueZero, create_array};

/// Limits both the results that a task computes and the pixels that it looks up.
const MAX_ELEMENTS_PER_TASK: usize = 16 * 1024;
/// The number of channels in a register tile.
const TILE_CHANNELS: usize = 8;

pub fn get_packed_len(filter: Filter<'_>) -> u64 {
    filter.kernel_size as u64 * filter.output_channels.next_multiple_of(TILE_CHANNELS) as u64
}

/// Returns the first channel of a tile. The last tile overlaps the previous one, and recomputes the same results.
#[inline(always)]
fn get_first_channel(tile_index: usize, channel_count: usize) -> usize {
    (tile_index * TILE_CHANNELS).min(channel_count.saturating_sub(TILE_CHANNELS))
}

/// Packs the weights as `[tile of channels, kernel_index, channel]`.
pub fn pack_filter(filter: Filter<'_>, packed: &mut [f32]) {
    let channel_count = filter.output_channels;
    for kernel_index in 0..filter.kernel_size {
        let matrix = filter.get_matrix(kernel_index);
        for tile_index in 0..channel_count.div_ceil(TILE_CHANNELS) {
            let weights = &mut packed[(tile_index * filter.kernel_size + kernel_index) * TILE_CHANNELS..];
            for (weight, channel) in
                weights[..TILE_CHANNELS].iter_mut().zip(get_first_channel(tile_index, channel_count)..channel_count)
            {
                *weight = matrix.data[matrix.get_index(0, channel)];
            }
        }
    }
}

/// Consecutive outputs of one row.
struct OutputRow<'a> {
    /// For each segment, `table_width` addresses, at which `channel_count` floats are readable.
    table: &'a [*const f32],
    table_width: usize,
    kernel_size: usize,
    weights: &'a [f32],
    channel_count: usize,
    /// The index of the first output pixel.
    first_position: usize,
    inline_stage: &'a InlineStage<'a>,
}

/// Computes the results of an [`OutputRow`]. It is unsafe because it reads the addresses in the table.
type RowKernel = unsafe fn(&OutputRow<'_>, &mut [f32]);

/// Returns the kernel, the number of elements in its segments, and the distance in the table between adjacent outputs.
fn select_kernel(geometry: &Geometry, channel_count: usize) -> (RowKernel, usize, usize) {
    match (geometry.kernel[2], geometry.strides[2], geometry.dilations[2]) {
        _ if channel_count < TILE_CHANNELS => (convolve_narrow_row, 1, 1),
        (3, 1, 1) => (convolve_row::<3, 1>, 3, 1),
        (3, 2, 1) => (convolve_row::<3, 2>, 3, 2),
        (5, 1, 1) => (convolve_row::<5, 1>, 5, 1),
        (7, 1, 1) => (convolve_row::<7, 1>, 7, 1),
        _ => (convolve_row::<1, 1>, 1, 1),
    }
}

pub fn run(context: KernelContext<'_>, geometry: &Geometry, weights: &[f32]) -> Result<()> {
    let image = context.input::<f32>(0);
    let channel_count = context.output_width();
    let position_count = context.output_row_count();
    let KernelContext { output, epilogue, tasks, staging, .. } = context;
    let Geometry { image_dims, window_counts, kernel, .. } = *geometry;
    let (convolve, segment_len, table_stride) = select_kernel(geometry, channel_count);
    let segments_per_row = kernel[2] / segment_len;
    let kernel_size = geometry.kernel_volume();
    let segment_count = kernel_size / segment_len;
    let pixels_per_task = MAX_ELEMENTS_PER_TASK / channel_count.max(segment_count);
    let row_tasks = RowTasks::new(position_count, window_counts[2], pixels_per_task, TILE_ROWS);
    let table_width = (row_tasks.task_width - 1) * table_stride + segment_len;
    let table_len = segment_count * table_width;
    let zero_pixel = staging.reserve_slice::<f32>(channel_count as u64)?;
    zero_pixel.fill(0.0);
    let zero_pixel = &*zero_pixel;
    let output = SharedSlice::new(bytemuck::cast_slice_mut::<u8, f32>(output));
    let scratch_size = scratch_size_of::<*const f32>(table_len as u64);
    epilogue.run_tasks(tasks, row_tasks.task_count(), scratch_size, &|task_index, mut scratch, epilogue| {
        let [rows, columns, positions] = row_tasks.get_task(task_index);
        // SAFETY: the positions of different tasks are disjoint.
        let results = unsafe { output.slice_mut(positions.start * channel_count..positions.end * channel_count) };
        let table = scratch.take_filled(table_len, zero_pixel.as_ptr());
        for (row, results) in rows.zip(results.chunks_mut(columns.len() * channel_count)) {
            let plane = row / window_counts[1];
            let mut segments = table.chunks_mut(table_width);
            for kernel_z in 0..kernel[0] {
                let z = geometry.get_image_index(0, plane % window_counts[0], kernel_z);
                let input_plane = z.map(|z| plane / window_counts[0] * image_dims[0] + z);
                for kernel_y in 0..kernel[1] {
                    let y = geometry.get_image_index(1, row % window_counts[1], kernel_y);
                    let row_len = image_dims[2] * channel_count;
                    let get_row =
                        |(plane, y): (usize, usize)| &image[(plane * image_dims[1] + y) * row_len..][..row_len];
                    let input_row = input_plane.zip(y).map_or(&[][..], get_row);
                    for (kernel_x, addresses) in (0..segments_per_row).zip(&mut segments) {
                        let first_x = columns.start as i64 * geometry.strides[2] as i64
                            + kernel_x as i64 * geometry.dilations[2] as i64
                            - geometry.padding[2] as i64;
                        fill_addresses(addresses, input_row, first_x, geometry.strides[2] / table_stride, zero_pixel);
                    }
                }
            }
            let first_position = row * window_counts[2] + columns.start;
            let inline_stage = &epilogue.inline_stage;
            let row =
                OutputRow { table, table_width, kernel_size, weights, channel_count, first_position, inline_stage };
            // SAFETY: each address in the table is that of a pixel of `image`, or of `zero_pixel`.
            unsafe { convolve(&row, results) };
        }
        epilogue.apply_interpreted_to_rows(results, positions.start);
    })
}

/// Writes the addresses of the pixels `first_x + index * step` of `row`, or of `zero_pixel` for those outside it.
#[inline(never)]
fn fill_addresses(addresses: &mut [*const f32], row: &[f32], first_x: i64, step: usize, zero_pixel: &[f32]) {
    let width = (row.len() / zero_pixel.len()) as u64;
    let mut x = first_x;
    for address in addresses {
        let pixel = row.as_ptr().wrapping_add((x as usize).wrapping_mul(zero_pixel.len()));
        *address = if (x as u64) < width { pixel } else { zero_pixel.as_ptr() };
        x += step as i64;
    }
}

/// The kernel for segments of `LEN` elements, and outputs that are `STRIDE` addresses apart in the table.
#[inline(never)]
unsafe fn convolve_row<const LEN: usize, const STRIDE: usize>(row: &OutputRow<'_>, results: &mut [f32]) {
    let OutputRow { table, table_width, weights, channel_count, first_position, inline_stage, .. } = *row;
    let output_count = results.len() / channel_count;
    let kernel_size = row.kernel_size;
    let channel_tile_count = channel_count.div_ceil(TILE_CHANNELS);
    assert!(channel_count >= TILE_CHANNELS && weights.len() == channel_tile_count * kernel_size * TILE_CHANNELS);
    assert!((output_count.next_multiple_of(TILE_ROWS) - 1) * STRIDE + LEN <= table_width);
    inline_stage.check_bounds(first_position + output_count, channel_count);
    let zero = OpaqueZero::new();
    for first_output in (0..output_count).step_by(TILE_ROWS) {
        let mut weights = weights.as_ptr();
        for channel in (0..channel_tile_count).map(|tile_index| get_first_channel(tile_index, channel_count)) {
            // SAFETY: the assertions above checked the lengths, and the caller guarantees the addresses.
            unsafe {
                let addresses = table.as_ptr().add(first_output * STRIDE);
                let mut tile = compute_tile::<LEN, STRIDE>(addresses, table_width, channel, weights, kernel_size, zero);
                weights = weights.add(kernel_size * TILE_CHANNELS);
                let start = results.as_mut_ptr().add(first_output * channel_count + channel);
                let position = first_position + first_output;
                if first_output + TILE_ROWS <= output_count {
                    inline_stage.apply_to_tile(&mut tile, position, channel);
                    for (index, sums) in tile.into_iter().enumerate() {
                        start.add(index * channel_count).cast::<[f32x4; 2]>().write_unaligned(sums);
                    }
                } else {
                    let rows: [_; TILE_ROWS - 1] = create_array(|index| tile[index]);
                    store_rows(&rows[..output_count - first_output], start, [position, channel], row);
                }
            }
        }
    }
}

/// Stores the `sums` of a partial tile from `start` on, which is the result at `position` and `channel`.
///
/// # Safety
/// Those results must be writable, and inside the bounds of the inline stage.
#[inline(never)]
unsafe fn store_rows(sums: &[[f32x4; 2]], start: *mut f32, [position, channel]: [usize; 2], row: &OutputRow<'_>) {
    for (index, &sums) in sums.iter().enumerate() {
        let mut tile = [sums];
        // SAFETY: guaranteed by the caller.
        unsafe {
            row.inline_stage.apply_to_tile(&mut tile, position + index, channel);
            start.add(index * row.channel_count).cast::<[f32x4; 2]>().write_unaligned(tile[0]);
        }
    }
}

/// The microkernel. As in the GEMM's, a test for the exit after each step keeps V8 from spilling vectors.
///
/// # Safety
/// `weights` must hold `kernel_size` elements, at least 1, and `addresses` the pixels of the tile for each of them. The
/// tile's channels from `channel` on must be readable at each address.
#[inline(always)]
unsafe fn compute_tile<const LEN: usize, const STRIDE: usize>(
    mut addresses: *const *const f32,
    table_width: usize,
    channel: usize,
    mut weights: *const f32,
    mut kernel_size: usize,
    zero: OpaqueZero,
) -> Tile<TILE_ROWS> {
    let mut tile = [[f32x4::ZERO; 2]; TILE_ROWS];
    loop {
        addresses = zero.hide_pointer(addresses);
        weights = zero.hide_pointer(weights);
        unroll!(element in [0, 1, 2, 3, 4, 5, 6] {
            if element < LEN {
                // SAFETY: guaranteed by the caller.
                unsafe {
                    let weights = weights.add(element * TILE_CHANNELS).cast::<[f32x4; 2]>().read_unaligned();
                    for (output, sums) in tile.iter_mut().enumerate() {
                        let pixel = (*addresses.add(output * STRIDE + element)).add(channel);
                        sums[0] = f32x4::load_unchecked(pixel).madd(weights[0], sums[0]);
                        // Later steps reuse the low half in a register. There are too few to keep both halves.
                        sums[1] = f32x4::load_volatile(pixel.add(4)).madd(weights[1], sums[1]);
                    }
                }
                if kernel_size == element + 1 {
                    return tile;
                }
            }
        });
        kernel_size -= LEN;
        addresses = addresses.wrapping_add(table_width);
        weights = weights.wrapping_add(LEN * TILE_CHANNELS);
    }
}

/// The kernel for fewer channels than a tile has. Its segments have one element.
unsafe fn convolve_narrow_row(row: &OutputRow<'_>, results: &mut [f32]) {
    for (output, results) in results.chunks_mut(row.channel_count).enumerate() {
        for (channel, result) in results.iter_mut().enumerate() {
            let terms = row.table.chunks(row.table_width).zip(row.weights.chunks(TILE_CHANNELS));
            // SAFETY: the caller guarantees the addresses.
            let sum =
                terms.map(|(addresses, weights)| unsafe { *addresses[output].add(channel) } * weights[channel]).sum();
            *result = row.inline_stage.apply_to_scalar(sum, row.first_position + output, channel);
        }
    }
}
