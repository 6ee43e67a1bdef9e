//! The `tensor` wasm module.

mod quant;
mod staging;
mod stats;
