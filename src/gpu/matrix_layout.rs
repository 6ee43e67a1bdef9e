//! The layouts in which the GPU stores the matrices of `MatMulQuantized` and `GatherQuantized`.
//!
//! ggml's blocks are not aligned to words, and a row is contiguous, whereas adjacent threads compute adjacent output
//! columns. The common formats are therefore repacked once, without loss, into an interleaved layout in which every load
//! is an aligned and coalesced vec4. Following the kernels, a row of the stored matrix is called a column here.

use crate::graph::plan::{Step, View};
use crate::graph::{Kernel, SymInt, WeightFormat};
use crate::tensor::BlockType;

/// The number of columns in a tile of an interleaved matrix.
pub const TILE_COLUMNS: u64 = 16;
/// The number of elements along `k` in a chunk, which consists of two groups.
const CHUNK_ELEMENTS: u64 = 32;
/// The number of chunks in a block of a K-quant.
const CHUNKS_PER_BLOCK: u64 = 8;

/// The planes of an interleaved format. A plane has one field for each of the 16 columns of a tile.
///
/// The matrix has one record for each tile and chunk, in that order, with the quant, word and short planes. Those are
/// followed by one record for each tile and block, with the block planes. In a quant plane, the vec4 of column `c` has
/// index `c % 4 * 4 + c / 4`, so that threads which own four adjacent columns each load adjacent vec4s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Planes {
    /// The planes of 128-bit fields: the quants, or their low four bits.
    pub quant_count: usize,
    /// The planes of 32-bit fields.
    pub word_count: usize,
    /// The planes of 16-bit fields: 0 or 1.
    pub short_count: usize,
    /// The planes of 32-bit fields that a whole block shares.
    pub block_count: usize,
}

impl Planes {
    /// Returns `None` for a format that the GPU reads in its file layout.
    fn from_format(format: WeightFormat) -> Option<Planes> {
        let [quant_count, word_count, short_count, block_count] = match format {
            WeightFormat::Float(dtype) => [dtype.bits() / 4, 0, 0, 0],
            WeightFormat::Blocks(BlockType::Q4_0 | BlockType::Iq4Nl) => [1, 0, 1, 0],
            WeightFormat::Blocks(BlockType::Q4_1) => [1, 1, 0, 0],
            WeightFormat::Blocks(BlockType::Q5_0) => [1, 1, 1, 0],
            WeightFormat::Blocks(BlockType::Q5_1) => [1, 2, 0, 0],
            WeightFormat::Blocks(BlockType::Q8_0 | BlockType::Q8_1) => [2, 0, 1, 0],
            WeightFormat::Blocks(BlockType::Q4K) => [1, 0, 1, 1],
            WeightFormat::Blocks(BlockType::Q5K) => [1, 1, 1, 1],
            WeightFormat::Blocks(BlockType::Q6K) => [1, 2, 1, 1],
            WeightFormat::Blocks(BlockType::Iq4Xs) => [1, 0, 0, 2],
            WeightFormat::Blocks(_) => return None,
            // Each chunk repeats the header of its block, or has the headers of its two blocks.
            WeightFormat::Affine(format) => {
                let block_count = (CHUNK_ELEMENTS as usize).div_ceil(format.block_size);
                [format.bits / 4, block_count * format.header_bytes() / 4, 0, 0]
            }
        };
        Some(Planes { quant_count, word_count, short_count, block_count })
    }

    /// The size of the record of one tile and chunk.
    pub fn record_vec4s(self) -> usize {
        16 * self.quant_count + 4 * self.word_count + 2 * self.short_count
    }
}

/// The format and size of one matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MatrixLayout {
    pub format: WeightFormat,
    pub column_count: u64,
    pub k: u64,
    /// The size of one column in the file.
    pub column_bytes: u64,
}

impl MatrixLayout {
    /// The planes, if the matrix is interleaved.
    pub fn planes(self) -> Option<Planes> {
        Planes::from_format(self.format)
    }

    /// The table that the format's quants index. It is stored at [`Self::grid_offset`], after the matrix.
    pub fn grid(self) -> &'static [u8] {
        match self.format {
            WeightFormat::Blocks(block_type) => block_type.grid(),
            _ => &[],
        }
    }

    pub fn grid_offset(self) -> u64 {
        (self.column_count * self.column_bytes).next_multiple_of(4)
    }

    pub fn chunk_count(self) -> u64 {
        self.k.div_ceil(CHUNK_ELEMENTS)
    }

    /// The number of records of an interleaved matrix, without those of its blocks.
    pub fn record_count(self) -> u64 {
        self.column_count.div_ceil(TILE_COLUMNS) * self.chunk_count()
    }

    /// The size of the matrix in GPU memory.
    pub fn stored_bytes(self) -> u64 {
        let Some(planes) = self.planes() else { return self.grid_offset() + self.grid().len() as u64 };
        let block_plane_count = self.record_count() / CHUNKS_PER_BLOCK * planes.block_count as u64;
        self.record_count() * planes.record_vec4s() as u64 * 16 + block_plane_count * TILE_COLUMNS * 4
    }
}

/// Returns the operands of `step` that are encoded matrices.
pub fn list_matrix_operands(step: &Step) -> Vec<(&View, MatrixLayout)> {
    let (formats, k_operand) = match &step.kernel {
        Kernel::MatMulQuantized(projection) => (&projection.formats[..], &step.inputs[0]),
        Kernel::GatherQuantized(format) => (std::slice::from_ref(format), &step.outputs[0]),
        _ => return Vec::new(),
    };
    let to_count = |size: &SymInt| size.as_constant().expect("a constant matrix has a fixed shape") as u64;
    let k = to_count(&k_operand.shape[k_operand.shape.len() - 1]);
    let describe = |(view, &format): (&View, &WeightFormat)| MatrixLayout {
        format,
        column_count: to_count(&view.shape[0]),
        k,
        column_bytes: to_count(&view.shape[1]),
    };
    step.inputs[1..].iter().zip(formats).map(|operand| (operand.0, describe(operand))).collect()
}
