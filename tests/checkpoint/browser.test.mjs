// Behavior that requires a browser: CORS, opaque redirects, the Cache API, downloads, file handles and WebGPU.
import assert from "node:assert/strict";
import fs from "node:fs";
import { after, before, test } from "node:test";
import { openPage } from "../support/browser.mjs";
import { serveForTest } from "../support/faulty-server.mjs";
import { createRandomBytes } from "../support/scratch.mjs";
import {
  createNumberedFile,
  encodeSafetensorsHeader,
  encodeZip64,
  fixture,
  join,
  pickleStateDict,
  sha256,
} from "./support.mjs";

const SIZE = 300_000;
const file = createNumberedFile(4, SIZE);

let browser;
before(async () => {
  browser = await openPage({ files: { "/m": file, "/blocks.gguf": fixture("blocks.gguf") } });
});
after(() => browser.close());

/** Loads `url` in the page, and returns the last byte of each tensor or the error's status. */
function loadLastBytes(url, options) {
  const read = async ({ url, options }) => {
    const { tensors } = await (await import("tensorspan"))
      .loadCheckpoint(url, options)
      .catch(({ status }) => ({ tensors: status }));
    return typeof tensors === "string" ? tensors : [...tensors.values()].map((tensor) => tensor.data.at(-1));
  };
  return browser.page.evaluate(read, { url, options });
}

test("another origin that hides its headers is read by range, with no preflight", async (t) => {
  const torch = encodeZip64([
    ["a/data.pkl", pickleStateDict([{ name: "w", key: "0", count: SIZE }])],
    ["a/data/0", Buffer.alloc(SIZE, 9)],
  ]);
  const files = { "/m": file, "/torch": torch, "/gguf": join(fixture("values.gguf"), Buffer.alloc(30e6)) };
  const server = await serveForTest(t, files, { hideHeaders: true });
  const peek = async (url) => (await (await import("tensorspan")).peekGguf(url)).tensors.names();
  assert.deepEqual(await browser.page.evaluate(peek, `${server.url}/gguf`), ["w", "ids"]);
  assert.ok(server.bytesSent() <= 2 ** 20);
  assert.deepEqual(await loadLastBytes(`${server.url}/m`), [0, 1, 2, 3]);
  assert.deepEqual(await loadLastBytes(`${server.url}/torch`), [9]);
  assert.ok(server.requests.every(({ method }) => method === "GET"));
});

test("another origin may ignore Range, compress, and drop connections", async (t) => {
  for (const faults of [
    () => ({ ignoreRange: true, gzip: true }),
    ({ index }) => index < 3 && { dropAfter: 500_000 },
  ]) {
    const server = await serveForTest(t, { "/m": file }, (request) => ({ ...faults(request), hideHeaders: true }));
    assert.deepEqual(await loadLastBytes(`${server.url}/m`), [0, 1, 2, 3]);
  }
});

test("a compressed copy in the browser's HTTP cache does not corrupt ranges", async (t) => {
  const headers = { "cache-control": "max-age=600" };
  const url = `${(await serveForTest(t, { "/m": file }, { gzip: true, hideHeaders: true, headers })).url}/m`;
  await browser.page.evaluate(async (url) => void (await (await fetch(url)).arrayBuffer()), url);
  assert.deepEqual(await loadLastBytes(url), [0, 1, 2, 3]);
});

test("every byte of a long download is correct, whether or not the server declares its length", async (t) => {
  const data = createRandomBytes(5_000_000);
  const files = { "/m": join(encodeSafetensorsHeader([["w", data.length]]), data) };
  const digest = async (url) => {
    const { tensors } = await (await import("tensorspan")).loadSafetensors(url);
    return [...new Uint8Array(await crypto.subtle.digest("SHA-256", tensors.get("w").data))];
  };
  const unknownLength = { ignoreRange: true, omit: ["content-length"] };
  for (const faults of [{}, unknownLength, { dropAfter: 1_500_000 }]) {
    const actual = await browser.page.evaluate(digest, `${(await serveForTest(t, files, faults)).url}/m`);
    assert.equal(Buffer.from(actual).toString("hex"), sha256(data));
  }
});

test("none of the caller's headers follows a redirect to another origin", async (t) => {
  const store = await serveForTest(t, { "/blob": file });
  const redirect = { status: 302, headers: { location: `${store.url}/blob` } };
  const hub = await serveForTest(t, {}, ({ headers }) => (headers.authorization ? redirect : { status: 401 }));
  const headers = { authorization: "Bearer secret", "x-api-key": "secret" };
  assert.deepEqual(await loadLastBytes(`${hub.url}/m`, { headers }), [0, 1, 2, 3]);
  assert.doesNotMatch(JSON.stringify(store.requests), /secret/);
});

test("the cache avoids a second download, and never serves a changed or partial file", async (t) => {
  const files = { "/m": file };
  let faults;
  const server = await serveForTest(t, files, (request) => faults(request));
  const reloadAndLoad = async () => {
    await browser.page.reload();
    server.requests.length = 0;
    return loadLastBytes(`${server.url}/m`, { cache: true });
  };
  const listStoredBytes = () =>
    browser.page.evaluate(async () =>
      (await (await import("tensorspan")).listCachedFiles()).map((item) => item.storedBytes),
    );

  faults = ({ index }) => (index < 3 ? { dropAfter: 1.5 * SIZE } : { status: 404 });
  assert.equal(await reloadAndLoad(), "NotFound");
  faults = () => ({});
  assert.deepEqual(await reloadAndLoad(), [0, 1, 2, 3]);
  assert.deepEqual(await reloadAndLoad(), [0, 1, 2, 3]);
  assert.deepEqual([server.requests.length, server.bytesSent(), await listStoredBytes()], [1, 64, [file.length]]);

  files["/m"] = Buffer.from(file).fill(7, file.length - 1);
  assert.deepEqual(await reloadAndLoad(), [0, 1, 2, 7]);
  assert.deepEqual(await listStoredBytes(), [file.length]);

  files["/login"] = join("<!doctype html>Sign in");
  assert.equal(await loadLastBytes(`${server.url}/login`, { cache: true }), "InvalidArgument");
  assert.deepEqual(await listStoredBytes(), [file.length]);

  server.close();
  assert.deepEqual(await reloadAndLoad(), [0, 1, 2, 7]);
});

test("a model that exceeds the origin's quota loads, and is cached in part", async (t) => {
  const largeFile = createNumberedFile(4, 4 * SIZE);
  const server = await serveForTest(t, { "/m": largeFile });
  const devtools = await browser.page.context().newCDPSession(browser.page);
  const { origin } = new URL(browser.site.url);
  await devtools.send("Storage.clearDataForOrigin", { origin, storageTypes: "all" });
  await devtools.send("Storage.overrideQuotaForOrigin", { origin, quotaSize: 6 * SIZE });
  t.after(() => devtools.send("Storage.overrideQuotaForOrigin", { origin }));
  assert.deepEqual(await loadLastBytes(`${server.url}/m`, { cache: "small" }), [0, 1, 2, 3]);
  const [{ storedBytes }] = await browser.page.evaluate(async () =>
    (await import("tensorspan")).listCachedFiles({ cache: "small" }),
  );
  // Chromium may exceed the quota by the entries that are written concurrently.
  assert.ok(storedBytes < largeFile.length, `${storedBytes} bytes are stored`);
  assert.deepEqual(await loadLastBytes(`${server.url}/m`, { cache: "small" }), [0, 1, 2, 3]);
});

test("a page writes to a file handle and to a download", async () => {
  const download = browser.page.waitForEvent("download");
  const values = await browser.page.evaluate(async () => {
    const { loadNpy, saveNpy, Tensor } = await import("tensorspan");
    const handle = await (await navigator.storage.getDirectory()).getFileHandle("a.npy", { create: true });
    for (const target of [handle, "b.npy"]) await saveNpy(Tensor.from(Uint8Array.of(1, 2, 3)), target);
    return [...(await loadNpy(await handle.getFile())).data];
  });
  assert.deepEqual(values, [1, 2, 3]);
  assert.equal((await download).suggestedFilename(), "b.npy");
  assert.deepEqual([...fs.readFileSync(await (await download).path()).subarray(-3)], [1, 2, 3]);
});

test("tensors are loaded to WebGPU within a budget, and are read again after the device is lost", async () => {
  const result = await browser.page.evaluate(async (size) => {
    const { gpuDevice, loadGguf, memoryStats, openCheckpoint } = await import("tensorspan");
    const { tensors } = await openCheckpoint("/m", { device: "webgpu", budgetBytes: 2 * size });
    const observeTensor = async (name) => {
      const tensor = await tensors.get(name);
      const result = [tensor.device, tensor.readOnly, (await tensor.bytes()).at(-1)];
      tensor.dispose();
      return [...result, memoryStats().gpuBytes / size];
    };
    const observations = [];
    for (const name of tensors.names()) observations.push(await observeTensor(name));
    const device = await gpuDevice();
    device.destroy();
    await device.lost;
    observations.push(await observeTensor("t3"));
    tensors.evict();
    const remainingGpuBytes = memoryStats().gpuBytes;

    const values = async (device) => {
      const tensor = await (await loadGguf("/blocks.gguf", { device })).tensors.get("q6_k").dequantize();
      return [tensor.device, ...(await tensor.toArray())];
    };
    return { observations, remainingGpuBytes, onGpu: await values("webgpu"), onHost: await values("cpu") };
  }, SIZE);
  const steps = [
    [0, 1],
    [1, 2],
    [2, 2],
    [3, 2],
    [3, 1],
  ];
  assert.deepEqual(
    result.observations,
    steps.map((step) => ["webgpu", true, ...step]),
  );
  assert.equal(result.remainingGpuBytes, 0);
  assert.deepEqual(result.onGpu, ["webgpu", ...result.onHost.slice(1)]);
});
