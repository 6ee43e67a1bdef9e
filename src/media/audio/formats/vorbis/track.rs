//! Decodes Vorbis in Ogg. A file may be a chain of logical streams, each with its own headers.

use std::ops::Range;

use super::codec::VorbisCodec;
use crate::media::audio::formats::ogg::Page;
use crate::media::audio::formats::ogg_reader::PageReader;
use crate::media::audio::formats::track::{Planes, Track};
use crate::media::audio::layout::Layout;
use crate::media::decode_error::{create_corrupt_error, create_truncated_error};
use crate::source::{Limits, SparseFile};
use crate::{Result, ensure};

/// A packet takes at least one byte, and has at most this many frames.
const MAX_FRAMES_PER_BYTE: u64 = 4096;
/// The least [`SampleBudget::max_count`], which fits any page of 16 channels. `limits.samples` applies to the mixed and
/// resampled result, so it may be smaller than a page of a valid file.
const MIN_SAMPLE_BUDGET: u64 = 1 << 24;

/// Bounds the samples that are decoded but not returned: those of the current page, and all that were discarded.
///
/// The limit on the result is checked only between pages, and a page of 537 bytes can decode to 1 GB.
struct SampleBudget {
    used_count: u64,
    max_count: u64,
}

#[derive(Default)]
struct LogicalStream {
    partial_packet: Vec<u8>,
    header_count: usize,
    identification_header: Vec<u8>,
    codec: Option<VorbisCodec>,
    /// The granule position of the first frame, which is known after the first audio page.
    start_granule: Option<u64>,
    frames_read: u64,
}

impl LogicalStream {
    fn parse_header(&mut self, packet: &[u8]) -> Result<()> {
        match self.header_count {
            0 => self.identification_header = packet.to_vec(),
            // The comment header is not needed.
            1 => {}
            _ => self.codec = Some(VorbisCodec::new(&self.identification_header, packet)?),
        }
        self.header_count += 1;
        Ok(())
    }

    /// Returns the sample rate and the channel count from the identification header.
    fn parse_format(&self) -> Option<(u32, usize)> {
        let &[channels, sample_rate @ ..] = self.identification_header.get(11..)?.first_chunk::<5>()?;
        Some((u32::from_le_bytes(sample_rate), channels.into()))
    }

    /// Decodes `page` into `planes`, and returns the range of its frames that remains after gapless trimming.
    fn decode_page(&mut self, page: &Page, planes: &mut Planes, budget: &mut SampleBudget) -> Result<Range<usize>> {
        let mut partial_packet = std::mem::take(&mut self.partial_packet);
        let mut frame_count = 0;
        planes.iter_mut().for_each(Vec::clear);
        page.visit_packets(&mut partial_packet, |packet| {
            let Some(codec) = &mut self.codec else { return self.parse_header(packet) };
            if !packet.is_empty() {
                let packet_frame_count = codec.decode(packet, planes)?;
                frame_count += packet_frame_count;
                budget.used_count += (packet_frame_count * planes.len()) as u64;
            }
            Limits::check(budget.used_count, "samples", budget.max_count, "samples")
        })?;
        self.partial_packet = partial_packet;

        // The granule position of the first page trims the start, and that of the last page trims the end.
        let mut frames = 0..frame_count;
        if let Some(granule) = page.granule.filter(|_| frame_count > 0) {
            if self.start_granule.is_none() && !page.ends_stream {
                frames.start = (frame_count as u64).saturating_sub(granule) as usize;
            }
            let start_granule = *self.start_granule.get_or_insert(granule.saturating_sub(frame_count as u64));
            if page.ends_stream {
                frames.end = granule.saturating_sub(start_granule + self.frames_read).min(frame_count as u64) as usize;
            }
        }
        self.frames_read += frames.len() as u64;
        Ok(frames)
    }
}

pub struct VorbisTrack {
    layout: Layout,
    pages: PageReader,
    stream: LogicalStream,
    budget: SampleBudget,
    /// The first audio page, which [`VorbisTrack::open`] has already decoded.
    first_block: Option<(Planes, Range<usize>)>,
}

impl VorbisTrack {
    /// Opens the stream whose first page is at `start`.
    pub fn open(file: &SparseFile, start: u64, limits: &Limits) -> Result<Self> {
        let budget = SampleBudget { used_count: 0, max_count: limits.samples.max(MIN_SAMPLE_BUDGET) };
        let stream = LogicalStream::default();
        let mut track =
            Self { layout: Layout::default(), pages: PageReader::new(start), stream, budget, first_block: None };
        let mut planes = Vec::new();
        let mut first_frames = 0..0;
        while track.stream.start_granule.is_none() && track.pages.offset < file.read_size()? {
            first_frames = track.read_page(file, &mut planes)?;
        }
        let format = track.stream.parse_format().filter(|_| track.stream.codec.is_some());
        let (sample_rate, channels) = format.ok_or_else(|| create_truncated_error("expected three Vorbis headers"))?;
        let last_page = Page::find_last(file, 0)?.filter(|page| page.serial == track.pages.serial && page.ends_stream);
        let frames = last_page.and_then(|page| page.granule?.checked_sub(track.stream.start_granule?));
        let file_size = file.read_size()?;
        if let Some(frames) = frames.filter(|&frames| frames > file_size.saturating_mul(MAX_FRAMES_PER_BYTE)) {
            return Err(create_corrupt_error(format_args!("{file_size} bytes cannot hold {frames} audio frames")));
        }
        track.layout = Layout { sample_rate, channels, frames };
        track.first_block = Some((planes, first_frames));
        Ok(track)
    }

    fn read_page(&mut self, file: &SparseFile, planes: &mut Planes) -> Result<Range<usize>> {
        let Some(page) = self.pages.read_page(file, self.stream.start_granule.is_some())? else { return Ok(0..0) };
        if page.begins_stream {
            if self.layout.frames.is_some() {
                let offset = self.pages.offset - page.byte_count as u64;
                let cause =
                    format_args!("the Ogg streams that are chained at byte {offset} have the same serial number");
                return Err(create_corrupt_error(cause));
            }
            self.stream = LogicalStream::default();
        }
        self.stream.decode_page(&page, planes, &mut self.budget)
    }
}

impl Track for VorbisTrack {
    fn layout(&self) -> Layout {
        self.layout
    }

    fn read_block(&mut self, file: &SparseFile, planes: Option<&mut Planes>) -> Result<Option<Range<usize>>> {
        // Only the codec knows the duration of a packet, so counting also decodes.
        let mut scratch = Vec::new();
        let planes = planes.unwrap_or(&mut scratch);
        let mut frames = 0..0;
        if let Some(block) = self.first_block.take() {
            (*planes, frames) = block;
        }
        while frames.is_empty() {
            if self.pages.is_at_end(file)? {
                return Ok(None);
            }
            frames = self.read_page(file, planes)?;
        }
        let Layout { sample_rate, channels, .. } = self.layout;
        ensure!(
            self.stream.parse_format() == Some((sample_rate, channels)),
            Unsupported,
            "expected {channels} channels at {sample_rate} Hz in every chained Ogg stream. Split the file"
        );
        self.budget.used_count -= (frames.len() * channels) as u64;
        Ok(Some(frames))
    }

    fn read_offset(&self) -> u64 {
        self.pages.offset
    }

    fn length_tolerance(&self) -> u64 {
        8192
    }
}
