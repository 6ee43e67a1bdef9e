//! The interface that every container's index reader implements.

use super::track::Track;
use crate::Result;
use crate::source::{ByteRange, Limits, SparseFile};

/// How a file's index is read.
#[derive(Clone, Copy, Debug)]
pub struct IndexOptions {
    /// `header_bytes` bounds each box or element that is read in full.
    pub limits: Limits,
    /// Whether reads are expensive, so that as few bytes as possible are requested.
    pub is_remote: bool,
    /// Whether a Matroska file's frames may be counted from its cues, which can hide dropped frames.
    pub trust_cues: bool,
}

/// A resumable reader of a container's index.
pub(super) trait Demuxer {
    /// Continues parsing. If `file` lacks bytes, it fails and keeps its position for the next call.
    fn advance(&mut self, file: &SparseFile, file_size: Option<u64>) -> Result<Track>;
    /// The offset of the first byte that it may still read.
    fn position(&self) -> u64;
    /// Returns the ranges to read: `missing`, extended, and then any to prefetch.
    fn plan_reads(&mut self, missing: ByteRange) -> Vec<ByteRange>;
    /// Records that the samples at `sample_indices` will be decoded. Returns whether `advance` must run to locate them.
    fn require_samples(&mut self, _sample_indices: &[u32]) -> bool {
        false
    }
}
