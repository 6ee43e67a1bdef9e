import { WasmModule } from "../core/wasm.js";
import createGlue from "../wasm/tensor.glue.js";
import file from "../wasm/tensor.wasm";

export const tensorModule = /* @__PURE__ */ new WasmModule(createGlue, () => file);
