import type { HttpEvent, HttpRequest, ResponseHeaders } from "../wasm/checkpoint.js";
import { rejectOnAbort } from "./abort.js";
import { BodyReader, CallbackError } from "./body.js";
import type { IoOptions } from "./types.js";

/** Receives the next bytes of a body. `chunk` is valid until the call, or the promise that it returns, has finished. */
export type ChunkSink = (chunk: Uint8Array) => void | Promise<void>;

/** Returns the array into which a sink will copy a file of `contentLength` bytes, or `undefined`. It does not throw. */
export type TargetAllocator = (contentLength: number) => Uint8Array | undefined;

function extractHeaders(response: Response, requestUrl: string): ResponseHeaders {
  const getHeader = (name: string) => response.headers.get(name) ?? undefined;
  const location = getHeader("location");
  const retryAfter = getHeader("retry-after");
  return {
    status: response.status,
    isCorsFiltered: response.type === "cors",
    location: location && URL.canParse(location, requestUrl) ? new URL(location, requestUrl).href : undefined,
    contentLength: getHeader("content-length"),
    contentRange: getHeader("content-range"),
    contentEncoding: getHeader("content-encoding"),
    etag: getHeader("etag"),
    lastModified: getHeader("last-modified"),
    retryAfter: retryAfter?.endsWith("GMT") ? `${Math.ceil((Date.parse(retryAfter) - Date.now()) / 1000)}` : retryAfter,
    rateLimit: getHeader("ratelimit"),
  };
}

/** One HTTP request and its response. */
export class HttpExchange {
  readonly #controller = new AbortController();
  readonly #responseEvent: Promise<HttpEvent>;
  #response: Response | undefined;
  #body: BodyReader | undefined;
  #consumedBytes = 0;
  #isBodyFinished = false;
  #isReadingBody = false;
  readonly #reportsDownloads: boolean;
  #watchdog: ReturnType<typeof setInterval> | undefined;
  /** The seconds spent waiting for the server, or `undefined` while nothing is awaited from it. */
  #stalledSeconds: number | undefined = 0;
  #hasTimedOut = false;

  constructor({ url, range, headers: selection }: HttpRequest, options: IoOptions) {
    const { fetch: sendRequest = fetch, cache } = options;
    this.#reportsDownloads = options.onDownload !== undefined;
    const selected = [...new Headers(options.headers)].filter(([name]) => selection === "all" || name === selection);
    const headers = new Headers(selection === "none" ? [] : selected);
    if (range) headers.set("range", `bytes=${range[0]}-${range[1]}`);
    const init: RequestInit = {
      headers: Object.fromEntries(headers),
      redirect: selection === "all" ? "manual" : "follow",
      signal: this.#controller.signal,
    };
    // The browser's HTTP cache would hide a new version and store a second copy. If it holds a compressed response, it
    // also serves a range of the compressed bytes.
    const bypassesHttpCache = cache || (range && typeof location !== "undefined");
    if (bypassesHttpCache && "cache" in Request.prototype) init.cache = "no-store";
    this.#responseEvent = rejectOnAbort((async () => sendRequest(url, init))(), this.#controller.signal).then(
      (response) => {
        this.#response = response;
        this.#body = new BodyReader(response, this.contentLength, options.onDownload);
        // A custom `fetch` may add a token to every request, so it is never called with a redirect's target.
        const finalUrl = response.redirected && !options.fetch ? response.url : undefined;
        return { response: { ...extractHeaders(response, url), finalUrl } };
      },
      (error: unknown) => ({ failed: this.#describeFailure(error) }),
    );
  }

  /** `Content-Length`, which may count compressed bytes, or 0. */
  get contentLength(): number {
    return Number(this.#response?.headers.get("content-length")) || 0;
  }

  /** The file offset of the body's next byte, if the body is that of the entire file and can still be read. */
  get resumeOffset(): number | undefined {
    const isOpen = !this.#isBodyFinished && !this.#controller.signal.aborted;
    const isEntireFile = this.#response?.ok && this.#response.status !== 206;
    return isOpen && isEntireFile ? this.#consumedBytes : undefined;
  }

  /**
   * Buffers about `maxBytes` of the body as they arrive, because the host pauses a download that nothing reads. The body
   * of an entire file is buffered in the result of `allocateTarget`, if there is one.
   */
  readAhead(maxBytes: number, allocateTarget?: TargetAllocator): void {
    const allocate = () => (this.#response?.status === 200 ? allocateTarget?.(this.contentLength) : undefined);
    this.#responseEvent.then(() => this.#body?.readAhead(maxBytes, allocate));
  }

  /** Waits for the response headers. From this call on, the exchange fails if the server stalls for `stallSeconds`. */
  waitForResponse(stallSeconds: number): Promise<HttpEvent> {
    this.#watchdog = setInterval(() => {
      if (this.#stalledSeconds === undefined || ++this.#stalledSeconds <= stallSeconds) return;
      this.#hasTimedOut = true;
      this.#abort(new Error(`the server sent no data for ${stallSeconds} s, which is limits.stallSeconds`));
    }, 1000);
    return this.#responseEvent;
  }

  /** Passes the next `length` bytes of the body to `sink`, or fewer if the body ends or fails. */
  async readBody(length: number, sink: ChunkSink): Promise<HttpEvent> {
    // Reading the end of a body that has no more bytes keeps its connection reusable.
    const readsToEnd = this.contentLength === this.#consumedBytes + length;
    let received = 0;
    this.#isReadingBody = true;
    while (this.#body && (received < length || readsToEnd)) {
      let chunk: Uint8Array | undefined;
      try {
        this.#stalledSeconds = 0;
        chunk = await this.#body.readChunk();
        this.#controller.signal.throwIfAborted();
      } catch (error) {
        this.#abort(error);
        if (error instanceof CallbackError) throw error.cause;
        return { body: { received, failure: this.#describeFailure(error) } };
      }
      this.#stalledSeconds = undefined;
      this.#isBodyFinished = !chunk;
      if (!chunk) break;
      const part = chunk.subarray(0, length - received);
      received += part.length;
      this.#consumedBytes += part.length;
      if (part.length > 0) await sink(part);
      if (part.length === chunk.length) continue;
      this.#body.unreadChunk(chunk.subarray(part.length));
      break;
    }
    this.#isReadingBody = false;
    return { body: { received, failure: undefined } };
  }

  close(): void {
    clearInterval(this.#watchdog);
    if (this.#isBodyFinished) return;
    const isIdle = this.resumeOffset !== undefined && !this.#isReadingBody;
    // A user-constructed stream may produce each chunk on demand, so that discarding would read all of it without yielding.
    const mayBeBuffered = isIdle && this.#response?.type !== "default";
    if (mayBeBuffered && this.#reportsDownloads) void this.#body?.discardBuffered().then(() => this.#abort());
    else this.#abort();
  }

  #abort(reason?: unknown): void {
    // The body of a custom `fetch` may ignore the signal.
    this.#body?.cancel();
    this.#controller.abort(reason);
  }

  #describeFailure(error: unknown): { message: string; isTimeout: boolean } {
    const { message, cause } = Object(error) as { message?: string; cause?: { code?: string } };
    return { message: `${message ?? error}${cause?.code ? `: ${cause.code}` : ""}`, isTimeout: this.#hasTimedOut };
  }
}
