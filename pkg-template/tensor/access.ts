// In-place reads, writes and locks, all of which operate on a tensor's packed bytes.

import { createArgumentError, TensorspanError } from "../core/error.js";
import { borrowPackedBytes, copyPackedBytes } from "./convert.js";
import type { PlaneRole } from "./description.js";
import { type DenseDType, getArrayClass, getArrayDType, type TypedArray } from "./dtype.js";
import { cloneBytes, type HostMemory, viewAsBytes } from "./host/bytes.js";
import { HostStorage } from "./host/storage.js";
import { countElements } from "./layout.js";
import { findPlane } from "./planes.js";
import {
  chain,
  fillStorage,
  type LockMode,
  type MaybePromise,
  runSerialized,
  withTemporaryStorage,
} from "./storage.js";
import { viewAsTypedArray } from "./values.js";
import { getViewByteLength, isPackedInPlace, rebaseOnPackedBytes, splitIntoParts, type View } from "./view.js";

/** Returns the bytes of `memory`, after checking that it has a compatible dtype and is not longer than `view`. */
function getCompatibleBytes(view: View, memory: HostMemory): Uint8Array {
  const bytes = viewAsBytes(memory, "the data");
  const arrayDType = getArrayDType(memory) ?? "uint8";
  const isRawBits = arrayDType === "uint8" || (arrayDType === "uint16" && view.dtype.endsWith("float16"));
  if (arrayDType !== view.dtype && !isRawBits) {
    throw new TensorspanError(
      "DtypeMismatch",
      `the array has dtype ${arrayDType}, but the tensor has dtype ${view.dtype}. Pass a Uint8Array for raw bytes.`,
    );
  }
  const length = getViewByteLength(view);
  if (bytes.length > length)
    throw createArgumentError(`the array has ${bytes.length} bytes, but the tensor has only ${length}`);
  return bytes;
}

export function readInto(view: View, into: HostMemory): MaybePromise<void> {
  const target = getCompatibleBytes(view, into);
  return chain(borrowPackedBytes(view, target.length), (bytes) => target.set(bytes));
}

export function writeFrom(view: View, source: HostMemory): MaybePromise<void> {
  const bytes = getCompatibleBytes(view, source);
  return isPackedInPlace(view) ? view.storage.upload(view.byteOffset, bytes) : writeStrided(view, bytes);
}

async function writeStrided(view: View, prefix: Uint8Array): Promise<void> {
  const { storage } = view;
  let bytes = prefix;
  if (prefix.length < getViewByteLength(view)) {
    bytes = await copyPackedBytes(view);
    bytes.set(prefix);
  }
  const source =
    storage instanceof HostStorage
      ? new HostStorage(bytes.buffer === storage.bytes.buffer ? cloneBytes(bytes) : bytes)
      : fillStorage(storage.allocate(bytes.length), (staging) => staging.upload(0, bytes));
  await withTemporaryStorage(source, (packed) =>
    runSerialized(splitIntoParts(view), (part) => packed.copy(part.packed, storage, part.stored)),
  );
}

export function clearView(view: View): MaybePromise<void> {
  const { storage } = view;
  if (isPackedInPlace(view)) return storage.zero(view.byteOffset, getViewByteLength(view));
  return withTemporaryStorage(storage.allocate(getViewByteLength(view)), (zeros) =>
    runSerialized(splitIntoParts(view), (part) => zeros.copy(part.packed, storage, part.stored)),
  );
}

/**
 * The elements of a locked tensor on the host, packed and row-major. For a contiguous host tensor it is the tensor's
 * own memory. For any other tensor it is a copy, which `unlock` writes back unless the mode is `read`.
 */
export class Mapping {
  /** The mode of the lock. */
  readonly mode: LockMode;
  readonly #view: View;
  #bytes: Uint8Array | undefined;

  private constructor(view: View, mode: LockMode, bytes: Uint8Array) {
    this.mode = mode;
    this.#view = view;
    this.#bytes = bytes;
  }

  /** @internal */
  static async lock(view: View, mode: LockMode): Promise<Mapping> {
    const { storage } = view;
    if (storage.lock)
      throw createArgumentError(
        `the tensor is already locked for ${storage.lock}. Await \`unlock()\` on its mapping first.`,
      );
    storage.lock = mode;
    storage.retain();
    try {
      return new Mapping(view, mode, await storage.run(mode, () => borrowPackedBytes(view)));
    } catch (error) {
      storage.lock = undefined;
      storage.release();
      throw error;
    }
  }

  /** The bytes of the elements. It throws after `unlock`. */
  get bytes(): Uint8Array {
    if (!this.#bytes) throw createArgumentError("the mapping was used after it was unlocked. Lock the tensor again.");
    return this.#bytes;
  }

  /** `bytes` as a typed array of the tensor's dtype. */
  get data(): TypedArray {
    const { dtype } = this.#view;
    if (!getArrayClass(dtype))
      throw createArgumentError(
        `JavaScript has no typed array for ${dtype}. Use \`mapping.bytes\`, or \`cast\` the tensor first.`,
      );
    return viewAsTypedArray(this.bytes, dtype as DenseDType);
  }

  /** Returns the part of `bytes` that holds one plane of an NV12 or I420 image. */
  plane(role: PlaneRole): Uint8Array {
    const { byteOffset, shape } = findPlane(rebaseOnPackedBytes(this.#view, this.#view.storage), role);
    return this.bytes.subarray(byteOffset, byteOffset + countElements(shape));
  }

  /** Releases the lock. Later operations on the tensor see the written data even if the result is not awaited. */
  async unlock(): Promise<void> {
    const view = this.#view;
    const bytes = this.bytes;
    const { storage } = view;
    this.#bytes = undefined;
    storage.lock = undefined;
    try {
      const isOwnMemory = storage.device === "cpu" && isPackedInPlace(view);
      if (this.mode !== "read" && !isOwnMemory) await storage.run("write", () => writeFrom(view, bytes));
    } finally {
      storage.release();
    }
  }

  /** Calls `unlock` unless it was already called, for `await using` declarations. */
  async [Symbol.asyncDispose](): Promise<void> {
    if (this.#bytes) await this.unlock();
  }
}
