import assert from "node:assert/strict";
import { test } from "node:test";
import { serveForTest } from "../support/faulty-server.mjs";
import { createRandomBytes } from "../support/scratch.mjs";
import { module, openReader, openSource } from "./internals.mjs";

const file = createRandomBytes(300_000);
const RANGES = [
  { offset: 200_000, length: 100_000 },
  { offset: 5, length: 70_000 },
  { offset: 70_010, length: 1 },
  { offset: 9, length: 0 },
];

const SERVERS = {
  "a correct server": {},
  "a server that ignores Range": { ignoreRange: true },
  "a server that ignores Range and compresses": { ignoreRange: true, gzip: true },
  "a server that compresses whole files": { gzip: true },
  "no Content-Range": { omit: ["content-range"] },
  "no lengths or validators": { omit: ["content-range", "content-length", "etag", "last-modified"] },
  "capped ranges": { maxRange: 40_000 },
  "connections that drop": { dropAfter: 90_000 },
  "a compressed download that drops": { gzip: true, dropAfter: 90_000 },
  "429 and 503 between responses": ({ index }) =>
    index % 2 === 0 && { status: index % 4 ? 429 : 503, headers: { "retry-after": "0" } },
};

for (const [name, faults] of Object.entries(SERVERS)) {
  test(`every kind of read returns the correct bytes with ${name}`, async (t) => {
    const server = await serveForTest(t, { "/a": file, "/empty": new Uint8Array() }, faults);
    const openNewReader = (path = "/a") => openReader(server.url + path);
    assert.deepEqual(await (await openNewReader()).readAll(), file);
    assert.deepEqual(await (await openNewReader()).read(1000, 150_000), file.subarray(1000, 151_000));
    assert.deepEqual(await (await openNewReader()).read(299_000, 5000), file.subarray(299_000));
    assert.equal((await (await openNewReader()).read(400_000, 10)).length, 0);
    assert.equal((await (await openNewReader("/empty")).read(0, 10)).length, 0);
    assert.equal(await (await openNewReader()).findSize(), file.length);
    const actual = new Map();
    await (await openNewReader()).readRanges(RANGES, (range, bytes) => void actual.set(range, bytes));
    for (const range of RANGES)
      assert.deepEqual(actual.get(range), file.subarray(range.offset, range.offset + range.length));
    const pastEnd = (await openNewReader()).readRanges([{ offset: 299_999, length: 2 }], () => {});
    await assert.rejects(pastEnd, { status: "InvalidArgument", message: /truncated/ });
    for (const { method, headers } of server.requests) {
      assert.equal(method, "GET");
      assert.match(headers.range ?? "bytes=0-0", /^bytes=\d+-\d+$/);
      assert.equal(headers["if-range"], undefined);
    }
  });
}

test("readAll is one plain GET that does not wait for the wasm", async (t) => {
  const server = await serveForTest(t, { "/a": file });
  let startLoading;
  const fetched = new Promise((resolve) => {
    startLoading = resolve;
  });
  const delayedModule = { load: () => fetched.then(() => module.load()) };
  const reader = await openSource(
    `${server.url}/a`,
    { fetch: (...args) => fetch(...args).finally(startLoading) },
    delayedModule,
  );
  assert.deepEqual(await reader.readAll(), file);
  assert.deepEqual(
    server.requests.map(({ headers }) => headers.range),
    [undefined],
  );
});

test("a download continues while the wasm loads, and resumes if it failed meanwhile", async (t) => {
  const server = await serveForTest(t, { "/a": file });
  let startLoading;
  const drained = new Promise((resolve) => {
    startLoading = resolve;
  });
  const parts = [file.subarray(0, 1000), file.subarray(1000, 5000)];
  const pull = (stream) =>
    parts.length ? stream.enqueue(parts.shift()) : startLoading(stream.error(new Error("reset")));
  const firstResponses = [new Response(new ReadableStream({ pull }, { highWaterMark: 0 }))];
  const delayedModule = { load: () => drained.then(() => module.load()) };
  const reader = await openSource(
    `${server.url}/a`,
    { fetch: (...args) => firstResponses.pop() ?? fetch(...args) },
    delayedModule,
  );
  assert.deepEqual(await reader.readAll(), file);
  // The first response had no validator, so the request includes its last 4,096 bytes for comparison.
  assert.match(server.requests[0].headers.range, /^bytes=904-/);
});

test("a 200 response is not read past the requested range", async (t) => {
  const server = await serveForTest(t, { "/big": new Uint8Array(200e6) }, { ignoreRange: true });
  assert.equal((await (await openReader(`${server.url}/big`)).read(100, 1000)).length, 1000);
  assert.ok(server.bytesSent() < 50e6);
});

test("nearby ranges share a request", async (t) => {
  const server = await serveForTest(t, { "/a": file });
  const ranges = Array.from({ length: 100 }, (_, index) => ({ offset: index * 3000, length: 2900 }));
  await (await openReader(`${server.url}/a`)).readRanges(ranges, () => {});
  assert.equal(server.requests.length, 1);
});

test("status codes become typed errors that omit the query", async (t) => {
  const server = await serveForTest(t, {}, ({ path }) => ({
    status: Number(path.slice(1)),
    headers: { "retry-after": "0" },
  }));
  for (const [code, status] of [
    [404, "NotFound"],
    [401, "PermissionDenied"],
    [400, "InvalidArgument"],
    [503, "Unavailable"],
  ]) {
    const error = await (await openReader(`${server.url}/${code}?token=secret`)).readAll().catch((reason) => reason);
    assert.equal(error.status, status);
    assert.ok(error.message.startsWith(`${server.url}/${code}: `) && !error.message.includes("secret"));
  }
  await assert.rejects(openReader(await fetch(`${server.url}/404`)), { status: "NotFound" });
});

test("a signed redirect is reused, renewed when it expires, and never receives the caller's headers", async (t) => {
  let signature = 1;
  const store = await serveForTest(t, { "/blob": file }, ({ query }) => query !== `?s=${signature}` && { status: 403 });
  const hub = await serveForTest(t, {}, () => ({
    status: 302,
    headers: { location: `${store.url}/blob?s=${signature}` },
  }));
  const reader = await openReader(`${hub.url}/a`, { headers: { authorization: "Bearer t", "x-api-key": "k" } });
  await reader.read(0, 10);
  await reader.read(10, 10);
  assert.equal(hub.requests.length, 1);
  signature++;
  assert.deepEqual(await reader.read(20, 10), file.subarray(20, 30));
  assert.deepEqual(
    hub.requests.map(({ headers }) => headers["x-api-key"]),
    ["k", "k"],
  );
  assert.ok(store.requests.every(({ headers }) => !headers.authorization && !headers["x-api-key"]));
});

test("a redirect that is bound to one range is tried once more, and a large file takes few requests", async (t) => {
  const store = await serveForTest(
    t,
    { "/blob": file },
    ({ query, headers }) => query !== `?${headers.range}` && { status: 403 },
  );
  const hub = await serveForTest(t, {}, ({ headers }) => ({
    status: 302,
    headers: { location: `${store.url}/blob?${headers.range}` },
  }));
  const reader = await openReader(`${hub.url}/a`);
  await reader.read(0, 10);
  await Promise.all(Array.from({ length: 10 }, (_, index) => reader.read(1000 * (index + 1), 10)));
  assert.deepEqual([hub.requests.length, store.requests.length], [11, 12]);

  // The first read reveals the size. Every later request is rejected, so that no body has to exist.
  const size = 40 * 2 ** 30;
  const requestedLengths = [];
  const fetchHeaderOnly = async (_, { headers }) => {
    const [first, last] = headers.range.match(/\d+/g).map(Number);
    if (last === 0)
      return new Response("x", { status: 206, headers: { etag: '"1"', "content-range": `bytes 0-0/${size}` } });
    requestedLengths.push(last + 1 - first);
    await new Promise(setImmediate);
    return new Response(null, { status: 404 });
  };
  const largeReader = await openReader(`${hub.url}/large`, { fetch: fetchHeaderOnly });
  await largeReader.read(0, 1);
  const ranges = Array.from({ length: 640 }, (_, index) => ({ offset: index * 2 ** 26, length: 2 ** 26 }));
  await assert.rejects(
    largeReader.readRanges(ranges, () => {}),
    { code: "NotFound" },
  );
  assert.equal(
    requestedLengths.reduce((sum, length) => sum + length),
    size,
  );
});

test("a token that the caller's fetch adds does not reach a redirect's target", async (t) => {
  const store = await serveForTest(t, { "/blob": file });
  const hub = await serveForTest(t, {}, { status: 302, headers: { location: `${store.url}/blob` } });
  const fetchWithToken = (url, init) =>
    fetch(url, { ...init, headers: { ...init.headers, authorization: "Bearer t" } });
  const reader = await openReader(`${hub.url}/a`, { fetch: fetchWithToken });
  for (const offset of [0, 10]) await reader.read(offset, 10);
  assert.deepEqual(
    store.requests.map(({ headers }) => headers.authorization),
    [undefined, undefined],
  );
});

test("a stalled response times out, and the read resumes", async (t) => {
  const server = await serveForTest(t, { "/a": file }, ({ index }) => index === 0 && { stallAfter: 1000 });
  assert.deepEqual(await (await openReader(`${server.url}/a`, { limits: { stallSeconds: 0 } })).readAll(), file);
  assert.equal(server.requests[1].headers.range, "bytes=1000-299999");
});

test("an abort rejects with the signal's reason, during a body and during a retry delay", async (t) => {
  for (const faults of [{ stallAfter: 1000 }, { status: 503, headers: { "retry-after": "100" } }]) {
    const server = await serveForTest(t, { "/a": file }, faults);
    const reader = await openReader(`${server.url}/a`, { signal: AbortSignal.timeout(100) });
    await assert.rejects(reader.readAll(), { name: "TimeoutError" });
  }
});

test("progress increases to the total, and a file that exceeds the limit is rejected", async (t) => {
  const server = await serveForTest(t, { "/a": file }, { dropAfter: 200_000 });
  const reports = [];
  await (await openReader(`${server.url}/a`, { onProgress: (progress) => reports.push(progress) })).readAll();
  assert.ok(reports.length > 1 && reports.every(({ loaded }, i) => loaded > (reports[i - 1]?.loaded ?? 0)));
  assert.deepEqual(reports.at(-1), { name: `${server.url}/a`, loaded: file.length, total: file.length });
  const limited = await openReader(`${server.url}/a`, { limits: { fileBytes: 1000 } });
  await assert.rejects(limited.readAll(), { status: "ResourceExhausted" });
});

test("siblings are escaped and stay inside the directory", async (t) => {
  const server = await serveForTest(t, { "/m/a": file, "/m/b #1?%2e.bin": file });
  const reader = await openReader(`${server.url}/m/a`);
  const sibling = await reader.openSibling("b #1?%2e.bin");
  assert.equal(sibling.fileName, "b #1?%2e.bin");
  assert.deepEqual(await sibling.read(0, 4), file.subarray(0, 4));
  for (const name of ["../a", "/a", `${server.url}/a`, "x\\..\\..\\a"]) {
    await assert.rejects(reader.openSibling(name), { status: "InvalidArgument" });
  }
});

test("a URL with no directory has no siblings", async () => {
  for (const url of ["data:,a", URL.createObjectURL(new Blob(["a"]))]) {
    await assert.rejects((await openReader(url)).openSibling("b"), { status: "NotFound", message: /sibling file "b"/ });
  }
});
