import { type WasmInstance, WasmModule } from "../core/wasm.js";
import createGlue from "../wasm/video.glue.js";
import file from "../wasm/video.wasm";

export const videoModule = /* @__PURE__ */ new WasmModule(createGlue, () => file);

export type VideoWasm = WasmInstance<ReturnType<typeof createGlue>>;
