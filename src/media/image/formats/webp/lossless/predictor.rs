//! Inverts the predictor transform (RFC 9649, section 3.5.1).
//!
//! A pixel depends on the one to its left, so each vector holds one pixel, and its lanes are the channels.

use bytemuck::cast;
use wide::{u8x16, u32x4};

use super::entropy::TileImage;
use crate::tensor::simd::U8x16Ext;

const OPAQUE_BLACK: u32 = 0xff00_0000;
const LEFT_MODE: u32 = 1;
const TOP_MODE: u32 = 2;

pub struct Predictor {
    /// The green channel holds the mode of each tile.
    tiles: TileImage,
    width: usize,
    /// The previous row, with one more pixel at each end.
    top_row: Vec<u32>,
}

impl Predictor {
    pub fn new(tiles: TileImage, width: usize) -> Self {
        Self { tiles, width, top_row: vec![0; width + 2] }
    }

    /// Replaces the residuals of row `y` with its pixels. Calls must be in the order of the rows.
    pub fn invert_row(&mut self, y: usize, row: &mut [u32]) {
        let Self { tiles, width, top_row } = self;
        let row = &mut row[..*width];
        if y == 0 {
            add_predictions(LEFT_MODE, OPAQUE_BLACK, top_row, row);
        } else {
            add_predictions(TOP_MODE, 0, top_row, &mut row[..1]);
            // The pixel above and to the right of the last column is the first of the current row.
            top_row[*width + 1] = row[0];
            let mut start = 1;
            for (column, tile) in tiles.get_row(y).iter().enumerate() {
                let end = row.len().min((column + 1) << tiles.size_bits);
                add_predictions((tile >> 8) & 15, row[start - 1], &top_row[start..], &mut row[start..end]);
                start = end;
            }
        }
        top_row[1..=*width].copy_from_slice(row);
    }
}

#[inline(always)]
fn broadcast_pixel(pixel: u32) -> u8x16 {
    cast(u32x4::splat(pixel))
}

/// Adds the prediction of `mode` to each of `pixels`. `top_row` starts above `left`, the pixel that precedes them.
#[inline(never)]
fn add_predictions(mode: u32, left: u32, top_row: &[u32], pixels: &mut [u32]) {
    let mut left = broadcast_pixel(left);
    let top_row = &top_row[..pixels.len() + 2];
    macro_rules! predict_with {
        (|$top_left:pat_param, $top:pat_param, $top_right:pat_param| $prediction:expr) => {
            for (pixel, &[top_left, top, top_right]) in pixels.iter_mut().zip(top_row.array_windows()) {
                let $top_left = broadcast_pixel(top_left);
                let $top = broadcast_pixel(top);
                let $top_right = broadcast_pixel(top_right);
                left = broadcast_pixel(*pixel) + $prediction;
                *pixel = cast::<_, [u32; 4]>(left)[0];
            }
        };
    }
    match mode {
        1 => predict_with!(|_, _, _| left),
        2 => predict_with!(|_, top, _| top),
        3 => predict_with!(|_, _, top_right| top_right),
        4 => predict_with!(|top_left, _, _| top_left),
        5 => predict_with!(|_, top, top_right| left.average_floor(top_right).average_floor(top)),
        6 => predict_with!(|top_left, _, _| left.average_floor(top_left)),
        7 => predict_with!(|_, top, _| left.average_floor(top)),
        8 => predict_with!(|top_left, top, _| top_left.average_floor(top)),
        9 => predict_with!(|_, top, top_right| top.average_floor(top_right)),
        10 => predict_with!(|top_left, top, top_right| {
            left.average_floor(top_left).average_floor(top.average_floor(top_right))
        }),
        11 => predict_with!(|top_left, top, _| select_nearer(left, top, top_left)),
        12 => predict_with!(|top_left, top, _| left.add_difference(top, top_left)),
        13 => predict_with!(|top_left, top, _| extrapolate_half(left.average_floor(top), top_left)),
        _ => predict_with!(|_, _, _| broadcast_pixel(OPAQUE_BLACK)),
    }
}

/// Returns whichever of `left` and `top` has the smaller Manhattan distance to `left + top - top_left`.
#[inline(always)]
fn select_nearer(left: u8x16, top: u8x16, top_left: u8x16) -> u8x16 {
    let is_left_nearer = left.abs_diff(top_left).sum_quads().simd_gt(top.abs_diff(top_left).sum_quads());
    cast::<_, u8x16>(is_left_nearer).select(left, top)
}

/// Returns `mean + (mean - top_left) / 2`, clamped. The division rounds toward zero.
#[inline(always)]
fn extrapolate_half(mean: u8x16, top_left: u8x16) -> u8x16 {
    mean.saturating_add(mean.saturating_sub(top_left).halve()).saturating_sub(top_left.saturating_sub(mean).halve())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn predict_naively(mode: u32, neighbors: [u32; 4]) -> [i32; 4] {
        let [left, top_left, top, top_right] = neighbors.map(|pixel| pixel.to_le_bytes().map(i32::from));
        let measure_distance =
            |pixel: [i32; 4]| (0..4).map(|i| (left[i] + top[i] - top_left[i] - pixel[i]).abs()).sum::<i32>();
        let average = |a: i32, b: i32| (a + b) / 2;
        std::array::from_fn(|i| match mode {
            1 => left[i],
            2 => top[i],
            3 => top_right[i],
            4 => top_left[i],
            5 => average(average(left[i], top_right[i]), top[i]),
            6 => average(left[i], top_left[i]),
            7 => average(left[i], top[i]),
            8 => average(top_left[i], top[i]),
            9 => average(top[i], top_right[i]),
            10 => average(average(left[i], top_left[i]), average(top[i], top_right[i])),
            11 if measure_distance(left) < measure_distance(top) => left[i],
            11 => top[i],
            12 => (left[i] + top[i] - top_left[i]).clamp(0, 255),
            13 => (average(left[i], top[i]) + (average(left[i], top[i]) - top_left[i]) / 2).clamp(0, 255),
            _ => [0, 0, 0, 255][i],
        })
    }

    #[test]
    fn every_mode_matches_its_scalar_formula() {
        let mut random = fastrand::Rng::with_seed(7);
        // The second mask makes equal distances frequent.
        for (mode, mask) in (0..16).flat_map(|mode| [(mode, u32::MAX), (mode, 0x0101_0101)]) {
            let top_row: [u32; 202] = std::array::from_fn(|_| random.u32(..) & mask);
            let residuals: [u32; 200] = std::array::from_fn(|_| random.u32(..) & mask & (mask << 7));
            let mut left = random.u32(..) & mask;
            let mut pixels = residuals;
            add_predictions(mode, left, &top_row, &mut pixels);
            for x in 0..pixels.len() {
                let prediction = predict_naively(mode, [left, top_row[x], top_row[x + 1], top_row[x + 2]]);
                left = u32::from_le_bytes(std::array::from_fn(|i| {
                    residuals[x].to_le_bytes()[i].wrapping_add(prediction[i] as u8)
                }));
                assert_eq!(pixels[x], left, "mode {mode}");
            }
        }
    }
}
