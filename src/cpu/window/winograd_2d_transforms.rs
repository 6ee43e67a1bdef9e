//! The filter, input and output transforms of Winograd's F(4×4, 3×3), and the layouts that they read and write.
#![allow(unsafe_code)]

use std::ops::Range;

use wide::f32x4;

use super::non_finite::NonFiniteDetector;
use crate::cpu::codegen::unroll;
use crate::cpu::matmul::packing::PANEL_WIDTH;
use crate::tensor::simd::{F32x4Ext, OpaqueZero, create_array};

/// The number of transformed elements in a tile.
pub const ELEMENT_COUNT: usize = 36;
/// The number of output channels in a task, which fill a cache line.
pub const TASK_CHANNELS: usize = 2 * PANEL_WIDTH;
pub const VECTORS_PER_TASK: usize = TASK_CHANNELS / 4;
/// The input channels whose filters are transformed at once. The filters and their transforms fit the L1 cache.
pub const MAX_K_BLOCK_SIZE: usize = 48;
/// The floats between consecutive matrices. Without them, the same element of each matrix maps to one cache set.
pub const MATRIX_PADDING: usize = 16;
/// The floats between the transformed filters of consecutive elements.
pub const FILTER_STRIDE: usize = MAX_K_BLOCK_SIZE * PANEL_WIDTH + MATRIX_PADDING;
/// The floats of one input channel in a panel of packed weights.
pub const PACKED_CHANNEL_LEN: usize = 9 * PANEL_WIDTH;

/// The results of one tile for a task's channels: `N` transformed elements or pixels.
pub type TileResults<const N: usize> = [[f32x4; VECTORS_PER_TASK]; N];

// In the one-dimensional transforms, the suffixes 1 and 2 name the interpolation points ±1 and ±2. The filter transform
// omits the divisors 4, -6, -6, 24, 24 and 1. The output transform applies them, multiplied by -6, in its multiply-adds.

/// The transform of a filter's columns, which also cancels the factor -6 of both output transforms.
pub const FILTER_ROW_COEFFICIENTS: [[f32; 3]; 6] = {
    let [one, two, four] = [1.0 / 36.0, 2.0 / 36.0, 4.0 / 36.0];
    [[one, 0.0, 0.0], [one, one, one], [one, -one, one], [one, two, four], [one, -two, four], [0.0, 0.0, one]]
};

/// The factors of the transforms, as loop-invariant vectors.
#[derive(Clone, Copy)]
struct Transforms(OpaqueZero);

impl Transforms {
    #[inline(always)]
    fn add_scaled(self, addend: f32x4, x: f32x4, factor: f32) -> f32x4 {
        x.madd(self.0.splat(factor), addend)
    }

    #[inline(always)]
    fn transform_filter(self, [a, b, c]: [f32x4; 3]) -> [f32x4; 6] {
        let even_1 = a + c;
        let even_2 = self.add_scaled(a, c, 4.0);
        let odd_2 = b + b;
        [a, even_1 + b, even_1 - b, even_2 + odd_2, even_2 - odd_2, c]
    }

    #[inline(always)]
    fn transform_input(self, [a, b, c, d, e, f]: [f32x4; 6]) -> [f32x4; 6] {
        let even_1 = self.add_scaled(e, c, -4.0);
        let odd_1 = self.add_scaled(d, b, -4.0);
        let even_2 = e - c;
        let odd_2 = d - b;
        [
            self.add_scaled(even_2, c - a, -4.0),
            even_1 + odd_1,
            even_1 - odd_1,
            self.add_scaled(even_2, odd_2, 2.0),
            self.add_scaled(even_2, odd_2, -2.0),
            self.add_scaled(f - d, odd_2, -4.0),
        ]
    }

    #[inline(always)]
    fn transform_output(self, [a, b, c, d, e, f]: [f32x4; 6]) -> [f32x4; 4] {
        let sum_1 = b + c;
        let difference_1 = b - c;
        let sum_2 = d + e;
        let difference_2 = d - e;
        [
            self.add_scaled(self.add_scaled(sum_1, sum_2, -0.25), a, -1.5),
            self.add_scaled(difference_1, difference_2, -0.5),
            sum_1 - sum_2,
            self.add_scaled(self.add_scaled(difference_1, difference_2, -2.0), f, -6.0),
        ]
    }
}

/// Transforms a panel of packed `weights` into six panels that are [`FILTER_STRIDE`] floats apart: the row of elements
/// that has these `coefficients`.
#[inline(never)]
pub fn transform_filters(weights: &[f32], coefficients: &[f32; 3], panels: &mut [f32]) {
    let k = weights.len() / PACKED_CHANNEL_LEN;
    assert!(5 * FILTER_STRIDE + k * PANEL_WIDTH <= panels.len());
    let zero = OpaqueZero::new();
    let [first, second, third] = coefficients.map(f32x4::splat);
    let mut source = weights.as_ptr();
    let mut target = panels.as_mut_ptr();
    for _ in 0..k {
        source = zero.hide_pointer(source);
        target = zero.hide_pointer(target).cast_mut();
        // SAFETY: `k` is the number of input channels in `weights`, and the assertion above checked `panels`.
        unsafe {
            unroll!(lane in [0, 4] {
                let load = |y: usize, x: usize| f32x4::load_unchecked(source.add((y * 3 + x) * PANEL_WIDTH + lane));
                let row = create_array(|x| load(2, x).madd(third, load(1, x).madd(second, load(0, x) * first)));
                for (x, element) in Transforms(zero).transform_filter(row).into_iter().enumerate() {
                    element.store_unchecked(target.add(x * FILTER_STRIDE + lane));
                }
            });
            source = source.add(PACKED_CHANNEL_LEN);
            target = target.add(PANEL_WIDTH);
        }
    }
}

/// Transforms `channels` of 36 `pixels` into 36 `rows` that are `stride` floats apart.
///
/// # Safety
/// The number of channels must be a multiple of four. Those of each pixel must be readable, and the rows writable.
#[inline(never)]
pub unsafe fn transform_input_tile(
    pixels: &[*const f32; ELEMENT_COUNT],
    channels: Range<usize>,
    rows: *mut f32,
    stride: usize,
) {
    let zero = OpaqueZero::new();
    let transforms = Transforms(zero);
    // Each pass runs over all channels, which keeps its six addresses in registers.
    let mut row_pass = std::mem::MaybeUninit::<[[f32x4; ELEMENT_COUNT]; MAX_K_BLOCK_SIZE / 4]>::uninit();
    let row_pass = row_pass.as_mut_ptr().cast::<f32x4>();
    let vector_count = channels.len() / 4;
    assert!(vector_count <= MAX_K_BLOCK_SIZE / 4);
    // SAFETY: guaranteed by the caller. The first pass writes each element of `row_pass` that the second pass reads.
    unsafe {
        for (y, pixels) in pixels.as_chunks::<6>().0.iter().enumerate() {
            let pixels = *pixels;
            for vector in 0..vector_count {
                let values = create_array(|x| f32x4::load_unchecked(pixels[x].add(channels.start + 4 * vector)));
                let target = zero.hide_pointer(row_pass.add(vector * ELEMENT_COUNT + y * 6)).cast_mut();
                target.cast::<[f32x4; 6]>().write(transforms.transform_input(values));
            }
        }
        for x in 0..6 {
            for vector in 0..vector_count {
                let source = zero.hide_pointer(row_pass.add(vector * ELEMENT_COUNT + x));
                for (y, element) in
                    transforms.transform_input(create_array(|y| *source.add(y * 6))).into_iter().enumerate()
                {
                    element.store_unchecked(rows.add((y * 6 + x) * stride + 4 * vector));
                }
            }
        }
    }
}

/// Transforms the first `vector_count` vectors of `sums` into 16 `pixels`. Returns whether all of them are finite.
#[inline(never)]
pub fn transform_output_tile(
    sums: &TileResults<ELEMENT_COUNT>,
    vector_count: usize,
    pixels: &mut TileResults<16>,
) -> bool {
    let transforms = Transforms(OpaqueZero::new());
    let mut detector = NonFiniteDetector::default();
    let mut row_pass = std::mem::MaybeUninit::<TileResults<24>>::uninit();
    let row_pass = row_pass.as_mut_ptr().cast::<f32x4>();
    assert!(vector_count <= VECTORS_PER_TASK);
    // SAFETY: the indices are in bounds, and the first pass writes each element that the second pass reads.
    unsafe {
        for y in 0..6 {
            for vector in 0..vector_count {
                let source =
                    transforms.0.hide_pointer(sums.as_ptr().cast::<f32x4>().add(y * 6 * VECTORS_PER_TASK + vector));
                let target = transforms.0.hide_pointer(row_pass.add(y * 4 * VECTORS_PER_TASK + vector)).cast_mut();
                for (x, result) in transforms
                    .transform_output(create_array(|x| *source.add(x * VECTORS_PER_TASK)))
                    .into_iter()
                    .enumerate()
                {
                    target.add(x * VECTORS_PER_TASK).write(result);
                }
            }
        }
        for x in 0..4 {
            for vector in 0..vector_count {
                let source = transforms.0.hide_pointer(row_pass.add(x * VECTORS_PER_TASK + vector));
                let target = transforms
                    .0
                    .hide_pointer(pixels.as_mut_ptr().cast::<f32x4>().add(x * VECTORS_PER_TASK + vector))
                    .cast_mut();
                let results = transforms.transform_output(create_array(|y| *source.add(y * 4 * VECTORS_PER_TASK)));
                for (y, result) in results.into_iter().enumerate() {
                    target.add(y * 4 * VECTORS_PER_TASK).write(result);
                }
                detector.observe((results[0] + results[1]) + (results[2] + results[3]));
            }
        }
    }
    !detector.has_non_finite()
}
