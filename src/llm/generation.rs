//! The state machine of one completion: prefill, decoding and the end of the text.

use std::collections::VecDeque;

use super::decoder::{Decoder, StepRequest};
use super::logprobs::{MAX_TOP_LOGPROBS, compute_logprobs};
use super::request::{Completion, CompletionChunk, FinishReason, GenerateOptions, Timings, TokenLogprob, Usage};
use super::sampler::Sampler;
use super::speculation::Drafter;
use super::text_stream::TextStream;
use super::token_pieces::TokenPieces;
use crate::graph::SampleSettings;
use crate::runtime::Host;
use crate::{Result, ensure};

/// A shorter draft saves less time than it costs to interrupt pipelined steps.
const MIN_PIPELINED_DRAFT_LENGTH: usize = 2;

/// A completion in progress; see [`super::LanguageModel::start_generation`].
pub struct Generation {
    /// The prompt, followed by the tokens that have been returned.
    tokens: Vec<u32>,
    /// The tokens that have been sampled but not returned.
    queued: VecDeque<(u32, Option<TokenLogprob>)>,
    /// The mask of the latest step, or nothing.
    mask: Vec<u32>,
    /// The length of `tokens` at which the completion ends.
    max_length: usize,
    sampler: Sampler,
    drafter: Option<Drafter>,
    text: TextStream,
    visible_tokens: Vec<u32>,
    ignores_eos: bool,
    strips_next_space: bool,
    top_logprob_count: Option<usize>,
    logprobs: Vec<TokenLogprob>,
    usage: Usage,
    timings: Timings,
    is_prefilled: bool,
    /// The buffers of a step's inputs.
    step_tokens: Vec<u32>,
    step_settings: Vec<[f32; SampleSettings::WIDTH]>,
}

impl Generation {
    /// `prompt` is not empty, and is at most `context_length` tokens long.
    pub(super) fn new(
        prompt: Vec<u32>,
        options: GenerateOptions,
        sampler: Sampler,
        context_length: usize,
        pieces: &TokenPieces,
    ) -> Result<Self> {
        let top_count = options.logprobs.unwrap_or(0);
        ensure!(
            top_count <= MAX_TOP_LOGPROBS,
            InvalidArgument,
            "logprobs must be at most {MAX_TOP_LOGPROBS}, got {top_count}"
        );
        Ok(Generation {
            queued: VecDeque::new(),
            mask: Vec::new(),
            max_length: prompt.len().saturating_add(options.max_tokens.unwrap_or(usize::MAX)).min(context_length),
            sampler,
            drafter: None,
            text: TextStream::new(options.stop)?,
            visible_tokens: options.visible_tokens,
            ignores_eos: options.ignore_eos,
            strips_next_space: options.starts_text && pieces.strips_leading_space(),
            top_logprob_count: options.logprobs,
            logprobs: Vec::new(),
            usage: Usage { prompt_tokens: prompt.len(), ..Usage::default() },
            timings: Timings::default(),
            is_prefilled: false,
            step_tokens: Vec::new(),
            step_settings: Vec::new(),
            tokens: prompt,
        })
    }

    /// Lets later steps verify drafts, unless a draft token changes how the next one is sampled. It does not under
    /// a repetition penalty, since every draft token has occurred before.
    pub(super) fn enable_speculation(&mut self, decoder: &Decoder) {
        let is_possible = decoder.can_verify_drafts() && !self.sampler.counts_occurrences();
        self.drafter = is_possible.then(|| Drafter::new(decoder.device()));
    }

    /// See [`super::LanguageModel::generate_chunk`].
    pub(super) async fn advance(
        &mut self,
        host: &impl Host,
        decoder: &mut Decoder,
        pieces: &TokenPieces,
        mask: Option<&[u32]>,
    ) -> Result<CompletionChunk> {
        // All rows of a step share one mask, so its later tokens are valid only while the mask stays the same, as it does
        // in reasoning and inside a JSON string.
        let is_mask_stable = self.mask == mask.unwrap_or(&[]);
        if !is_mask_stable {
            self.queued.clear();
            mask.unwrap_or(&[]).clone_into(&mut self.mask);
        }
        if self.queued.is_empty() {
            let start_ms = host.get_time_ms();
            self.sample_tokens(host, decoder, pieces, mask, is_mask_stable).await?;
            let is_decoding = std::mem::replace(&mut self.is_prefilled, true);
            let total_ms = if is_decoding { &mut self.timings.decode_ms } else { &mut self.timings.prefill_ms };
            *total_ms += host.get_time_ms() - start_ms;
        }
        let mut chunk = CompletionChunk::default();
        let mut has_ended_turn = false;
        if let Some((token, logprob)) = self.queued.pop_front().filter(|_| self.tokens.len() < self.max_length) {
            has_ended_turn = pieces.is_end_of_generation(token) && !self.ignores_eos;
            if !has_ended_turn {
                self.append_token(token, pieces);
                self.logprobs.extend(logprob.clone());
                chunk = CompletionChunk { token_id: Some(token), logprob, ..chunk };
            }
        }
        let is_last = has_ended_turn || self.text.is_stopped() || self.tokens.len() == self.max_length;
        chunk.text = self.text.release_text(is_last).into();
        chunk.completion = is_last.then(|| Completion {
            text: self.text.text().into(),
            reasoning: String::new(),
            tool_calls: Vec::new(),
            token_ids: self.tokens[self.usage.prompt_tokens..].into(),
            logprobs: self.top_logprob_count.map(|_| std::mem::take(&mut self.logprobs)),
            finish_reason: if has_ended_turn || self.text.is_stopped() {
                FinishReason::Stop
            } else {
                FinishReason::Length
            },
            usage: self.usage,
            timings: self.timings,
        });
        Ok(chunk)
    }

    fn append_token(&mut self, token: u32, pieces: &TokenPieces) {
        self.tokens.push(token);
        self.usage.completion_tokens += 1;
        self.sampler.record_token(token);
        let piece = pieces.get_piece(token);
        if pieces.is_special(token) && !self.visible_tokens.contains(&token) {
            self.text.push_special(piece);
        } else {
            let strips_space = std::mem::take(&mut self.strips_next_space);
            self.text.push_bytes(piece.strip_prefix(b" ").filter(|_| strips_space).unwrap_or(piece));
        }
    }

    /// Feeds the tokens that the cache lacks, and queues at least one sampled token.
    async fn sample_tokens(
        &mut self,
        host: &impl Host,
        decoder: &mut Decoder,
        pieces: &TokenPieces,
        mask: Option<&[u32]>,
        may_draft: bool,
    ) -> Result<()> {
        let snapshot_lengths =
            if self.is_prefilled { None } else { decoder.list_snapshot_lengths(&self.tokens, pieces) };
        // The last token is always fed, since its logits are needed.
        let cached_count = decoder.retain_prefix(&self.tokens[..self.tokens.len() - 1]);
        if !self.is_prefilled {
            self.usage.cached_tokens = cached_count;
        }
        for &length in snapshot_lengths.as_slice().as_flattened() {
            if length > 0 {
                decoder.store_snapshot(host, &self.tokens[..length]).await?;
            }
        }
        while self.tokens.len() - decoder.token_count() > decoder.max_step_tokens {
            let chunk = &self.tokens[decoder.token_count()..][..decoder.max_step_tokens];
            decoder.run_step(host, chunk, StepRequest::default()).await?;
        }
        self.step_tokens.clear();
        self.step_tokens.extend_from_slice(&self.tokens[decoder.token_count()..]);
        let known_count = self.step_tokens.len();
        if let Some(drafter) = self.drafter.as_mut().filter(|_| self.is_prefilled && known_count == 1 && may_draft) {
            let max_draft_length = (self.max_length - self.tokens.len()).saturating_sub(1);
            drafter.append_draft(&self.tokens, max_draft_length, &mut self.step_tokens);
        }
        let first_index = self.usage.completion_tokens;
        let needs_host = mask.is_some() || self.top_logprob_count.is_some() || self.sampler.has_adjustments();
        let has_draft = self.step_tokens.len() - known_count >= MIN_PIPELINED_DRAFT_LENGTH;
        if !needs_host && (!has_draft || decoder.has_queued_steps()) && decoder.get_max_lookahead() > 0 {
            // With a draft, the queued steps are used up first.
            let lookahead = if has_draft { 0 } else { (self.max_length - self.tokens.len()).saturating_sub(1) };
            let get_settings = |offset: usize| self.sampler.get_settings(first_index + offset);
            decoder.run_pipelined_step(host, &self.step_tokens[..known_count], &get_settings, lookahead).await?;
            self.queued.push_back((decoder.sampled_ids()[0], None));
            return Ok(());
        }
        let draft = &self.step_tokens[known_count..];
        self.step_settings.clear();
        self.step_settings
            .extend((first_index..=first_index + draft.len()).map(|index| self.sampler.get_settings(index)));
        let request = StepRequest {
            settings: &self.step_settings,
            adjustments: self.sampler.get_adjustments(mask)?,
            logit_rows: self.top_logprob_count.map_or(0, |_| self.step_settings.len()),
        };
        decoder.run_step(host, &self.step_tokens, request).await?;

        let sampled_ids = decoder.sampled_ids();
        let accepted_count = draft.iter().zip(sampled_ids).take_while(|(guess, token)| guess == token).count();
        if let Some(drafter) = &mut self.drafter {
            drafter.record_result(draft.len(), accepted_count);
        }
        let row_length = decoder.logits().len() / sampled_ids.len();
        for (row, &token) in sampled_ids[..=accepted_count].iter().enumerate() {
            let logits = &decoder.logits()[row * row_length..][..row_length];
            let logprob = self.top_logprob_count.map(|top_count| compute_logprobs(logits, token, top_count, pieces));
            self.queued.push_back((token, logprob));
        }
        Ok(())
    }
}
