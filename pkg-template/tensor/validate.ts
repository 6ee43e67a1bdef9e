// Checks the invariants of a view.

import { createArgumentError } from "../core/error.js";
import type { Semantic } from "./description.js";
import { getElementBytes, isDense, isQuantized } from "./dtype.js";
import {
  areArraysEqual,
  checkShape,
  computeRowMajorStrides,
  countElements,
  formatList,
  getStorageOrder,
  isRowMajor,
  type Layout,
} from "./layout.js";
import { CHANNEL_COUNTS, countChannels, getPixelFormat, getPlaneShapes } from "./planes.js";
import { getPlaneLayout, getStoredRange, type View } from "./view.js";

function ensure(condition: unknown, message: string): asserts condition {
  if (!condition) throw createArgumentError(message);
}

/** Throws an error that names the first violated invariant. */
export function validateView(view: View): void {
  const { shape, axes, storage } = view;
  checkShape(shape);
  if (isQuantized(view.dtype)) validateBlocks(view);
  else validateStrides({ ...view, elementBytes: getElementBytes(view.dtype) });
  if (axes !== undefined) {
    ensure(
      Array.isArray(axes) && axes.length === shape.length,
      `axes must have one tag for each of ${shape.length} axes, got ${String(axes)}`,
    );
    for (const [index, tag] of axes.entries()) {
      ensure(
        ["N", "D", "H", "W", "C", "?"].includes(tag),
        `an axis tag must be N, D, H, W, C or ?, got ${String(tag)}`,
      );
      ensure(tag === "?" || axes.indexOf(tag) === index, `the axis tag ${tag} is used twice`);
    }
  }
  validatePlanes(view);
  if (view.semantic !== undefined) validateSemantic(view, view.semantic);
  const [start, end] = getStoredRange(view);
  ensure(
    start >= 0 && end <= storage.byteLength,
    `the elements occupy bytes ${start} to ${end}, but the storage has ${storage.byteLength} bytes`,
  );
}

function validateStrides({ shape, strides, byteOffset, elementBytes }: Layout): void {
  ensure(
    strides.length === shape.length,
    `strides must have one entry for each of ${shape.length} axes, got ${strides.length}`,
  );
  const isAligned = (bytes: number) => typeof bytes === "number" && Number.isSafeInteger(bytes / elementBytes);
  ensure(
    strides.every(isAligned),
    `strides are in bytes and must be multiples of the element size ${elementBytes}, got ${formatList(strides)}`,
  );
  ensure(
    isAligned(byteOffset) && byteOffset >= 0,
    `byteOffset must be a non-negative multiple of the element size ${elementBytes}, got ${byteOffset}`,
  );
}

function validateBlocks(view: View): void {
  const { dtype, shape, strides, elementBytes, byteOffset } = view;
  ensure(
    strides.length === shape.length,
    `strides must have one entry for each of ${shape.length} axes, got ${strides.length}`,
  );
  if (countElements(shape) === 0) return;
  const blockAxis = getStorageOrder(view).findLast((axis) => shape[axis] !== 1) ?? 0;
  const outerStrides = strides.map((stride, axis) => (axis === blockAxis ? stride * (shape[axis] as number) : stride));
  // No ggml block has more than 256 elements.
  const byteCounts = [elementBytes * 256, byteOffset, ...outerStrides.filter((_, axis) => shape[axis] !== 1)];
  const hasCompleteBlocks =
    elementBytes > 0 && strides[blockAxis] === elementBytes && byteCounts.every(Number.isInteger);
  ensure(
    hasCompleteBlocks,
    `the data does not consist of rows of complete ${dtype} blocks for shape ${formatList(shape)}`,
  );
}

function validatePlanes(view: View): void {
  const { planes, shape } = view;
  const expected = getPlaneShapes(getPixelFormat(view), shape[0] ?? 0, shape[1] ?? 0);
  ensure(
    !expected === !planes,
    "a tensor must have planes if and only if its pixel format is NV12 or I420. Use `Tensor.fromPlanes`.",
  );
  if (!planes || !expected) return;
  ensure(
    view.dtype === "uint8" && shape.length === 2 && !shape.includes(0),
    `a planar image must be non-empty uint8 [height, width], got ${view.dtype} ${formatList(shape)}`,
  );
  ensure(planes.length === expected.length, `the image must have ${expected.length} planes, got ${planes.length}`);
  planes.forEach((plane, index) => {
    const { role, shape: expectedShape } = expected[index] ?? plane;
    ensure(
      plane.role === role && areArraysEqual(plane.shape, expectedShape),
      `plane ${index} must be ${role} ${formatList(expectedShape)}, got ${plane.role} ${formatList(plane.shape)}`,
    );
    validateStrides(getPlaneLayout(plane));
    const [rowBytes = 0, ...expectedInnerStrides] = computeRowMajorStrides(expectedShape, 1);
    const [stride = 0, ...innerStrides] = plane.strides;
    ensure(
      stride >= rowBytes && areArraysEqual(innerStrides, expectedInnerStrides),
      `plane ${role} must have contiguous rows that do not overlap, got strides ${formatList(plane.strides)}`,
    );
  });
}

function validateSemantic(view: View, semantic: Semantic): void {
  const { shape, dtype } = view;
  switch (semantic?.kind) {
    case "image": {
      const { pixelFormat, colorSpace } = semantic;
      ensure(view.axes?.includes("H") && view.axes.includes("W"), "an image must have axes tagged H and W");
      if (pixelFormat !== undefined) {
        ensure(
          Object.hasOwn(CHANNEL_COUNTS, pixelFormat),
          `pixelFormat must be one of ${Object.keys(CHANNEL_COUNTS).join(", ")}, got ${pixelFormat}`,
        );
        ensure(
          CHANNEL_COUNTS[pixelFormat] === countChannels(view),
          `pixelFormat ${pixelFormat} requires ${CHANNEL_COUNTS[pixelFormat]} channels, got ${countChannels(view)}`,
        );
      }
      const isKnown =
        ["bt601", "bt709", "bt2020"].includes(colorSpace?.matrix ?? "bt601") &&
        ["limited", "full"].includes(colorSpace?.range ?? "full");
      ensure(
        isKnown,
        `colorSpace must have the matrix bt601, bt709 or bt2020 and the range limited or full, got ${colorSpace?.matrix} and ${colorSpace?.range}`,
      );
      return;
    }
    case "audio":
      ensure(semantic.sampleRate > 0, `sampleRate must be positive, got ${semantic.sampleRate}`);
      return;
    case "text":
    case "encoded":
      ensure(
        dtype === "uint8" && shape.length === 1,
        `a tensor of kind "${semantic.kind}" must be uint8 with one axis, got ${dtype} ${formatList(shape)}`,
      );
      return;
    case "quantized": {
      const { axis, scale, zeroPoint = 0 } = semantic;
      ensure(
        axis === undefined || shape[axis] !== undefined,
        `the quantization axis ${axis} is out of range for rank ${shape.length}`,
      );
      const hasValidLength = (values: number | readonly number[]) =>
        typeof values === "number" || (axis !== undefined && values?.length === shape[axis]);
      ensure(
        hasValidLength(scale) && hasValidLength(zeroPoint),
        "scale and zeroPoint must each be a number, or an array with one number for each index of `axis`",
      );
      return;
    }
    case "tiled":
      checkTile(shape, semantic.tile);
      ensure(isDense(dtype) && isRowMajor(view), "a tiled tensor must have a dense dtype and no custom strides");
      return;
    default:
      throw createArgumentError(
        `semantic.kind must be image, audio, text, encoded, quantized or tiled, got ${Object(semantic).kind}`,
      );
  }
}

export function checkTile(shape: readonly number[], tile: readonly number[]): void {
  const hasValidLength =
    Array.isArray(tile) && tile.length === shape.length && tile.every((size) => Number.isInteger(size) && size > 0);
  ensure(hasValidLength, `tile must have a positive integer for each of ${shape.length} axes, got ${String(tile)}`);
}
