// Reads a URL through the download cache.
import { TensorspanError } from "../../core/error.js";
import { onAbort } from "../abort.js";
import type { SourceContext } from "../context.js";
import type { Interval } from "../range-set.js";
import type { FileClient, RemoteFileClient, TransferRequest } from "../remote-file.js";
import type { ByteRange, ReadJob } from "../types.js";
import { type Validation, validateVersion } from "./validation.js";
import type { CachedVersion } from "./version.js";
import { EntryWriter, MAX_ENTRY_BYTES } from "./writer.js";

/** Up to this many stored bytes between two gaps are downloaded again, which costs less than another request. */
const MAX_REPEATED_BYTES = 1 << 20;

/** Thrown by the sink of a prefetch to end its download. */
const CACHE_UNWRITABLE = Symbol("the cache is not writable");

/** Returns a function that shares one successful run of `run`. A run that its own signal aborts fails no other caller. */
function shareResult<T>(run: (signal?: AbortSignal) => Promise<T>): (signal?: AbortSignal) => Promise<T> {
  let latestRun: { result: Promise<T>; signal: AbortSignal | undefined } | undefined;
  return async function getResult(signal): Promise<T> {
    latestRun ??= { result: run(signal), signal };
    const currentRun = latestRun;
    try {
      return await currentRun.result;
    } catch (error) {
      if (latestRun === currentRun) latestRun = undefined;
      if (currentRun.signal?.aborted && !signal?.aborted) return getResult(signal);
      throw error;
    }
  };
}

/** Returns the end of the download that starts at `start`, which is in a gap of `intervals[firstIndex]`. */
function findDownloadEnd(cached: CachedVersion, intervals: readonly Interval[], firstIndex: number, start: number) {
  let end = start;
  for (let index = firstIndex; index < intervals.length; ) {
    const interval = intervals[index] as Interval;
    const gap = cached.findGap(Math.max(end, interval.start), interval.end);
    if ((gap?.start ?? interval.end) - end > MAX_REPEATED_BYTES) break;
    if (gap) end = gap.end;
    else index++;
  }
  return end;
}

/** Serves the ranges that the cache has, and stores the others as they are downloaded. */
export class CachedFileClient implements FileClient {
  readonly #name: string;
  readonly #remote: RemoteFileClient;
  readonly #validate: (signal?: AbortSignal) => Promise<Validation>;
  readonly #revalidate: (signal?: AbortSignal) => Promise<Validation>;
  #validation: Validation | undefined;

  constructor(remote: RemoteFileClient, name: string, context: SourceContext, recordsAbsence: boolean) {
    this.#name = name;
    this.#remote = remote;
    this.#validate = shareResult((signal) =>
      validateVersion(remote, context, { signal, recordsAbsence, allowsFallback: true }),
    );
    this.#revalidate = shareResult((signal) => validateVersion(remote, context, { signal }));
  }

  get size(): number | undefined {
    return this.#validation?.cached?.size ?? this.#remote.size;
  }

  async transferRange(request: TransferRequest): Promise<void> {
    const cached = await this.#openVersion(request.job);
    if (!cached) return this.#remote.transferRange(request);
    const intervals = request.sparse?.intervals ?? [{ start: request.offset, end: request.end ?? Infinity }];
    await cached.probeIntervals(intervals);
    let position = request.offset;
    for (const [index, interval] of intervals.entries()) {
      position = Math.max(position, interval.start);
      while (position < Math.min(interval.end, cached.size ?? Infinity)) {
        request.job.signal?.throwIfAborted();
        request.sparse?.seek(position);
        const storedEnd = cached.findGap(position, interval.end)?.start ?? interval.end;
        if (storedEnd > position) {
          const bytes = await cached.read(position, Math.min(storedEnd, position + MAX_ENTRY_BYTES));
          if (position === request.offset) await request.shouldReadBody?.(bytes.length);
          position += bytes.length;
          await request.sink(bytes);
          continue;
        }
        const downloadEnd = findDownloadEnd(cached, intervals, index, position);
        position = await this.#downloadRange(cached, request, position, downloadEnd);
        if (position < downloadEnd) return;
      }
    }
  }

  /** Stores the missing parts of `range`, until a write fails. Returns whether all of the range is stored. */
  async prefetchRange({ offset, length }: ByteRange, job: ReadJob): Promise<boolean> {
    const cached = await this.#openVersion(job);
    if (!cached) return false;
    const end = offset + length;
    let position = offset;
    const sink = (chunk: Uint8Array) => {
      if (!cached.isWritable) throw CACHE_UNWRITABLE;
      job.reportRange(position, chunk.length);
      position += chunk.length;
    };
    try {
      for (let gap = cached.findGap(offset, end); gap && cached.isWritable; gap = cached.findGap(gap.end, end)) {
        position = gap.start;
        gap.end = findDownloadEnd(cached, [{ start: offset, end }], 0, position);
        await this.#downloadRange(cached, { offset, end, job, sink }, position, gap.end);
      }
    } catch (error) {
      if (error !== CACHE_UNWRITABLE) throw error;
    }
    return cached.findGap(offset, end) === undefined;
  }

  async findSize(job: ReadJob): Promise<number> {
    const cached = await this.#openVersion(job);
    if (this.size !== undefined) return this.size;
    await this.#confirmVersion(job);
    const size = await this.#remote.findSize(job);
    await cached?.recordSize(size);
    return size;
  }

  async #openVersion(job: ReadJob): Promise<CachedVersion | undefined> {
    this.#validation = await this.#validate(job.signal);
    return this.#validation.cached;
  }

  /** Stored bytes that were read during an outage must not be combined with those of another version. */
  async #confirmVersion(job: ReadJob): Promise<void> {
    const { cached, isConfirmed } = this.#validation as Validation;
    if (isConfirmed || (await this.#revalidate(job.signal)).cached?.key.version === cached?.key.version) return;
    const problem = "the file changed on the server after part of it was read from the cache";
    throw new TensorspanError("FileChanged", `${this.#name}: ${problem}. Open it again`);
  }

  /** Returns the offset after the last byte, which is less than `end` only if the file ends sooner. */
  async #downloadRange(cached: CachedVersion, request: TransferRequest, start: number, end: number): Promise<number> {
    await this.#confirmVersion(request.job);
    const writer = new EntryWriter(cached, start, end);
    let position = start;
    const sink = async (chunk: Uint8Array) => {
      position += chunk.length;
      await writer.append(chunk);
      await request.sink(chunk);
    };
    // A request for an entire file has no `Range`, so that the server may compress it.
    const isOpenEnded = request.end === undefined && end === (cached.size ?? Infinity);
    const unregisterAbort = onAbort(request.job.signal, () => writer.flush());
    try {
      await this.#remote.transferRange({ ...request, offset: start, end: isOpenEnded ? undefined : end, sink });
    } finally {
      unregisterAbort();
      await Promise.all([writer.flush(), cached.recordSize(this.#remote.size)]);
    }
    return position;
  }
}
