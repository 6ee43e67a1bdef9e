import { type WasmInstance, WasmModule } from "../core/wasm.js";
import createGlue from "../wasm/checkpoint.glue.js";
import file from "../wasm/checkpoint.wasm";

export type CheckpointInstance = WasmInstance<ReturnType<typeof createGlue>>;

export const checkpointModule = /* @__PURE__ */ new WasmModule(createGlue, () => file);
