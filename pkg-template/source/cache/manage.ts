// Lists, measures and deletes the files of the download cache.
import { checkKeys, checkOptions } from "../../core/arguments.js";
import { createArgumentError, describeType } from "../../core/error.js";
import type { CacheStore, EntryKey } from "../../host/cache-store.js";
import { callHost } from "../host-error.js";
import type { RangeCache } from "../types.js";
import { openStore } from "./store.js";
import { ABSENT_VERSION, CachedVersion, listEntries } from "./version.js";

/** Selects a download cache. */
export interface CacheOptions {
  /** The `cache` option that the files were read with. The default is `true`. */
  cache?: true | string | RangeCache;
}

/** A file that is wholly or partly in the download cache. */
export interface CachedFile {
  /** The URL that it was read from, with its query. */
  url: string;
  /** The size of the entire file in bytes, if the server has revealed it. */
  size: number | undefined;
  /** The number of bytes that its stored ranges occupy. */
  storedBytes: number;
}

/** Calls `action` with the entries of `url`, or of every file, grouped by version. */
async function visitVersions<T>(
  options: CacheOptions,
  url: string | undefined,
  action: (store: CacheStore, versions: [EntryKey, ...EntryKey[]][]) => Promise<T>,
): Promise<T> {
  checkKeys("options", checkOptions(options), ["cache"]);
  const store = openStore(options.cache ?? true);
  return callHost("the download cache", async () => {
    const keysByVersion = new Map<string, [EntryKey, ...EntryKey[]]>();
    for (const key of await listEntries(store, url)) {
      const id = `${key.url} ${key.version}`;
      if (!keysByVersion.get(id)?.push(key)) keysByVersion.set(id, [key]);
    }
    return action(store, [...keysByVersion.values()]);
  });
}

/** Lists the files in the download cache, sorted by URL. Each shard of a model is a file. */
export function listCachedFiles(options: CacheOptions = {}): Promise<CachedFile[]> {
  return visitVersions(options, undefined, async (store, versions) => {
    const filesByUrl = new Map<string, CachedFile>();
    for (const keys of versions.filter(([{ version }]) => version !== ABSENT_VERSION)) {
      const [{ url, version }] = keys;
      const { size, storedBytes } = await CachedVersion.open(store, { url, version }, keys);
      filesByUrl.set(url, { url, size, storedBytes: storedBytes + (filesByUrl.get(url)?.storedBytes ?? 0) });
    }
    return [...filesByUrl.values()].sort((a, b) => (a.url < b.url ? -1 : 1));
  });
}

/** Deletes the file `url` if that is defined, and otherwise every file whose URL starts with `prefix`. */
function deleteFiles(options: CacheOptions, url: string | undefined, prefix: string): Promise<number> {
  return visitVersions(options, url, async (store, versions) => {
    const keys = versions.map(([key]) => key).filter((key) => key.url.startsWith(prefix));
    for (const key of keys) await store.delete(key);
    return new Set(keys.filter(({ version }) => version !== ABSENT_VERSION).map((key) => key.url)).size;
  });
}

/**
 * Deletes the file `url` from the download cache or, if `url` ends with `/`, every file below it. Returns the number of
 * files that were deleted.
 */
export async function deleteCachedFiles(url: string | URL, options: CacheOptions = {}): Promise<number> {
  const baseUrl = globalThis.document?.baseURI ?? globalThis.location?.href;
  if (!((typeof url === "string" && url !== "") || url instanceof URL) || !URL.canParse(url, baseUrl)) {
    throw createArgumentError(`\`url\` must be the URL of a file or a directory, got ${describeType(url)}`);
  }
  const { href } = new URL(url, baseUrl);
  return deleteFiles(options, href.endsWith("/") ? undefined : href, href);
}

/** Deletes every file from the download cache, and returns their number. */
export function clearCache(options: CacheOptions = {}): Promise<number> {
  return deleteFiles(options, undefined, "");
}
