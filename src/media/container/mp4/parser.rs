//! Reads the top-level boxes of an MP4 file.

use super::boxes::{BoxHeader, create_corruption_error};
use super::fragments::FragmentHints;
use super::track::Mp4Track;
use crate::media::container::index::{
    MAX_OFFSET, TrackKind, check_element_size, create_truncation_error, get_max_element_bytes,
};
use crate::source::{ByteRange, Limits, SparseFile};
use crate::{Error, Result};

/// Fragments smaller than this are read sequentially, because skipping their data would save too little.
const MIN_SKIPPED_BYTES_REMOTE: u64 = 4 << 10;
const MIN_SKIPPED_BYTES_LOCAL: u64 = 256 << 10;

fn create_missing_moov_error() -> Error {
    create_truncation_error("before its index, the moov box")
}

pub struct Mp4Parser {
    kind: TrackKind,
    limits: Limits,
    is_remote: bool,
    /// The offset of the next box.
    pub position: u64,
    track: Option<Mp4Track>,
    hints: FragmentHints,
    max_moof_bytes: u64,
    last_mdat_bytes: u64,
}

impl Mp4Parser {
    /// With `is_remote`, the parser also reads the offsets of fragments for [`Self::plan_reads`].
    pub fn new(kind: TrackKind, limits: Limits, is_remote: bool) -> Self {
        let hints = FragmentHints::default();
        Self { kind, limits, is_remote, position: 0, track: None, hints, max_moof_bytes: 0, last_mdat_bytes: u64::MAX }
    }

    pub fn has_track(&self) -> bool {
        self.track.is_some()
    }

    /// Removes and returns the track. Call it once [`Self::read_box`] has returned false.
    pub fn take_track(&mut self) -> Result<Mp4Track> {
        self.track.take().ok_or_else(create_missing_moov_error)
    }

    /// Returns the track with the samples that have been read so far.
    pub fn get_track(&mut self) -> Result<&mut Mp4Track> {
        self.track.as_mut().ok_or_else(create_missing_moov_error)
    }

    /// Reads the next box, and returns whether later boxes may add to the index.
    pub fn read_box(&mut self, file: &SparseFile, file_size: Option<u64>) -> Result<bool> {
        let bytes = file.read_at_most(self.position, 16)?;
        let Some(header) = BoxHeader::parse(bytes) else {
            let is_end = bytes.len() < 16;
            return if is_end { Ok(false) } else { Err(create_corruption_error("a box is smaller than its header")) };
        };
        let body_offset = self.position + header.header_size;
        let limits = self.limits;
        // Returns `None` if the file ends inside the body.
        let read_body = || match header.body_size {
            Some(size) => {
                check_element_size(size, &limits)?;
                file.read_at_most(body_offset, size as usize).map(|body| (body.len() as u64 == size).then_some(body))
            }
            None => file.read_at_most(body_offset, get_max_element_bytes(&limits) as usize).map(Some),
        };
        match (&header.kind, &mut self.track) {
            (b"moov", None) => {
                let moov = read_body()?.ok_or_else(|| create_truncation_error("inside its index, the moov box"))?;
                let track = Mp4Track::parse(moov, self.kind, file_size, limits)?;
                if !self.track.insert(track).is_fragmented() {
                    return Ok(false);
                }
            }
            (b"moof", Some(track)) => {
                // An interrupted recording keeps its complete fragments.
                let Some(moof) = read_body()? else { return Ok(false) };
                self.max_moof_bytes = self.max_moof_bytes.max(moof.len() as u64);
                if self.is_remote {
                    self.hints.read_mfra(file, file_size)?;
                }
                track.add_fragment(moof, self.position, file_size)?;
            }
            (b"sidx", Some(_)) => self.hints.read_sidx(read_body()?.unwrap_or_default(), body_offset),
            (b"mdat", _) => self.last_mdat_bytes = header.body_size.unwrap_or(0),
            _ => {}
        }
        let end = header.body_size.and_then(|size| body_offset.checked_add(size)).filter(|&end| end < MAX_OFFSET);
        self.position = end.unwrap_or(self.position);
        Ok(end.is_some())
    }

    /// Returns the ranges to read for the index: `missing`, extended, and then any to prefetch.
    pub fn plan_reads(&mut self, missing: ByteRange) -> Vec<ByteRange> {
        if self.max_moof_bytes == 0 {
            return vec![missing.with_min_length(16 << 10)];
        }
        if self.last_mdat_bytes < if self.is_remote { MIN_SKIPPED_BYTES_REMOTE } else { MIN_SKIPPED_BYTES_LOCAL } {
            return vec![missing.with_min_length(1 << 20)];
        }
        // This length covers a typical moof box and the header of its mdat box.
        let length = (self.max_moof_bytes + self.max_moof_bytes / 8 + 128).min(64 << 10);
        let prefetched = self.hints.take_batch(self.position).into_iter().map(|offset| ByteRange { offset, length });
        [missing.with_min_length(length)].into_iter().chain(prefetched).collect()
    }
}
