//! Reads a tokenizer from Hugging Face's `tokenizer.json` and the files beside it.

mod components;
mod document;
mod load;
mod vocabulary_files;

pub use load::TokenizerFiles;
