//! Convolution with at most three output channels, such as the last layer of an image or audio generator.
//!
//! The GEMM would compute a whole panel of channels. This kernel vectorizes over the input channels instead.
#![allow(unsafe_code)]

use wide::f32x4;

use super::filter::Filter;
use super::reader::WindowReader;
use crate::Result;
use crate::cpu::context::KernelContext;
use crate::cpu::matmul::gemm::{IndirectionEntry, MAX_ROWS_PER_TASK, TILE_ROWS};
use crate::cpu::scratch::scratch_size_of;
use crate::cpu::shared_slice::SharedSlice;
use crate::cpu::tasks::{get_chunk, get_even_chunk_size};
use crate::graph::SymInt;
use crate::graph::plan::Geometry;
use crate::tensor::simd::{F32x4Ext, OpaqueZero, create_array};

/// The number of input channels in one step of the microkernel.
const STEP_CHANNELS: usize = 8;
const MAX_PIXELS_PER_TASK: usize = 32 * 1024;

pub fn is_profitable(input_channels: &SymInt, output_channels: &SymInt) -> bool {
    input_channels.as_constant().is_some_and(|count| count > 0 && count % STEP_CHANNELS as i64 == 0)
        && output_channels.as_constant().is_some_and(|count| count <= 3)
}

pub fn get_packed_len(filter: Filter<'_>) -> u64 {
    filter.output_channels as u64 * filter.kernel_size as u64 * filter.input_channels as u64
}

/// Packs the weights as `[output_channel, kernel_index, input_channel]`.
pub fn pack_filter(filter: Filter<'_>, packed: &mut [f32]) {
    for (index, weights) in packed.chunks_mut(filter.input_channels).enumerate() {
        let matrix = filter.get_matrix(index % filter.kernel_size);
        for (input_channel, weight) in weights.iter_mut().enumerate() {
            *weight = matrix.data[matrix.get_index(input_channel, index / filter.kernel_size)];
        }
    }
}

#[inline(never)]
pub fn run(context: KernelContext<'_>, geometry: &Geometry, weights: &[f32]) -> Result<()> {
    let image = context.input::<f32>(0);
    let input_channels = context.input_width(0);
    let output_channels = context.output_width();
    let position_count = context.output_row_count();
    let KernelContext { output, epilogue, tasks, staging, .. } = context;
    let kernel_size = geometry.kernel_volume();
    let reader = WindowReader::new(geometry, image, input_channels, staging)?;
    let max_rows = (MAX_PIXELS_PER_TASK / kernel_size).min(MAX_ROWS_PER_TASK);
    let chunk_size = get_even_chunk_size(position_count, max_rows, TILE_ROWS);
    let indirection_len = reader.get_indirection_len(chunk_size);
    let scratch_size = scratch_size_of::<IndirectionEntry>(indirection_len);
    let output = SharedSlice::new(bytemuck::cast_slice_mut::<u8, f32>(output));
    epilogue.run_tasks(
        tasks,
        position_count.div_ceil(chunk_size),
        scratch_size,
        &|task_index, mut scratch, epilogue| {
            let positions = get_chunk(task_index, chunk_size, position_count);
            // SAFETY: the positions of different tasks are disjoint.
            let results =
                unsafe { output.slice_mut(positions.start * output_channels..positions.end * output_channels) };
            // The missing rows of a partial tile read the weights, and their results are discarded.
            let indirection = scratch.take_filled(indirection_len as usize, [weights.as_ptr(); TILE_ROWS]);
            reader.fill_indirection(positions.clone(), indirection);
            for (pixels, results) in
                indirection.chunks(kernel_size).zip(results.chunks_mut(TILE_ROWS * output_channels))
            {
                for channel in 0..output_channels {
                    let weights = &weights[channel * kernel_size * input_channels..][..kernel_size * input_channels];
                    // SAFETY: `input_channels` floats are readable at each address.
                    let sums = unsafe { compute_dot_products(pixels, weights, input_channels) };
                    results[channel..]
                        .iter_mut()
                        .step_by(output_channels)
                        .zip(sums)
                        .for_each(|(result, sum)| *result = sum);
                }
            }
            epilogue.apply_to_rows(results, positions.start);
        },
    )
}

/// Returns the dot product of `weights` with each of the four windows whose `pixels` have `channel_count` channels.
///
/// # Safety
/// Those channels must be readable at each address in `pixels`.
#[inline(always)]
unsafe fn compute_dot_products(pixels: &[IndirectionEntry], weights: &[f32], channel_count: usize) -> [f32; TILE_ROWS] {
    assert!(channel_count.is_multiple_of(STEP_CHANNELS) && weights.len() == pixels.len() * channel_count);
    let zero = OpaqueZero::new();
    let mut weights = weights.as_ptr();
    let mut tile = [[f32x4::ZERO; 2]; TILE_ROWS];
    for &entry in pixels {
        let mut channel = 0;
        while channel < channel_count {
            // SAFETY: the assertion above checked the weights, and the caller guarantees the pixels.
            unsafe {
                for (sums, pixel) in tile.iter_mut().zip(entry) {
                    let load = |start: *const f32, half: usize| f32x4::load_unchecked(start.add(4 * half));
                    *sums = create_array(|half| load(pixel.add(channel), half).madd(load(weights, half), sums[half]));
                }
                weights = zero.hide_pointer(weights.add(STEP_CHANNELS));
            }
            channel += STEP_CHANNELS;
        }
    }
    let [a, b, c, d] = f32x4::transpose(create_array(|row| tile[row][0] + tile[row][1]));
    ((a + b) + (c + d)).to_array()
}
