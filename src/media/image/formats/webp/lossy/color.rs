//! Upsamples chroma bilinearly and converts BT.601 YUV to ARGB, with the rounding of libwebp.

use bytemuck::{cast, cast_slice, pod_read_unaligned};
use wide::{u8x16, u16x8};

use super::macroblock::Macroblock;
use crate::tensor::simd::interleave;

/// The gains of Y in every channel, V in red, U in green, V in green and U in blue, with 14 fraction bits.
const GAINS: [u16; 5] = [19077, 26149, 6419, 13320, 33050];
/// The magnitudes of the offsets of red, green and blue, with 6 fraction bits. Only that of green is positive.
const OFFSETS: [u16; 3] = [14234, 8708, 17685];

/// The vectors are fields, because V8 rebuilds a vector literal at each use.
struct Constants {
    /// The high byte and the low byte of each gain.
    gains: [[u16x8; 2]; 5],
    offsets: [u16x8; 3],
    chroma_bias: u16x8,
    max_sample: u16x8,
}

pub struct RowConverter {
    width: usize,
    height: usize,
    /// The U and V rows after vertical interpolation, times 4. Each has one vector of padding at both ends.
    chroma_rows: [Vec<u16>; 2],
    pixels: Vec<u32>,
    constants: Constants,
}

impl RowConverter {
    pub fn new(width: usize, height: usize) -> Self {
        let column_count = width.div_ceil(16);
        let constants = Constants {
            gains: GAINS.map(|gain| [u16x8::splat(gain >> 8), u16x8::splat(gain & 255)]),
            offsets: OFFSETS.map(u16x8::splat),
            chroma_bias: u16x8::splat(2),
            max_sample: u16x8::splat(255),
        };
        let chroma_row = vec![0; 8 * (column_count + 2)];
        let pixels = vec![0; 16 * column_count];
        Self { width, height, chroma_rows: [chroma_row.clone(), chroma_row], pixels, constants }
    }

    /// Returns row `y`. `rows_by_parity` holds the nearest even row of macroblocks and the nearest odd one.
    #[inline(never)]
    pub fn convert_row(&mut self, rows_by_parity: [&[Macroblock]; 2], y: usize) -> &mut [u32] {
        let near_y = y / 2;
        let far_y =
            if y.is_multiple_of(2) { near_y.saturating_sub(1) } else { (near_y + 1).min((self.height - 1) / 2) };
        let macroblocks = rows_by_parity[y / 16 % 2];
        let [u_row, v_row] = &mut self.chroma_rows;
        let inputs = macroblocks.iter().zip(rows_by_parity[far_y / 8 % 2]);
        let outputs = u_row[8..].as_chunks_mut::<8>().0.iter_mut().zip(v_row[8..].as_chunks_mut::<8>().0);
        // The horizontal weights add up to 4, so this becomes half of the divisor 16.
        let bias = self.constants.chroma_bias;
        for ((near, far), (u, v)) in inputs.zip(outputs) {
            let near = near.chroma[near_y % 8];
            let far = far.chroma[far_y % 8];
            *u = (blend_samples(u16x8::from_u8x16_low(near), u16x8::from_u8x16_low(far)) + bias).to_array();
            *v = (blend_samples(u16x8::from_u8x16_high(near), u16x8::from_u8x16_high(far)) + bias).to_array();
        }
        let chroma_end = 8 + self.width.div_ceil(2);
        for row in [&mut *u_row, &mut *v_row] {
            row[7] = row[8];
            row[chroma_end] = row[chroma_end - 1];
        }
        for (column, (macroblock, output)) in macroblocks.iter().zip(self.pixels.as_chunks_mut().0).enumerate() {
            let u = upsample_chroma(&u_row[8 * column + 7..8 * column + 17]);
            let v = upsample_chroma(&v_row[8 * column + 7..8 * column + 17]);
            *output = self.constants.convert_pixels(macroblock.luma[y % 16], u, v);
        }
        &mut self.pixels
    }
}

#[inline(always)]
fn blend_samples(near: u16x8, far: u16x8) -> u16x8 {
    near + near + near + far
}

/// Returns the chroma of 8 even pixels and 8 odd pixels, from their 8 `samples` and one more on each side.
#[inline(always)]
fn upsample_chroma(samples: &[u16]) -> [u16x8; 2] {
    let left: u16x8 = pod_read_unaligned(cast_slice(&samples[..8]));
    let center: u16x8 = pod_read_unaligned(cast_slice(&samples[1..9]));
    let right: u16x8 = pod_read_unaligned(cast_slice(&samples[2..10]));
    [blend_samples(center, left) >> 4, blend_samples(center, right) >> 4]
}

/// Returns `samples * gain >> 8`.
#[inline(always)]
fn apply_gain(samples: u16x8, [high, low]: &[u16x8; 2]) -> u16x8 {
    samples * *high + ((samples * *low) >> 8)
}

impl Constants {
    /// Returns red, green and blue.
    #[inline(always)]
    fn convert_samples(&self, y: u16x8, u: u16x8, v: u16x8) -> [u16x8; 3] {
        let [luma_gain, red_v, green_u, green_v, blue_u] = &self.gains;
        let luma = apply_gain(y, luma_gain);
        let red = (luma + apply_gain(v, red_v)).saturating_sub(self.offsets[0]);
        let green = (luma + self.offsets[1]).saturating_sub(apply_gain(u, green_u) + apply_gain(v, green_v));
        let blue = (luma + apply_gain(u, blue_u)).saturating_sub(self.offsets[2]);
        [self.max_sample.min(red >> 6), self.max_sample.min(green >> 6), self.max_sample.min(blue >> 6)]
    }

    /// `u` and `v` hold the even pixels and then the odd pixels.
    #[inline(always)]
    fn convert_pixels(&self, luma: u8x16, u: [u16x8; 2], v: [u16x8; 2]) -> [u32; 16] {
        let luma: u16x8 = cast(luma);
        let even = self.convert_samples(luma & self.max_sample, u[0], v[0]);
        let odd = self.convert_samples(luma >> 8, u[1], v[1]);
        let [red, green, blue]: [u8x16; 3] =
            cast([even[0] | (odd[0] << 8), even[1] | (odd[1] << 8), even[2] | (odd[2] << 8)]);
        let blue_green = interleave::<1, _>(blue, green);
        let red_alpha = interleave::<1, _>(red, u8x16::splat(255));
        cast([interleave::<2, _>(blue_green[0], red_alpha[0]), interleave::<2, _>(blue_green[1], red_alpha[1])])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_match_scalar_upsampling_and_conversion() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..40 {
            let width = random.usize(1..50);
            let height = random.usize(1..=32);
            let rows: [Vec<_>; 2] = std::array::from_fn(|_| {
                (0..width.div_ceil(16)).map(|_| Macroblock::generate(&mut random, 255)).collect()
            });
            let mut converter = RowConverter::new(width, height);
            for (y, x) in (0..height).flat_map(|y| (0..width).map(move |x| (y, x))) {
                let get_taps = |index: usize, length: usize| {
                    let far = if index.is_multiple_of(2) { (index / 2).saturating_sub(1) } else { index / 2 + 1 };
                    [(index / 2, 3), (far.min((length - 1) / 2), 1)]
                };
                let [u, v] = [0, 8].map(|plane| {
                    let mut sum = 8;
                    for (row, row_weight) in get_taps(y, height) {
                        for (column, weight) in get_taps(x, width) {
                            let sample = rows[row / 8][column / 8].chroma[row % 8].as_array()[plane + column % 8];
                            sum += row_weight * weight * i32::from(sample);
                        }
                    }
                    sum / 16
                });
                let luma = i32::from(rows[y / 16][x / 16].luma[y % 16].as_array()[x % 16]) * 19077 / 256;
                let red = luma + v * 26149 / 256 - 14234;
                let green = luma - u * 6419 / 256 - v * 13320 / 256 + 8708;
                let blue = luma + u * 33050 / 256 - 17685;
                let expected = [blue, green, red, 255 << 6].map(|value| (value >> 6).clamp(0, 255) as u8);
                assert_eq!(converter.convert_row([&rows[0], &rows[1]], y)[x].to_le_bytes(), expected);
            }
        }
    }
}
