// Strided copies between JavaScript buffers. Long contiguous runs are copied directly, and short ones in wasm.
import { getByteRange, type Layout } from "../layout.js";
import {
  areRunsAligned,
  type CopyAxis,
  type CopyRegion,
  type CopySide,
  createCopyRegion,
  forEachOffset,
  getContiguousRun,
  getOffset,
  getStride,
  splitRegion,
} from "../region.js";
import type { MaybePromise } from "../storage.js";
import { allocateBytes } from "./bytes.js";
import {
  STAGING_BYTES,
  STREAM_CHUNK_BYTES,
  type StagingArea,
  streamThroughKernel,
  withStagingArea,
} from "./staging.js";

/** The overhead of one `TypedArray.set` call, as the number of bytes that could be copied in the same time. */
const CALL_OVERHEAD_BYTES = 256;
const MIN_LONG_RUN_BYTES = 8192;

export function copyStrided(
  source: Uint8Array,
  sourceLayout: Layout,
  target: Uint8Array,
  targetLayout: Layout,
): MaybePromise<void> {
  const region = createCopyRegion(sourceLayout, targetLayout);
  if (!region) return;
  if (!areRunsAligned(region, 1)) return copySubByteElements(source, sourceLayout, target, targetLayout);
  const { runBytes, outerAxes } = getContiguousRun(region);
  if (outerAxes.length === 0 || runBytes >= CALL_OVERHEAD_BYTES) {
    return forEachOffset(outerAxes, region.sourceOffset, region.targetOffset, (sourceOffset, targetOffset) => {
      target.set(source.subarray(sourceOffset, sourceOffset + runBytes), targetOffset);
    });
  }
  const fits = (chunk: CopyRegion) => {
    const input = planStaging(chunk, "source");
    const output = planStaging(chunk, "target");
    // Chunks are small enough to stay in the cache, unless that would make their runs short.
    const hasShortRuns = Math.min(input.runBytes, output.runBytes) < MIN_LONG_RUN_BYTES;
    return Math.max(input.byteLength, output.byteLength) <= (hasShortRuns ? STAGING_BYTES : 2 * STREAM_CHUNK_BYTES);
  };
  // Measuring an axis by its smaller stride keeps the runs long on both sides.
  const getSpan = ({ size, sourceStride, targetStride }: CopyAxis) =>
    (size - 1) * Math.min(Math.abs(sourceStride) || targetStride, targetStride);
  const chunks = splitRegion({ ...region, elementBytes: runBytes, axes: outerAxes }, fits, getSpan);
  return withStagingArea((staging) => {
    for (const chunk of chunks) copyChunk(staging, source, target, chunk);
  });
}

/** The layout of one side of a chunk in a staging buffer: consecutive runs of `runBytes` from the JavaScript buffer. */
interface StagingPlan {
  byteLength: number;
  runBytes: number;
  /** Whether a run includes bytes that belong to no element of the chunk. */
  hasGaps: boolean;
  /** The axes along which runs repeat. The source is the JavaScript buffer, and the target is the staging buffer. */
  runAxes: CopyAxis[];
  /** The offset of the first run in the JavaScript buffer. */
  bufferOffset: number;
  /** The offset of the first element in the staging buffer. */
  stagedOffset: number;
  stagedStrides: number[];
}

function planStaging(chunk: CopyRegion, side: CopySide): StagingPlan {
  const { axes, elementBytes } = chunk;
  const plan: StagingPlan = {
    byteLength: elementBytes,
    runBytes: elementBytes,
    hasGaps: false,
    runAxes: [],
    bufferOffset: getOffset(chunk, side),
    stagedOffset: 0,
    stagedStrides: axes.map(() => 0),
  };
  for (const axis of [...axes].sort((a, b) => Math.abs(getStride(a, side)) - Math.abs(getStride(b, side)))) {
    const stride = getStride(axis, side);
    const lastIndex = axis.size - 1;
    if (lastIndex === 0) continue;
    if (plan.runAxes.length === 0 && Math.abs(stride) <= plan.runBytes + CALL_OVERHEAD_BYTES) {
      plan.hasGaps ||= Math.abs(stride) !== plan.runBytes;
      plan.stagedStrides[axes.indexOf(axis)] = stride;
      plan.bufferOffset += Math.min(stride, 0) * lastIndex;
      plan.stagedOffset -= Math.min(stride, 0) * lastIndex;
      plan.runBytes += Math.abs(stride) * lastIndex;
      plan.byteLength = plan.runBytes;
    } else {
      // A pitch that is a large power of two would map all rows to the same cache sets.
      const pitch = plan.byteLength % 256 === 0 ? plan.byteLength + 64 : plan.byteLength;
      plan.stagedStrides[axes.indexOf(axis)] = pitch;
      plan.runAxes.push({ size: axis.size, sourceStride: stride, targetStride: pitch });
      plan.byteLength += pitch * lastIndex;
    }
  }
  return plan;
}

function stageRuns({ buffer, byteOffset }: Uint8Array, plan: StagingPlan, stagingBuffer: Uint8Array): void {
  const { runAxes, bufferOffset, runBytes } = plan;
  forEachOffset(runAxes, byteOffset + bufferOffset, 0, (sourceOffset, stagedOffset) =>
    stagingBuffer.set(new Uint8Array(buffer, sourceOffset, runBytes), stagedOffset),
  );
}

function copyChunk(staging: StagingArea, source: Uint8Array, target: Uint8Array, chunk: CopyRegion): void {
  const input = planStaging(chunk, "source");
  const output = planStaging(chunk, "target");
  stageRuns(source, input, staging.input);
  if (output.hasGaps) stageRuns(target, output, staging.output);
  staging.kernels.copy(
    chunk.elementBytes,
    Uint32Array.from(chunk.axes, (axis) => axis.size),
    input.stagedOffset,
    new Int32Array(input.stagedStrides),
    new Uint32Array(output.stagedStrides),
  );
  const { buffer, byteOffset } = staging.output;
  forEachOffset(output.runAxes, output.bufferOffset, byteOffset, (targetOffset, stagedOffset) => {
    target.set(new Uint8Array(buffer, stagedOffset, output.runBytes), targetOffset);
  });
}

/** Unpacks both sides to one byte per element, copies the elements, and packs the target again. */
async function copySubByteElements(
  source: Uint8Array,
  sourceLayout: Layout,
  target: Uint8Array,
  targetLayout: Layout,
): Promise<void> {
  const { elementBytes } = sourceLayout;
  const bits = elementBytes * 8;
  const unpackElements = async (storage: Uint8Array, layout: Layout) => {
    // Eight elements occupy exactly `bits` bytes, so a range aligned to that starts at an element boundary.
    const [rangeStart, rangeEnd] = getByteRange(layout);
    const start = Math.floor(rangeStart / bits) * bits;
    const packed = { bytes: storage.subarray(start, Math.ceil(rangeEnd / bits) * bits), elementBytes };
    const count = Math.floor(packed.bytes.length / elementBytes);
    const unpacked = { bytes: allocateBytes(count), elementBytes: 1 };
    await streamThroughKernel(packed, unpacked, count, (kernels, length) => kernels.unpack(bits, length));
    const strides = layout.strides.map((stride) => stride / elementBytes);
    const byteOffset = (layout.byteOffset - start) / elementBytes;
    return { packed, unpacked, count, layout: { elementBytes: 1, shape: layout.shape, strides, byteOffset } };
  };
  const input = await unpackElements(source, sourceLayout);
  const output = await unpackElements(target, targetLayout);
  await copyStrided(input.unpacked.bytes, input.layout, output.unpacked.bytes, output.layout);
  await streamThroughKernel(output.unpacked, output.packed, output.count, (kernels, length) =>
    kernels.pack(bits, length),
  );
}
