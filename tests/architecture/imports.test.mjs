// Imports point one way: between layers, and between the files of a layer.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { listFiles, root } from "../../scripts/process.mjs";
import { findCycles, findLayerViolations } from "./rules.mjs";
import { listRustImports } from "./rust-imports.mjs";
import { listTypeScriptImports } from "./typescript-imports.mjs";

/** A layer may import the layers of earlier rows. */
const RUST_TIERS = [
  ["src/error.rs", "src/sorting.rs"],
  ["src/tensor/", "src/source/"],
  ["src/checkpoint/", "src/media/", "src/graph/"],
  ["src/runtime/"],
  ["src/onnx/", "src/llm/", "src/cpu/"],
  ["src/gpu/"],
  ["src/bindings/", "src/native/"],
  ["src/lib.rs"],
];
const PACKAGE_TIERS = [
  ["pkg-template/core/"],
  ["pkg-template/tensor/"],
  ["pkg-template/source/"],
  ["pkg-template/checkpoint/", "pkg-template/media/", "pkg-template/runtime/"],
  ["pkg-template/image/", "pkg-template/audio/", "pkg-template/onnx/"],
  ["pkg-template/video/", "pkg-template/llm/"],
  ["pkg-template/entries/"],
];
/** The clients import the package by its name, so they share the lowest tier with its sources. */
const PROJECT_TIERS = [
  ["pkg-template/", "analysis/"],
  ["cli/", "www/src/"],
];
const HOST_ADAPTERS = ["pkg-template/host/web.ts", "pkg-template/host/node.ts"];

function readSources(directories, pattern) {
  const files = directories.flatMap((directory) => listFiles(directory)).filter((file) => pattern.test(file));
  return Object.fromEntries(files.map((file) => [file, fs.readFileSync(path.join(root, file), "utf8")]));
}

const rustImports = listRustImports(readSources(["src"], /\.rs$/));
const typeScriptSources = readSources(["pkg-template", "analysis", "cli", "www/src"], /(?<!\.d)\.tsx?$/);
const typeScriptImports = listTypeScriptImports(typeScriptSources, { "#host": HOST_ADAPTERS });

test("Rust imports follow the layer order", () => {
  assert.ok(rustImports.some(({ from, to }) => from.startsWith("src/onnx/") && to.startsWith("src/graph/")));
  assert.deepEqual(findLayerViolations(rustImports, RUST_TIERS), []);
});

test("Rust files have no import cycle", () => assert.deepEqual(findCycles(rustImports), []));

test("TypeScript imports follow the layer order", () => {
  assert.ok(typeScriptImports.some(({ from, to }) => from.startsWith("cli/") && to.startsWith("analysis/")));
  assert.deepEqual(findLayerViolations(typeScriptImports, PROJECT_TIERS), []);
  // The host adapters implement the interfaces of several layers, so only the cycle test constrains them.
  const isLayered = (file) => /^pkg-template\/(?!host\/)/.test(file);
  const packageImports = typeScriptImports.filter(({ from, to }) => isLayered(from) && isLayered(to));
  assert.deepEqual(findLayerViolations(packageImports, PACKAGE_TIERS), []);
});

test("TypeScript files have no import cycle", () => assert.deepEqual(findCycles(typeScriptImports), []));
