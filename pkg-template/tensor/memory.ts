import { liveInstances } from "../core/wasm.js";
import { getLiveGpuBytes } from "./gpu/device.js";

/**
 * Memory that the garbage collector does not manage. Host tensors are ordinary JavaScript memory and are not counted.
 */
export interface MemoryStats {
  /** The bytes that are currently allocated inside the wasm modules. */
  wasmBytes: number;
  /** The bytes in the GPU buffers of live tensors and graphs. Wrapped buffers are not counted. */
  gpuBytes: number;
}

/** Returns the current wasm and GPU memory use. */
export function memoryStats(): MemoryStats {
  let wasmBytes = 0;
  for (const instance of liveInstances) wasmBytes += instance.call((glue) => glue.liveBytes());
  return { wasmBytes, gpuBytes: getLiveGpuBytes() };
}
