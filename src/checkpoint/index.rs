//! The JSON index of a sharded safetensors or torch checkpoint.

use std::collections::HashMap;

use super::header::{Header, ShardIndex};
use super::input::{HeaderInput, ParseResult};
use super::metadata::Metadata;
use super::names::check_unique;
use super::value::{OrderedPairs, Value};
use crate::error;
use crate::source::Limits;

#[derive(serde::Deserialize)]
struct IndexJson {
    metadata: Option<OrderedPairs<Value>>,
    weight_map: OrderedPairs<String>,
}

fn strip_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(text)
}

/// A safetensors file may also start with `{`, but its length field contains zero bytes.
pub(super) fn is_json_object(prefix: &[u8]) -> bool {
    strip_bom(prefix).trim_ascii_start().starts_with(b"{") && !prefix.iter().take(8).any(|&byte| byte == 0)
}

/// Whether a file is UTF-16 text, as Windows PowerShell saves an index. The host must transcode it to UTF-8.
pub fn is_utf16_text(prefix: &[u8]) -> bool {
    matches!(prefix, [0xFF, 0xFE, 1..=127, 0, 1..=127, 0, ..] | [0xFE, 0xFF, 0, 1..=127, 0, 1..=127, ..])
}

pub(super) fn parse_header(input: &HeaderInput) -> ParseResult<Header> {
    let available = input.prefix().len() as u64;
    match input.file.known_size() {
        Some(size) if size <= available => input.check_header_bytes(size)?,
        Some(size) => return Err(input.request_prefix(size, size, "the index")),
        None => return Err(input.request_prefix(available + 1, 8 * available, "the index")),
    }
    let json: IndexJson = serde_json::from_slice(strip_bom(input.prefix()))
        .map_err(|cause| error!(CorruptFile, "the file is not a valid shard index: {cause}"))?;
    let weight_map = json.weight_map.0;
    input.check_tensor_count(weight_map.len() as u64)?;
    check_unique("tensor name", weight_map.iter().map(|(name, _)| &**name))?;

    let mut index = ShardIndex::default();
    let mut file_indices = HashMap::with_hasher(foldhash::fast::RandomState::default());
    for (tensor_name, file_name) in weight_map {
        let file_index = *file_indices.entry(file_name).or_insert_with_key(|file_name| {
            index.files.push(file_name.clone());
            index.files.len() - 1
        });
        index.tensors.push((tensor_name, file_index));
    }
    Limits::check(index.files.len() as u64, "shards", input.limits.files, "files")?;
    let metadata = Metadata::Plain(json.metadata.map_or(Vec::new(), |pairs| pairs.0));
    Ok(Header { format: None, entries: Vec::new(), metadata, index: Some(index), foreign_names: Vec::new() })
}
