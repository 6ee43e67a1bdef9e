//! A float64 fast Fourier transform of any length.

use std::f64::consts::PI;

/// The real and the imaginary part.
pub(super) type Complex = [f64; 2];

fn multiply_complex([a, b]: Complex, [c, d]: Complex) -> Complex {
    [a * c - b * d, a * d + b * c]
}

/// Returns `exp(-i * pi * numerator / denominator)`.
fn compute_twiddle(numerator: u64, denominator: usize) -> Complex {
    let (sin, cos) = (-PI * numerator as f64 / denominator as f64).sin_cos();
    [cos, sin]
}

/// The forward transform for one length: radix 2 for a power of two, and otherwise Bluestein's algorithm.
pub(super) struct FftPlan {
    twiddles: Vec<Complex>,
    /// Empty if the length is a power of two, as are the next two fields.
    chirp: Vec<Complex>,
    chirp_spectrum: Vec<Complex>,
    scratch: Vec<Complex>,
}

impl FftPlan {
    /// `length` must be at least 1.
    pub fn new(length: usize) -> FftPlan {
        let size = if length.is_power_of_two() { length } else { (2 * length - 1).next_power_of_two() };
        let twiddles = (0..size as u64 / 2).map(|index| compute_twiddle(2 * index, size)).collect();
        let mut plan = FftPlan { twiddles, chirp: Vec::new(), chirp_spectrum: Vec::new(), scratch: Vec::new() };
        if size != length {
            let period = 2 * length as u64;
            plan.chirp = (0..length as u64).map(|index| compute_twiddle(index * index % period, length)).collect();
            plan.chirp_spectrum = vec![[0.0; 2]; size];
            plan.scratch = vec![[0.0; 2]; size];
            for (index, [real, imaginary]) in plan.chirp.iter().enumerate() {
                plan.chirp_spectrum[index] = [real / size as f64, -imaginary / size as f64];
                plan.chirp_spectrum[(size - index) % size] = plan.chirp_spectrum[index];
            }
            transform_radix2(&plan.twiddles, &mut plan.chirp_spectrum);
        }
        plan
    }

    /// Replaces `signal`, which must have the plan's length, with its spectrum.
    pub fn transform_in_place(&mut self, signal: &mut [Complex]) {
        let FftPlan { twiddles, chirp, chirp_spectrum, scratch } = self;
        if chirp.is_empty() {
            return transform_radix2(twiddles, signal);
        }
        scratch.fill([0.0; 2]);
        (0..signal.len()).for_each(|index| scratch[index] = multiply_complex(signal[index], chirp[index]));
        transform_radix2(twiddles, scratch);
        scratch.iter_mut().zip(chirp_spectrum).for_each(|(bin, factor)| *bin = multiply_complex(*bin, *factor));
        // A forward transform whose indices are then negated is the inverse transform.
        transform_radix2(twiddles, scratch);
        let size = scratch.len();
        (0..signal.len())
            .for_each(|index| signal[index] = multiply_complex(scratch[(size - index) % size], chirp[index]));
    }
}

/// Transforms `data`, whose length must be a power of two, in place.
fn transform_radix2(twiddles: &[Complex], data: &mut [Complex]) {
    let stage_count = data.len().ilog2();
    for index in 1..data.len() {
        let reversed = index.reverse_bits() >> (usize::BITS - stage_count);
        if index < reversed {
            data.swap(index, reversed);
        }
    }
    for stage in 0..stage_count {
        for block in data.chunks_mut(2 << stage) {
            let (evens, odds) = block.split_at_mut(1 << stage);
            let stage_twiddles = twiddles.iter().step_by(twiddles.len() >> stage);
            for ((even, odd), &twiddle) in evens.iter_mut().zip(odds).zip(stage_twiddles) {
                let term = multiply_complex(*odd, twiddle);
                *odd = [even[0] - term[0], even[1] - term[1]];
                *even = [even[0] + term[0], even[1] + term[1]];
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fft_matches_the_naive_dft() {
        let mut rng = fastrand::Rng::with_seed(1);
        for length in (1..40).chain([97, 128, 400]) {
            let signal: Vec<Complex> = (0..length).map(|_| [rng.f64(), rng.f64()]).collect();
            let mut spectrum = signal.clone();
            FftPlan::new(length).transform_in_place(&mut spectrum);
            for (bin, actual) in (0..).zip(spectrum) {
                let terms = (0..)
                    .zip(&signal)
                    .map(|(index, &sample)| multiply_complex(sample, compute_twiddle(2 * index * bin, length)));
                let expected = terms.fold([0.0; 2], |sum, term| [sum[0] + term[0], sum[1] + term[1]]);
                assert!((actual[0] - expected[0]).hypot(actual[1] - expected[1]) < 1e-9, "bin {bin} of {length}");
            }
        }
    }
}
