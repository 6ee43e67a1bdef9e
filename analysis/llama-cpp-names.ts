// The names that Transformers and PyTorch checkpoints have for the tensors of a llama.cpp model.

/** For each llama.cpp module outside the layers, its names in checkpoints, in order of preference. */
const MODEL_MODULES: Record<string, string> = {
  token_embd: "embed_tokens wte embeddings.word_embeddings word_embeddings embed_in tok_embeddings embeddings shared",
  token_embd_norm: "embeddings.LayerNorm word_embeddings_layernorm embedding_norm",
  token_types: "embeddings.token_type_embeddings",
  position_embd: "embeddings.position_embeddings wpe",
  output_norm: "norm ln_f norm_f final_layer_norm final_layernorm embedding_norm",
  // A tied output matrix is stored only as the embedding.
  output: "lm_head embed_out output embed_tokens wte word_embeddings",
  cls: "classifier.dense pre_classifier pooler.dense classifier",
  "cls.output": "classifier.out_proj classifier",
  per_layer_token_embd: "embed_tokens_per_layer",
  per_layer_model_proj: "per_layer_model_projection",
  per_layer_proj_norm: "per_layer_projection_norm",
  "enc.output_norm": "encoder.final_layer_norm",
  "dec.output_norm": "decoder.final_layer_norm",
};

/** The same for the modules of a layer. */
const LAYER_MODULES: Record<string, string> = {
  attn_norm: "input_layernorm ln_1 ln_mlp norm_1 operator_norm attention_norm norm layer.0.layer_norm",
  attn_norm_2: "ln_attn",
  attn_q: "self_attn.q_proj attn.q_proj attention.self.query attention.q_lin attention.wq layer.0.SelfAttention.q",
  attn_k: "self_attn.k_proj attn.k_proj attention.self.key attention.k_lin attention.wk layer.0.SelfAttention.k",
  attn_v: "self_attn.v_proj attn.v_proj attention.self.value attention.v_lin attention.wv layer.0.SelfAttention.v",
  attn_qkv: `self_attn.qkv_proj attn.qkv_proj attn.c_attn attn.Wqkv attention.query_key_value
    self_attention.query_key_value linear_attn.in_proj_qkv`,
  attn_q_norm: "self_attn.q_norm self_attn.q_layernorm",
  attn_k_norm: "self_attn.k_norm self_attn.k_layernorm",
  attn_gate: "linear_attn.in_proj_z self_attn.gate_proj",
  attn_output: `self_attn.o_proj self_attn.out_proj self_attn.dense attn.o_proj attn.c_proj attn.out_proj
    attention.output.dense attention.out_lin attention.dense attention.wo self_attention.dense`,
  attn_output_norm: "attention.output.LayerNorm sa_layer_norm",
  post_attention_norm: "post_attention_layernorm",
  ffn_norm: `pre_feedforward_layernorm post_attention_layernorm ln_2 norm_2 ffn_norm layer.2.layer_norm
    layer.1.layer_norm`,
  ffn_gate: "mlp.gate_proj feed_forward.w1 layer.1.DenseReluDense.wi_0 layer.2.DenseReluDense.wi_0",
  ffn_up: `mlp.up_proj mlp.gate_up_proj mlp.c_fc mlp.fc1 mlp.dense_h_to_4h intermediate.dense ffn.lin1 ffn.up_proj
    feed_forward.w3 layer.1.DenseReluDense.wi layer.1.DenseReluDense.wi_1 layer.2.DenseReluDense.wi
    layer.2.DenseReluDense.wi_1`,
  ffn_down: `mlp.down_proj mlp.c_proj mlp.fc2 mlp.dense_4h_to_h output.dense ffn.lin2 ffn.down_proj feed_forward.w2
    shared_mlp.output_linear layer.1.DenseReluDense.wo layer.2.DenseReluDense.wo`,
  post_ffw_norm: "post_feedforward_layernorm",
  layer_output_norm: "output.LayerNorm output_layer_norm",

  // Mixtures of experts. `*` is the index of an expert.
  ffn_gate_inp: "mlp.gate block_sparse_moe.gate block_sparse_moe.router.layer feed_forward.gate mlp.router router.proj",
  ffn_gate_exps: "mlp.experts.*.gate_proj block_sparse_moe.experts.*.w1 feed_forward.experts.*.w1",
  ffn_up_exps: "mlp.experts.*.up_proj block_sparse_moe.experts.*.w3 feed_forward.experts.*.w3",
  ffn_down_exps: `mlp.experts.*.down_proj block_sparse_moe.experts.*.w2 feed_forward.experts.*.w2 mlp.experts.down_proj
    experts.down_proj block_sparse_moe.output_linear`,
  ffn_gate_up_exps: "mlp.experts.gate_up_proj experts.gate_up_proj block_sparse_moe.input_linear",
  ffn_gate_inp_shexp: "mlp.shared_expert_gate",
  ffn_gate_shexp: "mlp.shared_expert.gate_proj mlp.shared_experts.gate_proj",
  ffn_up_shexp: "mlp.shared_expert.up_proj mlp.shared_experts.up_proj",
  ffn_down_shexp: "mlp.shared_expert.down_proj mlp.shared_experts.down_proj shared_mlp.output_linear",
  // llama.cpp stores only the halves of this tensor.
  ffn_gate_up: "shared_mlp.input_linear",

  // Recurrent layers.
  "shortconv.conv": "conv.conv",
  "shortconv.in_proj": "conv.in_proj",
  "shortconv.out_proj": "conv.out_proj",
  ssm_in: "mixer.in_proj mamba.in_proj",
  ssm_x: "mixer.x_proj mamba.x_proj",
  ssm_a: "mixer.A_log mamba.A_log linear_attn.A_log",
  ssm_d: "mixer.D mamba.D",
  ssm_dt: "mixer.dt_proj mamba.dt_proj mixer.dt mamba.dt linear_attn.dt",
  ssm_conv1d: "mixer.conv1d mamba.conv1d linear_attn.conv1d",
  ssm_norm: "mixer.norm mamba.norm linear_attn.norm",
  ssm_alpha: "linear_attn.in_proj_a",
  ssm_beta: "linear_attn.in_proj_b",
  ssm_out: "mixer.out_proj mamba.out_proj linear_attn.out_proj",

  // Gemma 4.
  inp_gate: "per_layer_input_gate",
  proj: "per_layer_projection",
  post_norm: "post_per_layer_input_norm",
  layer_output_scale: "layer_scalar",
  pre_ffw_norm_2: "pre_feedforward_layernorm_2",
  post_ffw_norm_1: "post_feedforward_layernorm_1",
  post_ffw_norm_2: "post_feedforward_layernorm_2",

  // T5.
  attn_o: "layer.0.SelfAttention.o",
  attn_rel_b: "layer.0.SelfAttention.relative_attention_bias",
  cross_attn_norm: "layer.1.layer_norm",
  cross_attn_q: "layer.1.EncDecAttention.q",
  cross_attn_k: "layer.1.EncDecAttention.k",
  cross_attn_v: "layer.1.EncDecAttention.v",
  cross_attn_o: "layer.1.EncDecAttention.o",
};

/** The prefixes that training wrappers, task heads and multimodal models add to a name. */
const WRAPPER_PREFIX =
  /^((state_dict|module|_orig_mod|model|language_model|transformer|backbone|gpt_neox|(distil|ro)?berta?)\.)+/;
const LAYER_PREFIX = /^(?:(enc|dec)oder\.block|(?:encoder\.)?layers?|h|blocks)\.(\d+)\./;

/** A llama.cpp tensor name, such as `blk.0.` + `attn_q` + `weight`. */
export interface LlamaCppName {
  /** Empty outside the layers. */
  layerPrefix: string;
  module: string;
  parameter: string;
}

export const isLlamaCppName = (name: string): boolean => /^(((enc|dec)\.)?blk\.\d+|token_embd)\./.test(name);

export function parseLlamaCppName(name: string): LlamaCppName {
  const [, layerPrefix = "", module = "", parameter = "weight"] =
    /^((?:(?:enc|dec)\.)?blk\.\d+\.)?(.*?)(?:\.(weight|bias))?$/s.exec(name) ?? [];
  return { layerPrefix, module, parameter };
}

/** Removes the wrapper prefixes of a checkpoint's tensor name, and replaces the legacy names of norm parameters. */
export const normalizeName = (name: string): string =>
  name
    .replace(WRAPPER_PREFIX, "")
    .replace(/(?<=LayerNorm\.)gamma$/, "weight")
    .replace(/(?<=LayerNorm\.)beta$/, "bias");

/** Returns the form of a checkpoint's tensor name that `listSourceKeys` uses. */
export const getSourceKey = (name: string): string =>
  normalizeName(name)
    .replace(LAYER_PREFIX, (_, stack, layer) => `${stack ? `${stack}.` : ""}blk.${layer}.`)
    .replace(/\.dt_bias$/, ".dt.bias")
    .replace(/(?<!\.(weight|bias))$/, ".weight");

/** Lists the keys that the source of a llama.cpp tensor may have, in order of preference. */
export function listSourceKeys({ layerPrefix, module, parameter }: LlamaCppName): string[] {
  const modules = layerPrefix ? LAYER_MODULES : MODEL_MODULES;
  const sourceModules = Object.hasOwn(modules, module) ? modules[module]?.split(/\s+/) : undefined;
  return (sourceModules ?? []).map((sourceModule) => `${layerPrefix}${sourceModule}.${parameter}`);
}
