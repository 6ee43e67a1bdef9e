// Tests on the CPU that speculative decoding, the size of a step and the prefix cache change no result.
import assert from "node:assert/strict";
import { test } from "node:test";
import { buildGemma3, buildLlama } from "./support/architectures.mjs";
import { loadForTest } from "./support/fixtures.mjs";
import { encodeGguf } from "./support/gguf-writer.mjs";

const MODELS = { llama: encodeGguf(buildLlama({ type: "q4_0" })), gemma3: encodeGguf(buildGemma3()) };
/** With only these tokens likely, a random model repeats itself often enough for accepted and rejected drafts. */
const LOGIT_BIAS = { 97: 1000, 98: 1000 };
/** The completion crosses position 256, where the second block of the KV cache starts. */
const PROMPT = Uint32Array.from({ length: 220 }, (_, index) => (index % 23 === 0 ? 98 : 97));
const SAMPLING_OPTIONS = [
  { temperature: 0 },
  { temperature: 3, seed: 1, topP: 1 },
  { temperature: 2, topP: 1, seed: 2, repetitionPenalty: 1.3 },
  { temperature: 0, frequencyPenalty: 0.5 },
];

for (const [name, bytes] of Object.entries(MODELS)) {
  for (const kvCacheType of ["f16", "q8_0"]) {
    test(`speculation changes no token and no logprob of ${name} with the ${kvCacheType} cache`, async (t) => {
      const model = await loadForTest(t, bytes, { kvCacheType });
      for (const options of SAMPLING_OPTIONS) {
        const request = { prompt: PROMPT, maxTokens: 80, logitBias: LOGIT_BIAS, logprobs: 2, ...options };
        const expected = await model.generate({ ...request, speculativeDecoding: false });
        const actual = await model.generate(request);
        assert.deepEqual(actual.tokenIds, expected.tokenIds, JSON.stringify(options));
        assert.deepEqual(actual.logprobs, expected.logprobs, JSON.stringify(options));
      }
    });
  }
}

test("the q8_0 cache has nearly the logits of the f16 cache, also after a sliding window's ring has wrapped", async (t) => {
  const tokenIds = Uint32Array.from({ length: 600 }, (_, index) => (index * index + 7 * index) % 256);
  const computeLogits = async (kvCacheType, chunkSize) =>
    (await (await loadForTest(t, MODELS.gemma3, { kvCacheType })).computeLogits(tokenIds, { chunkSize })).data;
  const expected = await computeLogits("f16", 256);
  const actual = await computeLogits("q8_0", 37);
  const sumSquares = (values) => values.reduce((sum, value) => sum + value * value, 0);
  const error = Math.sqrt(sumSquares(actual.map((logit, index) => logit - expected[index])) / sumSquares(expected));
  assert.ok(error > 0 && error < 0.03, `the relative error is ${error}`);
});
