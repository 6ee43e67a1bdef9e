//! Decodes a VP8L bitstream (RFC 9649, section 3), one row of ARGB pixels at a time.

mod bit_reader;
mod entropy;
mod predictor;
mod prefix_code;
mod transform;

use self::bit_reader::BitReader;
use self::entropy::EntropyDecoder;
use self::transform::Transform;
use crate::Result;
use crate::media::decode_error::create_corrupt_error;

pub const HEADER_BYTES: usize = 5;
const SIGNATURE: u8 = 0x2f;

/// Returns the width and height, and whether alpha is used. `data` has at least [`HEADER_BYTES`].
pub fn parse_header(data: &[u8]) -> Result<([usize; 2], bool)> {
    let fields = u32::from_le_bytes([data[1], data[2], data[3], data[4]]) as usize;
    let version = fields >> 29;
    if data[0] != SIGNATURE || version != 0 {
        return Err(create_corrupt_error(format_args!(
            "expected VP8L signature {SIGNATURE} and version 0, got {} and {version}",
            data[0]
        )));
    }
    Ok(([(fields & 0x3fff) + 1, ((fields >> 14) & 0x3fff) + 1], (fields >> 28) & 1 != 0))
}

pub struct LosslessDecoder {
    reader: BitReader,
    entropy: EntropyDecoder,
    transforms: Vec<Transform>,
    row: Vec<u32>,
    row_index: usize,
}

impl LosslessDecoder {
    /// `data` starts after the header.
    pub fn new(data: &[u8], width: usize, height: usize) -> Result<Self> {
        let mut reader = BitReader::new(data)?;
        let (transforms, coded_width) = Transform::read_all(&mut reader, width, height)?;
        let entropy = EntropyDecoder::new(&mut reader, coded_width, height, true)?;
        Ok(Self { reader, entropy, transforms, row: vec![0; width.next_multiple_of(8)], row_index: 0 })
    }

    /// Returns the next row, padded to a multiple of 8 pixels.
    pub fn decode_row(&mut self) -> Result<&[u32]> {
        let coded_row = self.entropy.decode_row(&mut self.reader)?;
        self.row[..coded_row.len()].copy_from_slice(coded_row);
        for transform in self.transforms.iter_mut().rev() {
            transform.invert_row(self.row_index, &mut self.row);
        }
        self.row_index += 1;
        Ok(&self.row)
    }
}
