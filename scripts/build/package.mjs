// Bundles pkg-template/ into pkg/: the JavaScript once for each host, the wasm files, and the types.
import fs from "node:fs";
import path from "node:path";
import { build } from "esbuild";
import { listFiles, readJson, root, runPackage } from "../process.mjs";
import { getEmbeddedName, writeEmbeddedModules } from "./embedded.mjs";
import { createInlineWorkerPlugin, WORKER_SCRIPT_ENTRY } from "./inline-worker.mjs";
import { wasmDirectory } from "./wasm.mjs";

const manifest = readJson("package.json");
const packageDirectory = path.join(root, "pkg");

/** Vite, webpack and Next.js recognize this form of URL, and emit the file as an asset. */
const exportWasmUrl = (file) => `export default /* @__PURE__ */ new URL("../wasm/${file}", import.meta.url);`;
/** esbuild does not resolve asset URLs, and server bundles often relocate their assets. */
const exportEmbeddedWasm = (file) => `export { default } from "../embedded/${getEmbeddedName(file)}";`;
/** workerd accepts only imported wasm modules. It has relaxed SIMD and no threads, so it needs only that variant. */
const exportWasmModule = (file) =>
  `export { default } from "../wasm/${file.replace("simd128", "relaxed").replace("-shared", "")}";`;

/** The host builds by their directory in pkg/. The `exports` conditions of package.json select one. */
const HOSTS = {
  web: { adapter: "web", generateWasmModule: exportWasmUrl, bundlesWorkerAlone: true },
  "web-embedded": { adapter: "web", generateWasmModule: exportEmbeddedWasm, inlinesWorker: true },
  node: { adapter: "node", generateWasmModule: exportWasmUrl },
  "node-embedded": { adapter: "node", generateWasmModule: exportEmbeddedWasm },
  workerd: { adapter: "web", generateWasmModule: exportWasmModule },
};

function createHostPlugin({ adapter, generateWasmModule }) {
  return {
    name: "host",
    setup(bundler) {
      bundler.onResolve({ filter: /^#host$/ }, () => ({ path: path.join(root, `pkg-template/host/${adapter}.ts`) }));
      bundler.onResolve({ filter: /./, namespace: "wasm" }, () => ({ external: true }));
      bundler.onResolve({ filter: /\.wasm$/ }, ({ path: file }) => ({ path: path.basename(file), namespace: "wasm" }));
      bundler.onLoad({ filter: /./, namespace: "wasm" }, ({ path: file }) => ({ contents: generateWasmModule(file) }));
    },
  };
}

function copyGeneratedFiles(suffix, directory) {
  fs.mkdirSync(directory, { recursive: true });
  for (const file of fs.readdirSync(wasmDirectory).filter((name) => name.endsWith(suffix))) {
    fs.copyFileSync(path.join(wasmDirectory, file), path.join(directory, file));
  }
}

/** The command is a client of the package, which it imports by name. */
export function buildCommand() {
  return build({
    absWorkingDir: root,
    entryPoints: { cli: "cli/main.ts" },
    outdir: packageDirectory,
    bundle: true,
    format: "esm",
    platform: "node",
    external: [manifest.name],
    define: { VERSION: JSON.stringify(manifest.version) },
  });
}

export async function buildPackage() {
  fs.rmSync(packageDirectory, { recursive: true, force: true });
  const [rootEntry, ...areaEntries] = Object.values(manifest.exports)
    .flatMap((entry) => entry.default ?? [])
    .map((entry) => `pkg-template/entries/${path.basename(entry, ".js")}.ts`);
  for (const [name, host] of Object.entries(HOSTS)) {
    const output = { absWorkingDir: root, outdir: path.join(packageDirectory, name), format: "esm", target: "es2022" };
    // The root entry only re-exports the other entries, so that a bundler can tree-shake whole entries.
    await build({ ...output, entryPoints: [rootEntry] });
    const bundleOptions = {
      ...output,
      bundle: true,
      external: ["node:*"],
      loader: { ".wgsl": "text", ".txt": "text" },
      define: { VERSION: JSON.stringify(manifest.version) },
    };
    const workerPlugins = host.inlinesWorker ? [createInlineWorkerPlugin(bundleOptions, createHostPlugin)] : [];
    await build({
      ...bundleOptions,
      entryPoints: host.inlinesWorker || host.bundlesWorkerAlone ? areaEntries : [...areaEntries, WORKER_SCRIPT_ENTRY],
      splitting: true,
      plugins: [createHostPlugin(host), ...workerPlugins],
    });
    // A worker script without shared chunks loads in one round trip. It also splits no chunk of `tensorspan/llm`, whose
    // seventh would wait for one of the six connections that a browser opens to an HTTP/1.1 server.
    if (host.bundlesWorkerAlone)
      await build({ ...bundleOptions, entryPoints: [WORKER_SCRIPT_ENTRY], plugins: [createHostPlugin(host)] });
  }
  await buildCommand();
  copyGeneratedFiles(".wasm", path.join(packageDirectory, "wasm"));
  writeEmbeddedModules(listFiles(path.join(packageDirectory, "wasm")), path.join(packageDirectory, "embedded"));
  copyGeneratedFiles(".d.ts", path.join(packageDirectory, "types/wasm"));
  runPackage("typescript/bin/tsc", []);
}
