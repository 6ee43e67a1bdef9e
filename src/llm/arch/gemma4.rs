//! Gemma 4: Gemma 3 with two head sizes, normalized values, last layers that share earlier KV caches, and an embedding
//! of each token for each layer.

use std::f64::consts::FRAC_1_SQRT_2;

use crate::graph::nn::{Activation, apply_glu, apply_rms_norm};
use crate::graph::{GateActivation, KvCacheValue, Norm, RmsNorm, RopeLayout, Value};
use crate::llm::network::{AttentionSpec, Layer, Network, RopeSpec};
use crate::{Result, error};

/// One layer in this many attends to the whole context, unless the metadata has a pattern.
const GLOBAL_LAYER_PERIOD: usize = 6;

pub fn build_outputs<'g>(network: &Network<'g>) -> Result<Value<'g>> {
    let config = network.config;
    let global =
        AttentionSpec { has_head_norms: true, scale: 1.0, ..AttentionSpec::read(network, RopeLayout::SplitHalves)? };
    let head_size = config.get_count("attention.key_length_swa")?;
    let rope =
        RopeSpec::read_sliding(network, RopeLayout::SplitHalves, head_size)?.compute_rotations(network.positions)?;
    let window = Some(config.get_count("attention.sliding_window")?);
    let specs = [global, AttentionSpec { head_size, window, rope: Some(rope), ..global }];
    let shared_count = config.find_count("attention.shared_kv_layers")?.unwrap_or(0);
    network.stateful_layer_count.set(network.layer_count.saturating_sub(shared_count));

    let mut x = network.embed_tokens()?.mul((network.width as f64).sqrt())?;
    let layer_inputs = match config.find_count("embedding_length_per_layer_input")? {
        Some(size @ 1..) => Some(compute_layer_inputs(network, x, size)?),
        _ => None,
    };
    // The latest cache of a global layer, and that of a sliding-window layer.
    let mut caches = [None, None];
    for layer in network.layers() {
        let kind = usize::from(layer.is_sliding(GLOBAL_LAYER_PERIOD)?);
        let attention = apply_attention(layer, x, specs[kind], &mut caches[kind])?;
        x = layer.add_residual(x, layer.apply_rms_norm(attention, "post_attention_norm")?)?;
        let mlp = layer.apply_gated_mlp(x, "ffn_norm", GateActivation::GeluTanh)?;
        x = layer.add_residual(x, layer.apply_rms_norm(mlp, "post_ffw_norm")?)?;
        if let Some(layer_inputs) = layer_inputs {
            let input = layer.select_needed_rows(layer_inputs.select_index(1, layer.index as i64)?)?;
            let size = network.graph.specialize_size(&input.dim(1)?)? as usize;
            let gated = apply_glu(layer.project(x, &[("inp_gate", size)], None)?, input, Activation::GeluTanh)?;
            x = x.add(layer.apply_rms_norm(layer.project(gated, &[("proj", network.width)], None)?, "post_norm")?)?;
        }
        if let Some(scale) = network.weights.find_vector(&layer.qualify_name("layer_output_scale.weight"), 1)? {
            x = x.mul(scale)?;
        }
    }
    network.compute_outputs(x, "output_norm")
}

/// Returns `[token_count, layer_count, size]`.
fn compute_layer_inputs<'g>(network: &Network<'g>, embeddings: Value<'g>, size: usize) -> Result<Value<'g>> {
    let total_size = network.layer_count.saturating_mul(size);
    let split_layers = |rows: Value<'g>| rows.split_axis(1, network.layer_count as i64);
    let rows = split_layers(network.add_row_table("per_layer_token_embd.weight", total_size)?)?;
    let projected = network.project(embeddings, "per_layer_model_proj", Some(total_size))?;
    let projected = split_layers(projected.div((network.width as f64).sqrt())?)?;
    let RmsNorm { weight, epsilon } = network.get_rms_norm("per_layer_proj_norm", size)?;
    apply_rms_norm(projected, weight, -1, epsilon)?.add(rows.mul((size as f64).sqrt())?)?.mul(FRAC_1_SQRT_2)
}

/// A layer with keys of its own replaces `cache`, and any other attends to it.
fn apply_attention<'g>(
    layer: Layer<'_, 'g>,
    x: Value<'g>,
    mut spec: AttentionSpec<'g>,
    cache: &mut Option<KvCacheValue<'g>>,
) -> Result<Value<'g>> {
    let network = layer.network;
    let norm = layer.get_rms_norm("attn_norm", network.width)?;
    let (head_count, kv_head_count) = layer.get_head_counts()?;
    let project_heads = |name: &str, count: usize| {
        layer.project(x, &[(name, count * spec.head_size)], Some(norm))?.split_axis(1, count as i64)
    };
    let queries = if layer.index < network.stateful_layer_count.get() {
        let [queries, keys, values] = if layer.contains("attn_v") || layer.contains("attn_qkv") {
            layer.project_heads(x, spec.head_size, 1)?
        } else {
            // The keys, before their norm and rotation, are the values too.
            let keys = project_heads("attn_k", kv_head_count)?;
            [project_heads("attn_q", head_count)?, keys, keys]
        };
        *cache = Some(layer.append_kv(keys, values.normalize(Norm::Rms(norm.epsilon.into()))?, &spec)?);
        queries
    } else {
        // Some files have these tensors in every layer.
        for name in ["attn_k.", "attn_k_norm.", "attn_v."] {
            network.weights.skip_tensors(&layer.qualify_name(name));
        }
        if let Some((_, rotations)) = &mut spec.rope {
            *rotations = layer.select_needed_rows(*rotations)?;
        }
        project_heads("attn_q", head_count)?
    };
    let cache = cache.as_ref().ok_or_else(|| {
        error!(CorruptFile, "layer {} shares a KV cache, but no earlier layer has one of its kind", layer.index)
    })?;
    layer.project_attention(layer.attend(queries, cache, &spec)?)
}
