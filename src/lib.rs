//! Loads checkpoints and media as tensors, and runs ONNX models and language models.
//!
//! Start at [`native`], which reads local checkpoints and runs models; `docs/rust.md` and `examples/native.rs`
//! show it in use.
//!
//! Each other area is a Cargo feature, and does no I/O: a parser requests byte ranges and the caller supplies
//! them, so the same code serves files, HTTP and the wasm modules of the npm package.

#[cfg(feature = "checkpoint")]
pub mod checkpoint;
#[cfg(feature = "cpu")]
pub mod cpu;
mod error;
#[cfg(feature = "gpu")]
pub mod gpu;
#[cfg(feature = "graph")]
pub mod graph;
#[cfg(any(feature = "tokenizer", feature = "llm", feature = "constraint"))]
pub mod llm;
#[cfg(feature = "media")]
pub mod media;
#[cfg(all(not(target_arch = "wasm32"), any(feature = "checkpoint", all(feature = "onnx", feature = "cpu"))))]
pub mod native;
#[cfg(feature = "onnx")]
pub mod onnx;
#[cfg(feature = "graph")]
pub mod runtime;
#[cfg(feature = "graph")]
mod sorting;
#[cfg(feature = "source")]
pub mod source;
pub mod tensor;

#[cfg(feature = "bindings")]
mod bindings;

pub use error::{Error, ErrorCode, Result, Status};

#[cfg(all(doctest, feature = "checkpoint", feature = "onnx", feature = "cpu", feature = "llm", feature = "tokenizer"))]
#[doc = include_str!("../docs/rust.md")]
mod manual {}
