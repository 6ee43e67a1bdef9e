// The pages that scripts/docs.mjs writes.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import * as tensorspan from "tensorspan";
import { listUndocumented, readApi, renderApiPage } from "../../scripts/docs/api.mjs";
import { renderNotices } from "../../scripts/docs/notices.mjs";
import { listFiles, root } from "../../scripts/process.mjs";
import { ensureRust } from "../../scripts/tools/rust.mjs";
import { readText } from "./pages.mjs";

const assertUpToDate = (file, text) =>
  assert.ok(readText(file) === text, `${file} is stale. Run \`node scripts/docs.mjs\``);
const api = readApi();

test("the API reference is up to date", () => assertUpToDate("docs/api.md", renderApiPage(api)));

test("every public export and member has a comment", () => assert.deepEqual(listUndocumented(api), []));

test("the API reference has everything that the package exports", () => {
  const page = readText("docs/api.md");
  assert.deepEqual(
    Object.keys(tensorspan).filter((name) => !page.includes(`\n### ${name}\n`)),
    [],
  );
});

test("the third-party notices are up to date", async () => {
  await ensureRust();
  assertUpToDate("THIRD-PARTY-NOTICES.md", renderNotices());
});

test("the notices name each library whose paths are in the built package", () => {
  // Rust keeps source paths for its panics, and esbuild names each file that it bundles.
  const pathPattern =
    /registry[\\/]src[\\/][^\\/]+[\\/]([\w-]+?)-(\d+\.\d+\.\d+)|^\/\/ node_modules\/((?:@[\w-]+\/)?[\w.-]+)/gm;
  const builtFiles = [...listFiles("pkg", ".wasm"), ...listFiles("pkg", ".js")];
  const matches = builtFiles.flatMap((file) => [
    ...fs.readFileSync(path.join(root, file), "latin1").matchAll(pathPattern),
  ]);
  const names = new Set(matches.map(([, crate, version, npm]) => (npm ? `[${npm} ` : `[${crate} ${version}]`)));
  assert.ok([...names].some((name) => name.startsWith("[symphonia")));
  const page = readText("THIRD-PARTY-NOTICES.md");
  assert.deepEqual(
    [...names].filter((name) => !page.includes(name)),
    [],
  );
});
