//! NumPy's .npz: a zip archive of .npy files, which are stored or deflated.

use std::borrow::Cow;

use super::entry::Entry;
use super::header::{Format, Header};
use super::input::{HeaderInput, ParseResult};
use super::metadata::Metadata;
use super::names::sanitize_text;
use super::npy;
use super::zip::ZipRecord;
use crate::source::Limits;
use crate::{Error, Result, ensure};

/// Covers the header of any numeric array of up to 64 dimensions, whether or not it is deflated.
const MEMBER_PREFIX_BYTES: u64 = 2048;

pub(super) fn is_array(record: &ZipRecord) -> bool {
    record.name.ends_with(".npy")
}

/// Extracts up to `length` bytes of a member from `data`, a prefix of its bytes in the archive.
fn extract_prefix<'a>(record: &ZipRecord, data: &'a [u8], length: u64) -> Cow<'a, [u8]> {
    if !record.is_deflated {
        return data.into();
    }
    // Both the input and the output are truncated, so an error with partial output is the usual result.
    miniz_oxide::inflate::decompress_to_vec_with_limit(data, length as usize)
        .unwrap_or_else(|error| error.output)
        .into()
}

fn parse_member(record: &ZipRecord, data_offset: u64, prefix: &[u8], limits: &Limits) -> Result<Entry> {
    let mut entry = npy::parse_entry(record.name[..record.name.len() - ".npy".len()].into(), prefix)?;
    let min_size = entry.storage.offset + entry.bytes;
    let size = record.size;
    ensure!(min_size <= size, CorruptFile, "the member is truncated: expected at least {min_size} bytes, got {size}");
    if record.is_deflated {
        Limits::check(size, "inflated bytes", limits.file_bytes, "fileBytes")?;
        let header_length = entry.storage.offset;
        ensure!(
            header_length.is_multiple_of(16),
            Unsupported,
            "expected a header that is padded to a multiple of 16 bytes, got {header_length}. Save it again with NumPy"
        );
        entry.byte_offset = header_length;
        entry.storage = record.to_storage_range(entry.storage.is_big_endian);
    } else {
        entry.storage.offset += data_offset;
    }
    Ok(entry)
}

pub(super) fn parse_header(input: &HeaderInput, records: &[ZipRecord]) -> ParseResult<Header> {
    let arrays: Vec<&ZipRecord> = records.iter().filter(|record| is_array(record)).collect();
    input.check_tensor_count(arrays.len() as u64)?;
    input.require_ranges(
        arrays.iter().map(|record| record.get_prefix_range(MEMBER_PREFIX_BYTES)),
        "an archive member",
    )?;
    let mut entries = Vec::new();
    for record in arrays {
        let (data_offset, data) = record.read_prefix(input, MEMBER_PREFIX_BYTES)?;
        let mut prefix = extract_prefix(record, data, MEMBER_PREFIX_BYTES);
        let add_context = |error: Error| error.with_context(sanitize_text(&record.name));
        let (_, header_end) = npy::parse_dict_range(&prefix).map_err(add_context)?;
        if header_end > prefix.len() as u64 {
            input.check_header_bytes(header_end)?;
            prefix = extract_prefix(record, record.read_prefix(input, header_end + MEMBER_PREFIX_BYTES)?.1, header_end);
        }
        entries.push(parse_member(record, data_offset, &prefix, &input.limits).map_err(add_context)?);
    }
    Ok(Header::new(Format::Npz, entries, Metadata::Plain(Vec::new()))?)
}
