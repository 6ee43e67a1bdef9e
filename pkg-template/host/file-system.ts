// The interface of a host that has a file system. Its methods throw the host's own errors.

/** One version of a file that is open for reading. */
export interface HostFile {
  readonly size: number;
  /** The absolute path of its directory. */
  readonly directory: string;
  /** Fills `bytes` from `offset`, and throws if the file has changed since it was opened. */
  readInto(bytes: Uint8Array, offset: number): Promise<void>;
}

/** A file that is being written. */
export interface FileSink {
  write(bytes: Uint8Array): Promise<void>;
  close(): Promise<void>;
  abort(reason?: unknown): Promise<void>;
}

export interface FileSystem {
  /** Converts a `file:` URL to a path, and returns a path unchanged. */
  toPath(address: string): string;
  join(directory: string, ...segments: string[]): string;
  /** Returns the same string for all paths of a file, which need not exist yet. */
  canonicalizePath(path: string): Promise<string>;
  /** Returns the sorted names in a directory, or `undefined` for a file. */
  list(path: string): Promise<string[] | undefined>;
  open(path: string): Promise<HostFile>;
  /** Starts a file that atomically replaces `path` when it is closed. */
  create(path: string): Promise<FileSink>;
  getTempDirectory(): string;
}
