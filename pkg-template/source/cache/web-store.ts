// The download cache in a `Cache` of the Cache API. Its keys and entries are a stored format: later versions must read them.
import { TensorspanError } from "../../core/error.js";
import type { CacheStore, EntryKey, StoredEntry, VersionKey } from "../../host/cache-store.js";
import { Semaphore } from "../semaphore.js";
import type { RangeCache } from "../types.js";
import { ABSENT_VERSION, createAbsenceKey } from "./version.js";

/** The JSON of an index entry. */
interface FileIndex {
  version: string;
  ranges: string[];
  /** Whether the file also has an entry of `ABSENT_VERSION`. */
  isAbsent?: boolean;
}

/** Cache keys must be URLs. This host name is reserved, so no key can collide with a real request. */
const KEY_ORIGIN = "https://tensorspan.invalid";

const formatFileKey = (url: string) => `${KEY_ORIGIN}/${encodeURIComponent(url)}`;
const formatEntryKey = ({ url, version, range }: EntryKey) =>
  `${formatFileKey(url)}?${new URLSearchParams({ version })}&range=${range}`;
const formatIndexKey = (url: string) => `${formatFileKey(url)}?index`;

/** Returns no key for a request that is not an entry, since the cache may be the application's own. */
function parseEntryKey(request: Request): EntryKey[] {
  const { origin, pathname, search, searchParams } = new URL(request.url);
  const version = searchParams.get("version");
  // `searchParams` would decode the "+".
  const range = /&range=(.+)$/.exec(search)?.[1];
  if (origin !== KEY_ORIGIN || !version || !range) return [];
  return [{ url: decodeURIComponent(pathname.slice(1)), version, range }];
}

/**
 * Chromium copies a body of bytes several times on the calling thread, but reads a stream in place. Only a browser's own
 * `Cache` is known to have read all of a stream when `put` resolves, so any other `cache` gets a copy.
 */
function createEntryResponse(cache: RangeCache, bytes: Uint8Array): Response {
  const headers = { "content-length": `${bytes.length}`, "cache-control": "max-age=31536000" };
  const isBrowser = "WorkerLocation" in globalThis || "document" in globalThis;
  const streamsBody = isBrowser && typeof Cache !== "undefined" && cache instanceof Cache;
  const start = (controller: ReadableStreamDefaultController<Uint8Array>) => {
    controller.enqueue(bytes);
    controller.close();
  };
  return new Response(streamsBody ? new ReadableStream({ start }) : (bytes as Uint8Array<ArrayBuffer>), { headers });
}

/**
 * A cache without a working `keys`, such as that of an edge worker, gets an index entry for each file. An update of the
 * index that is lost to a concurrent one only causes a range to be downloaded again.
 */
export class WebStore implements CacheStore {
  hasUnlistedEntries = false;
  readonly #openCache: () => RangeCache | Promise<RangeCache>;
  readonly #indexLock = new Semaphore(1);

  constructor(openCache: () => RangeCache | Promise<RangeCache>) {
    this.#openCache = openCache;
  }

  async list(url?: string): Promise<EntryKey[]> {
    const cache = await this.#openCache();
    try {
      const matches = url ? await (cache as Cache).keys(formatFileKey(url), { ignoreSearch: true }) : [];
      // Deno does not implement `ignoreSearch`, and matches nothing.
      const requests = matches.length > 0 ? matches : await (cache as Cache).keys();
      return requests.flatMap(parseEntryKey).filter((key) => key.url === (url ?? key.url));
    } catch (cause) {
      if (!url) throw new TensorspanError("UnsupportedHost", "this cache has no working `keys` method", { cause });
      this.hasUnlistedEntries = true;
      return this.#readIndex(url);
    }
  }

  async open(key: EntryKey): Promise<StoredEntry | undefined> {
    const response = await (await this.#openCache()).match(formatEntryKey(key));
    // A browser leaves a Blob on disk, so a small read of a large entry is cheap.
    const blob = await response?.blob();
    if (!blob || `${blob.size}` !== response?.headers.get("content-length")) return undefined;
    return {
      length: blob.size,
      read: async (start, end) => new Uint8Array(await blob.slice(start, end).arrayBuffer()),
    };
  }

  async write(key: EntryKey, bytes: Uint8Array): Promise<void> {
    const cache = await this.#openCache();
    await cache.put(formatEntryKey(key), createEntryResponse(cache, bytes));
    const staysIndexed = ({ version, range }: EntryKey) =>
      version === key.version ? range !== key.range : key.version === ABSENT_VERSION;
    await this.#updateIndex(key.url, (keys) => [...keys.filter(staysIndexed), key]);
  }

  async delete({ url, version }: VersionKey): Promise<void> {
    const cache = await this.#openCache();
    const keys = (await this.list(url)).filter((key) => key.version === version);
    await this.#updateIndex(url, (indexedKeys) => indexedKeys.filter((key) => key.version !== version));
    for (const key of keys) await cache.delete?.(formatEntryKey(key));
  }

  async #readIndex(url: string): Promise<EntryKey[]> {
    const response = await (await this.#openCache()).match(formatIndexKey(url));
    const index = (await response?.json().catch(() => undefined)) as FileIndex | undefined;
    const keys = index?.ranges.map((range) => ({ url, version: index.version, range })) ?? [];
    return index?.isAbsent ? [...keys, createAbsenceKey(url)] : keys;
  }

  /** The keys that `update` returns must have one version, optionally followed by `ABSENT_VERSION`. */
  async #updateIndex(url: string, update: (keys: EntryKey[]) => EntryKey[]): Promise<void> {
    if (!this.hasUnlistedEntries) return;
    await this.#indexLock.runTask(async () => {
      const keys = update(await this.#readIndex(url));
      const version = keys[0]?.version;
      const ranges = keys.filter((key) => key.version === version).map(({ range }) => range);
      const text = JSON.stringify({ version, ranges, ...(ranges.length < keys.length && { isAbsent: true }) });
      const cache = await this.#openCache();
      await cache.put(formatIndexKey(url), createEntryResponse(cache, new TextEncoder().encode(text)));
    });
  }
}
