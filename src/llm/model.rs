//! A loaded language model, for any host and device.

use super::arch::get_architecture;
use super::decoder::{Decoder, StepRequest};
use super::encoder::Encoder;
use super::encoder_planner::{plan_encoder, read_pooling};
use super::encoder_text::EncoderText;
use super::generation::Generation;
use super::imported::{ImportedModel, PaddedEncoder, load_model, plan_import};
use super::model_file::ModelFile;
use super::planner::{LanguageModelInfo, LoadOptions, ModelTask, plan_decoder};
use super::request::{CompletionChunk, GenerateOptions};
use super::sampler::{Sampler, SamplingDefaults};
use super::token_pieces::TokenPieces;
use crate::graph::EvaluateFn;
use crate::runtime::{Backend, GraphSource, Host};
use crate::{Result, bail, ensure};

/// The maximum size of the logits that one step of [`LanguageModel::compute_logits`] holds.
const MAX_STEP_LOGIT_BYTES: usize = 16 << 20;

/// Computes a model's task.
#[allow(clippy::large_enum_variant, reason = "a model has one")]
enum Runner {
    Decoder(Decoder),
    Encoder(Encoder),
    PaddedEncoder(PaddedEncoder),
}

impl Runner {
    /// Returns the decoder of a model that [`LanguageModel::validate_tokens`] has accepted tokens for.
    fn get_decoder(&mut self) -> &mut Decoder {
        let Runner::Decoder(decoder) = self else { unreachable!("the task was validated") };
        decoder
    }
}

/// A language model on one device. It works on token IDs, and runs one operation at a time.
///
/// Dropping an operation's future cancels it, and leaves the model usable.
pub struct LanguageModel {
    runner: Runner,
    info: LanguageModelInfo,
    pieces: TokenPieces,
    defaults: SamplingDefaults,
}

impl LanguageModel {
    /// Runs the checks that [`Self::load`], or with a `source` [`Self::import`], runs before it reads a weight. Returns
    /// the context length if the model generates text, and `None` if it is an encoder.
    pub fn check_header(
        backend: &dyn Backend,
        evaluate: EvaluateFn,
        source: Option<&mut dyn GraphSource>,
        file: &ModelFile,
        options: LoadOptions,
    ) -> Result<Option<usize>> {
        if let Some(source) = source {
            let plan = plan_import(backend, source, file, options)?;
            return Ok(plan.encoder_inputs.is_none().then_some(plan.context_length));
        }
        let architecture = get_architecture(file.get_architecture()?)?;
        options.validate()?;
        match read_pooling(file, architecture)? {
            Some(pooling) => plan_encoder(file, architecture, pooling, options, backend, evaluate).map(|_| None),
            None => Ok(Some(plan_decoder(file, architecture, options, backend, evaluate)?.info.context_length)),
        }
    }

    /// Plans the model and loads its weights. A model that is unsupported or too large fails before any weight is read.
    pub async fn load(
        host: &impl Host,
        backend: &dyn Backend,
        evaluate: EvaluateFn,
        file: ModelFile,
        pieces: TokenPieces,
        options: LoadOptions,
    ) -> Result<Self> {
        let architecture = get_architecture(file.get_architecture()?)?;
        options.validate()?;
        let defaults = SamplingDefaults::read(&file);
        let (info, runner, fallback_reason) = if let Some(pooling) = read_pooling(&file, architecture)? {
            let plan = plan_encoder(&file, architecture, pooling, options, backend, evaluate)?;
            let info = plan.info.clone();
            let (encoder, fallback_reason) = Encoder::load(host, backend, plan, file.locations.into()).await?;
            (info, Runner::Encoder(encoder), fallback_reason)
        } else {
            let plan = plan_decoder(&file, architecture, options, backend, evaluate)?;
            let info = plan.info.clone();
            let (decoder, fallback_reason) = Decoder::load(host, backend, plan, file.locations.into()).await?;
            (info, Runner::Decoder(decoder), fallback_reason)
        };
        Ok(LanguageModel { runner, info: LanguageModelInfo { fallback_reason, ..info }, pieces, defaults })
    }

    /// Like [`Self::load`], for a model whose file contains its graph, as an ONNX file does. `config` has no tensors, and
    /// its metadata comes from the model's configuration files.
    pub async fn import(
        host: &impl Host,
        backend: Box<dyn Backend>,
        evaluate: EvaluateFn,
        source: Box<dyn GraphSource>,
        config: ModelFile,
        pieces: TokenPieces,
        options: LoadOptions,
    ) -> Result<Self> {
        let (model, info) = load_model(host, backend, evaluate, source, &config, pieces.len(), options).await?;
        let runner = match model {
            ImportedModel::Decoder(decoder) => Runner::Decoder(decoder),
            ImportedModel::Encoder(encoder) => Runner::PaddedEncoder(encoder),
        };
        Ok(LanguageModel { runner, info, pieces, defaults: SamplingDefaults::read(&config) })
    }

    /// The properties of the model.
    pub fn info(&self) -> &LanguageModelInfo {
        &self.info
    }

    /// Empties the KV cache and frees the working memory. A host calls it after the device has reported an error.
    pub fn release_memory(&mut self) {
        match &mut self.runner {
            Runner::Decoder(decoder) => decoder.release_memory(),
            Runner::Encoder(encoder) => encoder.release_memory(),
            Runner::PaddedEncoder(encoder) => encoder.release_memory(),
        }
    }

    /// Checks that the model is generative, and that `tokens` are in the vocabulary and fit the context.
    pub fn validate_tokens(&self, tokens: &[u32]) -> Result<()> {
        self.info.require_task(ModelTask::Generate)?;
        let context_length = self.info.context_length;
        ensure!(
            tokens.len() <= context_length,
            InvalidArgument,
            "the prompt has {} tokens, but the context length is {context_length}. Shorten the prompt, or load the \
             model with a larger contextLength",
            tokens.len()
        );
        self.validate_token_ids(tokens)
    }

    fn validate_token_ids(&self, tokens: &[u32]) -> Result<()> {
        let vocabulary_size = self.info.vocabulary_size;
        let max_id = tokens.iter().copied().max().unwrap_or(0);
        ensure!(
            (max_id as usize) < vocabulary_size,
            InvalidArgument,
            "expected token IDs below {vocabulary_size}, got {max_id}"
        );
        Ok(())
    }

    /// Validates a request, and returns its state for [`Self::generate_chunk`]. `entropy` is the default seed.
    pub fn start_generation(&self, prompt: Vec<u32>, options: GenerateOptions, entropy: u64) -> Result<Generation> {
        ensure!(!prompt.is_empty(), InvalidArgument, "the prompt must have at least one token, got 0");
        self.validate_tokens(&prompt)?;
        let sampler = Sampler::new(&options, self.defaults, &prompt, self.info.vocabulary_size, entropy)?;
        let is_speculative = options.speculative_decoding.unwrap_or(true);
        let mut generation = Generation::new(prompt, options, sampler, self.info.context_length, &self.pieces)?;
        if is_speculative && let Runner::Decoder(decoder) = &self.runner {
            generation.enable_speculation(decoder);
        }
        Ok(generation)
    }

    /// Generates the next token. The first call also feeds the part of the prompt that the KV cache lacks. Call it until
    /// a chunk has a completion.
    ///
    /// With `mask`, token `id` is allowed only if bit `id % 32` of `mask[id / 32]` is set.
    pub async fn generate_chunk(
        &mut self,
        host: &impl Host,
        generation: &mut Generation,
        mask: Option<&[u32]>,
    ) -> Result<CompletionChunk> {
        generation.advance(host, self.runner.get_decoder(), &self.pieces, mask).await
    }

    /// Feeds `tokens`, at most `chunk_size` in a step, and passes the logits after those from `first_position` on to
    /// `consume`, as rows of `vocabulary_size`. Only the earlier tokens may come from the KV cache.
    pub async fn compute_logits(
        &mut self,
        host: &impl Host,
        tokens: &[u32],
        first_position: usize,
        chunk_size: Option<usize>,
        consume: &mut dyn FnMut(&[f32]),
    ) -> Result<()> {
        self.validate_tokens(tokens)?;
        ensure!(chunk_size != Some(0), InvalidArgument, "chunkSize must be at least 1, got 0");
        let max_row_count = (MAX_STEP_LOGIT_BYTES / size_of::<f32>() / self.info.vocabulary_size).max(1);
        let decoder = self.runner.get_decoder();
        let mut position = decoder.retain_prefix(&tokens[..first_position.min(tokens.len())]);
        while position < tokens.len() {
            let (end, max_length) = match position < first_position {
                true => (first_position.min(tokens.len()), decoder.max_step_tokens),
                false => (tokens.len(), max_row_count.min(decoder.max_output_rows())),
            };
            let length = (end - position).min(max_length).min(chunk_size.unwrap_or(usize::MAX));
            let logit_rows = if position < first_position { 0 } else { length };
            let request = StepRequest { logit_rows, ..StepRequest::default() };
            decoder.run_step(host, &tokens[position..][..length], request).await?;
            consume(decoder.logits());
            position += length;
        }
        Ok(())
    }

    /// Computes an embedding or a score for each of `texts`, as `task` says, and passes them to `consume` in order. An
    /// embedding has `embedding_size` elements, and unit length if `normalize`.
    pub async fn encode(
        &mut self,
        host: &impl Host,
        task: ModelTask,
        texts: &[EncoderText],
        normalize: bool,
        consume: &mut dyn FnMut(&[f32]),
    ) -> Result<()> {
        self.info.require_task(task)?;
        let LanguageModelInfo { context_length, embedding_size, .. } = self.info;
        for (index, EncoderText { token_ids, .. }) in texts.iter().enumerate() {
            ensure!(
                (1..=context_length).contains(&token_ids.len()),
                InvalidArgument,
                "{}[{index}] has {} tokens, but the model takes from 1 to {context_length}. To shorten a long one, set \
                 `truncate`",
                if task == ModelTask::Rerank { "the query with documents" } else { "texts" },
                token_ids.len()
            );
            self.validate_token_ids(token_ids)?;
        }
        let width = embedding_size.unwrap_or(1);
        let mut results = Vec::new();
        let mut remaining = texts;
        while !remaining.is_empty() {
            match &mut self.runner {
                Runner::Encoder(encoder) => encoder.run_batch(host, remaining, width, &mut results).await?,
                Runner::PaddedEncoder(encoder) => encoder.run_batch(host, remaining, &mut results).await?,
                Runner::Decoder(_) => bail!(InvalidArgument, "expected the task Embed or Rerank, got Generate"),
            }
            remaining = &remaining[results.len() / width..];
            for row in results.chunks_mut(width) {
                let length = row.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
                ensure!(
                    length.is_finite(),
                    Internal,
                    "a result is not finite. The weights are corrupt, or the device computed wrong results"
                );
                if normalize && embedding_size.is_some() && length > 0.0 {
                    row.iter_mut().for_each(|value| *value = (f64::from(*value) / length) as f32);
                }
            }
            consume(&results);
        }
        Ok(())
    }
}
