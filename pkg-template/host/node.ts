// The `#host` module of Node, Deno and Bun. `web.ts` has the same exports.
import { readFile } from "node:fs/promises";
import { availableParallelism, freemem } from "node:os";
import process from "node:process";
import { Worker } from "node:worker_threads";
import type { Threads } from "./threads.js";

export { videoCodecs } from "./ffmpeg/index.js";
export { createDiskStore } from "./node-cache.js";
export { fileSystem } from "./node-files.js";
export type { Thread } from "./threads.js";

/** Node 20 copies the whole buffer on each read into it. */
export const readsIntoBuffers: boolean = false;

/** Compiles a wasm file of the installed package. */
export async function compileWasm(url: URL): Promise<WebAssembly.Module> {
  return WebAssembly.compile(await readFile(url));
}

/** Returns the bytes of memory that this process can still allocate, if the host reports that. */
export function availableMemory(): number | undefined {
  try {
    return process.availableMemory?.() || freemem();
  } catch {
    // Deno without --allow-sys.
    return undefined;
  }
}

export const threads: Threads | undefined = {
  getCoreCount: availableParallelism,
  start(source, argument) {
    try {
      const script = `${source}\nrunWorker(require("node:worker_threads").workerData);`;
      const worker = new Worker(script, { eval: true, workerData: argument, execArgv: [] });
      // A failed task is reported by the run that submitted it.
      worker.on("error", () => {}).unref();
      return worker;
    } catch {
      return undefined;
    }
  },
};
