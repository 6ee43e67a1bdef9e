import { threads } from "#host";
import { TensorspanError } from "../core/error.js";

export const PAGE_SIZE = 65536;
/** 4 GiB, then 1 GiB. A shared memory reserves its maximum size when it is created, and phones reject 4 GiB. */
const MAX_PAGE_COUNTS = [65536, 16384];

/** The memory that the next runtime instance will use. */
let reservedMemory: WebAssembly.Memory | undefined;
let hasAllocationFailed = false;

/** Whether the runtime's memory can be shared with other threads. It is false once an allocation has failed. */
export function canShareMemory(): boolean {
  const hasSharedArrayBuffer = typeof SharedArrayBuffer !== "undefined" && globalThis.crossOriginIsolated !== false;
  return threads !== undefined && hasSharedArrayBuffer && !hasAllocationFailed;
}

function allocateSharedMemory(): WebAssembly.Memory | undefined {
  for (const maximum of MAX_PAGE_COUNTS) {
    try {
      return new WebAssembly.Memory({ initial: 1, maximum, shared: true });
    } catch {}
  }
  hasAllocationFailed = true;
  return undefined;
}

/**
 * Allocates the shared memory for the next runtime instance, and returns whether that succeeded. An isolated page can
 * still lack the address space, as on iOS, and only an allocation reveals that.
 */
export function reserveSharedMemory(): boolean {
  if (canShareMemory()) reservedMemory ??= allocateSharedMemory();
  return reservedMemory !== undefined;
}

/**
 * Returns the initialized memory that `module` imports, or `undefined` if it defines its own.
 * `scripts/build/shared-memory.mjs` writes the custom section that describes it.
 */
export function takeSharedMemory(module: WebAssembly.Module): WebAssembly.Memory | undefined {
  const [section] = WebAssembly.Module.customSections(module, "memory");
  if (!section) return undefined;
  reserveSharedMemory();
  const memory = reservedMemory;
  reservedMemory = undefined;
  if (!memory) {
    const advice = "The next asynchronous call loads the single-threaded runtime";
    throw new TensorspanError("OutOfMemory", `cannot allocate a shared WebAssembly memory. ${advice}`);
  }
  const [pageCount = 1, dataAddress] = new Uint32Array(section, 0, 2);
  memory.grow(pageCount - 1);
  new Uint8Array(memory.buffer).set(new Uint8Array(section, 8), dataAddress);
  return memory;
}
