//! The samples of a TIFF pixel, and their conversion to gray or RGB.

use super::directory::{Directory, tag};
use crate::media::image::pixels::Sample;
use crate::{Result, bail, ensure};

const MAX_SAMPLES_PER_PIXEL: usize = 8;
/// Values of `ExtraSamples`.
const ASSOCIATED_ALPHA: usize = 1;
const UNASSOCIATED_ALPHA: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Photometric {
    WhiteIsZero,
    BlackIsZero,
    Rgb,
    Palette,
    Cmyk,
    /// Only with JPEG compression, whose decoder outputs RGB.
    Ycbcr,
}

#[derive(Clone, Copy)]
pub struct PixelFormat {
    pub photometric: Photometric,
    pub bits_per_sample: usize,
    pub samples_per_pixel: usize,
    pub dtype: Sample,
    /// The number of samples before the extra samples.
    color_samples: usize,
    has_alpha: bool,
    is_premultiplied: bool,
}

impl PixelFormat {
    pub fn read(directory: &Directory) -> Result<Self> {
        let samples_per_pixel = directory.read_value(tag::SAMPLES_PER_PIXEL, 1)?;
        let bits_per_sample = directory.read_value(tag::BITS_PER_SAMPLE, 1)?;
        let (photometric, color_samples) = match directory.read_value(tag::PHOTOMETRIC_INTERPRETATION, 0)? {
            0 => (Photometric::WhiteIsZero, 1),
            1 => (Photometric::BlackIsZero, 1),
            2 => (Photometric::Rgb, 3),
            3 if bits_per_sample <= 8 => (Photometric::Palette, 1),
            5 => (Photometric::Cmyk, 4),
            6 => (Photometric::Ycbcr, 3),
            code => bail!(Unsupported, "the TIFF PhotometricInterpretation {code} is not supported. Convert it to RGB"),
        };
        let dtype = match (directory.read_value(tag::SAMPLE_FORMAT, 1)?, bits_per_sample) {
            (1, 1 | 2 | 4 | 8) => Sample::Uint8,
            (1, 16) => Sample::Uint16,
            (3, 32) => Sample::Float32,
            (code, _) => bail!(Unsupported, "the TIFF SampleFormat {code} of {bits_per_sample} bits is not supported"),
        };
        ensure!(
            (color_samples..=MAX_SAMPLES_PER_PIXEL).contains(&samples_per_pixel),
            Unsupported,
            "expected {color_samples} to {MAX_SAMPLES_PER_PIXEL} samples per TIFF pixel, got {samples_per_pixel}"
        );
        let bit_depths = directory.get_field(tag::BITS_PER_SAMPLE);
        for index in 1..bit_depths.count.min(samples_per_pixel as u64) as usize {
            let is_uniform = directory.read_element(bit_depths, index)? == bits_per_sample as u64;
            ensure!(is_uniform, Unsupported, "TIFF samples of different bit depths are not supported");
        }
        let extra_sample = directory.read_value(tag::EXTRA_SAMPLES, UNASSOCIATED_ALPHA)?;
        let has_alpha =
            samples_per_pixel > color_samples && matches!(extra_sample, ASSOCIATED_ALPHA | UNASSOCIATED_ALPHA);
        let is_premultiplied = has_alpha && extra_sample == ASSOCIATED_ALPHA;
        Ok(Self { photometric, bits_per_sample, samples_per_pixel, dtype, color_samples, has_alpha, is_premultiplied })
    }

    pub fn count_output_channels(self) -> usize {
        let is_gray = matches!(self.photometric, Photometric::WhiteIsZero | Photometric::BlackIsZero);
        usize::from(self.has_alpha) + if is_gray { 1 } else { 3 }
    }

    /// Returns the red, green and blue tables of a palette image, concatenated, or no entries for another image.
    pub fn read_palette(self, directory: &Directory) -> Result<Vec<u8>> {
        let entry_count = if self.photometric == Photometric::Palette { 3 << self.bits_per_sample } else { 0 };
        let field = directory.get_field(tag::COLOR_MAP);
        let mut palette = vec![0; entry_count];
        for (index, entry) in palette.iter_mut().enumerate() {
            *entry = (directory.read_element(field, index)? >> 8) as u8;
        }
        Ok(palette)
    }

    /// Converts a row of `samples`, each of which has the size of `dtype`, to `pixels`.
    pub fn convert_row(self, samples: &[u8], palette: &[u8], pixels: &mut [u8]) {
        let Self { photometric, dtype, .. } = self;
        let is_direct = matches!(photometric, Photometric::BlackIsZero | Photometric::Rgb | Photometric::Ycbcr);
        if is_direct && self.bits_per_sample >= 8 && !self.is_premultiplied && samples.len() == pixels.len() {
            return pixels.copy_from_slice(samples);
        }
        let white = dtype.white_level();
        let scale = if self.bits_per_sample < 8 { (255 / ((1 << self.bits_per_sample) - 1)) as f32 } else { 1.0 };
        let channel_count = self.count_output_channels();
        let stored_pixels = samples.chunks_exact(self.samples_per_pixel * dtype.byte_size());
        for (stored, pixel) in stored_pixels.zip(pixels.chunks_exact_mut(channel_count * dtype.byte_size())) {
            let load_sample = |index| dtype.load(stored, index) * scale;
            let alpha = if self.has_alpha { load_sample(self.color_samples) } else { white };
            for channel in 0..channel_count {
                let value = match photometric {
                    _ if self.has_alpha && channel + 1 == channel_count => alpha,
                    Photometric::WhiteIsZero => white - load_sample(0),
                    Photometric::Palette => palette[(channel << self.bits_per_sample) + usize::from(stored[0])].into(),
                    Photometric::Cmyk => (white - load_sample(channel)) * (white - load_sample(3)) / white,
                    _ if self.is_premultiplied && alpha > 0.0 => load_sample(channel) * white / alpha,
                    _ => load_sample(channel),
                };
                dtype.store(pixel, channel, value.into());
            }
        }
    }
}
