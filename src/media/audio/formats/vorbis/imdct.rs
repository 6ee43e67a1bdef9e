//! The inverse MDCT, as a DCT-IV whose output is unfolded, windowed and overlapped in one pass (section 4.3.7).

use std::f64::consts::{FRAC_PI_2, PI};
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use num_complex::Complex32;
use rustfft::{Fft, FftPlanner};
use wide::f32x4;

use crate::tensor::simd::interleave;

#[inline(always)]
fn reverse_lanes(vector: f32x4) -> f32x4 {
    vector.shuffle_consts::<3, 2, 1, 0>()
}

/// Returns `[front[0], back[3], front[2], back[1]]`.
#[inline(always)]
fn merge_mirrored(front: f32x4, back: f32x4) -> f32x4 {
    interleave::<4, _>(front.shuffle_consts::<0, 2, 0, 2>(), back.shuffle_consts::<3, 1, 3, 1>())[0]
}

/// Multiplies two complex numbers by the twiddle factors `[[re, re], [-im, im]]`.
#[inline(always)]
fn multiply_complex(values: f32x4, [real, imaginary]: [f32x4; 2]) -> f32x4 {
    values * real + values.shuffle_consts::<1, 0, 3, 2>() * imaginary
}

/// The transform for one block size.
pub struct Imdct {
    fft: Arc<dyn Fft<f32>>,
    twiddles: Vec<[f32x4; 2]>,
    /// The rising half of the window.
    window: Vec<f32x4>,
    fft_output: Vec<f32x4>,
    fft_scratch: Vec<Complex32>,
}

impl Imdct {
    /// `length` is the number of coefficients, a power of two from 8.
    pub fn new(length: usize, planner: &mut FftPlanner<f32>) -> Self {
        let fft = planner.plan_fft_forward(length / 2);
        let compute_twiddles = |vector: usize| {
            let [(sin0, cos0), (sin1, cos1)] =
                [0.125, 1.125].map(|offset| (PI * (2.0 * vector as f64 + offset) / length as f64).sin_cos());
            [[cos0, cos0, cos1, cos1], [sin0, -sin0, sin1, -sin1]]
                .map(|lanes| f32x4::from_array(lanes.map(|lane| lane as f32)))
        };
        let mut window = vec![f32x4::ZERO; length / 4];
        for (index, weight) in cast_slice_mut::<_, f32>(&mut window).iter_mut().enumerate() {
            *weight = (FRAC_PI_2 * (FRAC_PI_2 * (index as f64 + 0.5) / length as f64).sin().powi(2)).sin() as f32;
        }
        Self {
            twiddles: (0..length / 4).map(compute_twiddles).collect(),
            window,
            fft_output: vec![f32x4::ZERO; length / 4],
            fft_scratch: vec![Complex32::ZERO; fft.get_outofplace_scratch_len()],
            fft,
        }
    }

    /// Replaces `block` with its DCT-IV, which is computed with a complex FFT of half the length.
    pub fn transform(&mut self, block: &mut [f32x4]) {
        let length = self.twiddles.len();
        let block = &mut block[..length];
        for front in 0..length / 2 {
            let back = length - 1 - front;
            let pair = [block[front], block[back]];
            block[front] = multiply_complex(merge_mirrored(pair[0], pair[1]), self.twiddles[front]);
            block[back] = multiply_complex(merge_mirrored(pair[1], pair[0]), self.twiddles[back]);
        }
        let fft_output = &mut self.fft_output[..length];
        self.fft.process_outofplace_with_scratch(
            cast_slice_mut(block),
            cast_slice_mut(fft_output),
            &mut self.fft_scratch,
        );
        for front in 0..length / 2 {
            let back = length - 1 - front;
            let front_values = multiply_complex(fft_output[front], self.twiddles[front]);
            let back_values = multiply_complex(fft_output[back], self.twiddles[back]);
            block[front] = merge_mirrored(front_values, -back_values);
            block[back] = merge_mirrored(back_values, -front_values);
        }
    }

    /// Appends to `output` the samples from the center of one block to the center of the next.
    ///
    /// `previous` and `current` are results of [`Imdct::transform`]. `self` must be the transform of the shorter one.
    pub fn append_overlap(&self, previous: &[f32x4], current: &[f32x4], output: &mut Vec<f32>) {
        // The lower half of a DCT-IV holds the second half of the block, which is even about its center. The upper
        // half holds the first half of the block, which is odd about its center.
        let previous = &previous[..previous.len() / 2];
        let current = &current[current.len() / 2..];
        let start = output.len();
        output.resize(start + 4 * (previous.len() + current.len()), 0.0);
        let (before_center, after_center) = output[start..].as_chunks_mut::<4>().0.split_at_mut(previous.len());
        let (lower_window, upper_window) = self.window.split_at(self.window.len() / 2);
        let overlap = upper_window.len();
        for index in 0..overlap {
            let falling = previous[index];
            let rising = reverse_lanes(current[current.len() - 1 - index]);
            let lower_weights = reverse_lanes(lower_window[overlap - 1 - index]);
            let upper_weights = upper_window[index];
            before_center[previous.len() - 1 - index] =
                reverse_lanes(rising * lower_weights - falling * upper_weights).to_array();
            after_center[index] = (-(falling * lower_weights + rising * upper_weights)).to_array();
        }
        for (samples, values) in [
            (&mut before_center[..previous.len() - overlap], &previous[overlap..]),
            (&mut after_center[overlap..], &current[..current.len() - overlap]),
        ] {
            let pairs = samples.as_flattened_mut().iter_mut().zip(cast_slice::<_, f32>(values).iter().rev());
            pairs.for_each(|(sample, value)| *sample = -value);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns sample `index` of the inverse MDCT of `spectrum`, whose window has slopes of `slope_length` samples.
    fn compute_windowed_sample(spectrum: &[f32], index: usize, slope_length: usize) -> f64 {
        let length = spectrum.len() as f64;
        let time = index as f64 + 0.5;
        let slope = ((time.min(2.0 * length - time) - length / 2.0) / slope_length as f64 + 0.5).clamp(0.0, 1.0);
        let compute_term = |(frequency, &value): (usize, &f32)| {
            f64::from(value) * (PI / length * (time + length / 2.0) * (frequency as f64 + 0.5)).cos()
        };
        spectrum.iter().enumerate().map(compute_term).sum::<f64>()
            * (FRAC_PI_2 * (FRAC_PI_2 * slope).sin().powi(2)).sin()
    }

    #[test]
    fn overlapped_blocks_match_the_definition() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut planner = FftPlanner::new();
        for lengths in [[32, 32], [32, 256], [1024, 128], [512, 512], [64, 4096], [2048, 2048]] {
            let spectra = lengths.map(|length| (0..length).map(|_| random.f32() - 0.5).collect::<Vec<_>>());
            let [previous, current] = spectra.each_ref().map(|spectrum| {
                let mut block: Vec<_> = spectrum.as_chunks().0.iter().map(|&lanes| f32x4::from_array(lanes)).collect();
                Imdct::new(spectrum.len(), &mut planner).transform(&mut block);
                block
            });
            let slope_length = lengths[0].min(lengths[1]);
            let mut output = Vec::new();
            Imdct::new(slope_length, &mut planner).append_overlap(&previous, &current, &mut output);
            assert_eq!(output.len(), (lengths[0] + lengths[1]) / 2);
            for index in (0..output.len()).step_by(output.len() / 100 * 2 + 1) {
                let falling = (index < lengths[0]).then_some((&spectra[0], lengths[0] + index));
                let rising = (index + lengths[1] / 2).checked_sub(lengths[0] / 2).map(|index| (&spectra[1], index));
                let terms = falling.into_iter().chain(rising);
                let expected: f64 =
                    terms.map(|(spectrum, index)| compute_windowed_sample(spectrum, index, slope_length)).sum();
                assert!((f64::from(output[index]) - expected).abs() < 3e-5, "sample {index} of {lengths:?}");
            }
        }
    }
}
