//! The kernels of language models other than their projections: the KV cache, attention over it, and sampling.

pub mod append_kv;
mod attention_tile;
mod cache_block;
pub mod cached_attention;
mod heads;
pub mod sample;
