import { createArgumentError, TensorspanError } from "../core/error.js";
import { rejectOnAbort } from "./abort.js";
import { createSilentJob, type SourceContext } from "./context.js";
import { LOCAL_COALESCING } from "./local.js";
import type { ByteRange, FileChunk, Limits, RangeConsumer, ReadJob, SourceBackend, VersionCheck } from "./types.js";

/**
 * An opened source. It needs no disposal: between reads it holds no file descriptor, and no connection for more than a
 * second.
 *
 * A method's `signal` replaces the one that the source was opened with. No method calls back into the caller, through
 * `deliver` or `onProgress`, after its promise has settled.
 */
export class SourceReader {
  readonly #backend: SourceBackend;
  readonly #context: SourceContext;
  /** The size as inferred from a short read, for a backend that does not know it. */
  #inferredSize: number | undefined;
  /** The offset after the last byte that a read has returned. */
  #minSize = 0;

  constructor(backend: SourceBackend, context: SourceContext) {
    this.#backend = backend;
    this.#context = context;
  }

  /** The name in messages: a path, a file name, or a URL without its query. */
  get name(): string {
    return this.#backend.name;
  }

  /** The last segment of `name`, percent-decoded for a URL. */
  get fileName(): string {
    const segment = this.name.slice(this.name.search(/[^/\\]*$/));
    // Form decoding never throws on a stray "%", but it interprets "+", "&" and "=".
    const escaped = segment.replace(/[+&=]/g, encodeURIComponent);
    return /^https?:/.test(this.name) ? (new URLSearchParams(`n=${escaped}`).get("n") as string) : segment;
  }

  /** The size in bytes, if it is known. A server may reveal it with the first response, or never. */
  get size(): number | undefined {
    return this.#backend.size ?? this.#inferredSize;
  }

  /** Whether results may be views of the caller's memory, which must not be modified or transferred. */
  get isBorrowed(): boolean {
    return this.#backend.isBorrowed ?? false;
  }

  /** Whether each read is a request, as for a URL or a `ByteSource`. */
  get isRemote(): boolean {
    return this.#backend.coalescing.maxGap > LOCAL_COALESCING.maxGap;
  }

  /** Returns the default limits with the caller's overrides. */
  getLimits(): Promise<Limits> {
    return this.#context.getLimits();
  }

  /** Returns the size in bytes, which costs a request if it is not known yet. */
  async findSize(signal?: AbortSignal): Promise<number> {
    return this.size ?? this.#runRead(0, signal, (job) => this.#backend.findSize?.(job) as Promise<number>);
  }

  /**
   * Reads `length` bytes from `offset`, or fewer at the end of the file.
   *
   * If showing that the file is unchanged takes extra requests, the check is appended to `deferredChecks` when that is
   * provided. After a series of reads, the caller passes the first check to `verifyVersion`.
   */
  async read(
    offset: number,
    length: number,
    signal?: AbortSignal,
    deferredChecks?: VersionCheck[],
  ): Promise<Uint8Array> {
    this.#checkRange({ offset, length });
    const clampedLength = Math.min(length, (this.size ?? Infinity) - offset);
    if (clampedLength <= 0) return new Uint8Array();
    const readRange = (job: ReadJob) => this.#backend.read(offset, clampedLength, job);
    const bytes = await this.#runRead(offset + clampedLength, signal, readRange, deferredChecks);
    if (bytes.length > 0) this.#minSize = Math.max(this.#minSize, offset + bytes.length);
    // An empty read marks the end only if the byte before it is known to exist.
    if (bytes.length < clampedLength && offset <= this.#minSize) this.#inferredSize ??= offset + bytes.length;
    return bytes;
  }

  /** Reads exactly `length` bytes from `offset`. Throws `TruncatedFile` if the file ends sooner. */
  async readExactly(offset: number, length: number, signal?: AbortSignal): Promise<Uint8Array> {
    if (offset + length > (this.size ?? Infinity)) throw this.#createTruncationError({ offset, length });
    const bytes = await this.read(offset, length, signal);
    if (bytes.length < length) throw this.#createTruncationError({ offset, length });
    return bytes;
  }

  /** Reads the entire file. For a URL this is one plain `GET`, which is sent immediately and resumed if it fails. */
  async readAll(signal?: AbortSignal): Promise<Uint8Array> {
    const { readAll } = this.#backend;
    if (readAll) return this.#runRead(Infinity, signal, readAll.bind(this.#backend));
    const size = await this.findSize(signal);
    await this.#context.checkFileBytes(size, this.name);
    return this.readExactly(0, size, signal);
  }

  /**
   * Reads every range and passes it to `deliver` as it arrives, in a separate buffer unless `isBorrowed` is true.
   *
   * Nearby ranges share a request, and the number of concurrent requests is bounded, so `deliver` must not wait for
   * another read. After an abort or a failure no delivery starts, and the promise settles once those in progress have
   * finished, so the caller may then free whatever `deliver` uses.
   */
  async readRanges<R extends ByteRange>(
    ranges: readonly R[],
    deliver: RangeConsumer<R>,
    signal?: AbortSignal,
  ): Promise<void> {
    for (const range of ranges) {
      this.#checkRange(range);
      if (range.offset + range.length > (this.size ?? Infinity)) throw this.#createTruncationError(range);
    }
    const sorted = ranges.filter((range) => range.length > 0).sort((a, b) => a.offset - b.offset);
    const end = sorted.reduce((maxEnd, range) => Math.max(maxEnd, range.offset + range.length), 0);
    await this.#context.runJob(this, end, signal ?? this.#context.options.signal, async (job) => {
      let failure: { cause: unknown } | undefined;
      const throwIfStopped = () => {
        job.signal?.throwIfAborted();
        if (failure) throw failure.cause;
      };
      const activeDeliveries = new Set<Promise<void>>();
      const deliverIfActive: RangeConsumer<R> = (range, bytes) => {
        throwIfStopped();
        const delivery = deliver(range, bytes);
        if (!(delivery instanceof Promise)) return delivery;
        activeDeliveries.add(delivery);
        return delivery.finally(() => activeDeliveries.delete(delivery));
      };
      for (const range of ranges) if (range.length === 0) await deliverIfActive(range, new Uint8Array());

      const flatRanges = new Float64Array(sorted.flatMap((range) => [range.offset, range.length]));
      const { maxGap, maxSpan } = this.#backend.coalescing;
      const endIndices = await this.#context.callWasm((glue) => glue.coalesceRanges(flatRanges, maxGap, maxSpan));
      const readGroup = async (endIndex: number, groupIndex: number) => {
        try {
          throwIfStopped();
          const group = sorted.slice(endIndices[groupIndex - 1] ?? 0, endIndex);
          await rejectOnAbort(this.#readCoalesced(group, deliverIfActive, { ...job }), job.signal);
        } catch (cause) {
          failure ??= { cause };
        }
      };
      const { readSlots } = this.#context;
      const reads = Array.from(endIndices, (endIndex, index) => readSlots.runTask(() => readGroup(endIndex, index)));
      try {
        await rejectOnAbort(Promise.all(reads), job.signal);
      } finally {
        await Promise.allSettled(activeDeliveries);
      }
      throwIfStopped();
    });
  }

  /** Downloads the parts of `range` that the download cache lacks into it. Without a cache, this reads nothing. */
  async prefetchRange(range: ByteRange): Promise<void> {
    const prefetch = async (job: ReadJob) => this.#backend.prefetchRange?.(range, job);
    const isStored = await this.#runRead(0, undefined, prefetch);
    if (isStored) this.#context.progress?.addRange(this, range.offset, range.length);
  }

  /** Reads `samples` again, and throws `FileChanged` if the file no longer contains them. */
  async verifyVersion({ samples, comparer }: VersionCheck, signal = this.#context.options.signal): Promise<void> {
    const verifySample = async (sample: FileChunk) => {
      const { offset } = sample;
      const job = { ...createSilentJob(signal), isVerification: true };
      comparer.compareChunk(sample, { offset, bytes: await this.#backend.read(offset, sample.bytes.length, job) });
    };
    await Promise.all(samples.map(verifySample));
    comparer.confirmVersion();
  }

  /** Opens another file in or below this file's directory, with the same options. */
  async openSibling(name: string): Promise<SourceReader> {
    const segments = await this.#context.callWasm((glue) => glue.splitSiblingPath(name), this.name);
    if (!this.#backend.openSibling) {
      const advice = "Open it by URL or path, as a File[] of all its files, or as a ByteSource with sibling()";
      throw new TensorspanError("MissingSibling", `${this.name}: the sibling file "${name}" is required. ${advice}`);
    }
    return new SourceReader(await this.#backend.openSibling(segments), this.#context);
  }

  /** Whether the caller has `onProgress`. */
  get reportsProgress(): boolean {
    return this.#context.progress !== undefined;
  }

  /** Adds this file to the total of `onProgress` before it is read. `size` applies if its size is not known yet. */
  declareSize(size: number): void {
    this.#context.progress?.declareFile(this, size);
  }

  /**
   * Runs `findFiles`, which reads the headers that determine a model's files, so that `onProgress` starts with their
   * total. Its reads are reported when it has finished, or at once if the total is known to exceed `maxTotal`.
   */
  async withholdProgress<T>(findFiles: () => Promise<T>, maxTotal = Infinity): Promise<T> {
    const result = await (this.#context.progress?.withholdReports(findFiles, maxTotal) ?? findFiles());
    this.#context.options.signal?.throwIfAborted();
    return result;
  }

  /** Cancels the unread part of a response body. Call it when nothing more will be read. */
  close(): void {
    this.#backend.close?.();
  }

  #runRead<T>(
    end: number,
    signal: AbortSignal | undefined,
    read: (job: ReadJob) => Promise<T>,
    deferredChecks?: VersionCheck[],
  ): Promise<T> {
    const readAndVerify = async (job: ReadJob) => {
      job.signal?.throwIfAborted();
      const result = await read(job);
      if (!job.versionCheck) return result;
      if (!deferredChecks) await this.verifyVersion(job.versionCheck, job.signal);
      else deferredChecks.push(job.versionCheck);
      return result;
    };
    return this.#context.runJob(this, end, signal ?? this.#context.options.signal, (job) => {
      // The inner `rejectOnAbort` frees the slot of a backend that ignores the signal.
      const result = this.#context.readSlots.runTask(() => rejectOnAbort(readAndVerify(job), job.signal));
      return rejectOnAbort(result, job.signal);
    });
  }

  async #readCoalesced<R extends ByteRange>(ranges: R[], deliver: RangeConsumer<R>, job: ReadJob): Promise<void> {
    let receivedCount = 0;
    // Bytes that may be from another version of the file are held back until it has been verified.
    const unverified: [R, Uint8Array][] = [];
    const receive: RangeConsumer<R> = (range, bytes) => {
      receivedCount++;
      return job.versionCheck ? void unverified.push([range, bytes]) : deliver(range, bytes);
    };
    const { offset } = ranges[0] as R;
    const lastRange = ranges.at(-1) as R;
    if (this.#backend.readCoalesced) {
      await this.#backend.readCoalesced(ranges, receive, job);
    } else {
      const span = await this.#backend.read(offset, lastRange.offset + lastRange.length - offset, job);
      for (const range of ranges) {
        const bytes = span.subarray(range.offset - offset, range.offset - offset + range.length);
        if (bytes.length === range.length) await receive(range, ranges.length > 1 ? bytes.slice() : bytes);
      }
    }
    if (job.versionCheck) await this.verifyVersion(job.versionCheck, job.signal);
    for (const [range, bytes] of unverified) await deliver(range, bytes);
    if (receivedCount < ranges.length) throw this.#createTruncationError(lastRange);
  }

  #checkRange({ offset, length }: ByteRange): void {
    if (Number.isInteger(offset) && offset >= 0 && length >= 0 && Number.isSafeInteger(offset + length)) return;
    throw createArgumentError(
      `${this.name}: expected a range within 2^53 bytes, got offset ${offset} and length ${length}`,
    );
  }

  #createTruncationError({ offset, length }: ByteRange): TensorspanError {
    const problem = `expected at least ${offset + length} bytes, got ${this.size ?? "fewer"}`;
    return new TensorspanError("TruncatedFile", `${this.name} is truncated: ${problem}. Download it again`);
  }
}
