//! The structure of a chat model's output: its reasoning, its tool calls, and what constrains them.

#[cfg(feature = "tokenizer")]
mod call_parser;
#[cfg(any(feature = "tokenizer", feature = "constraint"))]
mod format;
#[cfg(feature = "tokenizer")]
mod literal;
#[cfg(feature = "tokenizer")]
mod plan;
#[cfg(any(feature = "tokenizer", feature = "constraint"))]
mod spec;
#[cfg(feature = "tokenizer")]
mod stream_parser;
#[cfg(all(test, feature = "tokenizer"))]
mod tests;
mod tool_call;
#[cfg(feature = "tokenizer")]
mod tool_prompt;
#[cfg(feature = "tokenizer")]
mod tools;

#[cfg(any(feature = "tokenizer", feature = "constraint"))]
pub use spec::ConstraintSpec;
pub use tool_call::ToolCall;
#[cfg(feature = "constraint")]
pub(super) use {
    format::{CallFormat, is_marker},
    spec::FunctionSpec,
};
#[cfg(feature = "tokenizer")]
pub use {
    plan::{OutputOptions, OutputPlan, ToolChoice},
    stream_parser::{OutputParser, ParsedOutput},
};
