// The interface of the storage behind the `cache` option. Its methods throw the host's own errors.

/** One version of a remote file. */
export interface VersionKey {
  url: string;
  /** The JSON array of the file's validator and its size, which is `null` if the server hides it. */
  version: string;
}

/** One stored range of a version. */
export interface EntryKey extends VersionKey {
  /** `OFFSET+LENGTH`, or `OFFSET-` for a range that ends with the file. */
  range: string;
}

export interface StoredEntry {
  readonly length: number;
  /** Returns the bytes from `start` up to `end`, which are relative to the entry. */
  read(start: number, end: number): Promise<Uint8Array>;
}

export interface CacheStore {
  /** Whether `open` may find an entry that the latest `list` omitted. */
  readonly hasUnlistedEntries?: boolean;
  /** Lists the entries of `url`, or of every file. */
  list(url?: string): Promise<EntryKey[]>;
  /** Returns `undefined` if the entry is absent, or does not have the length that it was written with. */
  open(key: EntryKey): Promise<StoredEntry | undefined>;
  /** Stores the entry atomically. The caller may modify `bytes` once the promise has settled. */
  write(key: EntryKey, bytes: Uint8Array): Promise<void>;
  /** Deletes every entry of a version. */
  delete(key: VersionKey): Promise<void>;
}
