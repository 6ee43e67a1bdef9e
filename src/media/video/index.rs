//! Detects a file's container, and drives its demuxer until the video track is indexed.

use super::demuxer::{Demuxer, IndexOptions};
use super::matroska::MatroskaDemuxer;
use super::mp4::Mp4Demuxer;
use super::track::Track;
use crate::media::{Family, Format, SNIFF_BYTES, create_format_error};
use crate::source::{ParseStep, Parser, ReadRequest, SparseFile};
use crate::{Result, error};

/// The length of the first read, which covers the whole index of most short clips.
const FIRST_READ_BYTES: u64 = 32 << 10;

/// Reads the index of an MP4, QuickTime, WebM or Matroska file.
pub struct Indexer {
    options: IndexOptions,
    file: SparseFile,
    demuxer: Option<Box<dyn Demuxer>>,
    track: Option<Track>,
    /// Whether `track` locates every frame that has been required.
    is_complete: bool,
}

impl Indexer {
    /// Creates an indexer without any bytes of the file.
    pub fn new(options: IndexOptions) -> Self {
        Self { options, file: SparseFile::default(), demuxer: None, track: None, is_complete: false }
    }

    fn run_demuxer(&mut self) -> Result<Track> {
        let demuxer = match &mut self.demuxer {
            Some(demuxer) => demuxer,
            undetected => {
                let prefix = self.file.read_at_most(0, SNIFF_BYTES)?;
                undetected.insert(match Format::sniff(prefix) {
                    Some(Format::Mp4) => Box::new(Mp4Demuxer::new(self.options)),
                    Some(Format::Matroska) => Box::new(MatroskaDemuxer::new(self.options)),
                    _ => return Err(create_format_error(prefix, Family::Video, "MP4, MOV, WebM or Matroska")),
                })
            }
        };
        demuxer.advance(&self.file, self.file.known_size())
    }

    /// Records that the frames at `frame_indices` will be decoded. Run the parser to completion before planning them.
    pub fn require_frames(&mut self, frame_indices: &[u32]) -> Result<()> {
        let sample_indices = self.track()?.get_sample_indices(frame_indices)?;
        self.is_complete &= !self.demuxer.as_mut().is_some_and(|demuxer| demuxer.require_samples(&sample_indices));
        Ok(())
    }

    /// See [`Track::exclude_keys`].
    pub fn exclude_keys(&mut self, offsets: Vec<u64>) {
        if let Some(track) = &mut self.track {
            track.exclude_keys(offsets);
        }
    }

    /// The index. It is an error to call this before the parser has completed once.
    pub fn track(&self) -> Result<&Track> {
        self.track.as_ref().ok_or_else(|| error!(Unavailable, "the index has not been read yet"))
    }
}

impl Parser for Indexer {
    type Output = ();

    fn input(&mut self) -> &mut SparseFile {
        &mut self.file
    }

    fn advance(&mut self) -> Result<ParseStep<()>> {
        if self.is_complete {
            return Ok(ParseStep::Done(()));
        }
        let result = self.run_demuxer();
        let request = match (self.file.take_request(), &mut self.demuxer) {
            (Some(ReadRequest::Ranges(missing)), Some(demuxer)) => {
                self.file.release_before(demuxer.position());
                ReadRequest::Ranges(demuxer.plan_reads(missing[0]))
            }
            (Some(ReadRequest::Ranges(missing)), None) => missing[0].with_min_length(FIRST_READ_BYTES).into(),
            (Some(ReadRequest::Size), _) => ReadRequest::Size,
            (None, _) => {
                self.file.release_before(u64::MAX);
                self.track = Some(result?);
                self.is_complete = true;
                return Ok(ParseStep::Done(()));
            }
        };
        Ok(ParseStep::Request(request))
    }
}
