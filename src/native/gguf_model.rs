//! Reads the headers of a local GGUF model, which may be split into parts.

use std::path::Path;

use super::file::LocalFile;
use super::model_files::ModelFiles;
use crate::checkpoint::gguf::{DecodedValue, decode_value, list_part_names};
use crate::checkpoint::{Entry, Format, GgufMetadata, GgufPair, HeaderReader, Metadata, Value};
use crate::llm::{MAX_METADATA_ARRAY_LENGTH, MetadataEntry, ModelFile, TensorEntry};
use crate::source::Limits;
use crate::{Result, bail, ensure};

/// A model whose weights have not been read.
pub struct GgufModel {
    /// The metadata of the first part.
    pub metadata: GgufMetadata,
    pub file: ModelFile,
    pub files: ModelFiles,
}

struct Part {
    file: LocalFile,
    metadata: GgufMetadata,
    entries: Vec<Entry>,
}

fn read_part(path: &Path) -> Result<Part> {
    let mut file = LocalFile::open(path)?;
    let header = file.parse(HeaderReader::new(Some(Format::Gguf), Limits::default(), None))?;
    let Metadata::Gguf(metadata) = header.metadata else { bail!(WrongFormat, "expected a GGUF file") };
    ensure!(!metadata.is_big_endian, Unsupported, "a big-endian GGUF model cannot be run");
    Ok(Part { file, metadata, entries: header.entries })
}

fn convert_number(value: &Value) -> Option<f64> {
    match *value {
        Value::Bool(flag) => Some(u8::from(flag).into()),
        Value::Int(integer) => Some(integer as f64),
        Value::Float(number) => Some(number),
        _ => None,
    }
}

fn convert_pair(metadata: &GgufMetadata, pair: &GgufPair) -> Result<MetadataEntry> {
    let mut entry = MetadataEntry { key: pair.key.clone(), ..MetadataEntry::default() };
    match decode_value(&metadata.bytes[pair.range.clone()])? {
        DecodedValue::Strings(..) => {}
        DecodedValue::Numbers(numbers) => entry.numbers = numbers,
        DecodedValue::Other(Value::Text(text)) => entry.text = Some(text),
        DecodedValue::Other(Value::List(items)) => entry.numbers.extend(items.iter().map_while(convert_number)),
        DecodedValue::Other(value) => entry.numbers.extend(convert_number(&value)),
    }
    Ok(entry)
}

impl GgufModel {
    /// `path` is the model's file, or any of its parts.
    pub fn open(path: &Path) -> Result<Self> {
        let opened = read_part(path)?;
        let parts = match opened.metadata.split.filter(|split| split.count > 1) {
            None => vec![(String::new(), opened)],
            Some(split) => {
                let file_name = path.file_name().unwrap_or_default().to_string_lossy();
                let names = list_part_names(&file_name, split.number, split.count, Limits::default().files)?;
                let read_sibling = |(name, number): (String, u32)| {
                    let part = read_part(&path.with_file_name(&name)).map_err(|error| error.with_context(&name))?;
                    let is_expected =
                        part.metadata.split.is_some_and(|other| (other.number, other.count) == (number, split.count));
                    ensure!(is_expected, CorruptFile, "{name} is not part {} of {}", number + 1, split.count);
                    Ok((name, part))
                };
                names.into_iter().zip(0..).map(read_sibling).collect::<Result<_>>()?
            }
        };
        let mut file = ModelFile::default();
        let mut open_files = Vec::new();
        let mut first_metadata = None;
        for ((location, part), index) in parts.into_iter().zip(0..) {
            file.tensors.extend(part.entries.into_iter().map(|Entry { name, dtype, shape, storage, .. }| {
                TensorEntry {
                    name,
                    dtype: dtype.name().into(),
                    shape,
                    file: index,
                    offset: storage.offset,
                    length: storage.length,
                }
            }));
            file.locations.push(location.clone());
            open_files.push((location, part.file));
            first_metadata.get_or_insert(part.metadata);
        }
        let metadata = first_metadata.expect("a model has at least one part");
        let short_pairs =
            metadata.pairs.iter().filter(|pair| pair.length.unwrap_or(0) <= MAX_METADATA_ARRAY_LENGTH as u64);
        file.metadata = short_pairs.map(|pair| convert_pair(&metadata, pair)).collect::<Result<_>>()?;
        Ok(GgufModel { metadata, file, files: ModelFiles::new(path, open_files) })
    }
}
