// Device-independent copies and conversions of views.
import { createArgumentError, TensorspanError } from "../core/error.js";
import type { Device } from "./description.js";
import {
  type DenseDType,
  getArrayClass,
  getElementBytes,
  getReadableDType,
  isDense,
  type TypedArray,
} from "./dtype.js";
import { withErrorScopes } from "./gpu/commands.js";
import { gpuDevice } from "./gpu/device.js";
import { GpuStorage } from "./gpu/storage.js";
import { allocateBytes, type HostMemory, isAligned, viewAsBytes } from "./host/bytes.js";
import { HostStorage } from "./host/storage.js";
import { countElements, getPackedByteLength } from "./layout.js";
import { chain, fillStorage, type MaybePromise, runSerialized, type Storage, withTemporaryStorage } from "./storage.js";
import { viewAsTypedArray } from "./values.js";
import {
  getPayloadView,
  getViewByteLength,
  isPackedInPlace,
  rebaseOnPackedBytes,
  rebaseOnPayload,
  splitIntoParts,
  type View,
} from "./view.js";

/** The destination of a conversion on the host. */
export interface ResultOptions {
  /** Memory for the result, which is faster than a new allocation. The result wraps its first bytes. */
  into?: HostMemory;
}

/** The options of `cast`. */
export interface CastOptions extends ResultOptions {
  /** Clamps a value that is too large for a float8 dtype to its maximum, instead of producing infinity or NaN. */
  saturate?: boolean;
}

function takePrefix(into: HostMemory, length: number): Uint8Array {
  const bytes = viewAsBytes(into, "the buffer").subarray(0, length);
  if (bytes.length < length)
    throw createArgumentError(`the tensor needs ${length} bytes, but \`into\` has ${bytes.length}`);
  return bytes;
}

/** Returns storage for a result computed from `view`: `into` if it is provided, or else a new allocation. */
export function getResultStorage(
  view: View,
  length: number,
  elementBytes: number,
  into: HostMemory | undefined,
): MaybePromise<Storage> {
  const { storage } = view;
  if (into === undefined) return storage.allocate(length);
  if (!(storage instanceof HostStorage))
    throw createArgumentError("`into` is supported only for host tensors, got a GPU tensor");
  const source = storage.bytes;
  const bytes = takePrefix(into, length);
  const overlaps =
    bytes.byteOffset < source.byteOffset + source.length && source.byteOffset < bytes.byteOffset + length;
  if (bytes.buffer === source.buffer && overlaps)
    throw createArgumentError("`into` must not overlap the memory of the source tensor");
  if (!isAligned(bytes, elementBytes))
    throw createArgumentError(
      `\`into\` must be aligned to the element size ${elementBytes}, got byte offset ${bytes.byteOffset}`,
    );
  return new HostStorage(bytes);
}

export function checkDevice(device: Device): void {
  if (device !== "cpu" && device !== "webgpu")
    throw createArgumentError(`device must be "cpu" or "webgpu", got ${String(device)}`);
}

function copyPackedTo(view: View, target: Storage): MaybePromise<void> {
  return runSerialized(splitIntoParts(view), ({ stored, packed }) => view.storage.copy(stored, target, packed));
}

/** Returns storage on the same device that holds the packed bytes of `view`. */
export function packView(view: View, into?: HostMemory): Promise<Storage> {
  return fillStorage(getResultStorage(view, getViewByteLength(view), view.elementBytes, into), (target) =>
    copyPackedTo(view, target),
  );
}

/** Calls `use` with storage that has the packed bytes of `view` at `byteOffset`, making a temporary copy if needed. */
function withPackedStorage<T>(
  view: View,
  use: (storage: Storage, byteOffset: number) => MaybePromise<T>,
): MaybePromise<T> {
  return isPackedInPlace(view)
    ? use(view.storage, view.byteOffset)
    : withTemporaryStorage(packView(view), (packed) => use(packed, 0));
}

/** Like `withPackedStorage` for a GPU view, but with the offset and usage that `copyBufferToBuffer` requires. */
export function withGpuWords<T>(
  view: View,
  use: (buffer: GPUBuffer, byteOffset: number, gpu: GPUDevice) => T,
): MaybePromise<T> {
  const { storage, byteOffset } = view;
  if (!(storage instanceof GpuStorage))
    throw createArgumentError('expected a GPU tensor, got a host tensor. Call `await tensor.to("webgpu")` first.');
  const callUse = ({ buffer, gpu }: GpuStorage, offset: number) => withErrorScopes(gpu, () => use(buffer, offset, gpu));
  if (isPackedInPlace(view) && byteOffset % 4 === 0 && storage.buffer.usage & GPUBufferUsage.COPY_SRC)
    return callUse(storage, byteOffset);
  return withTemporaryStorage(packView(view), (packed) => callUse(packed as GpuStorage, 0));
}

/** Returns the first `length` packed bytes on the host. They may alias the storage. */
export function borrowPackedBytes(view: View, length = getViewByteLength(view)): MaybePromise<Uint8Array> {
  return withPackedStorage(view, (storage, byteOffset) => storage.download(byteOffset, length));
}

/** Copies the packed bytes to the start of `into`, or to new memory. */
export function copyPackedBytes(view: View, into?: HostMemory): MaybePromise<Uint8Array> {
  const { storage } = view;
  const length = getViewByteLength(view);
  const isHost = storage instanceof HostStorage;
  if (into === undefined && !isHost) return borrowPackedBytes(view);
  const target = into === undefined ? allocateBytes(length) : takePrefix(into, length);
  if (isHost && !isPackedInPlace(view) && target.buffer !== storage.bytes.buffer) {
    // With a sub-byte dtype, the last byte may have bits that no element overwrites.
    target.fill(0, -1);
    return chain(copyPackedTo(view, new HostStorage(target)), () => target);
  }
  return chain(borrowPackedBytes(view), (bytes) => {
    target.set(bytes);
    return target;
  });
}

export async function cloneView(view: View, into?: HostMemory): Promise<View> {
  return rebaseOnPackedBytes(view, await packView(view, into));
}

/** Copies the payload to `device`, which may be the device of `view`. */
export async function moveView(view: View, device: Device): Promise<View> {
  const payload = getPayloadView(view);
  if (device === view.storage.device) return rebaseOnPayload(view, await packView(payload));
  const bytes = await borrowPackedBytes(payload);
  return rebaseOnPayload(
    view,
    device === "cpu" ? new HostStorage(bytes) : await GpuStorage.fromBytes(await gpuDevice(), bytes),
  );
}

/** Casts the elements, keeping their storage order. */
export async function castView(
  view: View,
  targetDType: DenseDType,
  { saturate = false, into }: CastOptions,
): Promise<View> {
  const sourceDType = view.dtype;
  if (!isDense(sourceDType))
    throw createArgumentError(`cannot cast a tensor of ${sourceDType} blocks. Call \`dequantize()\` first.`);
  if (view.planes)
    throw createArgumentError("cannot cast a planar image. Select a `plane(role)` or call `toRgb()` first.");
  const payload = getPayloadView(view);
  const elementBytes = getElementBytes(targetDType);
  const count = countElements(payload.shape);
  const storage = await withPackedStorage(payload, (source, byteOffset) =>
    fillStorage(
      getResultStorage(view, getPackedByteLength({ shape: payload.shape, elementBytes }), elementBytes, into),
      (target) => source.cast({ sourceDType, targetDType, byteOffset, count, saturate: Boolean(saturate) }, target),
    ),
  );
  return rebaseOnPayload(view, storage, targetDType, elementBytes);
}

/**
 * Returns a row-major copy of the values, widened if their dtype has no typed array. A complex value is two numbers.
 */
export async function readArray(view: View): Promise<TypedArray> {
  const { dtype } = view;
  if (!isDense(dtype))
    throw createArgumentError(`cannot read the values of a tensor of ${dtype} blocks. Call \`dequantize()\` first.`);
  const arrayDType = getReadableDType(dtype);
  const bytes = await copyPackedBytes(view);
  if (arrayDType === dtype || dtype.startsWith("complex")) return viewAsTypedArray(bytes, arrayDType);
  const widened = await castView(rebaseOnPackedBytes(view, new HostStorage(bytes)), arrayDType, {});
  return viewAsTypedArray(await borrowPackedBytes(widened), arrayDType);
}

/** Creates the error that explains why `tensor.data` is unavailable for `view`. */
export function createDataAccessError(view: View): TensorspanError {
  const createError = (problem: string, call: string) => createArgumentError(`${problem}. Call \`${call}\` first.`);
  if (!isDense(view.dtype)) return createError(`${view.dtype} is a block format`, "await tensor.dequantize()");
  if (view.planes)
    return createArgumentError(
      "the tensor is a planar image. Select a `plane(role)` or call `await tensor.toRgb()` first.",
    );
  if (view.storage.device !== "cpu") return createError("the tensor is on the GPU", 'await tensor.to("cpu")');
  if (!getArrayClass(view.dtype)) {
    return createError(
      `JavaScript has no typed array for ${view.dtype}`,
      `await tensor.cast("${getReadableDType(view.dtype)}")`,
    );
  }
  if (!isPackedInPlace(view)) return createError("the tensor is not contiguous", "await tensor.contiguous()");
  return new TensorspanError(
    "Unavailable",
    "the data is not ready. Await `tensor.event` and any pending write, or use `toArray()`.",
  );
}
