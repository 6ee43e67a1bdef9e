//! The state of one constrained completion.

use std::rc::Rc;

use llguidance::Matcher;
use llguidance::toktrie::SimpleVob;

use super::grammar::write_grammar;
use super::number_limits::limit_number;
use super::vocabulary::ConstraintVocabulary;
use crate::llm::output::ConstraintSpec;
use crate::{Error, Result, ensure, error};

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// No token has been generated, so reasoning may start.
    Start,
    /// Any text is allowed, but not the end of generation.
    Reasoning,
    Grammar,
    Ended,
}

/// Computes which tokens may follow those generated so far.
pub struct Constraint {
    vocabulary: Rc<ConstraintVocabulary>,
    matcher: Matcher,
    spec: ConstraintSpec,
    phase: Phase,
    /// The text of the current phase.
    text: Vec<u8>,
    /// The mask during reasoning, for each length of a partial closing marker at the end of `text`.
    reasoning_masks: Vec<Option<SimpleVob>>,
    mask: SimpleVob,
}

fn convert_matcher_error(cause: impl std::fmt::Display) -> Error {
    let cause = cause.to_string();
    error!(
        Unsupported,
        "the JSON Schema has no valid continuation, or is too complex: {}",
        cause.lines().next().unwrap_or("")
    )
}

/// Returns the part of `text` after the first `marker`.
fn find_remainder<'a>(text: &'a [u8], marker: &[u8]) -> Option<&'a [u8]> {
    text.windows(marker.len()).position(|window| window == marker).map(|offset| &text[offset + marker.len()..])
}

impl Constraint {
    /// Compiles `spec`. A schema with a keyword that cannot be enforced is `Unsupported`.
    pub fn new(vocabulary: Rc<ConstraintVocabulary>, spec: ConstraintSpec) -> Result<Self> {
        let matcher = vocabulary.compile_grammar(write_grammar(&spec, &vocabulary)?)?;
        Ok(Self {
            matcher,
            phase: if spec.starts_in_reasoning { Phase::Reasoning } else { Phase::Start },
            text: Vec::new(),
            reasoning_masks: vec![None; spec.reasoning_close_marker.len()],
            mask: SimpleVob::new(),
            spec,
            vocabulary,
        })
    }

    /// Advances past `previous_token`, which is `None` at the start, and returns the mask for the next token. Token `id`
    /// is allowed if bit `id % 32` of word `id / 32` is set.
    pub fn compute_next_mask(&mut self, previous_token: Option<u32>) -> Result<&[u32]> {
        previous_token.map(|token| self.consume_token(token)).transpose()?;
        self.mask = match self.phase {
            Phase::Reasoning => self.compute_reasoning_mask(),
            Phase::Start | Phase::Grammar => self.compute_grammar_mask()?,
            Phase::Ended => self.vocabulary.trie().eos_token_set(),
        };
        for &token in &self.vocabulary.marker_tokens {
            let is_usable = self.phase == Phase::Reasoning || !self.spec.functions.is_empty();
            if !is_usable || !self.spec.visible_tokens.contains(&token) {
                self.mask.disallow_token(token);
            }
        }
        if let Some(token) = self.spec.reasoning_open_token.filter(|_| self.phase == Phase::Start) {
            self.mask.allow_token(token);
        }
        Ok(self.mask.as_slice())
    }

    /// Advances past `token`, which the latest mask must allow.
    fn consume_token(&mut self, token: u32) -> Result<()> {
        let is_allowed = (token as usize) < self.mask.len() && self.mask.is_allowed(token);
        ensure!(is_allowed, Internal, "the sampled token {token} is not in the constraint's mask");
        let trie = self.vocabulary.trie();
        match self.phase {
            _ if trie.eos_tokens().contains(&token) => self.phase = Phase::Ended,
            Phase::Start if self.spec.reasoning_open_token == Some(token) => self.phase = Phase::Reasoning,
            Phase::Reasoning => {
                let marker = self.spec.reasoning_close_marker.as_bytes();
                self.text.drain(..self.text.len().saturating_sub(marker.len()));
                self.text.extend_from_slice(trie.token(token));
                if find_remainder(&self.text, marker).is_some() {
                    self.text.clear();
                    self.phase = Phase::Grammar;
                }
            }
            _ => {
                self.phase = Phase::Grammar;
                self.text.extend_from_slice(trie.token(token));
                self.matcher.consume_token(token).map_err(convert_matcher_error)?;
            }
        }
        Ok(())
    }

    fn compute_grammar_mask(&mut self) -> Result<SimpleVob> {
        let mut mask = self.matcher.compute_mask_or_eos().map_err(convert_matcher_error)?;
        limit_number(&mut mask, &self.text, &self.vocabulary);
        Ok(mask)
    }

    /// Allows every text token except those that put more than whitespace after the closing marker.
    fn compute_reasoning_mask(&mut self) -> SimpleVob {
        let marker = self.spec.reasoning_close_marker.as_bytes();
        let partial_length = (1..marker.len()).rfind(|&length| self.text.ends_with(&marker[..length])).unwrap_or(0);
        let compute_mask = || {
            let mut mask = self.vocabulary.text_tokens.clone();
            let mut text = marker[..partial_length].to_vec();
            for token in self.vocabulary.text_tokens.iter() {
                text.truncate(partial_length);
                text.extend_from_slice(self.vocabulary.trie().token(token));
                if find_remainder(&text, marker).is_some_and(|remainder| !remainder.trim_ascii().is_empty()) {
                    mask.disallow_token(token);
                }
            }
            mask
        };
        self.reasoning_masks[partial_length].get_or_insert_with(compute_mask).clone()
    }
}
