//! SmolLM3: Llama without RoPE in every fourth layer.

use crate::Result;
use crate::graph::{GateActivation, RopeLayout, Value};
use crate::llm::network::{AttentionSpec, Network};

const UNROTATED_LAYER_PERIOD: usize = 4;

pub fn build_outputs<'g>(network: &Network<'g>) -> Result<Value<'g>> {
    let attention = AttentionSpec::read(network, RopeLayout::Interleaved)?;
    let mut x = network.embed_tokens()?;
    for layer in network.layers() {
        let rope = attention.rope.filter(|_| !(layer.index + 1).is_multiple_of(UNROTATED_LAYER_PERIOD));
        x = layer.add_residual(x, layer.apply_attention(x, &AttentionSpec { rope, ..attention })?)?;
        x = layer.add_residual(x, layer.apply_gated_mlp(x, "ffn_norm", GateActivation::Silu)?)?;
    }
    network.compute_outputs(x, "output_norm")
}
