//! Decodes the rows of an image, interlaced or not.

use super::expand::Expander;
use super::header::create_reader;
use super::image_data::ImageData;
use super::unfilter::{ROW_PADDING, unfilter_row};
use super::zlib::Inflater;
use crate::Result;
use crate::media::image::pixels::{Raster, RowSink, allocate_zeroed};
use crate::source::SparseFile;

/// The approximate size of an output strip, chosen to fit in the CPU cache.
const STRIP_BYTES: usize = 128 << 10;
/// The first column, the first row, the column step and the row step of each pass of Adam7 interlacing.
const ADAM7_PASSES: [[usize; 4]; 7] =
    [[0, 0, 8, 8], [4, 0, 8, 8], [0, 4, 4, 8], [2, 0, 4, 4], [0, 2, 2, 4], [1, 0, 2, 2], [0, 1, 1, 2]];

struct RowDecoder<'a> {
    inflater: Inflater<'a>,
    expander: Expander,
    stored_pixel_bits: usize,
    /// The previous unfiltered row, and scratch for the next one before and after unfiltering. All are padded.
    rows: [Vec<u8>; 3],
}

impl RowDecoder<'_> {
    /// Starts a pass whose rows have `width` pixels.
    fn begin_pass(&mut self, width: usize) {
        self.rows = [(); 3].map(|()| vec![0; (width * self.stored_pixel_bits).div_ceil(8) + ROW_PADDING]);
    }

    fn decode_row(&mut self, output: &mut [u8]) -> Result<()> {
        let [above, filtered, row] = &mut self.rows;
        let mut filter = [0];
        self.inflater.read_exact(&mut filter)?;
        self.inflater.read_exact(&mut filtered[..row.len() - ROW_PADDING])?;
        unfilter_row(filter[0], self.stored_pixel_bits.div_ceil(8), filtered, above, row)?;
        self.expander.expand_row(row, output);
        std::mem::swap(above, row);
        Ok(())
    }
}

pub fn decode(file: &SparseFile, raster: Raster, sink: RowSink) -> Result<()> {
    let reader = create_reader(file)?;
    let info = reader.info();
    let row_bytes = raster.row_bytes();
    let mut decoder = RowDecoder {
        inflater: Inflater::new(Box::new(ImageData::new(file.read_at_least(0, 0)?)))?,
        expander: Expander::new(info, raster)?,
        stored_pixel_bits: info.bits_per_pixel(),
        rows: Default::default(),
    };
    if info.interlaced {
        return sink(&decode_interlaced(&mut decoder, raster)?);
    }
    decoder.begin_pass(raster.width);
    let strip_height = (STRIP_BYTES / row_bytes).clamp(1, raster.height);
    let mut strip = vec![0; strip_height * row_bytes];
    for top in (0..raster.height).step_by(strip_height) {
        strip.truncate((raster.height - top) * row_bytes);
        strip.chunks_exact_mut(row_bytes).try_for_each(|row| decoder.decode_row(row))?;
        sink(&strip)?;
    }
    Ok(())
}

fn decode_interlaced(decoder: &mut RowDecoder, raster: Raster) -> Result<Vec<u8>> {
    let pixel_bytes = raster.pixel_bytes();
    let mut pixels = allocate_zeroed(raster.bytes())?;
    for [left, top, column_step, row_step] in ADAM7_PASSES.into_iter().filter(|&[left, ..]| left < raster.width) {
        let width = (raster.width - left).div_ceil(column_step);
        decoder.begin_pass(width);
        let mut pass_row = vec![0; width * pixel_bytes];
        for row in pixels.chunks_exact_mut(raster.row_bytes()).skip(top).step_by(row_step) {
            decoder.decode_row(&mut pass_row)?;
            for byte in 0..pixel_bytes {
                let outputs = row[left * pixel_bytes + byte..].chunks_mut(column_step * pixel_bytes);
                outputs.zip(pass_row.chunks_exact(pixel_bytes)).for_each(|(output, pixel)| output[0] = pixel[byte]);
            }
        }
    }
    Ok(pixels)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::media::image::formats::png::read_header;
    use crate::media::image::pixels::Sample;

    fn append_chunk(file: &mut Vec<u8>, kind: &[u8; 4], data: &[u8]) {
        let content = [kind, data].concat();
        file.extend(
            [&(data.len() as u32).to_be_bytes()[..], &content, &crc32fast::hash(&content).to_be_bytes()].concat(),
        );
    }

    /// Returns an image with a random size, interlacing, transparency, filters and chunk length.
    fn generate_file(random: &mut fastrand::Rng, color_type: u8, bits: u8) -> Vec<u8> {
        let [width, height] = [(); 2].map(|()| random.u8(1..20));
        let mut file = b"\x89PNG\r\n\x1A\n".to_vec();
        append_chunk(&mut file, b"IHDR", &[0, 0, 0, width, 0, 0, 0, height, bits, color_type, 0, 0, random.u8(..2)]);
        let palette: Vec<u8> = (0..3 * random.usize(1..=1 << bits.min(8))).map(|_| random.u8(..)).collect();
        if color_type == 3 {
            append_chunk(&mut file, b"PLTE", &palette);
        }
        match (color_type, random.bool()) {
            (0 | 2, true) => append_chunk(&mut file, b"tRNS", &[0; 6][..2 + 2 * usize::from(color_type)]),
            (3, true) => append_chunk(&mut file, b"tRNS", &palette[..random.usize(1..=palette.len() / 3)]),
            _ => {}
        }
        // Each byte is a valid filter type, wherever the rows start. Many pixels have the transparent color.
        let mut rows: Vec<u8> = (0..3200).map(|_| random.u8(..5) * random.u8(..2)).collect();
        rows[1] = random.u8(..) * u8::from(file[28] == 0);
        for data in miniz_oxide::deflate::compress_to_vec_zlib(&rows, 1).chunks(random.usize(1..2000)) {
            append_chunk(&mut file, b"IDAT", data);
        }
        append_chunk(&mut file, b"IEND", &[]);
        file
    }

    #[test]
    fn every_pixel_format_matches_the_png_crate() {
        let mut random = fastrand::Rng::with_seed(1);
        let formats = [(0, &[1, 2, 4, 8, 16][..]), (2, &[8, 16]), (3, &[1, 2, 4, 8]), (4, &[8, 16]), (6, &[8, 16])];
        for (color_type, depths) in formats {
            for (round, &bits) in depths.repeat(12).iter().enumerate() {
                let file = SparseFile::from_bytes(generate_file(&mut random, color_type, bits));
                let (raster, _) = read_header(&file, false).unwrap();
                let mut expected = vec![0; raster.bytes()];
                create_reader(&file).unwrap().next_frame(&mut expected).unwrap();
                if raster.dtype == Sample::Uint16 {
                    expected.chunks_mut(2).for_each(<[u8]>::reverse);
                }
                let mut actual = Vec::new();
                let append_rows = &mut |rows: &[u8]| {
                    actual.extend_from_slice(rows);
                    Ok(())
                };
                decode(&file, raster, append_rows).unwrap();
                assert_eq!(actual, expected, "color type {color_type} of {bits} bits, round {round}");
            }
        }
    }
}
