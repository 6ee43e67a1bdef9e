import { type WasmInstance, WasmModule } from "../core/wasm.js";
import createRelaxedGlue from "../wasm/runtime-relaxed.glue.js";
import relaxed from "../wasm/runtime-relaxed.wasm";
import relaxedShared from "../wasm/runtime-relaxed-shared.wasm";
import createSimd128Glue from "../wasm/runtime-simd128.glue.js";
import simd128 from "../wasm/runtime-simd128.wasm";
import simd128Shared from "../wasm/runtime-simd128-shared.wasm";
import { reserveSharedMemory } from "./shared-memory.js";
import { ThreadPool } from "./threads.js";

export type Runtime = WasmInstance<ReturnType<typeof createRuntimeGlue>>;

/** A minimal module that uses `f32x4.relaxed_madd`. */
// biome-ignore format: one row for each section
const RELAXED_SIMD_PROBE = [
  0, 97, 115, 109, 1, 0, 0, 0,
  1, 6, 1, 96, 1, 123, 1, 123,
  3, 2, 1, 0,
  10, 13, 1, 11, 0, 32, 0, 32, 0, 32, 0, 253, 133, 2, 11,
];

const hasRelaxedSimd = () => WebAssembly.validate(new Uint8Array(RELAXED_SIMD_PROBE));

function createRuntimeGlue(compiled: WebAssembly.Module) {
  const pool = new ThreadPool(compiled);
  const glue = (hasRelaxedSimd() ? createRelaxedGlue : createSimd128Glue)(pool.imports);
  pool.runTask = glue.runTask;
  return Object.assign(glue, { pool, close: () => pool.terminateWorkers() });
}

export const runtimeModule = /* @__PURE__ */ new WasmModule(createRuntimeGlue, () => {
  const [singleThreaded, multithreaded] = hasRelaxedSimd() ? [relaxed, relaxedShared] : [simd128, simd128Shared];
  return reserveSharedMemory() ? multithreaded : singleThreaded;
});
