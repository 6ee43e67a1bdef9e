//! Qwen2 and Qwen2.5: Llama with RoPE on split halves, and with biases on the queries, keys and values.

use super::llama::build_transformer;
use crate::Result;
use crate::graph::{RopeLayout, Value};
use crate::llm::network::{AttentionSpec, Network};

pub fn build_outputs<'g>(network: &Network<'g>) -> Result<Value<'g>> {
    build_transformer(network, &AttentionSpec::read(network, RopeLayout::SplitHalves)?)
}
