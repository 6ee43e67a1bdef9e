//! Element types and memory layout, shared by every other area.

mod aligned_bytes;
mod bits;
mod cast;
mod cast_simd;
mod copy;
mod dtype;
pub(crate) mod math;
mod minifloat;
pub(crate) mod quant;
mod shuffle;
pub(crate) mod simd;
pub mod stats;
mod yuv;

pub use aligned_bytes::AlignedBytes;
pub use bits::{pack_bits, unpack_bits};
pub use cast::{CastOptions, cast};
pub use copy::copy_strided;
pub use dtype::{DType, DTypeKind};
pub use minifloat::PowerRounding;
pub use quant::{BlockType, apply_scales};
pub use yuv::{YuvCoefficients, YuvPlane, yuv_to_rgb};
