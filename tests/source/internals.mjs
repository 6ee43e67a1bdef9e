// The source layer is not exported, so its tests bundle it themselves, with the package's built wasm module.
import path from "node:path";
import { pathToFileURL } from "node:url";
import { build } from "esbuild";
import { readJson, root } from "../../scripts/process.mjs";

const wasmUrl = pathToFileURL(path.join(root, "pkg/wasm/checkpoint.wasm"));
const { outputFiles } = await build({
  stdin: {
    resolveDir: path.join(root, "pkg-template"),
    contents: `
      import { WasmModule } from "./core/wasm.js";
      import createGlue from "./wasm/checkpoint.glue.js";
      export const module = new WasmModule(createGlue, () => new URL(${JSON.stringify(wasmUrl)}));
      export * from "./source/open.js";
      export * from "./source/target.js";`,
  },
  alias: { "#host": path.join(root, "pkg-template/host/node.ts") },
  define: { VERSION: JSON.stringify(readJson("package.json").version) },
  // Other modules of the host import these file types, but no test here uses them.
  loader: { ".wasm": "empty", ".wgsl": "empty" },
  bundle: true,
  format: "esm",
  platform: "node",
  write: false,
});
const internals = await import(
  `data:text/javascript;base64,${Buffer.from(outputFiles[0].contents).toString("base64")}`
);

export const { module, openSource, openTarget, writeTarget, getTargetExtension } = internals;
export const openReader = (source, options, chooseFile) => openSource(source, options, module, chooseFile);
