//! Reads numbers and strings from a prefix of a GGUF file.

use crate::checkpoint::value_type::ValueKind;
use crate::{Error, error};

pub(super) enum CursorError {
    /// The read needs a buffer of at least this length.
    Incomplete(u64),
    Invalid(Error),
}

impl From<Error> for CursorError {
    fn from(error: Error) -> Self {
        Self::Invalid(error)
    }
}

impl CursorError {
    /// Converts to an error, for a buffer that should have been complete.
    pub fn into_error(self) -> Error {
        match self {
            Self::Incomplete(length) => error!(CorruptFile, "a metadata value is truncated: expected {length} bytes"),
            Self::Invalid(error) => error,
        }
    }
}

pub(super) type CursorResult<T> = Result<T, CursorError>;

#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    pub bytes: &'a [u8],
    pub position: usize,
    pub is_big_endian: bool,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8], is_big_endian: bool) -> Self {
        Self { bytes, position: 0, is_big_endian }
    }

    #[inline(always)]
    pub fn read_bytes(&mut self, length: u64) -> CursorResult<&'a [u8]> {
        let remainder = &self.bytes[self.position..];
        if length > remainder.len() as u64 {
            return Err(CursorError::Incomplete(length.saturating_add(self.position as u64)));
        }
        self.position += length as usize;
        Ok(&remainder[..length as usize])
    }

    #[inline(always)]
    pub fn read_u32(&mut self) -> CursorResult<u32> {
        let number = u32::from_le_bytes(bytemuck::pod_read_unaligned(self.read_bytes(4)?));
        Ok(if self.is_big_endian { number.swap_bytes() } else { number })
    }

    #[inline(always)]
    pub fn read_u64(&mut self) -> CursorResult<u64> {
        // This runs for each token of a vocabulary. A pattern needs no call, even when optimized for size.
        let [a, b, c, d, e, f, g, h, ..] = self.bytes[self.position..] else {
            return Err(CursorError::Incomplete(self.position as u64 + 8));
        };
        self.position += 8;
        let number = u64::from_le_bytes([a, b, c, d, e, f, g, h]);
        Ok(if self.is_big_endian { number.swap_bytes() } else { number })
    }

    #[inline(always)]
    pub fn read_string(&mut self) -> CursorResult<&'a [u8]> {
        let length = self.read_u64()?;
        self.read_bytes(length)
    }

    /// Reads a key or a tensor name, which unlike a value must be valid UTF-8.
    pub fn read_name(&mut self) -> CursorResult<String> {
        let offset = self.position;
        let name = str::from_utf8(self.read_string()?);
        Ok(name.map_err(|_| error!(CorruptFile, "the file is corrupt: the name at byte {offset} is not UTF-8"))?.into())
    }

    pub fn read_kind(&mut self) -> CursorResult<ValueKind> {
        let id = self.read_u32()?;
        let kind = ValueKind::ALL.get(id as usize).copied();
        Ok(kind
            .ok_or_else(|| error!(CorruptFile, "the file is corrupt: expected a value type from 0 to 12, got {id}"))?)
    }
}
