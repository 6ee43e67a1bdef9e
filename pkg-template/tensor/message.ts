// Converts host tensors to and from structured-clone data.
import { createArgumentError, TensorspanError } from "../core/error.js";
import type { Plane, TensorLabels, TensorType } from "./description.js";
import { getElementBytes, isDense } from "./dtype.js";
import { cloneBytes, isHostMemory, viewAsBytes } from "./host/bytes.js";
import { HostStorage } from "./host/storage.js";
import { validateView } from "./validate.js";
import { createView, getStoredRange, getTile, getViewByteLength, type View } from "./view.js";

/** A tensor as plain data, for `Tensor.fromMessage`. */
export interface TensorMessage extends TensorType, TensorLabels {
  /** The storage that contains the elements. */
  bytes: Uint8Array;
  /** The size of one element in bytes. It is fractional for elements that share a byte. */
  elementBytes: number;
  /** The stride of each axis in bytes. */
  strides: readonly number[];
  /** The offset of the first element in `bytes`. */
  byteOffset: number;
  /** The planes of an NV12 or I420 image. */
  planes?: readonly Plane[];
}

/** The arguments of `postMessage`. */
export interface TensorTransfer {
  /** The message to post. */
  message: TensorMessage;
  /** The buffers to transfer instead of copying. */
  transfer: ArrayBuffer[];
}

export function createMessage(view: View): TensorTransfer {
  const { storage, ...description } = view;
  if (!(storage instanceof HostStorage))
    throw createArgumentError('a GPU tensor cannot be posted. Call `await tensor.to("cpu")` first.');
  if (storage.lock)
    throw createArgumentError("a locked tensor cannot be posted. Await `unlock()` on its mapping first.");
  if (!storage.isIdle) {
    throw new TensorspanError("Unavailable", "the tensor has pending operations. Await them and its `event` first.");
  }
  // Eight sub-byte elements end on a byte boundary, so the elements stay aligned relative to `start`.
  const alignment = view.elementBytes < 1 && isDense(view.dtype) ? view.elementBytes * 8 : 1;
  const [rangeStart, rangeEnd] = getStoredRange(view);
  const start = Math.floor(rangeStart / alignment) * alignment;
  const coveredBytes = storage.bytes.subarray(start, Math.ceil(rangeEnd));
  const isShared = coveredBytes.buffer[Symbol.toStringTag] === "SharedArrayBuffer";
  // A transfer detaches the entire buffer, so the view must cover it. Padding after the last plane counts as covered.
  const padding = view.planes?.at(-1)?.strides[0] ?? 1;
  const spansBuffer = coveredBytes.byteOffset === 0 && coveredBytes.buffer.byteLength - coveredBytes.length < padding;
  const hasGaps = !view.planes && !getTile(view) && getViewByteLength(view) < coveredBytes.length;
  const canTransfer = !view.readOnly && spansBuffer && !hasGaps;
  const bytes = isShared || canTransfer ? coveredBytes : cloneBytes(coveredBytes);
  const planes = view.planes?.map((plane) => ({ ...plane, byteOffset: plane.byteOffset - start }));
  const message = { ...description, bytes, planes, byteOffset: view.byteOffset - start };
  return { message, transfer: isShared ? [] : [bytes.buffer as ArrayBuffer] };
}

export function createViewFromMessage(received: TensorMessage | TensorTransfer): View {
  const message: TensorMessage = Object(received).message ?? Object(received);
  const { dtype, shape, strides, planes } = message;
  const hasLayout = (part: Partial<Plane>) => Array.isArray(part?.shape) && Array.isArray(part.strides);
  if (
    !isHostMemory(message.bytes) ||
    !hasLayout(message) ||
    (planes && !(Array.isArray(planes) && planes.every(hasLayout)))
  ) {
    throw createArgumentError("Tensor.fromMessage expects the result of `tensor.toMessage()`");
  }
  const elementBytes = isDense(dtype) ? getElementBytes(dtype) : message.elementBytes;
  const layout = { elementBytes, shape: [...shape], strides: [...strides], byteOffset: message.byteOffset };
  const view = createView(
    HostStorage.fromAlignedBytes(viewAsBytes(message.bytes, "the message"), elementBytes),
    dtype,
    layout,
    message,
    planes,
  );
  validateView(view);
  return view;
}
