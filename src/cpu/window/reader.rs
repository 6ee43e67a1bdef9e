//! Locates the input pixels under each window, so that kernels can read them in place.
#![allow(unsafe_code)]

use std::ops::Range;

use wide::f32x4;

use crate::Result;
use crate::cpu::matmul::gemm::{IndirectionEntry, TILE_ROWS};
use crate::cpu::scratch::{ScratchBuffer, scratch_size_of};
use crate::graph::plan::Geometry;
use crate::tensor::simd::OpaqueZero;

/// The number of floats that [`WindowReader::copy_patches`] copies at once.
pub const PATCH_PADDING: usize = 12;

/// Calls `visit(kernel_index, pixel)` for each element of the window at `position`. `pixel` is `None` in the padding.
#[inline(always)]
pub fn for_each_window_element(geometry: &Geometry, position: usize, mut visit: impl FnMut(usize, Option<usize>)) {
    let Geometry { image_dims: image, window_counts: positions, kernel, .. } = geometry;
    let row = position / positions[2];
    let plane = row / positions[1];
    let batch = plane / positions[0];
    let x = position % positions[2];
    let y = row % positions[1];
    let z = plane % positions[0];
    let mut kernel_index = 0;
    for kernel_z in 0..kernel[0] {
        let input_plane = geometry.get_image_index(0, z, kernel_z).map(|z| batch * image[0] + z);
        for kernel_y in 0..kernel[1] {
            let input_row =
                input_plane.zip(geometry.get_image_index(1, y, kernel_y)).map(|(plane, y)| plane * image[1] + y);
            for kernel_x in 0..kernel[2] {
                visit(
                    kernel_index,
                    input_row.zip(geometry.get_image_index(2, x, kernel_x)).map(|(row, x)| row * image[2] + x),
                );
                kernel_index += 1;
            }
        }
    }
}

/// Reads the windows of one convolution from an image.
pub struct WindowReader<'a> {
    geometry: &'a Geometry,
    image: &'a [f32],
    channel_count: usize,
    /// The pixel that stands for the padding, and one more vector of zeros.
    zero_pixel: &'a [f32],
    /// For each axis, the interior positions, whose windows contain no padding.
    interior: [Range<usize>; 3],
    /// In an interior window, the offset in floats of each pixel from the first. Empty if there is no such window.
    interior_offsets: &'a [usize],
}

impl<'a> WindowReader<'a> {
    pub fn new(
        geometry: &'a Geometry,
        image: &'a [f32],
        channel_count: usize,
        staging: &'a mut ScratchBuffer,
    ) -> Result<WindowReader<'a>> {
        let interior: [_; 3] = std::array::from_fn(|axis| {
            let is_interior = |position: &usize| {
                [0, geometry.kernel[axis] - 1]
                    .iter()
                    .all(|&index| geometry.get_image_index(axis, *position, index).is_some())
            };
            let first = (0..geometry.window_counts[axis]).find(is_interior);
            let last = (0..geometry.window_counts[axis]).rfind(is_interior);
            first.zip(last).map_or(0..0, |(first, last)| first..last + 1)
        });
        let offset_count = if interior.iter().any(Range::is_empty) { 0 } else { geometry.kernel_volume() };
        let mut scratch = staging.reserve(
            scratch_size_of::<f32>(channel_count as u64 + 4) + scratch_size_of::<usize>(offset_count as u64),
        )?;
        let zero_pixel = scratch.take::<f32>(channel_count + 4);
        zero_pixel.fill(0.0);
        let interior_offsets = scratch.take::<usize>(offset_count);
        if offset_count > 0 {
            let position = (interior[0].start * geometry.window_counts[1] + interior[1].start)
                * geometry.window_counts[2]
                + interior[2].start;
            let mut first_pixel = None;
            for_each_window_element(geometry, position, |kernel_index, pixel| {
                let pixel = pixel.expect("an interior window contains no padding");
                interior_offsets[kernel_index] = (pixel - *first_pixel.get_or_insert(pixel)) * channel_count;
            });
        }
        Ok(WindowReader { geometry, image, channel_count, zero_pixel, interior, interior_offsets })
    }

    /// Calls `visit(row, position, window)` for each of `positions`. `row` is relative to `positions.start`. If the window
    /// contains no padding, `window` is the image from its first pixel on, and covers all of its pixels.
    #[inline(always)]
    fn for_each_window(&self, positions: Range<usize>, mut visit: impl FnMut(usize, usize, Option<&'a [f32]>)) {
        let Geometry { image_dims: input_shape, window_counts: output_shape, strides, .. } = self.geometry;
        let mut position = positions.start;
        while position < positions.end {
            let output_row = position / output_shape[2];
            let first_x = position % output_shape[2];
            let y = output_row % output_shape[1];
            let z = output_row / output_shape[1] % output_shape[0];
            let batch = output_row / output_shape[1] / output_shape[0];
            let mut interior_x = 0..0;
            let mut first_interior_pixel = 0;
            if self.interior[0].contains(&z) && self.interior[1].contains(&y) && !self.interior_offsets.is_empty() {
                interior_x = self.interior[2].clone();
                let get_window_start =
                    |axis: usize, position: usize| self.geometry.get_image_index(axis, position, 0).unwrap_or(0);
                let input_row =
                    (batch * input_shape[0] + get_window_start(0, z)) * input_shape[1] + get_window_start(1, y);
                first_interior_pixel = input_row * input_shape[2] + get_window_start(2, interior_x.start);
            }
            for x in first_x..output_shape[2].min(first_x + positions.end - position) {
                let get_window =
                    || &self.image[(first_interior_pixel + (x - interior_x.start) * strides[2]) * self.channel_count..];
                visit(position - positions.start, position, interior_x.contains(&x).then(get_window));
                position += 1;
            }
        }
    }

    /// Calls `visit(kernel_index, pixel)` for each pixel of the window at `position`. The slice `pixel` may extend past
    /// the pixel's channels.
    #[inline(always)]
    fn for_each_pixel(&self, position: usize, mut visit: impl FnMut(usize, &'a [f32])) {
        for_each_window_element(self.geometry, position, |kernel_index, pixel| {
            let pixel = pixel.map_or(self.zero_pixel, |pixel| &self.image[pixel * self.channel_count..]);
            assert!(self.channel_count <= pixel.len());
            visit(kernel_index, pixel);
        });
    }

    /// Returns the number of entries in the indirection buffer for `position_count` windows.
    pub fn get_indirection_len(&self, position_count: usize) -> u64 {
        position_count.div_ceil(TILE_ROWS) as u64 * self.geometry.kernel_volume() as u64
    }

    /// Writes the pixels of the windows in `positions` to `indirection`: for each tile, one entry per kernel index. All
    /// channels of a pixel are readable at its address.
    #[inline(never)]
    pub fn fill_indirection(&self, positions: Range<usize>, indirection: &mut [IndirectionEntry]) {
        let kernel_size = self.geometry.kernel_volume();
        self.for_each_window(positions, |row, position, window| {
            let entries = &mut indirection[row / TILE_ROWS * kernel_size..][..kernel_size];
            let Some(window) = window else {
                return self.for_each_pixel(position, |index, pixel| entries[index][row % TILE_ROWS] = pixel.as_ptr());
            };
            assert!(self.interior_offsets[kernel_size - 1] + self.channel_count <= window.len());
            for (entry, &offset) in entries.iter_mut().zip(self.interior_offsets) {
                entry[row % TILE_ROWS] = window.as_ptr().wrapping_add(offset);
            }
        });
    }

    /// im2col: copies `channels` of each pixel of each window to a row of `patches`, which must have
    /// [`PATCH_PADDING`] extra floats at its end.
    #[inline(never)]
    pub fn copy_patches(&self, positions: Range<usize>, channels: Range<usize>, patches: &mut [f32]) {
        let Geometry { kernel, dilations, .. } = self.geometry;
        let k = self.geometry.kernel_volume() * channels.len();
        // A run is a sequence of pixels that is contiguous in both the image and a patch.
        let pixels_per_run = if dilations[2] == 1 && channels.len() == self.channel_count { kernel[2] } else { 1 };
        let run_len = pixels_per_run * channels.len();
        let read_len = self.interior_offsets.last().map_or(0, |last| last + channels.end + PATCH_PADDING);
        let zero = OpaqueZero::new();
        self.for_each_window(positions, |row, position, window| {
            let patch = &mut patches[row * k..][..k + PATCH_PADDING];
            let Some(window) = window.filter(|window| read_len <= window.len()) else {
                return self.for_each_pixel(position, |kernel_index, pixel| {
                    let target = &mut patch[kernel_index * channels.len()..];
                    let source = &pixel[channels.start..];
                    match source.first_chunk::<4>() {
                        // One vector store is cheaper than `memory.copy`.
                        Some(vector) if channels.len() <= 4 => target[..4].copy_from_slice(vector),
                        _ => target[..channels.len()].copy_from_slice(&source[..channels.len()]),
                    }
                });
            };
            let mut target = patch.as_mut_ptr();
            let mut kernel_index = 0;
            while let Some(&offset) = self.interior_offsets.get(kernel_index) {
                // SAFETY: each run lies inside `window` and `patch`, which both have `PATCH_PADDING` floats after the
                // last run. The excess floats of one run are overwritten by the next.
                unsafe {
                    let source = window.as_ptr().add(offset + channels.start);
                    let mut index = 0;
                    while index < run_len {
                        let values = zero.hide_pointer(source.add(index)).cast::<[f32x4; 3]>().read_unaligned();
                        target.add(index).cast::<[f32x4; 3]>().write_unaligned(values);
                        index += PATCH_PADDING;
                    }
                    target = target.add(run_len);
                }
                kernel_index += pixels_per_run;
            }
        });
    }
}
