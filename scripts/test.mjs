// test.mjs [--quick] [--hosts] [FILTER...]: builds, then runs the Rust tests and tests/**/*.test.mjs.
// With filters, it runs only the test files whose paths contain one of them; the filter `rust` selects the Rust tests.
// With --hosts it runs the slow tests of tests/hosts/matrix/ instead, which are otherwise excluded.
import os from "node:os";
import path from "node:path";
import { parseArgs } from "node:util";
import { build } from "./build/all.mjs";
import { listFiles, runProgram } from "./process.mjs";
import { ensureFfmpeg, ensureVulkan } from "./tools/system.mjs";

const HOST_MATRIX_DIRECTORY = path.join("tests", "hosts", "matrix");

const options = { quick: { type: "boolean" }, hosts: { type: "boolean", default: false } };
const { values, positionals: filters } = parseArgs({ allowPositionals: true, options });
if (values.hosts && values.quick) throw new Error("--hosts requires a full build. Remove --quick");
const isSelected = (name) => filters.length === 0 || filters.some((filter) => name.includes(filter));
const files = listFiles("tests", ".test.mjs").filter(
  (file) => file.startsWith(HOST_MATRIX_DIRECTORY) === values.hosts && isSelected(file),
);
const runsRustTests = !values.hosts && isSelected("rust");
if (files.length === 0 && !runsRustTests) throw new Error(`no test file has ${filters.join(" or ")} in its path`);

await build(values);
if (runsRustTests) {
  ensureVulkan();
  runProgram("cargo", ["test", "--locked"]);
}
if (files.length > 0) {
  (await import("./tools/chromium.mjs")).ensureChromium();
  await ensureFfmpeg();
  // The host tests install their own tools, which is not safe to do concurrently. Node's default leaves one core idle.
  const concurrency = `--test-concurrency=${values.hosts ? 1 : os.availableParallelism()}`;
  runProgram(process.execPath, ["--test", "--test-reporter=spec", concurrency, ...files]);
}
