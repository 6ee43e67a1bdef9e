// Creates views over the caller's memory, over plain values and over new storage.

import { checkOptions } from "../core/arguments.js";
import { createArgumentError, TensorspanError } from "../core/error.js";
import { checkDevice } from "./convert.js";
import type { Device, TensorLabels, TensorOptions, TensorRequirements, TensorType } from "./description.js";
import { type DenseDType, type DType, getArrayDType, getElementBytes, isQuantized } from "./dtype.js";
import { gpuDevice } from "./gpu/device.js";
import { GpuStorage } from "./gpu/storage.js";
import { allocateBytes, type HostMemory, isHostMemory, viewAsBytes } from "./host/bytes.js";
import { HostStorage } from "./host/storage.js";
import {
  checkShape,
  computeRowMajorStrides,
  countElements,
  createRowMajorLayout,
  formatList,
  getPackedByteLength,
  type Layout,
} from "./layout.js";
import { chain, type MaybePromise, type Storage } from "./storage.js";
import { checkTile, validateView } from "./validate.js";
import { flattenValues, inferDType, type Nested, storeValues } from "./values.js";
import { createView, getTile, getTiledShape, type View } from "./view.js";

/** The options of `Tensor.zeros`. */
export interface ZerosOptions extends TensorLabels {
  /** `float32` by default. */
  dtype?: DenseDType;
  /** `"cpu"` by default. */
  device?: Device;
}

/** Returns the layout that `options` describe. The element size of a block format is derived from `byteLength`. */
function createLayout(dtype: DType, shape: readonly number[], byteLength: number, options: TensorOptions): Layout {
  const byteOffset = options.byteOffset ?? 0;
  const count = countElements(shape);
  const elementBytes = isQuantized(dtype) ? count && (byteLength - byteOffset) / count : getElementBytes(dtype);
  const strides = options.strides ? Array.from(options.strides) : computeRowMajorStrides(shape, elementBytes);
  return { elementBytes, shape: [...shape], strides, byteOffset };
}

/** Whether `options` imply a row-major layout at offset 0, so that the data must match the shape exactly. */
function hasDefaultLayout(options: TensorOptions): boolean {
  return options.strides === undefined && options.byteOffset === undefined && options.semantic?.kind !== "tiled";
}

/** Validates `view`, unless `options` contain nothing that could make it invalid. */
function validateIfNeeded(view: View, options: TensorOptions): View {
  if (!hasDefaultLayout(options) || options.axes || options.semantic || isQuantized(view.dtype)) validateView(view);
  return view;
}

export function createViewFromBytes(
  bytes: Uint8Array,
  dtype: DType,
  shape: readonly number[],
  options: TensorOptions,
): View {
  const layout = createLayout(dtype, shape, bytes.length, options);
  return createView(HostStorage.fromAlignedBytes(bytes, layout.elementBytes), dtype, layout, options);
}

export function createViewFromData(
  data: HostMemory | Nested,
  shape: readonly number[] | undefined,
  options: TensorOptions,
): View {
  checkOptions(options);
  if (shape !== undefined) checkShape(shape);
  if (((options as ZerosOptions).device ?? "cpu") !== "cpu")
    throw createArgumentError(
      '`Tensor.from` creates only host tensors. Omit `device` and call `to("webgpu")` on the result.',
    );
  return validateIfNeeded(
    isHostMemory(data) ? createViewFromMemory(data, shape, options) : createViewFromValues(data, shape, options),
    options,
  );
}

function createViewFromMemory(
  data: HostMemory,
  providedShape: readonly number[] | undefined,
  options: TensorOptions,
): View {
  const arrayDType = getArrayDType(data) ?? "uint8";
  const dtype = options.dtype ?? arrayDType;
  if (arrayDType !== dtype && arrayDType !== "uint8") {
    throw new TensorspanError(
      "DtypeMismatch",
      `the array has dtype ${arrayDType}, expected ${dtype}. Omit \`dtype\` and cast the tensor, or pass the raw bytes as a Uint8Array.`,
    );
  }
  const bytes = viewAsBytes(data, "the data");
  const shape = providedShape ?? [Math.floor((bytes.length - (options.byteOffset ?? 0)) / getElementBytes(dtype))];
  const view = createViewFromBytes(bytes, dtype, shape, options);
  if (hasDefaultLayout(options) && getPackedByteLength(view) !== bytes.length) {
    throw new TensorspanError(
      "ShapeMismatch",
      `${dtype} ${formatList(shape)} needs ${getPackedByteLength(view)} bytes, but the data has ${bytes.length}`,
    );
  }
  return view;
}

function createViewFromValues(
  data: Nested,
  providedShape: readonly number[] | undefined,
  options: TensorOptions,
): View {
  const { values, shape: nestedShape } = flattenValues(data);
  const shape = providedShape ?? nestedShape;
  if (hasDefaultLayout(options) && countElements(shape) !== values.length) {
    throw new TensorspanError(
      "ShapeMismatch",
      `shape ${formatList(shape)} has ${countElements(shape)} elements, but the data has ${values.length}`,
    );
  }
  const dtype = (options.dtype ?? inferDType(values)) as DenseDType;
  const storage = storeValues(values, dtype);
  return createView(storage, dtype, createLayout(dtype, shape, storage.byteLength, options), options);
}

export function createViewFromGpuBuffer(buffer: GPUBuffer, shape: readonly number[], options: TensorOptions): View {
  checkOptions(options);
  checkShape(shape);
  const storage = GpuStorage.wrap(buffer);
  const dtype = options.dtype ?? "float32";
  const view = createView(storage, dtype, createLayout(dtype, shape, storage.byteLength, options), options);
  validateView(view);
  return view;
}

export function createZeroView(shape: readonly number[], options: ZerosOptions): MaybePromise<View> {
  checkOptions(options);
  const { dtype = "float32", device = "cpu" } = options;
  checkShape(shape);
  checkDevice(device);
  const layout = createRowMajorLayout([...shape], getElementBytes(dtype));
  const tile = getTile(options);
  if (tile) checkTile(shape, tile);
  const byteLength = getPackedByteLength({ ...layout, shape: tile ? getTiledShape(shape, tile) : shape });
  const allocated: MaybePromise<Storage> =
    device === "cpu"
      ? new HostStorage(allocateBytes(byteLength))
      : gpuDevice().then((gpu) => GpuStorage.allocate(gpu, byteLength));
  return chain(allocated, (storage) => {
    try {
      return validateIfNeeded(createView(storage, dtype, layout, options), options);
    } catch (error) {
      storage.release();
      throw error;
    }
  });
}

/** Returns the dtype and shape of `requirements`, with the dynamic dimensions taken from `sizes`. */
export function resolveRequiredType(
  { dtype, shape }: TensorRequirements,
  sizes: Record<string, number> | readonly number[],
): TensorType {
  if (!dtype || !Array.isArray(shape))
    throw createArgumentError(
      "`requirements` must have a dtype and a shape, like the result of `graph.requirements(name)`",
    );
  if (Array.isArray(sizes) && sizes.length !== shape.length) {
    throw new TensorspanError(
      "ShapeMismatch",
      `\`sizes\` is ${formatList(sizes)}, expected the rank of ${formatList(shape)}`,
    );
  }
  const resolveDim = (required: number | string | null | undefined, axis: number) => {
    const provided: number | undefined = Array.isArray(sizes)
      ? sizes[axis]
      : (sizes as Record<string, number>)[String(required)];
    if (typeof required !== "number") {
      if (typeof provided === "number") return provided;
      throw createArgumentError(`axis ${axis} of ${formatList(shape)} is dynamic. Provide its size in \`sizes\`.`);
    }
    if (Array.isArray(sizes) && provided !== required)
      throw new TensorspanError("ShapeMismatch", `axis ${axis} of \`sizes\` must be ${required}, got ${provided}`);
    return required;
  };
  return { dtype, shape: shape.map(resolveDim) };
}
