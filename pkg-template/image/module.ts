import { WasmModule } from "../core/wasm.js";
import createGlue from "../wasm/image.glue.js";
import file from "../wasm/image.wasm";

export const imageModule = /* @__PURE__ */ new WasmModule(createGlue, () => file);
