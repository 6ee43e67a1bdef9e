//! The input of a header parser: the supplied bytes, with the limits that apply to them.

use super::element::MAX_SAFE_INTEGER;
use crate::source::{ByteRange, Limits, ReadRequest, SparseFile, check_file_size};
use crate::{Error, Result, ensure, error};

/// Why a parser returned without a result.
#[derive(Debug)]
pub(super) enum Interrupt {
    Request(ReadRequest),
    Error(Error),
}

impl From<Error> for Interrupt {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

pub(super) type ParseResult<T> = Result<T, Interrupt>;

pub(super) struct HeaderInput {
    pub file: SparseFile,
    /// The size of the entire checkpoint, if `file` is only a prefix of it.
    pub checkpoint_bytes: Option<u64>,
    pub limits: Limits,
}

impl HeaderInput {
    /// The contiguous bytes at the start of the file.
    pub fn prefix(&self) -> &[u8] {
        self.file.get_available(0)
    }

    /// Fails if the checkpoint is known to end before `end`, the offset at which `section` ends.
    pub fn check_end(&self, end: u64, section: &str) -> Result<()> {
        ensure!(end <= MAX_SAFE_INTEGER, CorruptFile, "the file is corrupt: {section} would end at byte {end}");
        check_file_size(end, self.checkpoint_bytes.or(self.file.known_size()).unwrap_or(MAX_SAFE_INTEGER))
    }

    pub fn check_header_bytes(&self, length: u64) -> Result<()> {
        Limits::check(length, "bytes of header", self.limits.header_bytes, "headerBytes")
    }

    pub fn check_tensor_count(&self, count: u64) -> Result<()> {
        Limits::check(count, "tensors", self.limits.tensors, "tensors")
    }

    /// Requests a prefix of `preferred_length` bytes, or of at least `min_length` if the file or a limit is smaller.
    pub fn request_prefix(&self, min_length: u64, preferred_length: u64, section: &str) -> Interrupt {
        if let Err(error) = self.check_end(min_length, section).and_then(|()| self.check_header_bytes(min_length)) {
            return error.into();
        }
        let offset = self.prefix().len() as u64;
        let size = self.file.known_size().unwrap_or(MAX_SAFE_INTEGER);
        if offset >= size {
            let error = error!(
                MoreBytesNeeded,
                "the prefix of {size} bytes ends inside the header. Retry with at least {min_length} bytes"
            );
            return Error { needed_bytes: Some(min_length), ..error }.into();
        }
        let end = preferred_length.min(self.limits.header_bytes).max(min_length).min(size);
        Interrupt::Request(ByteRange { offset, length: end - offset }.into())
    }

    /// Requests, in one step, the parts of `ranges` that have not been supplied.
    pub fn require_ranges(&self, ranges: impl IntoIterator<Item = ByteRange>, section: &str) -> ParseResult<()> {
        let mut missing = Vec::new();
        let mut total_length = 0;
        for range in ranges {
            self.check_end(range.end(), section)?;
            total_length += range.length;
            self.check_header_bytes(total_length)?;
            let available = self.file.get_available(range.offset).len() as u64;
            if available < range.length {
                missing.push(ByteRange { offset: range.offset + available, length: range.length - available });
            }
        }
        if missing.is_empty() { Ok(()) } else { Err(Interrupt::Request(ReadRequest::Ranges(missing))) }
    }

    /// Returns `length` bytes from `offset`, or requests them. `section` names them in an error.
    pub fn read_bytes(&self, offset: u64, length: u64, section: &str) -> ParseResult<&[u8]> {
        self.require_ranges([ByteRange { offset, length }], section)?;
        Ok(&self.file.get_available(offset)[..length as usize])
    }
}

/// Decodes a little-endian unsigned integer of at most 8 bytes.
pub(super) fn decode_uint(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte))
}
