//! Splits a completion into reasoning, text and tool calls as it arrives.

use super::call_parser::CallParser;
use super::format::ReasoningMarkers;
use super::literal::format_json;
use super::tool_call::ToolCall;

/// The parts of a completion, or of a chunk of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub struct ParsedOutput {
    /// The answer, without the whitespace that separates it from reasoning and calls.
    pub text: String,
    /// The reasoning, without its markers and the whitespace next to them.
    pub reasoning: String,
    /// The calls. Only the last chunk has any.
    pub tool_calls: Vec<ToolCall>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// Reasoning may start here.
    Start,
    ReasoningLabel,
    ReasoningStart,
    Reasoning,
    /// A call without markers may start here.
    AnswerStart,
    Answer,
    /// The text is held until the end, since a call is known to be well-formed only when it is complete.
    Calls,
}

/// The parser of one completion. Its result does not depend on how the text is split into chunks.
pub struct OutputParser {
    reasoning_markers: ReasoningMarkers,
    call_parser: Option<CallParser>,
    /// Whether the answer is a JSON value, whose strings may contain markers.
    is_json_answer: bool,
    /// Whether the whitespace before the answer is dropped.
    trims_answer: bool,
    id_seed: u64,
    state: State,
    /// The text that has not been assigned to a part.
    pending: String,
    output: ParsedOutput,
}

/// Returns the length of the prefix of `text` that can be neither part of `marker` nor whitespace before it.
fn measure_final_text(text: &str, marker: &str) -> usize {
    let is_partial_marker = |&length: &usize| text.ends_with(&marker[..length]);
    let partial_length = (1..marker.len()).rev().find(is_partial_marker).unwrap_or(0);
    text[..text.len() - partial_length].trim_end().len()
}

impl OutputParser {
    /// `id_seed` determines the identifiers of the calls.
    pub(super) fn new(
        reasoning_markers: ReasoningMarkers,
        starts_in_reasoning: bool,
        call_parser: Option<CallParser>,
        is_json_answer: bool,
        id_seed: u64,
    ) -> Self {
        Self {
            reasoning_markers,
            trims_answer: is_json_answer,
            call_parser,
            is_json_answer,
            id_seed,
            state: if starts_in_reasoning { State::ReasoningStart } else { State::Start },
            pending: String::new(),
            output: ParsedOutput::default(),
        }
    }

    /// Appends generated `text`, and returns what has become final. With `is_last`, that is all the rest.
    pub fn parse_chunk(&mut self, text: &str, is_last: bool) -> ParsedOutput {
        let (text_length, reasoning_length) = (self.output.text.len(), self.output.reasoning.len());
        self.pending += text;
        while let Some(state) = self.advance_state(is_last) {
            self.state = state;
        }
        ParsedOutput {
            text: self.output.text[text_length..].into(),
            reasoning: self.output.reasoning[reasoning_length..].into(),
            tool_calls: self.output.tool_calls.clone(),
        }
    }

    /// Everything that [`Self::parse_chunk`] has returned.
    pub fn output(&self) -> &ParsedOutput {
        &self.output
    }

    /// Whether `pending` has `prefix` after its whitespace. It returns `None` if that depends on later text.
    fn match_prefix(&self, prefix: &str, is_last: bool) -> Option<bool> {
        let text = self.pending.trim_start();
        (is_last || text.len() >= prefix.len() || !prefix.starts_with(text)).then(|| text.starts_with(prefix))
    }

    /// Drops the leading whitespace of `pending`, and `length` more bytes.
    fn skip_prefix(&mut self, length: usize) {
        self.pending.drain(..self.pending.len() - self.pending.trim_start().len() + length);
    }

    /// Consumes as much of `pending` as the current state can, and returns the next state if this one has ended.
    fn advance_state(&mut self, is_last: bool) -> Option<State> {
        let ReasoningMarkers { open, label, close } = self.reasoning_markers;
        match self.state {
            State::Start if self.match_prefix(open, is_last)? => {
                self.skip_prefix(open.len());
                Some(State::ReasoningLabel)
            }
            State::Start => Some(State::AnswerStart),
            State::ReasoningLabel => {
                if self.match_prefix(label, is_last)? {
                    self.skip_prefix(label.len());
                }
                Some(State::ReasoningStart)
            }
            State::ReasoningStart => {
                self.trims_answer = true;
                self.skip_prefix(0);
                (!self.pending.is_empty()).then_some(State::Reasoning)
            }
            State::Reasoning => {
                if let Some((reasoning, rest)) = self.pending.split_once(close) {
                    self.output.reasoning += reasoning.trim_end();
                    self.pending = rest.into();
                    return Some(State::AnswerStart);
                }
                let length = measure_final_text(&self.pending, if is_last { "" } else { close });
                self.output.reasoning += self.pending.drain(..length).as_str();
                None
            }
            State::AnswerStart => self.classify_answer(is_last),
            State::Answer => self.release_answer(is_last),
            State::Calls => {
                if is_last {
                    self.release_calls();
                }
                None
            }
        }
    }

    fn classify_answer(&mut self, is_last: bool) -> Option<State> {
        if self.trims_answer {
            self.skip_prefix(0);
        }
        if self.pending.is_empty() {
            return None;
        }
        let Some(CallParser { format, .. }) = self.call_parser else { return Some(State::Answer) };
        let unmarked_prefixes = if self.is_json_answer { &[] } else { format.list_unmarked_prefixes() };
        for prefix in [format.get_markers().open].iter().chain(unmarked_prefixes) {
            if self.match_prefix(prefix, is_last)? {
                self.skip_prefix(0);
                return Some(State::Calls);
            }
        }
        Some(State::Answer)
    }

    fn release_answer(&mut self, is_last: bool) -> Option<State> {
        let call_parser = self.call_parser.as_ref().filter(|_| !self.is_json_answer);
        let marker = call_parser.map(|parser| parser.format.get_markers().open);
        let call_offset = marker.and_then(|marker| self.pending.find(marker));
        let length = match (call_offset, marker) {
            (Some(offset), _) => self.pending[..offset].trim_end().len(),
            (None, Some(marker)) if !is_last => measure_final_text(&self.pending, marker),
            _ => self.pending.len(),
        };
        self.output.text += self.pending.drain(..length).as_str();
        call_offset.map(|_| State::Calls)
    }

    fn release_calls(&mut self) {
        let pending = std::mem::take(&mut self.pending);
        let call_text = pending.trim_start();
        let Some((calls, other_text)) = self.call_parser.as_ref().map(|parser| parser.parse_calls(call_text)) else {
            return;
        };
        if !other_text.is_empty() {
            let separator = if self.output.text.is_empty() { "" } else { &pending[..pending.len() - call_text.len()] };
            self.output.text.extend([separator, other_text.trim_start()]);
        }
        for (index, (name, arguments)) in calls.into_iter().enumerate() {
            let id = format!("call_{:016x}", self.id_seed.wrapping_add(index as u64));
            self.output.tool_calls.push(ToolCall { id, name, arguments: format_json(&arguments) });
        }
    }
}
