//! safetensors: a length, a JSON header, and the contiguous tensors.
//!
//! The `safetensors` crate is not used because it loses the order of tensors, and on wasm32 their 64-bit offsets.

use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};

use super::element::{ElementType, MAX_SAFE_INTEGER};
use super::entry::{Entry, TensorSpec, check_disjoint};
use super::header::{Format, Header};
use super::input::{HeaderInput, ParseResult, decode_uint};
use super::metadata::Metadata;
use super::names::{check_unique, describe_tensor, sanitize_text};
use super::value::{OrderedPairs, Value};
use crate::tensor::DType;
use crate::{Result, ensure, error};

const METADATA_KEY: &str = "__metadata__";
/// The reference implementation rejects a longer header.
const MAX_WRITTEN_HEADER_BYTES: usize = 100_000_000;

const DTYPES: &[(&str, DType)] = &[
    ("BF16", DType::BF16),
    ("F32", DType::F32),
    ("F16", DType::F16),
    ("F64", DType::F64),
    ("BOOL", DType::Bool),
    ("U8", DType::U8),
    ("U16", DType::U16),
    ("U32", DType::U32),
    ("U64", DType::U64),
    ("I8", DType::I8),
    ("I16", DType::I16),
    ("I32", DType::I32),
    ("I64", DType::I64),
    ("C64", DType::C64),
    ("F8_E4M3", DType::F8E4M3Fn),
    ("F8_E5M2", DType::F8E5M2),
    ("F8_E8M0", DType::F8E8M0Fnu),
    ("F8_E4M3FNUZ", DType::F8E4M3FnUz),
    ("F8_E5M2FNUZ", DType::F8E5M2FnUz),
    ("F6_E2M3", DType::F6E2M3Fn),
    ("F6_E3M2", DType::F6E3M2Fn),
    ("F4", DType::F4E2M1Fn),
];

#[derive(serde::Deserialize)]
struct TensorInfo<'a> {
    #[serde(borrow)]
    dtype: std::borrow::Cow<'a, str>,
    shape: Vec<u64>,
    data_offsets: (u64, u64),
}

#[derive(Default)]
struct HeaderJson<'a> {
    metadata: Vec<(String, String)>,
    tensors: Vec<(String, TensorInfo<'a>)>,
}

impl<'de> Visitor<'de> for HeaderJson<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            if key == METADATA_KEY {
                self.metadata
                    .extend(map.next_value::<Option<OrderedPairs<String>>>()?.into_iter().flat_map(|pairs| pairs.0));
            } else {
                self.tensors.push((key, map.next_value()?));
            }
        }
        Ok(self)
    }
}

fn create_entry(
    name: String,
    TensorInfo { dtype, shape, data_offsets }: TensorInfo,
    data_offset: u64,
) -> Result<Entry> {
    let mapping = DTYPES.iter().find(|(code, _)| *code == dtype);
    let (_, dtype) = mapping
        .ok_or_else(|| error!(Unsupported, "{} has unknown dtype {}", describe_tensor(&name), sanitize_text(&dtype)))?;
    let (start, end) = data_offsets;
    let entry = Entry::new_contiguous(name, ElementType::Dense(*dtype), shape, data_offset.saturating_add(start))?;
    ensure!(
        end <= MAX_SAFE_INTEGER && end.checked_sub(start) == Some(entry.bytes),
        CorruptFile,
        "{} is {dtype} {:?}, which takes {} bytes, but its data_offsets are [{start}, {end}]",
        describe_tensor(&entry.name),
        entry.shape,
        entry.bytes
    );
    Ok(entry)
}

pub(super) fn parse_header(input: &HeaderInput) -> ParseResult<Header> {
    let length = decode_uint(input.read_bytes(0, 8, "the header")?);
    let text = input.read_bytes(8, length, "the header")?;
    input.check_header_bytes(8 + length)?;
    let text = str::from_utf8(text).map_err(|_| error!(CorruptFile, "the safetensors header is not UTF-8"))?;
    let mut json = serde_json::Deserializer::from_str(text);
    let header_json =
        json.deserialize_map(HeaderJson::default()).and_then(|header_json| json.end().map(|()| header_json));
    let header_json = header_json.map_err(|cause| error!(CorruptFile, "the safetensors header is corrupt: {cause}"))?;
    input.check_tensor_count(header_json.tensors.len() as u64)?;

    let data_offset = 8 + length;
    let mut entries = Vec::with_capacity(header_json.tensors.len());
    for (name, info) in header_json.tensors {
        entries.push(create_entry(name, info, data_offset)?);
    }
    let metadata = header_json.metadata.into_iter().map(|(key, value)| (key, Value::Text(value))).collect();
    let header = Header::new(Format::Safetensors, entries, Metadata::Plain(metadata))?;
    check_full_coverage(&header.entries, data_offset, input)?;
    Ok(header)
}

/// The format forbids bytes outside of tensors, which prevents polyglot files.
fn check_full_coverage(entries: &[Entry], data_offset: u64, input: &HeaderInput) -> Result<()> {
    let (_, covered_bytes) = check_disjoint(entries)?;
    let end = entries.iter().map(|entry| entry.storage.offset + entry.bytes).max().unwrap_or(data_offset);
    input.check_end(end, "the tensor data")?;
    let unused_bytes = input.file.known_size().unwrap_or(end).saturating_sub(data_offset + covered_bytes);
    ensure!(unused_bytes == 0, CorruptFile, "the file is corrupt: {unused_bytes} bytes belong to no tensor");
    Ok(())
}

/// Returns the bytes that precede the data. The caller appends each of `tensors`, contiguous and in row-major order.
pub fn encode_header(tensors: &[TensorSpec], metadata: &[(String, String)]) -> Result<Vec<u8>> {
    check_unique("tensor name", tensors.iter().map(|tensor| &*tensor.name))?;
    check_unique("metadata key", metadata.iter().map(|(key, _)| &**key))?;
    let to_json_string = |text: &str| serde_json::to_string(text).unwrap_or_default();
    let mut members = Vec::new();
    if !metadata.is_empty() {
        let pairs: Vec<_> =
            metadata.iter().map(|(key, value)| format!("{}:{}", to_json_string(key), to_json_string(value))).collect();
        members.push(format!("\"{METADATA_KEY}\":{{{}}}", pairs.join(",")));
    }
    let mut start = 0;
    for tensor in tensors {
        let TensorSpec { name, shape, .. } = tensor;
        ensure!(name != METADATA_KEY, InvalidArgument, "the tensor name {METADATA_KEY} is reserved. Rename the tensor");
        let dtype = tensor.get_dense_dtype("safetensors")?;
        let mapping = DTYPES.iter().find(|(_, candidate)| *candidate == dtype);
        let (code, _) =
            mapping.ok_or_else(|| error!(Unsupported, "safetensors has no {dtype}. Cast {}", describe_tensor(name)))?;
        let end = start
            + ElementType::Dense(dtype)
                .compute_byte_length(shape)
                .map_err(|error| error.with_context(describe_tensor(name)))?;
        ensure!(end <= MAX_SAFE_INTEGER, InvalidArgument, "the tensors take more than 2^53 bytes");
        let shape = shape.iter().map(u64::to_string).collect::<Vec<_>>().join(",");
        members.push(format!(
            r#"{}:{{"dtype":"{code}","shape":[{shape}],"data_offsets":[{start},{end}]}}"#,
            to_json_string(name)
        ));
        start = end;
    }
    let json = format!("{{{}}}", members.join(","));
    let length = json.len().next_multiple_of(8);
    ensure!(
        length <= MAX_WRITTEN_HEADER_BYTES,
        LimitExceeded,
        "the header takes {length} bytes; safetensors allows at most {MAX_WRITTEN_HEADER_BYTES}"
    );
    let mut header = [&(length as u64).to_le_bytes(), json.as_bytes()].concat();
    header.resize(8 + length, b' ');
    Ok(header)
}
