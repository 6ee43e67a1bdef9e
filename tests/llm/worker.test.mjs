// Runs a language model in a Web Worker, in Chromium.
import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { loadLanguageModelInWorker } from "tensorspan/llm/worker";
import { openPage } from "../support/browser.mjs";
import { encodeConstantModel, encodeScriptedModel } from "./support/bigram-model.mjs";
import {
  assertMatchesEncoderReference,
  ENCODER_CASES,
  encodeEncoderCase,
  isRerankCase,
  QUERY,
  TEXTS,
} from "./support/encoder-cases.mjs";
import { GREETING } from "./support/fixtures.mjs";
import { TOKEN_IDS } from "./support/logits-cases.mjs";
import { assertMatchesReference, encodeLogitsCase } from "./support/logits-check.mjs";

const PIECES = ["Good", " morning"];
const EMBED_CASE = Object.keys(ENCODER_CASES).find((name) => !isRerankCase(name));
const RERANK_CASE = Object.keys(ENCODER_CASES).find(isRerankCase);
let browserPage;

before(async () => {
  const files = {
    "/llama.gguf": encodeLogitsCase("llama"),
    "/embed.gguf": encodeEncoderCase(EMBED_CASE),
    "/rerank.gguf": encodeEncoderCase(RERANK_CASE),
    "/scripted.gguf": encodeScriptedModel(PIECES),
    "/endless.gguf": encodeConstantModel({ a: 0 }),
  };
  browserPage = await openPage({ files, isolated: true });
  await browserPage.page.evaluate(async () => {
    Object.assign(globalThis, await import("tensorspan/llm/worker"));
    globalThis.describeError = (promise) =>
      promise.catch(({ name, code }) => (name === "TensorspanError" ? code : name));
  });
});
after(() => browserPage?.close());

test("a model in a worker has the interface of one in the page, and the page does not load the runtime", async () => {
  const actual = await browserPage.page.evaluate(async (messages) => {
    const progress = [];
    const options = { contextLength: 99, threads: 2, onProgress: ({ name }) => progress.push(name) };
    const model = await loadLanguageModelInWorker("scripted.gguf", options);
    const texts = [];
    for await (const { text } of model.generateStream({ messages })) texts.push(text);
    const { text, tokenIds } = await model.generate({ prompt: model.tokenizer.encode("x") });
    const hasRuntime = performance.getEntriesByType("resource").some(({ name }) => /runtime.*\.wasm/.test(name));
    const { createOpenAiHandler, LanguageModel } = await import("tensorspan/llm");
    const response = await createOpenAiHandler(model)("/v1/completions", { method: "POST", body: '{"prompt":"x"}' });
    const missingMembers = Object.getOwnPropertyNames(LanguageModel.prototype).filter((name) => !(name in model));
    model.dispose();
    return {
      properties: [model.architecture, model.contextLength, model.device],
      texts: [texts.join(""), text, model.tokenizer.decode(tokenIds), (await response.json()).choices[0].text],
      progressName: progress.at(-1).split("/").at(-1),
      hasRuntime,
      missingMembers,
    };
  }, GREETING);
  assert.deepEqual(actual, {
    properties: ["llama", 99, "cpu"],
    texts: Array(4).fill(PIECES.join("")),
    progressName: "scripted.gguf",
    hasRuntime: false,
    missingMembers: [],
  });
});

test("logits come back as a tensor, from a Blob", async () => {
  const { isTensor, values } = await browserPage.page.evaluate(async (tokenIds) => {
    const model = await loadLanguageModelInWorker(await (await fetch("/llama.gguf")).blob());
    const logits = await model.computeLogits(tokenIds).finally(model.dispose);
    return { isTensor: logits instanceof Tensor, values: [...logits.data] };
  }, TOKEN_IDS);
  assert.ok(isTensor);
  assertMatchesReference("llama", values, "cpu");
});

test("a worker generates on WebGPU", async () => {
  const actual = await browserPage.page.evaluate(async () => {
    const model = await loadLanguageModelInWorker("/scripted.gguf", { device: "webgpu" });
    const { text } = await model.generate({ prompt: "", maxTokens: 1, temperature: 0 }).finally(model.dispose);
    return [model.device, text];
  });
  assert.deepEqual(actual, ["webgpu", PIECES[0]]);
});

test("a worker embeds and reranks", async () => {
  const actual = await browserPage.page.evaluate(
    async ({ query, texts }) => {
      const embedder = await loadLanguageModelInWorker("/embed.gguf");
      const { shape, data } = await embedder.embed(texts, { normalize: false }).finally(embedder.dispose);
      const reranker = await loadLanguageModelInWorker("/rerank.gguf");
      const ranking = await reranker.rerank(query, texts).finally(reranker.dispose);
      const scores = ranking.sort((a, b) => a.index - b.index).map(({ score }) => score);
      return { shape, width: embedder.embeddingSize, tasks: [embedder.task, reranker.task], values: [...data], scores };
    },
    { query: QUERY, texts: TEXTS },
  );
  assert.deepEqual(
    [actual.shape, actual.tasks],
    [
      [TEXTS.length, actual.width],
      ["embed", "rerank"],
    ],
  );
  assertMatchesEncoderReference(EMBED_CASE, actual.values);
  assertMatchesEncoderReference(RERANK_CASE, actual.scores);
});

test("the page finds the tokenizer of an ONNX model that is named by its own file", async () => {
  const tokenizer = { model: { type: "BPE", vocab: { a: 0, b: 1, ab: 2 }, merges: ["a b"] } };
  browserPage.site.files["/repository/tokenizer.json"] = JSON.stringify(tokenizer);
  const tokenIds = await browserPage.page.evaluate(async () => {
    const { loadTokenizer } = await import("tensorspan/llm");
    return [...(await loadTokenizer("/repository/onnx/model_q4.onnx")).encode("abb")];
  });
  assert.deepEqual(tokenIds, [2, 1]);
});

test("an abort and a left stream stop the worker's generation, and dispose ends every request", async () => {
  const actual = await browserPage.page.evaluate(async () => {
    const model = await loadLanguageModelInWorker("/endless.gguf");
    const abortError = await describeError(model.generate({ prompt: "y", signal: AbortSignal.timeout(5) }));
    for await (const _ of model.generateStream({ prompt: "x" })) break;
    const { usage } = await model.generate({ prompt: `x${"a".repeat(4000)}`, maxTokens: 1 });
    const runningRequest = describeError(model.generate({ prompt: "x" }));
    model.dispose();
    const errors = [abortError, await runningRequest, await describeError(model.generate({ prompt: "x" }))];
    return { errors, wasCanceled: usage.cachedTokens < 4000 };
  });
  assert.deepEqual(actual, { errors: ["TimeoutError", "Disposed", "Disposed"], wasCanceled: true });
});

test("errors keep their codes, and an argument that cannot be cloned is InvalidArgument", async () => {
  const actual = await browserPage.page.evaluate(async () => {
    const model = await loadLanguageModelInWorker("/scripted.gguf");
    const failingCalls = [
      model.generate({ prompt: "x", topP: 2 }),
      model.generate({ messages: [], templateVariables: { format() {} } }),
      loadLanguageModelInWorker("/absent.gguf"),
      loadLanguageModelInWorker(await fetch("/scripted.gguf")),
      loadLanguageModelInWorker("/scripted.gguf", { fetch }),
      loadLanguageModelInWorker("/scripted.gguf", { signal: AbortSignal.abort() }),
    ];
    return Promise.all(failingCalls.map(describeError)).finally(model.dispose);
  });
  assert.deepEqual(actual, [
    "InvalidArgument",
    "InvalidArgument",
    "NotFound",
    "InvalidArgument",
    "InvalidArgument",
    "AbortError",
  ]);
});

test("a worker whose script cannot run rejects the load", async (t) => {
  const { files } = browserPage.site;
  t.after(() => delete files["/pkg/web/llm-worker-script.js"]);
  files["/pkg/web/llm-worker-script.js"] = 'import "./absent.js";';
  assert.equal(
    await browserPage.page.evaluate(() => describeError(loadLanguageModelInWorker("/scripted.gguf"))),
    "Unavailable",
  );
});

test("a host without Web Workers is UnsupportedHost", () =>
  assert.rejects(loadLanguageModelInWorker("model.gguf"), { code: "UnsupportedHost" }));
