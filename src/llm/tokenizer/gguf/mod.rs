//! Reads a tokenizer from GGUF metadata.

mod load;
mod pre_tokenizers;
mod values;

pub(super) use pre_tokenizers::QWEN2 as QWEN2_PATTERN;
