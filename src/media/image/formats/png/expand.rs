//! Converts unfiltered rows to whole little-endian samples, with any palette and transparent color applied.

use png::{ColorType, Info};

use crate::Result;
use crate::media::decode_error::create_corrupt_error;
use crate::media::image::pixels::{Raster, Sample};

enum Conversion {
    Copy,
    /// Adds an alpha channel that is 0 where a pixel has these bytes.
    ColorKey(Vec<u8>),
    /// Has the output pixel for each value of a sample of `bits`, which is 1, 2, 4 or 8.
    Lookup {
        pixels: Box<[[u8; 4]; 256]>,
        bits: usize,
    },
}

pub struct Expander {
    conversion: Conversion,
    output: Raster,
}

impl Expander {
    pub fn new(info: &Info, output: Raster) -> Result<Self> {
        let bits = info.bit_depth as usize;
        let transparency = info.trns.as_deref();
        let mut pixels = Box::new([[0, 0, 0, u8::MAX]; 256]);
        let conversion = match info.color_type {
            ColorType::Indexed => {
                let palette =
                    info.palette.as_deref().ok_or_else(|| create_corrupt_error("expected a PNG PLTE chunk"))?;
                pixels
                    .iter_mut()
                    .zip(palette.as_chunks::<3>().0)
                    .for_each(|(pixel, color)| pixel[..3].copy_from_slice(color));
                let alphas = transparency.filter(|alphas| alphas.len() <= palette.len() / 3).unwrap_or_default();
                pixels.iter_mut().zip(alphas).for_each(|(pixel, &alpha)| pixel[3] = alpha);
                Conversion::Lookup { pixels, bits }
            }
            ColorType::Grayscale if bits < 8 => {
                let max_value = u8::MAX >> (8 - bits);
                for (pixel, value) in pixels.iter_mut().zip(0..=max_value) {
                    pixel[0] = u8::MAX / max_value * value;
                    pixel[1] = if transparency == Some(&[value]) { 0 } else { u8::MAX };
                }
                Conversion::Lookup { pixels, bits }
            }
            _ => transparency.map_or(Conversion::Copy, |color| Conversion::ColorKey(color.to_vec())),
        };
        Ok(Self { conversion, output })
    }

    /// Fills `output` with the first pixels of `row`.
    pub fn expand_row(&self, row: &[u8], output: &mut [u8]) {
        match &self.conversion {
            Conversion::Copy => output.copy_from_slice(&row[..output.len()]),
            Conversion::ColorKey(key) => {
                let color_bytes = self.output.pixel_bytes() - self.output.dtype.byte_size();
                for (pixel, color) in output.chunks_exact_mut(self.output.pixel_bytes()).zip(row.chunks(color_bytes)) {
                    let alpha = if color.iter().eq(key) { 0 } else { u8::MAX };
                    pixel.iter_mut().enumerate().for_each(|(index, byte)| *byte = *color.get(index).unwrap_or(&alpha));
                }
            }
            Conversion::Lookup { pixels, bits } => match self.output.channels {
                1 => look_up_pixels::<1>(pixels, *bits, row, output),
                2 => look_up_pixels::<2>(pixels, *bits, row, output),
                3 => look_up_pixels::<3>(pixels, *bits, row, output),
                _ => look_up_pixels::<4>(pixels, *bits, row, output),
            },
        }
        if self.output.dtype == Sample::Uint16 {
            output.as_chunks_mut().0.iter_mut().for_each(|sample| *sample = u16::from_be_bytes(*sample).to_le_bytes());
        }
    }
}

fn look_up_pixels<const CHANNELS: usize>(pixels: &[[u8; 4]; 256], bits: usize, row: &[u8], output: &mut [u8]) {
    let output = output.as_chunks_mut::<CHANNELS>().0;
    let store = |pixel: &mut [u8; CHANNELS], value: u8| pixel.copy_from_slice(&pixels[usize::from(value)][..CHANNELS]);
    if bits == 8 {
        return output.iter_mut().zip(row).for_each(|(pixel, &value)| store(pixel, value));
    }
    for (index, pixel) in output.iter_mut().enumerate() {
        store(pixel, row[index * bits / 8] << (index * bits % 8) >> (8 - bits));
    }
}
