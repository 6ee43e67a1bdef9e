//! The 24-bit fields of the container and of the VP8 frame header.

/// Returns the little-endian integer in the first three `bytes`.
pub fn parse_u24(bytes: &[u8]) -> usize {
    u32::from_le_bytes([bytes[0], bytes[1], bytes[2], 0]) as usize
}
