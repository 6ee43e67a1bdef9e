import { checkLimit, mergeLimits } from "./limits.js";
import { ProgressTracker, type TrackedFile } from "./progress.js";
import { Semaphore } from "./semaphore.js";
import type { IoOptions, Limits, ReadJob, SourceGlue, SourceModule } from "./types.js";

/** Browsers open six connections per host, and edge workers allow no more. */
export const MAX_CONCURRENT_READS = 6;

/** Creates a job for an internal read, which is not reported to `onProgress`. */
export function createSilentJob(signal: AbortSignal | undefined): ReadJob {
  return { signal, reportRange() {}, estimateSize() {} };
}

/** The state that a source shares with its siblings: options, limits, progress and the bound on concurrent reads. */
export class SourceContext {
  readonly options: IoOptions;
  readonly module: SourceModule;
  readonly readSlots = new Semaphore(MAX_CONCURRENT_READS);
  /** Present if the caller has `onProgress`. */
  readonly progress: ProgressTracker | undefined;
  #limits: Limits | undefined;

  constructor(options: IoOptions, module: SourceModule) {
    this.options = options;
    this.module = module;
    this.progress = options.onProgress && new ProgressTracker(options.onProgress);
  }

  /** Calls into the caller's wasm module. */
  async callWasm<T>(action: (glue: SourceGlue) => T, subject?: string): Promise<T> {
    return (await this.module.load()).call(action, subject);
  }

  /** Returns the default limits with the caller's overrides. */
  async getLimits(): Promise<Limits> {
    this.#limits ??= mergeLimits(await this.callWasm((glue) => glue.defaultLimits()), this.options.limits);
    return this.#limits;
  }

  /** Throws if holding `size` bytes of the file `name` in memory would exceed `limits.fileBytes`. */
  async checkFileBytes(size: number, name: string): Promise<void> {
    checkLimit(await this.getLimits(), "fileBytes", size, "bytes", name);
  }

  /** Runs `work` as a job that reads `file` up to the offset `end`, and reports its progress until it has settled. */
  async runJob<T>(
    file: TrackedFile,
    end: number,
    signal: AbortSignal | undefined,
    work: (job: ReadJob) => Promise<T>,
  ): Promise<T> {
    signal?.throwIfAborted();
    let isSettled = false;
    const fileProgress = this.progress?.getFile(file);
    if (fileProgress) fileProgress.requestedEnd = Math.max(fileProgress.requestedEnd, end);
    const reportRange = (offset: number, length: number) => {
      if (isSettled) return;
      this.options.onRead?.(file.name, length);
      this.progress?.addRange(file, offset, length);
    };
    const estimateSize = (byteCount: number) => {
      if (fileProgress && byteCount > 0) fileProgress.estimatedSize = byteCount;
    };
    try {
      const result = await work({ signal, reportRange, estimateSize });
      this.progress?.finishRead(file);
      signal?.throwIfAborted();
      return result;
    } catch (error) {
      signal?.throwIfAborted();
      throw error;
    } finally {
      isSettled = true;
    }
  }
}
