import type { Glue, WasmModule } from "../core/wasm.js";
import type * as bindings from "../wasm/checkpoint.js";

/** Input that exceeds one of these limits is rejected with `ResourceExhausted`. */
export type Limits = bindings.Limits;

/**
 * An input file. A string is a URL or, on a host with a file system, the path of a file or directory. A `File[]` is a
 * set of files that belong together, such as those of a drop event.
 */
export type Source = Uint8Array | ArrayBuffer | Blob | Response | URL | string | ByteSource | readonly File[];

/** An adapter for any storage with random access, such as R2, S3 or OPFS. */
export interface ByteSource {
  /** The name in error messages. */
  name?: string;
  /** The size in bytes. Without it, a read that returns fewer bytes than requested marks the end of the file. */
  size?: number;
  /** Returns at most `length` bytes from `offset`. They must not be modified afterwards. */
  read(offset: number, length: number, signal?: AbortSignal): Promise<Uint8Array>;
  /** Opens a shard, a split part or external data. `name` is a relative path that never leaves the directory. */
  sibling?(name: string): Source | Promise<Source>;
}

/** The progress of reading a source and its siblings. */
export interface Progress {
  /** The file from which the latest bytes were read. */
  name: string;
  /** The number of bytes read so far, each counted once. It never decreases. */
  loaded: number;
  /** The size of all the files, or `undefined` during a download of unknown length. */
  total: number | undefined;
}

/** The methods of the Cache API's `Cache` that the `cache` option requires. */
export type RangeCache = Pick<Cache, "match" | "put"> & Partial<Pick<Cache, "keys" | "delete">>;

/** The options of every function that reads a source. */
export interface IoOptions {
  /** Rejects the call, and later reads from the object that it returned, with the signal's reason. */
  signal?: AbortSignal;
  /** Called as bytes arrive. */
  onProgress?: (progress: Progress) => void;
  /** Called with each number of bytes that is read from the file `name`, also if they have been read before. */
  onRead?: (name: string, byteCount: number) => void;
  /** Called with each number of bytes that arrives from a server, including those that are skipped or requested again. */
  onDownload?: (byteCount: number) => void;
  /** Sent with every request to the source's origin, and to no other origin. */
  headers?: HeadersInit;
  /** Replaces the global `fetch`. */
  fetch?: (url: string, init: RequestInit) => Promise<Response>;
  /** Stores the ranges read from a URL for later calls: `true`, the name of a cache, or a `Cache`. */
  cache?: boolean | string | RangeCache;
  /** Overrides some of the default limits. */
  limits?: Partial<Limits>;
}

/** The exports of every wasm module that has the `source` feature. */
export type SourceGlue = Glue &
  Pick<
    typeof bindings,
    "defaultLimits" | "handleHttpEvent" | "throwStatusError" | "coalesceRanges" | "splitSiblingPath" | "isPlaceholder"
  >;

/** The caller's wasm module. Sources use it so that a call does not load a second module. */
export type SourceModule = Pick<WasmModule<SourceGlue>, "load">;

/** A contiguous range of bytes in a file. */
export interface ByteRange {
  offset: number;
  length: number;
  /** Provides an array of `length` bytes, which a source may fill and deliver in place of a new one. @internal */
  allocate?(): Uint8Array;
}

/** Bytes of a file, with the offset of the first. */
export interface FileChunk {
  offset: number;
  bytes: Uint8Array;
}

/** Receives the bytes of one range. If it returns a promise, reading waits for it. */
export type RangeConsumer<R> = (range: R, bytes: Uint8Array) => void | Promise<void>;

/** Bytes that were read earlier, which must be read again and compared to show that the file has not been replaced. */
export interface VersionCheck {
  samples: readonly FileChunk[];
  comparer: SampleComparer;
}

export interface SampleComparer {
  /** Throws `FileChanged` if `chunk` differs from `sample` where they overlap. */
  compareChunk(sample: FileChunk, chunk: FileChunk): void;
  /** Records that the file still contains the samples. */
  confirmVersion(): void;
}

/** The state of one read in progress. */
export interface ReadJob {
  readonly signal: AbortSignal | undefined;
  /** Reports that the `length` bytes at `offset` have arrived. */
  reportRange(offset: number, length: number): void;
  /** Reports the file's `Content-Length`, which stands for its size until that is known. */
  estimateSize(byteCount: number): void;
  /** Set by a backend that cannot tell whether the job's bytes are from the same version as earlier ones. */
  versionCheck?: VersionCheck;
  /** Whether the job reads a sample of a `VersionCheck`. */
  readonly isVerification?: boolean;
}

/** The operations that differ between kinds of source. `SourceReader` implements the rest. */
export interface SourceBackend {
  readonly name: string;
  readonly size: number | undefined;
  /** Whether results may be views of the caller's memory. */
  readonly isBorrowed?: boolean;
  /** The maximum gap between ranges that share a read, and the maximum length of such a read, in bytes. */
  readonly coalescing: { maxGap: number; maxSpan: number };
  /** Reads `length` bytes from `offset`, or fewer at the end of the file. */
  read(offset: number, length: number, job: ReadJob): Promise<Uint8Array>;
  /** Reads sorted, disjoint ranges as one stream. A range that extends past the end of the file is not delivered. */
  readCoalesced?<R extends ByteRange>(ranges: R[], deliver: RangeConsumer<R>, job: ReadJob): Promise<void>;
  readAll?(job: ReadJob): Promise<Uint8Array>;
  /** Required if `size` can be `undefined`. */
  findSize?(job: ReadJob): Promise<number>;
  openSibling?(segments: string[]): Promise<SourceBackend>;
  close?(): void;
  /** Stores `range` in the download cache, if there is one. Returns whether all of the range is stored. */
  prefetchRange?(range: ByteRange, job: ReadJob): Promise<boolean>;
}
