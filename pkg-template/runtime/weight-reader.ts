import { forwardAbort } from "../source/abort.js";
import type { ByteRange, RangeConsumer } from "../source/types.js";
import { writeWords } from "../tensor/gpu/commands.js";
import type { StoredRange } from "../wasm/runtime.js";
import { writeMemory } from "./memory.js";
import type { Runtime } from "./module.js";

/** The files that hold a model's weights. */
export interface WeightFiles {
  /** The model's name in error messages. */
  readonly name: string;
  read<R extends ByteRange>(
    location: string,
    ranges: readonly R[],
    deliver: RangeConsumer<R>,
    signal?: AbortSignal,
  ): Promise<void>;
}

/** The members of the host that a `WeightReader` uses. */
export interface ReaderHost {
  readonly runtime: Runtime;
  readonly files: WeightFiles;
  readonly gpu: GPUDevice | undefined;
  readonly signal: AbortSignal | undefined;
  /** Makes the current operation wait for the promise that `wait` returns. */
  suspend(wait: () => Promise<unknown>): true;
}

const MAX_POOL_BYTES = 16 << 20;

/** Reuses the arrays of ranges. A new array costs page faults, and holds its memory until a garbage collection. */
class RangeArrayPool {
  readonly #ownedArrays = new WeakSet<Uint8Array>();
  readonly #freeArraysByLength = new Map<number, Uint8Array[]>();
  #freeBytes = 0;

  acquire(length: number): Uint8Array {
    const reused = this.#freeArraysByLength.get(length)?.pop();
    if (reused) this.#freeBytes -= length;
    const bytes = reused ?? new Uint8Array(length);
    this.#ownedArrays.add(bytes);
    return bytes;
  }

  /** Ignores an array that is not from `acquire`. */
  release(bytes: Uint8Array): void {
    if (!this.#ownedArrays.delete(bytes)) return;
    if (this.#freeBytes + bytes.length > MAX_POOL_BYTES) {
      // Arrays whose lengths do not recur would otherwise fill the pool for the rest of the load.
      this.#freeArraysByLength.clear();
      this.#freeBytes = 0;
    }
    this.#freeBytes += bytes.length;
    const freeArrays = this.#freeArraysByLength.get(bytes.length) ?? [];
    freeArrays.push(bytes);
    this.#freeArraysByLength.set(bytes.length, freeArrays);
  }
}

/** The Rust runtime's `RangeReader`. Bytes stay in JavaScript until Rust asks for them, so no read outlives its receiver. */
export class WeightReader {
  readonly #host: ReaderHost;
  readonly #controller = new AbortController();
  readonly #contents = new Map<number, Uint8Array>();
  readonly #pool = new RangeArrayPool();
  /** The ranges that Rust has not taken yet, each with the function that lets its read continue. */
  readonly #arrivals: { index: number; resume: () => void }[] = [];
  #waiter: { resolve(value?: unknown): void; reject(reason: unknown): void } | undefined;
  #failure: { reason: unknown } | undefined;

  constructor(host: ReaderHost, locations: readonly string[], ranges: readonly StoredRange[], prefetch: boolean) {
    this.#host = host;
    forwardAbort(host.signal, this.#controller);
    this.#readAll(locations, ranges, prefetch).catch((reason: unknown) => {
      this.#failure = { reason };
      this.#waiter?.reject(reason);
    });
  }

  takeRange(): number | undefined {
    const arrival = this.#arrivals.shift();
    arrival?.resume();
    if (arrival) return arrival.index;
    this.#host.suspend(async () => {
      if (this.#failure) throw this.#failure.reason;
      if (this.#arrivals.length === 0) await new Promise((resolve, reject) => (this.#waiter = { resolve, reject }));
    });
    return undefined;
  }

  copyRange(index: number, address: number): void {
    writeMemory(this.#host.runtime, address, this.#contents.get(index) as Uint8Array);
  }

  uploadRange(index: number, start: number, end: number, buffer: GPUBuffer): void {
    writeWords(this.#host.gpu as GPUDevice, buffer, 0, (this.#contents.get(index) as Uint8Array).subarray(start, end));
  }

  releaseRange(index: number): void {
    this.#pool.release(this.#contents.get(index) as Uint8Array);
    this.#contents.delete(index);
  }

  close(): void {
    for (const { resume } of this.#arrivals) resume();
    // Abort listeners may be the caller's code, which must not run inside a call into wasm.
    queueMicrotask(() => this.#controller.abort());
  }

  async #readAll(locations: readonly string[], ranges: readonly StoredRange[], prefetch: boolean): Promise<void> {
    // A source is the caller's code too.
    await undefined;
    const { signal } = this.#controller;
    const deliver = ({ index }: { index: number }, bytes: Uint8Array) =>
      new Promise<void>((resume) => {
        this.#contents.set(index, bytes);
        this.#arrivals.push({ index, resume });
        this.#waiter?.resolve();
        if (prefetch || signal.aborted) resume();
      });
    const rangesByFile = locations.map((): (ByteRange & { index: number })[] => []);
    for (const [index, range] of ranges.entries()) {
      const allocate = range.length <= MAX_POOL_BYTES && (() => this.#pool.acquire(range.length));
      rangesByFile[range.file]?.push({ ...range, index, ...(allocate && { allocate }) });
    }
    for (const [file, fileRanges] of rangesByFile.entries()) {
      if (fileRanges.length > 0) await this.#host.files.read(locations[file] as string, fileRanges, deliver, signal);
    }
  }
}
