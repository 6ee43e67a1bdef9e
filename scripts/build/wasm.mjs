// Builds the wasm modules and their JS bindings into pkg-template/wasm/.
import fs from "node:fs";
import path from "node:path";
import { gzipSync } from "node:zlib";
import { transformSync } from "esbuild";
import { captureOutput, readJson, root, runPackage, runProgram } from "../process.mjs";
import { WASM_TARGET } from "../tools/rust.mjs";
import { isFresh, markFresh, parseDepInfo } from "./freshness.mjs";
import { convertToSharedMemory, patchGlueForSharedMemory } from "./shared-memory.mjs";
import { addStackGuard } from "./stack-guard.mjs";

export const wasmDirectory = path.join(root, "pkg-template/wasm");

/** Unlike optimizing for size, this keeps loops vectorized, and still inlines closures and `#[inline]` functions. */
const LIMITED_INLINING = "-Cllvm-args=-inline-threshold=25";
/** Loops whose trip count is not a constant stay rolled. V8 unrolls small ones itself. */
const NO_RUNTIME_UNROLLING = "-Cllvm-args=-unroll-runtime=false";

/**
 * By default wasm-opt inlines every function that has one caller, including those marked `#[inline(never)]`. V8 compiles
 * and optimizes whole functions on demand, so that would delay the first call and keep inner loops in baseline code.
 */
const KEEP_FUNCTIONS_SEPARATE = "--one-caller-inline-max-function-size=60";

/**
 * Each module's gzipped size `budget` in bytes, and its `files` with their additional target features. With `threads`,
 * each file also gets a shared-memory variant.
 */
export const MODULES = {
  tensor: { budget: 100_000, files: { tensor: "" } },
  checkpoint: { budget: 150_000, optimizeForSize: true, rustcArguments: ["-Copt-level=z"], files: { checkpoint: "" } },
  video: { budget: 200_000, rustcArguments: [NO_RUNTIME_UNROLLING], files: { video: "" } },
  runtime: {
    budget: 1_200_000,
    rustcArguments: [LIMITED_INLINING],
    wasmOptArguments: [KEEP_FUNCTIONS_SEPARATE],
    files: { "runtime-simd128": "", "runtime-relaxed": "+relaxed-simd" },
    threads: true,
  },
  image: {
    budget: 400_000,
    rustcArguments: [LIMITED_INLINING, NO_RUNTIME_UNROLLING],
    wasmOptArguments: [KEEP_FUNCTIONS_SEPARATE],
    files: { image: "" },
  },
  "image-encoder": { budget: 150_000, files: { "image-encoder": "" } },
  audio: { budget: 400_000, files: { audio: "" } },
  "opus-aac": { budget: 400_000, files: { "opus-aac": "" } },
  tokenizer: { budget: 400_000, optimizeForSize: true, files: { tokenizer: "" } },
  constraint: { budget: 600_000, optimizeForSize: true, files: { constraint: "" } },
};

/** The inputs of every module, in addition to the sources that cargo lists. */
const SHARED_INPUTS = ["Cargo.toml", "Cargo.lock", ".cargo", "scripts/bindgen", "scripts/build/wasm.mjs"];
const BINARYEN_MANIFEST = "node_modules/binaryen/package.json";
const targetDirectory = path.resolve(root, process.env.CARGO_TARGET_DIR ?? "target");

/** Compiles one variant, and returns the directory that holds tensorspan.wasm and its list of sources. */
function compileVariant(name, targetFeatures, profile) {
  const args = ["rustc", "--locked", "--lib", "--crate-type=cdylib", `--target=${WASM_TARGET}`];
  args.push(`--profile=${profile}`, "--no-default-features", `--features=module-${name}`);
  if (MODULES[name].optimizeForSize && profile === "wasm") args.push('--config=profile.wasm.opt-level="s"');
  // Passed after `--`, the features apply to this crate alone, so variants share their compiled dependencies.
  args.push("--");
  if (targetFeatures) args.push(`-Ctarget-feature=${targetFeatures}`);
  args.push(...(MODULES[name].rustcArguments ?? []));
  runProgram("cargo", args);
  return path.join(targetDirectory, WASM_TARGET, profile);
}

/** wasm-bindgen's output keeps its instance in module variables. Wrapping it in a function allows many instances. */
function wrapGlueInFactory(source) {
  // The bindings always receive a compiled module. In Node, their tests for these classes would load all of `fetch`.
  const define = { Request: "undefined", Response: "undefined" };
  const { code } = transformSync(source, { format: "iife", globalName: "glue", target: "es2022", define });
  return `export default function createGlue(host) {\n${code}return glue;\n}\n`;
}

/**
 * Returns a directory with one variant's wasm and bindings. Cargo keeps only the variant that it compiled last, so each
 * is cached here until the content of one of its inputs changes.
 */
function buildVariant(name, targetFeatures, quick) {
  const profile = quick ? "wasm-quick" : "wasm";
  const directory = path.join(targetDirectory, "bindgen", profile, name + targetFeatures);
  const toolVersions = [
    captureOutput("rustc", ["--version"]),
    process.env.RUSTFLAGS,
    readJson(BINARYEN_MANIFEST).version,
  ].join();
  if (isFresh(directory, toolVersions)) return directory;

  const startTime = Date.now();
  fs.rmSync(directory, { recursive: true, force: true });
  const compiled = path.join(compileVariant(name, targetFeatures, profile), "tensorspan");
  runProgram("cargo", ["run", "--quiet", "--locked", "--package=bindgen", "--", `${compiled}.wasm`, directory, name]);
  const wasm = path.join(directory, `${name}_bg.wasm`);
  const { wasmOptArguments = [] } = MODULES[name];
  if (!quick) runPackage("binaryen/bin/wasm-opt", ["-O2", ...wasmOptArguments, "--strip-debug", wasm, "-o", wasm]);
  markFresh(directory, toolVersions, [...SHARED_INPUTS, ...parseDepInfo(`${compiled}.d`, targetDirectory)], startTime);
  return directory;
}

/** A quick build skips link-time optimization, wasm-opt and the budget, and uses one variant for all files. */
export function buildModule(name, { quick }) {
  const { budget, files, threads } = MODULES[name];
  fs.mkdirSync(wasmDirectory, { recursive: true });
  for (const [file, targetFeatures] of Object.entries(files)) {
    const directory = buildVariant(name, quick ? "" : targetFeatures, quick);
    const compiled = fs.readFileSync(path.join(directory, `${name}_bg.wasm`));
    // Only workers need the guard, but the embedded package stores the code once for both memory variants.
    const wasm = threads ? addStackGuard(compiled) : compiled;
    fs.writeFileSync(path.join(wasmDirectory, `${file}.wasm`), wasm);
    fs.copyFileSync(path.join(directory, `${name}.d.ts`), path.join(wasmDirectory, `${name}.d.ts`));
    const glue = fs.readFileSync(path.join(directory, `${name}.js`), "utf8");
    // Variants have the same exports, but their imports may differ.
    fs.writeFileSync(
      path.join(wasmDirectory, `${file}.glue.js`),
      wrapGlueInFactory(threads ? patchGlueForSharedMemory(glue) : glue),
    );
    const types = `export default function createGlue(host?: object): typeof import("./${name}.js");\n`;
    fs.writeFileSync(path.join(wasmDirectory, `${file}.glue.d.ts`), types);
    if (threads) fs.writeFileSync(path.join(wasmDirectory, `${file}-shared.wasm`), convertToSharedMemory(wasm));
    const size = gzipSync(wasm).length;
    console.error(`${file}.wasm: ${Math.round(size / 1000)} kB gzipped`);
    if (!quick && size > budget)
      throw new Error(`${file}.wasm is over its budget: expected at most ${budget} bytes gzipped, got ${size}`);
  }
}
