//! Plans the passes of one resize, or of two consecutive ones.

use std::ops::Range;

use super::axis::plan_axis;
use super::filter::Filter;
use super::pass::{ResizePass, choose_pass_order};
use crate::media::image::geometry::AxisGeometry;
use crate::media::image::orientation::Orientation;
use crate::media::image::pixels::Raster;

pub struct ResizePlan {
    /// The stored rows and columns that the output depends on.
    pub window: [Range<usize>; 2],
    pub passes: Vec<ResizePass>,
    /// The visible part of the resized image, in the stored orientation.
    pub output: Raster,
}

/// `geometry` is in the displayed orientation. With `pads_to_square`, `source` is first extended with zeros.
pub fn plan_resize(
    source: Raster,
    orientation: Orientation,
    geometry: [AxisGeometry; 2],
    filter: Filter,
    pads_to_square: bool,
) -> ResizePlan {
    let geometry = orientation.swap_axes(geometry);
    let is_mirrored = [orientation.mirrors_rows, orientation.mirrors_columns];
    let source_size = [source.height, source.width];
    let padded_size = if pads_to_square { [source.height.max(source.width); 2] } else { source_size };
    let sizes = [source_size, geometry.map(|axis| axis.intermediate_length), geometry.map(|axis| axis.resized_length)];
    // The second resize is planned first, because its window is the visible range of the first.
    let mut axes = [0, 1].map(|axis| {
        let [length, middle, resized] = sizes.map(|size| size[axis]);
        let plan = |length, padded_length, resized, visible| {
            plan_axis(length, padded_length, resized, visible, is_mirrored[axis], filter, source.dtype)
        };
        let second = plan(middle, middle, resized, geometry[axis].visible_range());
        let Range { start, end } = second.window;
        let visible = if is_mirrored[axis] { middle - end..middle - start } else { start..end };
        [plan(length, padded_size[axis], middle, visible), second]
    });
    let window = [0, 1].map(|axis| axes[axis][0].window.clone());
    let mut output = Raster { height: window[0].len(), width: window[1].len(), ..source };
    let mut passes = Vec::new();
    for stage in 0..2 {
        let order = choose_pass_order(orientation.swap_axes(sizes[stage]), orientation.swap_axes(sizes[stage + 1]));
        for axis in orientation.swap_axes(order) {
            if let Some(taps) = axes[axis][stage].taps.take() {
                let pass;
                (pass, output) = ResizePass::new(axis, taps, output);
                passes.push(pass);
            }
        }
    }
    ResizePlan { window, passes, output }
}
