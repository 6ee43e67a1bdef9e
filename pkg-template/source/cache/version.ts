// The stored ranges of one version of a file.
import type { CacheStore, EntryKey, StoredEntry, VersionKey } from "../../host/cache-store.js";
import { findPartitionPoint, type Interval, RangeSet } from "../range-set.js";

/** The version that records a 404 response, so that an optional file is also absent offline. */
export const ABSENT_VERSION = "absent";

export const createAbsenceKey = (url: string): EntryKey => ({ url, version: ABSENT_VERSION, range: "0-" });

interface Entry extends Interval {
  range: string;
}

/** An aborted read rejects before its last bytes are stored, so whatever lists entries first waits for these. */
const pendingWrites = new Map<Promise<unknown>, string>();

/** Lists the entries of `url`, or of every file, including those that are still being written. */
export async function listEntries(store: CacheStore, url?: string): Promise<EntryKey[]> {
  await Promise.all(
    [...pendingWrites].filter(([, writtenUrl]) => writtenUrl === (url ?? writtenUrl)).map(([write]) => write),
  );
  return store.list(url);
}

/** Returns the file size that `version` contains, if any. */
function parseSize(version: string): number | undefined {
  const digits = /,(\d+)\]$/.exec(version)?.[1];
  return digits === undefined ? undefined : Number(digits);
}

/** No method rejects: an entry that cannot be read is missing, and one that cannot be written is skipped. */
export class CachedVersion {
  readonly key: VersionKey;
  readonly #store: CacheStore;
  /** Sorted by `start`. They may overlap. */
  readonly #entries: Entry[] = [];
  #coverage = new RangeSet();
  #size: number | undefined;
  #isWritable = true;
  /** The entry that was opened last, since consecutive reads often share one. */
  #openEntry: { entry: Entry; stored: StoredEntry } | undefined;

  private constructor(store: CacheStore, key: VersionKey) {
    this.#store = store;
    this.key = key;
    this.#size = parseSize(key.version);
  }

  /** `keys` are entries of `key.url`, in any version. */
  static async open(store: CacheStore, key: VersionKey, keys: EntryKey[]): Promise<CachedVersion> {
    const cached = new CachedVersion(store, key);
    for (const { version, range } of keys) {
      const [, start, length] = /^(\d+)(?:\+(\d+)|-)$/.exec(range)?.map(Number) ?? [];
      if (version !== key.version || start === undefined) continue;
      if (length) cached.#addEntry({ range, start, end: start + length });
      else if (cached.#size === undefined) await cached.#probeEntry(range, start, Infinity);
      else cached.#addEntry({ range, start, end: cached.#size });
    }
    return cached;
  }

  get size(): number | undefined {
    return this.#size;
  }

  /** False after a write has failed. */
  get isWritable(): boolean {
    return this.#isWritable;
  }

  get storedBytes(): number {
    return this.#entries.reduce((sum, { start, end }) => sum + end - start, 0);
  }

  /** Returns the first part of the bytes from `start` up to `end` that is in the file and is not stored. */
  findGap(start: number, end: number): Interval | undefined {
    return this.#coverage.findGap(start, Math.min(end, this.#size ?? Infinity));
  }

  /** Looks up the entries that have exactly the bounds of one of `intervals`, if the store cannot list them. */
  async probeIntervals(intervals: readonly Interval[]): Promise<void> {
    if (!this.#store.hasUnlistedEntries) return;
    for (const { start, end } of intervals) {
      const isMissing = () => this.findGap(start, end);
      if (isMissing() && end < Infinity) await this.#probeEntry(`${start}+${end - start}`, start, end);
      if (isMissing() && end >= (this.#size ?? Infinity)) await this.#probeEntry(`${start}-`, start, Infinity);
    }
  }

  /**
   * Returns stored bytes from `start`, which must not be in a gap, up to `end` at most. If their entry has been evicted
   * or is corrupt, it becomes a gap and the result is empty.
   */
  async read(start: number, end: number): Promise<Uint8Array> {
    let index = findPartitionPoint(this.#entries, (entry) => entry.start > start) - 1;
    while ((this.#entries[index] as Entry).end <= start) index--;
    const entry = this.#entries[index] as Entry;
    const stored = this.#openEntry?.entry === entry ? this.#openEntry.stored : await this.#openStored(entry);
    const length = Math.max(0, Math.min(end, entry.end, this.#size ?? Infinity) - start);
    const bytes = await stored?.read(start - entry.start, start - entry.start + length).catch(() => undefined);
    if (stored && bytes?.length === length) {
      this.#openEntry = { entry, stored };
      return bytes;
    }
    this.#removeEntry(entry);
    return new Uint8Array();
  }

  /** Stores `bytes`, which must not be modified until the promise has settled, as the range at `start`. */
  async write(start: number, bytes: Uint8Array): Promise<void> {
    const range = `${start}+${bytes.length}`;
    if (await this.#writeEntry(range, bytes)) this.#addEntry({ range, start, end: start + bytes.length });
  }

  /** Stores the size of a file whose version lacks it, as an empty range that ends with the file. */
  async recordSize(size: number | undefined): Promise<void> {
    if (size === undefined || this.#size !== undefined) return;
    this.#size = size;
    await this.#writeEntry(`${size}-`, new Uint8Array());
  }

  /** Returns whether the entry was stored. After a failure, which is usually a full quota, no other is attempted. */
  async #writeEntry(range: string, bytes: Uint8Array): Promise<boolean> {
    if (!this.#isWritable) return false;
    const write = this.#store.write({ ...this.key, range }, bytes).then(
      () => true,
      () => false,
    );
    pendingWrites.set(write, this.key.url);
    const isStored = await write;
    pendingWrites.delete(write);
    this.#isWritable &&= isStored;
    return isStored;
  }

  /** While the size is unknown, an entry that is shorter than its key ends with the file. */
  async #openStored({ range, start, end }: Entry): Promise<StoredEntry | undefined> {
    const stored = await this.#store.open({ ...this.key, range }).catch(() => undefined);
    if (stored && start + stored.length < end && (stored.length > 0 || end === Infinity)) {
      this.#size ??= start + stored.length;
    }
    return stored?.length === Math.min(end, this.#size ?? Infinity) - start ? stored : undefined;
  }

  async #probeEntry(range: string, start: number, end: number): Promise<void> {
    const stored = await this.#openStored({ range, start, end });
    if (!stored) return;
    this.#openEntry = { entry: { range, start, end: start + stored.length }, stored };
    this.#addEntry(this.#openEntry.entry);
  }

  #addEntry(entry: Entry): void {
    const index = findPartitionPoint(this.#entries, ({ start }) => start > entry.start);
    this.#entries.splice(index, 0, entry);
    this.#coverage.add(entry.start, entry.end);
  }

  #removeEntry(entry: Entry): void {
    const index = this.#entries.indexOf(entry);
    if (index < 0) return;
    this.#entries.splice(index, 1);
    this.#coverage = new RangeSet();
    for (const { start, end } of this.#entries) this.#coverage.add(start, end);
  }
}
