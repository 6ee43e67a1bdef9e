//! 1-D convolution by Winograd's F(4, r): `r + 3` multiplications give four outputs of a kernel of size `r`.
//!
//! A kernel of size 5 or less is one segment. A longer kernel is split into segments of size 4. A tile also has four
//! outputs, so the input of a later segment is a later tile, which is already transformed. A dilation of `d`
//! interleaves `d` independent sequences. The error is at most about 3e-6 of the magnitude of the outputs.
//!
//! The const parameter `N` is the number of transformed elements in a tile: `r + 3`.
#![allow(unsafe_code)]

use wide::f32x4;

use super::filter::Filter;
use super::non_finite::{NonFiniteDetector, PixelFlags};
use crate::Result;
use crate::cpu::context::KernelContext;
use crate::cpu::epilogue::EpilogueRunner;
use crate::cpu::matmul::gemm::{self, IndirectLhs, IndirectionEntry, OutputRegion, TILE_ROWS};
use crate::cpu::matmul::packing::{self, PANEL_WIDTH, PackedRhs};
use crate::cpu::scratch::{ScratchBuffer, scratch_size_of};
use crate::cpu::shared_slice::SharedSlice;
use crate::cpu::tasks::{get_chunk, get_even_chunk_size};
use crate::cpu::vector_ops::add_scaled;
use crate::graph::plan::Geometry;
use crate::graph::{MIN_TRANSFORMED_CHANNELS, SymInt, Window};
use crate::tensor::simd::{F32x4Ext, OpaqueZero, create_array};

const OUTPUTS_PER_TILE: usize = 4;
const MAX_TILES_PER_TASK: usize = 64;
/// The floats between consecutive matrices. Without them, the same element of each matrix maps to one cache set.
const MATRIX_PADDING: usize = 16;
/// A transform of `N` elements evaluates at the first `N - 1` of these, and at infinity.
const INTERPOLATION_POINTS: [f32; 7] = [0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5];

/// Returns whether the saved multiplications outweigh the transforms and the up to twice as large weights.
pub fn is_profitable(window: &Window, input_channels: &SymInt, output_shape: &[SymInt]) -> bool {
    let is_supported =
        matches!((&window.kernel[..], &window.strides[..], &window.dilations[..]), ([3..=64], [1], [..=32]));
    let has_enough_channels = |count: &SymInt| {
        count.as_constant().is_some_and(|count| count >= 2 * MIN_TRANSFORMED_CHANNELS && count % 4 == 0)
    };
    let is_long_enough =
        || output_shape[1].as_constant().is_none_or(|length| length >= 32.max(16 * window.dilations[0] as i64));
    is_supported && has_enough_channels(input_channels) && has_enough_channels(&output_shape[2]) && is_long_enough()
}

fn get_segment_size(kernel_size: usize) -> usize {
    if kernel_size <= 5 { kernel_size } else { OUTPUTS_PER_TILE }
}

/// Returns the coefficients, lowest power first, of the monic polynomial whose roots are the first `point_count`
/// interpolation points except the one at `skipped_index`.
const fn expand_polynomial(point_count: usize, skipped_index: usize) -> [f32; 8] {
    let mut coefficients = [1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0];
    let mut index = 0;
    while index < point_count {
        let mut power = if index == skipped_index { 0 } else { coefficients.len() };
        while power > 0 {
            power -= 1;
            let lower = if power > 0 { coefficients[power - 1] } else { 0.0 };
            coefficients[power] = lower - INTERPOLATION_POINTS[index] * coefficients[power];
        }
        index += 1;
    }
    coefficients
}

/// The input and output transform matrices. Every entry is exact in float32.
struct Transforms<const N: usize>;

impl<const N: usize> Transforms<N> {
    const INPUT: &[[f32; 8]; N] = &{
        let mut rows = [[0.0; 8]; N];
        let mut row = 0;
        while row < N {
            rows[row] = expand_polynomial(N - 1, row);
            row += 1;
        }
        rows
    };
    const OUTPUT: &[[f32; 8]; OUTPUTS_PER_TILE] = &{
        let mut rows = [[0.0; 8]; OUTPUTS_PER_TILE];
        let mut index = 0;
        while index < N - 1 {
            let x = INTERPOLATION_POINTS[index];
            rows[0][index] = 1.0;
            rows[1][index] = x;
            rows[2][index] = x * x;
            rows[3][index] = x * x * x;
            index += 1;
        }
        rows[OUTPUTS_PER_TILE - 1][N - 1] = 1.0;
        rows
    };
}

/// Repeats `$body` for each `$index` below `$count`, which is at most 8, with `$index` as a compile-time constant.
macro_rules! unroll {
    ($index:ident below $count:expr => $body:expr) => {
        unroll!($index below $count => $body; 0 1 2 3 4 5 6 7)
    };
    ($index:ident below $count:expr => $body:expr; $($value:literal)+) => {{$(
        let $index: usize = std::convert::identity($value);
        if $index < $count {
            $body;
        }
    )+}};
}

/// Returns the linear combination of `values`. After inlining, only the terms with nonzero `coefficients` remain.
#[inline(always)]
fn combine_linearly<const N: usize>(coefficients: &'static [f32; 8], values: &[f32x4; N], zero: OpaqueZero) -> f32x4 {
    let mut sum = f32x4::splat(-0.0);
    unroll!(index below N => sum = match coefficients[index] {
        0.0 => sum,
        1.0 => sum + values[index],
        -1.0 => sum - values[index],
        _ => values[index].madd(zero.splat(coefficients[index]), sum),
    });
    sum
}

/// Returns `N`, and the `k` of each matmul, which spans the input channels of every segment.
fn get_transformed_shape(filter: Filter<'_>) -> (usize, usize) {
    let segment_size = get_segment_size(filter.kernel_size);
    (segment_size + OUTPUTS_PER_TILE - 1, filter.kernel_size.div_ceil(segment_size) * filter.input_channels)
}

pub fn get_packed_len(filter: Filter<'_>) -> u64 {
    let (element_count, k) = get_transformed_shape(filter);
    (packing::get_packed_len(k, filter.output_channels) + MATRIX_PADDING as u64) * element_count as u64
}

/// Returns the divisor of the filter's polynomial at `x`, which is one of `points`.
fn get_denominator(points: &[f32], x: f32) -> f32 {
    points.iter().filter(|&&other| other != x).map(|other| x - other).product()
}

/// Inverts [`pack_filter`] for one pair of channels, up to rounding, into the weights of `kernel`.
pub fn unpack_kernel(
    filter: Filter<'_>,
    packed: &[f32],
    input_channel: usize,
    output_channel: usize,
    kernel: &mut [f32],
) {
    let (element_count, k) = get_transformed_shape(filter);
    let points = &INTERPOLATION_POINTS[..element_count - 1];
    let segment_size = get_segment_size(filter.kernel_size);
    for (segment, weights) in kernel.chunks_mut(segment_size).enumerate() {
        let index = packing::get_packed_index(k, segment * filter.input_channels + input_channel, output_channel);
        let get_element = |element: usize| packed[element * (packed.len() / element_count) + index];
        // The weights are the coefficients of a polynomial, whose values at 0, 1, -1, 2 and -2 are these.
        let values: [f32; 5] = create_array(|element| get_element(element) * get_denominator(points, points[element]));
        let first = values[0];
        let last = get_element(element_count - 1);
        let even_sum = (values[1] + values[2]) / 2.0;
        let odd_sum = (values[1] - values[2]) / 2.0;
        let coefficients = match segment_size {
            3 => [first, odd_sum, last, 0.0, 0.0],
            4 => [first, odd_sum - last, even_sum - first, last, 0.0],
            _ => {
                let cubic = ((values[3] - values[4]) / 4.0 - odd_sum) / 3.0;
                [first, odd_sum - cubic, even_sum - first - last, cubic, last]
            }
        };
        weights.copy_from_slice(&coefficients[..weights.len()]);
    }
}

/// Packs one `rhs` for each transformed element.
pub fn pack_filter(filter: Filter<'_>, packed: &mut [f32], staging: &mut ScratchBuffer) -> Result<()> {
    let Filter { kernel_size, input_channels, output_channels, .. } = filter;
    let (element_count, k) = get_transformed_shape(filter);
    let segment_size = get_segment_size(kernel_size);
    let matrix_stride = packed.len() / element_count;
    let points = &INTERPOLATION_POINTS[..element_count - 1];
    let get_coefficient = |element: usize, index_in_segment: usize| match points.get(element) {
        Some(&x) => x.powi(index_in_segment as i32) / get_denominator(points, x),
        None => f32::from(u8::from(index_in_segment == segment_size - 1)),
    };
    let panel = staging.reserve_slice::<f32>(packing::get_packed_len(input_channels, PANEL_WIDTH))?;
    packed.fill(0.0);
    for first_column in (0..output_channels).step_by(PANEL_WIDTH) {
        let column_count = PANEL_WIDTH.min(output_channels - first_column);
        for kernel_index in 0..kernel_size {
            let source = filter.get_matrix(kernel_index).offset_by(0, first_column);
            packing::pack_rhs(source, 0..input_channels, column_count, input_channels, panel);
            for (element, matrix) in packed.chunks_mut(matrix_stride).enumerate() {
                let target = &mut matrix[first_column * k + kernel_index / segment_size * panel.len()..][..panel.len()];
                add_scaled_panel(target, panel, get_coefficient(element, kernel_index % segment_size));
            }
        }
    }
    Ok(())
}

/// Short calls let V8 replace its baseline code.
#[inline(never)]
fn add_scaled_panel(target: &mut [f32], panel: &[f32], factor: f32) {
    add_scaled(target, panel, factor);
}

/// Sets `pixel_flags` for every tile with a non-finite output.
pub fn run(
    context: &mut KernelContext<'_>,
    geometry: &Geometry,
    weights: &[f32],
    pixel_flags: PixelFlags<'_>,
) -> Result<()> {
    match get_segment_size(geometry.kernel_volume()) {
        3 => convolve::<6>(context, geometry, weights, pixel_flags),
        4 => convolve::<7>(context, geometry, weights, pixel_flags),
        _ => convolve::<8>(context, geometry, weights, pixel_flags),
    }
}

fn convolve<const N: usize>(
    context: &mut KernelContext<'_>,
    geometry: &Geometry,
    weights: &[f32],
    pixel_flags: PixelFlags<'_>,
) -> Result<()> {
    let image = context.input::<f32>(0);
    let input_channels = context.input_width(0);
    let output_channels = context.output_width();
    let KernelContext { call, output, epilogue, tasks, staging, .. } = context;
    let output_len = geometry.window_counts[2];
    let dilation = geometry.dilations[2];
    let segment_count = geometry.kernel_volume().div_ceil(N + 1 - OUTPUTS_PER_TILE);
    // A tile group is one tile of each interleaved sequence. It covers consecutive positions.
    let positions_per_group = OUTPUTS_PER_TILE * dilation;
    let group_count = output_len.div_ceil(positions_per_group);
    let get_tile_start = |tile: usize| tile / dilation * positions_per_group + tile % dilation;
    let group_alignment = if dilation.is_multiple_of(TILE_ROWS) { 1 } else { TILE_ROWS };
    let groups_per_task = get_even_chunk_size(group_count, MAX_TILES_PER_TASK.div_ceil(dilation), group_alignment);
    let chunks_per_sequence = group_count.div_ceil(groups_per_task);
    let row_chunk_count = call.outputs[0].shape[0] * chunks_per_sequence;
    // Each column chunk transforms the input again, so the chunks are wide.
    let column_chunk_size = tasks.choose_chunk_size(output_channels, 512, 64, row_chunk_count).min(output_channels);
    let column_chunk_count = output_channels.div_ceil(column_chunk_size);

    let input_stride = (groups_per_task + segment_count - 1) * dilation * input_channels + MATRIX_PADDING;
    let output_stride = groups_per_task * dilation * column_chunk_size + MATRIX_PADDING;
    let indirection_len = (groups_per_task * dilation).div_ceil(TILE_ROWS) * segment_count;
    let scratch_size = scratch_size_of::<f32>(N as u64 * input_stride as u64)
        + scratch_size_of::<f32>(N as u64 * output_stride as u64)
        + scratch_size_of::<IndirectionEntry>(indirection_len as u64);
    let zero_pixel = staging.reserve_slice::<f32>(input_channels as u64)?;
    zero_pixel.fill(0.0);
    let zero_pixel = &*zero_pixel;
    let output = SharedSlice::new(bytemuck::cast_slice_mut(output));
    epilogue.run_tasks(
        tasks,
        row_chunk_count * column_chunk_count,
        scratch_size,
        &|task_index, mut scratch, epilogue| {
            let batch = task_index / column_chunk_count / chunks_per_sequence;
            let chunk_index = task_index / column_chunk_count % chunks_per_sequence;
            let positions = get_chunk(chunk_index, groups_per_task * positions_per_group, output_len);
            let columns = get_chunk(task_index % column_chunk_count, column_chunk_size, output_channels);
            let tile_count = get_chunk(chunk_index, groups_per_task, group_count).len() * dilation;

            let transformed_inputs = scratch.take::<f32>(N * input_stride);
            for tile in 0..tile_count + (segment_count - 1) * dilation {
                let get_pixel =
                    |element: usize| match geometry.get_image_index(2, positions.start + get_tile_start(tile), element)
                    {
                        Some(x) => &image[(batch * geometry.image_dims[2] + x) * input_channels..][..input_channels],
                        None => zero_pixel,
                    };
                transform_input_tile::<N>(
                    create_array(get_pixel),
                    &mut transformed_inputs[tile * input_channels..],
                    input_stride,
                );
            }

            let transformed_outputs = scratch.take::<f32>(N * output_stride);
            let indirection =
                scratch.take_filled(tile_count.div_ceil(TILE_ROWS) * segment_count, [std::ptr::null(); TILE_ROWS]);
            for (element, matrix) in transformed_outputs.chunks_mut(output_stride).enumerate() {
                let get_row = |tile: usize, segment: usize| {
                    let start =
                        element * input_stride + (tile.min(tile_count - 1) + segment * dilation) * input_channels;
                    transformed_inputs[start..start + input_channels].as_ptr()
                };
                for (first_tile, entries) in (0..).step_by(TILE_ROWS).zip(indirection.chunks_mut(segment_count)) {
                    for (segment, entry) in entries.iter_mut().enumerate() {
                        *entry = create_array(|index| get_row(first_tile + index, segment));
                    }
                }
                let lhs = IndirectLhs {
                    indirection,
                    tile_stride: segment_count,
                    row_count: tile_count,
                    segment_count,
                    segment_offset: 0,
                    segment_len: input_channels,
                };
                let rhs = PackedRhs {
                    data: &weights[element * (weights.len() / N)..],
                    k: segment_count * input_channels,
                    column_count: output_channels,
                };
                let region = OutputRegion::new(SharedSlice::new(matrix), column_chunk_size, 0, 0);
                // SAFETY: `matrix` is this task's scratch memory, and `get_row` checked the length of each segment.
                unsafe {
                    gemm::multiply_indirect(lhs, rhs.slice_columns(columns.clone()), region, &EpilogueRunner::default())
                };
            }

            for tile in 0..tile_count {
                let position = positions.start + get_tile_start(tile);
                let output_count = output_len.saturating_sub(position).div_ceil(dilation).min(OUTPUTS_PER_TILE);
                let region = OutputRegion::new(output, output_channels, batch * output_len + position, columns.start);
                let rows = create_array(|element| {
                    &transformed_outputs[element * output_stride + tile * column_chunk_size..][..columns.len()]
                });
                // SAFETY: the regions of different tasks are disjoint.
                let is_finite = unsafe { transform_output_tile::<N>(rows, region, dilation, output_count) };
                if !is_finite {
                    (0..output_count).for_each(|index| pixel_flags.set(region.row + index * dilation));
                }
            }
            let rows = batch * output_len + positions.start..batch * output_len + positions.end;
            // SAFETY: the regions of different tasks are disjoint.
            unsafe {
                epilogue.apply_inline(output, rows.clone(), columns.clone());
                epilogue.apply_interpreted(output, rows, columns);
            }
        },
    )
}

/// Transforms `pixels` into `N` rows that are `stride` floats apart. All pixels have one length, a multiple of four.
#[inline(never)]
fn transform_input_tile<const N: usize>(pixels: [&[f32]; N], rows: &mut [f32], stride: usize) {
    let channel_count = pixels[0].len();
    assert!(channel_count.is_multiple_of(4) && pixels.iter().all(|pixel| pixel.len() == channel_count));
    assert!((N - 1) * stride + channel_count <= rows.len());
    let zero = OpaqueZero::new();
    for channel in (0..channel_count).step_by(4) {
        // SAFETY: the assertions above checked the lengths.
        unsafe {
            let values: [_; N] = create_array(|element| f32x4::load_unchecked(pixels[element].as_ptr().add(channel)));
            let target = rows.as_mut_ptr().add(channel);
            unroll!(row below N => {
                combine_linearly(&Transforms::<N>::INPUT[row], &values, zero).store_unchecked(target.add(row * stride));
            });
        }
    }
}

/// Transforms `rows`, which have one length that is a multiple of four, into `output_count` rows of `output` that are
/// `dilation` rows apart. Returns whether all of those results are finite.
///
/// # Safety
/// The caller must have exclusive access to those results.
#[inline(never)]
unsafe fn transform_output_tile<const N: usize>(
    rows: [&[f32]; N],
    output: OutputRegion<'_>,
    dilation: usize,
    output_count: usize,
) -> bool {
    let width = rows[0].len();
    assert!(width.is_multiple_of(4) && rows.iter().all(|row| row.len() == width));
    let targets: [_; OUTPUTS_PER_TILE] = create_array(|index| {
        let start = (output.row + index * dilation) * output.row_stride + output.column;
        output.data.get_pointer(if index < output_count { start..start + width } else { 0..0 })
    });
    let zero = OpaqueZero::new();
    let mut detector = NonFiniteDetector::default();
    for column in (0..width).step_by(4) {
        let mut sum = f32x4::splat(-0.0);
        // SAFETY: the assertion above checked the lengths, and the caller guarantees access to the results.
        unsafe {
            let values: [_; N] = create_array(|element| f32x4::load_unchecked(rows[element].as_ptr().add(column)));
            let coefficients = Transforms::<N>::OUTPUT;
            unroll!(index below output_count.min(OUTPUTS_PER_TILE) => {
                let result = combine_linearly(&coefficients[index], &values, zero);
                result.store_unchecked(targets[index].add(column));
                sum += result;
            });
        }
        detector.observe(sum);
    }
    !detector.has_non_finite()
}
