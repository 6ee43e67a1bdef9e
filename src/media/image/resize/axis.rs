//! Plans the filter taps along one axis of the stored image.

use std::ops::Range;

use super::filter::{Filter, FilterTaps, compute_taps};
use crate::media::image::pixels::Sample;

/// The work along one stored axis.
pub struct AxisPlan {
    /// The input pixels that the output depends on.
    pub window: Range<usize>,
    /// The taps of each output pixel, relative to the window, or `None` if the length is unchanged.
    pub taps: Option<Vec<FilterTaps>>,
}

/// Plans the `visible` part of a resize from `length` to `resized_length` pixels.
///
/// The input is extended with zeros to `padded_length`.
///
/// If `is_mirrored`, the taps are mirrored instead of the input, so that orientation is applied after downscaling.
pub fn plan_axis(
    length: usize,
    padded_length: usize,
    resized_length: usize,
    visible: Range<usize>,
    is_mirrored: bool,
    filter: Filter,
    dtype: Sample,
) -> AxisPlan {
    let to_stored = |range: Range<usize>| if is_mirrored { length - range.end..length - range.start } else { range };
    if resized_length == length && padded_length == length {
        return AxisPlan { window: to_stored(visible), taps: None };
    }
    let mut taps = compute_taps(filter, dtype, padded_length, resized_length, visible);
    for FilterTaps { start, weights } in &mut taps {
        weights.truncate(length.saturating_sub(*start));
        if weights.is_empty() {
            *start = length - 1;
            weights.push(0.0);
        }
    }
    let window = to_stored(taps[0].start..taps[taps.len() - 1].end());
    if is_mirrored {
        taps.reverse();
        taps.iter_mut().for_each(|taps| taps.weights.reverse());
    }
    for taps in &mut taps {
        taps.start = to_stored(taps.start..taps.end()).start - window.start;
    }
    AxisPlan { window, taps: Some(taps) }
}
