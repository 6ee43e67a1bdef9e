//! Checkpoint formats. Each has a parser from byte ranges to a table of tensors, and some have a header writer.
//!
//! [`HeaderReader`] detects the format from the content, and requests the bytes that it needs.

mod element;
mod entry;
mod flat_table;
pub mod gguf;
mod header;
mod index;
mod input;
mod metadata;
mod names;
mod negation;
pub mod npy;
mod npz;
mod reader;
pub mod safetensors;
#[cfg(test)]
mod tests;
mod torch;
mod value;
mod value_type;
mod zip;
mod zip_member;

pub use element::ElementType;
pub use entry::{Entry, StorageRange, TensorSpec};
pub use flat_table::FlatTable;
pub use header::{Format, Header, ShardIndex};
pub use index::is_utf16_text;
pub use metadata::{GgufMetadata, GgufPair, Metadata, Split};
pub use negation::Negation;
pub use reader::HeaderReader;
pub use value::Value;
pub use value_type::{ValueKind, ValueType};
pub use zip_member::ZipMember;
