//! The rules of the format that the parser and the writer share.

use crate::checkpoint::element::ElementType;
use crate::tensor::{BlockType, DType};
use crate::{Result, bail, ensure};

pub(super) const MAX_RANK: usize = 4;
pub(super) const ALIGNMENT_KEY: &str = "general.alignment";
pub(super) const DEFAULT_ALIGNMENT: u64 = 32;

const DENSE_TYPES: [(u32, DType); 8] = [
    (0, DType::F32),
    (1, DType::F16),
    (24, DType::I8),
    (25, DType::I16),
    (26, DType::I32),
    (27, DType::I64),
    (28, DType::F64),
    (30, DType::BF16),
];

/// Returns every tensor type with its `ggml_type` id.
pub(super) fn list_tensor_types() -> impl Iterator<Item = (u32, ElementType)> {
    let dense = DENSE_TYPES.into_iter().map(|(id, dtype)| (id, ElementType::Dense(dtype)));
    dense.chain(BlockType::ALL.iter().map(|&format| (format.ggml_id(), ElementType::Blocks(format))))
}

/// Parses the encoded value of `general.alignment`. The specification requires a multiple of 8, and ggml a power of
/// two, so either is accepted.
pub(super) fn parse_alignment(little_endian_value: &[u8]) -> Result<u64> {
    let [4, 0, 0, 0, a, b, c, d] = *little_endian_value else {
        bail!(InvalidArgument, "{ALIGNMENT_KEY} must have the type uint32");
    };
    let alignment = u32::from_le_bytes([a, b, c, d]);
    let is_valid = alignment.is_power_of_two() || (alignment > 0 && alignment.is_multiple_of(8));
    ensure!(is_valid, InvalidArgument, "{ALIGNMENT_KEY} must be a power of two, got {alignment}");
    Ok(alignment.into())
}
