//! Indexes a long file from its cues, if they indicate that no frame is missing.
//!
//! Cues list only key frames, and so divide the track into groups of pictures (GOPs). An encoder limits the number of
//! frames in a GOP, so a GOP that lasts as long as a verified full-length one is also complete. All shorter GOPs are
//! scanned, and a few full-length ones. If any of them deviates from the constant frame rate, the whole file is scanned.

use std::collections::VecDeque;
use std::ops::Range;

use super::blocks::BlockScanner;
use crate::media::container::matroska::ebml::{Element, id};
use crate::media::container::{Sample, check_frame_count};
use crate::media::video::track::get_presentation_order;
use crate::source::{ByteRange, SparseFile};
use crate::{Result, bail};

/// How far a GOP's read extends into the next cluster, to include the next GOP's first block.
const OVERLAP_BYTES: u64 = 2 << 10;
/// Limits on the GOPs that are requested together.
const MAX_BATCH_GOPS: usize = 12;
const MAX_BATCH_BYTES: u64 = 16 << 20;

struct Gop {
    time: i64,
    /// From the cluster with its key frame to the cluster with the next one.
    bytes: Range<u64>,
    /// The count that the constant frame rate implies. It is unknown for the last GOP.
    frame_count: Option<usize>,
    /// `None` until the GOP is scanned.
    samples: Option<Vec<Sample>>,
    /// The index of its first sample in the list that was last returned.
    first_sample_index: u32,
}

pub struct CueIndex {
    gops: Vec<Gop>,
    frame_ticks: f64,
    /// A scanner at the first cluster, from which the others are forked.
    initial_scanner: BlockScanner,
    /// The indices of the GOPs to scan, in file order.
    queue: VecDeque<usize>,
    /// The number of queued GOPs whose bytes have been requested.
    requested_count: usize,
    /// The scanner of the first queued GOP.
    scanner: Option<BlockScanner>,
    /// Whether samples have been returned. After that, the frame count cannot change, so a full scan is no fallback.
    is_published: bool,
}

/// Returns a GOP for each cue point of the track, or `None` if their times do not fit the constant frame rate.
fn parse_gops(cues: Element, scanner: &BlockScanner, segment: &Range<u64>, frame_ticks: f64) -> Option<Vec<Gop>> {
    let points = cues.find_all(id::CUE_POINT).filter_map(|point| {
        let mut positions = point.find_all(id::CUE_TRACK_POSITIONS);
        let position = positions.find(|position| position.get_uint(id::CUE_TRACK) == Some(scanner.track_number))?;
        let cluster_offset = segment.start.checked_add(position.get_uint(id::CUE_CLUSTER_POSITION)?)?;
        Some((point.get_uint(id::CUE_TIME)?.min(1 << 60) as i64, cluster_offset))
    });
    let points: Vec<(i64, u64)> = points.collect();
    let create_gop = |(index, &(time, cluster_offset)): (usize, &(i64, u64))| {
        let next = points.get(index + 1);
        let frame_count = next.map(|&(next_time, _)| (next_time - time) as f64 / frame_ticks);
        let is_integral =
            frame_count.is_none_or(|count| count >= 0.5 && (count - count.round()).abs() * frame_ticks <= 1.0);
        let start = if index == 0 { scanner.clusters.position } else { cluster_offset };
        let end = next.map_or(segment.end, |&(_, next_offset)| next_offset);
        let frame_count = frame_count.map(|count| count.round() as usize);
        (is_integral && start <= end).then_some(Gop {
            time,
            bytes: start..end,
            frame_count,
            samples: None,
            first_sample_index: 0,
        })
    };
    points.iter().enumerate().map(create_gop).collect()
}

impl CueIndex {
    /// Returns `None` if the cues are inconclusive, or would save few reads.
    pub fn new(
        cues: Element,
        initial_scanner: BlockScanner,
        segment: Range<u64>,
        frame_ticks: f64,
    ) -> Result<Option<Self>> {
        let Some(gops) = parse_gops(cues, &initial_scanner, &segment, frame_ticks) else { return Ok(None) };
        let max_count = gops.iter().filter_map(|gop| gop.frame_count).max();
        let (full, mut to_scan): (Vec<_>, Vec<_>) =
            (0..gops.len()).partition(|&index| gops[index].frame_count == max_count);
        let fits_file = |gop: &Gop| gop.frame_count.unwrap_or(0) as u64 <= segment.end / gops.len() as u64;
        if full.len() < 8 || to_scan.len() > gops.len() / 3 || frame_ticks < 3.0 || !gops.iter().all(fits_file) {
            return Ok(None);
        }
        let frame_count = gops.iter().filter_map(|gop| gop.frame_count).map(|count| count as u64).sum();
        check_frame_count(frame_count, initial_scanner.max_frames)?;
        to_scan.extend([0, full[0], full[full.len() / 2]]);
        let mut cue_index = Self {
            gops,
            frame_ticks,
            initial_scanner,
            queue: VecDeque::new(),
            requested_count: 0,
            scanner: None,
            is_published: false,
        };
        cue_index.set_queue(to_scan);
        Ok(Some(cue_index))
    }

    fn set_queue(&mut self, mut gop_indices: Vec<usize>) {
        gop_indices.retain(|&index| self.gops[index].samples.is_none());
        gop_indices.sort_unstable();
        gop_indices.dedup();
        self.queue = gop_indices.into();
        self.requested_count = 0;
        self.scanner = None;
    }

    /// Queues the GOPs that contain `sample_indices`, and returns whether any of them has not been scanned.
    pub fn require_samples(&mut self, sample_indices: &[u32]) -> bool {
        let find_gop = |&index: &u32| self.gops.partition_point(|gop| gop.first_sample_index <= index) - 1;
        self.set_queue(sample_indices.iter().map(find_gop).collect());
        !self.queue.is_empty()
    }

    pub fn position(&self) -> u64 {
        let next_start = self.queue.get(1).map_or(u64::MAX, |&index| self.gops[index].bytes.start);
        self.scanner.as_ref().map_or(0, |scanner| scanner.clusters.position.min(next_start))
    }

    pub fn plan_reads(&mut self, missing: ByteRange) -> Vec<ByteRange> {
        let get_range = |offset: u64, gop: &Gop| ByteRange {
            offset,
            length: (gop.bytes.end.saturating_sub(offset) + OVERLAP_BYTES).min(MAX_BATCH_BYTES),
        };
        let Some(&current) = self.queue.front() else { return vec![missing] };
        let mut ranges = vec![get_range(missing.offset, &self.gops[current]).with_min_length(4 * OVERLAP_BYTES)];
        if self.requested_count == 0 {
            let mut total_bytes = ranges[0].length;
            let later_gops = self.queue.iter().take(MAX_BATCH_GOPS).skip(1).map(|&index| &self.gops[index]);
            ranges.extend(later_gops.map(|gop| get_range(gop.bytes.start, gop)).take_while(|range| {
                total_bytes += range.length;
                total_bytes <= MAX_BATCH_BYTES
            }));
            self.requested_count = ranges.len();
        }
        ranges
    }

    /// Scans the queued GOPs, and returns all samples, with empty placeholders in unscanned GOPs. Returns `None` if the
    /// cues prove unreliable before the first result.
    pub fn advance(&mut self, file: &SparseFile) -> Result<Option<Vec<Sample>>> {
        while let Some(&index) = self.queue.front() {
            let gop = &self.gops[index];
            let end_time = self.gops.get(index + 1).map_or(i64::MAX, |next| next.time);
            let scanner = self.scanner.get_or_insert_with(|| self.initial_scanner.fork_at(gop.bytes.start));
            let is_past_end = |sample: &Sample| sample.time >= end_time && !sample.is_hidden;
            while !scanner.samples.last().is_some_and(is_past_end) && scanner.read_element(file)? {}
            let mut samples = std::mem::take(&mut scanner.samples);
            samples.pop_if(|last| last.time >= end_time);
            if index > 0 {
                samples.drain(..samples.iter().take_while(|sample| !sample.is_key || sample.time < gop.time).count());
            }
            self.scanner = None;
            if !self.has_constant_rate(gop, &samples) {
                if self.is_published {
                    bail!(
                        Unavailable,
                        "the frame rate is not constant, as the cues imply. Open the file without `trustCues`"
                    );
                }
                return Ok(None);
            }
            self.gops[index].samples = Some(samples);
            self.queue.pop_front();
            self.requested_count = self.requested_count.saturating_sub(1);
        }
        self.is_published = true;
        Ok(Some(self.collect_samples()))
    }

    fn has_constant_rate(&self, gop: &Gop, samples: &[Sample]) -> bool {
        let order = get_presentation_order(samples);
        let has_expected_time = |(rank, &index): (usize, &u32)| {
            ((samples[index as usize].time - gop.time) as f64 - rank as f64 * self.frame_ticks).abs() <= 1.0
        };
        samples.first().is_some_and(|first| first.is_key && first.time == gop.time)
            && order.len() == samples.iter().filter(|sample| !sample.is_hidden).count()
            && gop.frame_count.is_none_or(|count| count == order.len())
            && order.iter().enumerate().all(has_expected_time)
    }

    fn collect_samples(&mut self) -> Vec<Sample> {
        let mut all_samples = Vec::new();
        for gop in &mut self.gops {
            gop.first_sample_index = all_samples.len() as u32;
            let create_placeholder = |rank: usize| {
                let time = gop.time + (rank as f64 * self.frame_ticks).round() as i64;
                Sample { offset: 0, size: 0, time, is_key: rank == 0, is_hidden: false }
            };
            match &gop.samples {
                Some(samples) => all_samples.extend_from_slice(samples),
                None => all_samples.extend((0..gop.frame_count.unwrap_or(0)).map(create_placeholder)),
            }
        }
        all_samples
    }
}
