// Embeds the language model's worker script as text, for a bundler that does not follow `new Worker(new URL(...))`.
import { build } from "esbuild";
import { getEmbeddedName } from "./embedded.mjs";

export const WORKER_SCRIPT_ENTRY = "pkg-template/entries/llm-worker-script.ts";

/**
 * Returns a plugin that replaces `startWorker`. `bundleOptions` and `createHostPlugin` are those of the host's build.
 *
 * The text has no wasm. The page prepends the embedded modules that it imports, so a bundle contains each only once.
 */
export function createInlineWorkerPlugin(bundleOptions, createHostPlugin) {
  async function generateStartModule() {
    const wasmFiles = [];
    const generateWasmModule = (file) => {
      wasmFiles.push(file);
      return `export default EMBEDDED_WASM["${file}"];`;
    };
    const plugins = [createHostPlugin({ adapter: "web", generateWasmModule })];
    const { outputFiles } = await build({
      ...bundleOptions,
      entryPoints: [WORKER_SCRIPT_ENTRY],
      plugins,
      write: false,
    });
    wasmFiles.sort();
    const imports = wasmFiles.map((file, index) => `import wasm${index} from "../embedded/${getEmbeddedName(file)}";`);
    const members = wasmFiles.map((file, index) => `"${file}": wasm${index}`);
    return `${imports.join("\n")}
      export function startWorker() {
        const parts = ["const EMBEDDED_WASM = ", JSON.stringify({ ${members} }), ";", ${JSON.stringify(outputFiles[0].text)}];
        const url = URL.createObjectURL(new Blob(parts, { type: "text/javascript" }));
        try {
          return new Worker(url, { type: "module" });
        } finally {
          URL.revokeObjectURL(url);
        }
      }`;
  }
  return {
    name: "inline-worker",
    setup(bundler) {
      bundler.onResolve({ filter: /^\.\.\/embedded\// }, () => ({ external: true }));
      bundler.onLoad({ filter: /llm[\\/]worker[\\/]start\.ts$/ }, async () => ({
        contents: await generateStartModule(),
      }));
    },
  };
}
