//! Computes the filter taps of each resized pixel. The floating-point operations are in Pillow's order.

use std::f64::consts::PI;
use std::ops::Range;

use crate::media::image::pixels::Sample;

/// A resampling filter. Every filter except nearest is antialiased: its support grows with the downscaling factor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "lowercase")]
pub enum Filter {
    /// The nearest input pixel.
    Nearest,
    /// The mean of the covered input pixels.
    Box,
    /// A triangle filter.
    Bilinear,
    /// A Hamming-windowed sinc with one lobe.
    Hamming,
    /// The Catmull-Rom spline.
    Bicubic,
    /// A Lanczos-windowed sinc with three lobes.
    Lanczos,
    /// Linear interpolation of the image after a Gaussian blur, as in scikit-image's `resize`.
    Gaussian,
}

impl Filter {
    fn radius(self) -> f64 {
        match self {
            Self::Nearest | Self::Box => 0.5,
            Self::Bilinear | Self::Hamming | Self::Gaussian => 1.0,
            Self::Bicubic => 2.0,
            Self::Lanczos => 3.0,
        }
    }

    fn evaluate(self, offset: f64) -> f64 {
        let sinc = |x: f64| if x == 0.0 { 1.0 } else { (x * PI).sin() / (x * PI) };
        let x = offset.abs();
        match self {
            Self::Nearest | Self::Box => (offset > -0.5 && offset <= 0.5).into(),
            _ if x >= self.radius() => 0.0,
            Self::Bilinear | Self::Gaussian => 1.0 - x,
            Self::Hamming => sinc(x) * (f64::from(0.54f32) + f64::from(0.46f32) * (x * PI).cos()),
            Self::Bicubic if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            Self::Bicubic => (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5,
            Self::Lanczos => sinc(x) * sinc(x / 3.0),
        }
    }
}

/// The taps of one output pixel: `weights[i]` applies to input pixel `start + i`.
#[cfg_attr(test, derive(Clone))]
pub struct FilterTaps {
    pub start: usize,
    pub weights: Vec<f64>,
}

impl FilterTaps {
    /// The input pixel after the last tap.
    pub fn end(&self) -> usize {
        self.start + self.weights.len()
    }
}

/// Returns the weights of SciPy's `gaussian_filter`, which are cut off at four standard deviations.
fn compute_gaussian_weights(sigma: f64) -> Vec<f64> {
    let radius = (4.0 * sigma + 0.5) as isize;
    let evaluate = |offset: isize| if offset == 0 { 1.0 } else { (-0.5 * (offset as f64 / sigma).powi(2)).exp() };
    let sum: f64 = (-radius..=radius).map(evaluate).sum();
    (-radius..=radius).map(|offset| evaluate(offset) / sum).collect()
}

/// Returns the taps that apply `blur` and then interpolate at `position`. The input is mirrored about its edge pixels.
fn interpolate_blurred(blur: &[f64], position: f64, input_length: usize) -> FilterTaps {
    let period = (2 * input_length as isize - 2).max(1);
    let first = position.floor() as isize - blur.len() as isize / 2;
    let start = (first.max(0) as usize).min(input_length.saturating_sub(blur.len() + 1));
    let mut weights = vec![0.0; input_length.min(blur.len() + 1)];
    let fraction = position - position.floor();
    for (shift, share) in [(0, 1.0 - fraction), (1, fraction)] {
        for (index, weight) in (first + shift..).zip(blur) {
            let phase = index.rem_euclid(period);
            weights[phase.min(period - phase) as usize - start] += weight * share;
        }
    }
    FilterTaps { start, weights }
}

/// Returns the taps of each pixel in `outputs`, for a resize from `input_length` to `output_length` pixels.
pub fn compute_taps(
    filter: Filter,
    dtype: Sample,
    input_length: usize,
    output_length: usize,
    outputs: Range<usize>,
) -> Vec<FilterTaps> {
    let scale = input_length as f64 / output_length as f64;
    let to_center = |index: usize| (index as f64 + 0.5) * scale;
    if filter == Filter::Nearest {
        // Except for 16-bit images, Pillow accumulates `scale`, so the rounding errors accumulate too.
        let accumulated = std::iter::successors(Some(to_center(0)), |position| Some(position + scale));
        let centers =
            accumulated.enumerate().map(|(index, sum)| if dtype == Sample::Uint16 { to_center(index) } else { sum });
        let select_nearest =
            |position: f64| FilterTaps { start: (position as usize).min(input_length - 1), weights: vec![1.0] };
        return centers.take(outputs.end).skip(outputs.start).map(select_nearest).collect();
    }
    if filter == Filter::Gaussian {
        let blur = compute_gaussian_weights((scale - 1.0).max(0.0) / 2.0);
        return outputs.map(|index| interpolate_blurred(&blur, to_center(index) - 0.5, input_length)).collect();
    }
    let support = filter.radius() * scale.max(1.0);
    let step = 1.0 / scale.max(1.0);
    let compute_weights = |center: f64| {
        let start = (center - support + 0.5) as usize;
        let end = ((center + support + 0.5) as usize).min(input_length);
        let mut weights: Vec<f64> =
            (start..end).map(|index| filter.evaluate((index as f64 - center + 0.5) * step)).collect();
        let sum: f64 = weights.iter().sum();
        if sum != 0.0 {
            weights.iter_mut().for_each(|weight| *weight /= sum);
        }
        FilterTaps { start, weights }
    };
    outputs.map(to_center).map(compute_weights).collect()
}
