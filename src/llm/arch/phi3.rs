//! Phi-3 and Phi-4: Llama with RoPE on split halves, and with fused projections, which the blocks detect by name.
//!
//! As in llama.cpp, `attention.sliding_window` is ignored, because converters have written wrong values to it.

use super::llama::build_transformer;
use crate::Result;
use crate::graph::{RopeLayout, Value};
use crate::llm::network::{AttentionSpec, Network};

pub fn build_outputs<'g>(network: &Network<'g>) -> Result<Value<'g>> {
    build_transformer(network, &AttentionSpec::read(network, RopeLayout::SplitHalves)?)
}
