//! Qwen3-MoE: Qwen3 with a mixture of experts in place of each feed-forward block.

use crate::Result;
use crate::graph::{GateActivation, RopeLayout, Value};
use crate::llm::network::{AttentionSpec, Network};

pub fn build_outputs<'g>(network: &Network<'g>) -> Result<Value<'g>> {
    let attention = AttentionSpec { has_head_norms: true, ..AttentionSpec::read(network, RopeLayout::SplitHalves)? };
    let mut x = network.embed_tokens()?;
    for layer in network.layers() {
        x = layer.add_residual(x, layer.apply_attention(x, &attention)?)?;
        x = layer.add_residual(x, layer.apply_experts(x, "ffn_norm", GateActivation::Silu)?)?;
    }
    network.compute_outputs(x, "output_norm")
}
