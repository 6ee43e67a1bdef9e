import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { isFresh, markFresh, parseDepInfo } from "../../scripts/build/freshness.mjs";
import { root } from "../../scripts/process.mjs";
import { createTempDirectory } from "../support/scratch.mjs";

/** Creates the output of a build that started `age` milliseconds ago, whose inputs are one file and one directory. */
function createBuildOutput(t, age = -60_000) {
  const directory = createTempDirectory(t);
  const getPath = (name) => path.join(directory, name);
  fs.mkdirSync(getPath("shaders"));
  fs.writeFileSync(getPath("lib.rs"), "one");
  markFresh(directory, "rustc 1", [getPath("lib.rs"), getPath("shaders")], Date.now() - age);
  return { directory, getPath };
}

for (const [name, change, isStillFresh] of [
  ["rewriting a source with the same content", (getPath) => fs.writeFileSync(getPath("lib.rs"), "one"), true],
  ["adding an unrelated file", (getPath) => fs.writeFileSync(getPath("other.rs"), ""), true],
  ["editing a source", (getPath) => fs.writeFileSync(getPath("lib.rs"), "two"), false],
  ["deleting a source", (getPath) => fs.rmSync(getPath("lib.rs")), false],
  ["adding a file to an input directory", (getPath) => fs.writeFileSync(getPath("shaders/new.wgsl"), ""), false],
]) {
  test(`${name} leaves the output ${isStillFresh ? "fresh" : "stale"}`, (t) => {
    const { directory, getPath } = createBuildOutput(t);
    change(getPath);
    assert.equal(isFresh(directory, "rustc 1"), isStillFresh);
  });
}

test("the output is stale if the tools changed, or if a source was modified during the build", (t) => {
  assert.equal(isFresh(createBuildOutput(t).directory, "rustc 2"), false);
  assert.equal(isFresh(createBuildOutput(t, 60_000).directory, "rustc 1"), false);
});

test("cargo's list of sources is read with its escaped spaces, and without generated files", (t) => {
  const { getPath } = createBuildOutput(t);
  const paths = ["target/a.wasm:", "src/two words.rs", "target/out/made.rs", "build.rs"];
  fs.writeFileSync(getPath("a.d"), `${paths.map((name) => path.join(root, name).replaceAll(" ", "\\ ")).join(" ")}\n`);
  assert.deepEqual(parseDepInfo(getPath("a.d"), path.join(root, "target")), ["src/two words.rs", "build.rs"]);
});
