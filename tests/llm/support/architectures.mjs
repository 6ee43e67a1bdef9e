// Builds a model with random weights for each architecture. Each function takes the options of `ModelBuilder`.
import { float32 } from "./gguf-writer.mjs";
import { ModelBuilder } from "./model-builder.mjs";
import { createWordPieceMetadata } from "./vocabulary.mjs";

/** Builds a model whose layers are attention with `attentionOptions`, then a gated feed-forward network. */
function buildTransformer(architecture, options, attentionOptions) {
  const model = new ModelBuilder(architecture, options).addEmbeddings(options);
  return model.addLayers((prefix) => model.addAttention(prefix, attentionOptions).addFeedForward(prefix));
}

export const buildLlama = (options) => buildTransformer("llama", options);
export const buildQwen2 = (options) => buildTransformer("qwen2", options, { hasBias: true });
export const buildQwen3 = (options) => buildTransformer("qwen3", { headSize: 64, ...options }, { hasQkNorm: true });
export const buildSmollm3 = (options) => buildTransformer("smollm3", { layerCount: 5, isTied: true, ...options });

export function buildGemma3({ architecture = "gemma3", ...options } = {}) {
  const model = buildTransformer(
    architecture,
    { layerCount: 7, headSize: 64, isTied: true, ...options },
    { hasQkNorm: true },
  );
  model.setParameters({ "attention.sliding_window": 9 });
  return model.addLayers((prefix) => model.addNorm(`${prefix}post_attention_norm`).addNorm(`${prefix}post_ffw_norm`));
}

export function buildGranite(options) {
  return buildTransformer("granite", options).setParameters({
    embedding_scale: float32(0.5),
    residual_scale: float32(0.6),
    "attention.scale": float32(0.3),
    logit_scale: float32(1.5),
  });
}

export function buildPhi3(options) {
  const model = new ModelBuilder("phi3", options).addEmbeddings(options);
  const { width, feedForwardLength, kvHeadCount, headSize } = model;
  model.setParameters({ "rope.dimension_count": 0.75 * headSize, "attention.sliding_window": 0 });
  return model.addLayers((prefix) => {
    model.addNorm(`${prefix}attn_norm`).addMatrix(`${prefix}attn_qkv`, [width, width + 2 * kvHeadCount * headSize]);
    model.addMatrix(`${prefix}attn_output`, [width, width]).addNorm(`${prefix}ffn_norm`);
    model.addMatrix(`${prefix}ffn_up`, [width, 2 * feedForwardLength]);
    model.addMatrix(`${prefix}ffn_down`, [feedForwardLength, width]);
  });
}

export function buildQwen3Moe({ expertCount = 6, expertLength = 64, ...options } = {}) {
  const model = new ModelBuilder("qwen3moe", options).addEmbeddings(options);
  const { width } = model;
  model.setParameters({ expert_count: expertCount, expert_used_count: 2, expert_feed_forward_length: expertLength });
  return model.addLayers((prefix) => {
    model.addAttention(prefix, { hasQkNorm: true }).addNorm(`${prefix}ffn_norm`);
    model.addFloats(`${prefix}ffn_gate_inp.weight`, [width, expertCount], 0, 0.25);
    model.addMatrix(`${prefix}ffn_gate_exps`, [width, expertLength, expertCount]);
    model.addMatrix(`${prefix}ffn_up_exps`, [width, expertLength, expertCount]);
    model.addMatrix(`${prefix}ffn_down_exps`, [expertLength, width, expertCount]);
  });
}

export function buildLfm2(options) {
  const model = new ModelBuilder("lfm2", { layerCount: 3, ...options });
  const { width, layerCount, kvHeadCount } = model;
  const kvHeadCounts = Array.from({ length: layerCount }, (_, index) => (index % 2) * kvHeadCount);
  model.setParameters({ "attention.head_count_kv": kvHeadCounts, "shortconv.l_cache": 3 });
  return model.addEmbeddings({ isTied: true, normName: "token_embd_norm" }).addLayers((prefix, index) => {
    model.addFeedForward(prefix);
    if (kvHeadCounts[index] > 0) return model.addAttention(prefix, { hasQkNorm: true });
    model.addNorm(`${prefix}attn_norm`).addFloats(`${prefix}shortconv.conv.weight`, [3, width], 0, 0.5);
    model.addMatrix(`${prefix}shortconv.in_proj`, [width, 3 * width]);
    return model.addMatrix(`${prefix}shortconv.out_proj`, [width, width]);
  });
}

export function buildQwen35(options) {
  const model = new ModelBuilder("qwen35", { layerCount: 3, headSize: 64, ...options });
  const { width } = model;
  const stateSize = 32;
  const keyHeadCount = 2;
  const valueHeadCount = 4;
  const valueWidth = valueHeadCount * stateSize;
  const convolutionWidth = 2 * keyHeadCount * stateSize + valueWidth;
  model.setParameters({
    full_attention_interval: 2,
    "rope.dimension_count": 16,
    "rope.dimension_sections": [3, 3, 2, 0],
    "ssm.conv_kernel": 4,
    "ssm.state_size": stateSize,
    "ssm.group_count": keyHeadCount,
    "ssm.time_step_rank": valueHeadCount,
    "ssm.inner_size": valueWidth,
  });
  return model.addEmbeddings(options).addLayers((prefix, index) => {
    model.addFeedForward(prefix, { normName: "post_attention_norm" });
    if (index % 2 === 1) return model.addAttention(prefix, { hasQkNorm: true, queryFactor: 2 });
    model.addNorm(`${prefix}attn_norm`).addMatrix(`${prefix}attn_qkv`, [width, convolutionWidth]);
    model.addMatrix(`${prefix}attn_gate`, [width, valueWidth]);
    model.addFloats(`${prefix}ssm_conv1d.weight`, [4, convolutionWidth], 0, 0.5);
    model.addFloats(`${prefix}ssm_a`, [valueHeadCount], -0.2, 0.1);
    model.addFloats(`${prefix}ssm_dt.bias`, [valueHeadCount], 0, 0.5);
    model
      .addMatrix(`${prefix}ssm_alpha`, [width, valueHeadCount])
      .addMatrix(`${prefix}ssm_beta`, [width, valueHeadCount]);
    return model.addNorm(`${prefix}ssm_norm`, stateSize).addMatrix(`${prefix}ssm_out`, [valueWidth, width]);
  });
}

export function buildGemma4({ perLayerWidth = 32, ...options } = {}) {
  const isSlidingLayer = [true, false, true, false];
  const model = new ModelBuilder("gemma4", { ...options, layerCount: isSlidingLayer.length, headSize: 64 });
  const { width, layerCount, headSize, vocabularySize } = model;
  const slidingHeadSize = 32;
  model.setParameters({
    "attention.sliding_window": 9,
    "attention.sliding_window_pattern": isSlidingLayer,
    "attention.shared_kv_layers": 2,
    "attention.key_length_swa": slidingHeadSize,
    "attention.value_length_swa": slidingHeadSize,
    "rope.dimension_count": headSize,
    "rope.dimension_count_swa": slidingHeadSize,
    "rope.freq_base_swa": float32(50),
    embedding_length_per_layer_input: perLayerWidth,
    final_logit_softcapping: float32(8),
  });
  model.addEmbeddings({ isTied: true }).addFloats("rope_freqs.weight", [headSize / 2], 2, 0.5);
  model.addMatrix("per_layer_token_embd", [layerCount * perLayerWidth, vocabularySize], 2);
  model.addMatrix("per_layer_model_proj", [width, layerCount * perLayerWidth]);
  return model.addNorm("per_layer_proj_norm", perLayerWidth).addLayers((prefix, index) => {
    const layerHeadSize = isSlidingLayer[index] ? slidingHeadSize : headSize;
    model.addAttention(prefix, { headSize: layerHeadSize }).addFeedForward(prefix);
    // This architecture does not scale attention scores, so the query norm does.
    model.addNorm(`${prefix}attn_q_norm`, layerHeadSize, 0.15).addNorm(`${prefix}attn_k_norm`, layerHeadSize);
    for (const name of ["post_attention_norm", "post_ffw_norm", "post_norm"]) model.addNorm(prefix + name);
    model.addMatrix(`${prefix}inp_gate`, [width, perLayerWidth]).addMatrix(`${prefix}proj`, [perLayerWidth, width]);
    model.addFloats(`${prefix}layer_output_scale.weight`, [1], 0.7, 0.1);
  });
}

export function buildBert({ tokenTypeCount = 2, ...options } = {}) {
  const model = new ModelBuilder("bert", { width: 64, headCount: 2, kvHeadCount: 2, contextLength: 320, ...options });
  const { width, feedForwardLength, contextLength, vocabularySize } = model;
  const addBias = (name, length) => model.addFloats(`${name}.bias`, [length], 0, 0.3);
  const addLayerNorm = (name) => addBias(name, width).addNorm(name);
  const addLinear = (name, shape) => addBias(name, shape[1]).addMatrix(name, shape);
  model.metadata = {
    ...Object.fromEntries(Object.entries(model.metadata).filter(([key]) => !key.startsWith("tokenizer."))),
    ...createWordPieceMetadata(),
    "tokenizer.ggml.token_type_count": tokenTypeCount,
  };
  model.setParameters({ "attention.layer_norm_epsilon": float32(1e-12), "attention.causal": false });
  model.addMatrix("token_embd", [width, vocabularySize], Math.sqrt(width));
  model.addFloats("position_embd.weight", [width, contextLength], 0, 1);
  model.addFloats("token_types.weight", [width, tokenTypeCount], 0, 1);
  return addLayerNorm("token_embd_norm").addLayers((prefix) => {
    for (const name of ["attn_q", "attn_k", "attn_v", "attn_output"]) addLinear(prefix + name, [width, width]);
    addLinear(`${prefix}ffn_up`, [width, feedForwardLength]);
    addLinear(`${prefix}ffn_down`, [feedForwardLength, width]);
    for (const name of ["attn_output_norm", "layer_output_norm"]) addLayerNorm(prefix + name);
  });
}
