import type { Staging } from "../../wasm/tensor.js";
import { tensorModule } from "../module.js";

/** The size of each staging buffer. It must match src/bindings/tensor.rs. */
export const STAGING_BYTES = 4 << 20;

/** The size of a streamed chunk, which keeps it in the L2 cache from its copy into wasm until its copy out. */
export const STREAM_CHUNK_BYTES = 64 << 10;

/** The wasm kernels, and the staging buffers that they read and write. */
export interface StagingArea {
  kernels: Staging;
  input: Uint8Array;
  output: Uint8Array;
}

/** Calls `work` with newly allocated staging buffers. Only wasm calls may throw inside `work`. */
export async function withStagingArea(work: (staging: StagingArea) => void): Promise<void> {
  const instance = await tensorModule.load();
  instance.call((glue) => {
    const kernels = new glue.Staging();
    const addresses = { input: kernels.input(), output: kernels.output() };
    // A call that allocates may grow the memory, which detaches views of it.
    const viewBuffer = (address: number) => new Uint8Array(instance.memory.buffer, address, STAGING_BYTES);
    try {
      work({
        kernels,
        get input() {
          return viewBuffer(addresses.input);
        },
        get output() {
          return viewBuffer(addresses.output);
        },
      });
    } finally {
      kernels.free();
    }
  });
}

/** Streams `count` packed elements through `kernel`, which receives the element count of each chunk. */
export function streamThroughKernel(
  source: { bytes: Uint8Array; elementBytes: number },
  target: { bytes: Uint8Array; elementBytes: number },
  count: number,
  kernel: (kernels: Staging, count: number) => void,
): Promise<void> {
  const maxElementBytes = Math.max(source.elementBytes, target.elementBytes, 1);
  const chunkLength = Math.min(count, STREAM_CHUNK_BYTES / maxElementBytes);
  return withStagingArea((staging) => {
    for (let start = 0; start < count; start += chunkLength) {
      const end = Math.min(start + chunkLength, count);
      staging.input.set(source.bytes.subarray(start * source.elementBytes, Math.ceil(end * source.elementBytes)));
      kernel(staging.kernels, end - start);
      const results = staging.output.subarray(0, Math.ceil((end - start) * target.elementBytes));
      target.bytes.set(results, start * target.elementBytes);
    }
  });
}
