//! Matrix multiplication: `lhs` of `[row_count, k]` times `rhs` of `[k, column_count]`.

pub mod float;
pub mod gemm;
pub mod integer;
pub mod k_blocks;
pub mod packing;
pub mod quantized;
pub mod tile_width;
