//! Gemma 3: norms before and after each block, GeGLU, and sliding-window layers with their own RoPE base.
//! EmbeddingGemma has the same layers, with bidirectional attention.

use crate::Result;
use crate::graph::{GateActivation, RopeLayout, Value};
use crate::llm::network::{AttentionSpec, Network, RopeSpec};

/// One layer in this many attends to the whole context.
const GLOBAL_LAYER_PERIOD: usize = 6;
/// The 27B model scales its queries by `width / head_count` instead of the head size, and only its depth identifies it.
const LAYER_COUNT_27B: usize = 62;

pub fn build_outputs<'g>(network: &Network<'g>) -> Result<Value<'g>> {
    let config = network.config;
    let mut global = AttentionSpec { has_head_norms: true, ..AttentionSpec::read(network, RopeLayout::SplitHalves)? };
    if network.layer_count == LAYER_COUNT_27B {
        global.scale = (config.get_count("attention.head_count")? as f32 / network.width as f32).sqrt();
    }
    let window = config.find_count("attention.sliding_window")?.filter(|&size| size > 0);
    let sliding_rope = RopeSpec::read_sliding(network, RopeLayout::SplitHalves, global.head_size)?;
    let sliding = AttentionSpec { window, rope: Some(sliding_rope.compute_rotations(network.positions)?), ..global };

    let mut x = network.embed_tokens()?.mul((network.width as f64).sqrt())?;
    for layer in network.layers() {
        let is_sliding = window.is_some() && layer.is_sliding(GLOBAL_LAYER_PERIOD)?;
        let attention = layer.apply_attention(x, if is_sliding { &sliding } else { &global })?;
        x = layer.add_residual(x, layer.apply_rms_norm(attention, "post_attention_norm")?)?;
        let mlp = layer.apply_gated_mlp(x, "ffn_norm", GateActivation::GeluTanh)?;
        x = layer.add_residual(x, layer.apply_rms_norm(mlp, "post_ffw_norm")?)?;
    }
    network.compute_outputs(x, "output_norm")
}
