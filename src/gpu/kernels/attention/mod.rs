//! Attention over tensors and over a KV cache. Both use the shaders of [`flash`], with their own loads.

mod flash;
mod kv_cache;
mod tensors;

pub use kv_cache::{generate_append_kv, generate_cached_attention};
pub use tensors::generate_attention;
