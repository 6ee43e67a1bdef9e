//! col2im, which adds windows back into an image. Each row of the image gathers the kernel rows that cover it.
#![allow(unsafe_code)]

use std::ops::Range;

use wide::f32x4;

use super::row_tasks::RowTasks;
use crate::Result;
use crate::cpu::context::KernelContext;
use crate::cpu::shared_slice::SharedSlice;
use crate::graph::Window;
use crate::graph::plan::Geometry;
use crate::tensor::simd::F32x4Ext;

const ELEMENTS_PER_TASK: usize = 8 * 1024;

#[inline(never)]
pub fn run(context: KernelContext<'_>, window: &Window) -> Result<()> {
    let call = context.call;
    let geometry = Geometry::new(window, &call.outputs[0].shape, &call.inputs[0].shape, &call.params);
    let Geometry { image_dims, window_counts, kernel, .. } = geometry;
    let windows = context.input::<f32>(0);
    let channel_count = context.output_width();
    let window_len = geometry.kernel_volume() * channel_count;
    let row_tasks = RowTasks::new(context.output_row_count(), image_dims[2], ELEMENTS_PER_TASK / channel_count, 1);
    let output = SharedSlice::new(bytemuck::cast_slice_mut::<u8, f32>(context.output));
    context.epilogue.run_tasks(context.tasks, row_tasks.task_count(), 0, &|task_index, _, epilogue| {
        let [rows, columns, pixels] = row_tasks.get_task(task_index);
        // SAFETY: the pixels of different tasks are disjoint.
        let results = unsafe { output.slice_mut(pixels.start * channel_count..pixels.end * channel_count) };
        results.fill(0.0);
        for (row, sums) in rows.zip(results.chunks_mut(columns.len() * channel_count)) {
            let plane = row / image_dims[1];
            for (kernel_z, z) in list_covering_windows(&geometry, 0, plane % image_dims[0]) {
                for (kernel_y, y) in list_covering_windows(&geometry, 1, row % image_dims[1]) {
                    let window_row = (plane / image_dims[0] * window_counts[0] + z) * window_counts[1] + y;
                    let kernel_row = kernel_z * kernel[1] + kernel_y;
                    let offset = window_row * window_counts[2] * window_len + kernel_row * kernel[2] * channel_count;
                    add_kernel_row(&geometry, windows.get(offset..).unwrap_or_default(), columns.clone(), sums);
                }
            }
        }
        epilogue.apply_to_rows(results, pixels.start);
    })
}

/// Returns the windows along `axis` whose kernel offsets `offsets` span part of the image range `indices`.
#[inline(never)]
fn find_overlapping_windows(
    geometry: &Geometry,
    axis: usize,
    offsets: Range<usize>,
    indices: Range<usize>,
) -> Range<usize> {
    let stride = geometry.strides[axis] as i64;
    // Returns the first window whose element at `offset` is at or after `index`.
    let find_first_window = |offset: usize, index: usize| {
        let start = index as i64 + geometry.padding[axis] as i64 - offset as i64 * geometry.dilations[axis] as i64;
        (start + stride - 1).div_euclid(stride).clamp(0, geometry.window_counts[axis] as i64) as usize
    };
    find_first_window(offsets.end - 1, indices.start)..find_first_window(offsets.start, indices.end)
}

/// Lists the kernel offset and the window of each element along `axis` that falls on the image's `index`.
fn list_covering_windows(geometry: &Geometry, axis: usize, index: usize) -> impl Iterator<Item = (usize, usize)> {
    let kernel_size = geometry.kernel[axis];
    let windows = find_overlapping_windows(geometry, axis, 0..kernel_size, index..index + 1);
    // With a large dilation, far more windows span `index` than have an element there.
    let iterates_offsets = kernel_size < windows.len();
    (if iterates_offsets { 0..kernel_size } else { windows }).filter_map(move |candidate| {
        if iterates_offsets {
            let mut windows = find_overlapping_windows(geometry, axis, candidate..candidate + 1, index..index + 1);
            return Some((candidate, windows.next()?));
        }
        let distance = index as i64 + geometry.padding[axis] as i64 - candidate as i64 * geometry.strides[axis] as i64;
        let dilation = geometry.dilations[axis] as i64;
        (distance % dilation == 0).then_some(((distance / dilation) as usize, candidate))
    })
}

/// Adds one kernel row of each window in a row to `sums`, which are the pixels `columns` of a row of the image.
/// `windows` starts at that kernel row of the first window.
#[inline(never)]
fn add_kernel_row(geometry: &Geometry, windows: &[f32], columns: Range<usize>, sums: &mut [f32]) {
    let channel_count = sums.len() / columns.len();
    let window_len = geometry.kernel_volume() * channel_count;
    // A run is a sequence of pixels that is contiguous in both a window and the image.
    let pixels_per_run = if geometry.dilations[2] == 1 { geometry.kernel[2] } else { 1 };
    for kernel_x in (0..geometry.kernel[2]).step_by(pixels_per_run) {
        let first_start =
            kernel_x as i64 * geometry.dilations[2] as i64 - geometry.padding[2] as i64 - columns.start as i64;
        for window in find_overlapping_windows(geometry, 2, kernel_x..kernel_x + pixels_per_run, columns.clone()) {
            // The run overlaps `columns`, so this is small.
            let run_start = (first_start + window as i64 * geometry.strides[2] as i64) as isize;
            let start = run_start.max(0) as usize;
            let end = columns.len().min((run_start + pixels_per_run as isize) as usize);
            let offset = window * window_len + (kernel_x + run_start.min(0).unsigned_abs()) * channel_count;
            add_in_place(&mut sums[start * channel_count..end * channel_count], &windows[offset..]);
        }
    }
}

#[inline(always)]
fn add_in_place(sums: &mut [f32], values: &[f32]) {
    let (value_vectors, value_remainder) = values[..sums.len()].as_chunks::<4>();
    let (sum_vectors, sum_remainder) = sums.as_chunks_mut::<4>();
    for (sums, values) in sum_vectors.iter_mut().zip(value_vectors) {
        (f32x4::load(sums) + f32x4::load(values)).store(sums);
    }
    sum_remainder.iter_mut().zip(value_remainder).for_each(|(sum, value)| *sum += value);
}
