// Tests the sampling options on models whose logits are known.
import assert from "node:assert/strict";
import { test } from "node:test";
import { buildLlama } from "./support/architectures.mjs";
import { encodeConstantModel } from "./support/bigram-model.mjs";
import { loadForTest } from "./support/fixtures.mjs";
import { encodeGguf, float32 } from "./support/gguf-writer.mjs";
import {
  assertHasDistribution,
  DISTRIBUTION_CASES,
  GREEDY_CASES,
  LOGITS,
  PROBABILITIES,
} from "./support/sampling-cases.mjs";

for (const [options, weights] of DISTRIBUTION_CASES) {
  test(`${JSON.stringify(options)} samples from the expected distribution`, async (t) => {
    const model = await loadForTest(t, encodeConstantModel(LOGITS));
    const { text } = await model.generate({ prompt: "x", maxTokens: 600, seed: 1, ...options });
    assertHasDistribution(text, weights);
  });
}

for (const [options, expectedText] of GREEDY_CASES) {
  test(`greedy decoding with ${JSON.stringify(options)} gives ${expectedText}`, async (t) => {
    const model = await loadForTest(t, encodeConstantModel(LOGITS));
    const { text } = await model.generate({ prompt: "x", maxTokens: expectedText.length, temperature: 0, ...options });
    assert.equal(text, expectedText);
  });
}

test("the model's metadata provides the defaults, and a request overrides them", async (t) => {
  const metadata = { "general.sampling.top_k": 2, "general.sampling.temp": float32(1) };
  const model = await loadForTest(t, encodeConstantModel(LOGITS, metadata));
  const request = { prompt: "x", maxTokens: 600, seed: 1, topP: 1, minP: 0 };
  assertHasDistribution((await model.generate(request)).text, { a: 5, b: 3 });
  assertHasDistribution((await model.generate({ ...request, topK: 0 })).text, PROBABILITIES);
});

test("logprobs reports the model's distribution, whatever the sampling options", async (t) => {
  const model = await loadForTest(t, encodeConstantModel(LOGITS));
  const { text, tokenIds, logprobs } = await model.generate({
    prompt: "x",
    maxTokens: 20,
    seed: 3,
    temperature: 2,
    logprobs: 3,
  });
  assert.deepEqual(
    logprobs.map(({ tokenId }) => tokenId),
    [...tokenIds],
  );
  assert.equal(logprobs.map((entry) => entry.text).join(""), text);
  for (const entry of logprobs) {
    assert.deepEqual(
      entry.topLogprobs.map((alternative) => alternative.text),
      ["a", "b", "c"],
    );
    for (const { text, logprob } of [entry, ...entry.topLogprobs]) {
      assert.ok(Math.abs(logprob - Math.log(PROBABILITIES[text])) < 1e-3, `${text} has the logprob ${logprob}`);
    }
  }
  assert.equal((await model.generate({ prompt: "x", maxTokens: 1 })).logprobs, undefined);
});

test("a seed reproduces its output for every thread count, and other seeds differ", async (t) => {
  const bytes = encodeGguf(buildLlama({ width: 256, feedForwardLength: 1024, type: "q4_0" }));
  const request = { prompt: "the seed selects the tokens. ".repeat(3), maxTokens: 40, temperature: 1, ignoreEos: true };
  const generateIds = async (model, seed) => (await model.generate({ ...request, seed })).tokenIds;
  const model = await loadForTest(t, bytes);
  const expected = await generateIds(model, 7);
  for (const threads of [2, 3])
    assert.deepEqual(await generateIds(await loadForTest(t, bytes, { threads }), 7), expected);
  assert.notDeepEqual(await generateIds(model, 8), expected);
  assert.notDeepEqual(await generateIds(model), await generateIds(model));
});

test("an option outside its range is InvalidArgument and names the option", async (t) => {
  const model = await loadForTest(t, encodeConstantModel(LOGITS));
  const invalidOptions = [
    ["temperature", -1],
    ["temperature", Number.NaN],
    ["temperature", "1"],
    ["topK", -1],
    ["topK", 1.5],
    ["topP", 1.5],
    ["minP", -0.1],
    ["repetitionPenalty", 0],
    ["presencePenalty", Infinity],
    ["maxTokens", -1],
    ["seed", 0.5],
    ["logitBias", { 100000: 1 }],
    ["logitBias", { 97: Number.NaN }],
    ["stop", [1]],
    ["max_tokens", 5],
  ];
  for (const [name, value] of invalidOptions) {
    const expected = { status: "InvalidArgument", message: new RegExp(name) };
    await assert.rejects(model.generate({ prompt: "x", maxTokens: 1, [name]: value }), expected, `${name}: ${value}`);
  }
});
