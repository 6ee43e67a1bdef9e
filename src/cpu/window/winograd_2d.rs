//! 3×3 convolution by Winograd's F(4×4, 3×3): 36 multiplications give 16 outputs, where direct convolution needs 144.
//!
//! Each 6×6 input tile and each filter is transformed into 36 elements. These are 36 independent matmuls over the
//! channels, whose results are transformed back. The interpolation points are 0, ±1, ±2 and ∞, which costs about one
//! decimal digit: the error is near 1e-6 of the magnitude of the outputs.
//!
//! The filters are transformed in the cache during each run. That costs about as much as the matmuls of three
//! tiles, and the packed weights are no larger than the original ones instead of four times as large.
#![allow(unsafe_code)]

use std::ops::Range;

use wide::f32x4;

use super::filter::Filter;
use super::non_finite::PixelFlags;
use super::winograd_2d_transforms::{
    ELEMENT_COUNT, FILTER_ROW_COEFFICIENTS, FILTER_STRIDE, MATRIX_PADDING, MAX_K_BLOCK_SIZE, PACKED_CHANNEL_LEN,
    TASK_CHANNELS, TileResults, VECTORS_PER_TASK, transform_filters, transform_input_tile, transform_output_tile,
};
use crate::Result;
use crate::cpu::context::KernelContext;
use crate::cpu::epilogue::InlineStage;
use crate::cpu::matmul::gemm::{self, TILE_ROWS};
use crate::cpu::matmul::packing::{self, PANEL_WIDTH, StridedMatrix};
use crate::cpu::matmul::tile_width::TileWidth;
use crate::cpu::scratch::scratch_size_of;
use crate::cpu::shared_slice::SharedSlice;
use crate::cpu::tasks::{get_chunk, get_even_chunk_size};
use crate::graph::plan::Geometry;
use crate::graph::{MIN_TRANSFORMED_CHANNELS, SymInt, Window};
use crate::tensor::simd::{OpaqueZero, create_array};

/// More tiles in a task would amortize transforming the filters better, but would not fit the cache.
const MAX_TILES_PER_TASK: usize = 64;
/// Returns whether the saved multiplications outweigh the transforms.
pub fn is_profitable(window: &Window, input_channels: &SymInt, output_shape: &[SymInt]) -> bool {
    let is_dense_3x3 = window.kernel == [3, 3] && window.strides == [1, 1] && window.dilations == [1, 1];
    let has_enough_channels =
        |count: &SymInt| count.as_constant().is_some_and(|count| count >= MIN_TRANSFORMED_CHANNELS && count % 4 == 0);
    let has_enough_pixels = || {
        let is_long_enough = |size: &SymInt| size.as_constant().is_none_or(|size| size >= 3);
        output_shape[1..3].iter().all(is_long_enough)
            && (&output_shape[1] * &output_shape[2]).as_constant().is_none_or(|count| count >= 36)
    };
    is_dense_3x3 && has_enough_channels(input_channels) && has_enough_channels(&output_shape[3]) && has_enough_pixels()
}

pub fn get_packed_len(filter: Filter<'_>) -> u64 {
    packing::get_packed_len(9 * filter.input_channels, filter.output_channels)
}

/// Packs the weights as `[panel, input_channel, kernel_index, output channel in the panel]`.
pub fn pack_filter(filter: Filter<'_>, packed: &mut [f32]) {
    let Filter { input_channels, output_channels, .. } = filter;
    let first = filter.get_matrix(0);
    // This is the layout of ONNX and PyTorch, in which one vectorized transpose packs all weights.
    if first.row_stride == 9 && (0..9).all(|index| filter.get_matrix(index).offset == first.offset + index as isize) {
        let k = 9 * input_channels;
        return packing::pack_rhs(StridedMatrix { row_stride: 1, ..first }, 0..k, output_channels, k, packed);
    }
    packed.fill(0.0);
    for kernel_index in 0..9 {
        let matrix = filter.get_matrix(kernel_index);
        for input_channel in 0..input_channels {
            for output_channel in 0..output_channels {
                let index =
                    packing::get_packed_index(9 * input_channels, 9 * input_channel + kernel_index, output_channel);
                packed[index] = matrix.data[matrix.get_index(input_channel, output_channel)];
            }
        }
    }
}

/// Returns the weights at `kernel_index` in `packed`, for the panel that starts at `output_channel`.
pub fn get_panel_weights<'a>(
    filter: Filter<'_>,
    packed: &'a [f32],
    kernel_index: usize,
    output_channel: usize,
) -> StridedMatrix<'a> {
    let offset = packing::get_packed_index(9 * filter.input_channels, kernel_index, output_channel) as isize;
    StridedMatrix { data: packed, offset, row_stride: PACKED_CHANNEL_LEN as isize, column_stride: 1 }
}

/// The sizes of one call. The transformed inputs of a chunk of tiles have the layout `[k block, element, tile, channel]`.
struct Layout<'a> {
    geometry: &'a Geometry,
    input_channels: usize,
    output_channels: usize,
    k_block_size: usize,
    /// The floats between the transformed inputs of consecutive elements.
    matrix_stride: usize,
}

impl Layout<'_> {
    fn k_block_count(&self) -> usize {
        self.input_channels.div_ceil(self.k_block_size)
    }

    /// Returns the batch index, the top row and the left column of a tile.
    #[inline(always)]
    fn locate_tile(&self, tile: usize) -> [usize; 3] {
        let [_, tiles_y, tiles_x] = self.geometry.window_counts.map(|size| size.div_ceil(4));
        [tile / tiles_x / tiles_y, tile / tiles_x % tiles_y * 4, tile % tiles_x * 4]
    }

    /// Returns the pixels of `image` under `tile`, or `zero_pixel` in the padding.
    fn get_pixels(&self, image: &[f32], zero_pixel: &[f32], tile: usize) -> [*const f32; ELEMENT_COUNT] {
        let [_, height, width] = self.geometry.image_dims;
        let [batch, top, left] = self.locate_tile(tile);
        let columns: [_; 6] = create_array(|x| self.geometry.get_image_index(2, left, x));
        let mut pixels = [zero_pixel[..self.input_channels].as_ptr(); ELEMENT_COUNT];
        for (y, pixels) in pixels.as_chunks_mut::<6>().0.iter_mut().enumerate() {
            let Some(y) = self.geometry.get_image_index(1, top, y) else { continue };
            let row = &image[(batch * height + y) * width * self.input_channels..][..width * self.input_channels];
            for (pixel, x) in pixels.iter_mut().zip(columns) {
                *pixel = x.map_or(*pixel, |x| row.as_ptr().wrapping_add(x * self.input_channels));
            }
        }
        pixels
    }

    /// Multiplies the transformed `inputs` of `tile_count` tiles with the filters of the output `channels`, `PANELS`
    /// panels at a time. `sums` has room for whole register tiles.
    #[inline(never)]
    fn multiply<const PANELS: usize>(
        &self,
        [inputs, weights]: [&[f32]; 2],
        tile_count: usize,
        channels: Range<usize>,
        filters: &mut [f32],
        sums: &mut [TileResults<ELEMENT_COUNT>],
    ) {
        for first_channel in channels.clone().step_by(PANELS * PANEL_WIDTH) {
            for k_block in 0..self.k_block_count() {
                let k_range = get_chunk(k_block, self.k_block_size, self.input_channels);
                let k = k_range.len();
                for (y, coefficients) in FILTER_ROW_COEFFICIENTS.iter().enumerate() {
                    for panel in 0..PANELS {
                        // If the last panel is missing, its unused results come from the previous one.
                        let channel =
                            (first_channel + panel * PANEL_WIDTH).min((channels.end - 1) / PANEL_WIDTH * PANEL_WIDTH);
                        let offset = 9 * (channel * self.input_channels + k_range.start * PANEL_WIDTH);
                        transform_filters(
                            &weights[offset..][..k * PACKED_CHANNEL_LEN],
                            coefficients,
                            &mut filters[panel * 6 * FILTER_STRIDE..],
                        );
                    }
                    let inputs = &inputs[(k_block * ELEMENT_COUNT + y * 6) * self.matrix_stride..];
                    let first_vector = (y * 6 * TASK_CHANNELS + first_channel - channels.start) / 4;
                    self.multiply_element_row::<PANELS>(
                        [inputs, filters],
                        [tile_count, k],
                        sums,
                        first_vector,
                        k_block > 0,
                    );
                }
            }
        }
    }

    /// Multiplies the `inputs` and `filters` of six elements. The results start at `first_vector` of each of `sums`.
    #[inline(never)]
    fn multiply_element_row<const PANELS: usize>(
        &self,
        [inputs, filters]: [&[f32]; 2],
        [tile_count, k]: [usize; 2],
        sums: &mut [TileResults<ELEMENT_COUNT>],
        first_vector: usize,
        accumulates: bool,
    ) {
        let Layout { k_block_size, matrix_stride, .. } = *self;
        assert!(5 * matrix_stride + (tile_count - 1) * k_block_size + k <= inputs.len());
        assert!(k <= MAX_K_BLOCK_SIZE && PANELS * 6 * FILTER_STRIDE <= filters.len());
        assert!(tile_count.next_multiple_of(TILE_ROWS) <= sums.len());
        assert!(first_vector + 5 * VECTORS_PER_TASK + 2 * PANELS <= ELEMENT_COUNT * VECTORS_PER_TASK);
        let zero = OpaqueZero::new();
        for x in 0..6 {
            for first_tile in (0..tile_count).step_by(TILE_ROWS) {
                // SAFETY: the assertions above checked the lengths.
                unsafe {
                    let get_row =
                        |row: usize| x * matrix_stride + (first_tile + row).min(tile_count - 1) * k_block_size;
                    let rows = create_array(|row| inputs.as_ptr().add(get_row(row)));
                    let mut tiles = [[[f32x4::ZERO; 2]; TILE_ROWS]; PANELS];
                    let panels = filters.as_ptr().add(x * FILTER_STRIDE);
                    gemm::accumulate_tiles(&mut tiles, rows, panels, 6 * FILTER_STRIDE, k, zero);
                    let start =
                        sums.as_mut_ptr().add(first_tile).cast::<f32x4>().add(first_vector + x * VECTORS_PER_TASK);
                    let start = zero.hide_pointer(start).cast_mut();
                    let locate = |index: usize| {
                        let [panel, row, half] = [index / 2 / TILE_ROWS, index / 2 % TILE_ROWS, index % 2];
                        start.add(row * ELEMENT_COUNT * VECTORS_PER_TASK + 2 * panel + half)
                    };
                    let vectors = tiles.as_flattened_mut().as_flattened_mut();
                    if accumulates {
                        vectors.iter_mut().enumerate().for_each(|(index, vector)| *vector += *locate(index));
                    }
                    vectors.iter().enumerate().for_each(|(index, vector)| *locate(index) = *vector);
                }
            }
        }
    }

    /// Applies `inline_stage` to the `results` of `tile`, and stores their `channels`.
    ///
    /// # Safety
    /// The caller must have exclusive access to those channels of the tile's pixels.
    #[inline(never)]
    unsafe fn store_tile(
        &self,
        results: &TileResults<16>,
        tile: usize,
        channels: Range<usize>,
        output: SharedSlice<'_, f32>,
        inline_stage: &InlineStage<'_>,
    ) {
        for (y, pixels) in self.list_output_rows(tile).enumerate() {
            inline_stage.check_bounds(pixels.end, channels.end);
            for (results, pixel) in results[4 * y..].iter().zip(pixels) {
                let start = pixel * self.output_channels + channels.start;
                let target = output.get_pointer(start..start + channels.len());
                // SAFETY: the bounds were checked above, and the caller has exclusive access.
                unsafe {
                    inline_stage.apply_to_row(results.as_ptr().cast(), target, [pixel, channels.start, channels.len()])
                };
            }
        }
    }

    /// Lists the output pixels in each row of `tile`.
    #[inline(always)]
    fn list_output_rows(&self, tile: usize) -> impl Iterator<Item = Range<usize>> {
        let [_, height, width] = self.geometry.window_counts;
        let [batch, top, left] = self.locate_tile(tile);
        (top..height.min(top + 4)).map(move |y| {
            let row_start = (batch * height + y) * width;
            row_start + left..row_start + width.min(left + 4)
        })
    }
}

/// Sets `pixel_flags` for every tile with a non-finite output.
pub fn run(
    context: &mut KernelContext<'_>,
    geometry: &Geometry,
    weights: &[f32],
    pixel_flags: PixelFlags<'_>,
) -> Result<()> {
    let image = context.input::<f32>(0);
    let input_channels = context.input_width(0);
    let output_channels = context.output_width();
    let KernelContext { call, output, epilogue, tasks, staging, .. } = context;
    let [_, height, width] = geometry.window_counts;
    let tile_count = call.outputs[0].shape[0] * height.div_ceil(4) * width.div_ceil(4);
    let chunk_size = get_even_chunk_size(tile_count, MAX_TILES_PER_TASK, TILE_ROWS);
    let k_block_size = get_even_chunk_size(input_channels, MAX_K_BLOCK_SIZE, 4);
    let matrix_stride = chunk_size * k_block_size + MATRIX_PADDING;
    let layout = Layout { geometry, input_channels, output_channels, k_block_size, matrix_stride };
    let chunk_len = layout.k_block_count() as u64 * (ELEMENT_COUNT * matrix_stride) as u64;
    let tasks_per_chunk = output_channels.div_ceil(TASK_CHANNELS);
    // A pass has enough tasks to balance the threads.
    let chunks_per_pass =
        (4 * tasks.thread_pool.thread_count - 3).div_ceil(tasks_per_chunk).min(tile_count.div_ceil(chunk_size));

    let staging_lens = [chunks_per_pass as u64 * chunk_len, input_channels as u64];
    let mut staging = staging.reserve(staging_lens.into_iter().map(scratch_size_of::<f32>).sum())?;
    let [transformed_inputs, zero_pixel] = staging_lens.map(|len| staging.take::<f32>(len as usize));
    let chunk_len = chunk_len as usize;
    zero_pixel.fill(0.0);
    let zero_pixel = &*zero_pixel;
    let output_elements: &mut [f32] = bytemuck::cast_slice_mut(output);
    let output = SharedSlice::new(output_elements);
    for first_tile in (0..tile_count).step_by(chunks_per_pass * chunk_size) {
        let pass_size = (chunks_per_pass * chunk_size).min(tile_count - first_tile);

        let matrices = SharedSlice::new(transformed_inputs);
        tasks.run(pass_size.div_ceil(TILE_ROWS), 0, &|task_index, _| {
            for tile in get_chunk(task_index, TILE_ROWS, pass_size) {
                let pixels = layout.get_pixels(image, zero_pixel, first_tile + tile);
                for k_block in 0..layout.k_block_count() {
                    let channels = get_chunk(k_block, k_block_size, input_channels);
                    let start = tile / chunk_size * chunk_len
                        + k_block * ELEMENT_COUNT * matrix_stride
                        + tile % chunk_size * k_block_size;
                    let rows =
                        matrices.get_pointer(start..start + (ELEMENT_COUNT - 1) * matrix_stride + channels.len());
                    // SAFETY: each pixel has every channel, and a task writes only the rows of its tiles.
                    unsafe { transform_input_tile(&pixels, channels, rows, matrix_stride) };
                }
            }
        })?;

        let inputs = &*transformed_inputs;
        let scratch_size = scratch_size_of::<f32>(2 * 6 * FILTER_STRIDE as u64)
            + scratch_size_of::<TileResults<ELEMENT_COUNT>>(chunk_size as u64);
        let task_count = pass_size.div_ceil(chunk_size) * tasks_per_chunk;
        epilogue.run_tasks(tasks, task_count, scratch_size, &|task_index, mut scratch, epilogue| {
            let chunk = task_index / tasks_per_chunk;
            let tiles = get_chunk(chunk, chunk_size, pass_size);
            let channels = get_chunk(task_index % tasks_per_chunk, TASK_CHANNELS, output_channels);
            let filters = scratch.take::<f32>(2 * 6 * FILTER_STRIDE);
            let sums = scratch.take::<TileResults<ELEMENT_COUNT>>(chunk_size);
            let multiply = match TileWidth::detect() {
                TileWidth::OnePanel => Layout::multiply::<1>,
                TileWidth::TwoPanels => Layout::multiply::<2>,
            };
            multiply(&layout, [&inputs[chunk * chunk_len..], weights], tiles.len(), channels.clone(), filters, sums);
            let mut results = [[f32x4::ZERO; VECTORS_PER_TASK]; 16];
            for (tile, sums) in (first_tile + tiles.start..).zip(&sums[..tiles.len()]) {
                if !transform_output_tile(sums, channels.len() / 4, &mut results) {
                    layout.list_output_rows(tile).flatten().for_each(|pixel| pixel_flags.set(pixel));
                }
                // SAFETY: no other task has these channels of this tile.
                unsafe { layout.store_tile(&results, tile, channels.clone(), output, &epilogue.inline_stage) };
            }
        })?;
    }
    if !epilogue.has_interpreted_stage() {
        return Ok(());
    }
    // The interpreter is efficient only for longer rows than a task has.
    tasks.run_rows(
        output_elements,
        output_channels,
        epilogue.scratch_size(),
        &|first_row, rows: &mut [f32], mut scratch| {
            epilogue.create_runner(&mut scratch).apply_interpreted_to_rows(rows, first_row);
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_tile_widths_give_the_same_sums() {
        let mut random = fastrand::Rng::with_seed(1);
        let window = Window { kernel: vec![3, 3], strides: vec![1, 1], dilations: vec![1, 1] };
        let geometry = &Geometry::new(&window, &[1, 4, 28], &[1, 4, 28], &[1, 1]);
        let layout = Layout { geometry, input_channels: 20, output_channels: 20, k_block_size: 12, matrix_stride: 96 };
        let [inputs, weights] =
            [2 * ELEMENT_COUNT * 96, 9 * 20 * 24].map(|len| (0..len).map(|_| random.f32()).collect::<Vec<_>>());
        for channels in [0..16, 16..20] {
            let results = [Layout::multiply::<1>, Layout::multiply::<2>].map(|multiply| {
                let mut sums = [[[f32x4::ZERO; VECTORS_PER_TASK]; ELEMENT_COUNT]; 8];
                multiply(&layout, [&inputs, &weights], 7, channels.clone(), &mut [0.0; 12 * FILTER_STRIDE], &mut sums);
                sums[..7].as_flattened().iter().flat_map(|row| row[..channels.len() / 4].to_vec()).collect::<Vec<_>>()
            });
            assert!(results[0].iter().all(|&sum| sum != f32x4::ZERO));
            assert_eq!(results[0], results[1]);
        }
    }
}
