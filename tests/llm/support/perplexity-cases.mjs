// The models and the text whose comparison is checked against llama-perplexity. After a change here, run
// scripts/fixtures/llm-perplexity.mjs.
import fs from "node:fs";
import { buildLlama } from "./architectures.mjs";
import { encodeGguf } from "./gguf-writer.mjs";
import { createFloatTensor } from "./random-tensors.mjs";

export const PERPLEXITY_FIXTURE = new URL("../fixtures/perplexity.json", import.meta.url);
export const WINDOW_LENGTHS = [128, 75];
export const PERPLEXITY_TEXT = Array.from({ length: 24 }, (_, index) => `Line ${index * index} of the text.`).join(" ");

/** Returns two float32 models that differ in one norm. `options` are those of `ModelBuilder`. */
export function encodeModelPair(options) {
  const buildModel = () => buildLlama({ type: "f32", layerCount: 1, ...options });
  const changedNorm = createFloatTensor("blk.0.ffn_norm.weight", [buildModel().width], () => 0.9);
  return { "a.gguf": encodeGguf(buildModel()), "b.gguf": encodeGguf(buildModel().setTensor(changedNorm)) };
}

/** Returns llama-perplexity's results for `windowLength`. */
export const readExpectedMeasures = (windowLength) => JSON.parse(fs.readFileSync(PERPLEXITY_FIXTURE))[windowLength];
