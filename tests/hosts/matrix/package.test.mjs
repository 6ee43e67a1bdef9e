// The package as seen by npm and by package linters.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { gzipSync } from "node:zlib";
import { buildModule, MODULES } from "../../../scripts/build/wasm.mjs";
import { listFiles, root } from "../../../scripts/process.mjs";
import { ensureHostTools } from "../../../scripts/tools/runtimes.mjs";
import { ensureRust } from "../../../scripts/tools/rust.mjs";
import { createEmptyProject, createProject } from "../project.mjs";
import { startWorkload } from "../workload.mjs";

/** The documented maximum gzipped size of each module, in kilobytes. */
const BUDGETS = {
  tensor: 100,
  checkpoint: 150,
  image: 400,
  "image-encoder": 150,
  tokenizer: 400,
  constraint: 600,
  audio: 400,
  "opus-aac": 400,
  video: 200,
  runtime: 1200,
};

const project = createProject();
const getToolPath = (name) => path.join(ensureHostTools(), "node_modules/.bin", name);

test("publint reports no problem", async () => {
  assert.match(await project.run(process.execPath, getToolPath("publint"), "--strict", project.tarball), /All good!/);
});

test("are-the-types-wrong finds no problem for an ES module", async () => {
  await project.run(
    process.execPath,
    getToolPath("attw"),
    "--profile=esm-only",
    "--no-definitely-typed",
    project.tarball,
  );
});

test("every wasm file is within its budget", () => {
  const modules = listFiles(project.getPath("node_modules/tensorspan/pkg/wasm")).map((file) => {
    const module = path.basename(file, ".wasm").replace(/^runtime-.*/, "runtime");
    assert.ok(gzipSync(fs.readFileSync(file)).length <= 1000 * BUDGETS[module], file);
    return module;
  });
  assert.deepEqual(new Set(modules), new Set(Object.keys(BUDGETS)));
});

test("the build has those budgets, and fails on a module that is one byte over", async () => {
  for (const [module, kilobytes] of Object.entries(BUDGETS)) assert.equal(MODULES[module].budget, 1000 * kilobytes);
  await ensureRust();
  MODULES.tensor.budget = gzipSync(fs.readFileSync(path.join(root, "pkg/wasm/tensor.wasm"))).length;
  buildModule("tensor", { quick: false });
  MODULES.tensor.budget--;
  assert.throws(() => buildModule("tensor", { quick: false }), /tensor\.wasm is over its budget/);
});

test("the last commit installs from a git URL, and works", async (t) => {
  // The clone's build finds this checkout's modules there, and compiles only those whose sources differ.
  process.env.CARGO_TARGET_DIR = path.resolve(root, process.env.CARGO_TARGET_DIR ?? "target");
  const user = createEmptyProject();
  const commit = (await user.run("git", "-C", root, "rev-parse", "HEAD")).trim();
  user.install(`git+${pathToFileURL(root)}#${commit}`, "--prefer-offline");
  const workload = await startWorkload(user);
  t.after(workload.close);
  const [results] = await Promise.all([workload.waitForReport(), user.run(process.execPath, "main.js")]);
  workload.checkResults(results, { threads: true, codecs: true });
  assert.match(await user.run(user.getPath("node_modules/.bin/tensorspan"), "--help"), /inspect/);
});
