//! The type of a stored tensor: dense, or one of ggml's block formats.

use crate::tensor::{BlockType, DType, DTypeKind};
use crate::{Result, bail, ensure, error};

/// The largest integer that JavaScript represents exactly, which bounds every count and offset.
pub(super) const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;
const MAX_RANK: usize = 64;

/// The element type of a stored tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ElementType {
    /// Individually stored values.
    Dense(DType),
    /// Quantized blocks along the first axis.
    Blocks(BlockType),
}

impl ElementType {
    /// Returns the type with this NumPy, ml_dtypes or lower-case ggml name.
    pub fn from_name(name: &str) -> Result<Self> {
        let element_type =
            DType::from_name(name).map(Self::Dense).or_else(|| BlockType::from_name(name).map(Self::Blocks));
        element_type.ok_or_else(|| error!(InvalidArgument, "unknown dtype {name}"))
    }

    /// The inverse of [`Self::from_name`].
    pub fn name(self) -> &'static str {
        match self {
            Self::Dense(dtype) => dtype.name(),
            Self::Blocks(format) => format.name(),
        }
    }

    /// Returns the byte length of a contiguous tensor of `shape`.
    pub fn compute_byte_length(self, shape: &[u64]) -> Result<u64> {
        ensure!(
            shape.len() <= MAX_RANK,
            InvalidArgument,
            "expected at most {MAX_RANK} dimensions, got {}",
            shape.len()
        );
        let too_large = || error!(InvalidArgument, "the shape {shape:?} is too large: the maximum is 2^49 elements");
        let nonzero_count = shape.iter().try_fold(1u64, |count, &size| count.checked_mul(size.max(1)));
        let nonzero_count = nonzero_count.filter(|&count| count <= MAX_SAFE_INTEGER / 16).ok_or_else(too_large)?;
        let count = if shape.contains(&0) { 0 } else { nonzero_count };
        match self {
            Self::Dense(dtype) => {
                let bits = count * dtype.bits() as u64;
                ensure!(
                    bits.is_multiple_of(8),
                    InvalidArgument,
                    "{count} {dtype} values are not an integer number of bytes"
                );
                Ok(bits / 8)
            }
            Self::Blocks(format) => {
                let row_length = *shape.first().unwrap_or(&1);
                let block_size = format.elements() as u64;
                ensure!(
                    row_length.is_multiple_of(block_size),
                    InvalidArgument,
                    "expected a first dimension that is a multiple of the {} block size {block_size}, got {row_length}",
                    format.name()
                );
                Ok(count / block_size * format.bytes() as u64)
            }
        }
    }

    /// Returns the size of a swap unit, which is a number or a block, and the offset and width of each field to swap.
    pub fn get_swap_layout(self) -> Result<(usize, Vec<(usize, usize)>)> {
        use BlockType::*;
        let format = match self {
            Self::Dense(dtype) => {
                let component_count = if dtype.kind() == DTypeKind::Complex { 2 } else { 1 };
                let width = dtype.bits().div_ceil(8) / component_count;
                return Ok((width, vec![(0, width)]));
            }
            Self::Blocks(format) => format,
        };
        let scale_offsets: &[usize] = match format {
            Mxfp4 | Nvfp4 => &[],
            Q4_0 | Q8_0 | Iq4Nl | Q1_0 | Q2_0 => &[0],
            Q4_1 | Q8_1 | Q4K | Q5K => &[0, 2],
            Q2K => &[80, 82],
            Q3K | Q6K | Tq1_0 | Tq2_0 => &[format.bytes() - 2],
            // These formats pack quants into multi-byte words, whose big-endian form no writer defines.
            _ => bail!(Unsupported, "big-endian {} blocks are not supported", format.name()),
        };
        Ok((format.bytes(), scale_offsets.iter().map(|&offset| (offset, 2)).collect()))
    }

    /// Converts complete big-endian elements or blocks to little-endian in place.
    pub fn swap_bytes(self, bytes: &mut [u8]) -> Result<()> {
        match self.get_swap_layout()? {
            (2, _) => swap_each_number::<2>(bytes),
            (4, _) => swap_each_number::<4>(bytes),
            (8, _) => swap_each_number::<8>(bytes),
            (unit_bytes, fields) => {
                for block in bytes.chunks_exact_mut(unit_bytes) {
                    fields.iter().for_each(|&(offset, width)| block[offset..offset + width].reverse());
                }
            }
        }
        Ok(())
    }
}

fn swap_each_number<const WIDTH: usize>(bytes: &mut [u8]) {
    bytes.as_chunks_mut::<WIDTH>().0.iter_mut().for_each(|number| number.reverse());
}
