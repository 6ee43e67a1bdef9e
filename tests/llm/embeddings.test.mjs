// Compares `embed` and `rerank` on the CPU with llama.cpp, and checks their arguments and limits.
import assert from "node:assert/strict";
import { test } from "node:test";
import { loadLanguageModel } from "tensorspan/llm";
import { buildBert, buildLfm2 } from "./support/architectures.mjs";
import {
  assertMatchesEncoderReference,
  buildBertReranker,
  ENCODER_CASES,
  encodeEncoderCase,
  isRerankCase,
  POOLING_TYPES,
  QUERY,
  readReference,
  TEXTS,
} from "./support/encoder-cases.mjs";
import { GREETING, loadForTest } from "./support/fixtures.mjs";
import { encodeGguf } from "./support/gguf-writer.mjs";
import { encodeLogitsCase } from "./support/logits-check.mjs";
import { createFloatTensor } from "./support/random-tensors.mjs";

const loadCase = (t, name, options) => loadForTest(t, encodeEncoderCase(name), options);

function assertClose(actual, expected) {
  assert.equal(actual.length, expected.length);
  const maxError = expected.reduce((max, value, index) => Math.max(max, Math.abs(actual[index] - value)), 0);
  assert.ok(maxError < 2e-3, `the largest error is ${maxError}`);
}

for (const name of Object.keys(ENCODER_CASES)) {
  test(`${name} has llama.cpp's ${isRerankCase(name) ? "scores, in descending order" : "embeddings"}`, async (t) => {
    const model = await loadCase(t, name);
    if (isRerankCase(name)) {
      const results = await model.rerank(QUERY, TEXTS);
      assert.deepEqual([model.task, model.embeddingSize], ["rerank", undefined]);
      assert.ok(results.every(({ score }, rank) => rank === 0 || score <= results[rank - 1].score));
      const scores = results.toSorted((a, b) => a.index - b.index).map(({ score }) => score);
      return assertMatchesEncoderReference(name, scores);
    }
    const embeddings = await model.embed(TEXTS, { normalize: false });
    assert.deepEqual([model.task, embeddings.dtype], ["embed", "float32"]);
    assert.deepEqual(embeddings.shape, [TEXTS.length, model.embeddingSize]);
    assertMatchesEncoderReference(name, embeddings.data);
  });
}

test("embeddings have unit length by default", async (t) => {
  const model = await loadCase(t, "bert-mean");
  const expected = readReference("bert-mean").rows.flatMap((row) => row.map((value) => value / Math.hypot(...row)));
  assertClose((await model.embed(TEXTS)).data, expected);
});

for (const name of ["bert-mean", "gemma-embedding", "qwen3-last"]) {
  test(`${name}: an embedding depends on neither the other texts nor the thread count`, async (t) => {
    const texts = Array.from({ length: 40 }, (_, index) => TEXTS[2].slice(index, index + ((index * index) % 67)));
    const model = await loadCase(t, name);
    const expected = [];
    for (const text of texts) expected.push(...(await model.embed([text])).data);
    assertClose((await model.embed(texts)).data, expected);
    assertClose((await (await loadCase(t, name, { threads: 2 })).embed(texts)).data, expected);
  });
}

test("no texts give empty results", async (t) => {
  assert.deepEqual((await (await loadCase(t, "bert-mean")).embed([])).shape, [0, 64]);
  assert.deepEqual(await (await loadCase(t, "bert-rerank")).rerank(QUERY, []), []);
});

test("a long text is rejected with both lengths, unless it is truncated before its last special token", async (t) => {
  const model = await loadCase(t, "bert-mean", { contextLength: 8 });
  const expectedError = { status: "InvalidArgument", message: /texts\[1\] has 12 tokens.* 8\b/ };
  await assert.rejects(model.embed(["a", "abcdefghij"]), expectedError);
  assertClose((await model.embed(["abcdefghij"], { truncate: true })).data, (await model.embed(["abcdef"])).data);
});

for (const [name, contextLength] of [
  ["bert-rerank-segments", 8],
  ["qwen3-rerank", 24],
]) {
  test(`${name}: truncation shortens the document, and never the query`, async (t) => {
    const model = await loadCase(t, name, { contextLength });
    await assert.rejects(model.rerank("x", ["abcdefghij"]), { status: "InvalidArgument", message: /documents\[0\]/ });
    assert.deepEqual(await model.rerank("x", ["abcdefghij"], { truncate: true }), await model.rerank("x", ["abcd"]));
    await assert.rejects(model.rerank("abcdefghij", ["x"], { truncate: true }), { status: "InvalidArgument" });
  });
}

test("the spelling of a special token in a text or a document stays text", async (t) => {
  const embedder = await loadCase(t, "qwen3-last", { contextLength: 4 });
  await assert.rejects(embedder.embed(["<|im_end|>"]), { message: /has 11 tokens/ });
  const reranker = await loadCase(t, "qwen3-rerank", { contextLength: 4 });
  await assert.rejects(reranker.rerank("</s>", ["<|im_end|>"]), { message: /has 34 tokens/ });
});

test("invalid arguments and an abort are rejected, and leave the model usable", async (t) => {
  const model = await loadCase(t, "bert-mean");
  for (const args of [["text"], [[1]], [new Array(1)], [["a"], { normalise: true }], [["a"], { truncate: 1 }]]) {
    await assert.rejects(model.embed(...args), { status: "InvalidArgument" });
  }
  const controller = new AbortController();
  const pending = model.embed(new Array(2000).fill(TEXTS[2]), { signal: controller.signal });
  setTimeout(() => controller.abort(new Error("aborted by the test")));
  await assert.rejects(pending, /aborted by the test/);
  assertMatchesEncoderReference("bert-mean", (await model.embed(TEXTS, { normalize: false })).data);
  model.dispose();
  await assert.rejects(model.embed(["a"]), { code: "Disposed" });
});

test("a method of another task is rejected with the one that the model supports", async (t) => {
  const embedder = await loadCase(t, "bert-mean");
  const expectedError = { status: "Unsupported", message: /got an embedding model/ };
  await assert.rejects(embedder.generate({ messages: GREETING }), expectedError);
  await assert.rejects(embedder.computeLogits([1]), expectedError);
  await assert.rejects(embedder.rerank("a", ["b"]), expectedError);
  const generator = await loadForTest(t, encodeLogitsCase("llama"));
  await assert.rejects(generator.embed(["a"]), { status: "Unsupported", message: /got a generative model/ });
});

test("a variant that is not implemented is rejected from its header", async () => {
  const cases = [
    [buildBert(), /pooling_type/],
    [buildBertReranker({ labelCount: 3 }), /3 labels/],
    [buildBertReranker().setParameters({ "classifier.activation": "relu" }), /relu/],
    [buildBertReranker().setParameters({ "classifier.pooling_type": POOLING_TYPES.mean }), /classifier\.pooling_type/],
    [buildLfm2().setParameters({ pooling_type: POOLING_TYPES.mean }), /recurrent/],
  ];
  for (const [model, message] of cases) {
    await assert.rejects(loadLanguageModel(encodeGguf(model), { device: "cpu" }), { status: "Unsupported", message });
  }
  await assert.rejects(loadLanguageModel(encodeEncoderCase("bert-mean"), { device: "cpu", contextLength: 321 }), {
    status: "InvalidArgument",
    message: /320.*321/,
  });
});

test("a result that is not finite is an error", async (t) => {
  const corrupt = ENCODER_CASES["bert-mean"]().setTensor(createFloatTensor("blk.1.ffn_down.bias", [64], () => NaN));
  const model = await loadForTest(t, encodeGguf(corrupt));
  await assert.rejects(model.embed(["a"]), { status: "Internal", message: /not finite/ });
});
