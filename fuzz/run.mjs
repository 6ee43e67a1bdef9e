// run.mjs [--seconds N] [TARGET...]: fuzzes each target, or all of them, and fails if any input crashes or times out.
import fs from "node:fs";
import path from "node:path";
import { parseArgs } from "node:util";
import { captureOutput, root, runProgram, tryRun } from "../scripts/process.mjs";
import { ensureRust } from "../scripts/tools/rust.mjs";
import { ensureFfmpeg } from "../scripts/tools/system.mjs";
import { TARGETS } from "./seeds.mjs";

const options = { seconds: { type: "string", default: "600" } };
const { values, positionals } = parseArgs({ allowPositionals: true, options });
const names = positionals.length > 0 ? positionals : Object.keys(TARGETS);
const unknown = names.find((name) => !Object.hasOwn(TARGETS, name));
if (unknown) throw new Error(`unknown target ${unknown}; expected one of ${Object.keys(TARGETS).join(", ")}`);

await ensureRust();
await ensureFfmpeg();
if (!captureOutput("cargo", ["fuzz", "--version"])) runProgram("cargo", ["install", "--locked", "cargo-fuzz"]);
// The libraries are fuzzed at the versions that ship.
fs.copyFileSync(path.join(root, "Cargo.lock"), path.join(root, "fuzz/Cargo.lock"));

// The parsers are safe Rust, so overflow checks and assertions do the work of a sanitizer, on the stable toolchain.
const BUILD_FLAGS = ["--sanitizer=none", "--debug-assertions", "--codegen-units=16", "--no-cfg-fuzzing"];
// Continuing after a crash lets one run find several bugs.
const KEEP_GOING_FLAGS = ["-fork=1", "-ignore_crashes=1", "-ignore_timeouts=1", "-ignore_ooms=1"];
const LIMIT_FLAGS = [`-max_total_time=${values.seconds}`, "-timeout=10", "-rss_limit_mb=1024", "-max_len=16384"];

for (const name of names) {
  const [features, createSeeds] = TARGETS[name];
  const [corpus, artifacts] = ["corpus", "artifacts"].map((directory) => path.join(root, "fuzz", directory, name));
  fs.mkdirSync(corpus, { recursive: true });
  for (const [index, bytes] of createSeeds().entries()) fs.writeFileSync(path.join(corpus, `seed-${index}`), bytes);
  const succeeded = tryRun("cargo", [
    "fuzz",
    "run",
    ...BUILD_FLAGS,
    `--features=${features}`,
    name,
    "--",
    ...KEEP_GOING_FLAGS,
    ...LIMIT_FLAGS,
  ]);
  const failureCount = fs.existsSync(artifacts) ? fs.readdirSync(artifacts).length : 0;
  console.log(`${name}: ${failureCount} failing inputs are in ${artifacts}`);
  if (!succeeded || failureCount > 0) process.exitCode = 1;
}
