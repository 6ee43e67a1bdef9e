// Decides which version of a file to read from the cache: the server's, or the stored one if the server is unavailable.
import { TensorspanError } from "../../core/error.js";
import type { CacheStore, EntryKey } from "../../host/cache-store.js";
import { createSilentJob, type SourceContext } from "../context.js";
import type { RemoteFileClient } from "../remote-file.js";
import type { RangeCache } from "../types.js";
import { openStore } from "./store.js";
import { ABSENT_VERSION, CachedVersion, createAbsenceKey, listEntries } from "./version.js";

/** The length of the read that determines the file's version, which is enough to recognize a login page. */
const VALIDATION_BYTES = 64;

export interface Validation {
  /** Absent if the file cannot be cached. */
  cached?: CachedVersion;
  /** Whether the server has confirmed the version. */
  isConfirmed: boolean;
}

interface ValidationOptions {
  signal: AbortSignal | undefined;
  /** Whether an outage selects the stored version. */
  allowsFallback?: boolean;
  /** Whether a missing file is recorded even if none of it is stored, so that it is also `NotFound` during an outage. */
  recordsAbsence?: boolean;
}

/** Returns `undefined` if the response has no validator, and `ABSENT_VERSION` for a placeholder, such as a login page. */
async function requestVersion(
  remote: RemoteFileClient,
  context: SourceContext,
  signal: AbortSignal | undefined,
  failsFast: boolean,
): Promise<string | undefined> {
  const bytes: number[] = [];
  const sink = (chunk: Uint8Array) => void bytes.push(...chunk);
  await remote.transferRange({ offset: 0, end: VALIDATION_BYTES, job: createSilentJob(signal), sink, failsFast });
  const isPlaceholder = await context.callWasm((glue) => glue.isPlaceholder(Uint8Array.from(bytes)));
  return isPlaceholder ? ABSENT_VERSION : remote.version;
}

const listVersions = (keys: EntryKey[]) => [...new Set(keys.map(({ version }) => version))];

/** Several versions are stored only if a process was still downloading the old one when another deleted it. */
async function openStoredVersion(store: CacheStore, url: string, keys: EntryKey[]): Promise<CachedVersion> {
  const openVersion = (version: string) => CachedVersion.open(store, { url, version }, keys);
  const candidates = await Promise.all(listVersions(keys).map(openVersion));
  return candidates.reduce((best, candidate) => (candidate.storedBytes > best.storedBytes ? candidate : best));
}

/**
 * Records that the server has no file at `url`. The stored `keys` stay, because a 404 during a deployment must not cost
 * the whole download again. They are deleted only if the record cannot be written.
 */
async function recordAbsence(store: CacheStore, url: string, keys: EntryKey[]): Promise<void> {
  try {
    await store.write(createAbsenceKey(url), new Uint8Array());
  } catch {
    for (const version of listVersions(keys)) await store.delete({ url, version }).catch(() => {});
  }
}

/** Requests the version of `remote`, and deletes the others. */
export async function validateVersion(
  remote: RemoteFileClient,
  context: SourceContext,
  { signal, allowsFallback = false, recordsAbsence }: ValidationOptions,
): Promise<Validation> {
  const url = remote.state.url as string;
  const store = openStore(context.options.cache as true | string | RangeCache);
  const keys = await listEntries(store, url).catch((): EntryKey[] => []);
  const hasFallback = allowsFallback && keys.length > 0;
  const wasAbsent = keys.some(({ version }) => version === ABSENT_VERSION);
  let version: string | undefined;
  try {
    version = await requestVersion(remote, context, signal, hasFallback);
  } catch (error) {
    if (!(error instanceof TensorspanError) || signal?.aborted) throw error;
    if (error.code === "NotFound" && !wasAbsent && (recordsAbsence || keys.length > 0))
      await recordAbsence(store, url, keys);
    if (!hasFallback || (error.code !== "NetworkError" && error.code !== "Timeout")) throw error;
    if (!wasAbsent) return { cached: await openStoredVersion(store, url, keys), isConfirmed: false };
    const message = `${error.message}. The server had no such file when it last responded`;
    throw new TensorspanError("NotFound", message, { cause: error });
  }
  if (version === ABSENT_VERSION) {
    // The hosts of single-page applications answer a request for a missing file with their index page. A captive
    // portal looks the same, so a stored version stays readable.
    if (recordsAbsence && keys.length === 0) await recordAbsence(store, url, keys);
    return { isConfirmed: true };
  }
  for (const storedVersion of listVersions(keys)) {
    const isObsolete = version ? storedVersion !== version : storedVersion === ABSENT_VERSION;
    if (isObsolete) await store.delete({ url, version: storedVersion }).catch(() => {});
  }
  return { cached: version ? await CachedVersion.open(store, { url, version }, keys) : undefined, isConfirmed: true };
}
