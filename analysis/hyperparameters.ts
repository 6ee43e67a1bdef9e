// Reads a transformer's hyperparameters from GGUF metadata or from a Transformers `config.json`.
import type { JsonObject, Model } from "./model.js";

type ModelDescription = Pick<Model, "metadata" | "config">;

/** For each hyperparameter: its GGUF key after the architecture's name, followed by its keys in a `config.json`. */
const KEYS = {
  layerCount: ["block_count", "num_hidden_layers", "n_layer", "n_layers", "num_layers", "decoder_layers"],
  hiddenSize: ["embedding_length", "hidden_size", "n_embd", "n_embed", "d_model"],
  headCount: [
    "attention.head_count",
    "num_attention_heads",
    "n_head",
    "n_heads",
    "num_heads",
    "attention_heads",
    "decoder_attention_heads",
  ],
  kvHeadCount: ["attention.head_count_kv", "num_key_value_heads", "num_kv_heads", "n_head_kv", "n_kv_heads"],
  keyLength: ["attention.key_length", "head_dim", "attention_head_dim", "kv_channels"],
  valueLength: ["attention.value_length", "v_head_dim"],
  latentRank: ["attention.kv_lora_rank", "kv_lora_rank"],
  rotaryLength: ["rope.dimension_count", "qk_rope_head_dim"],
  linearKeyHeadCount: ["ssm.group_count", "linear_num_key_heads"],
  linearValueHeadCount: ["ssm.time_step_rank", "linear_num_value_heads"],
  linearKeyLength: ["ssm.state_size", "linear_key_head_dim"],
  contextLength: ["context_length", "max_position_embeddings", "n_positions", "max_seq_len", "seq_length"],
};

const LLAMA_DEFAULTS = { num_hidden_layers: 32, hidden_size: 4096, num_attention_heads: 32 };
const GEMMA2_DEFAULTS = { num_hidden_layers: 26, num_attention_heads: 8, num_key_value_heads: 4, head_dim: 256 };

/** Transformers' defaults by `model_type`. The `text_config` of a multimodal model omits the keys that equal them. */
const CONFIG_DEFAULTS = new Map<unknown, JsonObject>([
  ["llama", LLAMA_DEFAULTS],
  ["mistral", { ...LLAMA_DEFAULTS, num_key_value_heads: 8 }],
  ["gemma", { num_hidden_layers: 28, num_attention_heads: 16, num_key_value_heads: 16, head_dim: 256 }],
  ["gemma2", GEMMA2_DEFAULTS],
  ["gemma3_text", GEMMA2_DEFAULTS],
  ["falcon", { multi_query: true }],
  ["gpt_bigcode", { multi_query: true }],
]);

/** Returns the part of `config` that describes the language model, with defaults filled in. */
export function getTextConfig(config: JsonObject = {}): JsonObject {
  const parent: JsonObject = Object(config.thinker_config ?? config);
  const nested = parent.text_config ?? parent.llm_config ?? parent.language_config;
  const textConfig: JsonObject = { ...parent, ...Object(nested) };
  return { ...CONFIG_DEFAULTS.get(textConfig.model_type), ...textConfig };
}

/** Parses a boolean that may be spelled as text or as a number. Returns `undefined` for any other value. */
export function parseFlag(value: unknown): boolean | undefined {
  const text = String(value).trim().toLowerCase();
  if (text === "true" || text === "1") return true;
  return text === "false" || text === "0" ? false : undefined;
}

/** Parses a count, or a list of counts, in which a number may be spelled as text. Invalid items are dropped. */
export function parseCounts(value: unknown): number[] {
  return [value]
    .flat()
    .map((item) => (typeof item === "string" && item.trim() !== "" ? Number(item) : item))
    .filter((item): item is number => Number.isSafeInteger(item) && (item as number) >= 0);
}

/** Returns the GGUF metadata value `key` of the model's architecture. */
export const getArchitectureValue = ({ metadata }: ModelDescription, key: string): unknown =>
  metadata.get(`${metadata.get("general.architecture")}.${key}`);

/** Returns one value, or one value per layer. The result is empty if the model does not state the hyperparameter. */
export function getHyperparameter(model: ModelDescription, name: keyof typeof KEYS): number[] {
  const [ggufKey = "", ...configKeys] = KEYS[name];
  const ggufValue = getArchitectureValue(model, ggufKey);
  if (ggufValue !== undefined) return parseCounts(ggufValue);
  const textConfig = getTextConfig(model.config);
  return configKeys.map((key) => parseCounts(textConfig[key])).find((counts) => counts.some(Boolean)) ?? [];
}
