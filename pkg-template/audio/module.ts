import { WasmModule } from "../core/wasm.js";
import createGlue from "../wasm/audio.glue.js";
import file from "../wasm/audio.wasm";

export const audioModule = /* @__PURE__ */ new WasmModule(createGlue, () => file);
