//! Measures an audio encoder's delay from its response to a short pulse.
//!
//! WebCodecs does not report AAC's priming samples, and the pre-skip that it reports for Opus omits the latency of the
//! browser's resampler. So the host encodes and decodes a probe signal, and the pulse is located in the result.

use std::f64::consts::{PI, TAU};

use super::clip::AudioCodec;

const PULSE_START_SECONDS: f64 = 0.05;
const PULSE_SECONDS: f64 = 0.01;
/// The pulse is a chirp between these frequencies, which every sample rate and codec preserves.
const PULSE_HERTZ: [f64; 2] = [500.0, 3000.0];
/// The probe is long enough for a delay of this many frames. Apple's AAC encoder has 2112.
const MAX_DELAY_FRAMES: usize = 8192;
/// The minimum normalized cross-correlation with which the pulse counts as found.
const MIN_CORRELATION: f32 = 0.7;

fn create_pulse(sample_rate: u32) -> Vec<f32> {
    let [low, high] = PULSE_HERTZ;
    let get_sample = |index: u32| {
        let seconds = f64::from(index) / f64::from(sample_rate);
        let progress = seconds / PULSE_SECONDS;
        let window = (PI * progress).sin().powi(2);
        (0.5 * window * (TAU * seconds * (low + (high - low) * progress / 2.0)).sin()) as f32
    };
    (0..(PULSE_SECONDS * f64::from(sample_rate)) as u32).map(get_sample).collect()
}

fn get_pulse_start(sample_rate: u32) -> usize {
    (PULSE_START_SECONDS * f64::from(sample_rate)) as usize
}

/// Returns the probe signal as interleaved samples, with the pulse in every channel.
pub fn create_delay_probe(sample_rate: u32, channel_count: usize) -> Vec<f32> {
    let start = get_pulse_start(sample_rate);
    let mut signal = vec![0.0; (3 * start + MAX_DELAY_FRAMES) * channel_count];
    for (frame, sample) in signal.chunks_mut(channel_count.max(1)).skip(start).zip(create_pulse(sample_rate)) {
        frame.fill(sample);
    }
    signal
}

/// Returns the encoder's delay in ticks of the track's timescale, or `None` if the pulse is missing or early.
///
/// The probe at `sample_rate` was encoded to `packet_count` packets. `decoded` is their first channel, at
/// `decoded_rate`. If it is shorter than those packets, the decoder is taken to have trimmed its start.
pub fn measure_encoder_delay(
    codec: AudioCodec,
    sample_rate: u32,
    packet_count: u32,
    decoded: &[f32],
    decoded_rate: u32,
) -> Option<u16> {
    let pulse = create_pulse(decoded_rate);
    let dot = |lhs: &[f32], rhs: &[f32]| lhs.iter().zip(rhs).map(|(lhs, rhs)| lhs * rhs).sum::<f32>();
    let correlations = decoded.windows(pulse.len().max(1)).map(|window| dot(window, &pulse));
    let (offset, peak) = correlations.enumerate().max_by(|a, b| a.1.total_cmp(&b.1))?;
    let window = &decoded[offset..offset + pulse.len()];
    (peak > MIN_CORRELATION * (dot(window, window) * dot(&pulse, &pulse)).sqrt()).then_some(())?;

    let timescale = f64::from(codec.get_timescale(sample_rate));
    let to_ticks = |frame_count: usize, rate: u32| frame_count as f64 * timescale / f64::from(rate);
    let encoded_ticks = f64::from(packet_count) * f64::from(codec.packet_ticks());
    let trimmed_ticks = (encoded_ticks - to_ticks(decoded.len(), decoded_rate)).max(0.0);
    let delay = trimmed_ticks + to_ticks(offset, decoded_rate) - to_ticks(get_pulse_start(sample_rate), sample_rate);
    u16::try_from(delay.round() as i64).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_delay_even_if_the_decoder_trims_it() {
        for (delay, trimmed_count) in [(0, 0), (1024, 0), (2112, 0), (2112, 2112), (2048, 1024)] {
            let mut decoded = [vec![0.0; delay], create_delay_probe(8000, 1)].concat();
            decoded.resize(12 * 1024, 0.0);
            let actual = measure_encoder_delay(AudioCodec::Aac, 8000, 12, &decoded[trimmed_count..], 8000);
            assert_eq!(actual, Some(delay as u16));
        }
    }

    #[test]
    fn finds_no_delay_in_silence_or_noise() {
        let mut rng = fastrand::Rng::with_seed(1);
        for decoded in [Vec::new(), vec![0.0; 9600], (0..9600).map(|_| rng.f32() - 0.5).collect()] {
            assert_eq!(measure_encoder_delay(AudioCodec::Opus, 48_000, 10, &decoded, 48_000), None);
        }
    }
}
