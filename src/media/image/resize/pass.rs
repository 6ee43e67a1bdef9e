//! Chains the horizontal and vertical passes of a resize.

use super::filter::FilterTaps;
use super::fixed_pass::{HorizontalPass, VerticalPass};
use super::float_pass::FloatPass;
use crate::Result;
use crate::media::image::pixels::{Raster, RowSink, Sample};

/// A streaming resize along one axis. `uint8` samples use fixed-point arithmetic, and the other types use `f64`.
pub enum ResizePass {
    Vertical(VerticalPass),
    Horizontal(HorizontalPass),
    Float(FloatPass),
}

impl ResizePass {
    /// Returns a pass along `axis` (0 is vertical) and the raster of its output.
    pub fn new(axis: usize, taps: Vec<FilterTaps>, input: Raster) -> (Self, Raster) {
        let length = taps.len();
        let output = if axis == 0 { Raster { height: length, ..input } } else { Raster { width: length, ..input } };
        let pass = match (input.dtype, axis) {
            (Sample::Uint8, 0) => Self::Vertical(VerticalPass::new(&taps, input)),
            (Sample::Uint8, _) => Self::Horizontal(HorizontalPass::new(&taps, input)),
            _ => Self::Float(FloatPass::new(axis, taps, input)),
        };
        (pass, output)
    }

    /// Consumes the next input `row`, and passes each output row that it completes to `sink`.
    fn push_row(&mut self, row: &[u8], sink: RowSink) -> Result<()> {
        match self {
            Self::Vertical(pass) => pass.push_row(row, sink),
            Self::Horizontal(pass) => pass.push_row(row, sink),
            Self::Float(pass) => pass.push_row(row, sink),
        }
    }
}

/// Feeds `row` through `passes` in order, and passes the completed output rows to `sink`.
pub fn run_passes(passes: &mut [ResizePass], row: &[u8], sink: RowSink) -> Result<()> {
    match passes {
        [] => sink(row),
        [first, rest @ ..] => first.push_row(row, &mut |row| run_passes(rest, row, sink)),
    }
}

/// Returns the displayed axes in the order in which Pillow resizes them. The order affects rounding.
pub fn choose_pass_order(input_size: [usize; 2], output_size: [usize; 2]) -> [usize; 2] {
    let [removed_rows, removed_columns] = [0, 1].map(|axis| input_size[axis] as isize - output_size[axis] as isize);
    if removed_rows > 0 && removed_rows > 2 * removed_columns { [0, 1] } else { [1, 0] }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::media::image::resize::fixed_kernel::to_fixed_point;

    #[test]
    fn uint8_passes_match_scalar_reference() {
        let mut random = fastrand::Rng::with_seed(4);
        for round in 0..400 {
            let axis = round % 2;
            let channels = random.usize(1..=4);
            let input =
                Raster { height: random.usize(1..40), width: random.usize(1..40), channels, dtype: Sample::Uint8 };
            let length = [input.height, input.width][axis];
            let tap_count = random.usize(1..=length);
            let mut centers: Vec<usize> = (0..random.usize(1..30)).map(|_| random.usize(..length)).collect();
            centers.sort();
            let create_taps = |center: usize| {
                let start = center.saturating_sub(tap_count / 2);
                let count = length.min(center + tap_count.div_ceil(2)) - start;
                FilterTaps { start, weights: (0..count).map(|_| (random.f64() * 2.6 - 0.7) / count as f64).collect() }
            };
            let taps: Vec<FilterTaps> = centers.into_iter().map(create_taps).collect();
            let pixels: Vec<u8> = (0..input.bytes()).map(|_| random.u8(..)).collect();

            let (mut pass, output) = ResizePass::new(axis, taps.clone(), input);
            let mut actual = Vec::new();
            for row in pixels.chunks(input.row_bytes()) {
                let sink: RowSink = &mut |row| {
                    actual.extend_from_slice(row);
                    Ok(())
                };
                pass.push_row(row, sink).unwrap();
            }
            let compute_sample = |index: usize| {
                let mut position = [index / output.row_bytes(), index / channels % output.width];
                let taps = &taps[position[axis]];
                let mut sum = 1 << 21;
                for (input_index, &weight) in (taps.start..).zip(&taps.weights) {
                    position[axis] = input_index;
                    let sample = pixels[(position[0] * input.width + position[1]) * channels + index % channels];
                    sum += to_fixed_point(weight) * i32::from(sample);
                }
                (sum >> 22).clamp(0, 255) as u8
            };
            assert_eq!(actual, (0..output.bytes()).map(compute_sample).collect::<Vec<_>>(), "{input:?}, axis {axis}");
        }
    }
}
