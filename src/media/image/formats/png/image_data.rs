//! Iterates over the data of the `IDAT` chunks.

use super::chunk::split_chunk;
use crate::Result;
use crate::media::decode_error::{create_corrupt_error, create_truncated_error};

const SIGNATURE_BYTES: usize = 8;

/// Ends before the first incomplete chunk, so a file without `IEND` is valid if it has all of its rows.
pub struct ImageData<'a> {
    chunks: &'a [u8],
}

impl<'a> ImageData<'a> {
    pub fn new(file: &'a [u8]) -> Self {
        let mut chunks = file.get(SIGNATURE_BYTES..).unwrap_or_default();
        while let Some((_, rest)) = split_chunk(chunks).filter(|(chunk, _)| chunk.kind != b"IDAT") {
            chunks = rest;
        }
        Self { chunks }
    }
}

impl<'a> Iterator for ImageData<'a> {
    type Item = Result<&'a [u8]>;

    fn next(&mut self) -> Option<Self::Item> {
        let (chunk, rest) = split_chunk(self.chunks).filter(|(chunk, _)| chunk.kind == b"IDAT")?;
        self.chunks = rest;
        Some(if chunk.has_valid_crc() {
            Ok(chunk.data)
        } else if rest.iter().all(|&byte| byte == 0) {
            // A preallocated download that was interrupted ends in zeros.
            Err(create_truncated_error("the PNG data ends before the last row"))
        } else {
            Err(create_corrupt_error("a PNG IDAT chunk has an invalid CRC"))
        })
    }
}
