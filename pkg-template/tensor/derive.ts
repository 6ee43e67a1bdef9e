// Reshapes, permutes and slices views. A derived view keeps only the labels that remain valid.

import { createArgumentError } from "../core/error.js";
import type { Axis, Semantic } from "./description.js";
import { isDense } from "./dtype.js";
import {
  areArraysEqual,
  countElements,
  formatList,
  type Layout,
  permuteLayout,
  reshapeLayout,
  resolvePermutation,
  type SliceRange,
  sliceLayout,
} from "./layout.js";
import { createView, getTile, type View } from "./view.js";

function checkStrided(view: View, operation: string): void {
  if (view.planes)
    throw createArgumentError(
      `cannot ${operation} a planar image. Select a \`plane(role)\` or call \`toRgb()\` first.`,
    );
  if (getTile(view))
    throw createArgumentError(`cannot ${operation} a tiled tensor. Call \`await tensor.contiguous()\` first.`);
}

function deriveView(
  view: View,
  layout: Layout,
  axes: readonly Axis[] | undefined,
  semantic: Semantic | undefined,
): View {
  return createView(view.storage, view.dtype, layout, { axes, semantic, route: view.route, readOnly: view.readOnly });
}

export function reshapeView(view: View, shape: readonly number[]): View {
  checkStrided(view, "reshape");
  if (!Array.isArray(shape)) throw createArgumentError(`reshape expects an array of dimensions, got ${String(shape)}`);
  const layout = reshapeLayout(view, shape);
  if (areArraysEqual(layout.shape, view.shape)) return view;
  if (!isDense(view.dtype))
    throw createArgumentError(`cannot reshape a tensor of ${view.dtype} blocks. Call \`dequantize()\` first.`);
  const { semantic, axes } = view;
  // Adding a leading batch axis preserves the tags of the other axes.
  if (areArraysEqual(layout.shape, [1, ...view.shape]) && axes && !axes.includes("N") && semantic?.kind === "image") {
    return deriveView(view, layout, ["N", ...axes], semantic);
  }
  return deriveView(view, layout, undefined, reshapeSemantic(view, layout.shape));
}

/** Quantized integers need their scales, so a reshape must not split or merge the quantization axis. */
function reshapeSemantic({ semantic, shape: sourceShape }: View, shape: readonly number[]): Semantic | undefined {
  if (semantic?.kind !== "quantized") return undefined;
  if (semantic.axis === undefined) return semantic;
  const size = sourceShape[semantic.axis];
  const outerSize = countElements(sourceShape.slice(0, semantic.axis));
  const axis = shape.findIndex((dim, index) => dim === size && countElements(shape.slice(0, index)) === outerSize);
  if (axis >= 0) return { ...semantic, axis };
  throw createArgumentError(
    `cannot reshape ${formatList(sourceShape)} to ${formatList(shape)} without losing the scales of axis ${semantic.axis}. Call \`dequantize()\` first.`,
  );
}

export function permuteView(view: View, requested: readonly number[]): View {
  checkStrided(view, "permute");
  const order = resolvePermutation(requested, view.shape.length);
  const { semantic, axes } = view;
  const permutedSemantic =
    semantic?.kind === "quantized" && semantic.axis !== undefined
      ? { ...semantic, axis: order.indexOf(semantic.axis) }
      : semantic;
  return deriveView(
    view,
    permuteLayout(view, order),
    axes && order.map((axis) => axes[axis] as Axis),
    permutedSemantic,
  );
}

export function sliceView(view: View, ranges: readonly SliceRange[]): View {
  checkStrided(view, "slice");
  const layout = sliceLayout(view, ranges);
  if (!isDense(view.dtype)) {
    const blockAxis = view.shape.findIndex((size, axis) => size > 1 && view.strides[axis] === view.elementBytes);
    if (blockAxis >= 0 && !selectsEntireAxis(view, ranges, blockAxis)) {
      throw createArgumentError(
        `cannot slice axis ${blockAxis}, because ${view.dtype} blocks extend along it. Call \`dequantize()\` first.`,
      );
    }
  }
  const axes = view.axes?.filter((_, axis) => typeof ranges[axis] !== "number");
  return deriveView(view, layout, axes, sliceSemantic(view, ranges));
}

/** Returns the indices that `range` selects from an axis of `size`, as the offset and stride of a layout. */
function sliceAxis(size: number, range: SliceRange): Layout {
  return sliceLayout({ elementBytes: 1, shape: [size], strides: [1], byteOffset: 0 }, [range]);
}

function selectsEntireAxis(view: View, ranges: readonly SliceRange[], axis: number): boolean {
  const size = view.shape[axis];
  if (size === undefined) return true;
  const { shape, strides } = sliceAxis(size, ranges[axis]);
  return shape[0] === size && strides[0] === 1;
}

function sliceSemantic(view: View, ranges: readonly SliceRange[]): Semantic | undefined {
  const { semantic, axes = [] } = view;
  const isDropped = (axis: number) => typeof ranges[axis] === "number";
  switch (semantic?.kind) {
    case "image":
      if (isDropped(axes.indexOf("H")) || isDropped(axes.indexOf("W"))) return undefined;
      return selectsEntireAxis(view, ranges, axes.indexOf("C")) ? semantic : { kind: "image" };
    case "audio":
      if (ranges.some((range) => Array.isArray(range) && Math.abs(range[2] ?? 1) !== 1)) return undefined;
      return selectsEntireAxis(view, ranges, 1) && !isDropped(0)
        ? semantic
        : { kind: "audio", sampleRate: semantic.sampleRate };
    case "text":
      return isDropped(0) ? undefined : semantic;
    case "quantized": {
      const { axis, scale, zeroPoint = 0 } = semantic;
      if (axis === undefined) return semantic;
      const { shape, strides, byteOffset: firstIndex } = sliceAxis(view.shape[axis] as number, ranges[axis]);
      const sliceParameters = (values: number | readonly number[]) => {
        if (typeof values === "number") return values;
        const selected = Array.from(
          { length: shape[0] ?? 1 },
          (_, i) => values[firstIndex + i * (strides[0] ?? 0)] as number,
        );
        return isDropped(axis) ? (selected[0] as number) : selected;
      };
      const newAxis = view.shape.filter((_, other) => other < axis && !isDropped(other)).length;
      return {
        kind: "quantized",
        scale: sliceParameters(scale),
        zeroPoint: sliceParameters(zeroPoint),
        ...(isDropped(axis) ? {} : { axis: newAxis }),
      };
    }
    default:
      return undefined;
  }
}
