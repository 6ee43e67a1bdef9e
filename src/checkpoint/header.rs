//! The parsed header of a file of any format.

use super::entry::Entry;
use super::metadata::Metadata;
use super::names::check_unique;
use crate::Result;

/// The format of a checkpoint file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum Format {
    Safetensors,
    Gguf,
    Torch,
    Npy,
    Npz,
}

/// Maps each tensor of a sharded checkpoint to its file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ShardIndex {
    /// The file names of the shards, as the index spells them.
    pub files: Vec<String>,
    /// Each tensor's name and the index of its shard in `files`, in the order of the index file.
    pub tensors: Vec<(String, usize)>,
}

/// The tensor table and the metadata of one file.
#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    /// The format, or `None` for a shard index.
    pub format: Option<Format>,
    /// The tensors, in file order.
    pub entries: Vec<Entry>,
    /// The key-value metadata.
    pub metadata: Metadata,
    /// The content of a shard index.
    pub index: Option<ShardIndex>,
    /// The classes and functions that a torch pickle references, except those of tensors and plain containers.
    pub foreign_names: Vec<String>,
}

impl Header {
    pub(super) fn new(format: Format, entries: Vec<Entry>, metadata: Metadata) -> Result<Self> {
        check_unique("tensor name", entries.iter().map(|entry| &*entry.name))?;
        Ok(Self { format: Some(format), entries, metadata, index: None, foreign_names: Vec::new() })
    }
}
