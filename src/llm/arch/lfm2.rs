//! LFM2: a gated short convolution in place of attention in each layer that has no KV heads.

use crate::Result;
use crate::graph::{GateActivation, RopeLayout, Value};
use crate::llm::network::{AttentionSpec, Layer, Network};

pub fn build_outputs<'g>(network: &Network<'g>) -> Result<Value<'g>> {
    let config = network.config;
    let window = config.find_count("attention.sliding_window")?.filter(|&size| size > 0);
    let attention =
        AttentionSpec { has_head_norms: true, window, ..AttentionSpec::read(network, RopeLayout::SplitHalves)? };
    let mut x = network.embed_tokens()?;
    for layer in network.layers() {
        let update = match config.find_layer_count("attention.head_count_kv", layer.index)? {
            Some(0) => apply_short_conv(layer, x)?,
            _ => layer.apply_attention(x, &attention)?,
        };
        x = layer.add_residual(x, update)?;
        x = layer.add_residual(x, layer.apply_gated_mlp(x, "ffn_norm", GateActivation::Silu)?)?;
    }
    network.compute_outputs(x, "token_embd_norm")
}

fn apply_short_conv<'g>(layer: Layer<'_, 'g>, x: Value<'g>) -> Result<Value<'g>> {
    let width = layer.network.width;
    let norm = layer.get_rms_norm("attn_norm", width)?;
    let projected = layer.project(x, &[("shortconv.in_proj", 3 * width)], Some(norm))?.split_axis(1, 3)?;
    let gates = [projected.select_index(1, 0)?, projected.select_index(1, 1)?];
    let kernel_size = layer.network.config.get_count("shortconv.l_cache")?;
    let convolved = layer.convolve(projected.select_index(1, 2)?, "shortconv.conv", kernel_size, Some(gates))?;
    layer.project(layer.select_needed_rows(convolved)?, &[("shortconv.out_proj", width)], None)
}
