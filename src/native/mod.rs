//! Checkpoints, ONNX models and language models in local files, for native programs.
//!
//! Only this module performs I/O. It supplies bytes to the other modules, as the npm package's TypeScript does.

#[cfg(feature = "checkpoint")]
mod checkpoint;
#[cfg(all(feature = "llm", feature = "tokenizer", feature = "cpu"))]
mod completion_stream;
#[cfg(all(test, feature = "checkpoint", feature = "llm", feature = "tokenizer", feature = "cpu"))]
mod encoder_tests;
mod file;
#[cfg(all(feature = "llm", feature = "tokenizer", feature = "cpu"))]
mod gguf_model;
#[cfg(all(feature = "llm", feature = "tokenizer", feature = "cpu"))]
mod language_model;
#[cfg(all(test, feature = "llm", feature = "tokenizer", feature = "cpu"))]
mod language_model_tests;
#[cfg(all(feature = "onnx", feature = "cpu"))]
mod model;
#[cfg(all(feature = "cpu", any(feature = "onnx", all(feature = "llm", feature = "tokenizer"))))]
mod model_files;
mod tensor;
#[cfg(all(test, feature = "checkpoint", feature = "onnx", feature = "cpu"))]
mod tests;

#[cfg(feature = "checkpoint")]
pub use checkpoint::Checkpoint;
#[cfg(all(feature = "llm", feature = "tokenizer", feature = "cpu"))]
pub use language_model::{EmbedOptions, LanguageModel, Prompt, RankedDocument, RerankOptions};
#[cfg(all(feature = "onnx", feature = "cpu"))]
pub use model::{Model, Session};
pub use tensor::{Element, Tensor};
