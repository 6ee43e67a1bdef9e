// Estimates how much memory a GPU has, which WebGPU does not report.
import { withErrorScopes } from "../tensor/gpu/commands.js";
import { gpuDevice } from "../tensor/gpu/device.js";
import { isSoftwareAdapter } from "./gpu-context.js";

const GIB = 2 ** 30;
/** The values of `navigator.deviceMemory` at which some browser clamps it. */
const CLAMPED_DEVICE_MEMORY_GIB = [8, 32];
/** The estimate if the host gives no upper bound. */
const MAX_GPU_BYTES = 128 * GIB;
/** A smaller model is not worth the time of a trial allocation. */
const MIN_TRIAL_BYTES = GIB;
/** Every device can create a buffer of this size. */
const TRIAL_BUFFER_BYTES = 2 ** 28;

/** An upper bound on the system's memory, which is rarely less than its GPU's. */
function getSystemMemoryBound(): number {
  const { deviceMemory } = navigator as { deviceMemory?: number };
  if (!deviceMemory || CLAMPED_DEVICE_MEMORY_GIB.includes(deviceMemory)) return MAX_GPU_BYTES;
  // The browser rounds to the nearest power of two.
  return 1.5 * deviceMemory * GIB;
}

/** Allocates `byteLength` bytes and frees them. If that fails, it returns the number of bytes that it could allocate. */
async function findAllocationLimit(gpu: GPUDevice, byteLength: number): Promise<number | undefined> {
  const buffers: GPUBuffer[] = [];
  const allocate = () => buffers.push(gpu.createBuffer({ size: TRIAL_BUFFER_BYTES, usage: GPUBufferUsage.STORAGE }));
  try {
    while (buffers.length * TRIAL_BUFFER_BYTES < byteLength) await withErrorScopes(gpu, allocate);
    return undefined;
  } catch (error) {
    if ((error as { code?: string }).code !== "OutOfMemory") throw error;
    return (buffers.length - 1) * TRIAL_BUFFER_BYTES;
  } finally {
    for (const buffer of buffers) buffer.destroy();
  }
}

/**
 * Returns an upper bound on the memory that the GPU can provide for weights of `weightBytes`. `maxBytes` replaces the
 * bound that the system's memory implies.
 */
export async function estimateGpuMemory(weightBytes: number, maxBytes = getSystemMemoryBound()): Promise<number> {
  const gpu = await gpuDevice();
  // A software adapter allocates from the process, where running out of memory is not reported as an error.
  if (weightBytes < MIN_TRIAL_BYTES || weightBytes > maxBytes || !gpu.adapterInfo || isSoftwareAdapter(gpu.adapterInfo))
    return maxBytes;
  return Math.min(maxBytes, (await findAllocationLimit(gpu, weightBytes)) ?? Infinity);
}
