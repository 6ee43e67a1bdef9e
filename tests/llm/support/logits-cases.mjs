// The models whose logits are compared with llama.cpp's. After a change here, run scripts/fixtures/llm-logits.mjs.
import fs from "node:fs";
import * as architectures from "./architectures.mjs";
import { float32, TENSOR_TYPES } from "./gguf-writer.mjs";
import { createFloatTensor } from "./random-tensors.mjs";
import { VOCABULARY_SIZE } from "./vocabulary.mjs";

const { buildGemma3, buildLlama, buildPhi3, buildQwen2, buildQwen3 } = architectures;

export const CONTEXT_LENGTH = 256;
export const TOKEN_IDS = Array.from({ length: 40 }, (_, index) => (17 + 83 * index * index + index) % VOCABULARY_SIZE);
/** The positions whose logits are stored. Each depends on the keys and values of all earlier positions. */
export const CHECKED_POSITIONS = [0, 1, 6, 7, 12, 17, 23, 32, 38, 39];
/** Logits are stored as int16 multiples of this step. */
export const LOGIT_STEP = 1 / 1024;
export const FIXTURE_DIRECTORY = new URL("../fixtures/logits/", import.meta.url);

/** The smallest sizes whose rows are whole blocks of every type. */
const BLOCK_SIZES = { layerCount: 1, width: 256, feedForwardLength: 512 };
const selectMixedType = (name) => (/attn_v|ffn_down|^output|^token_embd/.test(name) ? "q6_k" : "q4_k");

const createScalingParameters = (type, factor, originalLength) => ({
  "rope.scaling.type": type,
  "rope.scaling.factor": float32(factor),
  "rope.scaling.original_context_length": originalLength,
});

function buildLongRopePhi3(originalLength) {
  const model = buildPhi3().addFloats("rope_factors_long.weight", [12], 4, 1);
  return model.addFloats("rope_factors_short.weight", [12], 1.5, 0.25).setParameters({
    "rope.scaling.original_context_length": originalLength,
    "rope.scaling.attn_factor": float32(1.2),
  });
}

/** Builds a model whose feed-forward activations and residual stream exceed 65,504, the largest float16. */
function buildOutlierLlama() {
  const model = buildLlama({ type: "q8_0" });
  return model.setTensor(createFloatTensor("blk.0.ffn_norm.weight", [model.width], () => 400));
}

const typeCases = Object.keys(TENSOR_TYPES)
  .filter((type) => !["f16", "i32"].includes(type))
  .map((type) => [`llama-${type}`, () => buildLlama({ ...BLOCK_SIZES, type })]);

/** A function that builds each model, by the name of its case. */
export const LOGITS_CASES = {
  llama: () => buildLlama(),
  "llama-tied-multi-query": () => buildLlama({ isTied: true, width: 96, headCount: 3, kvHeadCount: 1 }),
  "llama-multi-head": () => buildLlama({ width: 160, headCount: 2, kvHeadCount: 2, type: "q5_0" }),
  "llama-rope-freqs": () => buildLlama().addFloats("rope_freqs.weight", [16], 4, 1.5),
  "llama-linear-rope": () => buildLlama().setParameters(createScalingParameters("linear", 4)),
  "llama-yarn": () => buildLlama().setParameters(createScalingParameters("yarn", 8, 512)),
  "llama-outliers": buildOutlierLlama,
  "llama-mixed": () => buildLlama({ ...BLOCK_SIZES, layerCount: 2, isTied: true, type: selectMixedType }),
  ...Object.fromEntries(typeCases),
  qwen2: () => buildQwen2(),
  "qwen2-q4_0": () => buildQwen2({ isTied: true, type: "q4_0" }),
  qwen3: () => buildQwen3(),
  "qwen3-mixed": () => buildQwen3({ ...BLOCK_SIZES, headSize: 128, type: selectMixedType }),
  gemma3: () => buildGemma3().setParameters(createScalingParameters("linear", 8)),
  "gemma3-q8_0": () => buildGemma3({ kvHeadCount: 1, type: "q8_0" }),
  "gemma3-small": () =>
    buildGemma3({ width: 32, feedForwardLength: 32, headCount: 2, kvHeadCount: 1, headSize: 16, type: "q8_0" }),
  "phi3-short-rope": () => buildLongRopePhi3(CONTEXT_LENGTH),
  "phi3-long-rope": () => buildLongRopePhi3(CONTEXT_LENGTH / 2),
  smollm3: () => architectures.buildSmollm3(),
  granite: () => architectures.buildGranite(),
  qwen3moe: () => architectures.buildQwen3Moe(),
  lfm2: () => architectures.buildLfm2(),
  qwen35: () => architectures.buildQwen35(),
  gemma4: () => architectures.buildGemma4(),
};

/** Returns the `sha256` of the case's model, llama.cpp's `logits` at each checked position, and `maxKlDivergence`. */
export function readReference(name) {
  const values = new Int16Array(new Uint8Array(fs.readFileSync(new URL(`${name}.bin`, FIXTURE_DIRECTORY))).buffer);
  const logits = CHECKED_POSITIONS.map((_, index) =>
    Array.from(values.subarray(index * VOCABULARY_SIZE, (index + 1) * VOCABULARY_SIZE), (value) => value * LOGIT_STEP),
  );
  return { logits, ...JSON.parse(fs.readFileSync(new URL("cases.json", FIXTURE_DIRECTORY), "utf8"))[name] };
}
