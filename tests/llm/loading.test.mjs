// Tests the sources of a language model, and the rejection of models that are unsupported, corrupt or too large.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { loadLanguageModel } from "tensorspan/llm";
import { root } from "../../scripts/process.mjs";
import { serveForTest } from "../support/faulty-server.mjs";
import { createTempDirectory } from "../support/scratch.mjs";
import { getReservedBytes } from "../support/wasm-memory.mjs";
import { buildLlama } from "./support/architectures.mjs";
import { loadForTest } from "./support/fixtures.mjs";
import { encodeGguf, encodeGgufHeader, encodeSplitGguf, float32 } from "./support/gguf-writer.mjs";
import { createSyntheticSource, LLAMA_8B_OPTIONS } from "./support/large-model.mjs";
import { LOGITS_CASES, TOKEN_IDS } from "./support/logits-cases.mjs";
import { assertMatchesReference, encodeLogitsCase } from "./support/logits-check.mjs";

const LLAMA = encodeLogitsCase("llama");
/** A model of 200 MB in 16 layers. */
const MEDIUM_OPTIONS = { layerCount: 16, width: 1024, feedForwardLength: 3072, headCount: 16, type: "q8_0" };
/** The header is read in growing steps, the last of which may extend past it by this much. */
const HEADER_READ_AHEAD_BYTES = 4 << 20;
/** At most six reads of 16 MiB are in flight. */
const MAX_READ_AHEAD_BYTES = 96 << 20;

async function assertLoadsLlama(t, source, options) {
  const model = await loadForTest(t, source, options);
  assertMatchesReference("llama", (await model.computeLogits(Uint32Array.from(TOKEN_IDS))).data, "llama");
}

/** Returns a `RangeCache` whose `entries` are bytes and headers by key. */
function createMemoryCache() {
  const entries = new Map();
  return {
    entries,
    match: async (key) => entries.get(key) && new Response(entries.get(key).bytes, entries.get(key)),
    async put(key, response) {
      entries.set(key, { bytes: new Uint8Array(await response.arrayBuffer()), headers: response.headers });
    },
  };
}

test("a model loads from every kind of source", async (t) => {
  const directory = createTempDirectory(t);
  const file = path.join(directory, "my model.GGUF");
  fs.writeFileSync(file, LLAMA);
  const url = `${(await serveForTest(t, { "/model.gguf": LLAMA })).url}/model.gguf`;
  const rangelessUrl = `${(await serveForTest(t, { "/model.gguf": LLAMA }, { ignoreRange: true })).url}/model.gguf`;
  const byteSource = { read: async (offset, length) => LLAMA.slice(offset, offset + length) };
  const sources = [
    LLAMA.buffer,
    new Blob([LLAMA]),
    file,
    pathToFileURL(file),
    directory,
    url,
    rangelessUrl,
    new Response(LLAMA),
    byteSource,
  ];
  for (const source of sources) await assertLoadsLlama(t, source);
});

test("a split model loads from any part, and a missing part is NotFound", async (t) => {
  const parts = Object.entries(encodeSplitGguf(LOGITS_CASES.llama(), 3));
  const files = Object.fromEntries(parts.map(([name, bytes]) => [`/${name}`, bytes]));
  const { url } = await serveForTest(t, files);
  for (const [name] of parts) await assertLoadsLlama(t, `${url}/${name}`);
  delete files[`/${parts[2][0]}`];
  await assert.rejects(loadLanguageModel(`${url}/${parts[0][0]}`), { status: "NotFound", message: /00003-of-00003/ });
});

test("onProgress reports the whole file, and an abort rejects the load", async (t) => {
  const source = createSyntheticSource(buildLlama({ ...MEDIUM_OPTIONS, layerCount: 2 }));
  let loadedBytes = 0;
  await loadForTest(t, source, { onProgress: ({ loaded }) => (loadedBytes = loaded) });
  assert.ok(
    loadedBytes >= 0.99 * source.size && loadedBytes <= source.size + HEADER_READ_AHEAD_BYTES,
    `${loadedBytes}`,
  );
  const controller = new AbortController();
  const onProgress = ({ loaded }) => loaded > source.size / 4 && controller.abort();
  await assert.rejects(loadLanguageModel(source, { onProgress, signal: controller.signal }), { name: "AbortError" });
});

test("a cached model is not downloaded again, and an incomplete entry is replaced", async (t) => {
  const server = await serveForTest(t, { "/model.gguf": LLAMA });
  const cache = createMemoryCache();
  await assertLoadsLlama(t, `${server.url}/model.gguf`, { cache });
  const initialBytes = server.bytesSent();
  await assertLoadsLlama(t, `${server.url}/model.gguf`, { cache });
  assert.ok(server.bytesSent() - initialBytes < 1024);
  for (const entry of cache.entries.values()) entry.bytes = entry.bytes.subarray(1);
  await assertLoadsLlama(t, `${server.url}/model.gguf`, { cache });
});

test("the cache entries of a large tensor are bounded", async (t) => {
  const source = createSyntheticSource(
    buildLlama({ ...MEDIUM_OPTIONS, layerCount: 1, vocabularySize: 70_000, isTied: true }),
  );
  const server = await serveForTest(t, { "/model.gguf": await source.read(0, source.size) });
  const entrySizes = [];
  const cache = {
    match: async () => undefined,
    put: async (_, { headers }) => entrySizes.push(Number(headers.get("content-length"))),
  };
  await loadForTest(t, `${server.url}/model.gguf`, { cache });
  assert.ok(
    source.size > 64 << 20 && Math.max(...entrySizes) <= 32 << 20,
    `the largest entry has ${Math.max(...entrySizes)} bytes`,
  );
});

const UNSUPPORTED_MODELS = {
  mamba9: (model) => Object.assign(model.metadata, { "general.architecture": "mamba9" }),
  "future-pre": (model) => Object.assign(model.metadata, { "tokenizer.ggml.pre": "future-pre" }),
  spiral: (model) => model.setParameters({ "rope.scaling.type": "spiral", "rope.scaling.factor": float32(2) }),
  Hadamard: (model) => Object.assign(model.metadata, { "prism.hadamard.version": 1 }),
  "blk.1.attn_extra": (model) => model.addNorm("blk.1.attn_extra"),
  "blk.3.ffn_up": (model) =>
    Object.assign(
      model.tensors.find(({ name }) => name === "blk.3.ffn_up.weight"),
      { type: "i32" },
    ),
};

for (const [cause, editModel] of Object.entries(UNSUPPORTED_MODELS)) {
  test(`a model with an unsupported ${cause} is rejected from its header`, async () => {
    const model = buildLlama(MEDIUM_OPTIONS);
    editModel(model);
    const source = createSyntheticSource(model);
    await assert.rejects(loadLanguageModel(source), {
      status: "Unsupported",
      message: new RegExp(`large.gguf.*${cause}`),
    });
    assert.ok(source.maxReadEnd <= source.headerBytes + HEADER_READ_AHEAD_BYTES);
  });
}

test("a model with a missing or misshapen tensor, or a truncated file, is InvalidArgument", async () => {
  const incompleteModel = buildLlama();
  incompleteModel.tensors = incompleteModel.tensors.filter(({ name }) => name !== "blk.1.attn_v.weight");
  await assert.rejects(loadLanguageModel(encodeGguf(incompleteModel)), {
    status: "InvalidArgument",
    message: /blk\.1\.attn_v/,
  });
  const misshapenModel = buildLlama();
  misshapenModel.tensors.find(({ name }) => name === "blk.0.ffn_norm.weight").shape = [256];
  await assert.rejects(loadLanguageModel(encodeGguf(misshapenModel)), {
    status: "InvalidArgument",
    message: /blk\.0\.ffn_norm/,
  });
  await assert.rejects(loadLanguageModel(LLAMA.subarray(0, -1000)), { code: "TruncatedFile" });
});

test("any value of a hyperparameter gives a model or a typed error, never a crash", async () => {
  const model = buildLlama().setParameters({ "rope.dimension_count": 32, "attention.sliding_window": 0 });
  for (const key of Object.keys(model.metadata).filter((name) => name.startsWith("llama."))) {
    for (const value of [undefined, 0, 3, 2 ** 31, 2 ** 32 - 1, "text", [1], float32(Number.NaN), float32(-1)]) {
      const { header } = encodeGgufHeader({ tensors: model.tensors, metadata: { ...model.metadata, [key]: value } });
      const file = Buffer.concat([header, LLAMA.subarray(encodeGgufHeader(LOGITS_CASES.llama()).header.length)]);
      let loadedModel;
      try {
        loadedModel = await loadLanguageModel(file, { device: "cpu", threads: 1 });
        await loadedModel.generate({ prompt: "x", maxTokens: 2 });
      } catch (error) {
        assert.ok(
          error.name === "TensorspanError" && error.status !== "Internal",
          `${key} = ${JSON.stringify(value)}: ${error}`,
        );
      } finally {
        loadedModel?.dispose();
      }
    }
  }
});

test("a model too large for the CPU is rejected from its header, with both sizes", async () => {
  const source = createSyntheticSource(buildLlama(LLAMA_8B_OPTIONS));
  const message = /large\.gguf.*\d+ MB.*\d+ MB.*would fit/;
  await assert.rejects(loadLanguageModel(source, { device: "cpu" }), { status: "ResourceExhausted", message });
  assert.ok(source.maxReadEnd <= source.headerBytes + HEADER_READ_AHEAD_BYTES);
});

test("the default context length fits in memory, and its cache is not allocated up front", async (t) => {
  // The cache of the model's own context length would take 8 GiB.
  const options = { layerCount: 16, headCount: 8, kvHeadCount: 8, headSize: 128, contextLength: 131072, type: "q8_0" };
  const source = createSyntheticSource(buildLlama(options));
  const initialBytes = getReservedBytes();
  const model = await loadForTest(t, source);
  await model.generate({ prompt: "x", maxTokens: 2, ignoreEos: true });
  assert.ok(model.contextLength >= 4096 && model.contextLength < 65536, `${model.contextLength}`);
  assert.ok(getReservedBytes() - initialBytes < 100e6);
  await assert.rejects(loadLanguageModel(source, { contextLength: 131072 }), { status: "ResourceExhausted" });
});

/** Loads a synthetic model in a new process with the Node `flags`. Returns its error `status`, or its memory use. */
function loadInNewProcess(flags = []) {
  const program = `
    import { getReservedBytes } from "./tests/support/wasm-memory.mjs";
    import { loadLanguageModel } from "tensorspan/llm";
    import { buildLlama } from "./tests/llm/support/architectures.mjs";
    import { createSyntheticSource } from "./tests/llm/support/large-model.mjs";
    const source = createSyntheticSource(buildLlama(${JSON.stringify(MEDIUM_OPTIONS)}));
    let maxReadAheadBytes = 0;
    const onProgress = ({ loaded }) => (maxReadAheadBytes = Math.max(maxReadAheadBytes, loaded - getReservedBytes()));
    const status = await loadLanguageModel(source, { device: "cpu", threads: 1, onProgress })
      .then((model) => model.generate({ prompt: "x".repeat(16), maxTokens: 2, ignoreEos: true }))
      .then(() => undefined, (error) => error.status);
    console.log(JSON.stringify({ status, fileBytes: source.size, wasmBytes: getReservedBytes(), maxReadAheadBytes }));`;
  return JSON.parse(
    execFileSync(process.execPath, [...flags, "--input-type=module", "--eval", program], { cwd: root }),
  );
}

test("weights stay in their blocks, and a fast source is not read far ahead", () => {
  const { status, fileBytes, wasmBytes, maxReadAheadBytes } = loadInNewProcess();
  assert.equal(status, undefined);
  assert.ok(wasmBytes <= 1.15 * fileBytes + 32e6, `a file of ${fileBytes} bytes uses ${wasmBytes} bytes`);
  assert.ok(maxReadAheadBytes <= MAX_READ_AHEAD_BYTES, `${maxReadAheadBytes} bytes were read ahead`);
});

test("a load that runs out of memory rejects", () => {
  assert.equal(loadInNewProcess(["--wasm-max-mem-pages=1600"]).status, "ResourceExhausted");
});

test("a page requests all the chunks of the entry point at once, over six connections", () => {
  const entry = fs.readFileSync(path.join(root, "pkg/web/llm.js"), "utf8");
  const chunkCount = new Set(entry.match(/"\.\/chunk-\w+\.js"/g)).size;
  assert.ok(chunkCount >= 1 && chunkCount <= 6, `expected 1 to 6 chunks, got ${chunkCount}`);
});
