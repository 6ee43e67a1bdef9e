// `onProgress` must have one total from its first report, and count up to it.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { encodeGguf, encodeSafetensors, loadCheckpoint, OnnxModel, openCheckpoint, Tensor } from "tensorspan";
import { encodeScriptedModel } from "../llm/support/bigram-model.mjs";
import { loadForTest } from "../llm/support/fixtures.mjs";
import { addPathPrefix, createModelFiles, DECODERS } from "../llm/support/onnx-models.mjs";
import { serveForTest } from "../support/faulty-server.mjs";
import { createTempDirectory } from "../support/scratch.mjs";
import { useTempCache } from "./cache-support.mjs";

const createTensors = (...names) => Object.fromEntries(names.map((name) => [name, Tensor.zeros([200_001])]));
const sumLengths = (files) => Object.values(files).reduce((sum, { length }) => sum + length, 0);

/** Calls `load` with the option `onProgress`, and checks the reports. */
async function assertProgress(expectedTotal, load) {
  const reports = [];
  await load({ onProgress: (progress) => reports.push(progress) });
  assert.deepEqual([...new Set(reports.map(({ total }) => total))], [expectedTotal]);
  const loadedCounts = reports.map(({ loaded }) => loaded);
  assert.deepEqual(
    loadedCounts,
    loadedCounts.toSorted((a, b) => a - b),
  );
  assert.equal(loadedCounts.at(-1), expectedTotal);
  return reports;
}

test("a file has its size as the total, from any source, with or without the cache", async (t) => {
  useTempCache(t);
  const file = await encodeGguf(createTensors("a", "b", "c"));
  const url = `${(await serveForTest(t, { "/m.gguf": file }, { dropAfter: 700_000 })).url}/m.gguf`;
  const response = new Response(file, { headers: { "content-length": file.length } });
  for (const [source, cache] of [[url], [url, true], [url, true], [file], [new Blob([file])], [response]]) {
    await assertProgress(file.length, (options) => loadCheckpoint(source, { ...options, cache }));
  }
});

test("a sharded model has the size of all its files as the total, also if the server hides their sizes", async (t) => {
  const weightMap = { a: "1.safetensors", b: "2.safetensors", c: "2.safetensors" };
  const files = {
    "/model.safetensors.index.json": Buffer.from(JSON.stringify({ weight_map: weightMap })),
    "/1.safetensors": await encodeSafetensors(createTensors("a")),
    "/2.safetensors": await encodeSafetensors(createTensors("b", "c")),
  };
  for (const faults of [{}, { omit: ["content-range"] }]) {
    const { url } = await serveForTest(t, files, faults);
    for (const [name, total] of [
      ["/model.safetensors.index.json", sumLengths(files)],
      ["/2.safetensors", files["/2.safetensors"].length],
    ]) {
      await assertProgress(total, (options) => loadCheckpoint(url + name, options));
    }
  }
});

test("an ONNX model's total includes its external data before that is read", async (t) => {
  const directory = createTempDirectory(t);
  const type = { dtype: "float32", shape: [200_001] };
  const model = (await OnnxModel.create({ externalDataThreshold: 0 }))
    .addInput("x", type)
    .addInitializer("w", createTensors("w").w)
    .addNode({ opType: "Add", inputs: ["x", "w"], outputs: ["y"] })
    .addOutput("y", type);
  await model.save(path.join(directory, "m.onnx"));
  const files = Object.fromEntries(
    fs.readdirSync(directory).map((name) => [`/${name}`, fs.readFileSync(path.join(directory, name))]),
  );
  assert.equal(Object.keys(files).length, 2);
  const { url } = await serveForTest(t, files);
  for (const method of ["open", "peek"]) {
    await assertProgress(sumLengths(files), async (options) => {
      (await (await OnnxModel[method](`${url}/m.onnx`, options)).compile({ device: "cpu", threads: 1 })).dispose();
    });
  }
});

test("a language model counts up to its size", async (t) => {
  const file = encodeScriptedModel(["Hello"]);
  const { url } = await serveForTest(t, { "/m.gguf": file });
  await assertProgress(file.length, (options) => loadForTest(t, `${url}/m.gguf`, options));
});

test("an ONNX language model counts all its files, also offline, where its optional files are absent", async (t) => {
  useTempCache(t);
  const files = addPathPrefix("/repository/", createModelFiles(Object.keys(DECODERS)[0]));
  const server = await serveForTest(
    t,
    Object.fromEntries(Object.entries(files).map(([name, content]) => [name, Buffer.from(content)])),
  );
  const load = (options) => loadForTest(t, `${server.url}/repository/`, { ...options, cache: true });
  await assertProgress(sumLengths(files), load);
  server.close();
  await assertProgress(sumLengths(files), load);
});

test("bytes that are read again are passed to onRead, and are not counted twice", async () => {
  const file = await encodeSafetensors(createTensors("a", "b"));
  let readBytes = 0;
  await assertProgress(file.length, async (options) => {
    const onRead = (_, byteCount) => {
      readBytes += byteCount;
    };
    const { tensors } = await openCheckpoint(new Blob([file]), { ...options, onRead, budgetBytes: 0 });
    readBytes = 0;
    for (const name of ["a", "b", "a"]) await tensors.get(name);
  });
  assert.equal(readBytes, 3 * 4 * 200_001);
});

test("onDownload counts the bytes that are skipped because the server ignores Range", async (t) => {
  const file = await encodeSafetensors({ skipped: Tensor.zeros([1 << 20]), last: Tensor.from([7]) });
  const server = await serveForTest(t, { "/a.safetensors": file }, { ignoreRange: true });
  let downloadedBytes = 0;
  const onDownload = (byteCount) => {
    downloadedBytes += byteCount;
  };
  const { tensors } = await openCheckpoint(`${server.url}/a.safetensors`, { onDownload });
  assert.deepEqual([...(await (await tensors.get("last")).toArray())], [7]);
  assert.ok(file.length <= downloadedBytes && downloadedBytes <= server.bytesSent(), `${downloadedBytes} bytes`);
});

test("an error that onDownload throws rejects the call without a retry", async (t) => {
  const server = await serveForTest(t, { "/a.safetensors": await encodeSafetensors({ a: Tensor.from([7]) }) });
  const expected = new Error("the traffic quota is exceeded");
  const onDownload = () => {
    throw expected;
  };
  await assert.rejects(openCheckpoint(`${server.url}/a.safetensors`, { onDownload }), (error) => error === expected);
  assert.equal(server.requests.length, 1);
});

test("onDownload does not drain a body that a custom fetch produces on demand", async () => {
  const file = await encodeSafetensors({ a: Tensor.zeros([1 << 20]) });
  let producedBytes = 0;
  let onClose;
  const closed = new Promise((resolve) => (onClose = resolve));
  const pull = (controller) => {
    const chunk = file.subarray(producedBytes, producedBytes + 10_000);
    producedBytes += chunk.length;
    if (chunk.length > 0) return controller.enqueue(chunk);
    controller.close();
    onClose();
  };
  const fetch = async () =>
    new Response(new ReadableStream({ pull, cancel: onClose }), { headers: { "content-length": file.length } });
  await openCheckpoint("https://example.com/a.safetensors", { fetch, onDownload() {} });
  await closed;
  assert.ok(producedBytes < file.length / 2, `${producedBytes} bytes`);
});
