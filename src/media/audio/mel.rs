//! Computes Whisper's input features: a log-mel spectrogram of 16 kHz audio.

use std::f64::consts::TAU;

use realfft::RealFftPlanner;
use wide::f32x4;

use crate::{Result, ensure, error};

const WINDOW_LENGTH: usize = 400;
const HOP_LENGTH: usize = 160;
const BIN_COUNT: usize = WINDOW_LENGTH / 2 + 1;
const NYQUIST: f64 = 8000.0;
const MAX_MELS: usize = 512;

/// Slaney's mel scale is linear below this frequency, and logarithmic above it.
const KNEE_HERTZ: f64 = 1000.0;
const KNEE_MEL: f64 = 15.0;

/// Returns, for each mel band, its first FFT bin and the weights of a triangular filter of unit area.
fn build_filter_bank(mels: usize) -> Vec<(usize, Vec<f32>)> {
    let log_step = 6.4f64.ln() / 27.0;
    let max_mel = KNEE_MEL + (NYQUIST / KNEE_HERTZ).ln() / log_step;
    let edge_hertz = |index: usize| match max_mel * index as f64 / (mels + 1) as f64 {
        mel if mel < KNEE_MEL => mel * KNEE_HERTZ / KNEE_MEL,
        mel => KNEE_HERTZ * ((mel - KNEE_MEL) * log_step).exp(),
    };
    let bin_hertz = NYQUIST / (BIN_COUNT - 1) as f64;
    let build_band = |index: usize| {
        let [low, peak, high] = [index, index + 1, index + 2].map(edge_hertz);
        let triangle = |hertz: f64| ((hertz - low) / (peak - low)).min((high - hertz) / (high - peak));
        let bins = (low / bin_hertz).ceil() as usize..BIN_COUNT.min((high / bin_hertz).ceil() as usize);
        (bins.start, bins.map(|bin| (triangle(bin as f64 * bin_hertz) * 2.0 / (high - low)) as f32).collect())
    };
    (0..mels).map(build_band).collect()
}

/// Returns `[mels, frames]` features with one frame per 10 ms. `samples` is zero-padded to at least `pad_to` samples.
pub fn compute_log_mel(samples: &[f32], mels: usize, pad_to: usize) -> Result<Vec<f32>> {
    ensure!((1..=MAX_MELS).contains(&mels), InvalidArgument, "`mels` must be from 1 to {MAX_MELS}, got {mels}");
    let length = samples.len().max(pad_to);
    let frames = length / HOP_LENGTH;
    ensure!(
        frames > 0,
        InvalidArgument,
        "expected at least {HOP_LENGTH} samples after padding, got {length}. Increase `padTo`"
    );
    let mut features = Vec::new();
    let feature_count = frames.saturating_mul(mels);
    let create_allocation_error = |_| error!(OutOfMemory, "cannot allocate {frames} frames of {mels} features");
    features.try_reserve_exact(feature_count.saturating_add(3)).map_err(create_allocation_error)?;
    features.resize(feature_count.next_multiple_of(4), 0.0);

    let filter_bank = build_filter_bank(mels);
    let window: [f32; WINDOW_LENGTH] =
        std::array::from_fn(|index| (0.5 - 0.5 * (TAU * index as f64 / WINDOW_LENGTH as f64).cos()) as f32);
    let fft = RealFftPlanner::new().plan_fft_forward(WINDOW_LENGTH);
    let mut input = fft.make_input_vec();
    let mut spectrum = fft.make_output_vec();
    let mut scratch = fft.make_scratch_vec();
    // Frames are centered, with reflection padding at both ends.
    let get_reflected = |index: isize| {
        let index = index.unsigned_abs() % (2 * length - 2);
        samples.get(index.min(2 * length - 2 - index)).copied().unwrap_or(0.0)
    };
    // The remaining frames contain only zero padding, so their power is zero.
    for frame in 0..frames.min((samples.len() + WINDOW_LENGTH).div_ceil(HOP_LENGTH)) {
        let start = (frame * HOP_LENGTH) as isize - (WINDOW_LENGTH / 2) as isize;
        match usize::try_from(start).ok().and_then(|start| samples.get(start..start + WINDOW_LENGTH)) {
            Some(unpadded) => input.copy_from_slice(unpadded),
            None => input.iter_mut().zip(start..).for_each(|(sample, index)| *sample = get_reflected(index)),
        }
        input.iter_mut().zip(&window).for_each(|(sample, weight)| *sample *= weight);
        fft.process_with_scratch(&mut input, &mut spectrum, &mut scratch)
            .map_err(|cause| error!(Internal, "{cause}"))?;
        let power: [f32; BIN_COUNT] = std::array::from_fn(|bin| spectrum[bin].norm_sqr());
        for (mel, (first_bin, weights)) in filter_bank.iter().enumerate() {
            features[mel * frames + frame] = weights.iter().zip(&power[*first_bin..]).map(|(w, p)| w * p).sum();
        }
    }

    ensure!(
        features.iter().all(|power| power.is_finite()),
        InvalidArgument,
        "`samples` must be finite, got NaN or infinity"
    );
    // The dynamic range is clamped to 80 dB below the peak.
    let peak = features.iter().fold(0.0, |peak, &power| if power > peak { power } else { peak });
    let floor = f32x4::splat((peak * 1e-8).max(1e-10));
    for powers in features.as_chunks_mut().0 {
        *powers = (f32x4::from_array(*powers).fast_max(floor).log10() * 0.25 + 1.0).to_array();
    }
    features.truncate(feature_count);
    Ok(features)
}
