//! Computes the size to which an image is resized. The floating-point operations are in the Python libraries' order.

use super::options::{Fit, Size, SizeRule, Transform};
use crate::{Result, bail};

/// Returns the height and width to which an image of `size` is resized, before any crop or padding.
pub(super) fn compute_resized_size(size: [f64; 2], transform: &Transform) -> Result<[f64; 2]> {
    let long = size[0].max(size[1]);
    let scale = |to: f64, from: f64| size.map(|side| (side / from * to).round_ties_even());
    let Transform { height, width, shortest_edge, longest_edge, .. } = *transform;
    let lengths = [height, width, shortest_edge, longest_edge].map(|length| length.map(f64::from));
    if let Some(rule) = transform.size_rule {
        return apply_size_rule(rule, size, lengths, transform.size_multiple.unwrap_or(1).into());
    }
    Ok(match lengths {
        [None, None, None, None] => size,
        [Some(height), None, None, None] => scale(height, size[0]),
        [None, Some(width), None, None] => scale(width, size[1]),
        [None, None, None, Some(longest)] => scale(longest, long),
        [None, None, Some(shortest), longest] => apply_edges(size, shortest, longest, true),
        [Some(height), Some(width), None, None] => {
            let is_target_wider = height * size[1] < width * size[0];
            match (transform.fit.unwrap_or(Fit::Stretch), is_target_wider) {
                (Fit::Stretch, _) => [height, width],
                (Fit::Cover, false) | (Fit::Letterbox | Fit::Inside, true) => scale(height, size[0]),
                _ => scale(width, size[1]),
            }
        }
        _ => bail!(InvalidArgument, "pass `width` and `height`, or `shortestEdge` and `longestEdge`, but not both"),
    })
}

/// With `keeps_fitting_size`, an image whose shorter side already has the resulting length is unchanged.
fn apply_edges(size: [f64; 2], shortest: f64, longest: Option<f64>, keeps_fitting_size: bool) -> [f64; 2] {
    let short = size[0].min(size[1]);
    let long = size[0].max(size[1]);
    let limit = longest.filter(|&longest| long / short * shortest > longest);
    let exact_short = limit.map_or(shortest, |longest| longest * short / long);
    let new_short = exact_short.round_ties_even();
    if keeps_fitting_size && new_short == short {
        return size;
    }
    size.map(|side| if side == short { new_short } else { (exact_short * long / short).floor() })
}

/// `lengths` are the height, the width, the shortest edge and the longest edge of the transform.
fn apply_size_rule(rule: SizeRule, size: [f64; 2], lengths: [Option<f64>; 4], multiple: f64) -> Result<[f64; 2]> {
    let round = |side: f64| (side / multiple).round_ties_even() * multiple;
    let round_down = |side: f64| (side / multiple).floor() * multiple;
    let [old_height, old_width] = size;
    Ok(match (rule, lengths) {
        (SizeRule::Nearest | SizeRule::LeastScaling | SizeRule::InsideFloor, [Some(height), Some(width), ..]) => {
            let scales = [height / old_height, width / old_width];
            let least_scale = if (1.0 - scales[1]).abs() < (1.0 - scales[0]).abs() { scales[1] } else { scales[0] };
            match rule {
                SizeRule::Nearest => [round(scales[0] * old_height), round(scales[1] * old_width)],
                SizeRule::LeastScaling => size.map(|side| round(least_scale * side)),
                _ => size.map(|side| round_down(side * scales[0].min(scales[1]))),
            }
        }
        (SizeRule::EdgesFloor, [.., Some(shortest), longest]) => {
            apply_edges(size, shortest, longest, old_height <= old_width).map(round_down)
        }
        (SizeRule::LongestHalfUp, [.., Some(longest)]) => {
            size.map(|side| (side * (longest / old_height.max(old_width)) + 0.5).floor())
        }
        (SizeRule::Area, [.., Some(min_pixels), Some(max_pixels)]) => {
            let area = old_height * old_width;
            let rounded_area = round(old_height) * round(old_width);
            if rounded_area > max_pixels {
                size.map(|side| round_down(side / (area / max_pixels).sqrt()).max(multiple))
            } else if rounded_area < min_pixels {
                size.map(|side| (side * (min_pixels / area).sqrt() / multiple).ceil() * multiple)
            } else {
                size.map(round)
            }
        }
        _ => bail!(InvalidArgument, "`size` does not have the keys that this image processor requires"),
    })
}

/// Returns the size of an image of `size` after its longer side is reduced to that of `bounds`.
pub(super) fn compute_thumbnail_size(size: [f64; 2], bounds: Size) -> [f64; 2] {
    let [old_height, old_width] = size;
    let height = old_height.min(bounds.height.into());
    let width = old_width.min(bounds.width.into());
    match old_height.total_cmp(&old_width) {
        _ if [height, width] == size => size,
        std::cmp::Ordering::Greater => [height, (old_width * height / old_height).floor()],
        std::cmp::Ordering::Less => [(old_height * width / old_width).floor(), width],
        std::cmp::Ordering::Equal => [height, width],
    }
}
