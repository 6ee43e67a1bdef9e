//! Qwen3.5: a gated delta net in most layers, and attention with an output gate in the others.
//!
//! Its multimodal RoPE equals RoPE on split halves for text, in which a token has the same position on every axis.

use crate::graph::nn::{Activation, DeltaRuleInputs, apply_delta_rule, apply_gated_rms_norm};
use crate::graph::{DeltaRuleOptions, GateActivation, RmsNorm, RopeLayout, SymInt, Value};
use crate::llm::network::{AttentionSpec, Layer, Network, project};
use crate::{Result, ensure};

const DEFAULT_ATTENTION_PERIOD: usize = 4;
/// Keeps the products of the delta net's sizes within 32 bits.
const MAX_SIZE: usize = 4096;

pub fn build_outputs<'g>(network: &Network<'g>) -> Result<Value<'g>> {
    let config = network.config;
    let attention = AttentionSpec { has_head_norms: true, ..AttentionSpec::read(network, RopeLayout::SplitHalves)? };
    let period = config.find_count("full_attention_interval")?.unwrap_or(DEFAULT_ATTENTION_PERIOD);
    let mut x = network.embed_tokens()?;
    for layer in network.layers() {
        let flag = config.find_layer_count("attention.recurrent_layers", layer.index)?;
        let update = match flag.map_or(!(layer.index + 1).is_multiple_of(period), |flag| flag != 0) {
            true => apply_delta_net(layer, x)?,
            false => apply_gated_attention(layer, x, &attention)?,
        };
        x = layer.add_residual(x, update)?;
        x = layer.add_residual(x, layer.apply_gated_mlp(x, "post_attention_norm", GateActivation::Silu)?)?;
    }
    network.compute_outputs(x, "output_norm")
}

fn apply_gated_attention<'g>(layer: Layer<'_, 'g>, x: Value<'g>, spec: &AttentionSpec<'g>) -> Result<Value<'g>> {
    // Each query head is followed by its gate.
    let [pairs, keys, values] = layer.project_heads(x, spec.head_size, 2)?;
    let pairs = pairs.split_axis(1, pairs.dim(1)?.div_floor(2))?;
    let attention = layer.attend(pairs.select_index(2, 0)?, &layer.append_kv(keys, values, spec)?, spec)?;
    let gates = pairs.select_index(2, 1)?;
    layer.project_attention(attention.reshape(&gates.shape())?.mul(gates.sigmoid()?)?.flatten(1..3)?)
}

fn apply_delta_net<'g>(layer: Layer<'_, 'g>, x: Value<'g>) -> Result<Value<'g>> {
    let Network { graph, config, weights, width, .. } = layer.network;
    let head_size = config.get_count("ssm.state_size")?;
    let key_head_count = config.get_count("ssm.group_count")?;
    let head_count = config.get_count("ssm.time_step_rank")?;
    let max_size = head_size.max(key_head_count).max(head_count);
    ensure!(max_size <= MAX_SIZE, Unsupported, "expected ssm sizes of at most {MAX_SIZE}, got {max_size}");
    let channel_count = (2 * key_head_count + head_count) * head_size;

    graph.set_origin(&layer.qualify_name("attn_qkv"));
    let outputs = [("attn_qkv", channel_count), ("attn_gate", head_count * head_size)];
    let [qkv, gate] = layer.get_matrix_pair("attn_qkv_gate", outputs, x)?;
    let [beta, alpha] =
        layer.get_matrix_pair("ssm_beta_alpha", [("ssm_beta", head_count), ("ssm_alpha", head_count)], x)?;
    let norm = Some(layer.get_rms_norm("attn_norm", *width)?);
    let projected = project(x, &[qkv, beta, alpha], norm)?;
    let select_columns = |first: usize, count: usize| projected.narrow(1, first as i64, count as i64);
    let get_vector = |name: &str| weights.get_tensor(&layer.qualify_name(name), &[head_count]);
    let time_step = select_columns(channel_count + head_count, head_count)?.add(get_vector("ssm_dt.bias")?)?;
    let log_decay = Activation::Softplus.apply(time_step)?.mul(get_vector("ssm_a")?)?;
    let beta = select_columns(channel_count, head_count)?.sigmoid()?;

    let convolved =
        layer.convolve(select_columns(0, channel_count)?, "ssm_conv1d", config.get_count("ssm.conv_kernel")?, None)?;
    let heads = convolved.split_axis(1, (channel_count / head_size) as i64)?.unsqueeze(0)?;
    let select_heads = |first: usize, count: usize| heads.narrow(2, first as i64, count as i64);
    let RmsNorm { weight: norm_weight, epsilon } = layer.get_rms_norm("ssm_norm", head_size)?;
    let state = layer.network.add_state(&[head_count, head_size, head_size].map(|size| SymInt::from(size as i64)))?;
    let inputs = DeltaRuleInputs {
        queries: select_heads(0, key_head_count)?,
        keys: select_heads(key_head_count, key_head_count)?,
        values: select_heads(2 * key_head_count, head_count)?,
        log_decay,
        beta,
        state: state.value,
    };
    let scale = (head_size as f32).sqrt().recip();
    let options = DeltaRuleOptions { scale: scale.into(), norm_epsilon: Some(epsilon.into()), tiles_heads: true };
    let (results, next_state) = apply_delta_rule(inputs, options)?;
    state.store(next_state)?;

    let results = layer.select_needed_rows(results.squeeze(0)?.flatten(1..3)?)?;
    let gate = project(layer.select_needed_rows(x)?, &[gate], norm)?;
    let gated = apply_gated_rms_norm(results, norm_weight, gate, Activation::Silu, epsilon)?;
    layer.project(gated, &[("ssm_out", *width)], None)
}
