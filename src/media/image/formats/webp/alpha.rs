//! Decodes the `ALPH` chunk of a lossy frame (RFC 9649, section 2.7.1.2).

use std::slice::ChunksExact;

use super::lossless::LosslessDecoder;
use crate::Result;
use crate::media::decode_error::create_corrupt_error;

#[derive(Clone, Copy)]
enum AlphaFilter {
    None,
    Horizontal,
    Vertical,
    Gradient,
}

enum ResidualSource<'a> {
    Raw(ChunksExact<'a, u8>),
    /// The residuals are the green channel.
    Lossless(Box<LosslessDecoder>),
}

pub struct AlphaDecoder<'a> {
    source: ResidualSource<'a>,
    filter: AlphaFilter,
    residuals: Vec<u8>,
    /// The alpha values of the most recent row.
    row: Vec<u8>,
    is_first_row: bool,
}

impl<'a> AlphaDecoder<'a> {
    pub fn new(chunk: &'a [u8], width: usize, height: usize) -> Result<Self> {
        let Some((&flags, data)) = chunk.split_first() else {
            return Err(create_corrupt_error("the \"ALPH\" chunk is empty"));
        };
        let source = match flags & 3 {
            0 => ResidualSource::Raw(data.chunks_exact(width)),
            1 => ResidualSource::Lossless(Box::new(LosslessDecoder::new(data, width, height)?)),
            method => {
                return Err(create_corrupt_error(format_args!("expected alpha compression 0 or 1, got {method}")));
            }
        };
        let filters = [AlphaFilter::None, AlphaFilter::Horizontal, AlphaFilter::Vertical, AlphaFilter::Gradient];
        let filter = filters[usize::from((flags >> 2) & 3)];
        Ok(Self { source, filter, residuals: vec![0; width], row: vec![0; width], is_first_row: true })
    }

    /// Decodes the next row into the alpha channel of the ARGB `pixels`.
    pub fn apply_to_row(&mut self, pixels: &mut [u32]) -> Result<()> {
        let residuals = match &mut self.source {
            ResidualSource::Raw(rows) => {
                rows.next().ok_or_else(|| create_corrupt_error("the \"ALPH\" chunk ends before the last row"))?
            }
            ResidualSource::Lossless(decoder) => {
                for (residual, pixel) in self.residuals.iter_mut().zip(decoder.decode_row()?) {
                    *residual = (pixel >> 8) as u8;
                }
                &self.residuals
            }
        };
        // Every filter predicts the first row from the left.
        let filter = match self.filter {
            AlphaFilter::Vertical | AlphaFilter::Gradient if self.is_first_row => AlphaFilter::Horizontal,
            filter => filter,
        };
        self.is_first_row = false;
        unfilter_row(filter, residuals, &mut self.row);
        for (pixel, &alpha) in pixels.iter_mut().zip(&self.row) {
            *pixel = (*pixel & 0x00ff_ffff) | (u32::from(alpha) << 24);
        }
        Ok(())
    }
}

/// Replaces `row`, which holds the row above, with the sums of `residuals` and their predictions.
fn unfilter_row(filter: AlphaFilter, residuals: &[u8], row: &mut [u8]) {
    // Every filter predicts the first column from above.
    let mut left = row[0];
    let mut top_left = row[0];
    let samples = row.iter_mut().zip(residuals);
    match filter {
        AlphaFilter::None => row.copy_from_slice(residuals),
        AlphaFilter::Vertical => samples.for_each(|(sample, &residual)| *sample = sample.wrapping_add(residual)),
        AlphaFilter::Horizontal => {
            for (sample, &residual) in samples {
                left = left.wrapping_add(residual);
                *sample = left;
            }
        }
        AlphaFilter::Gradient => {
            for (sample, &residual) in samples {
                let gradient = i32::from(*sample) - i32::from(top_left);
                top_left = *sample;
                left = ((i32::from(left) + gradient).clamp(0, 255) as u8).wrapping_add(residual);
                *sample = left;
            }
        }
    }
}
