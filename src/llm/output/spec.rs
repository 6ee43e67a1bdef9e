//! The description of a constraint, which passes from the tokenizer's wasm module to that of constrained decoding.

use super::format::CallFormat;

/// A function whose calls are constrained.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct FunctionSpec {
    pub name: String,
    /// The JSON Schema of the arguments, as JSON text.
    pub schema: String,
    /// The parameters that a format with unescaped strings writes as such. The others are written as JSON.
    pub text_parameters: Vec<String>,
}

/// What a completion must consist of: optional reasoning, followed by a JSON value or by tool calls.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct ConstraintSpec {
    /// The JSON Schema of an answer, as JSON text. Without one, the completion must call a function.
    pub(crate) json_schema: Option<String>,
    pub(crate) functions: Vec<FunctionSpec>,
    pub(crate) call_format: CallFormat,
    pub(crate) allows_multiple_calls: bool,
    /// The special tokens whose spelling is part of the generated text.
    pub(crate) visible_tokens: Vec<u32>,
    /// The token that starts reasoning if it is the first of the completion.
    pub(crate) reasoning_open_token: Option<u32>,
    /// Whether the prompt has started the reasoning.
    pub(crate) starts_in_reasoning: bool,
    pub(crate) reasoning_close_marker: String,
}

impl ConstraintSpec {
    /// Describes a completion that is one JSON value, which is valid for the JSON Schema in the JSON text `schema`.
    pub fn from_json_schema(schema: impl Into<String>) -> Self {
        Self { json_schema: Some(schema.into()), ..Self::default() }
    }
}
