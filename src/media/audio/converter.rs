//! Mixes channels and resamples, one block at a time.

use std::ops::Range;

use super::layout::{Layout, validate_channel_count};
use super::resample::{Resampler, Resampling};
use super::sink::SampleSink;
use crate::source::Limits;
use crate::{Result, bail, ensure};

/// The maximum rate for resampling, which bounds the size of the filter table.
const MAX_SAMPLE_RATE: u32 = 768_000;
/// The approximate sample count of an output chunk, chosen to fit in the CPU cache.
const OUTPUT_CHUNK_SAMPLES: usize = 1 << 15;
/// The minimum sample count of the chunks that [`convert_samples`] reads.
const INPUT_CHUNK_SAMPLES: usize = 1 << 14;

/// The format to convert a clip to.
#[derive(Clone, Copy, Debug, Default, serde::Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub struct AudioTarget {
    /// Frames per second. 0 keeps the rate of the input.
    pub sample_rate: u32,
    /// Samples per frame. 0 keeps the channel count of the input.
    pub channels: usize,
    /// The resampling filter.
    pub filter: Resampling,
}

/// Converts an in-memory clip with the layout `input` to `target`.
///
/// `read` fills a buffer with the interleaved samples from a sample index, one chunk at a time.
pub fn convert_samples(
    input: Layout,
    target: AudioTarget,
    limits: &Limits,
    read: &mut dyn FnMut(usize, &mut [f32]),
    sink: &mut dyn SampleSink,
) -> Result<()> {
    let mut converter = Converter::new(input, target, limits)?;
    converter.begin(sink)?;
    let channels = input.channels;
    let sample_count = input.frames.unwrap_or(0) as usize * channels;
    let mut chunk = vec![0.0; INPUT_CHUNK_SAMPLES.next_multiple_of(channels)];
    for start in (0..sample_count).step_by(chunk.len()) {
        chunk.truncate(sample_count - start);
        read(start, &mut chunk);
        let extract_plane = |channel| chunk.chunks_exact(channels).map(|frame| frame[channel]).collect();
        let planes: Vec<_> = (0..channels).map(extract_plane).collect();
        converter.push(&planes, 0..chunk.len() / channels, sink)?;
    }
    converter.finish(sink)
}

/// Returns, for each output channel, the input channels that are averaged into it.
fn build_channel_map(input_channels: usize, output_channels: usize) -> Result<Vec<Vec<usize>>> {
    // For 3 to 8 channels in WAV and FLAC order, whether each is left, right or center. A center feeds both sides.
    const SIDES: [&str; 6] = ["LRC", "LRLR", "LRCLR", "LRCCLR", "LRCCCLR", "LRCCLRLR"];
    let exclude_side = |excluded: char| {
        SIDES[input_channels - 3].match_indices(|side| side != excluded).map(|(channel, _)| channel).collect()
    };
    Ok(match (input_channels, output_channels) {
        (_, 1) => vec![(0..input_channels).collect()],
        (1, _) => vec![vec![0]; output_channels],
        _ if input_channels <= output_channels => {
            (0..output_channels).map(|channel| (channel..input_channels).take(1).collect()).collect()
        }
        (..=8, 2) => vec![exclude_side('R'), exclude_side('L')],
        _ => bail!(
            InvalidArgument,
            "cannot mix {input_channels} channels to {output_channels}. Set `channels` to 1, or to 0 to keep them all"
        ),
    })
}

/// The state of a streaming conversion.
pub(super) struct Converter {
    input: Layout,
    output: Layout,
    channel_map: Vec<Vec<usize>>,
    filter: Resampling,
    /// Created on first use, because a peek does not need it.
    resampler: Option<Resampler>,
    /// Mixed samples that have not been written, one plane per output channel.
    mixed_planes: Vec<Vec<f32>>,
    received_frames: u64,
    output_chunk: Vec<f32>,
    max_samples: u64,
}

impl Converter {
    pub fn new(input: Layout, target: AudioTarget, limits: &Limits) -> Result<Self> {
        let sample_rate = if target.sample_rate == 0 { input.sample_rate } else { target.sample_rate };
        let channels = if target.channels == 0 { input.channels } else { target.channels };
        validate_channel_count(input.channels as u64)?;
        validate_channel_count(channels as u64)?;
        for rate in [input.sample_rate, sample_rate] {
            let is_valid = rate > 0 && (rate <= MAX_SAMPLE_RATE || sample_rate == input.sample_rate);
            ensure!(is_valid, InvalidArgument, "expected a sample rate from 1 to {MAX_SAMPLE_RATE} Hz, got {rate}");
        }
        let mut converter = Self {
            input,
            output: Layout { sample_rate, channels, frames: None },
            channel_map: build_channel_map(input.channels, channels)?,
            filter: target.filter,
            resampler: None,
            mixed_planes: vec![Vec::new(); channels],
            received_frames: 0,
            output_chunk: Vec::new(),
            max_samples: limits.samples,
        };
        converter.output.frames = input.frames.map(|frames| converter.count_output_frames(frames));
        Ok(converter)
    }

    pub fn output_layout(&self) -> Layout {
        self.output
    }

    pub fn count_output_frames(&self, input_frames: u64) -> u64 {
        let scaled = u128::from(input_frames) * u128::from(self.output.sample_rate);
        scaled.div_ceil(self.input.sample_rate.into()).min(1 << 53) as u64
    }

    /// Checks the output against `limits.samples`: its total length if that is known, otherwise its length so far.
    fn check_sample_limit(&self) -> Result<()> {
        let frames = self.output.frames.unwrap_or_else(|| self.count_output_frames(self.received_frames));
        Limits::check(frames * self.output.channels as u64, "samples", self.max_samples, "samples")
    }

    /// Passes the output layout to `sink`, unless its length exceeds the limit.
    pub fn begin(&self, sink: &mut dyn SampleSink) -> Result<()> {
        self.check_sample_limit()?;
        sink.begin(self.output)
    }

    /// Consumes the range `frames` of `planes`, which has one plane per input channel.
    pub fn push(&mut self, planes: &[Vec<f32>], frames: Range<usize>, sink: &mut dyn SampleSink) -> Result<()> {
        self.received_frames += frames.len() as u64;
        self.check_sample_limit()?;
        let resamples = self.input.sample_rate != self.output.sample_rate;
        if !resamples && self.input.channels == self.output.channels {
            append_interleaved(planes, frames, &mut self.output_chunk);
            return if self.output_chunk.len() >= OUTPUT_CHUNK_SAMPLES { self.flush(sink) } else { Ok(()) };
        }
        if resamples && self.resampler.is_none() {
            let Self { input, output, filter, .. } = *self;
            self.resampler =
                Some(Resampler::new(input.sample_rate, output.sample_rate, filter, &mut self.mixed_planes));
        }
        for (mixed, inputs) in self.mixed_planes.iter_mut().zip(&self.channel_map) {
            let start = mixed.len();
            let Some((&first, others)) = inputs.split_first() else {
                mixed.resize(start + frames.len(), 0.0);
                continue;
            };
            mixed.extend_from_slice(&planes[first][frames.clone()]);
            for (index, &other) in others.iter().enumerate() {
                let scale = if index + 1 == others.len() { 1.0 / inputs.len() as f32 } else { 1.0 };
                let pairs = mixed[start..].iter_mut().zip(&planes[other][frames.clone()]);
                pairs.for_each(|(sum, sample)| *sum = (*sum + sample) * scale);
            }
        }
        let mixed_samples = self.mixed_planes[0].len() * self.mixed_planes.len();
        if mixed_samples >= OUTPUT_CHUNK_SAMPLES { self.flush(sink) } else { Ok(()) }
    }

    /// Writes the remaining output.
    pub fn finish(&mut self, sink: &mut dyn SampleSink) -> Result<()> {
        if let Some(resampler) = &self.resampler {
            resampler.pad_end(&mut self.mixed_planes);
        }
        self.flush(sink)
    }

    fn flush(&mut self, sink: &mut dyn SampleSink) -> Result<()> {
        let total_frames = self.count_output_frames(self.received_frames);
        let chunk_frames = OUTPUT_CHUNK_SAMPLES / self.output.channels;
        if let Some(resampler) = &mut self.resampler {
            while resampler.produce_chunk(&mut self.mixed_planes, total_frames, chunk_frames, &mut self.output_chunk) {
                sink.write(&self.output_chunk)?;
            }
            return Ok(());
        }
        append_interleaved(&self.mixed_planes, 0..self.mixed_planes[0].len(), &mut self.output_chunk);
        sink.write(&self.output_chunk)?;
        self.mixed_planes.iter_mut().chain([&mut self.output_chunk]).for_each(Vec::clear);
        Ok(())
    }
}

/// Interleaves the range `frames` of `planes`, and appends it to `samples`.
fn append_interleaved(planes: &[Vec<f32>], frames: Range<usize>, samples: &mut Vec<f32>) {
    if let [mono] = planes {
        return samples.extend_from_slice(&mono[frames]);
    }
    let start = samples.len();
    samples.resize(start + frames.len() * planes.len(), 0.0);
    if let [left, right] = planes {
        let pairs = left[frames.clone()].iter().zip(&right[frames]);
        let output_frames = samples[start..].as_chunks_mut().0.iter_mut();
        return output_frames.zip(pairs).for_each(|(frame, (&left, &right))| *frame = [left, right]);
    }
    for (channel, plane) in planes.iter().enumerate() {
        let pairs = samples[start..].chunks_exact_mut(planes.len()).zip(&plane[frames.clone()]);
        pairs.for_each(|(frame, &sample)| frame[channel] = sample);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl SampleSink for Vec<f32> {
        fn begin(&mut self, _: Layout) -> Result<()> {
            Ok(())
        }

        fn write(&mut self, samples: &[f32]) -> Result<()> {
            self.extend_from_slice(samples);
            Ok(())
        }
    }

    #[test]
    fn streaming_resampling_matches_direct_convolution() {
        let mut random = fastrand::Rng::with_seed(5);
        let rates = [(44100, 16000), (8000, 16000), (44101, 16000), (16000, 44101), (48000, 7), (3, 50)];
        for ((input_rate, output_rate), length) in rates.into_iter().zip([70_000, 1, 900, 300, 20_000, 40]) {
            let clip: Vec<f32> = (0..length).map(|_| random.f32() - 0.5).collect();
            let input = Layout { sample_rate: input_rate, channels: 1, frames: None };
            let target = AudioTarget { sample_rate: output_rate, ..AudioTarget::default() };
            let mut converter = Converter::new(input, target, &Limits::default()).unwrap();
            let mut output = Vec::new();
            for block in clip.chunks(random.usize(1..5000)) {
                converter.push(&[block.to_vec()], 0..block.len(), &mut output).unwrap();
            }
            converter.finish(&mut output).unwrap();

            assert_eq!(output.len() as u64, (length * u64::from(output_rate)).div_ceil(input_rate.into()));
            let step = f64::from(input_rate) / f64::from(output_rate);
            let cutoff = 0.99 * (1.0 / step).min(1.0);
            for frame in (0..output.len()).rev().step_by(output.len().div_ceil(40)) {
                let terms = clip.iter().enumerate().map(|(index, &sample)| {
                    let distance = index as f64 - frame as f64 * step;
                    cutoff * Resampling::Hann.evaluate(distance * cutoff) * f64::from(sample)
                });
                let difference = f64::from(output[frame]) - terms.sum::<f64>();
                assert!(difference.abs() < 2e-6, "{input_rate} Hz to {output_rate} Hz, frame {frame}");
            }
        }
    }
}
