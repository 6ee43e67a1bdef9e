import { createArgumentError, TensorspanError } from "../../core/error.js";

/** An `ArrayBuffer`, a `SharedArrayBuffer`, or a view of either. */
export type HostMemory = ArrayBufferView | ArrayBufferLike;

/** Allocates a zeroed array. If that fails, it throws `OutOfMemory` with `name` in the message. */
export function allocateBytes(byteLength: number, name = "a tensor"): Uint8Array<ArrayBuffer> {
  try {
    return new Uint8Array(byteLength);
  } catch (cause) {
    throw new TensorspanError("OutOfMemory", `${name}: cannot allocate ${byteLength} bytes`, { cause });
  }
}

/** Returns a copy of `bytes`. `slice` is not suitable, because on a Node `Buffer` it returns a view. */
export function cloneBytes(bytes: Uint8Array): Uint8Array<ArrayBuffer> {
  const copy = allocateBytes(bytes.length);
  copy.set(bytes);
  return copy;
}

export function isHostMemory(value: unknown): value is HostMemory {
  return ArrayBuffer.isView(value) || /^\[object (Shared)?ArrayBuffer]$/.test(Object.prototype.toString.call(value));
}

/** Views `memory` as bytes without a copy. `argumentName` appears in the error if it is not memory. */
export function viewAsBytes(memory: HostMemory, argumentName: string): Uint8Array {
  if (!isHostMemory(memory))
    throw createArgumentError(`${argumentName} must be a typed array or an ArrayBuffer, got ${typeof memory}`);
  if (memory.byteLength === 0) return new Uint8Array(0);
  return ArrayBuffer.isView(memory)
    ? new Uint8Array(memory.buffer, memory.byteOffset, memory.byteLength)
    : new Uint8Array(memory);
}

/** Whether a typed array with elements of `elementBytes` can start at the offset of `bytes`. */
export function isAligned(bytes: Uint8Array, elementBytes: number): boolean {
  return elementBytes < 2 || bytes.byteOffset % Math.min(elementBytes, 8) === 0;
}

/** Concatenates `chunks`. A single chunk is returned without a copy. */
export function concatenateBytes(chunks: readonly Uint8Array[], name: string): Uint8Array {
  if (chunks.length === 1) return chunks[0] as Uint8Array;
  const length = chunks.reduce((sum, chunk) => sum + chunk.length, 0);
  const result = allocateBytes(length, name);
  let offset = 0;
  for (const chunk of chunks) {
    result.set(chunk, offset);
    offset += chunk.length;
  }
  return result;
}
