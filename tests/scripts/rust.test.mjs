// Toolchain selection, in environments whose programs are stubs.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { root } from "../../scripts/process.mjs";
import { createTempDirectory } from "../support/scratch.mjs";

/** Returns a shell script that logs its call, then fails if `$FAILING` is `name` and otherwise runs `effect`. */
const createInstallerStub = (name, effect) => `echo ${name} >> "$HOME/log"; [ "$FAILING" != ${name} ] && ${effect}`;
const createRustcStub = (version) => `[ "$1" = --version ] && echo "rustc ${version} (0)" || echo "$HOME/wasm32"`;
const STUB_PROGRAMS = {
  cc: "",
  rustc: createRustcStub("1.100.0"),
  rustup: createInstallerStub("rustup", ': > "$HOME/wasm32"'),
  micromamba: createInstallerStub("micromamba", '/bin/mkdir -p "$HOME/.cache/tensorspan/rust-1.96.0/bin"'),
};

/** Runs `ensureRust` twice. Returns the installers that it called, and whether it selected the installed Rust. */
function runEnsureRust(t, { programs, hasTarget = false, failingInstaller = "" }) {
  const home = createTempDirectory(t);
  for (const [name, script] of Object.entries({ ...STUB_PROGRAMS, ...programs, log: "" })) {
    if (script !== undefined) fs.writeFileSync(path.join(home, name), `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  }
  if (hasTarget) fs.writeFileSync(path.join(home, "wasm32"), "");
  const code =
    'import("./scripts/tools/rust.mjs").then((m) => m.ensureRust()).then(() => console.log(process.env.PATH))';
  const options = { cwd: root, encoding: "utf8", env: { HOME: home, PATH: home, FAILING: failingInstaller } };
  const [, { status, stdout, stderr }] = [1, 2].map(() => spawnSync(process.execPath, ["-e", code], options));
  assert.equal(status, 0, stderr);
  const installers = fs.readFileSync(path.join(home, "log"), "utf8").split("\n").slice(2, -1);
  return { installers, usesInstalledRust: stdout.trim() === home };
}

for (const [name, environment, installers, usesInstalledRust] of [
  ["a Rust that has the target is used unchanged", { hasTarget: true }, [], true],
  ["rustup adds the target once", {}, ["rustup"], true],
  [
    "a failed rustup falls back to conda-forge, and is not retried",
    { failingInstaller: "rustup" },
    ["rustup", "micromamba"],
    false,
  ],
  [
    "an outdated Rust is not modified",
    { hasTarget: true, programs: { rustc: createRustcStub("1.9.0") } },
    ["micromamba"],
    false,
  ],
  [
    "with no Rust, conda-forge's is fetched",
    { programs: { rustc: undefined, rustup: undefined } },
    ["micromamba"],
    false,
  ],
]) {
  test(name, (t) => assert.deepEqual(runEnsureRust(t, environment), { installers, usesInstalledRust }));
}
