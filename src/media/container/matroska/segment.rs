//! The metadata that precedes the first cluster.

use super::cluster::ClusterReader;
use super::ebml::{Element, ElementHeader, MAX_HEADER_BYTES, create_corruption_error, id};
use crate::Result;
use crate::media::container::index::{MAX_OFFSET, check_element_size, create_truncation_error};
use crate::source::{Limits, SparseFile};

#[derive(Default)]
pub struct Segment {
    limits: Limits,
    /// The offset of the next metadata element, and finally of the first cluster.
    position: u64,
    /// The offset of the segment's body, to which positions in the file are relative.
    pub start: u64,
    pub end: Option<u64>,
    pub tick_nanoseconds: u64,
    pub cues_offset: Option<u64>,
    /// The body of the `Tracks` element.
    pub tracks: Vec<u8>,
}

impl Segment {
    pub fn new(limits: Limits) -> Self {
        Self { limits, tick_nanoseconds: 1_000_000, ..Self::default() }
    }

    /// Reads up to the first cluster. If `file` lacks bytes, it fails and keeps its position for the next call.
    pub fn read_metadata(&mut self, file: &SparseFile, file_size: Option<u64>) -> Result<()> {
        while self.read_metadata_element(file)? {}
        if self.end.zip(file_size).is_some_and(|(end, file_size)| file_size < end) {
            return Err(create_truncation_error("before its last frame"));
        }
        Ok(())
    }

    /// Returns a reader at the first cluster. Call it after [`Self::read_metadata`].
    pub fn create_cluster_reader(&self) -> ClusterReader {
        ClusterReader { position: self.position, segment_end: self.end }
    }

    /// Reads the body of the element at `offset`, which has `header`.
    pub fn read_body<'a>(&self, file: &'a SparseFile, offset: u64, header: &ElementHeader) -> Result<Element<'a>> {
        let size = header.body_size.ok_or_else(|| create_corruption_error(offset))?;
        check_element_size(size, &self.limits)?;
        file.read_exact(offset + header.header_size, size as usize).map(Element)
    }

    /// Reads the next metadata element. Returns false at the first cluster.
    fn read_metadata_element(&mut self, file: &SparseFile) -> Result<bool> {
        let offset = self.position;
        let bytes = file.read_at_most(offset, MAX_HEADER_BYTES)?;
        let Some(header) = ElementHeader::parse(bytes) else {
            let is_end = bytes.len() < MAX_HEADER_BYTES;
            return Err(if is_end {
                create_truncation_error("before its first frame")
            } else {
                create_corruption_error(offset)
            });
        };
        let start = offset + header.header_size;
        let end = header.body_size.map(|size| start + size);
        match header.id {
            id::CLUSTER => return Ok(false),
            id::SEGMENT => {
                self.start = start;
                self.end = end.filter(|&end| end > start);
                self.position = start;
                return Ok(true);
            }
            id::INFO => {
                let scale = self.read_body(file, offset, &header)?.get_uint(id::TIMESTAMP_SCALE);
                self.tick_nanoseconds = scale.filter(|&scale| scale > 0).unwrap_or(self.tick_nanoseconds);
            }
            id::TRACKS => self.tracks = self.read_body(file, offset, &header)?.0.to_vec(),
            id::CUES => self.cues_offset = Some(offset),
            id::SEEK_HEAD => {
                let mut seeks = self.read_body(file, offset, &header)?.find_all(id::SEEK);
                let seek = seeks.find(|seek| seek.get_uint(id::SEEK_ID) == Some(id::CUES.into()));
                let cues_offset = seek.and_then(|seek| self.start.checked_add(seek.get_uint(id::SEEK_POSITION)?));
                self.cues_offset = cues_offset.or(self.cues_offset);
            }
            _ => {}
        }
        self.position = end.filter(|&end| end < MAX_OFFSET).ok_or_else(|| create_corruption_error(offset))?;
        Ok(true)
    }
}
