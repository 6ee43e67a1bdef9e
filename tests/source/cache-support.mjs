// Stand-ins for the tests of the download cache.
import { createTempDirectory } from "../support/scratch.mjs";

export const V1_FIXTURE_URL = new URL("fixtures/cache-v1.json.gz", import.meta.url);
/** Three tensors of this length extend past the first read of any header, and need padding in a GGUF file. */
export const V1_TENSOR_BYTES = 400_001;

/** Gives the test `t` an empty disk cache, and returns the directory that contains it. */
export function useTempCache(t) {
  process.env.XDG_CACHE_HOME = createTempDirectory(t);
  return process.env.XDG_CACHE_HOME;
}

/** Returns a `Cache` whose `entries` map each key to its `headers` and `bytes`. A `put` beyond `quotaBytes` rejects. */
export function createMemoryCache({ quotaBytes = Infinity } = {}) {
  const entries = new Map();
  return {
    entries,
    match: async (key) => (entries.has(key) ? new Response(entries.get(key).bytes, entries.get(key)) : undefined),
    async put(key, response) {
      const bytes = new Uint8Array(await response.arrayBuffer());
      const usedBytes = [...entries.values()].reduce((sum, entry) => sum + entry.bytes.length, bytes.length);
      if (usedBytes > quotaBytes) throw new DOMException("Quota exceeded", "QuotaExceededError");
      entries.set(key, { headers: [...response.headers], bytes });
    },
    keys: async (fileKey) =>
      [...entries.keys()].filter((key) => !fileKey || key.split("?")[0] === fileKey).map((key) => new Request(key)),
    delete: async (key) => entries.delete(key),
  };
}

/** Returns a `fetch` that serves `files` by URL and counts its `sentBytes`. It hides the size below `/hidden-size/`. */
export function createFileFetch(files) {
  async function fetchFile(url, { headers }) {
    const file = files[url];
    const [, first = 0, last = Infinity] = /(\d+)-(\d+)/.exec(headers.range ?? "")?.map(Number) ?? [];
    const body = file.subarray(first, last + 1);
    const responseHeaders = new Headers({ etag: '"1"', "content-length": body.length });
    if (headers.range && !url.includes("/hidden-size/")) {
      responseHeaders.set("content-range", `bytes ${first}-${first + body.length - 1}/${file.length}`);
    }
    fetchFile.sentBytes += body.length;
    return new Response(body, { status: headers.range ? 206 : 200, headers: responseHeaders });
  }
  fetchFile.sentBytes = 0;
  return fetchFile;
}

export const fetchOffline = () => Promise.reject(new TypeError("fetch failed"));
