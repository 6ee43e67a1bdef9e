//! Exact matmul of 8-bit integers with zero points.

mod arithmetic;
mod byte_pairs;
mod kernel;
mod panels;
mod strips;
mod tile;

pub use arithmetic::probe_dot_operand_dtype;
pub use kernel::run;
pub use panels::pack_weight;
