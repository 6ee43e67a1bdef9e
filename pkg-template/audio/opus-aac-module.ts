import { WasmModule } from "../core/wasm.js";
import createGlue from "../wasm/opus-aac.glue.js";
import file from "../wasm/opus-aac.wasm";

export const opusAacModule = /* @__PURE__ */ new WasmModule(createGlue, () => file);
