//! The ONNX file format, and its translation to a [`crate::graph::Graph`].
//!
//! A [`ModelHeaderParser`] first reduces a file to its header, in which large tensors are references to byte ranges.
//! Only the header is decoded, so weights are not read until a backend requests them.

mod cache;
mod check;
mod document;
mod edit;
mod export;
mod graph_source;
mod import;
mod listing;
mod model_header;
mod names;
pub mod ops;
mod opset;
mod order;
mod tensor;
mod wire;
mod write;

pub use crate::runtime::CacheKind;
pub use cache::CacheEntry;
pub use document::{Dim, Document, ValueInfo};
pub use edit::{Edits, Entry};
pub use graph_source::{ModelSignature, OnnxGraphSource};
pub use import::{CustomCall, CustomNode, CustomOperators, ResultType, SizeExpression, SizeOperator};
pub use import::{ImportOptions, Imported, InputSpec, ValueEncoding};
pub use listing::{AttributeValue, Integer, Listing, ModelInfo, NodeInfo, TensorData, TensorInfo};
pub use model_header::ModelHeaderParser;
pub use write::{FileLayout, ModelLayout, Placement};

/// The schema's messages.
#[allow(missing_docs, clippy::all, reason = "generated")]
pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/onnx.rs"));
}
