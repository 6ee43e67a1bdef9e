// Runs every linter, and fails if any of them does.
import fs from "node:fs";
import path from "node:path";
import { build } from "./build/all.mjs";
import { root, runPackage, runProgram } from "./process.mjs";
import { ensurePackages } from "./tools/packages.mjs";
import { ensureRust, ensureRustLinters, WASM_TARGET } from "./tools/rust.mjs";

ensurePackages();
await ensureRust();
ensureRustLinters();
// The TypeScript is checked against types that a build generates.
if (!fs.existsSync(path.join(root, "pkg/types"))) await build({ quick: true });
const { MODULES } = await import("./build/wasm.mjs");

const runClippy = (...args) => runProgram("cargo", ["clippy", "--quiet", "--locked", ...args, "--", "--deny=warnings"]);
const linters = {
  rustfmt: () => runProgram("cargo", ["fmt", "--all", "--check"]),
  // Clippy sees the fuzzers' harnesses through tests/fuzz_regressions.rs.
  "rustfmt on the fuzz targets": () => runProgram("cargo", ["fmt", "--manifest-path=fuzz/Cargo.toml", "--check"]),
  biome: () => runPackage("@biomejs/biome/bin/biome", ["check", "--error-on-warnings"]),
  tsc: () => runPackage("typescript/bin/tsc", ["--noEmit", "--emitDeclarationOnly", "false"]),
  "tsc on the inspector": () => runPackage("typescript/bin/tsc", ["--project", "www"]),
  "tsc on the command": () => runPackage("typescript/bin/tsc", ["--project", "cli"]),
  clippy: () => runClippy("--workspace", "--all-targets"),
};
for (const name of Object.keys(MODULES)) {
  linters[`clippy on the ${name} module`] = () =>
    runClippy(`--target=${WASM_TARGET}`, "--no-default-features", `--features=module-${name}`);
}

for (const [name, lint] of Object.entries(linters)) {
  console.log(`Running ${name}`);
  try {
    lint();
  } catch (error) {
    console.error(error.message);
    process.exitCode = 1;
  }
}
