//! Parses Ogg pages and the packets in them.

use symphonia::core::checksum::Crc32;
use symphonia::core::io::Monitor;

use crate::Result;
use crate::media::decode_error::{create_corrupt_error, create_truncated_error};
use crate::source::SparseFile;

const HEADER_BYTES: usize = 27;
const MAX_PAGE_BYTES: usize = HEADER_BYTES + 255 + 255 * 255;

pub struct Page<'a> {
    pub begins_stream: bool,
    pub ends_stream: bool,
    /// The timestamp of the end of the last packet that ends on this page, if any does.
    pub granule: Option<u64>,
    pub serial: u32,
    pub sequence: u32,
    /// The length of the page, including its header.
    pub byte_count: usize,
    segment_table: &'a [u8],
    body: &'a [u8],
}

enum PageError {
    Incomplete,
    Invalid,
}

impl<'a> Page<'a> {
    /// Parses the page at the start of `bytes`, and verifies its CRC.
    fn parse(bytes: &'a [u8]) -> Result<Self, PageError> {
        let (header, rest) = bytes.split_first_chunk::<HEADER_BYTES>().ok_or(PageError::Incomplete)?;
        if !header.starts_with(b"OggS\0") {
            return Err(PageError::Invalid);
        }
        let (segment_table, rest) = rest.split_at_checked(header[26].into()).ok_or(PageError::Incomplete)?;
        let body_bytes = segment_table.iter().map(|&length| usize::from(length)).sum();
        let body = rest.get(..body_bytes).ok_or(PageError::Incomplete)?;
        let byte_count = HEADER_BYTES + segment_table.len() + body_bytes;
        let read_u32 = |offset: usize| u32::from_le_bytes(std::array::from_fn(|index| header[offset + index]));
        let mut crc = Crc32::new(0);
        [&header[..22], &[0; 4], &bytes[26..byte_count]].iter().for_each(|part| crc.process_buf_bytes(part));
        if crc.crc() != read_u32(22) {
            return Err(PageError::Invalid);
        }
        Ok(Self {
            begins_stream: header[5] & 2 != 0,
            ends_stream: header[5] & 4 != 0,
            granule: Some(u64::from(read_u32(10)) << 32 | u64::from(read_u32(6))).filter(|granule| granule >> 63 == 0),
            serial: read_u32(14),
            sequence: read_u32(18),
            byte_count,
            segment_table,
            body,
        })
    }

    pub fn read(file: &'a SparseFile, offset: u64) -> Result<Self> {
        Self::parse(file.read_at_most(offset, MAX_PAGE_BYTES)?).map_err(|cause| match cause {
            PageError::Incomplete => {
                create_truncated_error(format_args!("the Ogg page at byte {offset} is incomplete"))
            }
            PageError::Invalid => {
                create_corrupt_error(format_args!("the Ogg page at byte {offset} has an invalid signature or CRC"))
            }
        })
    }

    /// Returns the last page that starts at or after `min_offset`, if it is near the end of the file.
    pub fn find_last(file: &'a SparseFile, min_offset: u64) -> Result<Option<Self>> {
        let tail_offset = file.read_size()?.saturating_sub(MAX_PAGE_BYTES as u64).max(min_offset);
        let tail = file.read_at_most(tail_offset, MAX_PAGE_BYTES)?;
        Ok(memchr::memmem::rfind_iter(tail, b"OggS").take(8).find_map(|offset| Self::parse(&tail[offset..]).ok()))
    }

    /// Calls `visit` with each packet that ends on this page. `partial_packet` carries a packet that spans pages.
    pub fn visit_packets(
        &self,
        partial_packet: &mut Vec<u8>,
        mut visit: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut start = 0;
        let mut end = 0;
        for &length in self.segment_table {
            end += usize::from(length);
            if length == 255 {
                continue;
            }
            if partial_packet.is_empty() {
                visit(&self.body[start..end])?;
            } else {
                partial_packet.extend_from_slice(&self.body[start..end]);
                visit(&std::mem::take(partial_packet))?;
            }
            start = end;
        }
        partial_packet.extend_from_slice(&self.body[start..]);
        Ok(())
    }
}
