// Estimates the size of a decoder's KV cache.
import { getArchitectureValue, getHyperparameter, getTextConfig, parseCounts, parseFlag } from "./hyperparameters.js";
import type { JsonObject, Model } from "./model.js";

/** The dimensions of a decoder. The field names are part of the output of `inspect --json`. */
export interface LanguageModel {
  layers: number;
  /** The hidden size. */
  width?: number;
  heads: number;
  /** The maximum context length that the model was trained for. */
  contextLength?: number;
  /** The number of values that one token adds to the KV cache, summed over all layers. */
  cacheValuesPerToken: number;
}

export const CACHE_BYTES_PER_VALUE = { float16: 2, float32: 4, q8_0: 34 / 32, q4_0: 18 / 32 };

export type CacheDtype = keyof typeof CACHE_BYTES_PER_VALUE;

/** GGUF architectures without causal self-attention over one sequence: encoders, diffusion models and T5. */
const NON_DECODER_ARCHITECTURE = /bert|^t5|encoder|embedding|^(clip|dream|llada|wavtokenizer)/;
/** Encoder families that have a class named like a decoder's, which is causal only if its config says so. */
const ENCODER_CLASS = /^(.*Bert|.*Roberta|Camembert|Flaubert|Electra|Ernie(?!4)|BigBird|RoFormer|XLM|XLNet)/;
const RECURRENT_LAYER_TYPE = /linear|mamba|conv|recurrent/;

function isDecoderConfig(config: JsonObject): boolean {
  const textConfig = getTextConfig(config);
  const className = String(Object(config.architectures)[0] ?? "");
  if (parseFlag(textConfig.is_encoder_decoder) || parseFlag(textConfig.use_bidirectional_attention)) return false;
  if (parseFlag(textConfig.is_causal) === false) return false;
  if (ENCODER_CLASS.test(className) && !className.includes("Decoder")) {
    return parseFlag(textConfig.is_decoder ?? textConfig.causal) === true;
  }
  if (/CausalLM|LMHead|ChatGLM|ChatModel/.test(className)) return true;
  if (className.includes("Generation"))
    return (textConfig.encoder_layers ?? textConfig.num_decoder_layers) === undefined;
  // A multimodal class may have any name, as Qwen2_5OmniModel and MiniCPMV do. Its config then names the decoder's.
  if (/CausalLM|Generation/.test(String(textConfig.architectures))) return true;
  if ("AutoModelForCausalLM" in Object(config.auto_map) && config.vision_config !== undefined) return true;
  return className === "" && textConfig.num_key_value_heads !== undefined;
}

function isDecoder(model: Model): boolean {
  const architecture = model.metadata.get("general.architecture");
  if (architecture === undefined) return isDecoderConfig(model.config ?? {});
  const isCausal = parseFlag(getArchitectureValue(model, "attention.causal"));
  return isCausal ?? !NON_DECODER_ARCHITECTURE.test(String(architecture));
}

/** Returns the number of KV heads, as one value or as one value per layer. */
function getKvHeadCounts(model: Model): number[] {
  const config = getTextConfig(model.config);
  const attentionConfig: JsonObject = Object(config.attn_config);
  // Falcon ignores `multi_query` in its new decoder architecture, which its first releases marked with `n_head_kv`.
  const isNewFalcon = parseFlag(config.new_decoder_architecture) ?? config.n_head_kv !== undefined;
  const isMultiQuery = parseFlag(config.multi_query) && !isNewFalcon;
  if (isMultiQuery || attentionConfig.attn_type === "multiquery_attention") return [1];
  const candidates = [
    parseFlag(config.multi_query_attention) ? parseCounts(config.multi_query_group_num) : [],
    parseCounts(attentionConfig.kv_n_heads),
    getHyperparameter(model, "kvHeadCount"),
  ];
  return candidates.find((counts) => counts.length > 0) ?? getHyperparameter(model, "headCount");
}

/** The recurrent layers of a hybrid model have a state of constant size instead of a KV cache. */
function countAttentionLayers(model: Model, layerCount: number): number {
  const { layer_types: layerTypes, full_attention_interval: configInterval } = getTextConfig(model.config);
  if (Array.isArray(layerTypes)) return layerTypes.filter((type) => !RECURRENT_LAYER_TYPE.test(String(type))).length;
  const [interval] = parseCounts(getArchitectureValue(model, "full_attention_interval") ?? configInterval);
  return Math.floor(layerCount / (interval || 1));
}

/** Returns `undefined` unless `model` is a decoder whose dimensions are known. */
export function describeLanguageModel(model: Model): LanguageModel | undefined {
  const [layerCount] = getHyperparameter(model, "layerCount");
  const headCount = getHyperparameter(model, "headCount").find(Boolean);
  if (!layerCount || !headCount || !isDecoder(model)) return undefined;

  const [hiddenSize] = getHyperparameter(model, "hiddenSize");
  const [keyLength = (hiddenSize ?? 0) / headCount] = getHyperparameter(model, "keyLength");
  const [valueLength = keyLength] = getHyperparameter(model, "valueLength");
  const [latentRank] = getHyperparameter(model, "latentRank");
  const [rotaryLength = 0] = getHyperparameter(model, "rotaryLength");
  const [contextLength] = getHyperparameter(model, "contextLength");
  const kvHeadCounts = getKvHeadCounts(model);
  const meanKvHeadCount = kvHeadCounts.reduce((sum, count) => sum + count) / kvHeadCounts.length;
  // Latent attention caches one compressed vector in place of the keys and values of all heads.
  const valuesPerLayer = latentRank ? latentRank + rotaryLength : meanKvHeadCount * (keyLength + valueLength);
  // A per-layer list of head counts already has a zero for each recurrent layer.
  const cachedLayerCount = kvHeadCounts.includes(0) ? layerCount : countAttentionLayers(model, layerCount);
  const cacheValuesPerToken = Math.round(cachedLayerCount * valuesPerLayer);
  if (cacheValuesPerToken === 0) return undefined;
  return { layers: layerCount, width: hiddenSize, heads: headCount, contextLength, cacheValuesPerToken };
}

/** Returns the size of a KV cache in which every attention layer keeps all `tokenCount` tokens. */
export function estimateCacheBytes(model: LanguageModel, tokenCount: number, dtype: CacheDtype = "float16"): number {
  return Math.ceil(model.cacheValuesPerToken * tokenCount * CACHE_BYTES_PER_VALUE[dtype]);
}
