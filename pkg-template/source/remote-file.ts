// Executes the actions of the HTTP state machine in src/source/http, which decides every request and retry.
import { allocateBytes } from "../tensor/host/bytes.js";
import type { HttpAction, HttpEvent, HttpRequest, RemoteFile, Transfer } from "../wasm/checkpoint.js";
import { onAbort, sleep } from "./abort.js";
import type { SourceContext } from "./context.js";
import { type ChunkSink, HttpExchange, type TargetAllocator } from "./exchange.js";
import type { Interval } from "./range-set.js";
import { ContentSampler } from "./samples.js";
import { Semaphore } from "./semaphore.js";
import type { FileChunk, ReadJob } from "./types.js";

/** How much of the first download is buffered while the wasm module is still loading. */
const READ_AHEAD_BYTES = 32 << 20;
/** How long the body of a server that ignored `Range` stays open for the next read. */
const SUSPENDED_BODY_TIMEOUT_MS = 1000;
/** How long a transfer with `failsFast` waits for a server that sends nothing. */
const FAIL_FAST_STALL_SECONDS = 5;

export interface TransferRequest {
  offset: number;
  /** The offset after the last byte, or `undefined` for the end of the file. */
  end: number | undefined;
  job: ReadJob;
  sink: ChunkSink;
  /** Lets bytes that arrive before the wasm module go directly to their destination, which avoids their page faults. */
  allocateTarget?: TargetAllocator;
  /** Called before each body is read. If it returns false, the transfer ends. */
  shouldReadBody?(contentLength: number): boolean | Promise<boolean>;
  /** The sorted parts of the range that are needed. A client may skip the rest, if it passes the next offset to `seek`. */
  sparse?: { intervals: readonly Interval[]; seek(offset: number): void };
  /** Whether the caller has a fallback. Only a failed connection is then retried, and without a delay. */
  failsFast?: boolean;
}

/** Transfers ranges of one URL. */
export interface FileClient {
  readonly size: number | undefined;
  /** Passes the bytes of the request's range to its `sink`, in order. */
  transferRange(request: TransferRequest): Promise<void>;
  findSize(job: ReadJob): Promise<number>;
}

interface SuspendedBody {
  owner: RemoteFileClient;
  exchange: HttpExchange;
  timer: ReturnType<typeof setTimeout>;
}

/** Siblings share one suspended body, because each one occupies one of a browser's six connections to the server. */
const suspendedBodies = new WeakMap<SourceContext, SuspendedBody>();

function removeSuspendedBody(context: SourceContext): HttpExchange | undefined {
  const suspended = suspendedBodies.get(context);
  suspendedBodies.delete(context);
  clearTimeout(suspended?.timer);
  return suspended?.exchange;
}

/** Records the status code of `event` in `error`, if `event` is an error response. */
function addHttpStatus(error: unknown, event: HttpEvent): unknown {
  const httpStatus = ("response" in event && event.response.status) || 0;
  return httpStatus >= 400 ? Object.assign(error as Error, { httpStatus }) : error;
}

/** Downloads every range. */
export class RemoteFileClient implements FileClient {
  readonly #name: string;
  readonly #context: SourceContext;
  /** Serializes transfers while the server ignores `Range`, so that each can continue the previous one's body. */
  readonly #sequentialLock = new Semaphore(1);
  /** Absent for `data:` and `blob:` URLs, which are immutable. */
  readonly #sampler: ContentSampler | undefined;
  #state: RemoteFile;
  #canSendEarly: boolean;
  #bufferedPrefix: Uint8Array | undefined;

  constructor(url: URL, name: string, context: SourceContext, hasOpaqueRedirects: boolean) {
    this.#name = name;
    this.#context = context;
    const hasHeaders = [...new Headers(context.options.headers)].length > 0;
    this.#state = { url: url.href, hasHeaders, hasOpaqueRedirects };
    this.#canSendEarly = !hasOpaqueRedirects;
    if (!/^(data|blob):$/.test(url.protocol)) this.#sampler = new ContentSampler(name);
  }

  get state(): Readonly<RemoteFile> {
    return this.#state;
  }

  get size(): number | undefined {
    return this.#state.size ?? undefined;
  }

  /** Identifies this version of the file, once a response has included a validator. The download cache stores it. */
  get version(): string | undefined {
    const { etag, lastModified } = this.#state;
    return this.#hasValidator ? JSON.stringify([etag ?? lastModified, this.size]) : undefined;
  }

  get #hasValidator(): boolean {
    return Boolean(this.#state.etag || this.#state.lastModified);
  }

  transferRange(request: TransferRequest): Promise<void> {
    if (!this.#state.ignoredRangeCount) return this.#runTransfer(request);
    return this.#sequentialLock.runTask(() => this.#runTransfer(request));
  }

  /** Requests a range that extends past the end of any file, and stops as soon as the size is known. */
  async findSize(job: ReadJob): Promise<number> {
    const shouldReadBody = () => this.size === undefined;
    await this.transferRange({ offset: 0, end: Number.MAX_SAFE_INTEGER, job, sink() {}, shouldReadBody });
    return this.size ?? 0;
  }

  /** Releases the suspended body and the buffered prefix. */
  close(): void {
    this.#takeSuspendedBody()?.close();
    this.#bufferedPrefix = undefined;
  }

  async #runTransfer(request: TransferRequest): Promise<void> {
    const { offset, end, job, failsFast } = request;
    const { signal } = job;
    signal?.throwIfAborted();
    const isBuffered = Math.min(end ?? Infinity, this.size ?? Infinity) <= (this.#bufferedPrefix?.length ?? -1);
    if (isBuffered) return this.#serveFromPrefix(request);
    let earlyExchange = this.#sendEarlyRequest(request);
    let exchange = earlyExchange ?? this.#takeSuspendedBody();
    const unregisterAbort = onAbort(signal, () => exchange?.close());
    try {
      const limits = await this.#context.getLimits();
      const stallSeconds = Math.min(limits.stallSeconds, failsFast ? FAIL_FAST_STALL_SECONDS : Infinity);
      let transfer: Transfer = { position: offset, end };
      let event: HttpEvent = { start: earlyExchange ? undefined : exchange?.resumeOffset };
      let samples: FileChunk[] = [];
      for (;;) {
        signal?.throwIfAborted();
        const canSample = !this.#hasValidator && !job.isVerification;
        const canRetry: boolean = !failsFast || ("failed" in event && !event.failed.isTimeout);
        const eventLimits = canRetry ? limits : { ...limits, retries: 0 };
        const action: HttpAction = await this.#context
          .callWasm((glue) => {
            const sampleOffset = canSample ? this.#sampler?.latestOffset : undefined;
            const step = glue.handleHttpEvent(this.#state, { ...transfer, sampleOffset }, event, eventLimits);
            this.#state = step.file;
            transfer = step.transfer;
            return step.action;
          }, this.#name)
          .catch((error: unknown) => {
            throw addHttpStatus(error, event);
          });
        if (action.kind === "done") break;
        if (action.kind === "bufferPrefix") {
          exchange?.close();
          await this.#bufferPrefix(action.length, job);
          await this.#serveFromPrefix(request);
          return;
        }
        if (action.kind === "read") {
          const openExchange = exchange as HttpExchange;
          if ((await request.shouldReadBody?.(openExchange.contentLength)) === false) return;
          event = await this.#readBody(openExchange, request, transfer.position as number, action.skipBytes, samples);
          continue;
        }
        if (!earlyExchange) {
          exchange?.close();
          if (action.delayMs > 0 && !failsFast) await sleep(action.delayMs, signal);
          signal?.throwIfAborted();
        }
        exchange = earlyExchange ?? new HttpExchange(action.request, this.#context.options);
        earlyExchange = undefined;
        samples = (canSample && this.#sampler?.pinSamples()) || [];
        event = await exchange.waitForResponse(stallSeconds);
      }
      if (exchange?.resumeOffset !== undefined && this.#state.ignoredRangeCount) {
        this.#suspendBody(exchange);
        exchange = undefined;
      }
    } finally {
      unregisterAbort();
      exchange?.close();
    }
  }

  /** The first request depends on no state, so it is sent while the wasm module is still loading. */
  #sendEarlyRequest({ offset, end, allocateTarget }: TransferRequest): HttpExchange | undefined {
    if (!this.#canSendEarly) return undefined;
    this.#canSendEarly = false;
    const range: HttpRequest["range"] = end === undefined ? undefined : [offset, end - 1];
    const headers = this.#state.hasHeaders ? "all" : "none";
    const exchange = new HttpExchange({ url: this.#state.url as string, range, headers }, this.#context.options);
    exchange.readAhead(Math.min((end ?? Infinity) - offset, READ_AHEAD_BYTES), allocateTarget);
    return exchange;
  }

  /**
   * Reads a body whose next byte is `skipBytes` before `position`. It is compared with the `samples` of earlier responses
   * that it overlaps. If it overlaps none, the job gets a `versionCheck`.
   */
  #readBody(
    exchange: HttpExchange,
    { end, job, sink }: TransferRequest,
    position: number,
    skipBytes: number,
    samples: FileChunk[],
  ): Promise<HttpEvent> {
    const bodyEnd = Math.max(position, Math.min(end ?? Infinity, this.size ?? Infinity));
    let offset = position - skipBytes;
    const sampler = this.#sampler;
    let coveredSample = samples.find((sample) => sample.offset >= offset && sample.offset < bodyEnd);
    if (sampler && samples.length > 0 && !coveredSample) job.versionCheck ??= { samples, comparer: sampler };
    return exchange.readBody(bodyEnd - offset, (bytes) => {
      const chunk = { offset, bytes };
      offset += bytes.length;
      for (const sample of samples) sampler?.compareChunk(sample, chunk);
      if (coveredSample && offset > coveredSample.offset) {
        coveredSample = undefined;
        sampler?.confirmVersion();
      }
      if (offset <= position) return undefined;
      if (!this.#hasValidator && !job.isVerification) sampler?.recordChunk(chunk);
      return sink(bytes.subarray(Math.max(0, position - chunk.offset)));
    });
  }

  #takeSuspendedBody(): HttpExchange | undefined {
    return suspendedBodies.get(this.#context)?.owner === this ? removeSuspendedBody(this.#context) : undefined;
  }

  #suspendBody(exchange: HttpExchange): void {
    const closeSuspendedBody = () => removeSuspendedBody(this.#context)?.close();
    closeSuspendedBody();
    const timer = setTimeout(closeSuspendedBody, SUSPENDED_BODY_TIMEOUT_MS);
    suspendedBodies.set(this.#context, { owner: this, exchange, timer });
  }

  async #bufferPrefix(length: number, job: ReadJob): Promise<void> {
    this.#bufferedPrefix = undefined;
    const bytes = allocateBytes(length, this.#name);
    let received = 0;
    const sink = (chunk: Uint8Array) => {
      bytes.set(chunk, received);
      received += chunk.length;
    };
    await this.#runTransfer({ offset: 0, end: length, job, sink });
    this.#bufferedPrefix = bytes.subarray(0, received);
  }

  async #serveFromPrefix({ offset, end, sink, shouldReadBody }: TransferRequest): Promise<void> {
    const bytes = (this.#bufferedPrefix as Uint8Array).subarray(offset, end);
    if ((await shouldReadBody?.(bytes.length)) !== false) await sink(bytes);
  }
}
