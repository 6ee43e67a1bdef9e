// What npm packs, publishes and installs, in a copy of the project whose build writes only the entry points.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { promisify } from "node:util";
import { readJson, root } from "../../scripts/process.mjs";
import { serve } from "../../scripts/serve.mjs";
import { findBrokenLinks, parsePages } from "../docs/pages.mjs";
import { createTempDirectory } from "../support/scratch.mjs";

const manifest = readJson("package.json");
const STUB_BUILD = `import fs from "node:fs";
  fs.mkdirSync("pkg/node", { recursive: true });
  fs.writeFileSync("pkg/node/index.js", "");
  fs.writeFileSync("pkg/cli.js", "console.log('command')");`;

/** Creates an unbuilt copy of the project, an empty client project, and an empty registry on loopback. */
async function createWorkspace(t) {
  const directory = createTempDirectory(t);
  const registry = await serve();
  t.after(registry.close);
  const workspace = { source: path.join(directory, "source"), client: path.join(directory, "client") };
  for (const name of ["README.md", ".gitignore", ...manifest.files.filter((name) => name !== "pkg")]) {
    fs.cpSync(path.join(root, name), path.join(workspace.source, name), { recursive: true });
  }
  const files = {
    "source/package.json": JSON.stringify({ ...manifest, devDependencies: {} }),
    "source/scripts/build.mjs": STUB_BUILD,
    "client/package.json": "{}",
    ".npmrc": `registry=${registry.url}/\n${registry.url.replace("http:", "")}/:_authToken=test\nupdate-notifier=false\naudit=false`,
  };
  for (const [name, text] of Object.entries(files)) {
    fs.mkdirSync(path.dirname(path.join(directory, name)), { recursive: true });
    fs.writeFileSync(path.join(directory, name), text);
  }
  // `npm test` exports its configuration as environment variables, which would override the .npmrc above.
  const env = { PATH: process.env.PATH, HOME: directory };
  const run = (cwd, program, ...args) => promisify(execFile)(program, args, { cwd, env });
  return { ...workspace, run, installed: path.join(workspace.client, "node_modules", manifest.name) };
}

test("the tarball is built, installs without a warning, and has the target of every relative link", async (t) => {
  const { source, client, installed, run } = await createWorkspace(t);
  await run(source, "npm", "pack");
  const { stderr } = await run(client, "npm", "install", path.join(source, `tensorspan-${manifest.version}.tgz`));
  assert.equal(stderr, "");
  assert.ok(fs.existsSync(path.join(installed, "pkg/node/index.js")));
  assert.equal((await run(client, path.join(client, "node_modules/.bin/tensorspan"))).stdout, "command\n");
  const pages = parsePages(installed);
  assert.ok(pages.some(({ file }) => file === "docs/api.md"));
  assert.deepEqual(findBrokenLinks(pages, installed), []);
});

test("npm publish --dry-run builds the package and prints no warning", async (t) => {
  const { source, run } = await createWorkspace(t);
  const { stderr } = await run(source, "npm", "publish", "--dry-run");
  assert.doesNotMatch(stderr, /^npm (warn|error)/im);
  assert.match(stderr, /pkg\/node\/index\.js/);
});

// npm warns about `prepare` when it installs a tarball, and does not run `prepack` for a git dependency. It does run
// `npm install` in the clone, and with it `postprepare`.
test("an install from a git URL builds the package", async (t) => {
  const { source, client, installed, run } = await createWorkspace(t);
  await run(source, "git", "init");
  await run(source, "git", "add", ".");
  await run(source, "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--message=test");
  const { stderr } = await run(client, "npm", "install", `git+${pathToFileURL(source)}`);
  assert.doesNotMatch(stderr, /prepare/);
  assert.ok(fs.existsSync(path.join(installed, "pkg/node/index.js")));
});
