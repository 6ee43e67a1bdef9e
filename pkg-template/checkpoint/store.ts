// The tensor cache that a container shares with its subsets. It enforces the budget of the load policy.

import { checkByteCount } from "../core/arguments.js";
import { createArgumentError } from "../core/error.js";
import { rejectOnAbort } from "../source/abort.js";
import { checkDevice } from "../tensor/convert.js";
import type { Tensor } from "../tensor/tensor.js";
import { disposeAll } from "../tensor/tensor.js";
import { type LoadedRow, RowLoader } from "./loader.js";
import type { LoadPolicy, TableRow } from "./table.js";

/**
 * How a read uses the cache. `cache` and `prefetch` insert the tensors and return read-only handles. `bypass` inserts
 * nothing, and is for writers and for callers that keep the tensors themselves.
 */
export type CacheMode = "cache" | "prefetch" | "bypass";

interface PendingLoad {
  readonly result: Promise<LoadedRow>;
  readonly signal: AbortSignal | undefined;
  waiterCount: number;
}

/** Memory that one or more cached rows use. */
interface Allocation {
  readonly storage: Uint8Array | undefined;
  readonly bytes: number;
  rowCount: number;
}

interface CacheEntry {
  readonly tensor: Tensor;
  /** Absent for a tensor that was prefetched past a sticky budget, which is evicted after one use. */
  readonly allocation: Allocation | undefined;
}

export class TensorStore {
  readonly #budgetBytes: number;
  readonly #isSticky: boolean;
  readonly #readErrorMessage: string | undefined;
  readonly #loader: RowLoader;
  readonly #pendingLoads = new Map<TableRow, PendingLoad>();
  /** Ordered from the least to the most recently used. */
  readonly #resident = new Map<TableRow, CacheEntry>();
  /** The host storage that rows of the same range share. */
  readonly #sharedStorage = new Map<TableRow["data"], Allocation>();
  #usedBytes = 0;

  /** With `readErrorMessage`, the store has no data, and every read throws an error with that message. */
  constructor({ device = "cpu", budgetBytes, sticky = false }: LoadPolicy, readErrorMessage?: string) {
    checkDevice(device);
    checkByteCount("budgetBytes", budgetBytes);
    this.#budgetBytes = budgetBytes ?? (sticky ? 0 : Infinity);
    this.#isSticky = sticky;
    this.#readErrorMessage = readErrorMessage;
    this.#loader = new RowLoader(device, (range) => this.#sharedStorage.get(range)?.storage);
  }

  /** The number of cached bytes that count against the budget. */
  get residentBytes(): number {
    return this.#usedBytes;
  }

  isResident(row: TableRow): boolean {
    return this.#resident.has(row);
  }

  checkReadable(): void {
    if (this.#readErrorMessage) throw createArgumentError(this.#readErrorMessage);
  }

  /** Returns a new owning handle to each row's tensor. */
  async takeRows(rows: readonly TableRow[], mode: CacheMode, signal?: AbortSignal): Promise<Tensor[]> {
    this.checkReadable();
    signal?.throwIfAborted();
    const incomingBytes = rows.reduce((sum, row) => sum + (this.#resident.has(row) ? 0 : row.bytes), 0);
    const pendingTensors = rows.map((row) => this.#takeCached(row, mode) ?? this.#loadRow(row, mode, signal));
    // Evicting first keeps the cache within its budget while the new bytes arrive.
    if (mode !== "bypass" && !this.#isSticky && incomingBytes <= this.#budgetBytes)
      this.#evictDownTo(this.#budgetBytes - incomingBytes);
    try {
      return await rejectOnAbort(Promise.all(pendingTensors), signal);
    } catch (reason) {
      for (const tensor of pendingTensors)
        Promise.resolve(tensor).then(
          (owner) => owner.dispose(),
          () => {},
        );
      throw reason;
    }
  }

  /** Rows may exceed a sticky budget only if `isExplicit`, which means that the caller named them. */
  async prefetchRows(rows: readonly TableRow[], isExplicit: boolean, signal?: AbortSignal): Promise<void> {
    // Without `sticky`, a row past the budget would evict earlier rows, which are needed sooner.
    let freeBytes = !this.#isSticky ? this.#budgetBytes : isExplicit ? Infinity : this.#budgetBytes - this.#usedBytes;
    const fittingRows = rows.filter((row) => {
      if (!this.#isSticky || !this.#resident.has(row)) freeBytes -= row.bytes;
      return freeBytes >= 0;
    });
    disposeAll(await this.takeRows(fittingRows, "prefetch", signal));
  }

  evictRow(row: TableRow): void {
    const { tensor, allocation } = this.#resident.get(row) ?? {};
    tensor?.dispose();
    this.#resident.delete(row);
    if (!allocation || --allocation.rowCount > 0) return;
    this.#usedBytes -= allocation.bytes;
    if (this.#sharedStorage.get(row.data) === allocation) this.#sharedStorage.delete(row.data);
  }

  #evictDownTo(bytes: number): void {
    if (this.#usedBytes <= bytes) return;
    for (const row of this.#resident.keys()) {
      this.evictRow(row);
      if (this.#usedBytes <= bytes) return;
    }
  }

  #takeCached(row: TableRow, mode: CacheMode): Tensor | undefined {
    const resident = this.#resident.get(row);
    if (!resident) return undefined;
    let owner: Tensor;
    try {
      owner = resident.tensor.duplicateReadOnly();
    } catch {
      // The tensor's device was lost or its memory was transferred, so it is read again.
      this.evictRow(row);
      return undefined;
    }
    this.#resident.delete(row);
    this.#resident.set(row, resident);
    if (!resident.allocation && mode !== "prefetch") this.evictRow(row);
    return owner;
  }

  async #loadRow(row: TableRow, mode: CacheMode, signal: AbortSignal | undefined): Promise<Tensor> {
    let load = this.#pendingLoads.get(row);
    if (!load || load.signal?.aborted) {
      load = { result: this.#loader.loadRow(row, signal), signal, waiterCount: 0 };
      this.#pendingLoads.set(row, load);
    }
    load.waiterCount++;
    let loaded: LoadedRow | undefined;
    try {
      loaded = await load.result;
      if (mode === "bypass") return loaded.tensor.duplicate();
      this.#insertRow(row, loaded, mode);
      return loaded.tensor.duplicateReadOnly();
    } catch (reason) {
      // The abort of the caller that started this load must not fail the others.
      if (load.signal?.aborted && load.signal !== signal) return this.#loadRow(row, mode, signal);
      throw reason;
    } finally {
      if (this.#pendingLoads.get(row) === load) this.#pendingLoads.delete(row);
      if (--load.waiterCount === 0) loaded?.tensor.dispose();
    }
  }

  #insertRow(row: TableRow, { tensor, storage }: LoadedRow, mode: CacheMode): void {
    if (this.#resident.has(row)) {
      this.#takeCached(row, mode)?.dispose();
      return;
    }
    const shared = this.#sharedStorage.get(row.data);
    const allocation =
      storage && shared?.storage === storage ? shared : { storage, bytes: tensor.storageBytes, rowCount: 0 };
    const addedBytes = allocation.rowCount === 0 ? allocation.bytes : 0;
    if (addedBytes + (this.#isSticky ? this.#usedBytes : 0) > this.#budgetBytes) {
      if (this.#isSticky && mode === "prefetch")
        this.#resident.set(row, { tensor: tensor.duplicate(), allocation: undefined });
      return;
    }
    this.#evictDownTo(this.#budgetBytes - addedBytes);
    if (storage && !this.#sharedStorage.has(row.data)) this.#sharedStorage.set(row.data, allocation);
    allocation.rowCount++;
    this.#usedBytes += addedBytes;
    this.#resident.set(row, { tensor: tensor.duplicate(), allocation });
  }
}
