//! Granite: Llama with scale factors on the embeddings, the attention scores, the residual updates and the logits.

use crate::Result;
use crate::graph::{GateActivation, RopeLayout, Value};
use crate::llm::network::{AttentionSpec, Network};

pub fn build_outputs<'g>(network: &Network<'g>) -> Result<Value<'g>> {
    let config = network.config;
    let get_scale = |name: &str| config.find_positive(name).map(|scale| scale.unwrap_or(1.0));
    let residual_scale = get_scale("residual_scale")?;
    let mut attention = AttentionSpec::read(network, RopeLayout::Interleaved)?;
    // The converter stores in this key whether the model has position embeddings.
    if config.find_count("rope.scaling.finetuned")? == Some(0) {
        attention.rope = None;
    }
    let mut x = network.embed_tokens()?.mul(get_scale("embedding_scale")?)?;
    for layer in network.layers() {
        x = layer.add_residual(x, layer.apply_attention(x, &attention)?.mul(residual_scale)?)?;
        x = layer.add_residual(x, layer.apply_gated_mlp(x, "ffn_norm", GateActivation::Silu)?.mul(residual_scale)?)?;
    }
    network.compute_outputs(x, "output_norm")?.mul(get_scale("logit_scale")?.recip())
}
