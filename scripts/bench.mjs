// bench.mjs [SUITE...] [--OPTION...]: runs bench/SUITE.mjs, or every suite, each in its own process with the options.
// It makes an optimized build first, so that no measurement comes from a quick build.
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { build } from "./build/all.mjs";
import { root, runProgram } from "./process.mjs";

const args = process.argv.slice(2);
const firstOptionIndex = args.findIndex((arg) => arg.startsWith("-"));
const options = firstOptionIndex < 0 ? [] : args.splice(firstOptionIndex);
const files = fs.readdirSync(path.join(root, "bench")).filter((file) => file.endsWith(".mjs"));
const suites = files.map((file) => path.basename(file, ".mjs"));
const unknownSuites = args.filter((name) => !suites.includes(name));
if (unknownSuites.length > 0) {
  throw new Error(`unknown suite ${unknownSuites.join(", ")}; expected one of ${suites.join(", ")}`);
}

await build();
(await import("./tools/chromium.mjs")).ensureChromium();
console.log(`${os.cpus()[0]?.model}, ${os.availableParallelism()} cores, Node ${process.versions.node}`);
for (const suite of args.length > 0 ? args : suites) runProgram(process.execPath, [`bench/${suite}.mjs`, ...options]);
