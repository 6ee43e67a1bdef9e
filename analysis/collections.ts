// Helpers for arrays and shapes.

/** Groups `items` by key. The keys are in the order of their first occurrence. */
export function groupBy<T>(items: Iterable<T>, getKey: (item: T) => string): Map<string, T[]> {
  const groups = new Map<string, T[]>();
  for (const item of items) {
    const key = getKey(item);
    if (!groups.get(key)?.push(item)) groups.set(key, [item]);
  }
  return groups;
}

export const countElements = (shape: readonly number[]): number => shape.reduce((count, size) => count * size, 1);

/** Returns the coordinates of the row-major `flatIndex` in `shape`, with the fastest axis first if `reversed`. */
export function unravelIndex(flatIndex: number, shape: readonly number[], reversed?: boolean): number[] {
  let remainder = flatIndex;
  const coordinates = shape.toReversed().map((size) => {
    const coordinate = remainder % size;
    remainder = Math.floor(remainder / size);
    return coordinate;
  });
  return reversed ? coordinates : coordinates.reverse();
}

export const sumBytes = (items: readonly { bytes: number }[]): number =>
  items.reduce((sum, { bytes }) => sum + bytes, 0);
