// scripts/build/inline-worker.mjs replaces this file in the build for bundlers that do not emit workers.
import wasmFile from "../../wasm/tokenizer.wasm";

/** Before version 8, Vite's dev server moves the package's entry points to .vite/deps, and does not adjust their URLs. */
const RELOCATED_WASM_PATH = /\/node_modules\/\.vite\/wasm\/.*/;

/** Starts the worker script. */
export function startWorker(): Worker {
  const wasmUrl = `${wasmFile}`;
  const scriptUrl = wasmUrl.replace(RELOCATED_WASM_PATH, "/node_modules/tensorspan/pkg/web/llm-worker-script.js");
  if (scriptUrl !== wasmUrl) return new Worker(scriptUrl, { type: "module" });
  // Vite and webpack recognize this form, and bundle the script. Its path is relative to the built entry point.
  return new Worker(new URL("./llm-worker-script.js", import.meta.url), { type: "module" });
}
