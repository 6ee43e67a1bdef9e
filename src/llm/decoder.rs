//! Feeds tokens through a loaded model, and tracks which tokens its KV cache holds.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use super::imported::SessionDecoder;
use super::network::CacheSize;
use super::planner::DecoderPlan;
use super::row_table::RowTable;
use super::state_slots::{StateSlots, list_snapshot_lengths};
use super::token_pieces::TokenPieces;
use crate::graph::SampleSettings;
use crate::runtime::{Backend, Device, Host, Input, LoadedPlan, RunInputs, RunMode, SessionId};
use crate::{Result, ensure};

const SESSION: SessionId = 1;
/// The number of steps that a GPU may have queued after the one whose token is being read. The second one keeps it busy
/// when a readback takes longer than a step.
const MAX_LOOKAHEAD_STEPS: usize = 2;

/// One row of the `settings` of a step.
pub type SettingsRow = [f32; SampleSettings::WIDTH];

/// The results that one step computes for its last tokens.
#[derive(Clone, Copy, Default)]
pub struct StepRequest<'a> {
    /// One row for each of the last tokens after which a token is sampled.
    pub settings: &'a [SettingsRow],
    /// The penalty and the bias of every token, or nothing.
    pub adjustments: &'a [[f32; 2]],
    /// The number of last tokens whose logits are read. It is the length of `settings` unless either is 0.
    pub logit_rows: usize,
}

/// Computes the steps of a [`Decoder`].
enum Engine {
    /// A [`DecoderPlan`], whose KV cache is addressed by position.
    Plan(LoadedPlan),
    /// An imported graph, whose past state is in a session.
    Session(Box<SessionDecoder>),
}

/// A loaded model and the contents of its KV cache. Dropping a step's future leaves both usable.
pub struct Decoder {
    engine: Engine,
    caches: Vec<CacheSize>,
    /// The slots of a plan with recurrent layers.
    state_slots: Option<StateSlots>,
    /// See [`DecoderPlan::row_table`].
    row_table: Option<RowTable>,
    vocabulary_size: usize,
    /// The maximum number of tokens in one step.
    pub max_step_tokens: usize,
    /// The tokens that the cache holds.
    tokens: Vec<u32>,
    /// The end of the positions that were written since the cache was empty, including by steps that did not finish.
    written_end: usize,
    /// The settings of the steps that are queued after `tokens`. The first of them feeds `sampled_ids`.
    queued_settings: VecDeque<SettingsRow>,
    positions: Vec<u32>,
    sampled_ids: Vec<u32>,
    logits: Vec<f32>,
}

impl Decoder {
    /// Loads the weights of `plan` from the files at `locations`. See [`LoadedPlan::load_checked`] for the string.
    pub async fn load(
        host: &impl Host,
        backend: &dyn Backend,
        plan: DecoderPlan,
        locations: Rc<[String]>,
    ) -> Result<(Self, Option<String>)> {
        let DecoderPlan { plan, info, caches, max_step_tokens, is_recurrent, row_table } = plan;
        let state_slots = is_recurrent.then(StateSlots::default);
        let row_table = row_table.map(|matrix| RowTable::new(matrix, locations.clone()));
        let (loaded, fallback_reason) = LoadedPlan::load_checked(host, backend, Arc::new(plan), locations).await?;
        let decoder = Self::new(Engine::Plan(loaded), info.vocabulary_size, max_step_tokens);
        Ok((Decoder { caches, state_slots, row_table, ..decoder }, fallback_reason))
    }

    /// Wraps an imported decoder.
    pub fn from_session(session: SessionDecoder, max_step_tokens: usize) -> Self {
        let vocabulary_size = session.vocabulary_size();
        Self::new(Engine::Session(Box::new(session)), vocabulary_size, max_step_tokens)
    }

    fn new(engine: Engine, vocabulary_size: usize, max_step_tokens: usize) -> Self {
        Decoder {
            engine,
            caches: Vec::new(),
            state_slots: None,
            row_table: None,
            vocabulary_size,
            max_step_tokens,
            tokens: Vec::new(),
            written_end: 0,
            queued_settings: VecDeque::new(),
            positions: Vec::new(),
            sampled_ids: Vec::new(),
            logits: Vec::new(),
        }
    }

    /// The device that holds the weights.
    pub fn device(&self) -> Device {
        match &self.engine {
            Engine::Plan(loaded) => loaded.executor.device(),
            Engine::Session(session) => session.device(),
        }
    }

    /// The maximum number of last tokens for which one step computes results.
    pub fn max_output_rows(&self) -> usize {
        match &self.engine {
            Engine::Session(session) if session.is_last_position_only() => 1,
            _ => self.max_step_tokens,
        }
    }

    /// Whether a step can sample after several tokens, and the cache can then cheaply drop those that were rejected.
    pub fn can_verify_drafts(&self) -> bool {
        match &self.engine {
            Engine::Plan(_) => self.state_slots.is_none(),
            Engine::Session(session) => session.is_rewindable() && !session.is_last_position_only(),
        }
    }

    /// The number of steps that [`Self::run_pipelined_step`] may queue ahead. If it is 0, only [`Self::run_step`] works.
    pub fn get_max_lookahead(&self) -> usize {
        match &self.engine {
            // The host reads a row of the table for each token ID.
            Engine::Plan(_) if self.row_table.is_some() => 0,
            // A second step would overwrite the recurrent state that the next request resumes from.
            Engine::Plan(loaded) if loaded.executor.can_queue_runs() && self.state_slots.is_some() => 1,
            Engine::Plan(loaded) if loaded.executor.can_queue_runs() => MAX_LOOKAHEAD_STEPS,
            _ => 0,
        }
    }

    /// Whether the device has steps queued that follow the tokens in the cache.
    pub fn has_queued_steps(&self) -> bool {
        !self.queued_settings.is_empty()
    }

    /// The number of tokens that the cache holds.
    pub fn token_count(&self) -> usize {
        self.tokens.len()
    }

    /// The tokens that the latest step sampled.
    pub fn sampled_ids(&self) -> &[u32] {
        &self.sampled_ids
    }

    /// The rows of logits that the latest step read.
    pub fn logits(&self) -> &[f32] {
        &self.logits
    }

    fn get_shared_length(&self, tokens: &[u32]) -> usize {
        self.tokens.iter().zip(tokens).take_while(|(cached, token)| cached == token).count()
    }

    /// Returns in ascending order the lengths of the prefixes of `prompt` for [`Self::store_snapshot`].
    pub fn list_snapshot_lengths(&self, prompt: &[u32], pieces: &TokenPieces) -> Option<[usize; 3]> {
        self.state_slots.as_ref().map(|_| list_snapshot_lengths(prompt, self.get_shared_length(prompt), pieces))
    }

    /// Keeps the recurrent state after `tokens` for later requests. `tokens` either extend the cached ones, or are a
    /// prefix of them, whose snapshot is then protected from eviction.
    pub async fn store_snapshot(&mut self, host: &impl Host, tokens: &[u32]) -> Result<()> {
        for chunk in tokens.get(self.tokens.len()..).unwrap_or_default().chunks(self.max_step_tokens) {
            self.run_step(host, chunk, StepRequest::default()).await?;
        }
        self.state_slots.iter_mut().for_each(|slots| slots.keep_snapshot(tokens.len()));
        Ok(())
    }

    /// Keeps the longest prefix that the cache shares with `tokens` and can resume from, and returns its length.
    pub fn retain_prefix(&mut self, tokens: &[u32]) -> usize {
        self.truncate(self.get_shared_length(tokens));
        self.tokens.len()
    }

    /// Keeps the first `length` tokens, or none if a sliding-window layer has overwritten a key that the next token needs.
    /// A model with recurrent layers keeps only the tokens up to its nearest stored state.
    pub fn truncate(&mut self, length: usize) {
        let length = self.state_slots.as_ref().map_or(length, |slots| slots.find_resumable_length(length));
        let first_needed = |window: usize| (length + 1).saturating_sub(window);
        let mut rings = self.caches.iter().filter_map(|cache| cache.ring);
        let can_resume = match &self.engine {
            Engine::Plan(_) => rings.all(|(window, capacity)| self.written_end <= first_needed(window) + capacity),
            Engine::Session(session) => session.can_resume_at(length),
        };
        if length < self.tokens.len() || !can_resume {
            self.queued_settings.clear();
        }
        if length > 0 && can_resume {
            self.tokens.truncate(length);
        } else {
            self.tokens.clear();
            self.written_end = 0;
        }
    }

    /// Empties the cache, and frees its memory and the working memory.
    pub fn release_memory(&mut self) {
        self.truncate(0);
        self.logits = Vec::new();
        match &mut self.engine {
            Engine::Plan(loaded) => {
                loaded.executor.release_session(SESSION);
                loaded.executor.release_working_memory();
            }
            Engine::Session(session) => session.release_memory(),
        }
    }

    /// Appends up to [`Self::max_step_tokens`] `tokens` to the cache, and computes the results of `request`.
    pub async fn run_step(&mut self, host: &impl Host, tokens: &[u32], request: StepRequest<'_>) -> Result<()> {
        self.queued_settings.clear();
        self.start_step(host, self.tokens.len(), tokens, request, RunMode::HostOutputs).await?;
        self.commit_step(tokens)
    }

    /// Like [`Self::run_step`] for a request that only samples one token. Before it waits for that token, it queues up to
    /// `lookahead` further steps, each of which feeds the token that its predecessor sampled. A later call with the same
    /// token and settings takes the result of such a step. `get_settings(n)` is for the step `n` tokens ahead.
    pub async fn run_pipelined_step(
        &mut self,
        host: &impl Host,
        tokens: &[u32],
        get_settings: &dyn Fn(usize) -> SettingsRow,
        lookahead: usize,
    ) -> Result<()> {
        // If this future is dropped or fails, the decoder is left with no queued steps.
        let mut queued_settings = std::mem::take(&mut self.queued_settings);
        if tokens != self.sampled_ids || queued_settings.front() != Some(&get_settings(0)) {
            queued_settings.clear();
        }
        for index in queued_settings.len()..=lookahead.min(self.get_max_lookahead()) {
            let settings = get_settings(index);
            let request = StepRequest { settings: &[settings], ..StepRequest::default() };
            let (offset, step_tokens, mode) = match index {
                0 => (0, tokens, RunMode::Queued),
                _ => (tokens.len() + index - 1, &[0][..], RunMode::Chained),
            };
            self.start_step(host, self.tokens.len() + offset, step_tokens, request, mode).await?;
            queued_settings.push_back(settings);
        }
        let Engine::Plan(loaded) = &mut self.engine else { unreachable!("only a plan has a lookahead") };
        self.sampled_ids[0] = loaded.read_queued_result(host).await?;
        self.commit_step(tokens)?;
        queued_settings.pop_front();
        self.queued_settings = queued_settings;
        Ok(())
    }

    /// Runs a step at `position`, or only queues it, as `mode` says. A chained step uses only the length of `tokens`.
    async fn start_step(
        &mut self,
        host: &impl Host,
        position: usize,
        tokens: &[u32],
        request: StepRequest<'_>,
        mode: RunMode,
    ) -> Result<()> {
        let end = position + tokens.len();
        if let Some(table) = &mut self.row_table {
            table.read_rows(host, tokens).await?;
        }
        let state_slots = self.state_slots.as_mut().map_or([0; 2], |slots| slots.begin_step(position, end));
        self.written_end = self.written_end.max(end);
        self.positions.clear();
        self.positions.extend(position as u32..end as u32);
        self.sampled_ids.resize(request.settings.len(), 0);
        self.logits.resize(request.logit_rows * self.vocabulary_size, 0.0);

        let token_shape = [tokens.len()];
        let settings_shape = [request.settings.len(), SampleSettings::WIDTH];
        let adjustments_shape = [request.adjustments.len(), 2];
        let rows = self.row_table.as_ref().map_or(&[][..], RowTable::values);
        let rows_shape = [tokens.len(), self.row_table.as_ref().map_or(0, RowTable::width)];
        let get_input = |index: usize| match index {
            0 if mode == RunMode::Chained => Input::Resident(&token_shape),
            0 => Input::Bytes(&token_shape, bytemuck::cast_slice(tokens)),
            1 => Input::Bytes(&token_shape, bytemuck::cast_slice(&self.positions)),
            2 => Input::Bytes(&settings_shape, bytemuck::cast_slice(request.settings)),
            3 => Input::Bytes(&adjustments_shape, bytemuck::cast_slice(request.adjustments)),
            _ => Input::Bytes(&rows_shape, bytemuck::cast_slice(rows)),
        };
        let inputs = RunInputs {
            session: SESSION,
            position,
            logit_rows: request.logit_rows,
            state_slots,
            ..RunInputs::new(&get_input)
        };
        let mut outputs = [bytemuck::cast_slice_mut(&mut self.sampled_ids), bytemuck::cast_slice_mut(&mut self.logits)];
        match &mut self.engine {
            Engine::Plan(loaded) if mode != RunMode::HostOutputs => loaded.queue_run(host, &inputs, mode).await?,
            Engine::Plan(loaded) => loaded.run_into(host, &inputs, &mut outputs).await?,
            Engine::Session(session) => {
                let StepRequest { settings, adjustments, logit_rows } = request;
                session.run_step(host, position, tokens, settings, adjustments, logit_rows, outputs).await?;
            }
        }
        Ok(())
    }

    /// Checks the results of the step that fed `tokens`, and adds them to the cached tokens.
    fn commit_step(&mut self, tokens: &[u32]) -> Result<()> {
        let end = self.tokens.len() + tokens.len();
        let is_finite = self.sampled_ids.iter().all(|&id| (id as usize) < self.vocabulary_size)
            && self.logits.iter().fold(true, |is_finite, logit| is_finite & logit.is_finite());
        if !is_finite {
            self.truncate(0);
        }
        ensure!(
            is_finite,
            Internal,
            "the logits after {end} tokens are not finite. The weights are corrupt, or the device computed wrong results"
        );
        self.tokens.extend_from_slice(tokens);
        Ok(())
    }
}
