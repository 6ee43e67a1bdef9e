// Gemma 4's per-layer embedding table, which stays in the source.
import assert from "node:assert/strict";
import { test } from "node:test";
import { createFileFetch, createMemoryCache, fetchOffline } from "../source/cache-support.mjs";
import { serveForTest } from "../support/faulty-server.mjs";
import { buildGemma4 } from "./support/architectures.mjs";
import { loadForTest } from "./support/fixtures.mjs";
import { createSyntheticSource } from "./support/large-model.mjs";
import { TOKEN_IDS } from "./support/logits-cases.mjs";
import { assertMatchesReference, encodeLogitsCase } from "./support/logits-check.mjs";

/** Wraps `source`, to count its `readBytes` and to fail while it `isOffline`. */
function createObservedSource(source) {
  return {
    size: source.size,
    readBytes: 0,
    isOffline: false,
    async read(offset, length) {
      if (this.isOffline) throw new Error("the source is offline");
      this.readBytes += length;
      return source.read(offset, length);
    },
  };
}

test("a table that exceeds wasm memory loads, and only the rows of new tokens are read", async (t) => {
  const perLayerWidth = 8192;
  const vocabularySize = 70_000;
  const rowBytes = 4 * perLayerWidth * 2;
  assert.ok(rowBytes * vocabularySize > 2 ** 32);
  const description = buildGemma4({ width: 32, perLayerWidth, vocabularySize });
  // Synthetic weights are mostly 0, and these are divisors.
  description.tensors = description.tensors.filter(({ name }) => name !== "rope_freqs.weight");
  const source = createObservedSource(createSyntheticSource(description));
  const model = await loadForTest(t, source, { maxMemoryBytes: 100e6 });
  assert.ok(source.readBytes < 30e6, `loading read ${source.readBytes} bytes`);
  const tokenIds = [3, 69_999, 3, 35_000];
  source.readBytes = 0;
  await model.computeLogits(tokenIds);
  await model.computeLogits(tokenIds, { chunkSize: 1 });
  assert.equal(source.readBytes, 3 * rowBytes);
});

test("a failed read of a row rejects the request, and the next request reads it again", async (t) => {
  const bytes = encodeLogitsCase("gemma4");
  const read = async (offset, length) => bytes.subarray(offset, offset + length);
  const source = createObservedSource({ size: bytes.length, read });
  const model = await loadForTest(t, source);
  source.isOffline = true;
  await assert.rejects(model.computeLogits(TOKEN_IDS), /the source is offline/);
  source.isOffline = false;
  assertMatchesReference("gemma4", (await model.computeLogits(TOKEN_IDS)).data, "after the failure");
});

const MODEL_URL = "https://example.com/gemma4.gguf";

/** Returns a model whose table is most of its 20 MB, and so extends past the reads of its header. */
async function createLargeTableFile() {
  const description = buildGemma4({ width: 32, perLayerWidth: 512, vocabularySize: 5000 });
  description.tensors = description.tensors.filter(({ name }) => name !== "rope_freqs.weight");
  const source = createSyntheticSource(description);
  return source.read(0, source.size);
}

test("reading a row reports no progress", async (t) => {
  const onProgress = t.mock.fn();
  const model = await loadForTest(t, new Blob([await createLargeTableFile()]), { onProgress });
  const reportCount = onProgress.mock.callCount();
  await model.computeLogits([3, 2500, 4999]);
  assert.ok(reportCount > 0);
  assert.equal(onProgress.mock.callCount(), reportCount);
});

test("with a cache, a load stores the table once, and any token then works offline", async (t) => {
  const bytes = await createLargeTableFile();
  const fetch = createFileFetch({ [MODEL_URL]: bytes });
  const cache = createMemoryCache();
  for (const maxSentBytes of [1.2 * bytes.length, 64]) {
    const reports = [];
    fetch.sentBytes = 0;
    await loadForTest(t, MODEL_URL, { cache, fetch, onProgress: (report) => reports.push(report) });
    assert.ok(fetch.sentBytes <= maxSentBytes, `the load downloaded ${fetch.sentBytes} bytes`);
    assert.equal(reports.at(-1).loaded, bytes.length);
  }
  const tokenIds = [3, 2500, 4999];
  const offlineModel = await loadForTest(t, MODEL_URL, { cache, fetch: fetchOffline, limits: { retries: 0 } });
  const expected = await (await loadForTest(t, bytes)).computeLogits(tokenIds);
  assert.deepEqual((await offlineModel.computeLogits(tokenIds)).data, expected.data);
});

test("a quota that is too small for the table does not fail the load", async (t) => {
  const bytes = await createLargeTableFile();
  const cache = createMemoryCache({ quotaBytes: bytes.length / 2 });
  const server = await serveForTest(t, { "/gemma4.gguf": bytes });
  let readBytes = 0;
  const onRead = (_, byteCount) => {
    readBytes += byteCount;
  };
  const model = await loadForTest(t, `${server.url}/gemma4.gguf`, { cache, onRead });
  assert.ok(readBytes < 0.8 * bytes.length, `the load read ${readBytes} of ${bytes.length} bytes`);
  await model.computeLogits([4999]);
});
