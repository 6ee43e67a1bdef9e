//! Locates the data of a zip member, whose offset only its local header reveals.

use super::input::decode_uint;
use crate::{Error, Result, error};

/// How to extract a tensor's storage from the file range that surrounds a zip member.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub struct ZipMember {
    /// The offset in the range of the name length and the extra field length, which end the fixed local header.
    pub(super) lengths_offset: u8,
    /// The length of the data in the archive.
    pub compressed_size: u64,
    /// The length of the extracted data.
    pub size: u64,
    /// The CRC-32 of the extracted data, if the member is deflated.
    pub deflated_crc: Option<u32>,
}

impl ZipMember {
    /// Returns the offset of the data in a range of `range_length` bytes. `range_prefix` holds at least its first 16.
    pub fn find_data_offset(&self, range_prefix: &[u8], range_length: u64) -> Result<u64> {
        let offset = usize::from(self.lengths_offset);
        let lengths = range_prefix.get(offset..offset + 4).ok_or_else(|| create_zip_error("a member is incomplete"))?;
        let data_offset = offset as u64 + 4 + decode_uint(&lengths[..2]) + decode_uint(&lengths[2..]);
        let fits = data_offset.saturating_add(self.compressed_size) <= range_length;
        if fits { Ok(data_offset) } else { Err(create_zip_error("a member overlaps the next one")) }
    }
}

pub(super) fn create_zip_error(problem: &str) -> Error {
    error!(CorruptFile, "the zip archive is corrupt: {problem}. Download it again")
}
