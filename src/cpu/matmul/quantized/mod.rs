//! Matmul and gather with weight matrices in the encodings of ggml and of ONNX's `MatMulNBits`.
//!
//! Common block formats are repacked in place and multiplied as integers with quantized activations. float16 and bfloat16
//! are repacked and multiplied as float32. Any other matrix keeps its rows, which are decoded for each use.

mod activations;
mod float_kernels;
mod gather;
mod integer_kernels;
mod integer_panels;
mod matrix;
mod planes;
mod projection;
mod repack;
mod row_groups;
mod rows;
mod scales;

pub use gather::run_gather;
pub use matrix::{PackedOperands, find_matrix_layout, pack_matrix};
pub use projection::run_matmul;

#[cfg(test)]
mod tests;
