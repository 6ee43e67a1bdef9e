// Drives the operations of one model of the Rust runtime, on the CPU or on WebGPU.
import { TensorspanError } from "../core/error.js";
import type { Device } from "../tensor/description.js";
import { withErrorScopes } from "../tensor/gpu/commands.js";
import { getDeviceLossError } from "../tensor/gpu/device.js";
import type { Tensor } from "../tensor/tensor.js";
import type { BackendHandle } from "../wasm/runtime.js";
import { type Context, getGpuContext } from "./gpu-context.js";
import type { RuntimeHost } from "./host.js";
import type { Runtime } from "./module.js";

/** The methods that the handle of every kind of model has. */
export interface OperationHandle {
  setInteractive(isInteractive: boolean): void;
  poll(): unknown;
  endOperation(hasDeviceFailed: boolean): void;
  free(): void;
}

/** Where a model runs. */
export interface Placement {
  readonly device: Device;
  readonly threadCount: number;
}

/** A model's handle, in one wasm instance and on one GPU device. It runs one operation at a time. */
export class OperationRunner<Handle extends OperationHandle> {
  readonly runtime: Runtime;
  readonly handle: Handle;
  readonly #placement: Placement;
  readonly #host: RuntimeHost;
  #gpuContext: Context | undefined;
  #isDisposed = false;

  constructor(host: RuntimeHost, placement: Placement, createHandle: (glue: Runtime["glue"]) => Handle) {
    this.runtime = host.runtime;
    this.#placement = placement;
    this.#host = host;
    this.handle = this.runtime.call(createHandle);
  }

  /** Whether its wasm instance or its GPU device is gone, or it was disposed. */
  get isLost(): boolean {
    const gpu = this.#placement.device === "webgpu" ? this.#gpuContext?.gpu : undefined;
    return this.#isDisposed || this.runtime.crashed || (gpu !== undefined && getDeviceLossError(gpu) !== undefined);
  }

  /** Calls into wasm, with the model's name in any error. */
  call<T>(action: (glue: Runtime["glue"]) => T): T {
    return this.runtime.call(action, this.#host.files.name);
  }

  /** Creates a backend for the next operation. */
  async createBackend(device: Device): Promise<BackendHandle> {
    if (device === "cpu") {
      this.runtime.glue.pool.grow(this.#placement.threadCount);
      return this.call((glue) => glue.createCpuBackend(this.#placement.threadCount));
    }
    const gpuContext = await getGpuContext(this.runtime);
    this.#gpuContext = gpuContext;
    return this.call(() => gpuContext.handle.createBackend());
  }

  /** Runs the operation that `start` starts, and waits wherever Rust suspends it. */
  async runOperation(start: () => void, signal?: AbortSignal): Promise<{ result: unknown; outputs: Tensor[] }> {
    const host = this.#host;
    const outputs: Tensor[] = [];
    Object.assign(host, { gpu: this.#gpuContext?.gpu, signal, outputs });
    let hasDeviceFailed = false;
    try {
      this.call(() => {
        start();
        this.handle.setInteractive(signal !== undefined || typeof document !== "undefined");
      });
      for (;;) {
        signal?.throwIfAborted();
        const result = this.#poll();
        if (result !== undefined) return { result, outputs };
        const wait = host.pendingWait;
        host.pendingWait = undefined;
        // With no wait, the poll threw inside an error scope.
        await (wait ? wait() : host.deviceChecks.at(-1));
      }
    } catch (error) {
      hasDeviceFailed = host.gpu !== undefined && !signal?.aborted && !this.isLost;
      if (hasDeviceFailed) this.call(() => this.#gpuContext?.handle.clearPipelineCache());
      throw error;
    } finally {
      const deferredWork = host.endOperation();
      if (deferredWork) await deferredWork;
      if (!this.runtime.crashed) this.call(() => this.handle.endOperation(hasDeviceFailed));
      if (this.#placement.device === "cpu") this.#gpuContext = undefined;
    }
  }

  dispose(): void {
    if (!this.#isDisposed) this.runtime.free(this.handle);
    this.#isDisposed = true;
  }

  /** Returns the operation's result, or `undefined` if it must wait. WebGPU reports errors later, to `deviceChecks`. */
  #poll(): unknown {
    const { gpu, deviceChecks, files } = this.#host;
    if (!gpu) return this.call(() => this.handle.poll());
    let result: unknown;
    const createError = (cause: string) =>
      new TensorspanError("Internal", `${files.name}: WebGPU rejected a command: ${cause}`);
    const check = withErrorScopes(gpu, () => (result = this.call(() => this.handle.poll())), createError);
    check.catch(() => {});
    deviceChecks.push(check);
    return result;
  }
}
