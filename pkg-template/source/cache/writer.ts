import type { CachedVersion } from "./version.js";

/** Safari rejects large entries, and each download buffers two. */
export const MAX_ENTRY_BYTES = 4 << 20;
const MIN_ENTRY_BYTES = 256 << 10;
/** A process that is killed loses its unfinished entries, so a small file has small ones. */
const MIN_ENTRIES_PER_FILE = 32;

/** Stores one download as consecutive entries, each of which is written while the next one arrives. */
export class EntryWriter {
  readonly #cached: CachedVersion;
  readonly #entryBytes: number;
  readonly #end: number;
  /** The file offset of `#buffer`. */
  #start: number;
  #buffer: Uint8Array | undefined;
  /** The buffer of a finished write. Reusing it avoids the page faults of a new one. */
  #spareBuffer: Uint8Array | undefined;
  #filledBytes = 0;
  #pendingWrites: Promise<unknown> | undefined;

  /** The download has the bytes from `start` up to `end`, which may be `Infinity`. */
  constructor(cached: CachedVersion, start: number, end: number) {
    const entryBytes = Math.ceil((cached.size ?? Infinity) / MIN_ENTRIES_PER_FILE);
    this.#cached = cached;
    this.#entryBytes = Math.min(Math.max(entryBytes, MIN_ENTRY_BYTES), MAX_ENTRY_BYTES);
    this.#start = start;
    this.#end = end;
  }

  /** Copies the next bytes. With the last of them it waits for every write, so that the caller may then exit. */
  async append(chunk: Uint8Array): Promise<void> {
    for (let offset = 0; offset < chunk.length; ) {
      this.#buffer ??= this.#takeBuffer(
        Math.min(this.#entryBytes, Math.max(this.#end - this.#start, chunk.length - offset)),
      );
      const part = chunk.subarray(offset, offset + this.#buffer.length - this.#filledBytes);
      this.#buffer.set(part, this.#filledBytes);
      this.#filledBytes += part.length;
      offset += part.length;
      if (this.#filledBytes < this.#buffer.length) continue;
      const previousWrites = this.#pendingWrites;
      const allWrites = this.flush();
      await (this.#start >= this.#end ? allWrites : previousWrites);
    }
  }

  /** Starts to store the bytes that have arrived, and resolves when every write has finished. It never rejects. */
  async flush(): Promise<void> {
    const buffer = this.#buffer;
    if (buffer) {
      const write = this.#cached.write(this.#start, buffer.subarray(0, this.#filledBytes)).then(() => {
        this.#spareBuffer = buffer;
      });
      this.#pendingWrites = Promise.all([this.#pendingWrites, write]).then(() => {});
      this.#start += this.#filledBytes;
      this.#buffer = undefined;
      this.#filledBytes = 0;
    }
    await this.#pendingWrites;
  }

  #takeBuffer(length: number): Uint8Array {
    const spare = this.#spareBuffer;
    this.#spareBuffer = undefined;
    return spare?.length === length ? spare : new Uint8Array(length);
  }
}
