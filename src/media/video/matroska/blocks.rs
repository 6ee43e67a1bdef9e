//! Scans clusters, and records a sample for each block of the video track.

use super::tracks::VideoTrack;
use crate::media::container::matroska::cluster::{BlockHeader, ClusterElement, ClusterReader, LACING_MASK};
use crate::media::container::matroska::ebml::{create_corruption_error, id, parse_uint};
use crate::media::container::{Sample, check_frame_count};
use crate::media::video::codec::Codec;
use crate::source::SparseFile;
use crate::{Result, ensure};

pub const KEY_FRAME_FLAG: u8 = 0x80;
const INVISIBLE_FLAG: u8 = 0x08;
/// The `show_frame` bit in the first byte of a VP8 frame.
const VP8_SHOW_FRAME: u8 = 0x10;

#[derive(Clone, Copy, Default)]
struct BlockGroup {
    has_reference: bool,
    sample_index: Option<usize>,
}

pub struct BlockScanner {
    pub track_number: u64,
    is_vp8: bool,
    pub max_frames: u64,
    pub clusters: ClusterReader,
    cluster_time: i64,
    pub samples: Vec<Sample>,
    group: BlockGroup,
}

impl BlockScanner {
    pub fn new(video: &VideoTrack, clusters: ClusterReader, max_frames: u64) -> Self {
        Self {
            track_number: video.number,
            is_vp8: video.description.codec == Codec::Vp8,
            max_frames,
            clusters,
            cluster_time: 0,
            samples: Vec::new(),
            group: BlockGroup::default(),
        }
    }

    /// Returns an empty scanner of the same track that starts at the cluster at `position`.
    pub fn fork_at(&self, position: u64) -> Self {
        Self { clusters: ClusterReader { position, ..self.clusters }, samples: Vec::new(), ..*self }
    }

    /// Reads the next element. Returns false at the end of the segment.
    pub fn read_element(&mut self, file: &SparseFile) -> Result<bool> {
        let Some(element) = self.clusters.peek_element(file)? else { return Ok(false) };
        match element.id {
            id::CLUSTER | id::BLOCK_GROUP => self.group = BlockGroup::default(),
            id::TIMESTAMP => self.cluster_time = parse_uint(element.prefix).min(1 << 60) as i64,
            id::SIMPLE_BLOCK | id::BLOCK => self.add_block(&element)?,
            id::REFERENCE_BLOCK => {
                self.group.has_reference = true;
                if let Some(sample) = self.group.sample_index.and_then(|index| self.samples.get_mut(index)) {
                    sample.is_key = false;
                }
            }
            _ => {}
        }
        self.clusters.skip_element(&element);
        Ok(true)
    }

    fn add_block(&mut self, element: &ClusterElement) -> Result<()> {
        let BlockHeader { track_number, relative_time, flags, byte_count: header_size } =
            element.parse_block_header()?;
        let ClusterElement { start, size, .. } = *element;
        let is_in_group = element.id == id::BLOCK;
        let first_byte = element.prefix.get(header_size as usize);
        let Some(first_byte) = first_byte.filter(|_| track_number == self.track_number) else { return Ok(()) };
        ensure!(flags & LACING_MASK == 0, Unsupported, "laced video blocks are not supported. Remux the file");
        check_frame_count(self.samples.len() as u64 + 1, self.max_frames)?;
        self.group.sample_index = is_in_group.then_some(self.samples.len());
        self.samples.push(Sample {
            offset: start + header_size,
            size: (size - header_size).try_into().map_err(|_| create_corruption_error(start))?,
            time: self.cluster_time + i64::from(relative_time),
            is_key: if is_in_group { !self.group.has_reference } else { flags & KEY_FRAME_FLAG != 0 },
            is_hidden: flags & INVISIBLE_FLAG != 0 || (self.is_vp8 && first_byte & VP8_SHOW_FRAME == 0),
        });
        Ok(())
    }
}
