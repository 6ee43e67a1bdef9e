//! Dequantization of ggml's block formats, and of integer tensors with scales and zero points.

mod affine;
mod block_type;
mod i_quants;
mod k_quants;
mod quants;
mod single_scale;

pub use affine::apply_scales;
pub use block_type::BlockType;

/// Readers of the unsigned quants of a block, 16 at a time, for kernels that multiply them as integers.
#[cfg(feature = "cpu")]
pub(crate) mod unpack {
    pub use super::i_quants::IQ4;
    pub use super::k_quants::{unpack_4_bit, unpack_q3_k, unpack_q5_k, unpack_q6_k};
    pub use super::quants::Quants;
    pub use super::single_scale::{unpack_2_bit, unpack_5_bit};
}
