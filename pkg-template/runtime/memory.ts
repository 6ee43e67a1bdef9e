import type { Runtime } from "./module.js";

const STAGING_BYTES = 128 * 1024;
let stagingBuffer: Uint8Array | undefined;

/**
 * Copies `bytes` to an aligned `address` of the runtime's memory. JavaScript engines copy to shared memory byte by byte
 * unless the source is also aligned, so an unaligned source is copied through an aligned staging buffer.
 */
export function writeMemory({ memory }: Runtime, address: number, bytes: Uint8Array): void {
  const target = new Uint8Array(memory.buffer, address >>> 0, bytes.length);
  if (bytes.byteOffset % 8 === 0 || target.buffer instanceof ArrayBuffer) {
    target.set(bytes);
    return;
  }
  stagingBuffer ??= new Uint8Array(STAGING_BYTES);
  for (let start = 0; start < bytes.length; start += STAGING_BYTES) {
    const chunk = bytes.subarray(start, start + STAGING_BYTES);
    stagingBuffer.set(chunk);
    target.set(stagingBuffer.subarray(0, chunk.length), start);
  }
}
