//! Validates and corrects the YUV-to-RGB conversion of a browser whose decoder outputs only RGB, as Firefox's does.
//!
//! The browser decodes a probe frame of one known color with the video's tags. The result shows whether its conversion
//! is exact, has the known error of libyuv, or loses information.

use super::codec::Codec;
use super::color::ColorTags;
use crate::tensor::{YuvPlane, yuv_to_rgb};
use crate::{Result, bail};

/// A lossless 16×16 VP9 key frame filled with `PROBE_YUV`. It is the payload after the 44 header bytes of:
/// `ffmpeg -f lavfi -i color=s=16x16:d=0.04,format=yuv420p,geq=lum=180:cb=48:cr=160 -c:v vp9 -lossless 1 probe.ivf`
const PROBE_FRAME: [u8; 42] = [
    0x82, 0x49, 0x83, 0x42, 0x00, 0x00, 0xF0, 0x00, 0xF6, 0x00, 0x38, 0x24, 0x1C, 0x18, 0x00, 0x00, 0x00, 0x20, 0x00,
    0x00, 0x10, 0xBF, 0xFF, 0xFF, 0xD1, 0x14, 0x00, 0x31, 0xFF, 0xFF, 0xFF, 0xF8, 0x7A, 0x48, 0x70, 0xFF, 0xFF, 0xFF,
    0xCB, 0xF2, 0x00, 0x00,
];
/// No matrix or range clips this color, and BT.601, BT.709 and BT.2020 differ on it by more than `TOLERANCE`.
const PROBE_YUV: [u8; 3] = [180, 48, 160];
/// The rounding error of a conversion with 6-bit coefficients.
const TOLERANCE: u8 = 2;
/// libyuv caps the gain of U in blue at this value. The exact gain is 2.11 in limited-range BT.709.
const LIBYUV_MAX_BLUE_GAIN: f64 = 2.0;

/// Returns the probe frame, a VP9 key frame, tagged with `color`.
pub fn create_color_probe(color: ColorTags) -> Vec<u8> {
    Codec::Vp9.tag_packet(&[], &PROBE_FRAME, color).unwrap_or(PROBE_FRAME.to_vec())
}

/// Restores the blue that a capped gain lost: adds a multiple of blue minus luma, which is proportional to U.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct BlueCorrection {
    /// The weights of red, green and blue in the added term, times 2^16.
    weights: [i32; 3],
}

impl BlueCorrection {
    /// Returns the correction for a browser that decoded the probe for `color` to `actual`, or `None` if it needs none.
    /// Rejects any other error, such as the clipping of full-range video.
    pub fn from_probe(color: ColorTags, actual: [u8; 3]) -> Result<Option<Self>> {
        let [y, u, v] = PROBE_YUV;
        let planes = [YuvPlane { bytes: &[y], stride: 0 }, YuvPlane { bytes: &[u, v], stride: 0 }];
        let mut expected = [0; 3];
        yuv_to_rgb(&planes, 1, color.get_coefficients()?, &mut expected)?;
        let is_accurate =
            |pixel: [u8; 3]| (0..3).all(|channel| pixel[channel].abs_diff(expected[channel]) <= TOLERANCE);
        if is_accurate(actual) {
            return Ok(None);
        }

        let [red, blue] = color.get_luma_weights()?;
        let missing_gain = 2.0 * (1.0 - blue) * 255.0 / 224.0 - LIBYUV_MAX_BLUE_GAIN;
        let scale = 65536.0 * missing_gain / (LIBYUV_MAX_BLUE_GAIN + blue * missing_gain);
        let correction = Self { weights: [-red, red + blue - 1.0, 1.0 - blue].map(|weight| (weight * scale) as i32) };
        if color.has_full_range() || !is_accurate(correction.apply(actual)) {
            let range = if color.has_full_range() { "full" } else { "limited" };
            bail!(
                UnsupportedHost,
                "this browser converts {range}-range video with color matrix {} to RGB incorrectly (expected \
                 {expected:?}, got {actual:?}) and does not expose the YUV planes. Use another browser, or convert \
                 the video to limited-range BT.709",
                color.effective_matrix()
            );
        }
        Ok(Some(correction))
    }

    pub fn apply(self, [red, green, blue]: [u8; 3]) -> [u8; 3] {
        let [red_weight, green_weight, blue_weight] = self.weights;
        let term = red_weight * i32::from(red) + green_weight * i32::from(green) + blue_weight * i32::from(blue);
        [red, green, (i32::from(blue) + ((term + 0x8000) >> 16)).clamp(0, 255) as u8]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorCode;

    /// Limited-range BT.709 from the standard's formula, with `blue_gain` as the gain of U in blue.
    fn convert_bt709(yuv: [u8; 3], blue_gain: f64) -> [u8; 3] {
        let [y, u, v] = yuv.map(f64::from);
        let luma = 1.1644 * (y - 16.0);
        let chroma = [1.7927 * (v - 128.0), -0.2132 * (u - 128.0) - 0.5329 * (v - 128.0), blue_gain * (u - 128.0)];
        chroma.map(|term| (luma + term).round() as u8)
    }

    #[test]
    fn corrects_a_capped_blue_gain_and_leaves_an_exact_conversion_unchanged() {
        let color = ColorTags::new(1, None);
        assert_eq!(BlueCorrection::from_probe(color, convert_bt709(PROBE_YUV, 2.1124)), Ok(None));
        let correction = BlueCorrection::from_probe(color, convert_bt709(PROBE_YUV, 2.0)).unwrap().unwrap();
        // Red, green, blue, yellow, cyan, magenta and gray.
        let bars =
            [[63, 102, 240], [173, 42, 26], [32, 240, 118], [219, 16, 138], [188, 154, 16], [78, 214, 230], [99; 3]];
        for yuv in bars {
            let actual = correction.apply(convert_bt709(yuv, 2.0));
            assert!(actual[2].abs_diff(convert_bt709(yuv, 2.1124)[2]) <= 1, "{yuv:?}: {actual:?}");
        }
    }

    #[test]
    fn rejects_a_conversion_with_the_wrong_range_or_matrix() {
        for color in [ColorTags::new(1, Some(true)), ColorTags::new(6, None), ColorTags::new(9, None)] {
            let error = BlueCorrection::from_probe(color, convert_bt709(PROBE_YUV, 2.0)).unwrap_err();
            assert_eq!(error.code, ErrorCode::UnsupportedHost);
        }
    }
}
