// The download cache on disk. Each version of a file has a directory, with its key and one file for each range.
//
// Processes share it without locks: a file appears by an atomic rename and is never modified, and two files with the
// same path have the same content.
import { createHash, randomUUID } from "node:crypto";
import fs from "node:fs/promises";
import { homedir } from "node:os";
import { isAbsolute, join } from "node:path";
import process from "node:process";
import type { CacheStore, EntryKey, StoredEntry, VersionKey } from "./cache-store.js";

const KEY_FILE_NAME = "key.json";
const TEMP_EXTENSION = ".tmp";
/** A temporary file of this age was left by a process that was killed. */
const STALE_TEMP_AGE_MS = 10 * 60_000;
/** An entry ends with its length as a float64. That reveals a file that was truncated, or zeroed by a power failure. */
const TRAILER_BYTES = 8;

const hashText = (text: string) => createHash("sha256").update(text).digest("hex").slice(0, 32);

function ignoreAbsent(error: NodeJS.ErrnoException): undefined {
  if (error.code === "ENOENT" || error.code === "ENOTDIR") return undefined;
  throw error;
}

async function writeAtomically(path: string, parts: Uint8Array[]): Promise<void> {
  const tempPath = `${path}.${randomUUID()}${TEMP_EXTENSION}`;
  try {
    const handle = await fs.open(tempPath, "wx");
    try {
      for (const part of parts) await handle.writeFile(part);
    } finally {
      await handle.close();
    }
    await fs.rename(tempPath, path);
  } catch (error) {
    await fs.rm(tempPath, { force: true });
    throw error;
  }
}

async function readFileRange(path: string, start: number, end: number): Promise<Uint8Array> {
  const bytes = new Uint8Array(end - start);
  const handle = await fs.open(path);
  const { bytesRead } = await handle.read(bytes, 0, bytes.length, start).finally(() => handle.close());
  return bytes.subarray(0, bytesRead);
}

async function deleteIfStale(tempPath: string): Promise<void> {
  if (Date.now() - (await fs.stat(tempPath)).mtimeMs > STALE_TEMP_AGE_MS) await fs.rm(tempPath);
}

/** Returns `undefined` if the key is absent or corrupt. The next write restores it. */
async function readKey(directory: string): Promise<VersionKey | undefined> {
  try {
    const { url, version } = JSON.parse(await fs.readFile(join(directory, KEY_FILE_NAME), "utf8"));
    return typeof url === "string" && typeof version === "string" ? { url, version } : undefined;
  } catch {
    return undefined;
  }
}

async function listEntries(directory: string): Promise<EntryKey[]> {
  const key = await readKey(directory);
  const entries: EntryKey[] = [];
  for (const name of (await fs.readdir(directory).catch(ignoreAbsent)) ?? []) {
    if (name.endsWith(TEMP_EXTENSION)) await deleteIfStale(join(directory, name)).catch(() => {});
    else if (key && name !== KEY_FILE_NAME) entries.push({ ...key, range: name });
  }
  return entries;
}

class DiskStore implements CacheStore {
  readonly #name: string;

  constructor(name: string) {
    this.#name = /^[a-z\d_-]{1,64}$/.test(name) ? name : hashText(name);
  }

  /** Throws in Deno without `--allow-env`. */
  get #root(): string {
    const { XDG_CACHE_HOME = "", LOCALAPPDATA = "" } = process.env;
    const cacheHome = [XDG_CACHE_HOME, LOCALAPPDATA].find(isAbsolute) ?? join(homedir(), ".cache");
    return join(cacheHome, "tensorspan", "downloads", this.#name);
  }

  async list(url?: string): Promise<EntryKey[]> {
    const prefix = url === undefined ? "" : hashText(url);
    const lists: EntryKey[][] = [];
    for (const name of (await fs.readdir(this.#root).catch(ignoreAbsent)) ?? []) {
      if (name.startsWith(prefix)) lists.push(await listEntries(join(this.#root, name)));
    }
    return lists.flat();
  }

  async open(key: EntryKey): Promise<StoredEntry | undefined> {
    const path = join(this.#getDirectory(key), key.range);
    const length = ((await fs.stat(path).catch(ignoreAbsent))?.size ?? 0) - TRAILER_BYTES;
    if (length < 0) return undefined;
    const trailer = await readFileRange(path, length, length + TRAILER_BYTES);
    if (new DataView(trailer.buffer).getFloat64(0) !== length) return undefined;
    return { length, read: (start, end) => readFileRange(path, start, end) };
  }

  async write({ url, version, range }: EntryKey, bytes: Uint8Array): Promise<void> {
    const directory = this.#getDirectory({ url, version });
    if (!(await readKey(directory))) {
      // A file may be private, and its URL may contain a token.
      await fs.mkdir(directory, { recursive: true, mode: 0o700 });
      const keyBytes = new TextEncoder().encode(JSON.stringify({ url, version }));
      await writeAtomically(join(directory, KEY_FILE_NAME), [keyBytes]);
    }
    const trailer = new Uint8Array(TRAILER_BYTES);
    new DataView(trailer.buffer).setFloat64(0, bytes.length);
    await writeAtomically(join(directory, range), [bytes, trailer]);
  }

  async delete(key: VersionKey): Promise<void> {
    await fs.rm(this.#getDirectory(key), { recursive: true, force: true, maxRetries: 3 });
  }

  #getDirectory({ url, version }: VersionKey): string {
    return join(this.#root, `${hashText(url)}-${hashText(version)}`);
  }
}

/** Returns the store of the cache `name`, on a host that has a file system. */
export const createDiskStore: ((name: string) => CacheStore) | undefined = (name) => new DiskStore(name);
