//! Splits a file into chunks.

pub struct Chunk<'a> {
    pub kind: &'a [u8; 4],
    pub data: &'a [u8],
    crc: u32,
}

impl Chunk<'_> {
    pub fn has_valid_crc(&self) -> bool {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(self.kind);
        hasher.update(self.data);
        hasher.finalize() == self.crc
    }
}

/// Returns the chunk at the start of `bytes`, and the bytes after it, or `None` if it is incomplete.
pub fn split_chunk(bytes: &[u8]) -> Option<(Chunk<'_>, &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (kind, rest) = rest.split_first_chunk()?;
    let (data, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    let (crc, rest) = rest.split_first_chunk()?;
    Some((Chunk { kind, data, crc: u32::from_be_bytes(*crc) }, rest))
}
