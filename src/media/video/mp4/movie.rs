//! The video track's description and edit list.

use std::ops::Range;

use super::sample_entry::parse_sample_entry;
use crate::Result;
use crate::media::container::check_frame_count;
use crate::media::container::mp4::boxes::{BoxBody, create_corruption_error};
use crate::media::container::mp4::track::Mp4Track;
use crate::media::video::track::{Frame, Track, TrackDescription, get_presentation_order, matrix_to_orientation};

fn describe_track(track: &Mp4Track) -> Result<TrackDescription> {
    let [[a, b, c, d], [e, f, g, h]] = track.matrices;
    let mut description = TrackDescription {
        orientation: matrix_to_orientation([a * e + b * g, a * f + b * h, c * e + d * g, c * f + d * h]),
        has_audio: track.has_audio,
        ..parse_sample_entry(BoxBody(&track.stsd))?
    };
    if track.has_multiple_sample_entries {
        description.unsupported_reason = Some("its sample description changes within the track. Re-encode it");
    }
    Ok(description)
}

/// Applies the edit list. An edit presents the samples that start within it, the first one at the edit's start.
pub fn create_video_track(track: Mp4Track, file_size: Option<u64>) -> Result<Track> {
    let description = describe_track(&track)?;
    let timescale = f64::from(track.timescale);
    let order = get_presentation_order(&track.samples);
    let get_time = |sample_index: u32| track.samples[sample_index as usize].time;
    let mut frames: Vec<Frame> = Vec::new();
    // Presents `order[ranks]`, with the media time `origin` at `edit_start` seconds.
    let mut add_frames = |ranks: Range<usize>, origin: i64, edit_start: f64| {
        check_frame_count((frames.len() + ranks.len()) as u64, track.limits.frames)?;
        let min_start = frames.last().map_or(f64::MIN, |frame| frame.start_seconds);
        frames.extend(ranks.map(|rank| {
            let time = get_time(order[rank]);
            let duration = order.get(rank + 1).map_or(track.last_duration.into(), |&next| get_time(next) - time);
            Frame {
                sample_index: order[rank],
                start_seconds: (edit_start + (time - origin) as f64 / timescale).max(min_start),
                duration_seconds: duration as f64 / timescale,
            }
        }));
        Ok::<_, crate::Error>(())
    };
    let last_edit_index = track.edits.iter().rposition(|edit| edit.media_time.is_some());
    let mut edit_start = 0.0;
    let mut frame_count = 0;
    for (edit_index, edit) in track.edits.iter().enumerate() {
        let seconds = edit.segment_duration as f64 / f64::from(track.movie_timescale);
        if let Some(start_time) = edit.media_time.map(|time| time.min(1 << 61) as i64) {
            // A fragmented file's edit list is written before its duration is known.
            let is_unbounded =
                Some(edit_index) == last_edit_index && (track.is_fragmented() || edit.segment_duration == 0);
            let end_time =
                if is_unbounded { i64::MAX } else { start_time.saturating_add((seconds * timescale).round() as i64) };
            let [start, end] =
                [start_time, end_time].map(|bound| order.partition_point(|&index| get_time(index) < bound));
            let origin =
                order.get(start).filter(|_| !track.is_fragmented()).map_or(start_time, |&index| get_time(index));
            frame_count += (end - start) as u64;
            if file_size.is_some_and(|size| frame_count > size) {
                return Err(create_corruption_error("the edit list presents more frames than the file has bytes"));
            }
            add_frames(start..end, origin, edit_start)?;
        }
        edit_start += seconds;
    }
    if last_edit_index.is_none() {
        add_frames(0..order.len(), 0, edit_start)?;
    }
    Track::new(description, track.samples, frames, &track.limits)
}
