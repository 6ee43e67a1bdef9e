//! Language models: tokenizers, chat templates and text generation.

#[cfg(feature = "llm")]
mod arch;
#[cfg(feature = "tokenizer")]
mod chat_template;
#[cfg(feature = "tokenizer")]
mod config_files;
#[cfg(feature = "constraint")]
mod constraint;
#[cfg(feature = "llm")]
mod decoder;
#[cfg(feature = "llm")]
mod encoder;
#[cfg(feature = "llm")]
mod encoder_planner;
mod encoder_text;
#[cfg(feature = "llm")]
mod generation;
#[cfg(feature = "llm")]
mod imported;
#[cfg(feature = "llm")]
mod logprobs;
#[cfg(feature = "llm")]
mod memory;
mod metadata_entry;
#[cfg(feature = "llm")]
mod model;
#[cfg(feature = "llm")]
mod model_file;
#[cfg(feature = "llm")]
mod network;
mod output;
#[cfg(feature = "llm")]
mod planner;
#[cfg(feature = "llm")]
mod request;
#[cfg(feature = "llm")]
mod row_table;
#[cfg(feature = "llm")]
mod sampler;
#[cfg(feature = "llm")]
mod speculation;
#[cfg(feature = "llm")]
mod state_slots;
#[cfg(feature = "llm")]
mod text_stream;
mod token_pieces;
#[cfg(feature = "tokenizer")]
mod tokenizer;

#[cfg(feature = "tokenizer")]
pub use chat_template::{ChatMessage, ChatOptions};
#[cfg(feature = "tokenizer")]
pub use config_files::ConfigFiles;
#[cfg(feature = "constraint")]
pub use constraint::{Constraint, ConstraintVocabulary};
pub use encoder_text::EncoderText;
pub use metadata_entry::MetadataEntry;
#[cfg(any(feature = "tokenizer", feature = "constraint"))]
pub use output::ConstraintSpec;
pub use output::ToolCall;
#[cfg(feature = "tokenizer")]
pub use output::{OutputOptions, OutputParser, OutputPlan, ParsedOutput, ToolChoice};
pub use token_pieces::{TokenFlags, TokenPieces};
#[cfg(feature = "tokenizer")]
pub use tokenizer::{EncodeOptions, Tokenizer, TokenizerFiles};
#[cfg(feature = "llm")]
pub use {
    generation::Generation,
    model::LanguageModel,
    model_file::{MAX_METADATA_ARRAY_LENGTH, ModelFile, TensorEntry},
    planner::{LanguageModelInfo, LoadOptions, ModelTask},
    request::{Completion, CompletionChunk, FinishReason, GenerateOptions, Timings, TokenLogprob, Usage},
};
