//! Converts the components of a row to gray or to interleaved RGB, as libjpeg and Pillow do.

use std::hint::black_box;

use bytemuck::cast;
use wide::{i16x8, i32x4, u8x16};

use super::frame::Frame;
use crate::media::image::pixels::multiply_unorm8;
use crate::tensor::simd::{interleave, narrow_to_i8, narrow_to_i16, widen_to_i16};

/// The bytes after an output row that the conversion may overwrite.
pub const OUTPUT_PADDING: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum ColorSpace {
    Gray,
    Ycbcr,
    Rgb,
    /// Stored inverted, as Adobe's programs write it.
    Cmyk,
    Ycck,
}

impl ColorSpace {
    /// The frame header does not name a color space, so it is inferred from the JFIF and Adobe segments and the IDs.
    pub fn infer(frame: &Frame, is_jfif: bool, adobe_transform: Option<u8>) -> Self {
        match (frame.components.len(), adobe_transform) {
            (1, _) => Self::Gray,
            (4, None | Some(0)) => Self::Cmyk,
            (4, _) => Self::Ycck,
            _ if is_jfif => Self::Ycbcr,
            (_, Some(0)) => Self::Rgb,
            (_, None) if frame.components.iter().map(|component| component.id).eq(*b"RGB") => Self::Rgb,
            _ => Self::Ycbcr,
        }
    }

    /// Converts `width` pixels. Each of `rows` must be padded to a multiple of 16, and `output` by [`OUTPUT_PADDING`].
    pub fn convert_row(self, rows: [&[u8]; 4], width: usize, output: &mut [u8]) {
        let [first, second, third, black] = rows;
        match self {
            Self::Gray => output[..width].copy_from_slice(&first[..width]),
            Self::Ycbcr | Self::Ycck => convert_ycbcr([first, second, third], width, output),
            Self::Rgb | Self::Cmyk => {
                let pixels = output.as_chunks_mut().0.iter_mut().zip(&first[..width]).zip(second).zip(third);
                pixels.for_each(|(((pixel, &red), &green), &blue)| *pixel = [red, green, blue]);
            }
        }
        if matches!(self, Self::Cmyk | Self::Ycck) {
            let inversion = if self == Self::Ycck { 0xFF } else { 0 };
            for (pixel, &black) in output.as_chunks_mut::<3>().0.iter_mut().zip(&black[..width]) {
                pixel.iter_mut().for_each(|sample| *sample = multiply_unorm8(*sample ^ inversion, black));
            }
        }
    }
}

/// The vector constants of the conversion, which are loaded from memory because V8 rebuilds a literal at each use.
struct Constants {
    level_shift: u8x16,
    /// The weights of Cb and Cr in green, and the fractions of those in red and blue, all with 15 fraction bits.
    green_weights: i16x8,
    red_fraction: i16x8,
    blue_fraction: i16x8,
    rounding: i32x4,
    drop_fourth_bytes: u8x16,
}

static CONSTANTS: Constants = Constants {
    level_shift: u8x16::splat(128),
    green_weights: i16x8::from_array([-11277, -23401, -11277, -23401, -11277, -23401, -11277, -23401]),
    red_fraction: i16x8::splat(13173),
    blue_fraction: i16x8::splat(25297),
    rounding: i32x4::splat(1 << 14),
    drop_fourth_bytes: u8x16::from_array([0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0]),
};

/// Returns unclamped red, green and blue. The inputs and the results are all less 128.
#[inline(always)]
fn to_rgb(constants: &Constants, luma: i16x8, blue: i16x8, red: i16x8) -> [i16x8; 3] {
    let [low, high] = interleave::<2, _>(blue, red);
    let green = narrow_to_i16(
        (low.dot(constants.green_weights) + constants.rounding) >> 15,
        (high.dot(constants.green_weights) + constants.rounding) >> 15,
    );
    [
        luma + red + red.mul_scale_round(constants.red_fraction),
        luma + green,
        luma + blue + blue.mul_scale_round(constants.blue_fraction),
    ]
}

#[inline(never)]
fn convert_ycbcr(rows: [&[u8]; 3], width: usize, output: &mut [u8]) {
    let constants = black_box(&CONSTANTS);
    let [luma, blue, red] = rows.map(|row| &row.as_chunks::<16>().0[..width.div_ceil(16)]);
    let widen = |samples| widen_to_i16(cast(u8x16::from_array(samples) ^ constants.level_shift));
    let narrow = |low, high| narrow_to_i8(low, high) ^ constants.level_shift;
    for (index, ((&luma, &blue), &red)) in luma.iter().zip(blue).zip(red).enumerate() {
        let [luma, blue, red] = [widen(luma), widen(blue), widen(red)];
        let low = to_rgb(constants, luma[0], blue[0], red[0]);
        let high = to_rgb(constants, luma[1], blue[1], red[1]);
        let red_green = interleave::<1, _>(narrow(low[0], high[0]), narrow(low[1], high[1]));
        let blue = narrow(low[2], high[2]);
        let blue = interleave::<1, _>(blue, blue);
        let pixels = [interleave::<2, _>(red_green[0], blue[0]), interleave::<2, _>(red_green[1], blue[1])];
        let output = &mut output[48 * index..][..52];
        for (quarter, pixels) in pixels.as_flattened().iter().enumerate() {
            output[12 * quarter..][..16]
                .copy_from_slice(pixels.shuffle_zeroing(constants.drop_fourth_bytes).as_array());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conversion_matches_libjpeg_formulas_for_every_chroma_pair() {
        let mut random = fastrand::Rng::with_seed(6);
        let blue: Vec<u8> = (0..=255).collect();
        for red in 0..=255 {
            let luma: Vec<u8> = (0..256).map(|_| random.u8(..)).collect();
            let mut output = [0; 3 * 256 + OUTPUT_PADDING];
            ColorSpace::Ycbcr.convert_row([&luma, &blue, &[red; 256], &[]], 256, &mut output);
            for (x, pixel) in output.as_chunks().0[..256].iter().enumerate() {
                let [blue, red] = [blue[x], red].map(|chroma| i32::from(chroma) - 128);
                let offsets = [91881 * red, -22554 * blue - 46802 * red, 116_130 * blue];
                let expected =
                    offsets.map(|offset| (i32::from(luma[x]) + ((offset + 32768) >> 16)).clamp(0, 255) as u8);
                assert_eq!(*pixel, expected, "Cb {blue}, Cr {red}");
            }
        }
    }
}
