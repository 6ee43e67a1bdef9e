//! The container-independent index of a video track: samples in decode order, and frames in presentation order.

use super::codec::Codec;
use super::color::ColorTags;
use super::display_tags::DisplayTags;
use super::frame_rate::approximate_frame_rate;
use crate::media::container::Sample;
use crate::media::image::Orientation;
use crate::source::Limits;
use crate::{Result, ensure, error};

/// A time that was rounded to six decimals still selects its frame.
const TOLERANCE_SECONDS: f64 = 1e-6;

pub(super) fn check_frame_size(width: u32, height: u32, limits: &Limits) -> Result<()> {
    ensure!(width > 0 && height > 0, CorruptFile, "the frame size is {width}×{height}; expected at least 1×1");
    let pixel_count = u64::from(width) * u64::from(height);
    ensure!(pixel_count < 1 << 29, LimitExceeded, "a {width}×{height} frame exceeds the maximum of 2 GiB");
    Limits::check(pixel_count, &format!("pixels in a frame ({width}×{height})"), limits.frame_pixels, "framePixels")
}

/// One presentation of a sample. An edit list may present a sample several times.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Frame {
    pub sample_index: u32,
    pub start_seconds: f64,
    pub duration_seconds: f64,
}

/// Returns the orientation nearest to the transform from (x, y) to (ax + cy, bx + dy), in which y points down.
pub(super) fn matrix_to_orientation([a, b, c, d]: [f64; 4]) -> Orientation {
    let transposes = b.abs() > a.abs();
    let (x, y) = if transposes { (b, c) } else { (a, d) };
    Orientation { mirrors_columns: x < 0.0, mirrors_rows: y < 0.0, transposes }
}

/// A container's description of its video track.
#[derive(Clone, Debug, Default)]
pub(super) struct TrackDescription {
    pub codec: Codec,
    /// The codec's configuration record, in the form of Matroska's `CodecPrivate`.
    pub record: Vec<u8>,
    /// The width and height before rotation.
    pub size: [u32; 2],
    pub orientation: Orientation,
    pub color: ColorTags,
    pub display: DisplayTags,
    /// Why the frames can be counted but not decoded.
    pub unsupported_reason: Option<&'static str>,
    pub has_audio: bool,
}

/// A clip's geometry and timing.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub struct VideoInfo {
    /// The displayed width in pixels, after rotation.
    pub width: u32,
    /// The displayed height in pixels, after rotation.
    pub height: u32,
    /// The width of a pixel divided by its height, after rotation. It is 1 if the file does not state it.
    pub pixel_aspect_ratio: f64,
    /// The transfer function, such as `bt709`, or `hlg` or `pq` for HDR. It is absent if the file does not state it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transfer: Option<&'static str>,
    /// The number of presented frames, excluding those that an edit list hides.
    pub frames: u32,
    /// The mean number of frames per second.
    pub fps: f64,
    /// The presentation time of the first frame.
    pub start_seconds: f64,
    /// The time from the start of the first frame to the end of the last.
    pub duration_seconds: f64,
    /// `h264`, `hevc`, `vp8`, `vp9`, `av1`, or the name of another codec.
    pub codec: String,
    /// Whether the file also has an audio track.
    pub has_audio: bool,
}

/// The timing of a list of frames, with one element per frame in each field.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub struct FrameTimings {
    /// The presentation times.
    pub pts_seconds: Vec<f64>,
    /// The presentation durations.
    pub duration_seconds: Vec<f64>,
    /// The [`PlannedPacket::rank`](super::PlannedPacket::rank) of each frame's sample.
    pub ranks: Vec<u32>,
}

/// Returns the indices of the samples that output a frame, in presentation order. This excludes samples that precede
/// the first key frame, which cannot be decoded.
pub(super) fn get_presentation_order(samples: &[Sample]) -> Vec<u32> {
    let Some(first_key) = samples.iter().position(|sample| sample.is_key) else { return Vec::new() };
    let is_presented = |&index: &usize| !samples[index].is_hidden && samples[index].time >= samples[first_key].time;
    let mut order: Vec<u32> = (first_key..samples.len()).filter(is_presented).map(|index| index as u32).collect();
    order.sort_unstable_by_key(|&index| (samples[index as usize].time, index));
    order
}

/// The index of a file's video track.
#[derive(Clone, Debug)]
pub struct Track {
    pub(super) description: TrackDescription,
    pub(super) samples: Vec<Sample>,
    /// The indices of the samples at which decoding may start, in decode order.
    pub(super) key_indices: Vec<u32>,
    /// Each sample's position among all samples in presentation order.
    pub(super) ranks: Vec<u32>,
    frames: Vec<Frame>,
}

impl Track {
    /// `frames` must be in presentation order. Each lasts until the next, so only the last one's duration is used.
    pub(super) fn new(
        mut description: TrackDescription,
        samples: Vec<Sample>,
        mut frames: Vec<Frame>,
        limits: &Limits,
    ) -> Result<Self> {
        ensure!(!frames.is_empty(), CorruptFile, "the video track has no frames to present");
        let header = description.codec.parse_header(&description.record, &[]);
        description.size = header.and_then(|header| header.size).unwrap_or(description.size);
        description.display = description.display.merge(header.unwrap_or_default().display);
        check_frame_size(description.size[0], description.size[1], limits)?;
        for index in 1..frames.len() {
            frames[index - 1].duration_seconds = frames[index].start_seconds - frames[index - 1].start_seconds;
        }
        let mut order: Vec<u32> = (0..samples.len() as u32).collect();
        let key_indices = order.iter().copied().filter(|&index| samples[index as usize].is_key).collect();
        order.sort_unstable_by_key(|&index| (samples[index as usize].time, index));
        let mut ranks = vec![0; samples.len()];
        order.iter().zip(0..).for_each(|(&index, rank)| ranks[index as usize] = rank);
        Ok(Self { description, samples, key_indices, ranks, frames })
    }

    /// The clip's geometry and timing.
    pub fn info(&self) -> VideoInfo {
        let [width, height] = self.description.orientation.swap_axes(self.description.size);
        let start_seconds = self.frames[0].start_seconds;
        let last = self.frames[self.frames.len() - 1];
        let frame_count = self.frames.len() as f64;
        let duration_seconds = last.start_seconds + last.duration_seconds - start_seconds;
        // Timestamps may be rounded to milliseconds. At a constant rate, the last frame's duration is more precise.
        let is_constant = (last.duration_seconds * frame_count - duration_seconds).abs() <= 0.001;
        let mean = if is_constant { 1.0 / last.duration_seconds } else { frame_count / duration_seconds };
        let rational = approximate_frame_rate(mean).map(|[frames, seconds]| f64::from(frames) / f64::from(seconds));
        let fps = rational.ok().filter(|rational| (rational / mean - 1.0).abs() < 1e-6).unwrap_or(mean);
        let TrackDescription { display, orientation, .. } = self.description;
        let stored_ratio = display.pixel_aspect_ratio.unwrap_or(1.0);
        VideoInfo {
            width,
            height,
            pixel_aspect_ratio: if orientation.transposes { stored_ratio.recip() } else { stored_ratio },
            transfer: display.get_transfer_name(),
            frames: self.frames.len() as u32,
            fps: if fps.is_finite() { fps } else { 0.0 },
            start_seconds,
            duration_seconds,
            codec: self.description.codec.name().into(),
            has_audio: self.description.has_audio,
        }
    }

    fn get_frame(&self, index: u32) -> Result<Frame> {
        let count = self.frames.len();
        let create_error =
            || error!(InvalidArgument, "frame index {index} is out of range: the clip has {count} frames");
        self.frames.get(index as usize).copied().ok_or_else(create_error)
    }

    pub(super) fn get_sample_indices(&self, frame_indices: &[u32]) -> Result<Vec<u32>> {
        frame_indices.iter().map(|&index| Ok(self.get_frame(index)?.sample_index)).collect()
    }

    /// Returns the timing of the frames at `frame_indices`.
    pub fn get_timings(&self, frame_indices: &[u32]) -> Result<FrameTimings> {
        let mut timings = FrameTimings::default();
        for &index in frame_indices {
            let frame = self.get_frame(index)?;
            timings.pts_seconds.push(frame.start_seconds);
            timings.duration_seconds.push(frame.duration_seconds);
            timings.ranks.push(self.ranks[frame.sample_index as usize]);
        }
        Ok(timings)
    }

    /// Returns the index of the frame that is displayed at each time. Times from zero to the first frame select it.
    pub fn find_frames(&self, times_seconds: &[f64]) -> Result<Vec<u32>> {
        let last = self.frames[self.frames.len() - 1];
        let start = self.frames[0].start_seconds.min(0.0);
        let end = last.start_seconds + last.duration_seconds;
        let find_frame = |&seconds: &f64| {
            let is_in_range = seconds >= start - TOLERANCE_SECONDS && seconds <= end + TOLERANCE_SECONDS;
            // Integers keep float formatting out of the wasm module.
            let [time_ms, start_ms, end_ms] = [seconds, start, end].map(|time| (time * 1000.0).round() as i64);
            ensure!(
                is_in_range,
                InvalidArgument,
                "time {time_ms} ms is out of range: expected {start_ms} to {end_ms} ms"
            );
            let next_index = self.frames.partition_point(|frame| frame.start_seconds <= seconds + TOLERANCE_SECONDS);
            Ok(next_index.saturating_sub(1) as u32)
        };
        times_seconds.iter().map(find_frame).collect()
    }
}
