//! The key-value metadata of a file.

use std::ops::Range;

use super::value::Value;
use super::value_type::ValueType;

/// A file's metadata, in file order.
#[derive(Clone, Debug, PartialEq)]
pub enum Metadata {
    /// Decoded values.
    Plain(Vec<(String, Value)>),
    /// Values that are decoded on demand.
    Gguf(GgufMetadata),
}

/// GGUF metadata that has been validated and indexed, but not decoded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GgufMetadata {
    /// The file up to the end of its last pair.
    pub bytes: Vec<u8>,
    /// Whether values need `gguf::convert_to_little_endian`.
    pub is_big_endian: bool,
    /// The key-value pairs, in file order.
    pub pairs: Vec<GgufPair>,
    /// The file's position in a split model, if it is part of one.
    pub split: Option<Split>,
}

/// A GGUF metadata key, and the location of its value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GgufPair {
    /// The key.
    pub key: String,
    /// The value's type.
    pub value_type: ValueType,
    /// The number of items, if the value is an array.
    pub length: Option<u64>,
    /// The range of [`GgufMetadata::bytes`] that holds the value, preceded by its type.
    pub range: Range<usize>,
}

/// The `split.*` keys of one part of a split GGUF model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
pub struct Split {
    /// The zero-based index of this part.
    pub number: u32,
    /// The number of parts.
    pub count: u32,
    /// The number of tensors in all parts.
    pub tensors: Option<u32>,
}
