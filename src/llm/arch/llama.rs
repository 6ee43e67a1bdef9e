//! Llama, and the many models that are converted to it, such as Mistral and SmolLM2.

use crate::Result;
use crate::graph::{GateActivation, RopeLayout, Value};
use crate::llm::network::{AttentionSpec, Network};

pub fn build_outputs<'g>(network: &Network<'g>) -> Result<Value<'g>> {
    build_transformer(network, &AttentionSpec::read(network, RopeLayout::Interleaved)?)
}

/// Builds pre-norm layers of `attention` and SwiGLU.
pub fn build_transformer<'g>(network: &Network<'g>, attention: &AttentionSpec<'g>) -> Result<Value<'g>> {
    let mut x = network.embed_tokens()?;
    for layer in network.layers() {
        x = layer.add_residual(x, layer.apply_attention(x, attention)?)?;
        x = layer.add_residual(x, layer.apply_gated_mlp(x, "ffn_norm", GateActivation::Silu)?)?;
    }
    network.compute_outputs(x, "output_norm")
}
