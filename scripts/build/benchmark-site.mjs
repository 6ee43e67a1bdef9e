// Builds the WebGPU benchmarks against onnxruntime-web and wllama: a static site that works from any directory.
import fs from "node:fs";
import path from "node:path";
import { build } from "esbuild";
import { root } from "../process.mjs";

export const benchmarkSiteDirectory = path.join(root, "bench/webgpu/dist");

const BASELINE_DIRECTORY = "node_modules/onnxruntime-web/dist";
/** The WebGPU bundle and the JSEP bundle, which has graph capture, each followed by its wasm module. */
const BASELINE_FILES = [
  "ort.webgpu.bundle.min.mjs",
  "ort-wasm-simd-threaded.asyncify.wasm",
  "ort.all.bundle.min.mjs",
  "ort-wasm-simd-threaded.jsep.wasm",
];
/** The destination of each source path. The runtimes are served as they are published, through the page's import map. */
const COPIED_PATHS = {
  "bench/webgpu/site/index.html": "index.html",
  "bench/webgpu/site/llm.html": "llm.html",
  "bench/webgpu/site/style.css": "style.css",
  "node_modules/wllama-3/esm/index.min.js": "wllama/esm/index.min.js",
  "node_modules/wllama-3/esm/wasm/wllama.wasm": "wllama/esm/wasm/wllama.wasm",
  "pkg/web": "tensorspan/web",
  "pkg/wasm": "tensorspan/wasm",
  ...Object.fromEntries(BASELINE_FILES.map((file) => [`${BASELINE_DIRECTORY}/${file}`, `onnxruntime-web/${file}`])),
};

/** Writes the site to `outputDirectory`, from bench/webgpu/ and a built pkg/. */
export async function buildBenchmarkSite(outputDirectory = benchmarkSiteDirectory) {
  fs.rmSync(outputDirectory, { recursive: true, force: true });
  for (const [from, to] of Object.entries(COPIED_PATHS))
    fs.cpSync(path.join(root, from), path.join(outputDirectory, to), { recursive: true });
  await build({
    absWorkingDir: root,
    entryPoints: ["bench/webgpu/site/main.mjs", "bench/webgpu/site/llm.mjs"],
    outdir: outputDirectory,
    bundle: true,
    format: "esm",
    external: ["tensorspan/*", "onnxruntime-web/*", "wllama-*"],
  });
}
