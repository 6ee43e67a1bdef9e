//! The description of an image file.

use crate::media::image::pixels::Sample;

/// An image format that can be decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "each variant is the name of a format")]
pub enum ImageFormat {
    Jpeg,
    Png,
    Gif,
    Bmp,
    Tga,
    Psd,
    Hdr,
    Pnm,
    Pic,
    WebP,
    Tiff,
}

/// The shape, dtype and format of a decoded image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
pub struct ImageInfo {
    /// The number of rows, after the EXIF orientation is applied.
    pub height: usize,
    /// The number of columns, after the EXIF orientation is applied.
    pub width: usize,
    /// 1 is gray, 2 is gray and alpha, 3 is RGB, and 4 is RGBA.
    pub channels: usize,
    /// The sample type.
    pub dtype: Sample,
    /// The format, detected from the content of the file.
    pub format: ImageFormat,
}
