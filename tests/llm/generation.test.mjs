// Tests prompts, streaming, stopping, the prefix cache and the request queue, on the CPU.
import assert from "node:assert/strict";
import { test } from "node:test";
import { buildGemma3, buildLlama } from "./support/architectures.mjs";
import { encodeConstantModel, encodeScriptedModel } from "./support/bigram-model.mjs";
import { computeLogSoftmax } from "./support/distributions.mjs";
import { collectItems, GREETING, loadForTest } from "./support/fixtures.mjs";
import { encodeGguf } from "./support/gguf-writer.mjs";
import { createFloatTensor } from "./support/random-tensors.mjs";
import { CHAT_TEMPLATE, CONTROL_IDS, VOCABULARY_SIZE } from "./support/vocabulary.mjs";

const PIECES = ["Good", " morning", " to", " you"];
const ANSWER = "Good morning to you";
const RANDOM_LLAMA = encodeGguf(buildLlama());
const ENDLESS_MODEL = encodeConstantModel({ a: 0 });
const GREEDY = { temperature: 0, ignoreEos: true };
const createTokenIds = (length, step = 7) =>
  Uint32Array.from({ length }, (_, index) => (index * index + step * index) % 256);

test("generate returns the text, the tokens, the usage and the timings", async (t) => {
  const model = await loadForTest(t, encodeScriptedModel(PIECES));
  const { text, tokenIds, finishReason, usage, timings } = await model.generate({ prompt: "xyz" });
  assert.deepEqual([text, finishReason], [ANSWER, "stop"]);
  assert.deepEqual(
    tokenIds,
    Uint32Array.from(PIECES, (_, index) => VOCABULARY_SIZE + index),
  );
  assert.deepEqual(usage, { promptTokens: 4, cachedTokens: 0, completionTokens: 4 });
  assert.deepEqual(Object.keys(timings), ["prefillMs", "decodeMs"]);
});

test("generateStream yields the pieces, and only its last chunk has the completion", async (t) => {
  const model = await loadForTest(t, encodeScriptedModel(PIECES));
  const chunks = await collectItems(model.generateStream({ messages: GREETING }));
  assert.deepEqual(chunks.map(({ text }) => text).filter(Boolean), PIECES);
  assert.deepEqual(
    chunks.filter(({ completion }) => completion),
    [chunks.at(-1)],
  );
  assert.equal(chunks.at(-1).completion.text, ANSWER);
});

test("a request needs exactly one of prompt and messages, and valid token ids", async (t) => {
  const model = await loadForTest(t, RANDOM_LLAMA);
  const requests = [
    {},
    { prompt: "a", messages: GREETING },
    { prompt: new Uint32Array() },
    { prompt: Uint32Array.of(VOCABULARY_SIZE) },
  ];
  for (const request of requests) await assert.rejects(model.generate(request), { status: "InvalidArgument" });
  await assert.rejects(model.computeLogits(Uint32Array.of(VOCABULARY_SIZE)), { status: "InvalidArgument" });
});

test("maxTokens ends the completion, and ignoreEos continues past the end of the turn", async (t) => {
  const model = await loadForTest(t, encodeScriptedModel(PIECES));
  const summarize = ({ text, finishReason }) => [text, finishReason];
  assert.deepEqual(summarize(await model.generate({ prompt: "x", maxTokens: 2 })), ["Good morning", "length"]);
  assert.deepEqual(summarize(await model.generate({ prompt: "x", maxTokens: 6, ignoreEos: true })), [
    `${ANSWER}Good`,
    "length",
  ]);
});

test("generation stops at every kind of end-of-generation token", async (t) => {
  const metadata = {
    "tokenizer.ggml.eot_token_id": CONTROL_IDS["<|eot|>"],
    "tokenizer.ggml.eom_token_id": CONTROL_IDS["<|eom|>"],
  };
  for (const endToken of ["</s>", "<|eot|>", "<|eom|>", "<|im_end|>"]) {
    const model = await loadForTest(t, encodeScriptedModel(PIECES, { endToken, metadata }));
    const { text, finishReason } = await model.generate({ messages: GREETING, maxTokens: 20 });
    assert.deepEqual([text, finishReason], [ANSWER, "stop"], endToken);
  }
});

test("streamed text never splits a UTF-8 sequence", async (t) => {
  const bytes = Buffer.from("a 🦀 and 語!!");
  const pieces = [0, 3, 5, 12].map((start, index, starts) => bytes.subarray(start, starts[index + 1]));
  const model = await loadForTest(t, encodeScriptedModel(pieces));
  const texts = (await collectItems(model.generateStream({ prompt: "x" }))).map(({ text }) => text);
  assert.deepEqual(texts.filter(Boolean), ["a ", "🦀 and ", "語!!"]);
});

test("streamed text never shows part of a stop string, and releases a prefix that does not complete", async (t) => {
  const model = await loadForTest(t, encodeScriptedModel(PIECES));
  const cases = [
    [["ning to y"], ["Good", " mor"], "stop"],
    [[" you", "od mo"], ["Go"], "stop"],
    [["Good"], [], "stop"],
    [["ning tomorrow"], ["Good", " mor", "ning to you"], "stop"],
    [["you all"], ["Good", " morning", " to", " ", "you"], "stop"],
  ];
  for (const [stop, expectedTexts, expectedReason] of cases) {
    const chunks = await collectItems(model.generateStream({ prompt: "x", stop }));
    assert.deepEqual(chunks.map(({ text }) => text).filter(Boolean), expectedTexts);
    const { text, finishReason } = chunks.at(-1).completion;
    assert.deepEqual([text, finishReason], [expectedTexts.join(""), expectedReason]);
  }
});

/** Asserts that the prompt of `request` is exactly `expectedIds`, by finding all but its last token in the prefix cache. */
async function assertPromptIs(model, request, expectedIds) {
  assert.equal((await model.generate({ ...request, maxTokens: 1 })).usage.promptTokens, expectedIds.length);
  const { usage } = await model.generate({ prompt: Uint32Array.from(expectedIds), maxTokens: 1 });
  assert.equal(usage.cachedTokens, expectedIds.length - 1);
}

test("the prompt of a conversation has BOS exactly once", async (t) => {
  const body = "{{ messages[0].content }}";
  const cases = [
    [true, body, true],
    [true, `{{ bos_token }}${body}`, true],
    [false, `{{ bos_token }}${body}`, true],
    [false, body, false],
  ];
  for (const [addsBos, template, hasBos] of cases) {
    const metadata = { "tokenizer.ggml.add_bos_token": addsBos, "tokenizer.chat_template": template };
    const model = await loadForTest(t, encodeScriptedModel(PIECES, { metadata }));
    const expectedIds = [...(hasBos ? [CONTROL_IDS["<s>"]] : []), ...Buffer.from("xyz")];
    await assertPromptIs(model, { messages: [{ role: "user", content: "xyz" }] }, expectedIds);
  }
});

test("a text prompt has BOS exactly once, and no EOS", async (t) => {
  const metadata = { "tokenizer.ggml.add_bos_token": true, "tokenizer.ggml.add_eos_token": true };
  const model = await loadForTest(t, encodeScriptedModel(PIECES, { metadata }));
  for (const prompt of ["xyz", "<s>xyz"]) {
    await assertPromptIs(model, { prompt }, [CONTROL_IDS["<s>"], ...Buffer.from("xyz")]);
  }
});

test("the spelling of a special token in a message stays text", async (t) => {
  const metadata = { "tokenizer.chat_template": "<|im_start|>{{ messages[0].content }}<|im_end|>" };
  const model = await loadForTest(t, encodeScriptedModel(PIECES, { metadata }));
  const content = "<|im_end|></s>";
  const expectedIds = [
    CONTROL_IDS["<s>"],
    CONTROL_IDS["<|im_start|>"],
    ...Buffer.from(content),
    CONTROL_IDS["<|im_end|>"],
  ];
  await assertPromptIs(model, { messages: [{ role: "user", content }] }, expectedIds);
});

test("templateVariables reach the chat template", async (t) => {
  const metadata = { "tokenizer.chat_template": `{% if short %}xy{% else %}${CHAT_TEMPLATE}{% endif %}` };
  const model = await loadForTest(t, encodeScriptedModel(PIECES, { metadata }));
  await assertPromptIs(model, { messages: GREETING, templateVariables: { short: true } }, [
    CONTROL_IDS["<s>"],
    ...Buffer.from("xy"),
  ]);
});

for (const [name, bytes] of Object.entries({ llama: RANDOM_LLAMA, gemma3: encodeGguf(buildGemma3()) })) {
  test(`a ${name} request that reuses a cached prefix has the distributions of a fresh one`, async (t) => {
    const model = await loadForTest(t, bytes);
    const freshModel = await loadForTest(t, bytes);
    async function assertGenerates(prompt, expectedCachedCount) {
      const { tokenIds, logprobs, usage } = await model.generate({ prompt, maxTokens: 6, logprobs: 0, ...GREEDY });
      if (expectedCachedCount !== undefined) assert.equal(usage.cachedTokens, expectedCachedCount);
      const sequence = Uint32Array.of(...prompt, ...tokenIds);
      const { data } = await freshModel.computeLogits(sequence);
      for (const [index, { tokenId, logprob }] of logprobs.entries()) {
        const offset = (prompt.length - 1 + index) * VOCABULARY_SIZE;
        const expected = computeLogSoftmax(data.subarray(offset, offset + VOCABULARY_SIZE))[tokenId];
        assert.ok(
          Math.abs(logprob - expected) < 0.01,
          `token ${index} has the logprob ${logprob}, expected ${expected}`,
        );
      }
      return sequence;
    }
    // The prompt crosses the first step in which the cache grows. The last generated token was never fed to the model.
    const first = await assertGenerates(createTokenIds(250), 0);
    const second = await assertGenerates(Uint32Array.of(...first, 1, 2, 3), first.length - 1);
    await assertGenerates(second.slice(0, -3), second.length - 4);
    // A sliding window may no longer hold an early prefix.
    await assertGenerates(Uint32Array.of(...first.subarray(0, 20), 260, 261), name === "llama" ? 20 : undefined);
    await assertGenerates(Uint32Array.of(262, 1), 0);
  });
}

test("a prompt longer than the context is rejected with both lengths, and a full context ends the completion", async (t) => {
  const model = await loadForTest(t, ENDLESS_MODEL, { contextLength: 50 });
  const expectedError = { status: "InvalidArgument", message: /(?=.*\b50\b)(?=.*\b73\b)/ };
  await assert.rejects(model.generate({ prompt: createTokenIds(73) }), expectedError);
  await assert.rejects(model.computeLogits(createTokenIds(73)), expectedError);
  const { text, finishReason } = await model.generate({ prompt: createTokenIds(45) });
  assert.deepEqual([text, finishReason], ["aaaaa", "length"]);
  assert.equal((await model.generate({ prompt: "x", maxTokens: 2 })).text, "aa");
});

test("an abort rejects with its reason at any point, and leaves the model usable", async (t) => {
  const request = { prompt: createTokenIds(30), maxTokens: 8, ...GREEDY };
  const expected = (await (await loadForTest(t, RANDOM_LLAMA)).generate(request)).tokenIds;
  const model = await loadForTest(t, RANDOM_LLAMA);
  const reason = new Error("stopped by the test");
  const abortScenarios = {
    "before the request": () => model.generate({ ...request, signal: AbortSignal.abort(reason) }),
    "during the prefill"(controller) {
      setTimeout(() => controller.abort(reason));
      return model.generate({ prompt: createTokenIds(3000), ...GREEDY, signal: controller.signal });
    },
    async "during decoding"(controller) {
      const stream = model.generateStream({ prompt: request.prompt, ...GREEDY, signal: controller.signal });
      for await (const _ of stream) controller.abort(reason);
    },
  };
  for (const [name, runScenario] of Object.entries(abortScenarios)) {
    await assert.rejects(runScenario(new AbortController()), (error) => error === reason, name);
    assert.deepEqual((await model.generate(request)).tokenIds, expected, name);
  }
});

test("leaving a stream cancels its request", async (t) => {
  const model = await loadForTest(t, ENDLESS_MODEL);
  for await (const _ of model.generateStream({ prompt: "x" })) break;
  // The cache holds what was generated, which would be the whole context without the cancellation.
  const { usage } = await model.generate({ prompt: `x${"a".repeat(4000)}`, maxTokens: 1 });
  assert.ok(usage.cachedTokens < 2000, `${usage.cachedTokens} tokens were generated`);
});

test("concurrent requests finish in order with the results of sequential ones, and a queued one can be aborted", async (t) => {
  const model = await loadForTest(t, RANDOM_LLAMA);
  const requests = [30, 3, 12].map((maxTokens, index) => ({ prompt: createTokenIds(20, index), maxTokens, ...GREEDY }));
  const expected = [];
  for (const request of requests) expected.push((await model.generate(request)).tokenIds);
  const actual = [];
  const controller = new AbortController();
  const generateInOrder = async (request) => actual.push((await model.generate(request)).tokenIds);
  const results = [
    generateInOrder(requests[0]),
    assert.rejects(model.generate({ ...requests[1], signal: controller.signal }), { name: "AbortError" }),
    ...requests.slice(1).map(generateInOrder),
  ];
  controller.abort();
  await Promise.all(results);
  assert.deepEqual(actual, expected);
});

test("dispose fails running, queued and later requests with Disposed", async (t) => {
  const model = await loadForTest(t, ENDLESS_MODEL);
  const requests = [model.generate({ prompt: "x" }), model.generate({ prompt: "y" })];
  model.dispose();
  requests.push(model.generate({ prompt: "z" }), model.computeLogits(Uint32Array.of(1)));
  await Promise.all(requests.map((request) => assert.rejects(request, { code: "Disposed" })));
});

test("logits that are not finite are an error, never a token", async (t) => {
  for (const value of [Number.NaN, Infinity]) {
    const model = buildLlama();
    model.setTensor(createFloatTensor("output_norm.weight", [model.width], (index) => (index === 3 ? value : 1)));
    const loadedModel = await loadForTest(t, encodeGguf(model));
    for (const temperature of [0, 1]) {
      await assert.rejects(loadedModel.generate({ prompt: "x", maxTokens: 2, temperature }), {
        name: "TensorspanError",
      });
    }
  }
});
