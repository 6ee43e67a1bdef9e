// Tests the download cache: outages, resumption, faults of the storage, and sharing between processes.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { clearCache, deleteCachedFiles, listCachedFiles, loadCheckpoint } from "tensorspan/checkpoint";
import { root } from "../../scripts/process.mjs";
import { createNumberedFile } from "../checkpoint/support.mjs";
import { serveForTest } from "../support/faulty-server.mjs";
import { createRandomBytes } from "../support/scratch.mjs";
import { createMemoryCache, fetchOffline, useTempCache } from "./cache-support.mjs";
import { openReader } from "./internals.mjs";

const file = createRandomBytes(3_000_000);
const checkpoint = createNumberedFile(4, 1_000_000);

/** Each function returns the `cache` option of an empty cache. */
const CACHES = {
  "on disk": (t) => Boolean(useTempCache(t)),
  "in a Cache": () => createMemoryCache(),
  "in an object with only match and put": () => ({ ...createMemoryCache(), keys: undefined, delete: undefined }),
};
const SERVERS = [{}, { omit: ["content-range"] }, { ignoreRange: true }, { dropAfter: 700_000 }];

const readFile = async (url, options) => (await openReader(url, options)).readAll();
const assertSameBytes = (actual, expected) => assert.ok(Buffer.from(actual).equals(expected), "the bytes differ");

function listFiles(directory) {
  const paths = fs.readdirSync(directory, { recursive: true }).map((name) => path.join(directory, name));
  return paths.filter((filePath) => fs.statSync(filePath).isFile());
}

/** Makes seeded reads of every kind, and checks their bytes. */
async function assertRandomReads(url, options, seed) {
  let state = seed;
  const drawBelow = (limit) => {
    state = (state * 48271) % 0x7fffffff;
    return state % limit;
  };
  const reader = await openReader(url, options);
  for (let round = 0; round < 4; round++) {
    const [offset, length] = [drawBelow(file.length), 1 + drawBelow(400_000)];
    assertSameBytes(await reader.read(offset, length), file.subarray(offset, offset + length));
    const firstOffset = drawBelow(file.length - 500_000);
    const ranges = [0, 1, 2, 3, 4].map((index) => ({
      offset: firstOffset + index * 100_000,
      length: 1 + drawBelow(100_000),
    }));
    const delivered = new Map();
    await reader.readRanges(ranges, (range, bytes) => void delivered.set(range, bytes));
    for (const range of ranges)
      assertSameBytes(delivered.get(range), file.subarray(range.offset, range.offset + range.length));
  }
  reader.close();
}

for (const [name, createCache] of Object.entries(CACHES)) {
  test(`${name}, any read of stored bytes works offline, whichever reads stored them`, async (t) => {
    for (const [index, faults] of SERVERS.entries()) {
      const cache = createCache(t);
      const url = `${(await serveForTest(t, { "/a": file }, faults)).url}/a`;
      await assertRandomReads(url, { cache }, 1000 + index);
      await assertRandomReads(url, { cache, fetch: fetchOffline }, 1000 + index);
      assertSameBytes(await readFile(url, { cache }), file);
      await assertRandomReads(url, { cache, fetch: fetchOffline }, 2000 + index);
      assertSameBytes(await readFile(url, { cache, fetch: fetchOffline }), file);
      assert.equal(await (await openReader(url, { cache, fetch: fetchOffline })).findSize(), file.length);
    }
  });

  test(`${name}, a download that is canceled at 80% resumes from there`, async (t) => {
    const cache = createCache(t);
    const server = await serveForTest(t, { "/a": file, "/b": checkpoint });
    for (const [url, load] of [
      [`${server.url}/a`, readFile],
      [`${server.url}/b`, loadCheckpoint],
    ]) {
      const controller = new AbortController();
      let missingBytes;
      const onProgress = ({ loaded, total }) => {
        missingBytes = total - loaded;
        if (loaded >= 0.8 * total) controller.abort();
      };
      await assert.rejects(load(url, { cache, onProgress, signal: controller.signal }), { name: "AbortError" });
      server.requests.length = 0;
      await load(url, { cache });
      assert.ok(missingBytes > 0 && server.bytesSent() <= 64 + missingBytes, `${server.bytesSent()} bytes were sent`);
    }
    assertSameBytes(await readFile(`${server.url}/a`, { cache, fetch: fetchOffline }), file);
  });

  test(`${name}, a new version replaces the old one`, async (t) => {
    const cache = createCache(t);
    const files = { "/a": file };
    const url = `${(await serveForTest(t, files)).url}/a`;
    await readFile(url, { cache });
    files["/a"] = file.slice(1, 1000);
    assertSameBytes(await readFile(url, { cache }), files["/a"]);
    assertSameBytes(await readFile(url, { cache, fetch: fetchOffline }), files["/a"]);
  });
}

test("a cached model opens after one attempt if its host fails, but not if the host denies access", async (t) => {
  useTempCache(t);
  let faults = {};
  const server = await serveForTest(t, { "/m": checkpoint }, () => faults);
  const loadLastBytes = async (options) => {
    const { tensors } = await loadCheckpoint(`${server.url}/m`, { cache: true, ...options });
    return [...tensors.values()].map(({ data }) => data.at(-1));
  };
  await loadLastBytes();
  for (faults of [500, 501, 503, 429].map((status) => ({ status, headers: { "retry-after": "100" } }))) {
    server.requests.length = 0;
    assert.deepEqual([await loadLastBytes(), server.requests.length], [[0, 1, 2, 3], 1]);
  }
  faults = { stallAfter: 0 };
  assert.deepEqual(await loadLastBytes({ limits: { stallSeconds: 0 } }), [0, 1, 2, 3]);
  faults = { status: 403 };
  await assert.rejects(loadLastBytes(), { code: "PermissionDenied" });
  server.close();
  assert.deepEqual(await loadLastBytes(), [0, 1, 2, 3]);
});

for (const [location, createCache] of Object.entries(CACHES)) {
  test(`a file that the server deleted is NotFound in an outage, until it returns: ${location}`, async (t) => {
    const cache = createCache(t);
    let faults = {};
    const server = await serveForTest(t, { "/a": file }, () => faults);
    const url = `${server.url}/a`;
    await readFile(url, { cache });
    for (const status of [404, 410]) {
      assertSameBytes(await readFile(url, { cache, fetch: fetchOffline }), file);
      faults = { status };
      await assert.rejects(readFile(url, { cache }), { code: "NotFound" });
      await assert.rejects(readFile(url, { cache, fetch: fetchOffline }), { code: "NotFound" });
      faults = { status: 503 };
      await assert.rejects(readFile(url, { cache }), { code: "NotFound" });
      faults = {};
      server.requests.length = 0;
      assertSameBytes(await readFile(url, { cache }), file);
      assert.equal(server.requests.length, 1, "only the version is requested");
    }
  });
}

test("a file that returns after a 404 is not downloaded again, unless the cache was full", async (t) => {
  const cache = createMemoryCache();
  let faults = {};
  const server = await serveForTest(t, { "/a": file }, () => faults);
  const url = `${server.url}/a`;
  await readFile(url, { cache });
  faults = { status: 404 };
  await assert.rejects(readFile(url, { cache }), { code: "NotFound" });
  faults = {};
  server.requests.length = 0;
  assertSameBytes(await readFile(url, { cache }), file);
  assert.equal(server.requests.length, 1);

  faults = { status: 404 };
  const fullCache = { ...cache, put: () => Promise.reject(new Error("the quota is exceeded")) };
  await assert.rejects(readFile(url, { cache: fullCache }), { code: "NotFound" });
  assert.deepEqual(await listCachedFiles({ cache }), []);
});

test("after an outage, a missing range is downloaded only from the same version", async (t) => {
  useTempCache(t);
  const files = { "/a": file };
  let faults = {};
  const url = `${(await serveForTest(t, files, () => faults)).url}/a`;
  const options = { cache: true, limits: { retries: 0 } };
  await (await openReader(url, options)).read(0, 1000);
  faults = { status: 503 };
  const readers = [await openReader(url, options), await openReader(url, options)];
  for (const reader of readers) assertSameBytes(await reader.read(10, 100), file.subarray(10, 110));
  await assert.rejects(readers[0].read(500, 1000), { status: "Unavailable" });
  faults = {};
  assertSameBytes(await readers[0].read(500, 1000), file.subarray(500, 1500));
  files["/a"] = file.toReversed();
  await assert.rejects(readers[1].read(5000, 10), { code: "FileChanged" });
  assertSameBytes(await readFile(url, options), files["/a"]);
});

test("a sibling that was absent or was an index page is NotFound offline, until it appears", async (t) => {
  const directory = useTempCache(t);
  const files = { "/page": Buffer.from("<!doctype html><title>Application</title>") };
  const url = `${(await serveForTest(t, files)).url}/model`;
  await assert.rejects(readFile(url, { cache: true }), { code: "NotFound" });
  assert.deepEqual(listFiles(directory), []);
  const readSibling = async (name, fetch) =>
    (await (await openReader(url, { cache: true, fetch })).openSibling(name)).readAll();
  await assert.rejects(readSibling("a"), { code: "NotFound" });
  await readSibling("page");
  for (const name of ["a", "page"]) await assert.rejects(readSibling(name, fetchOffline), { code: "NotFound" });
  assert.deepEqual(await listCachedFiles(), []);
  files["/a"] = file;
  await readSibling("a");
  assertSameBytes(await readSibling("a", fetchOffline), file);
});

test("a full quota, an unwritable directory or a broken cache does not fail a load", async (t) => {
  const server = await serveForTest(t, { "/a": file });
  process.env.XDG_CACHE_HOME = path.join(useTempCache(t), "file");
  fs.writeFileSync(process.env.XDG_CACHE_HOME, "");
  const throwError = () => {
    throw new DOMException("Quota exceeded", "QuotaExceededError");
  };
  const partialCache = createMemoryCache({ quotaBytes: 1_000_000 });
  for (const cache of [true, { match: throwError, put: throwError, keys: throwError }, partialCache, partialCache]) {
    server.requests.length = 0;
    assertSameBytes(await readFile(`${server.url}/a`, { cache }), file);
  }
  assert.ok(server.bytesSent() < file.length - 500_000);
});

test("an entry that was truncated, zeroed or deleted is downloaded again", async (t) => {
  const directory = useTempCache(t);
  const url = `${(await serveForTest(t, { "/a": file })).url}/a`;
  await readFile(url, { cache: true });
  const reader = await openReader(url, { cache: true });
  await reader.read(0, 1);
  const entries = listFiles(directory).filter((filePath) => !filePath.endsWith(".json"));
  fs.truncateSync(entries[0], 1000);
  fs.writeFileSync(entries[1], new Uint8Array(fs.statSync(entries[1]).size));
  fs.rmSync(entries[2]);
  assertSameBytes(await reader.readAll(), file);
  assertSameBytes(await readFile(url, { cache: true, fetch: fetchOffline }), file);
});

test("files are listed with their sizes, and deleted by URL, by directory or all at once", async (t) => {
  const directory = useTempCache(t);
  const names = ["/a", "/ab", "/m/1", "/m/2"];
  const server = await serveForTest(t, Object.fromEntries(names.map((name) => [name, file])));
  for (const cache of [true, "../other", createMemoryCache()]) {
    for (const name of names) await (await openReader(server.url + name, { cache })).read(5, 1000);
    const expectedFiles = names.map((name) => ({ url: server.url + name, size: file.length, storedBytes: 1000 }));
    assert.deepEqual(await listCachedFiles({ cache }), expectedFiles);
    assert.equal(await deleteCachedFiles(new URL("/a", server.url), { cache }), 1);
    assert.equal(await deleteCachedFiles(`${server.url}/m/`, { cache }), 2);
    assert.deepEqual(await listCachedFiles({ cache }), [expectedFiles[1]]);
    assert.deepEqual([await clearCache({ cache }), await listCachedFiles({ cache })], [1, []]);
  }
  assert.deepEqual([listFiles(directory), fs.readdirSync(path.join(directory, "tensorspan"))], [[], ["downloads"]]);
  await assert.rejects(deleteCachedFiles(undefined), { code: "InvalidArgument" });
});

/** Starts a process that loads the checkpoint at `url`, checks it, and exits at once. It kills itself at `killFraction`. */
async function loadInProcess(url, killFraction = 2) {
  const program = `import { loadCheckpoint } from "tensorspan/checkpoint";
    const onProgress = ({ loaded, total }) => loaded > ${killFraction} * total && process.kill(process.pid, "SIGKILL");
    const { tensors } = await loadCheckpoint("${url}", { cache: true, onProgress });
    process.exit([...tensors.values()].every(({ data }, index) => data.every((value) => value === index)) ? 0 : 1);`;
  const child = spawn(process.execPath, ["--input-type=module", "--eval", program], { cwd: root, stdio: "inherit" });
  const [status, signalName] = await once(child, "exit");
  return status ?? signalName;
}

test("processes share the disk cache, and the next one resumes the download of one that was killed", async (t) => {
  const directory = useTempCache(t);
  const server = await serveForTest(t, { "/a": checkpoint, "/b": checkpoint });
  const results = await Promise.all([0.5, 2, 2].map((fraction) => loadInProcess(`${server.url}/a`, fraction)));
  assert.deepEqual(results, ["SIGKILL", 0, 0]);
  await loadCheckpoint(`${server.url}/a`, { cache: true, fetch: fetchOffline });

  await clearCache();
  assert.equal(await loadInProcess(`${server.url}/b`, 0.8), "SIGKILL");
  const stalePath = `${listFiles(directory)[0]}.1.tmp`;
  fs.writeFileSync(stalePath, "partial");
  fs.utimesSync(stalePath, 0, 0);
  server.requests.length = 0;
  assert.equal(await loadInProcess(`${server.url}/b`), 0);
  assert.ok(server.bytesSent() < 0.4 * checkpoint.length, `${server.bytesSent()} bytes were sent`);
  assert.ok(!fs.existsSync(stalePath));
});
