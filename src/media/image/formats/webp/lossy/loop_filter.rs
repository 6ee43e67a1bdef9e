//! The loop filter (RFC 6386, section 15). Each vector holds 16 pixels that are parallel to the edge.

use bytemuck::{cast, cast_slice, cast_slice_mut};
use wide::{i8x16, i16x8, u8x16};

use super::macroblock::Macroblock;
use crate::tensor::simd::{U8x16Ext, create_array, interleave_halves, narrow_to_i8, widen_to_i16};

/// The thresholds of the filter, in every lane.
#[derive(Clone, Copy)]
pub struct FilterStrength {
    is_simple: bool,
    macroblock_edge_limit: u8x16,
    subblock_edge_limit: u8x16,
    interior_limit: u8x16,
    variance_threshold: u8x16,
}

impl FilterStrength {
    /// `level` is from 1 to 63, and `sharpness` from 0 to 7.
    pub fn new(level: u8, sharpness: u8, is_simple: bool) -> Self {
        let interior_limit = match sharpness {
            0 => level,
            _ => (level >> if sharpness > 4 { 2 } else { 1 }).min(9 - sharpness).max(1),
        };
        Self {
            is_simple,
            macroblock_edge_limit: u8x16::splat(2 * (level + 2) + interior_limit),
            subblock_edge_limit: u8x16::splat(2 * level + interior_limit),
            interior_limit: u8x16::splat(interior_limit),
            variance_threshold: u8x16::splat(u8::from(level >= 15) + u8::from(level >= 40)),
        }
    }
}

/// Filters the left and top edges of `macroblock`, and if `filters_subblocks`, the edges between its subblocks.
#[inline(never)]
pub fn filter_macroblock(
    strength: &FilterStrength,
    filters_subblocks: bool,
    mut left: Option<&mut Macroblock>,
    mut top: Option<&mut Macroblock>,
    macroblock: &mut Macroblock,
) {
    let Macroblock { luma, chroma } = macroblock;
    filter_plane(
        strength,
        filters_subblocks,
        left.as_mut().map(|left| &mut left.luma),
        top.as_mut().map(|top| &mut top.luma),
        luma,
    );
    if !strength.is_simple {
        filter_plane(
            strength,
            filters_subblocks,
            left.map(|left| &mut left.chroma),
            top.map(|top| &mut top.chroma),
            chroma,
        );
    }
}

#[inline(always)]
fn filter_plane<const N: usize>(
    strength: &FilterStrength,
    filters_subblocks: bool,
    left: Option<&mut [u8x16; N]>,
    top: Option<&mut [u8x16; N]>,
    rows: &mut [u8x16; N],
) {
    let mut columns = [[u8x16::ZERO; 4]; 4];
    let strip_count = if filters_subblocks { N / 4 } else { 1 };
    for (index, strip) in columns[..strip_count].iter_mut().enumerate() {
        load_columns(rows, index, strip);
    }
    if let Some(left) = left {
        let mut left_columns = [u8x16::ZERO; 4];
        load_columns(left, N / 4 - 1, &mut left_columns);
        filter_macroblock_edge(strength, &mut left_columns, &mut columns[0]);
        store_columns(&left_columns, N / 4 - 1, left);
    }
    filter_subblock_edges(strength, &mut columns[..strip_count]);
    for (index, strip) in columns[..strip_count].iter().enumerate() {
        store_columns(strip, index, rows);
    }
    let strips = rows.as_chunks_mut::<4>().0;
    if let Some(top) = top {
        filter_macroblock_edge(strength, &mut top.as_chunks_mut().0[N / 4 - 1], &mut strips[0]);
    }
    filter_subblock_edges(strength, &mut strips[..strip_count]);
}

/// Transposes columns `4 * strip_index..4 * strip_index + 4` of each plane in `rows`.
#[inline(never)]
fn load_columns<const N: usize>(rows: &[u8x16; N], strip_index: usize, columns: &mut [u8x16; 4]) {
    let words: &[u32] = cast_slice(rows);
    let gathered: [u32; 16] = create_array(
        #[inline(always)]
        |lane| words[lane * (N / 4) + strip_index % (N / 4)],
    );
    *columns = interleave_twice(interleave_twice(cast(gathered)));
}

/// The inverse of [`load_columns`].
#[inline(never)]
fn store_columns<const N: usize>(columns: &[u8x16; 4], strip_index: usize, rows: &mut [u8x16; N]) {
    let words: &mut [u32] = cast_slice_mut(rows);
    let gathered: [u32; 16] = cast(interleave_twice(*columns));
    for lane in 0..16 {
        words[lane * (N / 4) + strip_index % (N / 4)] = gathered[lane];
    }
}

#[inline(always)]
fn interleave_twice(vectors: [u8x16; 4]) -> [u8x16; 4] {
    interleave_halves::<1, 4>(interleave_halves::<1, 4>(vectors))
}

/// The decisions for each lane of an edge.
struct EdgeMasks {
    is_filtered: i8x16,
    /// Set where only the two pixels next to the edge change. The simple filter treats all lanes so.
    has_high_variance: i8x16,
}

#[inline(always)]
fn compute_masks(strength: &FilterStrength, edge_limit: u8x16, before: &[u8x16; 4], after: &[u8x16; 4]) -> EdgeMasks {
    let [p3, p2, p1, p0] = *before;
    let [q0, q1, q2, q3] = *after;
    let step = p0.abs_diff(q0);
    let edge_difference = step.saturating_add(step).saturating_add(p1.abs_diff(q1).halve());
    let edge_excess = edge_difference.saturating_sub(edge_limit);
    if strength.is_simple {
        return EdgeMasks { is_filtered: cast(edge_excess.simd_eq(u8x16::ZERO)), has_high_variance: i8x16::splat(-1) };
    }
    let variance = p1.abs_diff(p0).max(q1.abs_diff(q0));
    let interior = variance.max(p3.abs_diff(p2).max(p2.abs_diff(p1))).max(q3.abs_diff(q2).max(q2.abs_diff(q1)));
    let excess = edge_excess | interior.saturating_sub(strength.interior_limit);
    // The signed comparison is wrong only for a variance above 127, which exceeds every interior limit.
    let has_high_variance = cast::<_, i8x16>(variance).simd_gt(cast::<_, i8x16>(strength.variance_threshold));
    EdgeMasks { is_filtered: cast(excess.simd_eq(u8x16::ZERO)), has_high_variance }
}

#[inline(always)]
fn to_signed(pixels: u8x16) -> i8x16 {
    cast(pixels ^ u8x16::splat(0x80))
}

#[inline(always)]
fn to_unsigned(values: i8x16) -> u8x16 {
    cast::<_, u8x16>(values) ^ u8x16::splat(0x80)
}

/// Returns `outer + 3 * (q0 - p0)`, clamped.
#[inline(always)]
fn compute_adjustment(outer: i8x16, p0: i8x16, q0: i8x16) -> i8x16 {
    let step = q0.saturating_sub(p0);
    outer.saturating_add(step).saturating_add(step).saturating_add(step)
}

/// Moves `p0` and `q0` toward each other by an eighth of `adjustment`, and returns the decrement of `q0`.
#[inline(always)]
fn adjust_inner_pixels(adjustment: i8x16, p0: &mut i8x16, q0: &mut i8x16) -> i8x16 {
    let decrement = adjustment.saturating_add(i8x16::splat(4)) >> 3;
    *q0 = q0.saturating_sub(decrement);
    *p0 = p0.saturating_add(adjustment.saturating_add(i8x16::splat(3)) >> 3);
    decrement
}

#[inline(never)]
fn filter_macroblock_edge(strength: &FilterStrength, before: &mut [u8x16; 4], after: &mut [u8x16; 4]) {
    let masks = compute_masks(strength, strength.macroblock_edge_limit, before, after);
    let mut p = [to_signed(before[3]), to_signed(before[2]), to_signed(before[1])];
    let mut q = [to_signed(after[0]), to_signed(after[1]), to_signed(after[2])];
    let adjustment = compute_adjustment(p[1].saturating_sub(q[1]), p[0], q[0]) & masks.is_filtered;
    adjust_inner_pixels(adjustment & masks.has_high_variance, &mut p[0], &mut q[0]);
    // The pixels at distances 2, 1 and 0 from the edge move by 9, 18 and 27 128ths of the adjustment.
    let [low, high] = widen_to_i16(adjustment & !masks.has_high_variance);
    let increments = [low * i16x8::splat(9), high * i16x8::splat(9)];
    let mut sums = [i16x8::splat(63); 2];
    for distance in [2, 1, 0] {
        sums = [sums[0] + increments[0], sums[1] + increments[1]];
        let delta: i8x16 = cast(narrow_to_i8(sums[0] >> 7, sums[1] >> 7));
        before[3 - distance] = to_unsigned(p[distance].saturating_add(delta));
        after[distance] = to_unsigned(q[distance].saturating_sub(delta));
    }
}

/// Filters the edge between each two consecutive `strips`.
#[inline(never)]
fn filter_subblock_edges(strength: &FilterStrength, mut strips: &mut [[u8x16; 4]]) {
    while let [before, rest @ ..] = strips
        && let [after, ..] = rest
    {
        let masks = compute_masks(strength, strength.subblock_edge_limit, before, after);
        let p1 = to_signed(before[2]);
        let mut p0 = to_signed(before[3]);
        let mut q0 = to_signed(after[0]);
        let q1 = to_signed(after[1]);
        let adjustment = compute_adjustment(p1.saturating_sub(q1) & masks.has_high_variance, p0, q0);
        let decrement = adjust_inner_pixels(adjustment & masks.is_filtered, &mut p0, &mut q0);
        // In the unsigned representation, the mean with the code of zero is half of the value, rounded up.
        let half = to_signed(to_unsigned(decrement).average_ceil(u8x16::splat(0x80)));
        let outer_delta = half & !masks.has_high_variance;
        before[2] = to_unsigned(p1.saturating_add(outer_delta));
        before[3] = to_unsigned(p0);
        after[0] = to_unsigned(q0);
        after[1] = to_unsigned(q1.saturating_sub(outer_delta));
        strips = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Filters the 8 `pixels` across one edge.
    fn filter_naively(pixels: &mut [i32; 8], strength: &FilterStrength, is_macroblock_edge: bool) {
        let get_limit = |limit: u8x16| i32::from(limit.as_array()[0]);
        let clamp = |value: i32| value.clamp(-128, 127);
        let [_, _, p1, p0, q0, q1, _, _] = *pixels;
        let edge_limit = if is_macroblock_edge { strength.macroblock_edge_limit } else { strength.subblock_edge_limit };
        let is_smooth =
            [0, 1, 2, 4, 5, 6].iter().all(|&i| (pixels[i] - pixels[i + 1]).abs() <= get_limit(strength.interior_limit));
        if 2 * (p0 - q0).abs() + (p1 - q1).abs() / 2 > get_limit(edge_limit) || !(strength.is_simple || is_smooth) {
            return;
        }
        let is_narrow =
            strength.is_simple || (p1 - p0).abs().max((q1 - q0).abs()) > get_limit(strength.variance_threshold);
        let adjustment = clamp(3 * (q0 - p0) + if is_narrow || is_macroblock_edge { clamp(p1 - q1) } else { 0 });
        let [p_delta, q_delta] = [3, 4].map(|bias| clamp(adjustment + bias) >> 3);
        let deltas = match (is_narrow, is_macroblock_edge) {
            (true, _) => [[p_delta, q_delta], [0; 2], [0; 2]],
            (false, true) => [27, 18, 9].map(|weight| [(weight * adjustment + 63) >> 7; 2]),
            (false, false) => [[p_delta, q_delta], [(q_delta + 1) >> 1; 2], [0; 2]],
        };
        for (distance, [p_delta, q_delta]) in deltas.into_iter().enumerate() {
            pixels[3 - distance] = (pixels[3 - distance] + p_delta).clamp(0, 255);
            pixels[4 + distance] = (pixels[4 + distance] - q_delta).clamp(0, 255);
        }
    }

    /// Returns a sample of the left, top and current macroblock. The origin is the current one's first sample.
    fn locate_sample(macroblocks: &mut [Macroblock; 3], plane: usize, [y, x]: [i32; 2]) -> &mut u8 {
        let macroblock = &mut macroblocks[if x < 0 {
            0
        } else if y < 0 {
            1
        } else {
            2
        }];
        match plane {
            0 => &mut macroblock.luma[y as usize % 16].as_mut_array()[x as usize % 16],
            _ => &mut macroblock.chroma[y as usize % 8].as_mut_array()[8 * (plane - 1) + x as usize % 8],
        }
    }

    #[test]
    fn macroblock_filter_matches_scalar_reference() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..600 {
            let strength = FilterStrength::new(random.u8(1..64), random.u8(..8), random.u8(..4) == 0);
            let amplitude = 255 >> random.u8(..8);
            let mut expected = [(); 3].map(|()| Macroblock::generate(&mut random, amplitude));
            let has_neighbor = [random.bool(), random.bool()];
            let filters_subblocks = random.bool();
            let [mut left, mut top, mut current] = expected;
            let left_neighbor = has_neighbor[0].then_some(&mut left);
            filter_macroblock(
                &strength,
                filters_subblocks,
                left_neighbor,
                has_neighbor[1].then_some(&mut top),
                &mut current,
            );
            for (plane, size) in [16, 8, 8].into_iter().enumerate().take(if strength.is_simple { 1 } else { 3 }) {
                for (direction, has_neighbor) in has_neighbor.into_iter().enumerate() {
                    let edges =
                        (0..size).step_by(4).filter(|&edge| if edge == 0 { has_neighbor } else { filters_subblocks });
                    for (edge, lane) in edges.flat_map(|edge| (0..size).map(move |lane| (edge, lane))) {
                        let positions = [-4, -3, -2, -1, 0, 1, 2, 3]
                            .map(|offset| [[lane, edge + offset], [edge + offset, lane]][direction]);
                        let mut pixels =
                            positions.map(|position| i32::from(*locate_sample(&mut expected, plane, position)));
                        filter_naively(&mut pixels, &strength, edge == 0);
                        for (position, pixel) in positions.into_iter().zip(pixels) {
                            *locate_sample(&mut expected, plane, position) = pixel as u8;
                        }
                    }
                }
            }
            assert_eq!([left, top, current], expected);
        }
    }
}
