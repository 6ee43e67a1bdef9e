//! The header parser. No field holds the header's length, so it parses until the input ends and resumes there.

use super::cursor::{Cursor, CursorError, CursorResult};
use super::decode::{DecodedValue, convert_to_little_endian, decode_value};
use super::format::{ALIGNMENT_KEY, DEFAULT_ALIGNMENT, MAX_RANK, list_tensor_types, parse_alignment};
use crate::checkpoint::element::MAX_SAFE_INTEGER;
use crate::checkpoint::entry::{Entry, check_disjoint};
use crate::checkpoint::header::{Format, Header};
use crate::checkpoint::input::{HeaderInput, ParseResult};
use crate::checkpoint::metadata::{GgufMetadata, GgufPair, Metadata, Split};
use crate::checkpoint::names::{check_unique, describe_tensor};
use crate::checkpoint::value::Value;
use crate::checkpoint::value_type::{ValueKind, ValueType};
use crate::source::Limits;
use crate::{Result, ensure, error};

const PREAMBLE_BYTES: u64 = 24;
const MIN_PAIR_BYTES: u64 = 8 + 4 + 1;
const MIN_TENSOR_INFO_BYTES: u64 = 8 + 4 + 4 + 8;

#[derive(Default)]
pub struct GgufParser {
    /// The offset after the last field that was parsed completely.
    position: usize,
    is_big_endian: bool,
    remaining_pairs: u64,
    remaining_tensors: u64,
    /// The kind and the number of the values that remain in the current pair, for each array level, innermost last.
    pending_values: Vec<(ValueKind, u64)>,
    pairs: Vec<GgufPair>,
    entries: Vec<Entry>,
}

impl GgufParser {
    pub(in crate::checkpoint) fn parse_header(&mut self, input: &mut HeaderInput) -> ParseResult<Header> {
        match self.parse_fields(input) {
            Ok(()) => Ok(self.build_header(input)?),
            Err(CursorError::Invalid(error)) => Err(error.into()),
            Err(CursorError::Incomplete(length)) => {
                // Requesting twice the lower bound keeps both the number of requests and the wasted bytes small.
                let min_length = length.max(self.compute_min_header_length());
                Err(input.request_prefix(min_length, min_length.saturating_mul(2), "the header"))
            }
        }
    }

    fn compute_min_header_length(&self) -> u64 {
        let values = self.pending_values.iter().map(|&(kind, count)| (count, kind.min_bytes()));
        let fields =
            values.chain([(self.remaining_pairs, MIN_PAIR_BYTES), (self.remaining_tensors, MIN_TENSOR_INFO_BYTES)]);
        fields.fold(self.position as u64, |sum, (count, bytes)| sum.saturating_add(count.saturating_mul(bytes)))
    }

    fn parse_fields(&mut self, input: &HeaderInput) -> CursorResult<()> {
        let mut cursor = Cursor { bytes: input.prefix(), position: self.position, is_big_endian: self.is_big_endian };
        if self.position == 0 {
            self.parse_preamble(&mut cursor, input)?;
        }
        loop {
            self.position = cursor.position;
            if !self.pending_values.is_empty() {
                self.skip_values(&mut cursor, &input.limits)?;
            } else if self.remaining_pairs > 0 {
                self.start_pair(&mut cursor)?;
            } else if self.remaining_tensors > 0 {
                self.entries.push(parse_tensor_info(&mut cursor)?);
                self.remaining_tensors -= 1;
            } else {
                return Ok(());
            }
        }
    }

    fn parse_preamble(&mut self, cursor: &mut Cursor, input: &HeaderInput) -> CursorResult<()> {
        cursor.clone().read_bytes(PREAMBLE_BYTES)?;
        let _magic = cursor.read_bytes(4)?;
        let version = cursor.read_u32()?;
        self.is_big_endian = version & 0xFFFF == 0;
        cursor.is_big_endian = self.is_big_endian;
        let version = if self.is_big_endian { version.swap_bytes() } else { version };
        if !matches!(version, 2 | 3) {
            return Err(error!(Unsupported, "expected GGUF version 2 or 3, got version {version}").into());
        }
        self.remaining_tensors = cursor.read_u64()?;
        self.remaining_pairs = cursor.read_u64()?;
        input.check_end(self.compute_min_header_length(), "the header")?;
        input.check_tensor_count(self.remaining_tensors)?;
        Ok(Limits::check(self.remaining_pairs, "metadata keys", input.limits.tensors, "tensors")?)
    }

    fn start_pair(&mut self, cursor: &mut Cursor) -> CursorResult<()> {
        let key = cursor.read_name()?;
        if key.is_empty() {
            return Err(error!(CorruptFile, "the file is corrupt: the key at byte {} is empty", self.position).into());
        }
        let start = cursor.position;
        let (value_type, length) = match cursor.read_kind()? {
            ValueKind::Array => (ValueType { kind: cursor.read_kind()?, depth: 1 }, Some(cursor.read_u64()?)),
            kind => (ValueType { kind, depth: 0 }, None),
        };
        self.pending_values.push((value_type.kind, length.unwrap_or(1)));
        self.pairs.push(GgufPair { key, value_type, length, range: start..start });
        self.remaining_pairs -= 1;
        Ok(())
    }

    /// Skips the innermost pending values or, if they are arrays, enters the next one.
    fn skip_values(&mut self, cursor: &mut Cursor, limits: &Limits) -> CursorResult<()> {
        let Some((kind, remaining)) = self.pending_values.last_mut() else { return Ok(()) };
        match kind {
            ValueKind::Array if *remaining > 0 => {
                let items = (cursor.read_kind()?, cursor.read_u64()?);
                *remaining -= 1;
                self.pending_values.push(items);
                return Ok(limits.check_nesting(self.pending_values.len() as u64, "levels of arrays")?);
            }
            ValueKind::String => {
                while *remaining > 0 {
                    cursor.read_string()?;
                    *remaining -= 1;
                    self.position = cursor.position;
                }
            }
            _ => drop(cursor.read_bytes(remaining.saturating_mul(kind.min_bytes()))?),
        }
        self.pending_values.pop();
        if let Some(pair) = self.pairs.last_mut() {
            pair.range.end = cursor.position;
        }
        Ok(())
    }

    /// Returns the little-endian encoding of the value of `key`.
    fn find_value(&self, key: &str, prefix: &[u8]) -> Result<Option<Vec<u8>>> {
        let Some(pair) = self.pairs.iter().find(|pair| pair.key == key) else { return Ok(None) };
        let mut value = prefix[pair.range.clone()].to_vec();
        if self.is_big_endian {
            convert_to_little_endian(&mut value)?;
        }
        Ok(Some(value))
    }

    fn parse_split(&self, prefix: &[u8]) -> Result<Option<Split>> {
        let find_u32 = |key| match self.find_value(key, prefix)?.as_deref().map(decode_value).transpose()? {
            None => Ok(None),
            Some(DecodedValue::Other(Value::Int(number @ 0..=0xFFFF_FFFF))) => Ok(Some(number as u32)),
            Some(_) => Err(error!(CorruptFile, "{key} must be an integer from 0 to 2^32 - 1")),
        };
        let Some(count @ 2..) = find_u32("split.count")? else { return Ok(None) };
        Ok(Some(Split { number: find_u32("split.no")?.unwrap_or(0), count, tensors: find_u32("split.tensors.count")? }))
    }

    fn build_header(&mut self, input: &mut HeaderInput) -> Result<Header> {
        let header_length = self.position as u64;
        input.check_header_bytes(header_length)?;
        check_unique("metadata key", self.pairs.iter().map(|pair| &*pair.key))?;
        let alignment = self.find_value(ALIGNMENT_KEY, input.prefix())?;
        let alignment = alignment.map_or(Ok(DEFAULT_ALIGNMENT), |value| parse_alignment(&value))?;
        let data_offset = header_length.next_multiple_of(alignment);
        let mut entries = std::mem::take(&mut self.entries);
        for Entry { name, storage, .. } in &mut entries {
            let offset = storage.offset;
            ensure!(
                offset <= MAX_SAFE_INTEGER && offset.is_multiple_of(alignment),
                CorruptFile,
                "{}: expected an offset below 2^53 with an alignment of {alignment}, got {offset}",
                describe_tensor(name)
            );
            storage.offset = if storage.length == 0 { 0 } else { data_offset + offset };
            storage.is_big_endian = self.is_big_endian;
        }

        let split = self.parse_split(input.prefix())?;
        let mut bytes = input.file.take_prefix();
        bytes.truncate(self.pairs.last().map_or(0, |pair| pair.range.end));
        let pairs = std::mem::take(&mut self.pairs);
        let metadata = GgufMetadata { bytes, is_big_endian: self.is_big_endian, pairs, split };
        let header = Header::new(Format::Gguf, entries, Metadata::Gguf(metadata))?;
        let (data_end, _) = check_disjoint(&header.entries)?;
        input.check_end(data_end.max(header_length), "the tensor data")?;
        Ok(header)
    }
}

fn parse_tensor_info(cursor: &mut Cursor) -> CursorResult<Entry> {
    let name = cursor.read_name()?;
    let rank = cursor.read_u32()?;
    if rank as usize > MAX_RANK {
        let tensor = describe_tensor(&name);
        return Err(error!(CorruptFile, "{tensor} has {rank} dimensions; GGUF allows at most {MAX_RANK}").into());
    }
    let shape = (0..rank).map(|_| cursor.read_u64()).collect::<CursorResult<_>>()?;
    let type_id = cursor.read_u32()?;
    let (_, dtype) = list_tensor_types().find(|(id, _)| *id == type_id).ok_or_else(|| {
        error!(Unsupported, "{} has ggml type {type_id}, which is unknown or obsolete", describe_tensor(&name))
    })?;
    Ok(Entry::new_contiguous(name, dtype, shape, cursor.read_u64()?)?.into_column_major())
}
