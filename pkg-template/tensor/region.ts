// A strided copy, simplified to its fewest axes and split into chunks. The host and the GPU copy kernels both use it.
import { countElements, type Layout } from "./layout.js";

/** One axis of a copy. The strides are in bytes. */
export interface CopyAxis {
  size: number;
  sourceStride: number;
  targetStride: number;
}

/** A strided copy. The axes are ordered by target stride, which is always positive. The offsets are in bytes. */
export interface CopyRegion {
  elementBytes: number;
  axes: CopyAxis[];
  sourceOffset: number;
  targetOffset: number;
}

export type CopySide = "source" | "target";

/** Returns the region that copies `source` to `target`, which has the same shape, or `undefined` if it is empty. */
export function createCopyRegion(source: Layout, target: Layout): CopyRegion | undefined {
  if (countElements(source.shape) === 0) return undefined;
  const region: CopyRegion = {
    elementBytes: source.elementBytes,
    axes: [],
    sourceOffset: source.byteOffset,
    targetOffset: target.byteOffset,
  };
  const axes: CopyAxis[] = [];
  source.shape.forEach((size, index) => {
    const sourceStride = source.strides[index] as number;
    const targetStride = target.strides[index] as number;
    if (targetStride <= 0) {
      region.sourceOffset += (size - 1) * sourceStride;
      region.targetOffset += (size - 1) * targetStride;
    }
    if (size <= 1 || targetStride === 0) return;
    if (targetStride > 0) axes.push({ size, sourceStride, targetStride });
    else axes.push({ size, sourceStride: -sourceStride, targetStride: -targetStride });
  });
  for (const axis of axes.sort((a, b) => a.targetStride - b.targetStride)) {
    const inner = region.axes.at(-1);
    const canMerge =
      inner &&
      axis.sourceStride === inner.sourceStride * inner.size &&
      axis.targetStride === inner.targetStride * inner.size;
    if (canMerge) inner.size *= axis.size;
    else region.axes.push(axis);
  }
  return region;
}

export function getStride(axis: CopyAxis, side: CopySide): number {
  return side === "source" ? axis.sourceStride : axis.targetStride;
}

export function getOffset(region: CopyRegion, side: CopySide): number {
  return side === "source" ? region.sourceOffset : region.targetOffset;
}

/** Returns the length of the innermost run that is contiguous on both sides, and the axes along which it repeats. */
export function getContiguousRun({ axes, elementBytes }: CopyRegion): { runBytes: number; outerAxes: CopyAxis[] } {
  const [inner] = axes;
  return inner?.sourceStride === elementBytes && inner.targetStride === elementBytes
    ? { runBytes: inner.size * elementBytes, outerAxes: axes.slice(1) }
    : { runBytes: elementBytes, outerAxes: axes };
}

/** Whether the length and all offsets of the contiguous runs of `region` are multiples of `alignment` bytes. */
export function areRunsAligned(region: CopyRegion, alignment: number): boolean {
  const { runBytes, outerAxes } = getContiguousRun(region);
  const strides = outerAxes.flatMap((axis) => [axis.sourceStride, axis.targetStride]);
  return [runBytes, region.sourceOffset, region.targetOffset, ...strides].every((bytes) => bytes % alignment === 0);
}

/** Calls `visit` with the source and target offsets of every index of the first `rank` of `axes`. */
export function forEachOffset(
  axes: readonly CopyAxis[],
  sourceOffset: number,
  targetOffset: number,
  visit: (sourceOffset: number, targetOffset: number) => void,
  rank = axes.length,
): void {
  if (rank === 0) {
    visit(sourceOffset, targetOffset);
    return;
  }
  const { size, sourceStride, targetStride } = axes[rank - 1] as CopyAxis;
  for (let index = 0; index < size; index++) {
    forEachOffset(axes, sourceOffset + index * sourceStride, targetOffset + index * targetStride, visit, rank - 1);
  }
}

/** Splits `region` into chunks. The chunk shape is found by halving the axis with the largest `getSpan` until it `fits`. */
export function splitRegion(
  region: CopyRegion,
  fits: (chunk: CopyRegion) => boolean,
  getSpan: (axis: CopyAxis) => number,
): CopyRegion[] {
  const chunkAxes = region.axes.map((axis) => ({ ...axis }));
  while (!fits({ ...region, axes: chunkAxes })) {
    const longest = chunkAxes.reduce((a, b) => (getSpan(b) >= getSpan(a) ? b : a));
    longest.size = Math.ceil(longest.size / 2);
  }
  return region.axes.reduceRight(
    (chunks, axis, axisIndex) => {
      const chunkSize = (chunkAxes[axisIndex] as CopyAxis).size;
      const starts = Array.from({ length: Math.ceil(axis.size / chunkSize) }, (_, index) => index * chunkSize);
      return chunks.flatMap((chunk) =>
        starts.map((start) => ({
          elementBytes: chunk.elementBytes,
          axes: chunk.axes.with(axisIndex, { ...axis, size: Math.min(chunkSize, axis.size - start) }),
          sourceOffset: chunk.sourceOffset + start * axis.sourceStride,
          targetOffset: chunk.targetOffset + start * axis.targetStride,
        })),
      );
    },
    [region],
  );
}
