//! Converts 8-bit 4:2:0 YUV to packed RGB. A chroma sample applies to 2×2 pixels, as in ffmpeg's unscaled conversion.
//!
//! The arithmetic is 16-bit fixed point, and each result is within 0.55 of the exact value.

use bytemuck::cast;
use wide::{i16x8, u8x16, u64x2};

use super::shuffle::Shuffle;
use super::simd::interleave;
use crate::{Result, bail, ensure};

/// The fixed-point form of a color matrix and range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct YuvCoefficients(
    /// The black level; the luma gain, times 2^14; and the gains of V in red, U in green, V in green and U in blue,
    /// each times 2^13.
    pub [i16; 6],
);

impl YuvCoefficients {
    /// `matrix` is `bt601`, `bt709` or `bt2020`, and `range` is `limited` or `full`.
    ///
    /// # Errors
    /// `InvalidArgument` for any other name.
    pub fn new(matrix: &str, range: &str) -> Result<Self> {
        let (red, blue): (f64, f64) = match matrix {
            "bt601" => (0.299, 0.114),
            "bt709" => (0.2126, 0.0722),
            "bt2020" => (0.2627, 0.0593),
            _ => bail!(InvalidArgument, "the color matrix must be bt601, bt709 or bt2020, got {matrix}"),
        };
        match range {
            "limited" | "full" => Ok(Self::from_luma_weights(red, blue, range == "full")),
            _ => bail!(InvalidArgument, "the color range must be limited or full, got {range}"),
        }
    }

    /// Creates the coefficients of the matrix in which `red` and `blue` are the luma weights Kr and Kb.
    pub fn from_luma_weights(red: f64, blue: f64, is_full_range: bool) -> Self {
        let (black_level, luma_gain, chroma_gain) =
            if is_full_range { (0.0, 1.0, 1.0) } else { (16.0, 255.0 / 219.0, 255.0 / 224.0) };
        let green = 1.0 - red - blue;
        let [red_v, blue_u] = [red, blue].map(|weight| 2.0 * (1.0 - weight) * chroma_gain * 8192.0);
        let exact = [black_level, luma_gain * 16384.0, red_v, -blue_u * blue / green, -red_v * red / green, blue_u];
        Self(exact.map(|value: f64| value.round() as i16))
    }

    fn convert_pixel(self, y: u8, u: u8, v: u8) -> [u8; 3] {
        let [black_level, luma_gain, red_v, green_u, green_v, blue_u] = self.0.map(i32::from);
        let mul_q15 = |value: i32, coefficient: i32| (value * coefficient + 0x4000) >> 15;
        let luma = mul_q15((i32::from(y) - black_level) << 7, luma_gain) + 32;
        let [u, v] = [u, v].map(|chroma| (i32::from(chroma) - 128) << 8);
        [mul_q15(v, red_v), mul_q15(u, green_u) + mul_q15(v, green_v), mul_q15(u, blue_u)]
            .map(|chroma| ((luma + chroma) >> 6).clamp(0, 255) as u8)
    }
}

/// One plane of a YUV image.
#[derive(Clone, Copy, Debug)]
pub struct YuvPlane<'a> {
    /// Starts at the first row.
    pub bytes: &'a [u8],
    /// The distance in bytes from one row to the next.
    pub stride: usize,
}

impl<'a> YuvPlane<'a> {
    fn get_row(self, index: usize, len: usize) -> Option<&'a [u8]> {
        self.bytes.get(index.checked_mul(self.stride)?..)?.get(..len)
    }
}

/// The chroma samples of one row of pixels.
#[derive(Clone, Copy)]
enum ChromaRow<'a> {
    Interleaved(&'a [u8]),
    Planar(&'a [u8], &'a [u8]),
}

/// Converts an image that is `width` pixels wide and has as many rows as `rgb` holds. `planes` are Y and UV (NV12), or
/// Y, U and V (I420).
///
/// # Errors
/// `InvalidArgument` unless there are two or three planes, each is long enough, and `rgb` holds whole rows.
pub fn yuv_to_rgb(planes: &[YuvPlane], width: usize, coefficients: YuvCoefficients, rgb: &mut [u8]) -> Result<()> {
    let row_size = width.saturating_mul(3);
    ensure!(
        width > 0 && rgb.len().is_multiple_of(row_size),
        InvalidArgument,
        "the RGB buffer must hold whole rows of {width} pixels, got {} bytes",
        rgb.len()
    );
    let chroma_width = width.div_ceil(2);
    let get_rows = |row: usize| match *planes {
        [y, uv] => Some((y.get_row(row, width)?, ChromaRow::Interleaved(uv.get_row(row / 2, 2 * chroma_width)?))),
        [y, u, v] => {
            let chroma = ChromaRow::Planar(u.get_row(row / 2, chroma_width)?, v.get_row(row / 2, chroma_width)?);
            Some((y.get_row(row, width)?, chroma))
        }
        _ => None,
    };
    let converter = VectorConverter::new(coefficients);
    for (row, rgb) in rgb.chunks_exact_mut(row_size).enumerate() {
        let Some((luma, chroma)) = get_rows(row) else {
            bail!(InvalidArgument, "expected 2 or 3 YUV planes that contain row {row} of an image {width} pixels wide")
        };
        let converted_count = converter.convert_row(luma, chroma, rgb);
        for (x, pixel) in rgb.as_chunks_mut().0.iter_mut().enumerate().skip(converted_count) {
            *pixel = match chroma {
                ChromaRow::Interleaved(uv) => coefficients.convert_pixel(luma[x], uv[x & !1], uv[x | 1]),
                ChromaRow::Planar(u, v) => coefficients.convert_pixel(luma[x], u[x / 2], v[x / 2]),
            };
        }
    }
    Ok(())
}

/// Computes [`YuvCoefficients::convert_pixel`] for 16 pixels at a time.
struct VectorConverter {
    coefficients: [i16x8; 6],
    interleave_rgb: Shuffle<3>,
}

impl VectorConverter {
    fn new(coefficients: YuvCoefficients) -> Self {
        Self { coefficients: coefficients.0.map(i16x8::splat), interleave_rgb: Shuffle::interleave(1) }
    }

    /// Converts the whole groups of 16 pixels in a row, and returns their number of pixels.
    fn convert_row(&self, luma: &[u8], chroma: ChromaRow, rgb: &mut [u8]) -> usize {
        let groups = luma.as_chunks::<16>().0.iter().zip(rgb.as_chunks_mut::<48>().0);
        match chroma {
            ChromaRow::Interleaved(uv) => {
                for ((y, rgb), uv) in groups.zip(uv.as_chunks::<16>().0) {
                    *rgb = self.convert_group(cast(*y), cast(*uv));
                }
            }
            ChromaRow::Planar(u, v) => {
                for ((y, rgb), (u, v)) in groups.zip(u.as_chunks().0.iter().zip(v.as_chunks().0)) {
                    let [u, v] = [u, v].map(|samples| u64x2::splat(u64::from_le_bytes(*samples)));
                    *rgb = self.convert_group(cast(*y), cast(interleave::<1, _>(u, v)[0]));
                }
            }
        }
        luma.len() / 16 * 16
    }

    /// Each lane of `uv` has U in its low byte and V in its high byte.
    #[inline(always)]
    fn convert_group(&self, y: u8x16, uv: i16x8) -> [u8; 48] {
        let [black_level, luma_gain, red_v, green_u, green_v, blue_u] = self.coefficients;
        let scale_luma = |y: i16x8| ((y - black_level) << 7u32).mul_scale_round(luma_gain) + i16x8::splat(32);
        let [y_low, y_high] = interleave::<1, _>(cast(y), i16x8::ZERO);
        let luma_low = scale_luma(y_low);
        let luma_high = scale_luma(y_high);
        let centered_uv = uv ^ cast::<_, i16x8>(u8x16::splat(128));
        let u = centered_uv << 8u32;
        let v = centered_uv & i16x8::splat(!0xff);
        let add_luma = |chroma: i16x8| {
            let [low, high] = interleave::<2, _>(chroma, chroma);
            u8x16::narrow_i16x8(luma_low.saturating_add(low) >> 6u32, luma_high.saturating_add(high) >> 6u32)
        };
        let red = add_luma(v.mul_scale_round(red_v));
        let green = add_luma(u.mul_scale_round(green_u) + v.mul_scale_round(green_v));
        let blue = add_luma(u.mul_scale_round(blue_u));
        cast(self.interleave_rgb.apply([red, green, blue]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn converts_the_primaries_of_each_standard() {
        // The limited-range YUV values of red, green and blue in each standard's color bars.
        for (matrix, bars) in [
            ("bt601", [[81, 90, 240], [145, 54, 34], [41, 240, 110]]),
            ("bt709", [[63, 102, 240], [173, 42, 26], [32, 240, 118]]),
            ("bt2020", [[74, 97, 240], [164, 47, 25], [29, 240, 119]]),
        ] {
            let coefficients = YuvCoefficients::new(matrix, "limited").unwrap();
            for (primary, [y, u, v]) in bars.into_iter().enumerate() {
                // 16 pixels take the vector path, and 2 take the scalar path.
                let uv = [u, v].repeat(9);
                let planes = [YuvPlane { bytes: &[y; 18], stride: 18 }, YuvPlane { bytes: &uv, stride: 18 }];
                let mut rgb = [9; 3 * 18];
                yuv_to_rgb(&planes, 18, coefficients, &mut rgb).unwrap();
                for (index, actual) in rgb.into_iter().enumerate() {
                    let expected = if index % 3 == primary { 255 } else { 0 };
                    assert!(actual.abs_diff(expected) <= 1, "{matrix}: {rgb:?}");
                }
            }
        }
    }

    #[test]
    fn rejects_short_planes() {
        let plane = YuvPlane { bytes: &[0; 5], stride: 3 };
        let coefficients = YuvCoefficients::new("bt601", "full").unwrap();
        assert!(yuv_to_rgb(&[plane; 3], 3, coefficients, &mut [0; 18]).is_err());
    }
}
