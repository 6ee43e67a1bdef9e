//! The `runtime` module: ONNX documents, compiled models, language models, and the devices that run them.

mod backend;
mod document;
mod gpu;
mod host;
mod language_model;
mod model;
mod operation;
pub mod threads;
