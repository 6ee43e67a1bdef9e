//! Copies between strided layouts: transposes, slices, flips and broadcasts.

mod axis;
mod planes;
mod repack;
mod strided;

pub use strided::copy_strided;
