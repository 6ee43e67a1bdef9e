//! Compares each kernel with a naive reference, on seeded random sizes that are not multiples of its tile size.

mod allocations;
pub mod allocator;
mod array;
mod decoder;
mod gated_cell;
mod harness;
mod layers;
mod matmul;
mod quantized;
mod sample;
mod windows;

pub use array::Array;
pub use harness::{compile_model, load_graph, run_executor, run_model};
pub use quantized::{create_encoded_rows, decode_rows, list_formats};
