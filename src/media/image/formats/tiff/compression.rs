//! Decompresses one strip or tile of a TIFF file, and reverses its predictor.

use fax::decoder::{DecodeStatus, Group3Decoder, Group4Decoder};
use weezl::{BitOrder, LzwStatus};

use super::super::jpeg;
use super::directory::{Directory, tag};
use super::pixel_format::{Photometric, PixelFormat};
use crate::media::decode_error::create_corrupt_error;
use crate::source::SparseFile;
use crate::{Result, bail, ensure};

/// Quantization and Huffman tables take less than this.
const MAX_JPEG_TABLE_BYTES: u64 = 8 << 10;
/// An end-of-line code, which terminates the last row of Group 3 data, and padding for the decoder's lookahead.
const FAX_TRAILER: [u8; 6] = [0, 1, 0xFF, 0xFF, 0xFF, 0xFF];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Method {
    None,
    Group3,
    Group4,
    Lzw,
    Jpeg,
    Deflate,
    PackBits,
}

pub struct Compression {
    method: Method,
    /// 1 is none, 2 is horizontal differencing, and 3 is differencing of the bytes of floats.
    predictor: usize,
    is_lsb_first: bool,
    is_big_endian: bool,
    /// The segments that precede those of each JPEG strip.
    jpeg_prefix: Vec<u8>,
}

/// The size of a strip or tile.
#[derive(Clone, Copy)]
pub struct ChunkLayout {
    pub width: usize,
    /// The last strip may have fewer rows.
    pub max_rows: usize,
    pub samples_per_pixel: usize,
    pub bits_per_sample: usize,
}

impl ChunkLayout {
    pub fn row_bytes(self) -> usize {
        (self.width * self.samples_per_pixel * self.bits_per_sample).div_ceil(8)
    }
}

impl Compression {
    pub fn read(directory: &Directory, format: PixelFormat) -> Result<Self> {
        let is_bilevel = format.bits_per_sample * format.samples_per_pixel == 1;
        let method = match directory.read_value(tag::COMPRESSION, 1)? {
            1 => Method::None,
            3 if is_bilevel && directory.read_value(tag::T4_OPTIONS, 0)? & 1 == 0 => Method::Group3,
            4 if is_bilevel => Method::Group4,
            5 => Method::Lzw,
            7 if format.bits_per_sample == 8 && matches!(format.samples_per_pixel, 1 | 3) => Method::Jpeg,
            8 | 32946 => Method::Deflate,
            32773 => Method::PackBits,
            code => bail!(
                UnsupportedCodec,
                "this variant of the TIFF Compression {code} is not supported. Convert it to LZW"
            ),
        };
        let is_ycbcr = format.photometric == Photometric::Ycbcr;
        let is_interleaved_jpeg = method == Method::Jpeg && directory.read_value(tag::PLANAR_CONFIGURATION, 1)? == 1;
        ensure!(!is_ycbcr || is_interleaved_jpeg, Unsupported, "a YCbCr TIFF is supported only with JPEG compression");
        let has_predictor = matches!(method, Method::Lzw | Method::Deflate);
        let predictor = if has_predictor { directory.read_value(tag::PREDICTOR, 1)? } else { 1 };
        let is_supported = matches!((predictor, format.bits_per_sample), (1, _) | (2, 8..) | (3, 32));
        ensure!(is_supported, Unsupported, "the TIFF Predictor {predictor} is not supported at this bit depth");

        // An Adobe segment tells the JPEG decoder whether the components are YCbCr or RGB.
        let mut jpeg_prefix = b"\xFF\xD8".to_vec();
        if is_interleaved_jpeg && format.samples_per_pixel == 3 {
            jpeg_prefix.extend_from_slice(b"\xFF\xEE\0\x0EAdobe\0\x64\0\0\0\0");
            jpeg_prefix.push(is_ycbcr.into());
        }
        let tables = directory.get_field(tag::JPEG_TABLES);
        if method == Method::Jpeg && (4..MAX_JPEG_TABLE_BYTES).contains(&tables.count) {
            jpeg_prefix.extend_from_slice(directory.file.read_exact(tables.offset + 2, tables.count as usize - 4)?);
        }
        let is_lsb_first = method != Method::Jpeg && directory.read_value(tag::FILL_ORDER, 1)? == 2;
        Ok(Self { method, predictor, is_lsb_first, is_big_endian: directory.is_big_endian, jpeg_prefix })
    }

    /// Fills `output` with whole rows of little-endian samples. Returns false if `input` is too short or invalid.
    pub fn decompress(&self, input: &[u8], layout: ChunkLayout, output: &mut [u8]) -> Result<bool> {
        let reversed: Option<Vec<u8>> =
            self.is_lsb_first.then(|| input.iter().map(|byte| byte.reverse_bits()).collect());
        let input = reversed.as_deref().unwrap_or(input);
        let is_complete = match self.method {
            Method::None => input.get(..output.len()).map(|input| output.copy_from_slice(input)).is_some(),
            Method::Group3 | Method::Group4 => decode_fax(self.method, input, layout, output).is_some(),
            Method::Lzw => decode_lzw(input, output),
            Method::Jpeg => self.decode_jpeg(input, layout, output)?,
            Method::Deflate => {
                fdeflate::Decompressor::new().read(input, output, 0, true).is_ok_and(|(_, count)| count == output.len())
            }
            Method::PackBits => decode_pack_bits(input, output).is_some(),
        };
        output.chunks_exact_mut(layout.row_bytes()).for_each(|row| self.restore_samples(row, layout));
        Ok(is_complete)
    }

    fn decode_jpeg(&self, input: &[u8], layout: ChunkLayout, mut output: &mut [u8]) -> Result<bool> {
        let file = SparseFile::from_bytes([&self.jpeg_prefix, input.get(2..).unwrap_or_default()].concat());
        let (raster, _) = jpeg::read_header(&file)?;
        if (raster.width, raster.channels) != (layout.width, layout.samples_per_pixel)
            || raster.height > layout.max_rows
        {
            return Err(create_corrupt_error("a JPEG strip or tile does not have the size that the TIFF declares"));
        }
        jpeg::decode(file.read_at_least(0, 0)?, raster, 1, &mut |rows| {
            let byte_count = rows.len().min(output.len());
            output.split_off_mut(..byte_count).unwrap_or_default().copy_from_slice(&rows[..byte_count]);
            Ok(())
        })?;
        Ok(output.is_empty())
    }

    /// Converts `row` to little-endian order, and reverses the predictor.
    fn restore_samples(&self, row: &mut [u8], layout: ChunkLayout) {
        let sample_bytes = layout.bits_per_sample.div_ceil(8);
        if self.predictor == 3 {
            // The row holds the most significant bytes of all samples first.
            accumulate_samples(row, 1, layout.samples_per_pixel);
            let planes = row.to_vec();
            for (index, byte) in row.iter_mut().enumerate() {
                *byte = planes[(3 - index % 4) * (planes.len() / 4) + index / 4];
            }
            return;
        }
        if self.is_big_endian && sample_bytes > 1 {
            row.chunks_exact_mut(sample_bytes).for_each(<[u8]>::reverse);
        }
        if self.predictor == 2 {
            accumulate_samples(row, sample_bytes, layout.samples_per_pixel);
        }
    }
}

/// Adds to each little-endian sample of `row` the one `distance` samples before it.
fn accumulate_samples(row: &mut [u8], sample_bytes: usize, distance: usize) {
    let stride = sample_bytes * distance;
    let mut carry = 0;
    for index in stride..row.len() {
        let is_low_byte = index & (sample_bytes - 1) == 0;
        let sum = u32::from(row[index]) + u32::from(row[index - stride]) + if is_low_byte { 0 } else { carry };
        row[index] = sum as u8;
        carry = sum >> 8;
    }
}

fn decode_lzw(mut input: &[u8], mut output: &mut [u8]) -> bool {
    let mut decoder = weezl::decode::Decoder::with_tiff_size_switch(BitOrder::Msb, 8);
    loop {
        let result = decoder.decode_bytes(input, output);
        input = &input[result.consumed_in..];
        output = &mut output[result.consumed_out..];
        if output.is_empty() || !matches!(result.status, Ok(LzwStatus::Ok)) {
            return output.is_empty();
        }
    }
}

fn decode_pack_bits(mut input: &[u8], mut output: &mut [u8]) -> Option<()> {
    while !output.is_empty() {
        match usize::from(*input.split_off_first()?) {
            128 => {}
            code @ ..128 => {
                let run = output.split_off_mut(..output.len().min(code + 1))?;
                run.copy_from_slice(input.split_off(..run.len())?);
            }
            code => output.split_off_mut(..output.len().min(257 - code))?.fill(*input.split_off_first()?),
        }
    }
    Some(())
}

/// Decodes CCITT data, in which black is 1.
fn decode_fax(method: Method, input: &[u8], layout: ChunkLayout, output: &mut [u8]) -> Option<()> {
    let trailer = if method == Method::Group3 { &FAX_TRAILER[..] } else { &[0; 2] };
    let bytes = input.iter().chain(trailer).map(|&byte| Ok::<_, ()>(byte));
    let write_row = |transitions: &[u32], row: &mut [u8]| {
        row.fill(0);
        for (column, color) in fax::decoder::pels(transitions, layout.width as u32).enumerate() {
            row[column / 8] |= u8::from(color == fax::Color::Black) << (7 - column % 8);
        }
    };
    let rows = output.chunks_exact_mut(layout.row_bytes());
    if method == Method::Group3 {
        let mut decoder = Group3Decoder::new(bytes).ok()?;
        for row in rows {
            decoder.advance().ok().filter(|_| decoder.transitions().last() == Some(&(layout.width as u32)))?;
            write_row(decoder.transitions(), row);
        }
    } else {
        let mut decoder = Group4Decoder::new(bytes, layout.width as u32).ok()?;
        for row in rows {
            decoder.advance().ok().filter(|&status| status == DecodeStatus::Incomplete)?;
            write_row(decoder.transition(), row);
        }
    }
    Some(())
}
