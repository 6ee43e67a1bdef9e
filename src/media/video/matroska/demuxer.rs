//! Reads a segment's metadata, then indexes it from its cues or by scanning every block.

use super::blocks::BlockScanner;
use super::cues::CueIndex;
use super::tracks::VideoTrack;
use crate::Result;
use crate::media::container::matroska::ebml::{Element, ElementHeader, MAX_HEADER_BYTES, id};
use crate::media::container::matroska::segment::Segment;
use crate::media::container::{MAX_OFFSET, Sample, TrackKind};
use crate::media::video::demuxer::{Demuxer, IndexOptions};
use crate::media::video::track::{Frame, Track, get_presentation_order};
use crate::source::{ByteRange, SparseFile};

/// A file of at most this size is always scanned.
const SMALL_FILE_BYTES: u64 = 1 << 20;
const METADATA_READ_BYTES: u64 = 16 << 10;
const SCAN_READ_BYTES: u64 = 4 << 20;

enum State {
    ReadingMetadata,
    ReadingCues,
    IndexingFromCues(CueIndex),
    Scanning(BlockScanner),
}

pub struct MatroskaDemuxer {
    options: IndexOptions,
    segment: Segment,
    video: Option<VideoTrack>,
    state: State,
}

impl MatroskaDemuxer {
    pub fn new(options: IndexOptions) -> Self {
        Self { options, segment: Segment::new(options.limits), video: None, state: State::ReadingMetadata }
    }

    fn get_video_track(&self) -> Result<&VideoTrack> {
        self.video.as_ref().ok_or_else(|| TrackKind::Video.create_missing_error())
    }

    fn create_scanner(&self) -> Result<BlockScanner> {
        let video = self.get_video_track()?;
        Ok(BlockScanner::new(video, self.segment.create_cluster_reader(), self.options.limits.frames))
    }

    /// Returns `None` if the cues are absent, untrusted, or would not avoid a full scan.
    fn read_cues(&self, file: &SparseFile) -> Result<Option<CueIndex>> {
        let segment = &self.segment;
        let (Some(video), Some(offset), Some(end)) = (&self.video, segment.cues_offset, segment.end) else {
            return Ok(None);
        };
        let is_enabled = self.options.is_remote && self.options.trust_cues;
        let is_applicable = is_enabled && end > SMALL_FILE_BYTES && offset < end && end < MAX_OFFSET;
        let Some(nanoseconds) = video.frame_nanoseconds.filter(|_| is_applicable) else { return Ok(None) };
        let header = ElementHeader::parse(file.read_at_most(offset, MAX_HEADER_BYTES)?);
        let Some(header) = header.filter(|header| header.id == id::CUES) else { return Ok(None) };
        let frame_ticks = nanoseconds as f64 / segment.tick_nanoseconds as f64;
        CueIndex::new(
            segment.read_body(file, offset, &header)?,
            self.create_scanner()?,
            segment.start..end,
            frame_ticks,
        )
    }

    fn create_track(&self, samples: Vec<Sample>) -> Result<Track> {
        let video = self.get_video_track()?;
        let get_seconds = |index: u32| samples[index as usize].time as f64 * self.segment.tick_nanoseconds as f64 / 1e9;
        let order = get_presentation_order(&samples);
        let duration_seconds = match (video.frame_nanoseconds, &order[..]) {
            (Some(nanoseconds), _) => nanoseconds as f64 / 1e9,
            (None, &[first, .., last]) => (get_seconds(last) - get_seconds(first)) / (order.len() - 1) as f64,
            _ => 0.0,
        };
        let create_frame =
            |&sample_index: &u32| Frame { sample_index, start_seconds: get_seconds(sample_index), duration_seconds };
        let frames = order.iter().map(create_frame).collect();
        Track::new(video.description.clone(), samples, frames, &self.options.limits)
    }
}

impl Demuxer for MatroskaDemuxer {
    fn advance(&mut self, file: &SparseFile, file_size: Option<u64>) -> Result<Track> {
        loop {
            self.state = match &mut self.state {
                State::ReadingMetadata => {
                    self.segment.read_metadata(file, file_size)?;
                    self.video = Some(VideoTrack::select(Element(&self.segment.tracks))?);
                    State::ReadingCues
                }
                State::ReadingCues => match self.read_cues(file)? {
                    Some(cue_index) => State::IndexingFromCues(cue_index),
                    None => State::Scanning(self.create_scanner()?),
                },
                State::IndexingFromCues(cue_index) => match cue_index.advance(file)? {
                    Some(samples) => return self.create_track(samples),
                    None => State::Scanning(self.create_scanner()?),
                },
                State::Scanning(scanner) => {
                    while scanner.read_element(file)? {}
                    let samples = std::mem::take(&mut scanner.samples);
                    return self.create_track(samples);
                }
            };
        }
    }

    fn position(&self) -> u64 {
        match &self.state {
            State::ReadingMetadata | State::ReadingCues => 0,
            State::IndexingFromCues(cue_index) => cue_index.position(),
            State::Scanning(scanner) => scanner.clusters.position,
        }
    }

    fn plan_reads(&mut self, missing: ByteRange) -> Vec<ByteRange> {
        match &mut self.state {
            State::ReadingMetadata | State::ReadingCues => vec![missing.with_min_length(METADATA_READ_BYTES)],
            State::IndexingFromCues(cue_index) => cue_index.plan_reads(missing),
            State::Scanning(_) => vec![missing.with_min_length(SCAN_READ_BYTES)],
        }
    }

    fn require_samples(&mut self, sample_indices: &[u32]) -> bool {
        match &mut self.state {
            State::IndexingFromCues(cue_index) => cue_index.require_samples(sample_indices),
            _ => false,
        }
    }
}
