//! Color tags, and the YUV matrices that they select.

use crate::tensor::YuvCoefficients;
use crate::{Result, bail};

/// The ITU-T H.273 code of the identity matrix, with which the planes are green, blue and red.
pub const IDENTITY: u8 = 0;
/// The H.273 code of BT.709, which is the same for primaries, transfer function and matrix.
pub const BT709: u8 = 1;
/// The H.273 code of the BT.601 matrix.
pub const BT601: u8 = 6;

/// The color tags of a bitstream or a container. Untagged video is limited-range BT.601, as in ffmpeg.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub struct ColorTags {
    /// The `MatrixCoefficients` code of ITU-T H.273.
    pub matrix: Option<u8>,
    /// Whether samples span 0 to 255, instead of 16 to 235.
    pub is_full_range: Option<bool>,
}

impl ColorTags {
    /// An unspecified or reserved `matrix` code becomes `None`.
    pub(super) fn new(matrix: u64, is_full_range: Option<bool>) -> Self {
        Self { matrix: matches!(matrix, 0 | 1 | 4..=17).then_some(matrix as u8), is_full_range }
    }

    pub(super) fn effective_matrix(self) -> u8 {
        self.matrix.unwrap_or(BT601)
    }

    pub(super) fn has_full_range(self) -> bool {
        self.is_full_range == Some(true)
    }

    /// Whether these tags of a bitstream explicitly select the same conversion as `expected`.
    pub(super) fn signals(self, expected: Self) -> bool {
        self.matrix == Some(expected.effective_matrix()) && self.has_full_range() == expected.has_full_range()
    }

    /// Returns the weights of red and blue in luma, Kr and Kb. Rejects a matrix that they do not define.
    pub(super) fn get_luma_weights(self) -> Result<[f64; 2]> {
        Ok(match self.effective_matrix() {
            1 => [0.2126, 0.0722],
            4 => [0.30, 0.11],
            5 | 6 => [0.299, 0.114],
            7 => [0.212, 0.087],
            9 => [0.2627, 0.0593],
            code => bail!(
                Unsupported,
                "color matrix {code} of ITU-T H.273 is not supported; expected BT.601, BT.709, BT.2020 with \
                 non-constant luminance, SMPTE 240M, FCC or RGB. Convert the video to BT.709"
            ),
        })
    }

    pub(super) fn get_coefficients(self) -> Result<YuvCoefficients> {
        let [red, blue] = self.get_luma_weights()?;
        Ok(YuvCoefficients::from_luma_weights(red, blue, self.has_full_range()))
    }
}
