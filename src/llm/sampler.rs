//! The host's half of sampling: the options, the random numbers and the penalties that the sample kernel receives.

use super::model_file::ModelFile;
use super::request::GenerateOptions;
use crate::graph::SampleSettings;
use crate::{Result, ensure};

/// The sampling options of a request that sets none.
#[derive(Clone, Copy, Debug)]
pub struct SamplingDefaults {
    temperature: f32,
    top_k: u32,
    top_p: f32,
    min_p: f32,
    repetition_penalty: f32,
}

impl Default for SamplingDefaults {
    /// The defaults of llama.cpp.
    fn default() -> Self {
        SamplingDefaults { temperature: 0.8, top_k: 40, top_p: 0.95, min_p: 0.05, repetition_penalty: 1.0 }
    }
}

impl SamplingDefaults {
    /// Reads `general.sampling`. A value that is absent or out of range keeps its default.
    pub fn read(file: &ModelFile) -> Self {
        let config = file.get_config("general.sampling");
        let find_value = |name: &str, max: f32| {
            let value = *config.find_numbers(name)?.first()? as f32;
            (0.0..=max).contains(&value).then_some(value)
        };
        let defaults = Self::default();
        SamplingDefaults {
            temperature: find_value("temp", f32::MAX).unwrap_or(defaults.temperature),
            top_k: find_value("top_k", f32::MAX).map_or(defaults.top_k, |count| count as u32),
            top_p: find_value("top_p", 1.0).unwrap_or(defaults.top_p),
            min_p: find_value("min_p", 1.0).unwrap_or(defaults.min_p),
            repetition_penalty: find_value("penalty_repeat", MAX_PENALTY)
                .filter(|&penalty| penalty >= MAX_PENALTY.recip())
                .unwrap_or(defaults.repetition_penalty),
        }
    }
}

/// Penalties and finite biases are bounded, so that an adjusted logit stays finite.
const MAX_PENALTY: f32 = 1e6;
/// The bias that excludes a token.
const EXCLUDED: f32 = f32::MIN;

/// The sampling state of one completion.
pub struct Sampler {
    settings: SampleSettings,
    seed: u64,
    repetition_penalty: f32,
    presence_penalty: f32,
    frequency_penalty: f32,
    vocabulary_size: usize,
    /// The penalty and the bias of each token. It is empty if the request has none.
    adjustments: Vec<[f32; 2]>,
    /// `adjustments` with a token mask applied.
    masked_adjustments: Vec<[f32; 2]>,
    /// Whether the completion contains each token. It is empty unless there is a presence penalty.
    is_present: Vec<bool>,
}

fn check_range(name: &str, value: f32, min: f32, max: f32) -> Result<f32> {
    ensure!((min..=max).contains(&value), InvalidArgument, "{name} must be from {min} to {max}, got {value}");
    Ok(value)
}

/// The finalizer of SplitMix64.
fn mix_bits(mut bits: u64) -> u64 {
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

impl Sampler {
    /// Validates `options`. The tokens of `prompt` are less than `vocabulary_size`. `entropy` is the default seed.
    pub fn new(
        options: &GenerateOptions,
        defaults: SamplingDefaults,
        prompt: &[u32],
        vocabulary_size: usize,
        entropy: u64,
    ) -> Result<Self> {
        let settings = SampleSettings {
            top_k: options.top_k.unwrap_or(defaults.top_k) as f32,
            top_p: check_range("topP", options.top_p.unwrap_or(defaults.top_p), 0.0, 1.0)?,
            min_p: check_range("minP", options.min_p.unwrap_or(defaults.min_p), 0.0, 1.0)?,
            temperature: check_range(
                "temperature",
                options.temperature.unwrap_or(defaults.temperature),
                0.0,
                MAX_PENALTY,
            )?,
            uniform: 0.0,
        };
        let repetition_penalty = options.repetition_penalty.unwrap_or(defaults.repetition_penalty);
        let mut sampler = Sampler {
            settings,
            seed: mix_bits(options.seed.map_or(entropy, |seed| seed as u64)),
            repetition_penalty: check_range("repetitionPenalty", repetition_penalty, MAX_PENALTY.recip(), MAX_PENALTY)?,
            presence_penalty: check_range("presencePenalty", options.presence_penalty, -MAX_PENALTY, MAX_PENALTY)?,
            frequency_penalty: check_range("frequencyPenalty", options.frequency_penalty, -MAX_PENALTY, MAX_PENALTY)?,
            vocabulary_size,
            adjustments: Vec::new(),
            masked_adjustments: Vec::new(),
            is_present: vec![false; if options.presence_penalty == 0.0 { 0 } else { vocabulary_size }],
        };
        if repetition_penalty != 1.0 || sampler.counts_occurrences() || !options.logit_bias.is_empty() {
            sampler.adjustments = vec![[1.0, 0.0]; vocabulary_size];
            prompt.iter().for_each(|&token| sampler.adjustments[token as usize][0] = repetition_penalty);
        }
        for &(token, bias) in &options.logit_bias {
            ensure!(
                (token as usize) < vocabulary_size && !bias.is_nan(),
                InvalidArgument,
                "logitBias must map token IDs below {vocabulary_size} to numbers, got {token}: {bias}"
            );
            sampler.adjustments[token as usize][1] = bias.clamp(EXCLUDED, MAX_PENALTY);
        }
        Ok(sampler)
    }

    /// Whether a generated token can change the adjustments although it already occurs in the prompt or the completion.
    pub fn counts_occurrences(&self) -> bool {
        self.presence_penalty != 0.0 || self.frequency_penalty != 0.0
    }

    /// Whether the request has a penalty or a logit bias.
    pub fn has_adjustments(&self) -> bool {
        !self.adjustments.is_empty()
    }

    /// Returns the settings for the completion's token with this `index`. The random number depends only on the seed
    /// and `index`, so sampling several positions in one step selects the same tokens.
    pub fn get_settings(&self, index: usize) -> [f32; SampleSettings::WIDTH] {
        let bits = mix_bits(self.seed.wrapping_add(0x9e37_79b9_7f4a_7c15u64.wrapping_mul(index as u64 + 1)));
        SampleSettings { uniform: (bits >> 40) as f32 / (1 << 24) as f32, ..self.settings }.to_row()
    }

    /// Returns the adjustments for the next token. Bit `id % 32` of `mask[id / 32]` is set if token `id` is allowed.
    pub fn get_adjustments(&mut self, mask: Option<&[u32]>) -> Result<&[[f32; 2]]> {
        let adjustments = match mask {
            None => &self.adjustments,
            Some(mask) => {
                self.masked_adjustments.clone_from(&self.adjustments);
                self.masked_adjustments.resize(self.vocabulary_size, [1.0, 0.0]);
                for (index, group) in self.masked_adjustments.chunks_mut(32).enumerate() {
                    let allowed_bits = mask.get(index).copied().unwrap_or(0);
                    for (bit, [_, bias]) in group.iter_mut().enumerate() {
                        *bias = if allowed_bits >> bit & 1 == 1 { *bias } else { EXCLUDED };
                    }
                }
                &self.masked_adjustments
            }
        };
        ensure!(
            adjustments.is_empty() || adjustments.iter().any(|&[_, bias]| bias > EXCLUDED),
            InvalidArgument,
            "logitBias excludes every token that is allowed"
        );
        Ok(adjustments)
    }

    /// Applies the penalties for a generated `token`.
    pub fn record_token(&mut self, token: u32) {
        let Some([penalty, bias]) = self.adjustments.get_mut(token as usize) else { return };
        *penalty = self.repetition_penalty;
        *bias -= self.frequency_penalty;
        if self.is_present.get_mut(token as usize).is_some_and(|is_present| !std::mem::replace(is_present, true)) {
            *bias -= self.presence_penalty;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_sampler(options: &GenerateOptions) -> Sampler {
        Sampler::new(options, SamplingDefaults::default(), &[0], 4, 7).unwrap()
    }

    #[test]
    fn only_the_repetition_penalty_counts_the_prompt() {
        let mut sampler = create_sampler(&GenerateOptions {
            repetition_penalty: Some(2.0),
            presence_penalty: 0.5,
            frequency_penalty: 0.25,
            logit_bias: vec![(1, 3.0), (3, f32::NEG_INFINITY)],
            ..GenerateOptions::default()
        });
        sampler.record_token(1);
        sampler.record_token(1);
        assert_eq!(sampler.get_adjustments(None).unwrap(), [[2.0, 0.0], [2.0, 2.0], [1.0, 0.0], [1.0, EXCLUDED]]);
        let masked = [[2.0, EXCLUDED], [2.0, 2.0], [1.0, EXCLUDED], [1.0, EXCLUDED]];
        assert_eq!(sampler.get_adjustments(Some(&[0b1010])).unwrap(), masked);
        assert!(sampler.get_adjustments(Some(&[0b1000])).is_err());
    }

    #[test]
    fn random_numbers_are_uniform_across_seeds_and_across_positions() {
        let get_uniform = |seed: usize, index: usize| {
            let sampler = create_sampler(&GenerateOptions { seed: Some(seed as i64), ..GenerateOptions::default() });
            SampleSettings::from_row(sampler.get_settings(index)).uniform
        };
        let mut counts = [[0; 10]; 2];
        for index in 0..10_000 {
            counts[0][(get_uniform(index, 0) * 10.0) as usize] += 1;
            counts[1][(get_uniform(0, index) * 10.0) as usize] += 1;
        }
        // The standard deviation of a count is 30.
        assert!(counts.as_flattened().iter().all(|count| (880..1120).contains(count)), "{counts:?}");
    }
}
