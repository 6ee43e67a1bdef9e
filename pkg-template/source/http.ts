// The backend of a URL: it assembles the chunks of HTTP transfers into arrays.
import { TensorspanError } from "../core/error.js";
import { allocateBytes, concatenateBytes } from "../tensor/host/bytes.js";
import { CachedFileClient } from "./cache/client.js";
import { MAX_CONCURRENT_READS, type SourceContext } from "./context.js";
import type { ChunkSink } from "./exchange.js";
import { type FileClient, RemoteFileClient } from "./remote-file.js";
import type { ByteRange, RangeConsumer, ReadJob, SourceBackend } from "./types.js";

const MAX_GAP_BYTES = 256 << 10;
const MIN_SPAN_BYTES = 128 << 20;
/** Bounds an array that is allocated before the wasm module has provided the default limits. It is below them. */
const MAX_EARLY_ALLOCATION_BYTES = 1 << 30;

/** Formats `url` for messages. The query is omitted because it may contain a token. */
export function formatUrl(url: URL): string {
  return url.protocol === "data:" ? "a data: URL" : url.href.replace(/[?#].*/s, "");
}

export class HttpBackend implements SourceBackend {
  readonly name: string;
  readonly #url: URL;
  readonly #context: SourceContext;
  readonly #remote: RemoteFileClient;
  readonly #client: FileClient;

  constructor(url: URL, context: SourceContext, sibling?: { hasOpaqueRedirects: boolean }) {
    this.name = formatUrl(url);
    this.#url = url;
    this.#context = context;
    this.#remote = new RemoteFileClient(url, this.name, context, sibling?.hasOpaqueRedirects ?? false);
    // A model has optional siblings, and configuration files that callers open by their own URLs.
    const mayBeOptional = sibling !== undefined || /\.json$/i.test(url.pathname);
    const isCached = context.options.cache && !/^(data|blob):$/.test(url.protocol);
    this.#client = isCached ? new CachedFileClient(this.#remote, this.name, context, mayBeOptional) : this.#remote;
  }

  get size(): number | undefined {
    return this.#client.size;
  }

  /**
   * Hosts limit the rate of requests, so a file of any size is loaded with about one for each connection. Without a
   * validator, a response may have to stay in memory until the file's version has been verified, so it stays short.
   */
  get coalescing(): SourceBackend["coalescing"] {
    const sharedBytes = this.#remote.version ? (this.size ?? 0) : 0;
    return {
      maxGap: MAX_GAP_BYTES,
      maxSpan: Math.max(MIN_SPAN_BYTES, Math.ceil(sharedBytes / (MAX_CONCURRENT_READS - 1))),
    };
  }

  read(offset: number, length: number, job: ReadJob): Promise<Uint8Array> {
    return this.#collectRange(offset, offset + length, job);
  }

  readAll(job: ReadJob): Promise<Uint8Array> {
    return this.#collectRange(0, undefined, job);
  }

  async readCoalesced<R extends ByteRange>(ranges: R[], deliver: RangeConsumer<R>, job: ReadJob): Promise<void> {
    const lastRange = ranges.at(-1) as R;
    let position = (ranges[0] as R).offset;
    let rangeIndex = 0;
    let bytes: Uint8Array | undefined;
    const sink: ChunkSink = async (chunk) => {
      const chunkOffset = position;
      position += chunk.length;
      job.reportRange(chunkOffset, chunk.length);
      for (let range = ranges[rangeIndex]; range && range.offset < position; range = ranges[++rangeIndex]) {
        const rangeEnd = range.offset + range.length;
        const part = chunk.subarray(Math.max(0, range.offset - chunkOffset), rangeEnd - chunkOffset);
        bytes ??= range.allocate?.() ?? allocateBytes(range.length, this.name);
        bytes.set(part, Math.max(0, chunkOffset - range.offset));
        if (rangeEnd > position) break;
        await deliver(range, bytes);
        bytes = undefined;
      }
    };
    const sparse = {
      intervals: ranges.map(({ offset, length }) => ({ start: offset, end: offset + length })),
      seek(offset: number) {
        position = offset;
      },
    };
    await this.#client.transferRange({ offset: position, end: lastRange.offset + lastRange.length, job, sink, sparse });
  }

  async prefetchRange(range: ByteRange, job: ReadJob): Promise<boolean> {
    return this.#client instanceof CachedFileClient && this.#client.prefetchRange(range, job);
  }

  findSize(job: ReadJob): Promise<number> {
    return this.#client.findSize(job);
  }

  async openSibling(segments: string[]): Promise<HttpBackend> {
    if (!URL.canParse("./", this.#url.href)) {
      const problem = `the sibling file "${segments.join("/")}" is required, but this URL has no directory`;
      throw new TensorspanError("MissingSibling", `${this.name}: ${problem}. Open all the files as a File[]`);
    }
    const url = new URL(`./${segments.map(encodeURIComponent).join("/")}${this.#url.search}`, this.#url);
    return new HttpBackend(url, this.#context, { hasOpaqueRedirects: Boolean(this.#remote.state.hasOpaqueRedirects) });
  }

  close(): void {
    this.#remote.close();
  }

  /** Reads into one array of the length that the server declares, and concatenates only if that length is too small. */
  async #collectRange(offset: number, end: number | undefined, job: ReadJob): Promise<Uint8Array> {
    let bytes: Uint8Array = new Uint8Array();
    const overflowChunks: Uint8Array[] = [];
    let filledBytes = 0;
    let receivedBytes = 0;
    const allocateTarget = (contentLength: number) => {
      const maxBytes = Math.min(MAX_EARLY_ALLOCATION_BYTES, this.#context.options.limits?.fileBytes ?? Infinity);
      try {
        if (end === undefined && contentLength <= maxBytes) bytes = new Uint8Array(contentLength);
      } catch {
        // `shouldReadBody` repeats the allocation, and reports its failure.
      }
      return bytes;
    };
    const shouldReadBody = async (contentLength: number) => {
      if (receivedBytes > 0) return true;
      const remainingBytes = this.size ? this.size - offset : contentLength;
      const expectedBytes = Math.max(0, Math.min((end ?? Infinity) - offset, remainingBytes));
      if (end === undefined) await this.#context.checkFileBytes(expectedBytes, this.name);
      if (end === undefined) job.estimateSize(expectedBytes);
      if (bytes.length !== expectedBytes) bytes = allocateBytes(expectedBytes, this.name);
      return true;
    };
    const sink: ChunkSink = (chunk) => {
      job.reportRange(offset + receivedBytes, chunk.length);
      receivedBytes += chunk.length;
      if (receivedBytes > bytes.length) {
        overflowChunks.push(new Uint8Array(chunk));
        return end === undefined ? this.#context.checkFileBytes(receivedBytes, this.name) : undefined;
      }
      bytes.set(chunk, filledBytes);
      filledBytes = receivedBytes;
      return undefined;
    };
    await this.#client.transferRange({ offset, end, job, sink, allocateTarget, shouldReadBody });
    return concatenateBytes([bytes.subarray(0, filledBytes), ...overflowChunks], this.name);
  }
}
