//! Decodes a file in stripes of one row of MCUs.
//!
//! All scans advance together, each with its own reader. The coefficients of a progressive image therefore stay in the
//! cache, and its memory does not grow with its height.

use super::coefficients::Block;
use super::color::OUTPUT_PADDING;
use super::frame::Frame;
use super::idct::{Idct, reorder_zigzag};
use super::scan::BlockRows;
use super::segments::{QuantizationTable, Segments};
use super::smoothing::Smoother;
use super::upsample::{ROW_PADDING, Upsampler};
use crate::Result;
use crate::media::decode_error::create_corrupt_error;
use crate::media::image::pixels::{Raster, RowSink};

/// The number of blocks that are converted from zigzag order at once, chosen to fit in the L1 cache.
const REORDER_BLOCKS: usize = 32;

/// The samples of one component in the current stripe.
struct Plane {
    idct: Idct,
    upsampler: Upsampler,
    block_side: usize,
    row_count: usize,
    stride: usize,
    /// The last row of the previous stripe, and then `row_count` rows.
    samples: Vec<u8>,
    /// Zeroed scratch for the blocks of a progressive frame.
    reordered: Vec<Block>,
}

impl Plane {
    /// `min_side` is the samples per side of a block in a component that is not subsampled.
    fn new(frame: &Frame, sampling: [usize; 2], quantization_table: &QuantizationTable, min_side: usize) -> Self {
        let mut factors = [0, 1].map(|axis| frame.max_sampling[axis] / sampling[axis]);
        let mut block_side = min_side;
        // At a reduced scale, a larger transform replaces upsampling.
        while block_side < 8 && factors.iter().all(|factor| factor % 2 == 0) {
            block_side *= 2;
            factors = factors.map(|factor| factor / 2);
        }
        let row_count = sampling[1] * block_side;
        let stride = frame.count_mcus()[0] * sampling[0] * block_side + ROW_PADDING;
        Self {
            idct: Idct::new(block_side, quantization_table),
            upsampler: Upsampler::new(factors, frame.count_samples(sampling, block_side), min_side > 1),
            block_side,
            row_count,
            stride,
            samples: vec![0; (row_count + 1) * stride],
            reordered: vec![Block::default(); REORDER_BLOCKS],
        }
    }

    /// Replaces the stripe with the transform of `coefficients`, which it zeroes.
    fn load_stripe(&mut self, coefficients: &mut BlockRows, is_zigzag: bool) {
        self.samples.copy_within(self.row_count * self.stride.., 0);
        let block_rows = self.samples[self.stride..].chunks_exact_mut(self.block_side * self.stride);
        for (blocks, samples) in coefficients.blocks.chunks_exact_mut(coefficients.column_count).zip(block_rows) {
            if !is_zigzag {
                self.idct.transform_row(blocks, samples, self.stride);
                continue;
            }
            for (index, zigzag_blocks) in blocks.chunks_mut(REORDER_BLOCKS).enumerate() {
                let blocks = &mut self.reordered[..zigzag_blocks.len()];
                reorder_zigzag(zigzag_blocks, blocks);
                self.idct.transform_row(blocks, &mut samples[index * REORDER_BLOCKS * self.block_side..], self.stride);
            }
        }
    }

    /// Returns row `y` of the image. It may be the last row of the previous stripe, and not the last of this one unless
    /// the image ends there.
    fn upsample_row(&mut self, stripe: usize, y: usize) -> &[u8] {
        let Self { row_count, stride, ref samples, .. } = *self;
        self.upsampler.upsample_row(y, &|row| &samples[(row + 1 - stripe * row_count) * stride..][..stride])
    }
}

/// Decodes at `1 / downscale` of the stored size, for 1, 2, 4 or 8. `raster` describes the downscaled image.
pub fn decode(bytes: &[u8], raster: Raster, downscale: usize, sink: RowSink) -> Result<()> {
    let segments = Segments::parse(bytes)?;
    let needs_smoothing = Smoother::is_needed(&segments);
    let Segments { frame, color_space, quantization_tables, mut scans, .. } = segments;
    let min_side = 8 / downscale;
    let [width, height] = frame.count_samples(frame.max_sampling, min_side);
    if raster != (Raster { width, height, ..frame.raster }) {
        return Err(create_corrupt_error("the JPEG has frame headers with different sizes"));
    }
    let [mcus_per_row, stripe_count] = frame.count_mcus();
    let mut coefficients = Vec::new();
    let mut planes = Vec::new();
    for (component, quantization_table) in frame.components.iter().zip(&quantization_tables) {
        let column_count = mcus_per_row * component.sampling[0];
        coefficients
            .push(BlockRows { blocks: vec![Block::default(); column_count * component.sampling[1]], column_count });
        planes.push(Plane::new(&frame, component.sampling, quantization_table, min_side));
    }
    // Smoothing reads ahead of the current stripe, so it has its own readers of the DC scans.
    let smoothers =
        if needs_smoothing { Smoother::create_all(Segments::parse(bytes)?, &mut coefficients)? } else { Vec::new() };
    let stripe_height = min_side * frame.max_sampling[1];
    let mut pixels = vec![0; (stripe_height + 1) * raster.row_bytes() + OUTPUT_PADDING];
    let mut top = 0;
    for stripe in 0..stripe_count {
        scans.iter_mut().try_for_each(|scan| scan.decode_stripe(stripe, &mut coefficients))?;
        for (smoother, coefficients) in smoothers.iter().zip(&mut coefficients) {
            smoother.smooth_stripe(stripe, coefficients);
        }
        for (plane, coefficients) in planes.iter_mut().zip(&mut coefficients) {
            plane.load_stripe(coefficients, frame.is_progressive);
        }
        // The last row of a stripe is interpolated with the first row of the next.
        let bottom = if stripe + 1 == stripe_count { height } else { (stripe + 1) * stripe_height - 1 };
        for y in top..bottom {
            let mut rows = [&[][..]; 4];
            rows.iter_mut().zip(&mut planes).for_each(|(row, plane)| *row = plane.upsample_row(stripe, y));
            color_space.convert_row(rows, width, &mut pixels[(y - top) * raster.row_bytes()..]);
        }
        if bottom > top {
            sink(&pixels[..(bottom - top) * raster.row_bytes()])?;
        }
        top = bottom;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorCode;
    use crate::media::image::formats::jpeg::read_header;
    use crate::source::SparseFile;

    fn read_fixture(name: &str) -> Vec<u8> {
        std::fs::read(format!("{}/tests/image/fixtures/{name}.jpg", env!("CARGO_MANIFEST_DIR"))).unwrap()
    }

    /// Decodes `bytes`, and asserts that a success has delivered every row.
    fn decode_all_rows(bytes: &[u8], downscale: usize) -> Result<()> {
        let (stored, _) = read_header(&SparseFile::from_bytes(bytes.to_vec()))?;
        stored.validate(&crate::source::Limits { pixels: 20_000, ..Default::default() })?;
        let [width, height] = [stored.width, stored.height].map(|side| side.div_ceil(downscale));
        let raster = Raster { width, height, ..stored };
        let mut byte_count = 0;
        decode(bytes, raster, downscale, &mut |rows| {
            byte_count += rows.len();
            Ok(())
        })?;
        assert_eq!(byte_count, raster.bytes());
        Ok(())
    }

    #[test]
    fn a_mutated_file_is_rejected_or_decodes_every_row() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut decoded_count = 0;
        let progressive_names = ["progressive-restart", "progressive-bands", "progressive-incomplete"];
        for name in ["411", "cmyk", "mixed-sampling", "multi-scan"].into_iter().chain(progressive_names) {
            let original = read_fixture(name);
            for round in 0..120 {
                let mut bytes = original.clone();
                for _ in 0..1 + round % 3 {
                    let offset = random.usize(..if round % 5 == 0 { 200 } else { bytes.len() });
                    bytes[offset] = [random.u8(..), bytes[offset] ^ 1 << random.u8(..8), 0xFF][random.usize(..3)];
                }
                decoded_count += usize::from(decode_all_rows(&bytes, 1 << (round % 4)).is_ok());
            }
        }
        assert!((50..700).contains(&decoded_count), "{decoded_count}");
    }

    #[test]
    fn an_end_marker_does_not_hide_a_truncation() {
        for name in ["411", "progressive-bands"] {
            let bytes = read_fixture(name);
            let error = decode_all_rows(&[&bytes[..bytes.len() * 2 / 3], b"\xFF\xD9"].concat(), 1).unwrap_err();
            assert_eq!(error.code, ErrorCode::TruncatedFile, "{name}");
        }
    }

    #[test]
    fn too_many_scans_exceed_the_limit() {
        let bytes = read_fixture("progressive");

        let repeated_scan = b"\xFF\xDA\0\x08\x01\x01\0\0\0\x21".repeat(256);
        let (head, last_scan) = bytes.split_at(bytes.windows(2).rposition(|marker| marker == b"\xFF\xC4").unwrap());
        let error = decode_all_rows(&[head, &repeated_scan, last_scan].concat(), 1).unwrap_err();
        assert_eq!(error.code, ErrorCode::LimitExceeded);
    }
}
