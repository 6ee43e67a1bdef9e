//! Softmax, layer norm and RMS norm over the last axis.

use std::f32::consts::LOG2_E;

use wide::f32x4;

use super::context::KernelContext;
use super::math::VectorMath;
use super::vector_ops::{map_in_place, sum_by};
use crate::Result;
use crate::graph::Norm;
use crate::tensor::simd::F32x4Ext;

#[inline(never)]
pub fn run(context: KernelContext<'_>, norm: Norm) -> Result<()> {
    let epilogue = context.epilogue;
    let input = context.input::<f32>(0);
    let width = context.output_width();
    let output = bytemuck::cast_slice_mut(context.output);
    context.tasks.run_rows(output, width, epilogue.scratch_size(), &|first_row, output: &mut [f32], mut scratch| {
        output.copy_from_slice(&input[first_row * width..][..output.len()]);
        output.chunks_mut(width).for_each(|row| normalize_row(row, norm));
        epilogue.create_runner(&mut scratch).apply_to_rows(output, first_row);
    })
}

#[inline(never)]
pub fn normalize_row(row: &mut [f32], norm: Norm) {
    let count = row.len() as f32;
    let (mean, epsilon) = match norm {
        Norm::Softmax => {
            let scale = exponentiate_row(row, find_max(row), 1.0).recip();
            return map_in_place(row, |x| x * scale);
        }
        Norm::Layer(epsilon) => (sum_by(row, |x| x) / count, epsilon.get()),
        Norm::Rms(epsilon) => (0.0, epsilon.get()),
    };
    let scale = (sum_by(row, |x| (x - mean) * (x - mean)) / count + epsilon).sqrt().recip();
    map_in_place(row, |x| (x - mean) * scale);
}

/// Returns the maximum of `row`, ignoring NaN.
#[inline(always)]
pub fn find_max(row: &[f32]) -> f32 {
    let (groups, remainder) = row.as_chunks::<16>();
    let mut maxima = [f32x4::splat(f32::NEG_INFINITY); 4];
    for group in groups {
        maxima.iter_mut().enumerate().for_each(|(index, max)| *max = max.pmax(f32x4::load(&group[4 * index..])));
    }
    let (vectors, remainder) = remainder.as_chunks::<4>();
    let mut max = maxima[0].pmax(maxima[1]).pmax(maxima[2].pmax(maxima[3]));
    vectors.iter().for_each(|vector| max = max.pmax(f32x4::load(vector)));
    remainder.iter().for_each(|&value| max = max.pmax(f32x4::splat(value)));
    let [a, b, c, d] = max.to_array();
    let max = max.pmax(f32x4::from([c, d, a, b]));
    max.pmax(f32x4::splat(max.to_array()[1])).first_lane()
}

/// Replaces each `x` of `row` with `exp((x - max) * scale)`, and returns the sum of the results. `scale` is positive.
#[inline(always)]
pub fn exponentiate_row(row: &mut [f32], max: f32, scale: f32) -> f32 {
    let math = VectorMath::new();
    let exponentiate = |x: f32x4| math.exp2_nonpositive((x - max) * (scale * LOG2_E));
    let (vectors, remainder) = row.as_chunks_mut::<4>();
    let mut total = 0.0;
    // Summing in blocks keeps the error small over a whole vocabulary.
    for block in vectors.chunks_mut(256) {
        let mut sums = f32x4::ZERO;
        for vector in block {
            let results = exponentiate(f32x4::load(vector));
            results.store(vector);
            sums += results;
        }
        total += sums.sum_lanes();
    }
    remainder.iter_mut().for_each(|x| *x = exponentiate(f32x4::splat(*x)).first_lane());
    remainder.iter().fold(total, |total, result| total + result)
}
