//! Computes the sizes and offsets of resizing, letterboxing and cropping, with the rounding of the Python libraries.

use std::ops::Range;

use super::options::{Centering, Fit, Padding, SizeRule, Transform};
use super::orientation::Orientation;
use super::pixels::MAX_SIDE;
use super::resized_size::{compute_resized_size, compute_thumbnail_size};
use crate::{Result, ensure};

/// The geometry of one displayed axis: the image is resized, and the output is a window onto the resized image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct AxisGeometry {
    /// The length after the first of two resizes. With one resize, it equals `resized_length`.
    pub intermediate_length: usize,
    pub resized_length: usize,
    pub output_length: usize,
    /// The start of the window in the resized image. It is negative if the output starts with padding.
    offset: isize,
    visible_start: usize,
    visible_end: usize,
    /// The start and the end of the output's pixels that [`Transform::padding`] did not add.
    unpadded: [usize; 2],
}

impl AxisGeometry {
    fn new(intermediate_length: usize, length: usize) -> Self {
        Self {
            intermediate_length,
            resized_length: length,
            output_length: length,
            offset: 0,
            visible_start: 0,
            visible_end: length,
            unpadded: [0, usize::MAX],
        }
    }

    /// Whether [`Transform::padding`] added the output pixel at `index`.
    pub fn is_padding(self, index: usize) -> bool {
        index < self.unpadded[0] || index >= self.unpadded[1]
    }

    /// The range of the resized image that appears in the output.
    pub fn visible_range(self) -> Range<usize> {
        self.visible_start..self.visible_end
    }

    /// The number of padding pixels before the visible range.
    pub fn leading_padding(self) -> usize {
        self.visible_start.saturating_add_signed(-self.offset)
    }

    /// Replaces the output with `length` pixels of it from `start`. Pixels that were cropped before stay cropped.
    fn select_window(self, start: isize, length: usize) -> Self {
        let offset = self.offset + start;
        Self {
            output_length: length,
            offset,
            visible_start: self.visible_start.max(offset.max(0) as usize),
            visible_end: self.visible_end.min(length.saturating_add_signed(offset)),
            ..self
        }
    }

    fn crop_center(self, length: usize, centering: Centering) -> Self {
        let exact_start = (self.output_length as f64 - length as f64) / 2.0;
        let start = match centering {
            Centering::Torchvision if exact_start > 0.0 => exact_start.round_ties_even(),
            Centering::Torchvision => exact_start.ceil(),
            Centering::Transformers => exact_start.floor(),
        };
        self.select_window(start as isize, length)
    }

    /// `target` is the side of `padding.size` for this axis.
    fn pad(self, padding: Padding, target: usize) -> Result<Self> {
        let length = self.output_length;
        let padded =
            padding.min_increase.map_or(target, |increase| (length + increase as usize).next_multiple_of(target));
        ensure!(padded >= length, InvalidArgument, "cannot pad a side of {length} pixels to {padded} pixels");
        let leading = if padding.is_centered { (padded - length) / 2 } else { 0 };
        Ok(Self { unpadded: [leading, leading + length], ..self.select_window(-(leading as isize), padded) })
    }
}

fn validate_sizes(transform: &Transform) -> Result<()> {
    let crop_sides = [transform.outer_crop, transform.crop].into_iter().flatten();
    let crop_sides = crop_sides.flat_map(|size| [("crop", Some(size.height)), ("crop", Some(size.width))]);
    let is_area = transform.size_rule == Some(SizeRule::Area);
    let sizes = [
        ("height", transform.height),
        ("width", transform.width),
        ("shortestEdge", transform.shortest_edge.filter(|_| !is_area)),
        ("longestEdge", transform.longest_edge.filter(|_| !is_area)),
        ("the size multiple", transform.size_multiple),
        ("the padded height", transform.padding.map(|padding| padding.size.height)),
        ("the padded width", transform.padding.map(|padding| padding.size.width)),
    ];
    for (name, length) in sizes.into_iter().chain(crop_sides) {
        let Some(length) = length else { continue };
        let is_valid = (1..=MAX_SIDE as u32).contains(&length);
        ensure!(is_valid, InvalidArgument, "`{name}` must be from 1 to {MAX_SIDE}, got {length}");
    }
    let has_both_sides = transform.height.and(transform.width).is_some();
    ensure!(transform.fit.is_none() || has_both_sides, InvalidArgument, "`fit` requires both `width` and `height`");
    Ok(())
}

/// Adds the rotation of [`Transform::align_long_axis`] to the `orientation` of an image whose stored size is `size`.
pub(super) fn align_long_axis(orientation: Orientation, size: [usize; 2], transform: &Transform) -> Orientation {
    let [height, width] = orientation.swap_axes(size);
    let is_misaligned = transform.align_long_axis.is_some_and(|target| {
        (target.width < target.height && width > height) || (target.width > target.height && width < height)
    });
    if is_misaligned { orientation.rotate_clockwise() } else { orientation }
}

/// Returns the geometry of the rows and of the columns for an image whose displayed height and width are `size`.
pub(super) fn compute_geometry(size: [usize; 2], transform: &Transform) -> Result<[AxisGeometry; 2]> {
    const MAX_RESIZED_SIDE: u64 = 16 * MAX_SIDE as u64;
    validate_sizes(transform)?;
    let size = if transform.pad_to_square { [size[0].max(size[1]); 2] } else { size };
    let intermediate_size = compute_resized_size(size.map(|side| side as f64), transform)?.map(|side| side.max(1.0));
    let resized_size =
        transform.thumbnail.map_or(intermediate_size, |bounds| compute_thumbnail_size(intermediate_size, bounds));
    let [height, width] = intermediate_size.map(|side| side as u64);
    ensure!(
        height.max(width) <= MAX_RESIZED_SIDE,
        LimitExceeded,
        "the resized image would be {width}×{height}, and a side is limited to {MAX_RESIZED_SIDE} pixels"
    );

    let mut geometry = [0, 1].map(|axis| {
        let mut geometry = AxisGeometry::new(intermediate_size[axis] as usize, (resized_size[axis] as usize).max(1));
        if let (Some(Fit::Cover | Fit::Letterbox), Some(length)) =
            (transform.fit, [transform.height, transform.width][axis])
        {
            geometry =
                geometry.select_window((geometry.resized_length as isize - length as isize) / 2, length as usize);
        }
        for crop in [transform.outer_crop, transform.crop].into_iter().flatten() {
            geometry = geometry.crop_center([crop.height, crop.width][axis] as usize, transform.centering);
        }
        geometry
    });
    let is_visible = geometry.iter().all(|axis| !axis.visible_range().is_empty());
    ensure!(is_visible, InvalidArgument, "`crop` selects only padding around the resized {width}×{height} image");
    if let Some(padding) = transform.padding {
        geometry = [
            geometry[0].pad(padding, padding.size.height as usize)?,
            geometry[1].pad(padding, padding.size.width as usize)?,
        ];
    }
    Ok(geometry)
}
