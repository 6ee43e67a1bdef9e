//! Dispatches header parsing and decoding to the module of each format.

use super::info::{ImageFormat, ImageInfo};
use super::{generic, hdr, jpeg, pic, png, psd, tiff, webp};
use crate::Result;
use crate::media::decode_error::{create_corrupt_error, create_truncated_error};
use crate::media::format::{Family, Format, SNIFF_BYTES, create_format_error};
use crate::media::image::geometry::{align_long_axis, compute_geometry};
use crate::media::image::options::Transform;
use crate::media::image::orientation::Orientation;
use crate::media::image::pipeline::{Emit, Pipeline};
use crate::media::image::pixels::{Raster, RowSink};
use crate::source::{Limits, SparseFile};

/// The parsed header of an image file.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    format: ImageFormat,
    stored: Raster,
    orientation: Orientation,
}

impl Header {
    /// Reads the header, and the EXIF orientation if `applies_orientation`.
    ///
    /// The result is valid only if [`SparseFile::take_request`] then returns no request.
    pub fn read(file: &SparseFile, applies_orientation: bool) -> Result<Self> {
        let prefix = file.read_at_most(0, SNIFF_BYTES)?;
        let format = match Format::sniff(prefix) {
            Some(Format::Jpeg) => ImageFormat::Jpeg,
            Some(Format::Png) => ImageFormat::Png,
            Some(Format::Gif) => ImageFormat::Gif,
            Some(Format::Bmp) => ImageFormat::Bmp,
            Some(Format::Tga) => ImageFormat::Tga,
            Some(Format::Psd) => ImageFormat::Psd,
            Some(Format::Hdr) => ImageFormat::Hdr,
            Some(Format::Pnm) => ImageFormat::Pnm,
            Some(Format::Pic) => ImageFormat::Pic,
            Some(Format::WebP) => ImageFormat::WebP,
            Some(Format::Tiff) => ImageFormat::Tiff,
            _ => return Err(create_format_error(prefix, Family::Image, "JPEG, PNG or WebP")),
        };
        let (stored, orientation) = match format {
            ImageFormat::Jpeg => jpeg::read_header(file)?,
            ImageFormat::Png => png::read_header(file, applies_orientation)?,
            ImageFormat::Hdr => hdr::read_header(file).map(|(raster, orientation, _)| (raster, orientation))?,
            ImageFormat::Psd => (psd::read_header(file)?, Orientation::default()),
            ImageFormat::Pic => (pic::read_header(file)?, Orientation::default()),
            ImageFormat::Tiff => tiff::read_header(file)?,
            ImageFormat::WebP => webp::read_header(file, applies_orientation)?,
            _ => (generic::read_header(format, file)?, Orientation::default()),
        };
        let Raster { height, width, .. } = stored;
        if height == 0 || width == 0 {
            return Err(create_corrupt_error(format_args!("expected at least 1×1 pixels, got {width}×{height}")));
        }
        Ok(Self { format, stored, orientation: if applies_orientation { orientation } else { Orientation::default() } })
    }

    /// The shape and dtype of the image as it is displayed.
    pub fn info(&self) -> ImageInfo {
        let [height, width] = self.orientation.swap_axes([self.stored.height, self.stored.width]);
        ImageInfo { height, width, channels: self.stored.channels, dtype: self.stored.dtype, format: self.format }
    }

    /// Decodes `file`, which must be fully supplied. `begin` receives the output raster before `emit` is first called.
    pub fn decode(
        &self,
        file: &SparseFile,
        transform: &Transform,
        limits: &Limits,
        begin: &mut dyn FnMut(Raster) -> Result<()>,
        emit: Emit,
    ) -> Result<()> {
        let Self { format, stored, orientation } = *self;
        stored.validate(limits)?;
        self.check_file_size(file.read_size()?)?;
        let orientation = align_long_axis(orientation, [stored.height, stored.width], transform);
        let geometry = compute_geometry(orientation.swap_axes([stored.height, stored.width]), transform)?;
        let [rows, columns] = orientation.swap_axes(geometry);
        let max_downscale = (stored.height / rows.resized_length).min(stored.width / columns.resized_length);
        let is_draft = transform.draft && format == ImageFormat::Jpeg;
        let downscale = if is_draft { 1 << max_downscale.clamp(1, 8).ilog2() } else { 1 };
        let source =
            Raster { height: stored.height.div_ceil(downscale), width: stored.width.div_ceil(downscale), ..stored };

        let mut pipeline = Pipeline::with_geometry(source, orientation, geometry, transform, limits)?;
        if transform.composite_on_white && self.has_palette_alpha(file)? {
            pipeline.skip_compositing();
        }
        begin(pipeline.output_raster())?;
        let sink: RowSink = &mut |rows| pipeline.push(rows, emit);
        match format {
            ImageFormat::Jpeg => jpeg::decode(file.read_at_least(0, 0)?, source, downscale, sink),
            ImageFormat::Png => png::decode(file, source, sink),
            ImageFormat::Hdr => hdr::decode(file, sink),
            ImageFormat::Psd => psd::decode(file, sink),
            ImageFormat::Pic => pic::decode(file, sink),
            ImageFormat::Tiff => tiff::decode(file, source, sink),
            ImageFormat::WebP => webp::decode(file, sink),
            _ => generic::decode(format, file, source, sink),
        }
    }

    /// Whether Pillow keeps the alpha values in the palette. transformers does not look there, so it discards them.
    fn has_palette_alpha(&self, file: &SparseFile) -> Result<bool> {
        match self.format {
            ImageFormat::Png => png::has_palette_alpha(file),
            // Image types 1 and 9 are color-mapped.
            ImageFormat::Tga => Ok(matches!(file.read_array(2)?, [1 | 9])),
            _ => Ok(false),
        }
    }

    /// Rejects a file that is too small for its pixel count at the maximum compression ratio of its format.
    fn check_file_size(&self, file_size: u64) -> Result<()> {
        let max_pixels_per_byte = match self.format {
            ImageFormat::Pnm => 8,
            ImageFormat::Tga | ImageFormat::Psd => 64,
            ImageFormat::Jpeg => 512,
            ImageFormat::Png => 8 * 1032,
            _ => return Ok(()),
        };
        let Raster { height, width, .. } = self.stored;
        if height as u64 * width as u64 / max_pixels_per_byte > file_size {
            return Err(create_truncated_error(format_args!("{file_size} bytes cannot hold {width}×{height} pixels")));
        }
        Ok(())
    }
}
