//! BERT, and the models that are converted to it, such as MiniLM, BGE, E5 and XLM-RoBERTa: learned position embeddings,
//! bidirectional attention, and a layer norm after each block.

use crate::Result;
use crate::graph::Value;
use crate::graph::nn::{Activation, apply_layer_norm};
use crate::llm::network::{AttentionSpec, Network};

pub fn build_outputs<'g>(network: &Network<'g>) -> Result<Value<'g>> {
    let Network { config, weights, width, .. } = network;
    let epsilon = config.get_number("attention.layer_norm_epsilon")? as f32;
    let apply_norm = |x: Value<'g>, name: &str| {
        let weight = weights.get_tensor(&format!("{name}.weight"), &[*width])?;
        apply_layer_norm(x, weight, weights.find_vector(&format!("{name}.bias"), *width)?, -1, epsilon)
    };
    let position_table = weights.get_matrix("position_embd.weight", None, *width)?;
    network.max_context_length.set(Some(position_table.row_count as usize));
    let mut x = network.embed_tokens()?.add(position_table.gather_rows(network.positions)?)?;
    if let Some(packing) = network.packing.filter(|_| weights.contains("token_types.weight")) {
        let type_table = weights.get_matrix("token_types.weight", None, *width)?;
        x = x.add(type_table.gather_rows(packing.segment_ids.min(type_table.row_count as f64 - 1.0)?)?)?;
    }
    x = apply_norm(x, "token_embd_norm")?;

    let attention = AttentionSpec::read_without_rope(network)?;
    for layer in network.layers() {
        let [queries, keys, values] = layer.project_heads_after(None, x, attention.head_size, 1)?;
        let heads = layer.attend(queries, &layer.append_kv(keys, values, &attention)?, &attention)?;
        x = apply_norm(
            layer.add_residual(x, layer.project_attention(heads)?)?,
            &layer.qualify_name("attn_output_norm"),
        )?;
        let hidden_size = config.get_layer_count("feed_forward_length", layer.index)?;
        let hidden = Activation::Gelu.apply(layer.project(x, &[("ffn_up", hidden_size)], None)?)?;
        let update = layer.project(hidden, &[("ffn_down", *width)], None)?;
        x = apply_norm(update.add(x)?, &layer.qualify_name("layer_output_norm"))?;
    }
    Ok(x)
}
