import { readsIntoBuffers } from "#host";
import type { IoOptions } from "./types.js";

const MIN_BUFFER_BYTES = 64 << 10;
const MAX_BUFFER_BYTES = 1 << 20;

/** A user-constructed stream may never answer a BYOB read, and Safari's `fetch` throws for a BYOB reader. */
function getByobReader(response: Response): ReadableStreamBYOBReader | undefined {
  try {
    return readsIntoBuffers && response.type !== "default" ? response.body?.getReader({ mode: "byob" }) : undefined;
  } catch {
    return undefined;
  }
}

/** Its `cause` is what `onDownload` threw, which is not a failure of the network. */
export class CallbackError extends Error {}

/**
 * Reads a response's body in chunks, each of which is valid until the next call of `readChunk`.
 *
 * In a browser, allocating each chunk costs more than copying it, so all chunks pass through one buffer. That cannot be
 * the destination buffer: a failed read does not return its buffer, which would lose the bytes needed to resume.
 */
export class BodyReader {
  readonly #reader: ReadableStreamBYOBReader | ReadableStreamDefaultReader<Uint8Array> | undefined;
  #buffer: ArrayBuffer | undefined;
  readonly #queuedChunks: Promise<Uint8Array | undefined>[] = [];
  readonly #onDownload: IoOptions["onDownload"];
  #hasConsumer = false;
  #isDiscarding = false;

  constructor(response: Response, contentLength: number, onDownload?: IoOptions["onDownload"]) {
    this.#onDownload = onDownload;
    const byobReader = getByobReader(response);
    this.#reader = byobReader ?? response.body?.getReader();
    const bufferBytes = Math.min(Math.max(contentLength || Infinity, MIN_BUFFER_BYTES), MAX_BUFFER_BYTES);
    this.#buffer = byobReader && new ArrayBuffer(bufferBytes);
  }

  /** Returns the next chunk, or `undefined` at the end of the body. */
  readChunk(): Promise<Uint8Array | undefined> {
    if (this.#isDiscarding) return Promise.reject(new Error("the response was closed"));
    this.#hasConsumer = true;
    return this.#queuedChunks.shift() ?? this.#pullChunk();
  }

  /** Makes `bytes`, a suffix of the latest chunk, the next chunk. */
  unreadChunk(bytes: Uint8Array): void {
    this.#queuedChunks.unshift(Promise.resolve(bytes));
  }

  /**
   * Queues about `maxBytes` until the first call of `readChunk`, which also reports a failure. Chunks that must be copied
   * are stored consecutively in the result of `allocateTarget`, as far as they fit.
   */
  async readAhead(maxBytes: number, allocateTarget?: () => Uint8Array | undefined): Promise<void> {
    if (this.#hasConsumer) return;
    const target = this.#buffer && allocateTarget?.();
    let queuedBytes = 0;
    const copyChunk = (chunk: Uint8Array) => {
      if (!target || queuedBytes + chunk.length > target.length) return chunk.slice();
      target.set(chunk, queuedBytes);
      return target.subarray(queuedBytes, queuedBytes + chunk.length);
    };
    while (queuedBytes < maxBytes && !this.#hasConsumer) {
      const pendingChunk = this.#pullChunk().then((chunk) => (chunk && this.#buffer ? copyChunk(chunk) : chunk));
      this.#queuedChunks.push(pendingChunk);
      const chunk = await pendingChunk.catch(() => undefined);
      if (!chunk) return;
      queuedBytes += chunk.length;
    }
  }

  /**
   * Reports to `onDownload` the bytes that the host has received and nothing has read. A browser buffers a body without
   * waiting for its reader. No read may be pending, and none can follow.
   */
  async discardBuffered(): Promise<void> {
    this.#isDiscarding = this.#hasConsumer = true;
    // Reads of buffered bytes complete before the timer can fire.
    const timeout = new Promise<undefined>((resolve) => setTimeout(resolve));
    while (await Promise.race([timeout, this.#pullChunk().catch(() => undefined)]));
  }

  cancel(): void {
    this.#reader?.cancel().catch(() => {});
  }

  async #pullChunk(): Promise<Uint8Array | undefined> {
    const chunk = await this.#readFromStream();
    try {
      if (chunk) this.#onDownload?.(chunk.length);
    } catch (cause) {
      throw new CallbackError("onDownload threw", { cause });
    }
    return chunk;
  }

  async #readFromStream(): Promise<Uint8Array | undefined> {
    if (!this.#buffer) return (await (this.#reader as ReadableStreamDefaultReader<Uint8Array>)?.read())?.value;
    const { value, done } = await (this.#reader as ReadableStreamBYOBReader).read(new Uint8Array(this.#buffer));
    // Each read transfers the memory to a new `ArrayBuffer`.
    if (value) this.#buffer = value.buffer;
    return done ? undefined : value;
  }
}
