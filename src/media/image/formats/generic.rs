//! Decodes GIF, BMP, TGA and PNM with the image crate, which buffers the whole image.

use image::codecs::{bmp, gif, pnm, tga};
use image::{ImageDecoder, ImageError};

use super::info::ImageFormat;
use crate::media::decode_error::{create_corrupt_error, create_truncated_error};
use crate::media::image::pixels::{Raster, RowSink, Sample, allocate_zeroed};
use crate::source::SparseFile;
use crate::{Error, Result, error};

fn convert_error(cause: ImageError) -> Error {
    match cause {
        ImageError::Unsupported(cause) => error!(Unsupported, "{cause}"),
        ImageError::Limits(cause) => error!(LimitExceeded, "{cause}"),
        ImageError::IoError(cause) if cause.kind() == std::io::ErrorKind::UnexpectedEof => {
            create_truncated_error(cause)
        }
        cause => create_corrupt_error(cause),
    }
}

fn create_decoder(format: ImageFormat, file: &SparseFile) -> Result<Box<dyn ImageDecoder + '_>> {
    let cursor = file.cursor();
    Ok(match format {
        ImageFormat::Gif => Box::new(gif::GifDecoder::new(cursor).map_err(convert_error)?),
        ImageFormat::Bmp => Box::new(bmp::BmpDecoder::new(cursor).map_err(convert_error)?),
        ImageFormat::Tga => Box::new(tga::TgaDecoder::new(cursor).map_err(convert_error)?),
        _ => Box::new(pnm::PnmDecoder::new(cursor).map_err(convert_error)?),
    })
}

/// Limits the internal allocations of `decoder`, such as for a GIF frame that is larger than its canvas.
fn limit_allocations(mut decoder: Box<dyn ImageDecoder + '_>) -> Result<Box<dyn ImageDecoder + '_>> {
    let mut limits = image::Limits::no_limits();
    limits.max_alloc = Some(decoder.total_bytes().saturating_add(64 << 20));
    decoder.set_limits(limits).map_err(convert_error)?;
    Ok(decoder)
}

pub fn read_header(format: ImageFormat, file: &SparseFile) -> Result<Raster> {
    let decoder = create_decoder(format, file)?;
    let (width, height) = decoder.dimensions();
    let color_type = decoder.color_type();
    let dtype = if color_type.bytes_per_pixel() == color_type.channel_count() { Sample::Uint8 } else { Sample::Uint16 };
    Ok(Raster { height: height as usize, width: width as usize, channels: color_type.channel_count().into(), dtype })
}

pub fn decode(format: ImageFormat, file: &SparseFile, raster: Raster, sink: RowSink) -> Result<()> {
    let decoder = limit_allocations(create_decoder(format, file)?)?;
    let mut pixels = allocate_zeroed(raster.bytes())?;
    decoder.read_image_boxed(&mut pixels).map_err(convert_error)?;
    sink(&pixels)
}
