//! Qwen3: Llama with RoPE on split halves, and with an RMS norm on each head of the queries and keys.

use super::llama::build_transformer;
use crate::Result;
use crate::graph::{RopeLayout, Value};
use crate::llm::network::{AttentionSpec, Network};

pub fn build_outputs<'g>(network: &Network<'g>) -> Result<Value<'g>> {
    let attention = AttentionSpec::read(network, RopeLayout::SplitHalves)?;
    build_transformer(network, &AttentionSpec { has_head_norms: true, ..attention })
}
