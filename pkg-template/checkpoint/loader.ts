// Loads rows into tensors. Rows requested in the same tick are read as one batch, so nearby ranges share a request.
import { TensorspanError } from "../core/error.js";
import type { Device } from "../tensor/description.js";
import { getElementBytes, isDense } from "../tensor/dtype.js";
import { countElements } from "../tensor/layout.js";
import { Tensor } from "../tensor/tensor.js";
import type { FileRange, TableRow } from "./table.js";

/** A tensor with one owner, and the host storage that other rows may share with it. */
export interface LoadedRow {
  tensor: Tensor;
  storage?: Uint8Array;
}

interface RowRequest {
  row: TableRow;
  resolve(loaded: LoadedRow): void;
  reject(reason: unknown): void;
}

/** Pending requests, by file and then by range. */
type Batch = Map<FileRange["file"], Map<FileRange, RowRequest[]>>;

/** Returns the storage of `range`, if it is already in memory. */
type FindStorage = (range: FileRange) => Uint8Array | undefined;

function wrapStorage(row: TableRow, storage: Uint8Array, readOnly: boolean): Tensor {
  const { dtype, shape, byteOffset } = row;
  if (!row.strides && (byteOffset ?? 0) + row.bytes > storage.length) {
    throw new TensorspanError(
      "CorruptFile",
      `tensor "${row.name}": expected ${row.bytes} bytes of data, got ${storage.length}`,
    );
  }
  const elementBytes = isDense(dtype) ? getElementBytes(dtype) : row.bytes / (countElements(shape) || 1);
  const strides = row.strides?.map((stride) => stride * elementBytes);
  return Tensor.wrap(storage, { dtype, shape, strides, byteOffset, readOnly });
}

function getOrInsert<K, V>(map: Map<K, V>, key: K, create: () => V): V {
  let value = map.get(key);
  if (value === undefined) {
    value = create();
    map.set(key, value);
  }
  return value;
}

export class RowLoader {
  readonly #device: Device;
  readonly #findStorage: FindStorage;
  readonly #batches = new Map<AbortSignal | undefined, Batch>();

  constructor(device: Device, findStorage: FindStorage) {
    this.#device = device;
    this.#findStorage = findStorage;
  }

  async loadRow(row: TableRow, signal: AbortSignal | undefined): Promise<LoadedRow> {
    const { data } = row;
    if (typeof data === "function") {
      const result = await data(signal);
      return this.#moveToDevice(result instanceof Tensor ? result : wrapStorage(row, result, true));
    }
    if (ArrayBuffer.isView(data)) return this.#moveToDevice(wrapStorage(row, data, true));
    const storage = this.#findStorage(data);
    if (storage) return this.#moveToDevice(wrapStorage(row, storage, true), storage);
    const batch = getOrInsert(this.#batches, signal, () => {
      queueMicrotask(() => this.#flushBatch(signal));
      return new Map();
    });
    const requestsByRange = getOrInsert(batch, data.file, () => new Map<FileRange, RowRequest[]>());
    return new Promise((resolve, reject) =>
      getOrInsert(requestsByRange, data, (): RowRequest[] => []).push({ row, resolve, reject }),
    );
  }

  async #moveToDevice(tensor: Tensor, storage?: Uint8Array): Promise<LoadedRow> {
    if (tensor.device === this.#device) return { tensor, storage };
    return { tensor: await tensor.to(this.#device).finally(() => tensor.dispose()) };
  }

  #flushBatch(signal: AbortSignal | undefined): void {
    for (const [file, requestsByRange] of this.#batches.get(signal) ?? []) {
      this.#readBatch(file, requestsByRange, signal).catch((reason: unknown) => {
        for (const requests of requestsByRange.values()) for (const { reject } of requests) reject(reason);
        requestsByRange.clear();
      });
    }
    this.#batches.delete(signal);
  }

  async #readBatch(
    file: FileRange["file"],
    requestsByRange: Map<FileRange, RowRequest[]>,
    signal: AbortSignal | undefined,
  ): Promise<void> {
    const reader = typeof file === "function" ? await file() : file;
    // Reading waits for each upload, so tensors for the GPU do not accumulate on the host.
    const resolveRequests = async (range: FileRange, bytes: Uint8Array) => {
      const decoded = range.decode ? await range.decode(bytes, !reader.isBorrowed) : bytes;
      const storage = this.#findStorage(range) ?? decoded;
      const readOnly = reader.isBorrowed && storage.buffer === bytes.buffer;
      for (const { row, resolve } of requestsByRange.get(range) ?? []) {
        resolve(await this.#moveToDevice(wrapStorage(row, storage, readOnly), storage));
      }
    };
    // A corrupt range fails only its own requests, since the others may belong to other calls.
    const deliver = async (range: FileRange, bytes: Uint8Array) => {
      await resolveRequests(range, bytes).catch((error: unknown) => {
        for (const { reject } of requestsByRange.get(range) ?? []) reject(error);
      });
      requestsByRange.delete(range);
    };
    await reader.readRanges([...requestsByRange.keys()], deliver, signal);
  }
}
