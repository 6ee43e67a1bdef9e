//! Vectorized loops over float32 slices.

use wide::f32x4;

use crate::tensor::simd::{F32x4Ext, create_array};

#[inline(always)]
pub fn map_in_place(values: &mut [f32], mut function: impl FnMut(f32x4) -> f32x4) {
    let (vectors, remainder) = values.as_chunks_mut::<4>();
    vectors.iter_mut().for_each(|vector| function(f32x4::load(vector)).store(vector));
    remainder.iter_mut().for_each(|value| *value = function(f32x4::splat(*value)).first_lane());
}

/// Returns the sum of `term(value)` over `values`.
#[inline(always)]
pub fn sum_by(values: &[f32], term: impl Fn(f32x4) -> f32x4) -> f32 {
    let (groups, remainder) = values.as_chunks::<16>();
    let mut sums = [f32x4::ZERO; 4];
    for group in groups {
        for (index, sum) in sums.iter_mut().enumerate() {
            *sum += term(f32x4::load(&group[4 * index..]));
        }
    }
    let (vectors, remainder) = remainder.as_chunks::<4>();
    vectors.iter().for_each(|vector| sums[0] += term(f32x4::load(vector)));
    let remainder_sum = remainder.iter().fold(0.0, |sum, &value| sum + term(f32x4::splat(value)).first_lane());
    ((sums[0] + sums[1]) + (sums[2] + sums[3])).sum_lanes() + remainder_sum
}

/// Computes `target += source * factor`, elementwise.
#[inline(always)]
pub fn add_scaled(target: &mut [f32], source: &[f32], factor: f32) {
    target.iter_mut().zip(source).for_each(|(target, source)| *target += source * factor);
}

/// `a` and `b` must have the same length.
#[inline(always)]
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    let (a_groups, a_remainder) = a.as_chunks::<8>();
    let (b_groups, b_remainder) = b.as_chunks::<8>();
    let mut sums = [f32x4::ZERO; 2];
    for (a, b) in a_groups.iter().zip(b_groups) {
        sums = create_array(|half| f32x4::load(&a[4 * half..]).madd(f32x4::load(&b[4 * half..]), sums[half]));
    }
    a_remainder.iter().zip(b_remainder).fold((sums[0] + sums[1]).sum_lanes(), |sum, (a, b)| sum + a * b)
}
