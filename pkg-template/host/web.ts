// The `#host` module of browsers and edge workers. `node.ts` has the same exports.
import type { VideoCodecs } from "../video/codecs.js";
import type { CacheStore } from "./cache-store.js";
import type { FileSystem } from "./file-system.js";
import type { Threads } from "./threads.js";

export type { Thread } from "./threads.js";

export const fileSystem: FileSystem | undefined = undefined;

export const createDiskStore: ((name: string) => CacheStore) | undefined = undefined;

/** Whether a download is faster with a BYOB reader, which reads into a provided buffer. */
export const readsIntoBuffers: boolean = true;

/** Codecs that replace WebCodecs. */
export const videoCodecs: VideoCodecs | undefined = undefined;

/** Compiles a wasm file, with streaming compilation if its content type is `application/wasm`. */
export async function compileWasm(url: URL): Promise<WebAssembly.Module> {
  // Before version 8, Vite's dev server moves the package's JavaScript into node_modules/.vite and leaves the wasm.
  const response = await fetch(url.href.replace("/node_modules/.vite/wasm/", "/node_modules/tensorspan/pkg/wasm/"));
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  const type = response.headers.get("content-type");
  if (type?.startsWith("text/html")) throw new Error("the server responded with an HTML page");
  return type === "application/wasm"
    ? WebAssembly.compileStreaming(response)
    : WebAssembly.compile(await response.arrayBuffer());
}

/** Returns `undefined`, because no browser reports its available memory. */
export function availableMemory(): number | undefined {
  return undefined;
}

export const threads: Threads | undefined =
  typeof Worker === "undefined"
    ? undefined
    : {
        getCoreCount: () => navigator.hardwareConcurrency || 1,
        start(source, argument) {
          const script = new Blob([source, "\nonmessage = ({ data }) => runWorker(data);"], {
            type: "text/javascript",
          });
          const url = URL.createObjectURL(script);
          try {
            const worker = new Worker(url);
            worker.postMessage(argument);
            return worker;
          } catch {
            return undefined;
          } finally {
            URL.revokeObjectURL(url);
          }
        },
      };
