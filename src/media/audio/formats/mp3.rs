//! Decodes MPEG Layer III, with resynchronization and gapless trimming.
//!
//! MP3 frames have no timestamps, so junk between two frames may have replaced audio of unknown duration. Skipping it
//! would shift all later samples. It is therefore accepted only if the frame count of a Xing header proves that no frame
//! was lost.

use std::ops::Range;

use nanomp3_core::{Decoder, MAX_SAMPLES_PER_FRAME};

use super::mp3_frame::{FrameHeader, XingHeader, parse_id3_length, starts_with_trailing_tag};
use super::track::{Planes, Track};
use crate::media::audio::layout::Layout;
use crate::media::decode_error::{create_corrupt_error, create_truncated_error};
use crate::source::SparseFile;
use crate::{Error, Result, ensure};

/// Holds three frames of the maximum length.
const LOOKAHEAD_BYTES: u64 = 8192;
/// How far after the leading tags the first frame may start.
const MAX_SEARCH_BYTES: u64 = 256 << 10;
/// The length of an extended ID3v1 tag, which the byte count of a Xing header excludes.
const MAX_TRAILER_BYTES: u64 = 355;
/// A block of this many zeros after a tag between two frames is treated as lost audio rather than as part of the tag.
const ZERO_BLOCK_BYTES: usize = 2048;

/// The kind of data that precedes the read offset.
#[derive(Clone, Copy)]
enum SyncState {
    /// The start of the data or an ID3v2 tag, and then only zeros.
    StreamStart,
    /// Bytes that belong to no stream: a partial first frame, or a trailing tag of a concatenated file.
    BetweenStreams,
    /// A frame with this header.
    Synchronized(FrameHeader),
    /// Junk inside a stream, which starts at this offset.
    SyncLost(u64),
}

/// The frames from one Xing header to the next. A concatenation of files has several segments.
#[derive(Default)]
struct Segment {
    xing: XingHeader,
    frames_read: u64,
    /// The offset of the first junk that was skipped between two frames.
    junk_offset: Option<u64>,
}

pub struct Mp3Track {
    layout: Layout,
    decoder: Box<Decoder>,
    interleaved: Vec<f32>,
    /// The byte range that has not been read.
    data: Range<u64>,
    sync_state: SyncState,
    segment: Segment,
}

fn create_lost_frames_error(junk_offset: u64) -> Error {
    create_corrupt_error(format_args!(
        "expected an MP3 frame at byte {junk_offset}. Audio may be missing there, which would shift all later samples. \
         Download the file again, or re-encode it"
    ))
}

impl Segment {
    fn is_complete(&self) -> bool {
        self.xing.frame_count == Some(self.frames_read)
    }

    /// Checks, at the end of the segment, that no frame is missing. A tool that splits a file between two frames may
    /// keep its Xing header, so fewer frames than declared are valid if the segment `ends_with_frame`.
    fn verify_frame_count(&self, ends_with_frame: bool) -> Result<()> {
        let actual = self.frames_read;
        let declared = self.xing.frame_count.unwrap_or(0);
        match self.junk_offset {
            Some(offset) if !self.is_complete() => Err(create_lost_frames_error(offset)),
            // Some encoders include the Xing frame in the count.
            _ if actual + 1 < declared && (actual == 0 || !ends_with_frame) => {
                Err(create_truncated_error(format_args!("expected {declared} MP3 frames, got {actual}")))
            }
            _ => Ok(()),
        }
    }
}

impl Mp3Track {
    /// Opens the stream in the byte range `data`.
    pub fn open(file: &SparseFile, data: Range<u64>) -> Result<Self> {
        Self::probe(file, data)?.ok_or_else(|| create_truncated_error("expected MP3 frames, got no complete frame"))
    }

    /// Opens the stream in the byte range `data`, or returns `None` if no frame is near its start.
    pub fn probe(file: &SparseFile, data: Range<u64>) -> Result<Option<Self>> {
        let search_end = data.start + MAX_SEARCH_BYTES;
        let mut track = Self {
            layout: Layout::default(),
            decoder: Box::default(),
            interleaved: vec![0.0; MAX_SAMPLES_PER_FRAME],
            data,
            sync_state: SyncState::StreamStart,
            segment: Segment::default(),
        };
        let Some((header, bytes)) = track.seek_frame(file, search_end)? else { return Ok(None) };
        // The declared length is trusted only if the file still has the size that the encoder wrote.
        let matches_file_size = |xing: &XingHeader| {
            let excess = xing.byte_count.and_then(|count| (track.data.end - track.data.start).checked_sub(count));
            xing.frame_count.is_some() && excess.is_some_and(|excess| excess <= MAX_TRAILER_BYTES)
        };
        let xing = XingHeader::parse(header, bytes).filter(matches_file_size);
        let frames = xing.map(|xing| xing.compute_gapless_range(header)).map(|range| range.end - range.start);
        track.layout = Layout { sample_rate: header.sample_rate, channels: header.channels, frames };
        Ok(Some(track))
    }

    /// Advances to the next complete frame that starts before `search_end`. Returns its header and the bytes from there.
    fn seek_frame<'a>(&mut self, file: &'a SparseFile, search_end: u64) -> Result<Option<(FrameHeader, &'a [u8])>> {
        while self.data.start < self.data.end.min(search_end) {
            let length = (self.data.end - self.data.start).min(LOOKAHEAD_BYTES) as usize;
            let bytes = file.read_at_most(self.data.start, length)?;
            let expected_header = match self.sync_state {
                SyncState::Synchronized(previous) => previous.parse_next(bytes),
                _ => None,
            };
            if let Some(header) = expected_header.or_else(|| FrameHeader::parse_confirmed(bytes)) {
                return Ok((header.byte_count <= bytes.len()).then_some((header, bytes)));
            }
            let (skipped_bytes, sync_state) = self.classify_junk(bytes);
            self.data.start += skipped_bytes;
            self.sync_state = sync_state;
        }
        Ok(None)
    }

    /// For `bytes` that do not start with a frame, returns the length to skip and the state after it.
    fn classify_junk(&self, bytes: &[u8]) -> (u64, SyncState) {
        use SyncState::{BetweenStreams, StreamStart, SyncLost, Synchronized};
        if let Some(length) = parse_id3_length(bytes) {
            return (length, if matches!(self.sync_state, SyncLost(_)) { self.sync_state } else { StreamStart });
        }
        let length = memchr::memchr2(0xFF, b'I', &bytes[1..]).map_or(bytes.len(), |index| index + 1);
        let is_all_zeros = |block: &[u8]| block.iter().all(|&byte| byte == 0);
        let is_zero_padding = is_all_zeros(&bytes[..length]);
        let has_zero_block =
            || bytes[..length].as_chunks::<ZERO_BLOCK_BYTES>().0.iter().any(|block| is_all_zeros(block));
        let state = match self.sync_state {
            // A header at the very start is no coincidence, so the frames that should confirm it are corrupt.
            StreamStart if FrameHeader::parse(bytes, None).is_some() => SyncLost(self.data.start),
            StreamStart | BetweenStreams if self.segment.frames_read > 0 && has_zero_block() => {
                SyncLost(self.data.start)
            }
            StreamStart if is_zero_padding => StreamStart,
            StreamStart | BetweenStreams => BetweenStreams,
            Synchronized(_) if self.segment.is_complete() || starts_with_trailing_tag(bytes) => BetweenStreams,
            // Padding that is shorter than any frame cannot have replaced one.
            Synchronized(previous) if is_zero_padding && length < previous.min_byte_count => self.sync_state,
            Synchronized(_) => SyncLost(self.data.start),
            SyncLost(_) => self.sync_state,
        };
        (length as u64, state)
    }

    fn decode_frame(&mut self, header: FrameHeader, bytes: &[u8], planes: &mut Planes) {
        // The decoder infers a free-format frame length from the frames after the first.
        let needs_lookahead = header.free_format_bytes.is_some() && self.segment.frames_read == 0;
        let input = if needs_lookahead { bytes } else { &bytes[..header.byte_count] };
        let (consumed_bytes, result) = self.decoder.decode(input, &mut self.interleaved);
        let samples = &mut self.interleaved[..header.sample_count * header.channels];
        // A frame may reference the bit reservoir of frames that were cut off. Silence preserves the timeline.
        if result.is_err() || consumed_bytes != header.byte_count {
            samples.fill(0.0);
        }
        planes.resize(self.layout.channels, Vec::new());
        let pairs = samples.as_chunks::<2>().0.iter();
        for (channel, plane) in planes.iter_mut().enumerate() {
            match (header.channels, self.layout.channels, channel) {
                (1, ..) => plane.extend_from_slice(samples),
                (_, 1, _) => plane.extend(pairs.clone().map(|[left, right]| (left + right) / 2.0)),
                (.., 0) => plane.extend(pairs.clone().map(|&[left, _]| left)),
                _ => plane.extend(pairs.clone().map(|&[_, right]| right)),
            }
        }
    }
}

impl Track for Mp3Track {
    fn layout(&self) -> Layout {
        self.layout
    }

    fn read_block(&mut self, file: &SparseFile, planes: Option<&mut Planes>) -> Result<Option<Range<usize>>> {
        while let Some((header, bytes)) = self.seek_frame(file, u64::MAX)? {
            if let SyncState::SyncLost(offset) = self.sync_state {
                self.segment.junk_offset.get_or_insert(offset);
                if self.segment.xing.frame_count.is_none() {
                    return Err(create_lost_frames_error(offset));
                }
            }
            ensure!(
                header.sample_rate == self.layout.sample_rate,
                Unsupported,
                "the sample rate changes from {} to {} Hz at byte {}. Split the file there",
                self.layout.sample_rate,
                header.sample_rate,
                self.data.start
            );
            self.data.start += header.byte_count as u64;
            self.sync_state = SyncState::Synchronized(header);
            if let Some(xing) = XingHeader::parse(header, bytes) {
                self.segment.verify_frame_count(true)?;
                self.segment = Segment { xing, ..Segment::default() };
                continue;
            }
            if self.segment.is_complete() {
                self.segment = Segment { frames_read: self.segment.frames_read, ..Segment::default() };
            }
            if let Some(planes) = planes {
                self.decode_frame(header, bytes, planes);
            }
            let gapless_range = self.segment.xing.compute_gapless_range(header);
            let first_sample = self.segment.frames_read * header.sample_count as u64;
            let to_index = |sample: u64| sample.saturating_sub(first_sample).min(header.sample_count as u64) as usize;
            self.segment.frames_read += 1;
            return Ok(Some(to_index(gapless_range.start)..to_index(gapless_range.end)));
        }
        let ends_with_frame = self.data.start >= self.data.end && !matches!(self.sync_state, SyncState::SyncLost(_));
        self.segment.verify_frame_count(ends_with_frame).map(|()| None)
    }

    fn read_offset(&self) -> u64 {
        self.data.start
    }

    fn length_tolerance(&self) -> u64 {
        1152
    }
}
