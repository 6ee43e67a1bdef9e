// Selects the storage for the `cache` option.
import { createDiskStore } from "#host";
import { createArgumentError, describeType, TensorspanError } from "../../core/error.js";
import type { CacheStore } from "../../host/cache-store.js";
import type { RangeCache } from "../types.js";
import { WebStore } from "./web-store.js";

const DEFAULT_CACHE_NAME = "tensorspan";

/** For Deno, which has both: its Cache API holds the entries of earlier releases, and needs no permission. */
function combineStores(disk: CacheStore, web: CacheStore): CacheStore {
  const runOnBoth = async <T>(action: (store: CacheStore) => Promise<T>) => {
    const results = await Promise.allSettled([action(disk), action(web)]);
    const values = results.flatMap((result) => (result.status === "fulfilled" ? [result.value] : []));
    if (values.length === 0) throw (results[0] as PromiseRejectedResult).reason;
    return values;
  };
  return {
    get hasUnlistedEntries() {
      return web.hasUnlistedEntries;
    },
    list: async (url) => (await runOnBoth((store) => store.list(url))).flat(),
    open: async (key) => (await disk.open(key).catch(() => undefined)) ?? web.open(key),
    write: (key, bytes) => disk.write(key, bytes).catch(() => web.write(key, bytes)),
    delete: async (key) => void (await runOnBoth((store) => store.delete(key))),
  };
}

export function openStore(option: true | string | RangeCache): CacheStore {
  if (typeof option === "object" && typeof option?.match === "function") return new WebStore(() => option);
  if (option !== true && typeof option !== "string") {
    const expected = "true, the name of a cache, or an object with `match` and `put`";
    throw createArgumentError(`\`cache\` must be ${expected}, got ${describeType(option)}`);
  }
  const name = option === true ? DEFAULT_CACHE_NAME : option;
  let cache: Promise<Cache> | undefined;
  const web = "caches" in globalThis ? new WebStore(() => (cache ??= caches.open(name))) : undefined;
  const disk = createDiskStore?.(name);
  const store = disk && web ? combineStores(disk, web) : (disk ?? web);
  if (store) return store;
  const advice = "Omit `cache`, or pass an object with `match` and `put`";
  throw new TensorspanError("UnsupportedHost", `this host has no Cache API. ${advice}`);
}
