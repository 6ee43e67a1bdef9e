//! A zero-delay polyphase windowed-sinc resampler for any pair of sample rates.

use std::f64::consts::PI;

use wide::f32x4;

/// The maximum number of tabulated phases per zero crossing. For rates that need more, adjacent phases are
/// interpolated, with an error below 1e-6.
const MAX_PHASES: u64 = 1024;

/// A resampling filter. Each matches a configuration of torchaudio's `resample`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "lowercase")]
pub enum Resampling {
    /// torchaudio's default: a Hann window over 6 zero crossings.
    #[default]
    Hann,
    /// torchaudio's `kaiser_best` settings: a Kaiser window over 64 zero crossings, for a sharper cutoff.
    Kaiser,
}

/// The modified Bessel function of the first kind and order zero.
fn bessel_i0(x: f64) -> f64 {
    (1..32).rev().fold(1.0, |sum, k| 1.0 + sum * (x / f64::from(2 * k)).powi(2))
}

impl Resampling {
    /// The number of zero crossings on each side of the center.
    fn zero_crossings(self) -> f64 {
        match self {
            Self::Hann => 6.0,
            Self::Kaiser => 64.0,
        }
    }

    /// The cutoff as a fraction of the lower Nyquist frequency.
    fn rolloff(self) -> f64 {
        match self {
            Self::Hann => 0.99,
            Self::Kaiser => 0.947_593_716_739_959_6,
        }
    }

    /// Returns the impulse response at `x` zero crossings from the center.
    pub(super) fn evaluate(self, x: f64) -> f64 {
        const BETA: f64 = 14.769_656_459_379_492;
        let position = x / self.zero_crossings();
        let window = match self {
            _ if position.abs() >= 1.0 => return 0.0,
            Self::Hann => (position * PI / 2.0).cos().powi(2),
            Self::Kaiser => bessel_i0(BETA * (1.0 - position * position).sqrt()) / bessel_i0(BETA),
        };
        if x == 0.0 { window } else { window * (x * PI).sin() / (x * PI) }
    }
}

pub(super) struct Resampler {
    /// `up / down` is the ratio of the output rate to the input rate, in lowest terms.
    up: u64,
    down: u64,
    phase_count: u64,
    tap_count: usize,
    /// `phase_count + 1` rows of `tap_count` weights.
    filter_table: Vec<f32>,
    produced_frames: u64,
    /// The first tap of the next output frame is at `start + fraction / up` in the input planes.
    start: usize,
    fraction: u64,
}

/// Both lengths must be a multiple of 8.
#[inline(always)]
fn dot(weights: &[f32], samples: &[f32]) -> f32 {
    let mut sums = [f32x4::ZERO; 2];
    for (weights, samples) in weights.as_chunks::<8>().0.iter().zip(samples.as_chunks::<8>().0) {
        let weights: [f32x4; 2] = bytemuck::cast(*weights);
        let samples: [f32x4; 2] = bytemuck::cast(*samples);
        sums = [0, 1].map(|half| sums[half] + weights[half] * samples[half]);
    }
    (sums[0] + sums[1]).reduce_add()
}

fn gcd(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl Resampler {
    /// Fills the empty `planes` with the leading zero padding. The caller appends the input samples to them.
    pub fn new(input_rate: u32, output_rate: u32, filter: Resampling, planes: &mut [Vec<f32>]) -> Self {
        let divisor = gcd(input_rate, output_rate);
        let up = u64::from(output_rate / divisor);
        let down = u64::from(input_rate / divisor);
        let cutoff = filter.rolloff() * (up as f64 / down as f64).min(1.0);
        let tap_count = (2 * (filter.zero_crossings() / cutoff).ceil() as usize).next_multiple_of(8);
        let phase_count = up.min((MAX_PHASES * up).div_ceil(up.max(down)));
        let leading_taps = tap_count / 2 - 1;
        let compute_weight = |phase: u64, tap: usize| {
            let distance = tap as f64 - leading_taps as f64 - phase as f64 / phase_count as f64;
            (cutoff * filter.evaluate(distance * cutoff)) as f32
        };
        let filter_table =
            (0..=phase_count).flat_map(|phase| (0..tap_count).map(move |tap| compute_weight(phase, tap))).collect();
        planes.iter_mut().for_each(|plane| plane.resize(leading_taps, 0.0));
        Self { up, down, phase_count, tap_count, filter_table, produced_frames: 0, start: 0, fraction: 0 }
    }

    /// Appends the trailing zero padding to `planes`.
    pub fn pad_end(&self, planes: &mut [Vec<f32>]) {
        planes.iter_mut().for_each(|plane| plane.resize(plane.len() + self.tap_count, 0.0));
    }

    /// Replaces `output` with at most `max_frames` interleaved frames, up to `total_frames` over all calls.
    ///
    /// If no frame can be produced, removes the consumed samples from `planes` and returns `false`.
    pub fn produce_chunk(
        &mut self,
        planes: &mut [Vec<f32>],
        total_frames: u64,
        max_frames: usize,
        output: &mut Vec<f32>,
    ) -> bool {
        let Self { up, down, phase_count, tap_count, mut start, mut fraction, .. } = *self;
        let window_count = (planes[0].len() + 1).saturating_sub(start + tap_count) as u64;
        let available_frames = (window_count * up).saturating_sub(fraction).div_ceil(down);
        let frame_count = available_frames.min(total_frames - self.produced_frames).min(max_frames as u64) as usize;
        if frame_count == 0 {
            let consumed = start.min(planes[0].len());
            planes.iter_mut().for_each(|plane| drop(plane.drain(..consumed)));
            self.start -= consumed;
            return false;
        }

        output.resize(frame_count * planes.len(), 0.0);
        let get_weights = |phase: u64| &self.filter_table[phase as usize * tap_count..][..tap_count];
        let integer_step = (down / up) as usize;
        let fraction_step = down % up;
        for frame in output.chunks_exact_mut(planes.len()) {
            for (sample, plane) in frame.iter_mut().zip(&*planes) {
                let window = &plane[start..][..tap_count];
                *sample = if phase_count == up {
                    dot(get_weights(fraction), window)
                } else {
                    let phase = fraction * phase_count / up;
                    let remainder = fraction * phase_count % up;
                    let lower = dot(get_weights(phase), window);
                    let upper = dot(get_weights(phase + 1), window);
                    lower + (upper - lower) * (remainder as f32 / up as f32)
                };
            }
            let carries = fraction + fraction_step >= up;
            start += integer_step + usize::from(carries);
            fraction = fraction + fraction_step - if carries { up } else { 0 };
        }
        self.start = start;
        self.fraction = fraction;
        self.produced_frames += frame_count as u64;
        true
    }
}
