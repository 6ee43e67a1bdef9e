// Runs a worker in workerd, through miniflare.
import path from "node:path";
import * as esbuild from "esbuild";
import { Miniflare } from "miniflare";
import { listFiles } from "../../scripts/process.mjs";

/** Bundles `entry` as wrangler does: with the `workerd` export condition, and with each wasm file as a separate module. */
export async function bundleWorker(entry, outdir) {
  const options = { conditions: ["workerd", "worker", "browser"], loader: { ".wasm": "copy" } };
  await esbuild.build({ ...options, bundle: true, format: "esm", entryPoints: { worker: entry }, outdir });
  return outdir;
}

/** Starts the worker that was bundled into `directory`, until the test `t` ends. `options` are miniflare's. */
export function startWorker(t, directory, options) {
  const modules = [
    { type: "ESModule", path: path.join(directory, "worker.js") },
    ...listFiles(directory, ".wasm").map((file) => ({ type: "CompiledWasm", path: file })),
  ];
  const worker = new Miniflare({
    modules,
    modulesRoot: directory,
    compatibilityDate: "2025-09-01",
    cf: false,
    ...options,
  });
  t.after(() => worker.dispose());
  return worker;
}
