//! Decodes a file sequentially, and releases its bytes as they are consumed.

use std::ops::Range;

use super::converter::{AudioTarget, Converter};
use super::formats::{Planes, Track, TrackOpener, open_track};
use super::layout::Layout;
use super::sink::SampleSink;
use crate::Result;
use crate::media::decode_error::{create_corrupt_error, create_truncated_error};
use crate::source::{Limits, SparseFile};

/// A resumable decoder of one audio file.
///
/// If a call fails and [`SparseFile::take_request`] returns a request, supply those bytes and repeat the call: it
/// resumes where it stopped. Use either [`Decoder::read_layout`] or [`Decoder::decode`] on one decoder, not both.
pub struct Decoder {
    target: AudioTarget,
    limits: Limits,
    open_track: TrackOpener,
    /// The track, while [`Track::prepare`] waits for bytes.
    unprepared_track: Option<Box<dyn Track>>,
    /// `None` until the header has been parsed.
    stream: Option<Stream>,
}

struct Stream {
    track: Box<dyn Track>,
    converter: Converter,
    /// The frames read so far, at the sample rate of the file.
    frames_read: u64,
    planes: Planes,
    has_begun: bool,
}

impl Decoder {
    /// Creates a decoder whose output has the format `target`.
    pub fn new(target: AudioTarget, limits: Limits) -> Self {
        Self { target, limits, open_track, unprepared_track: None, stream: None }
    }

    /// Like [`Decoder::new`], for only the files that [`requires_opus_aac`](super::requires_opus_aac) detects. A program
    /// that uses no other constructor does not link the other codecs.
    #[cfg(feature = "opus-aac")]
    pub fn for_opus_aac(target: AudioTarget, limits: Limits) -> Self {
        Self { target, limits, open_track: super::formats::open_opus_aac_track, unprepared_track: None, stream: None }
    }

    fn open_stream(&mut self, file: &mut SparseFile) -> Result<&mut Stream> {
        let stream = match self.stream.take() {
            Some(stream) => stream,
            None => {
                let mut track =
                    self.unprepared_track.take().map_or_else(|| (self.open_track)(file, &self.limits), Ok)?;
                if let Err(error) = track.prepare(file) {
                    file.release_before(track.read_offset());
                    self.unprepared_track = Some(track);
                    return Err(error);
                }
                let converter = Converter::new(track.layout(), self.target, &self.limits)?;
                Stream { track, converter, frames_read: 0, planes: Vec::new(), has_begun: false }
            }
        };
        Ok(self.stream.insert(stream))
    }

    /// Returns the output layout with its frame count. The whole file is scanned unless it declares a valid length.
    pub fn read_layout(&mut self, file: &mut SparseFile) -> Result<Layout> {
        let stream = self.open_stream(file)?;
        let output = stream.converter.output_layout();
        if stream.frames_read == 0 && output.frames.is_some() && stream.track.verify_declared_length(file)? {
            return Ok(output);
        }
        while let Some(frames) = stream.read_block(file, false)? {
            stream.frames_read += frames.len() as u64;
        }
        let frames = stream.resolve_frame_count()?;
        Ok(Layout { frames: Some(stream.converter.count_output_frames(frames)), ..output })
    }

    /// Writes to `sink` exactly as many frames as [`Decoder::read_layout`] reports, or fails.
    pub fn decode(&mut self, file: &mut SparseFile, sink: &mut dyn SampleSink) -> Result<()> {
        let stream = self.open_stream(file)?;
        if !stream.has_begun {
            stream.converter.begin(sink)?;
            stream.has_begun = true;
        }
        let Layout { channels, frames: declared_frames, .. } = stream.track.layout();
        while let Some(frames) = stream.read_block(file, true)? {
            let remaining = declared_frames.map_or(u64::MAX, |declared| declared.saturating_sub(stream.frames_read));
            let frame_count = remaining.min(frames.len() as u64) as usize;
            stream.frames_read += frames.len() as u64;
            stream.converter.push(&stream.planes, frames.start..frames.start + frame_count, sink)?;
        }
        let padding = stream.resolve_frame_count()?.saturating_sub(stream.frames_read) as usize;
        stream.converter.push(&vec![vec![0.0; padding]; channels], 0..padding, sink)?;
        stream.converter.finish(sink)
    }
}

impl Stream {
    /// After the last block, returns the length of the clip. A declared length must match within the track's tolerance.
    fn resolve_frame_count(&self) -> Result<u64> {
        let actual = self.frames_read;
        let declared = self.track.layout().frames.unwrap_or(actual);
        if declared.abs_diff(actual) <= self.track.length_tolerance() {
            return Ok(declared);
        }
        let cause = format_args!("expected {declared} audio frames, got {actual}");
        Err(if actual < declared { create_truncated_error(cause) } else { create_corrupt_error(cause) })
    }

    fn read_block(&mut self, file: &mut SparseFile, decodes: bool) -> Result<Option<Range<usize>>> {
        self.planes.iter_mut().for_each(Vec::clear);
        let block = self.track.read_block(file, decodes.then_some(&mut self.planes));
        block.inspect_err(|_| file.release_before(self.track.read_offset()))
    }
}
