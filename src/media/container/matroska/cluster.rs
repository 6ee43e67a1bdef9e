//! Iterates over the elements of a segment's clusters.

use super::ebml::{ElementHeader, MAX_HEADER_BYTES, create_corruption_error, id, parse_varint};
use crate::Result;
use crate::media::container::index::{MAX_OFFSET, create_truncation_error};
use crate::source::SparseFile;

pub const LACING_MASK: u8 = 0x06;

/// An element whose body has `size` bytes from `start` on. A cluster or block group has a `size` of 0.
pub struct ClusterElement<'a> {
    pub id: u32,
    pub start: u64,
    pub size: u64,
    /// The first bytes of the body, which cover an integer, or a block's header and the first byte of its frame.
    pub prefix: &'a [u8],
}

pub struct BlockHeader {
    pub track_number: u64,
    /// In ticks from the timestamp of the cluster.
    pub relative_time: i16,
    pub flags: u8,
    pub byte_count: u64,
}

impl ClusterElement<'_> {
    pub fn parse_block_header(&self) -> Result<BlockHeader> {
        let create_error = || create_corruption_error(self.start);
        let (track_number, number_size) = parse_varint(self.prefix).ok_or_else(create_error)?;
        let [high, low, flags, ..] = self.prefix[number_size..] else { return Err(create_error()) };
        let relative_time = i16::from_be_bytes([high, low]);
        Ok(BlockHeader { track_number, relative_time, flags, byte_count: number_size as u64 + 3 })
    }
}

/// Reads the children of clusters and block groups as a flat sequence, so the sizes of those parents may be unknown.
#[derive(Clone, Copy, Default)]
pub struct ClusterReader {
    /// The offset of the next element.
    pub position: u64,
    /// A live recording does not declare it, and may end anywhere.
    pub segment_end: Option<u64>,
}

impl ClusterReader {
    /// The end of the file is an error only if the segment declares a size.
    fn handle_end_of_file<T>(&self) -> Result<Option<T>> {
        if self.segment_end.is_some() { Err(create_truncation_error("before its last frame")) } else { Ok(None) }
    }

    /// Returns the element at the current position, or `None` at the end of the segment.
    pub fn peek_element<'a>(&self, file: &'a SparseFile) -> Result<Option<ClusterElement<'a>>> {
        let offset = self.position;
        if self.segment_end.is_some_and(|end| offset >= end) {
            return Ok(None);
        }
        let bytes = file.read_at_most(offset, MAX_HEADER_BYTES + 12)?;
        let Some(header) = ElementHeader::parse(bytes) else {
            let is_padding = self.segment_end.is_none() && bytes.iter().all(|&byte| byte == 0);
            let is_end = bytes.len() < MAX_HEADER_BYTES || is_padding;
            return if is_end { self.handle_end_of_file() } else { Err(create_corruption_error(offset)) };
        };
        let start = offset + header.header_size;
        match header.id {
            id::CLUSTER | id::BLOCK_GROUP => {
                return Ok(Some(ClusterElement { id: header.id, start, size: 0, prefix: &[] }));
            }
            id::EBML => return Ok(None),
            _ => {}
        }
        let max_end = self.segment_end.unwrap_or(u64::MAX).min(MAX_OFFSET);
        let size =
            header.body_size.filter(|&size| start + size <= max_end).ok_or_else(|| create_corruption_error(offset))?;
        if self.segment_end.is_none() && file.read_at_most(start + size - 1, 1)?.is_empty() {
            return self.handle_end_of_file();
        }
        let prefix = &bytes[header.header_size as usize..];
        Ok(Some(ClusterElement {
            id: header.id,
            start,
            size,
            prefix: &prefix[..size.min(prefix.len() as u64) as usize],
        }))
    }

    /// Advances past `element`, or into it if it is a cluster or a block group.
    pub fn skip_element(&mut self, element: &ClusterElement) {
        self.position = element.start + element.size;
    }
}
