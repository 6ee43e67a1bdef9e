//! Parses the central directory of a zip or zip64 archive.

use super::entry::StorageRange;
use super::input::{HeaderInput, Interrupt, ParseResult, decode_uint};
use super::names::sanitize_text;
use super::zip_member::{ZipMember, create_zip_error};
use crate::source::{ByteRange, ReadRequest};
use crate::{Result, ensure, error};

/// Covers the end-of-central-directory record with the longest comment, and usually the directory too.
const TAIL_BYTES: u64 = 128 << 10;
const LOCAL_HEADER_BYTES: u64 = 30;
/// The offset in a local header of the lengths of its name and its extra field.
const LOCAL_LENGTHS_OFFSET: u64 = 26;
const MAX_DEFLATE_RATIO: u64 = 1032;

/// An entry of the central directory.
#[derive(Clone, Debug)]
pub(super) struct ZipRecord {
    pub name: String,
    pub is_deflated: bool,
    crc: u32,
    compressed_size: u64,
    pub size: u64,
    /// The file offset of the local header.
    offset: u64,
    /// An upper bound on the file offset at which the data ends.
    max_end: u64,
}

impl ZipRecord {
    /// Returns the file offset of the member's range, and the member.
    fn to_member(&self) -> (u64, ZipMember) {
        // If the range starts at a multiple of 8, data that is aligned in the file is also aligned in memory.
        let range_offset = (self.offset + LOCAL_LENGTHS_OFFSET) & !7;
        let lengths_offset = (self.offset + LOCAL_LENGTHS_OFFSET - range_offset) as u8;
        let deflated_crc = self.is_deflated.then_some(self.crc);
        (
            range_offset,
            ZipMember { lengths_offset, compressed_size: self.compressed_size, size: self.size, deflated_crc },
        )
    }

    /// Returns a range that includes the end of the local header, so that locating the data costs no separate request.
    pub fn to_storage_range(&self, is_big_endian: bool) -> StorageRange {
        let (offset, member) = self.to_member();
        let zip_member = Some(Box::new(member));
        StorageRange { offset, length: self.max_end - offset, is_big_endian, zip_member, ..StorageRange::default() }
    }

    /// Returns a range that covers the local header and the first `data_length` bytes of data.
    pub fn get_prefix_range(&self, data_length: u64) -> ByteRange {
        let max_overhead = self.max_end - self.offset - self.compressed_size;
        ByteRange { offset: self.offset, length: max_overhead + data_length.min(self.compressed_size) }
    }

    /// Returns the file offset of the data, and its first `data_length` bytes.
    pub fn read_prefix<'a>(&self, input: &'a HeaderInput, data_length: u64) -> ParseResult<(u64, &'a [u8])> {
        let ByteRange { offset, length } = self.get_prefix_range(data_length);
        let bytes = input.read_bytes(offset, length, "an archive member")?;
        if !bytes.starts_with(b"PK\x03\x04") {
            return Err(create_zip_error(&format!("{} is not at byte {offset}", sanitize_text(&self.name))).into());
        }
        let (range_offset, member) = self.to_member();
        let range_prefix = &bytes[(range_offset - offset) as usize..];
        let data_offset = range_offset + member.find_data_offset(range_prefix, self.max_end - range_offset)?;
        Ok((data_offset, &bytes[(data_offset - offset) as usize..][..data_length.min(self.compressed_size) as usize]))
    }
}

fn locate_directory(input: &HeaderInput) -> ParseResult<ByteRange> {
    let size = input.file.known_size().ok_or(Interrupt::Request(ReadRequest::Size))?;
    let tail_offset = size.saturating_sub(TAIL_BYTES);
    let tail = input.read_bytes(tail_offset, size - tail_offset, "the archive")?;
    let end_index = tail.windows(22).rposition(|record| record.starts_with(b"PK\x05\x06")).ok_or_else(|| {
        error!(
            TruncatedFile,
            "the zip archive is truncated: its {size} bytes end without a directory. Download it again"
        )
    })?;
    let locator = end_index.checked_sub(20).map(|start| &tail[start..end_index]);
    let Some(locator) = locator.filter(|bytes| bytes.starts_with(b"PK\x06\x07")) else {
        let end_record = &tail[end_index..];
        return Ok(ByteRange { offset: decode_uint(&end_record[16..20]), length: decode_uint(&end_record[12..16]) });
    };
    let end_record = input.read_bytes(decode_uint(&locator[8..16]), 56, "the central directory")?;
    if !end_record.starts_with(b"PK\x06\x06") {
        return Err(create_zip_error("the zip64 end record is missing").into());
    }
    Ok(ByteRange { offset: decode_uint(&end_record[48..56]), length: decode_uint(&end_record[40..48]) })
}

/// Returns the content of the zip64 field among a record's `extra_fields`.
fn find_zip64_field(mut extra_fields: &[u8]) -> Option<&[u8]> {
    loop {
        let (field_header, remainder) = extra_fields.split_first_chunk::<4>()?;
        let (field, remainder) = remainder.split_at_checked(decode_uint(&field_header[2..]) as usize)?;
        if field_header[..2] == [1, 0] {
            return Some(field);
        }
        extra_fields = remainder;
    }
}

/// Parses and removes the first record of `directory`.
fn parse_record(directory: &mut &[u8]) -> Result<ZipRecord> {
    let invalid_record = || create_zip_error("a central directory record is invalid");
    let fixed =
        directory.split_off(..46).filter(|fixed| fixed.starts_with(b"PK\x01\x02")).ok_or_else(invalid_record)?;
    let get_uint = |offset: usize, width: usize| decode_uint(&fixed[offset..offset + width]);
    let mut take_field =
        |length_offset| directory.split_off(..get_uint(length_offset, 2) as usize).ok_or_else(invalid_record);
    let name = String::from_utf8_lossy(take_field(28)?).into_owned();
    let extra_fields = take_field(30)?;
    let _comment = take_field(32)?;

    let mut zip64_field = find_zip64_field(extra_fields).unwrap_or_default();
    let mut take_size = |offset| match get_uint(offset, 4) {
        0xFFFF_FFFF => zip64_field.split_off(..8).map(decode_uint).ok_or_else(invalid_record),
        size => Ok(size),
    };
    let size = take_size(24)?;
    let compressed_size = take_size(20)?;
    let offset = take_size(42)?;
    let method = get_uint(10, 2);
    ensure!(get_uint(8, 2) & 1 == 0, Unsupported, "encrypted zip archives are not supported");
    ensure!(
        matches!(method, 0 | 8),
        Unsupported,
        "expected zip compression method 0 (stored) or 8 (deflate), got {method}. Save the file again"
    );
    let is_deflated = method == 8;
    if if is_deflated { size / MAX_DEFLATE_RATIO > compressed_size } else { size != compressed_size } {
        let name = sanitize_text(&name);
        return Err(create_zip_error(&format!("{name} declares {size} bytes, but occupies {compressed_size}")));
    }
    Ok(ZipRecord { name, is_deflated, crc: get_uint(16, 4) as u32, compressed_size, size, offset, max_end: 0 })
}

/// Returns the archive's files, in the order of the central directory.
pub(super) fn parse_directory(input: &HeaderInput) -> ParseResult<Vec<ZipRecord>> {
    let range = locate_directory(input)?;
    let mut directory = input.read_bytes(range.offset, range.length, "the central directory")?;
    let mut records = Vec::new();
    while !directory.is_empty() {
        records.push(parse_record(&mut directory)?);
    }

    let mut descending: Vec<&mut ZipRecord> = records.iter_mut().collect();
    descending.sort_unstable_by_key(|record| std::cmp::Reverse(record.offset));
    let mut next_offset = range.offset;
    for record in descending {
        let min_end = record.offset.saturating_add(record.compressed_size).saturating_add(LOCAL_HEADER_BYTES);
        if min_end > next_offset {
            return Err(create_zip_error(&format!("{} overlaps the next member", sanitize_text(&record.name))).into());
        }
        record.max_end = next_offset.min(min_end + 2 * u64::from(u16::MAX));
        next_offset = record.offset;
    }
    // macOS adds a resource fork for each file to the archives that it creates.
    records.retain(|record| !record.name.starts_with("__MACOSX/") && !record.name.ends_with('/'));
    Ok(records)
}
