// Builds the inspector: a static site that bundles the built package, as any application would.
import fs from "node:fs";
import path from "node:path";
import { build } from "esbuild";
import { root } from "../process.mjs";
import { SAMPLES } from "./samples.mjs";

export const siteDirectory = path.join(root, "www/dist");

/** The page shares modules with the worker, but uses none of their code that calls the package. */
const excludePackagePlugin = {
  name: "exclude-package",
  setup: (bundler) =>
    bundler.onResolve({ filter: /^tensorspan(\/|$)/ }, () => ({ external: true, sideEffects: false })),
};

/** Writes the site to `outputDirectory`, from www/ and a built pkg/. */
export async function buildSite(outputDirectory = siteDirectory) {
  fs.rmSync(outputDirectory, { recursive: true, force: true });
  fs.cpSync(path.join(root, "www/public"), outputDirectory, { recursive: true });
  // The package looks for its wasm in ../wasm/ from its script, which here is worker/main.js.
  fs.cpSync(path.join(root, "pkg/wasm"), path.join(outputDirectory, "wasm"), { recursive: true });
  fs.copyFileSync(path.join(root, "THIRD-PARTY-NOTICES.md"), path.join(outputDirectory, "THIRD-PARTY-NOTICES.md"));
  fs.mkdirSync(path.join(outputDirectory, "samples"));
  for (const [name, encode] of Object.entries(SAMPLES))
    fs.writeFileSync(path.join(outputDirectory, "samples", name), await encode());
  const options = {
    absWorkingDir: root,
    outdir: outputDirectory,
    bundle: true,
    minify: true,
    format: "esm",
    target: "es2022",
  };
  const pageEntryPoints = { main: "www/src/main.tsx", style: "www/styles/index.css" };
  await build({ ...options, entryPoints: pageEntryPoints, plugins: [excludePackagePlugin] });
  // Under this condition the package fetches each wasm file when it is needed, and embeds none.
  // Code splitting leaves bare imports of chunks that only declare things, and dropping those is correct.
  const logOverride = { "ignored-bare-import": "silent" };
  await build({
    ...options,
    logOverride,
    conditions: ["production"],
    entryPoints: { "worker/main": "www/src/worker/main.ts" },
  });
}
