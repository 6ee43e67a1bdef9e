//! Encodes PNG, JPEG, BMP and TGA.

use image::ExtendedColorType;
use image::codecs::{bmp::BmpEncoder, tga::TgaEncoder};
use jpeg_encoder::{ImageBuffer, JpegColorType, rgb_to_ycbcr};
use miniz_oxide::deflate::core::{CompressionStrategy, CompressorOxide, TDEFLFlush};
use miniz_oxide::deflate::core::{compress_to_output, create_comp_flags_from_zip_params};

use super::pixels::{Raster, Sample, allocate_zeroed, convert_pixels};
use crate::source::Limits;
use crate::{Error, Result, bail, ensure, error};

/// An output format and its parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImageEncoding {
    /// Has only `IHDR`, `IDAT` and `IEND` chunks, so that viewers apply no color management.
    Png,
    /// Discards alpha.
    Jpeg {
        /// From 1 to 100, on libjpeg's scale.
        quality: u8,
    },
    /// Gray with alpha becomes RGBA.
    Bmp,
    /// Uses run-length encoding.
    Tga,
}

impl ImageEncoding {
    /// Parses a case-insensitive format name or file extension. An empty `name` selects PNG.
    pub fn from_name(name: &str, quality: Option<f64>) -> Result<Self> {
        let quality = quality.unwrap_or(90.0);
        ensure!(
            (1.0..=100.0).contains(&quality),
            InvalidArgument,
            "`quality` must be from 1 to 100, got {}",
            quality as i64
        );
        Ok(match name.to_ascii_lowercase().as_str() {
            "" | "png" => Self::Png,
            "jpg" | "jpeg" => Self::Jpeg { quality: quality.round() as u8 },
            "bmp" => Self::Bmp,
            "tga" => Self::Tga,
            _ => bail!(Unsupported, "cannot encode the format {name}: expected png, jpg, bmp or tga"),
        })
    }
}

fn create_encode_error(cause: impl std::fmt::Display) -> Error {
    error!(InvalidArgument, "cannot encode the image: {cause}")
}

/// Returns the encoded file for `pixels`, whose layout is `raster`.
pub fn encode_image(raster: Raster, pixels: Vec<u8>, encoding: ImageEncoding) -> Result<Vec<u8>> {
    raster.validate(&Limits { pixels: u64::MAX, ..Limits::default() })?;
    ensure!(
        pixels.len() == raster.bytes(),
        InvalidArgument,
        "expected {} bytes of pixels, got {}",
        raster.bytes(),
        pixels.len()
    );
    ensure!(raster.dtype != Sample::Float32, InvalidArgument, "expected a uint8 or uint16 image, got float32");
    let is_dtype_supported = raster.dtype == Sample::Uint8 || encoding == ImageEncoding::Png;
    ensure!(
        is_dtype_supported,
        InvalidArgument,
        "a uint16 image can be encoded as PNG only. Convert it to uint8 for other formats"
    );

    let width = raster.width as u32;
    let height = raster.height as u32;
    let color_types =
        [ExtendedColorType::L8, ExtendedColorType::La8, ExtendedColorType::Rgb8, ExtendedColorType::Rgba8];
    let color_type = color_types[raster.channels - 1];
    let mut file = Vec::new();
    match encoding {
        ImageEncoding::Png => encode_png(raster, pixels, &mut file).map_err(create_encode_error)?,
        ImageEncoding::Jpeg { quality } => {
            ensure!(
                width.max(height) <= 65500,
                InvalidArgument,
                "JPEG is limited to 65500 pixels per side, got {width}×{height}"
            );
            jpeg_encoder::Encoder::new(&mut file, quality)
                .encode_image(JpegRows(raster, &pixels))
                .map_err(create_encode_error)?;
        }
        ImageEncoding::Bmp if raster.channels == 2 => {
            let rgba = Raster { channels: 4, ..raster };
            let mut converted = allocate_zeroed(rgba.bytes())?;
            convert_pixels(raster, &pixels, rgba, &mut converted);
            return encode_image(rgba, converted, encoding);
        }
        ImageEncoding::Bmp => {
            BmpEncoder::new(&mut file).encode(&pixels, width, height, color_type).map_err(create_encode_error)?
        }
        ImageEncoding::Tga => {
            TgaEncoder::new(&mut file).encode(&pixels, width, height, color_type).map_err(create_encode_error)?
        }
    }
    Ok(file)
}

/// Serves every channel count, because the encoder is monomorphized for each `ImageBuffer` type.
struct JpegRows<'a>(Raster, &'a [u8]);

impl ImageBuffer for JpegRows<'_> {
    fn get_jpeg_color_type(&self) -> JpegColorType {
        if self.0.channels < 3 { JpegColorType::Luma } else { JpegColorType::Ycbcr }
    }

    fn width(&self) -> u16 {
        self.0.width as u16
    }

    fn height(&self) -> u16 {
        self.0.height as u16
    }

    fn fill_buffers(&self, y: u16, [luma, blue, red, _]: &mut [Vec<u8>; 4]) {
        let Self(raster, pixels) = *self;
        let row = pixels[usize::from(y) * raster.row_bytes()..][..raster.row_bytes()].chunks_exact(raster.channels);
        if raster.channels < 3 {
            return luma.extend(row.map(|pixel| pixel[0]));
        }
        let colors = row.map(|pixel| rgb_to_ycbcr(pixel[0], pixel[1], pixel[2]));
        luma.extend(colors.clone().map(|color| color.0));
        blue.extend(colors.clone().map(|color| color.1));
        red.extend(colors.map(|color| color.2));
    }
}

fn encode_png(raster: Raster, mut pixels: Vec<u8>, file: &mut Vec<u8>) -> Result<(), png::EncodingError> {
    use png::ColorType::{Grayscale, GrayscaleAlpha, Rgb, Rgba};
    let mut encoder = png::Encoder::new(file, raster.width as u32, raster.height as u32);
    encoder.set_color([Grayscale, GrayscaleAlpha, Rgb, Rgba][raster.channels - 1]);
    // On photos, higher levels take several times as long and save only a few percent.
    encoder.set_deflate_compression(png::DeflateCompression::Level(2));
    if raster.dtype == Sample::Uint16 {
        encoder.set_depth(png::BitDepth::Sixteen);
        pixels.as_chunks_mut::<2>().0.iter_mut().for_each(|sample| sample.swap(0, 1));
    }
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&pixels)?;
    writer.finish()
}

/// Returns the length of `bytes` as a zlib stream with fixed Huffman codes.
pub fn deflate_size(bytes: &[u8]) -> u64 {
    let flags = create_comp_flags_from_zip_params(6, 15, CompressionStrategy::Fixed as i32);
    let mut size = 0;
    compress_to_output(&mut CompressorOxide::new(flags), bytes, TDEFLFlush::Finish, |output| {
        size += output.len() as u64;
        true
    });
    size
}
