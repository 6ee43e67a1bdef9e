/** Returns the first index of `items` at which `isAfter` holds, or their count. It must hold for every later item. */
export function findPartitionPoint<T>(items: readonly T[], isAfter: (item: T) => boolean): number {
  let low = 0;
  let high = items.length;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (isAfter(items[middle] as T)) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** The offsets from `start` up to, but not including, `end`. */
export interface Interval {
  start: number;
  end: number;
}

/** A set of byte offsets. */
export class RangeSet {
  /** Sorted and disjoint. */
  readonly #intervals: Interval[] = [];
  #byteCount = 0;

  get byteCount(): number {
    return this.#byteCount;
  }

  /** The offset after the last byte. */
  get end(): number {
    return this.#intervals.at(-1)?.end ?? 0;
  }

  /** Adds the offsets from `start` up to `end`, and any gap of at most `maxGap` bytes between them and the set. */
  add(start: number, end: number, maxGap = 0): void {
    if (start >= end) return;
    const firstIndex = findPartitionPoint(this.#intervals, (interval) => interval.end + maxGap >= start);
    const endIndex = findPartitionPoint(this.#intervals, (interval) => interval.start > end + maxGap);
    const merged = { start, end };
    for (const interval of this.#intervals.splice(firstIndex, endIndex - firstIndex, merged)) {
      merged.start = Math.min(merged.start, interval.start);
      merged.end = Math.max(merged.end, interval.end);
      this.#byteCount -= interval.end - interval.start;
    }
    this.#byteCount += merged.end - merged.start;
  }

  /** Returns the first interval between `start` and `end` that is not in the set, if there is one. */
  findGap(start: number, end: number): Interval | undefined {
    const nextIndex = findPartitionPoint(this.#intervals, (interval) => interval.start > start);
    const gap = {
      start: Math.max(start, this.#intervals[nextIndex - 1]?.end ?? 0),
      end: Math.min(end, this.#intervals[nextIndex]?.start ?? Infinity),
    };
    return gap.start < gap.end ? gap : undefined;
  }
}
