//! Tokenizers from GGUF metadata and from Hugging Face's `tokenizer.json`.
//!
//! Both formats load into one pipeline: added tokens, normalizers, pre-tokenizers, and a model that encodes each word.

mod added_tokens;
mod bpe;
mod byte_level;
mod charsmap;
mod chat;
mod decoder;
mod encoder_input;
mod gguf;
mod json;
mod model;
mod normalizer;
mod pipeline;
mod pre_tokenizer;
mod regex;
mod string_table;
#[cfg(test)]
mod tests;
mod unicode_form;
mod unigram;
mod vocabulary;
mod wordpiece;

pub use json::TokenizerFiles;
pub use pipeline::{EncodeOptions, Tokenizer};
