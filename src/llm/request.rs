//! The options and the results of generating text.

#[cfg(feature = "tokenizer")]
use super::output::OutputOptions;
use super::output::ToolCall;

/// The options of one completion. A sampling option that is `None` takes the model's default.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(default, rename_all = "camelCase")]
pub struct GenerateOptions {
    /// The maximum number of tokens to generate. The default is the rest of the context.
    pub max_tokens: Option<usize>,
    /// Divides the logits. 0 always selects the most probable token.
    pub temperature: Option<f32>,
    /// Samples from only this many of the most probable tokens. 0 disables the filter.
    pub top_k: Option<u32>,
    /// Samples from only the most probable tokens that have this total probability. 1 disables the filter.
    pub top_p: Option<f32>,
    /// Excludes the tokens whose probability is less than this fraction of the largest. 0 disables the filter.
    pub min_p: Option<f32>,
    /// Divides the positive logits, and multiplies the negative ones, of the tokens in the prompt and the completion.
    pub repetition_penalty: Option<f32>,
    /// Is subtracted from the logit of each token that the completion contains.
    pub presence_penalty: f32,
    /// Is subtracted from the logit of a token once for each time that the completion contains it.
    pub frequency_penalty: f32,
    /// Token IDs, each with a term that is added to its logit. Negative infinity excludes the token.
    pub logit_bias: Vec<(u32, f32)>,
    /// Determines the random choices. The default is a different seed for each request.
    pub seed: Option<i64>,
    /// Ends the completion before the first of these strings.
    pub stop: Vec<String>,
    /// Continues past the tokens that end generation.
    pub ignore_eos: bool,
    /// Reports each token's log-probability, and those of this many most probable alternatives.
    pub logprobs: Option<usize>,
    /// Whether a step may verify several tokens that repeat an earlier passage. The default is true.
    pub speculative_decoding: Option<bool>,
    /// Whether the completion starts a text, as a chat message does, as opposed to continuing the prompt's text.
    pub starts_text: bool,
    /// The special tokens whose spelling is part of the text, because a parser of the text needs them.
    pub visible_tokens: Vec<u32>,
    /// The schema of the answer and the choice of tools, which `native::LanguageModel` applies.
    #[cfg(feature = "tokenizer")]
    #[serde(skip)]
    pub output: OutputOptions,
}

/// Why a completion ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub enum FinishReason {
    /// The model ended its turn, or produced a stop string.
    Stop,
    /// The completion reached its maximum length, or filled the context.
    Length,
    /// The model ended its turn after calling tools.
    ToolCalls,
}

/// A token and its probability.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub struct TokenLogprob {
    /// The token.
    pub token_id: u32,
    /// Its text, with U+FFFD for an incomplete UTF-8 sequence.
    pub text: String,
    /// The natural logarithm of its probability, before penalties, filters and temperature.
    pub logprob: f32,
    /// For a generated token, the most probable tokens at its position, in descending order.
    pub top_logprobs: Vec<TokenLogprob>,
}

/// The token counts of a completion.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    /// The length of the prompt.
    pub prompt_tokens: usize,
    /// The length of the prompt's prefix that the KV cache already held.
    pub cached_tokens: usize,
    /// The number of generated tokens, without the one that ended generation.
    pub completion_tokens: usize,
}

/// The time that the model computed for.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub struct Timings {
    /// The time for the prompt and the first generated token.
    pub prefill_ms: f64,
    /// The time for the remaining tokens.
    pub decode_ms: f64,
}

/// The whole result of a request.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub struct Completion {
    /// The generated text, without special tokens and without a stop string.
    pub text: String,
    /// The reasoning before the answer to a conversation.
    #[serde(skip)]
    pub reasoning: String,
    /// The calls in the answer to a conversation.
    #[serde(skip)]
    pub tool_calls: Vec<ToolCall>,
    /// The generated tokens, without the one that ended generation.
    pub token_ids: Vec<u32>,
    /// One entry for each of `token_ids`, if the request asked for them.
    pub logprobs: Option<Vec<TokenLogprob>>,
    /// Why the completion ended.
    pub finish_reason: FinishReason,
    /// The token counts.
    pub usage: Usage,
    /// The time that the model computed for.
    pub timings: Timings,
}

/// The progress of a completion by one token.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub struct CompletionChunk {
    /// The text that has become final. It is empty while a UTF-8 sequence or a possible stop string is incomplete.
    pub text: String,
    /// The reasoning that has become final.
    #[serde(skip)]
    pub reasoning: String,
    /// The new token. The last chunk has none if the model ended its turn.
    pub token_id: Option<u32>,
    /// The new token's probability, if the request asked for it.
    pub logprob: Option<TokenLogprob>,
    /// The whole result, in the last chunk.
    pub completion: Option<Completion>,
}
