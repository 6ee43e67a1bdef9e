//! The parameters of an image transform.

use super::pixels::Sample;
use super::resize::Filter;

/// A size in pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
pub struct Size {
    /// The number of rows.
    pub height: u32,
    /// The number of columns.
    pub width: u32,
}

/// How an image is resized to a width and a height with a different aspect ratio.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "lowercase")]
pub enum Fit {
    /// Changes the aspect ratio.
    Stretch,
    /// Covers the target size, and crops the excess.
    Cover,
    /// Fits inside the target size, and pads the remainder.
    Letterbox,
    /// Fits inside the target size without padding, so the output may be smaller.
    Inside,
}

/// How the offset of a center crop is rounded when it is not an integer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "lowercase")]
pub enum Centering {
    /// Rounds to the even offset.
    #[default]
    Torchvision,
    /// Rounds down.
    Transformers,
}

/// A way to derive the resized size, beyond what the size fields of a [`Transform`] express alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub enum SizeRule {
    /// Stretches to `height` and `width`, each rounded to the nearest multiple of `size_multiple`.
    Nearest,
    /// Like `Nearest`, but scales both sides by whichever of the two factors is closer to 1.
    LeastScaling,
    /// Fits inside `height` and `width`, and rounds down.
    InsideFloor,
    /// Applies `shortest_edge` and `longest_edge`, and rounds down to a multiple of `size_multiple`.
    EdgesFloor,
    /// Applies `longest_edge`, and rounds halves up.
    LongestHalfUp,
    /// Keeps the pixel count from `shortest_edge` to `longest_edge`, with sides that are multiples of `size_multiple`.
    Area,
}

/// The values of the pixels that a [`Padding`] adds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub enum Fill {
    /// The background color, which is then normalized.
    Background,
    /// Zero after normalization.
    Zero,
    /// The mirrored image, with its edge pixels repeated.
    Symmetric,
}

/// Extends an image to a fixed size, or to a multiple.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub struct Padding {
    /// The padded size or, with `min_increase`, the numbers of which its sides are multiples.
    pub size: Size,
    /// The least number of pixels to add to each axis, when padding to a multiple.
    pub min_increase: Option<u32>,
    /// Pads both ends of each axis, with an odd pixel at the end. Otherwise only the bottom and the right are padded.
    pub is_centered: bool,
    /// The values of the added pixels.
    pub fill: Fill,
}

/// Splits an image into square patches, and writes each as `[channels, repeat_count, size, size]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub struct Patches {
    /// The side of a patch in pixels.
    pub size: u32,
    /// The side of a block of consecutive patches. Blocks, and the patches in each, are in row-major order.
    pub merge_size: u32,
    /// The number of video frames that the image stands for.
    pub repeat_count: u32,
}

/// Converts samples to `float32` as `(sample * rescale - mean) / std`.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(default)]
pub struct Normalize {
    /// The factor for 8-bit samples, 1/255 by default. Other sample types are first scaled to the range 0 to 255.
    pub rescale: Option<f64>,
    /// Empty for 0, one value for all channels, or one value per output channel.
    pub mean: Vec<f32>,
    /// Empty for 1, one value for all channels, or one value per output channel.
    pub std: Vec<f32>,
    /// Writes the output as CHW instead of HWC.
    pub planar: bool,
    /// Writes the output as patches, regardless of `planar`.
    pub patches: Option<Patches>,
}

/// The steps from a stored image to the output, applied in field order. The default is the identity.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(default, rename_all = "camelCase")]
pub struct Transform {
    /// Decodes a JPEG at the smallest of 1/2, 1/4 and 1/8 scale that is at least as large as the resized image.
    pub draft: bool,
    /// Composites the image over white if `channels` removes its alpha channel. Otherwise alpha is discarded.
    /// As in transformers, the per-entry alpha values of a PNG or TGA palette are always discarded.
    pub composite_on_white: bool,
    /// Converts to this channel count.
    pub channels: Option<usize>,
    /// Converts to this sample type.
    pub dtype: Option<Sample>,
    /// Rotates the image clockwise by 90 degrees if its longer side is not that of this size.
    pub align_long_axis: Option<Size>,
    /// Extends the bottom or the right with zeros, so that the image is square before it is resized.
    pub pad_to_square: bool,
    /// Resizes to this height. Without `width`, the aspect ratio is preserved.
    pub height: Option<u32>,
    /// Resizes to this width. Without `height`, the aspect ratio is preserved.
    pub width: Option<u32>,
    /// Requires both `height` and `width`.
    pub fit: Option<Fit>,
    /// Resizes so that the shorter side has this length.
    pub shortest_edge: Option<u32>,
    /// Resizes so that the longer side has this length or, with `shortest_edge`, at most this length.
    pub longest_edge: Option<u32>,
    /// How the size fields above determine the resized size, if not as their documentation says.
    pub size_rule: Option<SizeRule>,
    /// The parameter of `size_rule`, 1 by default.
    pub size_multiple: Option<u32>,
    /// Resizes a second time if the image exceeds this size, so that its longer side fits.
    pub thumbnail: Option<Size>,
    /// The resampling filter, bilinear by default.
    pub filter: Option<Filter>,
    /// A center crop that precedes `crop`. Two crops differ from one in their rounding and their padding.
    pub outer_crop: Option<Size>,
    /// Crops this size from the center, and pads where the image is smaller.
    pub crop: Option<Size>,
    /// The rounding of `outer_crop` and `crop`.
    pub centering: Centering,
    /// Padding after the crop.
    pub padding: Option<Padding>,
    /// The padding color, from 0 to 255: empty for 0, one value for all channels, or one value per channel.
    pub background: Vec<f32>,
    /// Swaps red and blue.
    pub bgr: bool,
    /// Converts to normalized `float32` values.
    pub normalize: Option<Normalize>,
}
