import { createArgumentError, TensorspanError } from "../core/error.js";
import type { Device, Plane } from "./description.js";
import type { DenseDType } from "./dtype.js";
import type { Layout } from "./layout.js";

/** The kind of access that a lock or an operation has to the data. */
export type LockMode = "read" | "write" | "readWrite";

/** A value, or a promise if the value is not available synchronously. */
export type MaybePromise<T> = T | Promise<T>;

/** Calls `next` synchronously unless `value` is a promise. */
export function chain<T, R>(value: MaybePromise<T>, next: (value: T) => MaybePromise<R>): MaybePromise<R> {
  return value instanceof Promise ? value.then(next) : next(value);
}

/** Calls `step` on each item in order, and waits only for the calls that return a promise. */
export function runSerialized<T>(items: readonly T[], step: (item: T) => MaybePromise<void>): MaybePromise<void> {
  return items.reduce<MaybePromise<void>>((previous, item) => chain(previous, () => step(item)), undefined);
}

/** A cast of `count` packed elements that start at `byteOffset`. */
export interface CastRequest {
  sourceDType: DenseDType;
  targetDType: DenseDType;
  byteOffset: number;
  count: number;
  saturate: boolean;
}

/** Memory on one device, with the state that all its views share. Operations run in call order. */
export abstract class Storage {
  abstract readonly device: Device;
  abstract readonly byteLength: number;
  lock: LockMode | undefined;
  event: Promise<void> | undefined;
  #isEventPending = false;
  #ownerCount = 1;
  #pendingWriteCount = 0;
  #lastOperation: Promise<unknown> | undefined;
  #initializationError: TensorspanError | undefined;

  /** Allocates zeroed storage on the same device. */
  abstract allocate(byteLength: number): MaybePromise<Storage>;
  /** Returns a byte range on the host. It may alias the storage, so the caller must not modify it. */
  abstract download(byteOffset: number, byteLength: number): MaybePromise<Uint8Array>;
  abstract upload(byteOffset: number, bytes: Uint8Array): MaybePromise<void>;
  abstract zero(byteOffset: number, byteLength: number): MaybePromise<void>;
  /** Copies elements to `target` on the same device. Both layouts must have the same shape. */
  abstract copy(sourceLayout: Layout, target: Storage, targetLayout: Layout): MaybePromise<void>;
  /** Casts elements to the start of `target` on the same device. */
  abstract cast(request: CastRequest, target: Storage): MaybePromise<void>;
  /** Writes the packed RGB pixels of `planes` to the start of `target` on the same device. */
  abstract yuvToRgb(planes: readonly Plane[], coefficients: Int32Array, target: Storage): Promise<void>;
  /** Returns the reason why the memory is no longer accessible, or `undefined` if it is accessible. */
  protected abstract getLossError(): TensorspanError | undefined;
  protected abstract free(): void;

  retain(): void {
    this.#ownerCount++;
  }

  release(): void {
    if (--this.#ownerCount === 0) this.free();
  }

  /** Whether the memory can be read now, with no pending event or write. */
  get isReady(): boolean {
    return !this.#isEventPending && this.#pendingWriteCount === 0;
  }

  /** Whether no operation is running or queued. */
  get isIdle(): boolean {
    return !this.#isEventPending && this.#lastOperation === undefined;
  }

  setEvent(ready: PromiseLike<unknown> | undefined): void {
    this.#isEventPending = ready !== undefined;
    this.event = undefined;
    if (!ready) return;
    const event: Promise<void> = Promise.resolve(ready).then(
      () => {
        if (this.event === event) this.#isEventPending = false;
      },
      (cause: unknown) => {
        if (cause instanceof TensorspanError) throw cause;
        throw new TensorspanError("Unavailable", `the tensor's event failed: ${cause}`, { cause });
      },
    );
    // Reads report a rejection, and there may be none, so it must not count as unhandled.
    event.catch(() => {});
    this.event = event;
  }

  /** Makes operations wait for `initialization`, and fail if it rejects. */
  initializeAsync(initialization: Promise<void>): void {
    const settled = initialization.catch((error: TensorspanError) => {
      this.#initializationError = error;
    });
    this.#enqueue("write", () => settled);
  }

  /** Throws if the memory is no longer accessible or its initialization failed. */
  checkAlive(): void {
    const error = this.#initializationError ?? this.getLossError();
    if (error) throw error;
  }

  /** Throws if the current lock forbids an operation with `mode`. */
  checkLock(mode: LockMode): void {
    if (this.lock && (this.lock !== "read" || mode !== "read")) {
      throw createArgumentError(`the tensor is locked for ${this.lock}. Await \`unlock()\` on its mapping first.`);
    }
  }

  /**
   * Runs `action` after the earlier operations, and retains the storage until it completes. Reads wait for the event.
   * Writes do not, because the event may depend on them.
   */
  run<T>(mode: LockMode, action: () => MaybePromise<T>): MaybePromise<T> {
    this.retain();
    let result: MaybePromise<T> | undefined;
    try {
      const waitsForEvent = this.#isEventPending && mode !== "write";
      result = chain(waitsForEvent ? this.event : undefined, () => this.#enqueue(mode, action));
    } finally {
      if (result instanceof Promise) result = result.finally(() => this.release());
      else this.release();
    }
    return result;
  }

  #enqueue<T>(mode: LockMode, action: () => MaybePromise<T>): MaybePromise<T> {
    const result = chain(this.#lastOperation, () => {
      this.checkAlive();
      return action();
    });
    if (!(result instanceof Promise)) return result;
    const writeCount = mode === "read" ? 0 : 1;
    const finish = () => {
      this.#pendingWriteCount -= writeCount;
      if (this.#lastOperation === operation) this.#lastOperation = undefined;
    };
    const operation: Promise<void> = result.then(finish, finish);
    this.#pendingWriteCount += writeCount;
    this.#lastOperation = operation;
    return result;
  }
}

/** Calls `fill` on `newStorage` and returns the storage. It is released if `fill` fails. */
export async function fillStorage(
  newStorage: MaybePromise<Storage>,
  fill: (storage: Storage) => unknown,
): Promise<Storage> {
  const storage = newStorage instanceof Promise ? await newStorage : newStorage;
  try {
    await fill(storage);
    return storage;
  } catch (error) {
    storage.release();
    throw error;
  }
}

/** Calls `use` on `newStorage`, and then releases the storage. */
export async function withTemporaryStorage<T>(
  newStorage: MaybePromise<Storage>,
  use: (storage: Storage) => MaybePromise<T>,
): Promise<T> {
  const storage = newStorage instanceof Promise ? await newStorage : newStorage;
  try {
    return await use(storage);
  } finally {
    storage.release();
  }
}
