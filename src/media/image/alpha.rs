//! Combines the colors of a row with its alpha channel, with the rounding of Pillow.

use bytemuck::cast;
use wide::{f32x4, i16x8, i32x4, u8x16, u16x8};

use super::pixels::{Raster, Sample};
use crate::tensor::simd::{interleave, narrow_to_i8, narrow_to_i16};

/// Multiplies colors by alpha, so that resizing does not mix the colors of transparent pixels into their neighbors.
pub(super) fn premultiply_alpha(raster: Raster, row: &mut [u8]) {
    match raster.dtype {
        Sample::Uint8 => blend_colors_u8(raster.channels, 0, row),
        _ => map_colors_float(raster, row, &|color, alpha| color * alpha),
    }
}

/// The inverse of [`premultiply_alpha`]. The color of a transparent pixel does not change.
pub(super) fn unpremultiply_alpha(raster: Raster, row: &mut [u8]) {
    match raster.dtype {
        Sample::Uint8 => map_colors_u8(raster.channels, row, divide_unorm8),
        _ => map_colors_float(raster, row, &|color, alpha| if alpha > 0.0 { color / alpha } else { color }),
    }
}

/// Blends the colors over opaque white, as Pillow's `alpha_composite` does. The alpha channel is not changed.
pub(super) fn composite_on_white(raster: Raster, row: &mut [u8]) {
    let white = f64::from(raster.dtype.white_level());
    match raster.dtype {
        Sample::Uint8 => blend_colors_u8(raster.channels, 255, row),
        _ => map_colors_float(raster, row, &|color, alpha| color * alpha + white * (1.0 - alpha)),
    }
}

/// Replaces each color sample with `map` of itself and its alpha, which is from 0 to 1.
#[inline(never)]
fn map_colors_float(raster: Raster, row: &mut [u8], map: &dyn Fn(f64, f64) -> f64) {
    let dtype = raster.dtype;
    let alpha_channel = raster.channels - 1;
    for pixel in row.chunks_exact_mut(raster.pixel_bytes()) {
        let alpha = f64::from(dtype.load(pixel, alpha_channel) / dtype.white_level());
        for channel in 0..alpha_channel {
            dtype.store(pixel, channel, map(dtype.load(pixel, channel).into(), alpha));
        }
    }
}

/// Replaces the samples with `map` of themselves and their alphas. `map` must be the identity where alpha is 255, which
/// is the value that it receives for the alpha channel itself.
#[inline(always)]
fn map_colors_u8(channels: usize, row: &mut [u8], map: impl Fn(u8x16, u8x16) -> u8x16) {
    const LANE_INDICES: u8x16 = u8x16::from_array([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]);
    let alpha_indices = LANE_INDICES | u8x16::splat(channels as u8 - 1);
    let is_alpha = alpha_indices.simd_eq(LANE_INDICES);
    let (vectors, tail) = row.as_chunks_mut::<16>();
    let mut padded_tail = [[0; 16]];
    padded_tail[0][..tail.len()].copy_from_slice(tail);
    for part in &mut [vectors, &mut padded_tail] {
        for vector in part.iter_mut() {
            let samples = u8x16::from_array(*vector);
            *vector = map(samples, samples.shuffle_zeroing(alpha_indices) | is_alpha).to_array();
        }
    }
    tail.copy_from_slice(&padded_tail[0][..tail.len()]);
}

/// Blends the colors over `background`, which is 0 or 255.
#[inline(never)]
fn blend_colors_u8(channels: usize, background: u8, row: &mut [u8]) {
    let inversion = u8x16::splat(background);
    map_colors_u8(channels, row, |colors, alphas| multiply_unorm8(colors ^ inversion, alphas) ^ inversion);
}

/// Returns `colors * alphas / 255`, rounded to nearest.
#[inline(always)]
fn multiply_unorm8(colors: u8x16, alphas: u8x16) -> u8x16 {
    let divide = |products: u16x8| {
        let biased = products + u16x8::splat(128);
        // As a signed value, the quotient is not changed by saturation.
        cast::<_, i16x8>(biased + (biased >> 8)) >> 8
    };
    narrow_to_i8(
        divide(u16x8::from_u8x16_low(colors) * u16x8::from_u8x16_low(alphas)),
        divide(u16x8::from_u8x16_high(colors) * u16x8::from_u8x16_high(alphas)),
    )
}

/// Returns `255 * colors / alphas`, rounded down and clamped. An alpha of 0 counts as 255.
#[inline(always)]
fn divide_unorm8(colors: u8x16, alphas: u8x16) -> u8x16 {
    #[inline(always)]
    fn divide_quarter(colors: u8x16, alphas: u8x16) -> i32x4 {
        // Adding 2^15 leaves 8 fraction bits in the mantissa. A quotient that is no integer is at least 1/255 below the
        // next one, so that rounding cannot carry into the integer bits.
        const OFFSET: f32 = 32768.0;
        let to_float = |samples: u8x16| cast::<_, i32x4>(samples).round_float();
        let quotients = to_float(colors) * f32x4::splat(255.0) / to_float(alphas);
        (cast::<_, i32x4>(quotients + f32x4::splat(OFFSET)) << 16) >> 24
    }
    let alphas = alphas | alphas.simd_eq(u8x16::ZERO);
    let colors = interleave::<1, _>(colors.min(alphas), u8x16::ZERO);
    let alphas = interleave::<1, _>(alphas, u8x16::ZERO);
    let mut halves = [i16x8::ZERO; 2];
    for half in 0..2 {
        let colors = interleave::<2, _>(colors[half], u8x16::ZERO);
        let alphas = interleave::<2, _>(alphas[half], u8x16::ZERO);
        halves[half] = narrow_to_i16(divide_quarter(colors[0], alphas[0]), divide_quarter(colors[1], alphas[1]));
    }
    narrow_to_i8(halves[0], halves[1])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uint8_kernels_match_integer_division_for_every_color_and_alpha() {
        type Case = (fn(Raster, &mut [u8]), fn(u32, u32) -> u32);
        let cases: [Case; 3] = [
            (premultiply_alpha, |color, alpha| (color * alpha + 127) / 255),
            (unpremultiply_alpha, |color, alpha| (255 * color).checked_div(alpha).unwrap_or(color).min(255)),
            (composite_on_white, |color, alpha| (color * alpha + 255 * (255 - alpha) + 127) / 255),
        ];
        // The last three pixels are a partial vector.
        let width = (1 << 16) + 3;
        for (kernel, reference) in cases {
            for channels in [2, 4] {
                let create_row = |map: fn(u32, u32) -> u32| -> Vec<u8> {
                    let create_pixel = move |index: u32| {
                        let alpha = (index / 256 + 100) % 256;
                        (1..channels).map(move |channel| map((index + 85 * channel) % 256, alpha)).chain([alpha])
                    };
                    (0..width).flat_map(create_pixel).map(|sample| sample as u8).collect()
                };
                let mut row = create_row(|color, _| color);
                let raster =
                    Raster { height: 1, width: width as usize, channels: channels as usize, dtype: Sample::Uint8 };
                kernel(raster, &mut row);
                assert!(row == create_row(reference), "{channels} channels");
            }
        }
    }
}
