// The Rust runtime's `Host`: src/runtime/host.rs has each method's contract, and src/bindings/runtime/host.rs calls it.
import type { Device, TensorType } from "../tensor/description.js";
import { mapForReading, submitCommands, withErrorScopes, writeWords } from "../tensor/gpu/commands.js";
import { Tensor } from "../tensor/tensor.js";
import type { CustomNode, DType, ShaderSource, StoredRange } from "../wasm/runtime.js";
import { warmPipelines } from "./gpu-context.js";
import { writeMemory } from "./memory.js";
import type { Runtime } from "./module.js";
import { TensorHandle } from "./tensor-handle.js";
import { type ReaderHost, type WeightFiles, WeightReader } from "./weight-reader.js";

/** The operators that the caller implements. */
export interface HostOperators {
  getKernelDevice(node: CustomNode): Device;
  run(node: CustomNode, inputs: readonly (Tensor | undefined)[], signal: AbortSignal | undefined): Promise<Tensor[]>;
}

const roundUpToWords = (byteLength: number) => 4 * Math.ceil(byteLength / 4);

/** Lets queued tasks run. Browsers delay nested and background timers, but not messages. */
export function waitForNextTask(): Promise<void> {
  return new Promise((resolve) => {
    if (typeof MessageChannel === "undefined") return void setTimeout(resolve);
    const { port1, port2 } = new MessageChannel();
    port1.onmessage = () => resolve(port1.close());
    port2.postMessage(null);
  });
}

/** No method throws into wasm: an error is deferred, and ends the operation at its next wait. */
export class RuntimeHost implements ReaderHost {
  readonly runtime: Runtime;
  readonly files: WeightFiles;
  /** The device, while the operation uses it. */
  gpu: GPUDevice | undefined;
  signal: AbortSignal | undefined;
  /** The pending work that the suspended operation awaits. */
  pendingWait: (() => Promise<unknown>) | undefined;
  /** The error scopes of the commands since the last `synchronize`. */
  deviceChecks: Promise<unknown>[] = [];
  outputs: Tensor[] = [];
  readonly #customOperators: HostOperators | undefined;
  readonly #dtypes: DType[];
  #deferred: Promise<unknown>[] = [];
  /** Records the copies into new GPU tensors, which `flush` submits together. */
  #encoder: GPUCommandEncoder | undefined;
  #readbackBuffer: GPUBuffer | undefined;
  /** The mappings that `startMapping` began. They outlive the operation. */
  readonly #pendingMappings = new WeakMap<GPUBuffer, () => Promise<Uint8Array>>();
  #mappedBytes: Uint8Array = new Uint8Array();
  #warmPipelines: unknown[] = [];
  #operatorResults: Tensor[] = [];

  constructor(runtime: Runtime, files: WeightFiles, customOperators: HostOperators | undefined) {
    this.runtime = runtime;
    this.files = files;
    this.#customOperators = customOperators;
    this.#dtypes = runtime.call((glue) => glue.listDtypes());
  }

  suspend(wait: () => Promise<unknown>): true {
    this.pendingWait = wait;
    return true;
  }

  /** Forgets the operation. The result, if any, settles once no deferred work can use the operation's buffers. */
  endOperation(): Promise<unknown> | undefined {
    this.unmap();
    this.signal = this.pendingWait = this.#encoder = undefined;
    this.deviceChecks = [];
    this.#warmPipelines = [];
    this.outputs = [];
    for (const tensor of this.#operatorResults.splice(0)) tensor.dispose();
    return this.#deferred.length > 0 ? Promise.allSettled(this.#deferred.splice(0)) : undefined;
  }

  readRanges(locations: string[], ranges: StoredRange[], prefetch: boolean): WeightReader {
    return new WeightReader(this, locations, ranges, prefetch);
  }

  /** `source` is a GPU buffer, `null` for the mapped readback buffer, or `undefined` for wasm memory. */
  createTensor(
    dtype: number,
    shape: Uint32Array,
    source: GPUBuffer | null | undefined,
    start: number,
    end: number,
    toGpu: boolean,
  ): TensorHandle {
    const type: TensorType = { dtype: this.#dtypes[dtype] as DType, shape: [...shape] };
    const byteLength = (end - start) >>> 0;
    return this.#createHandle(() => {
      if (source) {
        this.#encoder ??= (this.gpu as GPUDevice).createCommandEncoder();
        const encoder = this.#encoder;
        const fill = (target: GPUBuffer) =>
          encoder.copyBufferToBuffer(source, start, target, 0, roundUpToWords(byteLength));
        const copy = Tensor.fillOnGpu(this.gpu as GPUDevice, type, fill);
        return toGpu ? copy : copy.then((tensor) => tensor.to("cpu").finally(() => tensor.dispose()));
      }
      const bytes =
        source === null
          ? this.#mappedBytes.subarray(start, end)
          : new Uint8Array(this.runtime.memory.buffer, start >>> 0, byteLength);
      const tensor = Tensor.wrap(bytes.slice(), type);
      return toGpu ? tensor.to("webgpu") : tensor;
    });
  }

  transferTensor(handle: TensorHandle, device: Device | undefined, copy: boolean): TensorHandle {
    const transfer = (tensor: Tensor) => {
      if (device && device !== tensor.device) return tensor.to(device);
      return copy ? tensor.clone() : tensor.duplicate();
    };
    return this.#createHandle(() => handle.use(transfer));
  }

  viewTensor(handle: TensorHandle, order: Uint32Array, shape: Uint32Array): TensorHandle {
    const axes = [...order];
    const ranges = Array.from(shape, (size): [number, number] => [0, size]);
    return this.#createHandle(() =>
      handle.use((tensor) =>
        tensor
          .permute(axes)
          .slice(...ranges)
          .duplicate(),
      ),
    );
  }

  readTensor(handle: TensorHandle, address: number): boolean {
    const bytes = this.#defer(() => handle.use((tensor) => tensor.peekBytes() ?? tensor.borrowBytes()));
    if (bytes instanceof Promise) return this.suspend(async () => writeMemory(this.runtime, address, await bytes));
    writeMemory(this.runtime, address, bytes);
    return false;
  }

  uploadTensor(handle: TensorHandle, target: GPUBuffer): void {
    const gpu = this.gpu as GPUDevice;
    const upload = (tensor: Tensor) => {
      if (tensor.byteLength === 0) return undefined;
      const bytes = tensor.peekBytes();
      if (bytes) return writeWords(gpu, target, 0, bytes);
      if (tensor.device === "cpu") return tensor.borrowBytes().then((copy) => writeWords(gpu, target, 0, copy));
      return tensor.withGpuWords((buffer, offset) =>
        submitCommands(gpu, (encoder) =>
          encoder.copyBufferToBuffer(buffer, offset, target, 0, roundUpToWords(tensor.byteLength)),
        ),
      );
    };
    this.#defer(() => handle.use(upload));
  }

  flush(): boolean {
    const encoder = this.#encoder;
    this.#encoder = undefined;
    const gpu = this.gpu as GPUDevice;
    if (encoder) this.#defer(() => withErrorScopes(gpu, () => gpu.queue.submit([encoder.finish()])));
    return (
      this.#deferred.length > 0 && this.suspend(() => Promise.all(this.#deferred).then(() => (this.#deferred = [])))
    );
  }

  precompile(shaders: ShaderSource[]): void {
    // The browser's cache serves wgpu's requests only while these pipelines are reachable.
    this.#warmPipelines.push(this.#defer(() => warmPipelines(this.gpu as GPUDevice, shaders)));
  }

  startMapping(buffer: GPUBuffer, length: number): void {
    if (!this.#pendingMappings.has(buffer))
      this.#pendingMappings.set(buffer, mapForReading(this.gpu as GPUDevice, buffer, length));
  }

  synchronize(buffer: GPUBuffer | undefined, length: number): true {
    this.#readbackBuffer = buffer;
    if (buffer) this.startMapping(buffer, length);
    const waitForMapping = buffer && this.#pendingMappings.get(buffer);
    if (buffer) this.#pendingMappings.delete(buffer);
    return this.suspend(async () => {
      await Promise.all(this.deviceChecks.splice(0));
      if (waitForMapping) this.#mappedBytes = await waitForMapping();
    });
  }

  readMapped(start: number, end: number, address: number): void {
    writeMemory(this.runtime, address, this.#mappedBytes.subarray(start, end));
  }

  unmap(): void {
    this.#readbackBuffer?.unmap();
    this.#readbackBuffer = undefined;
  }

  waitUntilIdle(): true {
    return this.suspend(() => (this.gpu as GPUDevice).queue.onSubmittedWorkDone());
  }

  isOperatorOnGpu(node: CustomNode): boolean {
    return this.#customOperators?.getKernelDevice(node) === "webgpu";
  }

  callOperator(node: CustomNode, handles: (TensorHandle | undefined)[]): true {
    return this.suspend(async () => {
      const inputs = await Promise.all(handles.map((handle) => handle?.value));
      this.#operatorResults = await (this.#customOperators as HostOperators).run(node, inputs, this.signal);
    });
  }

  takeOperatorResults(): TensorHandle[] {
    return this.#operatorResults.splice(0).map((tensor) => new TensorHandle(tensor));
  }

  yieldNow(): true {
    return this.suspend(waitForNextTask);
  }

  setOutput(index: number, handle: TensorHandle): void {
    handle.isOwned = false;
    this.outputs[index] = handle.value as Tensor;
  }

  /** Calls `action`. If it throws or returns a promise, `flush` waits for the outcome. */
  #defer<T>(action: () => T | Promise<T>): T | Promise<T> {
    let result: T | Promise<T>;
    try {
      result = action();
    } catch (error) {
      result = Promise.reject(error);
    }
    if (result instanceof Promise) {
      result.catch(() => {});
      this.#deferred.push(result);
    }
    return result;
  }

  #createHandle(create: () => Tensor | Promise<Tensor>): TensorHandle {
    return new TensorHandle(this.#defer(create));
  }
}
