// Shape and stride arithmetic. Nothing here accesses data.
import { createArgumentError } from "../core/error.js";

/** The location of a tensor's elements in its storage. Byte counts are fractional for sub-byte elements. */
export interface Layout {
  readonly elementBytes: number;
  readonly shape: readonly number[];
  readonly strides: readonly number[];
  readonly byteOffset: number;
}

/**
 * The selection from one axis in `slice`. An index removes the axis. `[start, end, step]` follows Python's rules, and
 * each part is optional. `null` selects the whole axis.
 */
export type SliceRange = number | null | undefined | readonly [(number | null)?, (number | null)?, number?];

const MAX_RANK = 64;

export function countElements(shape: readonly number[]): number {
  let count = 1;
  for (let axis = 0; axis < shape.length; axis++) count *= shape[axis] as number;
  return count;
}

export function getPackedByteLength({ shape, elementBytes }: Pick<Layout, "shape" | "elementBytes">): number {
  return Math.ceil(countElements(shape) * elementBytes);
}

export function areArraysEqual(a: readonly number[], b: readonly number[]): boolean {
  return a.length === b.length && a.every((value, index) => value === b[index]);
}

export function formatList(values: readonly unknown[]): string {
  return `[${values.join(", ")}]`;
}

/** Throws unless `shape` is a valid shape. */
export function checkShape(shape: readonly number[]): void {
  if (!Array.isArray(shape)) throw createArgumentError(`shape must be an array of dimensions, got ${String(shape)}`);
  if (shape.length > MAX_RANK)
    throw createArgumentError(`shape must have at most ${MAX_RANK} axes, got ${shape.length}`);
  let count = 1;
  for (const size of shape) {
    if (!Number.isInteger(size) || size < 0)
      throw createArgumentError(`shape must contain non-negative integers, got ${formatList(shape)}`);
    count *= size || 1;
  }
  if (count > Number.MAX_SAFE_INTEGER)
    throw createArgumentError(`shape ${formatList(shape)} has more than ${Number.MAX_SAFE_INTEGER} elements`);
}

export function computeRowMajorStrides(shape: readonly number[], elementBytes: number): number[] {
  const strides = [...shape];
  for (let axis = shape.length - 1, stride = elementBytes; axis >= 0; axis--) {
    strides[axis] = stride;
    stride *= shape[axis] || 1;
  }
  return strides;
}

export function createRowMajorLayout(shape: readonly number[], elementBytes: number, byteOffset = 0): Layout {
  return { elementBytes, shape, strides: computeRowMajorStrides(shape, elementBytes), byteOffset };
}

/** Whether the elements are in row-major order with no gaps. */
export function isRowMajor({ shape, strides, elementBytes }: Layout): boolean {
  for (let axis = shape.length - 1, stride = elementBytes; axis >= 0; axis--) {
    if (shape[axis] !== 1 && strides[axis] !== stride) return shape.includes(0);
    stride *= shape[axis] as number;
  }
  return true;
}

/** Returns the byte range of the storage that contains the elements. */
export function getByteRange({ shape, strides, elementBytes, byteOffset }: Layout): [start: number, end: number] {
  if (shape.includes(0)) return [0, 0];
  let start = byteOffset;
  let end = byteOffset + elementBytes;
  for (let axis = 0; axis < shape.length; axis++) {
    const distance = ((shape[axis] as number) - 1) * (strides[axis] as number);
    if (distance < 0) start += distance;
    else end += distance;
  }
  return [start, end];
}

/** Returns the axes from the largest stride to the smallest. Broadcast axes and axes of size 1 keep their position. */
export function getStorageOrder({ shape, strides }: Layout): number[] {
  const isVarying = (axis: number) => shape[axis] !== 1 && strides[axis] !== 0;
  const axes = shape.map((_, axis) => axis);
  const sorted = axes.filter(isVarying).sort((a, b) => Math.abs(strides[b] as number) - Math.abs(strides[a] as number));
  return axes.map((axis) => (isVarying(axis) ? (sorted.shift() as number) : axis));
}

/** Returns a layout without gaps that has the same storage order as `layout`. */
export function createPackedLayoutLike(layout: Layout, elementBytes: number): Layout {
  const order = getStorageOrder(layout);
  const packed = computeRowMajorStrides(permuteLayout(layout, order).shape, elementBytes);
  const strides = layout.shape.map((_, axis) => packed[order.indexOf(axis)] as number);
  return { elementBytes, shape: layout.shape, strides, byteOffset: 0 };
}

/** Whether some permutation of the axes makes `layout` row-major. */
export function isPermutedRowMajor(layout: Layout): boolean {
  return isRowMajor(permuteLayout(layout, getStorageOrder(layout)));
}

export function permuteLayout({ elementBytes, shape, strides, byteOffset }: Layout, order: readonly number[]): Layout {
  const permuteValues = (values: readonly number[]) => order.map((axis) => values[axis] as number);
  return { elementBytes, shape: permuteValues(shape), strides: permuteValues(strides), byteOffset };
}

/** Checks that `order` is a permutation of `rank` axes, and resolves its negative entries. */
export function resolvePermutation(order: readonly number[], rank: number): number[] {
  if (!Array.isArray(order)) throw createArgumentError(`permute expects an array of axes, got ${String(order)}`);
  const resolved = order.map((axis) => (axis < 0 ? axis + rank : axis));
  const validAxes = new Set(resolved.filter((axis) => Number.isInteger(axis) && axis >= 0 && axis < rank));
  if (order.length !== rank || validAxes.size !== rank) {
    throw createArgumentError(`permute expects each of the ${rank} axes exactly once, got ${formatList(order)}`);
  }
  return resolved;
}

export function sliceLayout(layout: Layout, ranges: readonly SliceRange[]): Layout {
  const rank = layout.shape.length;
  if (ranges.length > rank)
    throw createArgumentError(`slice expects at most ${rank} ranges, one per axis, got ${ranges.length}`);
  const shape: number[] = [];
  const strides: number[] = [];
  let byteOffset = layout.byteOffset;
  layout.shape.forEach((size, axis) => {
    const range = ranges[axis] ?? [];
    const stride = layout.strides[axis] as number;
    if (typeof range === "number") {
      const isInRange = Number.isInteger(range) && range >= -size && range < size;
      if (!isInRange) throw createArgumentError(`index ${range} is out of range for axis ${axis} of size ${size}`);
      byteOffset += (range < 0 ? range + size : range) * stride;
      return;
    }
    const isWellFormed = Array.isArray(range) && range.length <= 3 && range.every((n) => Number.isInteger(n ?? 0));
    if (!isWellFormed || range[2] === 0) {
      throw createArgumentError(
        `the range of axis ${axis} must be an index, null, or integers [start, end, step] with a nonzero step, got ${String(range)}`,
      );
    }
    const step = range[2] ?? 1;
    const minIndex = step > 0 ? 0 : -1;
    const maxIndex = step > 0 ? size : size - 1;
    const clamp = (index: number) => Math.min(Math.max(index < 0 ? index + size : index, minIndex), maxIndex);
    const start = range[0] == null ? (step > 0 ? minIndex : maxIndex) : clamp(range[0]);
    const end = range[1] == null ? (step > 0 ? maxIndex : minIndex) : clamp(range[1]);
    const count = Math.max(0, Math.ceil((end - start) / step));
    shape.push(count);
    strides.push(count > 1 ? stride * step : stride);
    byteOffset += start * stride;
  });
  return { elementBytes: layout.elementBytes, shape, strides, byteOffset: shape.includes(0) ? 0 : byteOffset };
}

/** Returns a layout with the `requested` shape and the same row-major element order. One dimension may be -1. */
export function reshapeLayout(layout: Layout, requested: readonly number[]): Layout {
  const count = countElements(layout.shape);
  const shape = [...requested];
  const inferredAxis = shape.indexOf(-1);
  if (inferredAxis >= 0) shape[inferredAxis] = 1;
  checkShape(shape);
  if (inferredAxis >= 0) shape[inferredAxis] = Math.floor(count / countElements(shape));
  const createError = (reason: string) =>
    createArgumentError(`cannot reshape ${formatList(layout.shape)} to ${formatList(requested)}${reason}`);
  if (countElements(shape) !== count) throw createError(": the element counts differ");
  if (isRowMajor(layout)) return createRowMajorLayout(shape, layout.elementBytes, layout.byteOffset);

  // Starting from the last axis, each new axis must lie within a range of evenly spaced elements.
  const strides = [...shape];
  let sourceAxis = layout.shape.length - 1;
  let remaining = 1;
  let stride = layout.elementBytes;
  for (let axis = shape.length - 1; axis >= 0; axis--) {
    const size = shape[axis] as number;
    for (; remaining % size !== 0; sourceAxis--) {
      if (layout.shape[sourceAxis] === 1) continue;
      if (remaining === 1) stride = layout.strides[sourceAxis] as number;
      else if (layout.strides[sourceAxis] !== stride * remaining)
        throw createError(" without a copy. Call `await tensor.contiguous()` first.");
      remaining *= layout.shape[sourceAxis] as number;
    }
    strides[axis] = stride;
    stride *= size;
    remaining /= size;
  }
  return { elementBytes: layout.elementBytes, shape, strides, byteOffset: layout.byteOffset };
}
