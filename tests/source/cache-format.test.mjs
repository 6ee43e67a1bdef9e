// The entries that the first release wrote to the download cache must stay readable.
import assert from "node:assert/strict";
import fs from "node:fs";
import { test } from "node:test";
import { gunzipSync } from "node:zlib";
import { listCachedFiles, loadCheckpoint } from "tensorspan/checkpoint";
import { withPage } from "../support/browser.mjs";
import {
  createFileFetch,
  createMemoryCache,
  fetchOffline,
  useTempCache,
  V1_FIXTURE_URL,
  V1_TENSOR_BYTES,
} from "./cache-support.mjs";

const fixture = JSON.parse(gunzipSync(fs.readFileSync(V1_FIXTURE_URL)));
const files = Object.fromEntries(fixture.files.map(([url, body]) => [url, Buffer.from(body, "base64")]));
const urls = Object.keys(files);

function restoreCache() {
  const cache = createMemoryCache();
  for (const { key, headers, body } of fixture.entries)
    cache.entries.set(key, { headers, bytes: Buffer.from(body, "base64") });
  return cache;
}

async function assertFilesLoad(options) {
  for (const url of urls) {
    const { tensors } = await loadCheckpoint(url, options);
    const length = url.includes("small") ? 5 : V1_TENSOR_BYTES;
    for (const value of [1, 2, 3]) assert.deepEqual(tensors.get(`t${value}`).data, new Int8Array(length).fill(value));
  }
}

test("version 1 entries are read without a download, also from a cache that has only match and put", async () => {
  const { match, put } = restoreCache();
  for (const cache of [restoreCache(), { match, put }]) {
    const fetch = createFileFetch(files);
    await assertFilesLoad({ cache, fetch });
    assert.equal(fetch.sentBytes, 64 * urls.length);
  }
});

test("version 1 entries open offline, and are listed", async () => {
  const cache = restoreCache();
  await assertFilesLoad({ cache, fetch: fetchOffline });
  assert.deepEqual(
    (await listCachedFiles({ cache })).map(({ url }) => url),
    urls.toSorted(),
  );
});

test("a host with both a disk and the Cache API, such as Deno, reads version 1 entries", async (t) => {
  useTempCache(t);
  const cache = restoreCache();
  // Deno does not implement `ignoreSearch`.
  globalThis.caches = { open: async () => ({ ...cache, keys: async (key) => (key ? [] : cache.keys()) }) };
  t.after(() => delete globalThis.caches);
  await assertFilesLoad({ cache: true, fetch: fetchOffline });
});

test("a page opens version 1 entries offline, and lists and deletes them", async () => {
  const actual = await withPage({ files: { "/entries.json": JSON.stringify(fixture.entries) } }, (page) =>
    page.evaluate(async (urls) => {
      const api = await import("tensorspan/checkpoint");
      const cache = await caches.open("tensorspan");
      for (const { key, headers, body } of await (await fetch("/entries.json")).json()) {
        await cache.put(key, new Response(Uint8Array.fromBase64(body), { headers }));
      }
      const lastValues = [];
      for (const url of urls) {
        const { tensors } = await api.loadCheckpoint(url, {
          cache: true,
          fetch: () => Promise.reject(new TypeError()),
        });
        lastValues.push([...tensors.values()].map(({ data }) => data.at(-1)));
      }
      const counts = [
        (await api.listCachedFiles()).length,
        await api.deleteCachedFiles(urls[0]),
        await api.clearCache(),
      ];
      return { lastValues, counts, keyCount: (await cache.keys()).length };
    }, urls),
  );
  const lastValues = urls.map(() => [1, 2, 3]);
  assert.deepEqual(actual, { lastValues, counts: [urls.length, 1, urls.length - 1], keyCount: 0 });
});
