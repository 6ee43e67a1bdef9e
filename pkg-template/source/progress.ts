// Computes the reports of `onProgress` for a source and its siblings.
import { RangeSet } from "./range-set.js";
import type { Progress } from "./types.js";

/** Alignment padding and archive records up to this length count as read, so that a complete load reaches the total. */
const MAX_PADDING_BYTES = 4096;
/** After this many bytes, reports are delivered even if the total may still grow. */
const MAX_WITHHELD_BYTES = 32 << 20;

/** A file whose size may become known during a read. */
export interface TrackedFile {
  readonly name: string;
  readonly size: number | undefined;
}

/** What is known about one file. */
export class FileProgress {
  readonly coverage = new RangeSet();
  /** The size according to a header. It overrides the real size, which is learned too late for a stable total. */
  declaredSize: number | undefined;
  /** The size according to `Content-Length`, which may count compressed bytes. */
  estimatedSize: number | undefined;
  /** The largest end of any read, or `Infinity` for a read of the entire file. */
  requestedEnd = 0;
  /** The file's share of the latest sums. */
  counted = { loaded: 0, total: 0, unknownCount: 0, unboundedCount: 0 };
}

/** `total` is the size of all the files, and `loaded` counts each of their bytes once. */
export class ProgressTracker {
  readonly #onProgress: (progress: Progress) => void;
  readonly #files = new Map<string, FileProgress>();
  readonly #sums = new FileProgress().counted;
  /** The files that have progressed since the latest report. */
  readonly #unreportedNames = new Set<string>();
  /** While this is defined, reports are withheld unless the total is known to be larger. */
  #maxWithheldTotal: number | undefined;

  constructor(onProgress: (progress: Progress) => void) {
    this.#onProgress = onProgress;
  }

  getFile({ name }: TrackedFile): FileProgress {
    const progress = this.#files.get(name) ?? new FileProgress();
    this.#files.set(name, progress);
    return progress;
  }

  /** Adds `file` to the total before it is read. `size` applies if its real size is not known yet. */
  declareFile(file: TrackedFile, size: number): void {
    this.getFile(file).declaredSize ??= file.size ?? size;
    this.#updateSums(file);
  }

  addRange(file: TrackedFile, offset: number, length: number): void {
    if (length === 0) return;
    const { coverage, declaredSize } = this.getFile(file);
    const size = declaredSize ?? file.size ?? Infinity;
    const end = offset + length;
    coverage.add(offset, size - end <= MAX_PADDING_BYTES ? size : end, MAX_PADDING_BYTES);
    this.#reportFile(file);
  }

  /** Accounts for the size of `file`, which the end of a response may have revealed. */
  finishRead(file: TrackedFile): void {
    if (this.getFile(file).coverage.byteCount > 0) this.#reportFile(file);
  }

  /** Runs `findFiles`, which may add files to the total, with reports withheld while that is at most `maxTotal`. */
  async withholdReports<T>(findFiles: () => Promise<T>, maxTotal: number): Promise<T> {
    if (this.#maxWithheldTotal !== undefined) return findFiles();
    this.#maxWithheldTotal = maxTotal;
    const result = await findFiles().finally(() => {
      this.#maxWithheldTotal = undefined;
    });
    this.#deliverReports();
    return result;
  }

  /** Returns whether the sums have changed. */
  #updateSums(file: TrackedFile): boolean {
    const progress = this.getFile(file);
    const { coverage, declaredSize, estimatedSize, requestedEnd, counted: previous } = progress;
    const total = declaredSize ?? file.size ?? Math.max(estimatedSize ?? requestedEnd, coverage.end);
    progress.counted = {
      loaded: Math.max(previous.loaded, Math.min(coverage.byteCount, total)),
      total: total < Infinity ? total : 0,
      unknownCount: Number((declaredSize ?? file.size ?? estimatedSize) === undefined),
      unboundedCount: Number(total === Infinity),
    };
    for (const key of Object.keys(previous) as (keyof typeof previous)[]) {
      this.#sums[key] += progress.counted[key] - previous[key];
    }
    return progress.counted.loaded !== previous.loaded || progress.counted.total !== previous.total;
  }

  #reportFile(file: TrackedFile): void {
    if (this.#updateSums(file)) this.#unreportedNames.add(file.name);
    const { loaded, total, unknownCount } = this.#sums;
    const maxTotal = this.#maxWithheldTotal;
    const isWithheld =
      maxTotal !== undefined && (unknownCount > 0 || total <= maxTotal) && loaded <= MAX_WITHHELD_BYTES;
    if (!isWithheld) this.#deliverReports();
  }

  #deliverReports(): void {
    const { loaded, total, unboundedCount } = this.#sums;
    for (const name of this.#unreportedNames) {
      this.#unreportedNames.delete(name);
      this.#onProgress({ name, loaded, total: unboundedCount > 0 ? undefined : total });
    }
  }
}
