// The state of a `Tensor`, and the location of its elements in strided, planar, tiled or block-quantized storage.
//
// The packed bytes of a view are its elements without gaps: in row-major order, or in storage order for blocks, or one
// plane after another. Its payload is its elements in storage order, with tiles including their padding.
import type { Axis, Plane, Route, Semantic, TensorLabels } from "./description.js";
import { type DType, isDense } from "./dtype.js";
import {
  computeRowMajorStrides,
  countElements,
  createPackedLayoutLike,
  createRowMajorLayout,
  getByteRange,
  getPackedByteLength,
  getStorageOrder,
  isPermutedRowMajor,
  isRowMajor,
  type Layout,
  permuteLayout,
} from "./layout.js";
import type { Storage } from "./storage.js";

/** The typed and labeled elements of a storage. For a planar image, the layout is that of the first plane. */
export interface View extends Layout {
  readonly storage: Storage;
  readonly dtype: DType;
  readonly axes: readonly Axis[] | undefined;
  readonly semantic: Semantic | undefined;
  readonly route: Route | undefined;
  readonly readOnly: boolean;
  readonly planes: readonly Plane[] | undefined;
}

/** A subset of a view's elements, with its layout in the storage and in the packed bytes. */
export interface ViewPart {
  stored: Layout;
  packed: Layout;
}

const IMAGE_AXES: Record<number, readonly Axis[]> = { 2: ["H", "W"], 3: ["H", "W", "C"], 4: ["N", "H", "W", "C"] };

export function createView(
  storage: Storage,
  dtype: DType,
  layout: Layout,
  labels: TensorLabels,
  planes?: readonly Plane[],
): View {
  const { elementBytes, shape, strides, byteOffset } = layout;
  const { semantic, route, readOnly = false } = labels;
  const axes = labels.axes ?? (semantic?.kind === "image" ? IMAGE_AXES[shape.length] : undefined);
  return { storage, dtype, elementBytes, shape, strides, byteOffset, axes, semantic, route, readOnly, planes };
}

export function getTile({ semantic }: TensorLabels): readonly number[] | undefined {
  return semantic?.kind === "tiled" ? semantic.tile : undefined;
}

export function getPlaneLayout({ shape, strides, byteOffset }: Plane): Layout {
  return { elementBytes: 1, shape, strides, byteOffset };
}

/** Returns the layouts that `planes` have when they are concatenated without padding. */
function packPlanes(planes: readonly Plane[]): Plane[] {
  let end = 0;
  return planes.map(({ role, shape }) => {
    const byteOffset = end;
    end += countElements(shape);
    return { role, shape, strides: computeRowMajorStrides(shape, 1), byteOffset };
  });
}

export function getViewByteLength(view: View): number {
  return view.planes?.reduce((sum, plane) => sum + countElements(plane.shape), 0) ?? getPackedByteLength(view);
}

export function splitIntoParts(view: View): ViewPart[] {
  const { planes, shape, elementBytes } = view;
  if (planes) {
    return packPlanes(planes).map((packed, i) => ({
      stored: getPlaneLayout(planes[i] as Plane),
      packed: getPlaneLayout(packed),
    }));
  }
  const tile = getTile(view);
  if (tile) return splitTiledView(view, tile);
  return [
    {
      stored: view,
      packed: isDense(view.dtype)
        ? createRowMajorLayout(shape, elementBytes)
        : createPackedLayoutLike(view, elementBytes),
    },
  ];
}

/** Returns the shape of the tile grid followed by `tile`. Tiled storage is row-major in this shape. */
export function getTiledShape(shape: readonly number[], tile: readonly number[]): number[] {
  return [...shape.map((size, axis) => Math.ceil(size / (tile[axis] as number))), ...tile];
}

/**
 * Splits each axis into a tile index and an index within the tile. Full tiles and a partial last tile are separate
 * parts.
 */
function splitTiledView({ shape, elementBytes, byteOffset }: View, tile: readonly number[]): ViewPart[] {
  if (shape.includes(0)) return [];
  const storedStrides = computeRowMajorStrides(getTiledShape(shape, tile), elementBytes);
  const packedStrides = computeRowMajorStrides(shape, elementBytes);
  let parts: ViewPart[] = [
    { stored: createRowMajorLayout([], elementBytes, byteOffset), packed: createRowMajorLayout([], elementBytes) },
  ];
  shape.forEach((size, axis) => {
    const tileSize = tile[axis] as number;
    const stride = packedStrides[axis] as number;
    const fullTileCount = Math.floor(size / tileSize);
    const tileRanges = [
      { firstTile: 0, sizes: [fullTileCount, tileSize] },
      { firstTile: fullTileCount, sizes: [1, size % tileSize] },
    ].filter(({ sizes }) => !sizes.includes(0));
    parts = parts.flatMap(({ stored, packed }) =>
      tileRanges.map(({ firstTile, sizes }) => {
        const appendAxes = (layout: Layout, tileStride: number, elementStride: number) => ({
          elementBytes,
          shape: [...layout.shape, ...sizes],
          strides: [...layout.strides, tileStride, elementStride],
          byteOffset: layout.byteOffset + firstTile * tileStride,
        });
        return {
          stored: appendAxes(stored, storedStrides[axis] as number, storedStrides[shape.length + axis] as number),
          packed: appendAxes(packed, tileSize * stride, stride),
        };
      }),
    );
  });
  return parts;
}

/** Whether the elements are in row-major order with no gaps, and any planes follow one another. */
export function isContiguous(view: View): boolean {
  if (!view.planes) return !getTile(view) && isRowMajor(view);
  return splitIntoParts(view).every(
    ({ stored, packed }) => isRowMajor(stored) && stored.byteOffset === view.byteOffset + packed.byteOffset,
  );
}

/** Whether the storage has the packed bytes at `byteOffset`, and shares none of them with elements outside `view`. */
export function isPackedInPlace(view: View): boolean {
  if (!isDense(view.dtype)) return isPermutedRowMajor(view);
  if (view.elementBytes >= 1) return isContiguous(view);
  const end = view.byteOffset + countElements(view.shape) * view.elementBytes;
  const ownsLastByte = Number.isInteger(end) || view.storage.byteLength - end < view.elementBytes;
  return isContiguous(view) && Number.isInteger(view.byteOffset) && ownsLastByte;
}

/** Returns the byte range of the storage that `view` covers. */
export function getStoredRange(view: View): [start: number, end: number] {
  const ranges = view.planes?.map((plane) => getByteRange(getPlaneLayout(plane))) ?? [
    getByteRange(getPayloadView(view)),
  ];
  return [Math.min(...ranges.map(([start]) => start)), Math.max(...ranges.map(([, end]) => end))];
}

/** Returns the view whose packed bytes are the payload of `view`. */
export function getPayloadView(view: View): View {
  const tile = getTile(view);
  if (!tile && (view.planes || isRowMajor(view))) return view;
  const layout = tile
    ? createRowMajorLayout(getTiledShape(view.shape, tile), view.elementBytes, view.byteOffset)
    : permuteLayout(view, getStorageOrder(view));
  return createView(view.storage, view.dtype, layout, {});
}

/** Returns a writable view like `view` over `storage`, which holds the payload of `view`. */
export function rebaseOnPayload(
  view: View,
  storage: Storage,
  dtype = view.dtype,
  elementBytes = view.elementBytes,
): View {
  const layout = view.planes ? createRowMajorLayout(view.shape, 1) : createPackedLayoutLike(view, elementBytes);
  const isBytes = view.semantic?.kind === "text" || view.semantic?.kind === "encoded";
  const semantic = isBytes && dtype !== view.dtype ? undefined : view.semantic;
  const labels = { axes: view.axes, route: view.route, semantic };
  return createView(storage, dtype, layout, labels, view.planes && packPlanes(view.planes));
}

/** Returns a writable view like `view` over `storage`, which holds the packed bytes of `view`. */
export function rebaseOnPackedBytes(view: View, storage: Storage): View {
  if (!isDense(view.dtype) || view.planes) return rebaseOnPayload(view, storage);
  const labels = { axes: view.axes, route: view.route, semantic: getTile(view) ? undefined : view.semantic };
  return createView(storage, view.dtype, createRowMajorLayout(view.shape, view.elementBytes), labels);
}

/** Returns the size of the axis that has `tag`. */
export function getAxisSize(view: View, tag: Axis): number | undefined {
  return view.shape[view.axes?.indexOf(tag) ?? -1];
}
