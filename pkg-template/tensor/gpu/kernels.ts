// Computes the parameters of each shader, and splits work that exceeds one binding into chunks.
import castFunctions from "../../../src/gpu/shader/cast.wgsl";
import type { Plane } from "../description.js";
import { type DenseDType, getElementBytes } from "../dtype.js";
import { countElements, getByteRange } from "../layout.js";
import {
  areRunsAligned,
  type CopyAxis,
  type CopyRegion,
  type CopySide,
  getContiguousRun,
  getOffset,
  getStride,
  splitRegion,
} from "../region.js";
import type { CastRequest } from "../storage.js";
import castEntryPoint from "./cast-entry.wgsl";
import { getBindingOffset, getMaxBindableBytes, submitDispatch } from "./commands.js";
import copyShader from "./copy.wgsl";
import yuvShader from "./yuv.wgsl";

function getAccessedRange(region: CopyRegion, side: CopySide): { start: number; end: number } {
  const [start, end] = getByteRange({
    elementBytes: region.elementBytes,
    shape: region.axes.map((axis) => axis.size),
    strides: region.axes.map((axis) => getStride(axis, side)),
    byteOffset: getOffset(region, side),
  });
  return { start, end };
}

export function copyRegion(gpu: GPUDevice, source: GPUBuffer, target: GPUBuffer, region: CopyRegion): void {
  // The shader moves bit fields, of the largest size up to a word that divides every length and offset.
  const fieldBytes = [4, 2, 1, 0.5].find((alignment) => areRunsAligned(region, alignment)) ?? 0.25;
  const { runBytes, outerAxes } = getContiguousRun(region);
  const runAxis = { size: runBytes / fieldBytes, sourceStride: fieldBytes, targetStride: fieldBytes };
  const axes = runBytes > fieldBytes || outerAxes.length === 0 ? [runAxis, ...outerAxes] : outerAxes;

  const maxBytes = getMaxBindableBytes(gpu);
  const fits = (chunk: CopyRegion) =>
    countElements(chunk.axes.map((axis) => axis.size)) * fieldBytes <= maxBytes &&
    [getAccessedRange(chunk, "source"), getAccessedRange(chunk, "target")].every(
      ({ start, end }) => end - start <= maxBytes,
    );
  const getSpan = (axis: CopyAxis) => (axis.size - 1) * Math.max(Math.abs(axis.sourceStride), axis.targetStride);
  for (const chunk of splitRegion({ ...region, elementBytes: fieldBytes, axes }, fits, getSpan)) {
    const input = { buffer: source, ...getAccessedRange(chunk, "source") };
    const output = { buffer: target, ...getAccessedRange(chunk, "target") };
    const chunkAxes = chunk.axes.filter((axis, index) => index === 0 || axis.size > 1);
    const threadGrid = chunkAxes.map(({ size }, index) => (index === 0 ? Math.ceil((size * fieldBytes) / 4) : size));
    const threadCount = countElements(threadGrid);
    const sourceOffset = (chunk.sourceOffset - getBindingOffset(gpu, input.start)) / fieldBytes;
    const targetOffset = (chunk.targetOffset - getBindingOffset(gpu, output.start)) / fieldBytes;
    const header = [threadCount, fieldBytes * 8, sourceOffset, targetOffset, chunkAxes.length, 0, 0, 0];
    const axisParameters = chunkAxes.flatMap(({ size, sourceStride, targetStride }) => [
      size,
      sourceStride / fieldBytes,
      targetStride / fieldBytes,
      0,
    ]);
    submitDispatch(gpu, copyShader, threadCount, [...header, ...axisParameters], [input, output]);
  }
}

/** The dtypes that the GPU casts, with the constant that cast-entry.wgsl has for the kind of each. */
const DTYPE_KINDS: Partial<Record<DenseDType, number>> = {
  bool: 0,
  uint8: 1,
  uint16: 1,
  uint32: 1,
  int8: 2,
  int16: 2,
  int32: 2,
  float16: 3,
  bfloat16: 4,
  float32: 5,
};

export function canCast({ sourceDType, targetDType }: CastRequest): boolean {
  const dtypes = [sourceDType, targetDType];
  // Casts between bfloat16 and integers follow ml_dtypes' rules, which the shader does not implement.
  const isBfloatInteger = dtypes.includes("bfloat16") && dtypes.some((dtype) => dtype.includes("int"));
  return dtypes.every((dtype) => dtype in DTYPE_KINDS) && !isBfloatInteger;
}

export function castElements(gpu: GPUDevice, source: GPUBuffer, target: GPUBuffer, request: CastRequest): void {
  const sourceBytes = getElementBytes(request.sourceDType);
  const targetBytes = getElementBytes(request.targetDType);
  const dtypeParameters = [request.sourceDType, request.targetDType].flatMap((dtype) => [
    DTYPE_KINDS[dtype] as number,
    getElementBytes(dtype) * 8,
  ]);
  const chunkLength = Math.floor(getMaxBindableBytes(gpu) / 16) * 4;
  for (let firstIndex = 0; firstIndex < request.count; firstIndex += chunkLength) {
    const count = Math.min(chunkLength, request.count - firstIndex);
    const sourceStart = request.byteOffset + firstIndex * sourceBytes;
    const targetStart = firstIndex * targetBytes;
    const sourceElement = (sourceStart - getBindingOffset(gpu, sourceStart)) / sourceBytes;
    const targetWord = (targetStart - getBindingOffset(gpu, targetStart)) / 4;
    submitDispatch(
      gpu,
      castFunctions + castEntryPoint,
      Math.ceil((count * targetBytes) / 4),
      [count, sourceElement, targetWord, ...dtypeParameters],
      [
        { buffer: source, start: sourceStart, end: sourceStart + count * sourceBytes },
        { buffer: target, start: targetStart, end: targetStart + count * targetBytes },
      ],
    );
  }
}

export function yuvToRgb(
  gpu: GPUDevice,
  source: GPUBuffer,
  planes: readonly Plane[],
  coefficients: Int32Array,
  target: GPUBuffer,
): void {
  const [y, u, v = { ...u, byteOffset: u.byteOffset + 1 }] = planes as [Plane, Plane, Plane?];
  const [height = 0, width = 0] = y.shape;
  const maxRowBytes = Math.max(3 * width, ...planes.map((plane) => plane.strides[0] as number));
  // A multiple of four RGB rows ends on a word boundary.
  const chunkRows = 4 * Math.max(1, Math.floor(getMaxBindableBytes(gpu) / maxRowBytes / 4));
  for (let firstRow = 0; firstRow < height; firstRow += chunkRows) {
    const rowCount = Math.min(chunkRows, height - firstRow);
    const inputs = [y, u, v].map(({ role, shape, strides: [rowStride = 0, columnStride = 0], byteOffset }) => {
      const subsampling = role === "Y" ? 1 : 2;
      const start = byteOffset + (firstRow / subsampling) * rowStride;
      const lastRowStart = start + (Math.ceil(rowCount / subsampling) - 1) * rowStride;
      const end = lastRowStart + ((shape[1] as number) - 1) * columnStride + 1;
      return {
        buffer: source,
        start,
        end,
        parameters: [start - getBindingOffset(gpu, start), rowStride, columnStride, 0],
      };
    });
    const output = { buffer: target, start: firstRow * width * 3, end: (firstRow + rowCount) * width * 3 };
    const outputParameters = [width, rowCount * width, (output.start - getBindingOffset(gpu, output.start)) / 4];
    const parameters = [...inputs.flatMap((input) => input.parameters), ...outputParameters, ...coefficients];
    submitDispatch(gpu, yuvShader, Math.ceil((rowCount * width) / 4), parameters, [...inputs, output]);
  }
}
