// Submits WebGPU commands, and converts their asynchronous errors to `TensorspanError`s.
import { createArgumentError, TensorspanError } from "../../core/error.js";
import { getDeviceLossError } from "./device.js";

/** A byte range of a buffer. */
export interface BufferRange {
  buffer: GPUBuffer;
  start: number;
  end: number;
}

/**
 * The workgroup size that every shader in this directory declares, and an upper bound on the size of their uniforms.
 */
const WORKGROUP_SIZE = 64;
const PARAMETER_BYTES = 1024;

/** How long a failed readback waits for `GPUDevice.lost`, which browsers resolve separately. */
const DEVICE_LOSS_TIMEOUT_MS = 1000;

function createOperandError(cause: string): TensorspanError {
  return createArgumentError(
    `WebGPU rejected the operation: ${cause}. Each buffer and texture must belong to \`gpuDevice()\`, and must not be destroyed or mapped.`,
  );
}

/** Calls `issue` synchronously inside error scopes, and rejects if the device reports an error for its commands. */
export async function withErrorScopes<T>(
  gpu: GPUDevice,
  issue: () => T,
  createValidationError = createOperandError,
): Promise<T> {
  gpu.pushErrorScope("out-of-memory");
  gpu.pushErrorScope("validation");
  let result: T;
  let poppedErrors: Promise<(GPUError | null)[]>;
  try {
    result = issue();
  } finally {
    poppedErrors = Promise.all([gpu.popErrorScope(), gpu.popErrorScope()]).catch(() => []);
  }
  const [validationError, memoryError] = await poppedErrors;
  const lossError = getDeviceLossError(gpu);
  if (lossError) throw lossError;
  if (memoryError) throw new TensorspanError("OutOfMemory", `the GPU is out of memory: ${memoryError.message}`);
  if (validationError) throw createValidationError(validationError.message);
  return result;
}

/** Starts mapping the first `length` bytes, and returns a function that waits for them. Call it inside error scopes. */
export function mapForReading(gpu: GPUDevice, buffer: GPUBuffer, length: number): () => Promise<Uint8Array> {
  const mapping = buffer
    .mapAsync(GPUMapMode.READ, 0, length)
    .then(() => new Uint8Array(buffer.getMappedRange(0, length)))
    .catch((cause: Error) => cause);
  return async () => {
    const mapped = await mapping;
    if (mapped instanceof Uint8Array) return mapped;
    await Promise.race([gpu.lost, new Promise((resolve) => setTimeout(resolve, DEVICE_LOSS_TIMEOUT_MS))]);
    throw (
      getDeviceLossError(gpu) ??
      new TensorspanError("ResourceExhausted", `cannot map a GPU buffer of ${length} bytes for reading: ${mapped}`, {
        cause: mapped,
      })
    );
  };
}

/** Writes `bytes`, zero-padded to a multiple of 4. */
export function writeWords(gpu: GPUDevice, buffer: GPUBuffer, byteOffset: number, bytes: Uint8Array): void {
  const alignedLength = bytes.length - (bytes.length % 4);
  gpu.queue.writeBuffer(buffer, byteOffset, bytes.buffer, bytes.byteOffset, alignedLength);
  if (alignedLength === bytes.length) return;
  const lastWord = new Uint8Array(4);
  lastWord.set(bytes.subarray(alignedLength));
  gpu.queue.writeBuffer(buffer, byteOffset + alignedLength, lastWord);
}

export function submitCommands(gpu: GPUDevice, record: (encoder: GPUCommandEncoder) => void): void {
  const encoder = gpu.createCommandEncoder();
  record(encoder);
  gpu.queue.submit([encoder.finish()]);
}

/** Returns the maximum length of a bindable range. The cap of 2^27 keeps every index in a shader within `i32`. */
export function getMaxBindableBytes({ limits }: GPUDevice): number {
  return Math.min(limits.maxStorageBufferBindingSize, 2 ** 27) - 2 * limits.minStorageBufferOffsetAlignment;
}

/** Returns the aligned offset at which the binding of a range that begins at `start` begins. */
export function getBindingOffset({ limits }: GPUDevice, start: number): number {
  return start - (start % limits.minStorageBufferOffsetAlignment);
}

interface KernelCache {
  parameters: GPUBuffer;
  pipelines: Map<string, GPUComputePipeline>;
}

const cachesByDevice = new WeakMap<GPUDevice, KernelCache>();

function getKernelCache(gpu: GPUDevice): KernelCache {
  const usage = GPUBufferUsage.UNIFORM | GPUBufferUsage.COPY_DST;
  const cache = cachesByDevice.get(gpu) ?? {
    parameters: gpu.createBuffer({ size: PARAMETER_BYTES, usage }),
    pipelines: new Map(),
  };
  cachesByDevice.set(gpu, cache);
  return cache;
}

/**
 * Submits one dispatch of `code`. Binding 0 is `parameters`, and the other bindings are `ranges`, each extended back to
 * `getBindingOffset`.
 */
export function submitDispatch(
  gpu: GPUDevice,
  code: string,
  threadCount: number,
  parameters: number[],
  ranges: BufferRange[],
): void {
  const cache = getKernelCache(gpu);
  const pipeline =
    cache.pipelines.get(code) ??
    gpu.createComputePipeline({
      layout: "auto",
      compute: { module: gpu.createShaderModule({ code }), entryPoint: "main" },
    });
  cache.pipelines.set(code, pipeline);
  const resources = ranges.map(({ buffer, start, end }) => {
    const offset = getBindingOffset(gpu, start);
    return { buffer, offset, size: Math.ceil(end / 4) * 4 - offset };
  });
  const entries = [{ buffer: cache.parameters }, ...resources].map((resource, binding) => ({ binding, resource }));
  const workgroupCount = Math.ceil(threadCount / WORKGROUP_SIZE);
  const rowCount = Math.ceil(workgroupCount / gpu.limits.maxComputeWorkgroupsPerDimension);
  gpu.queue.writeBuffer(cache.parameters, 0, new Int32Array(parameters));
  submitCommands(gpu, (encoder) => {
    const pass = encoder.beginComputePass();
    pass.setPipeline(pipeline);
    pass.setBindGroup(0, gpu.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries }));
    pass.dispatchWorkgroups(Math.ceil(workgroupCount / rowCount), rowCount);
    pass.end();
  });
}
