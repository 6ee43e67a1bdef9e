// Runs the built command in a temporary directory.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import { openCheckpoint } from "tensorspan";
import { readJson, root } from "../../scripts/process.mjs";
import { createTempDirectory } from "../support/scratch.mjs";

const COMMAND_PATH = path.join(root, readJson("package.json").bin.tensorspan);

/** Creates a directory that holds `files`. Unless `env` sets `HF_ENDPOINT`, the hub is a closed loopback port. */
export function createWorkspace(t, files = {}, env = {}) {
  const directory = createTempDirectory(t);
  const cacheHome = createTempDirectory(t);
  const getPath = (name) => path.join(directory, name);
  const writeFile = (name, content) => fs.writeFileSync(getPath(name), content);
  for (const [name, content] of Object.entries(files)) writeFile(name, content);

  /** Resolves to `{ status, stdout, stderr }`. The promise has the process as `child`. */
  function runCommand(...args) {
    const options = { cwd: directory, env: { HF_ENDPOINT: "http://127.0.0.1:0", XDG_CACHE_HOME: cacheHome, ...env } };
    let child;
    const result = new Promise((resolve) => {
      child = execFile(process.execPath, [COMMAND_PATH, ...args], options, (error, stdout, stderr) =>
        resolve({ status: error ? (error.code ?? error.signal) : 0, stdout, stderr }),
      );
    });
    return Object.assign(result, { child });
  }

  return {
    getPath,
    writeFile,
    runCommand,
    listFiles: () => fs.readdirSync(directory).sort(),
    openFile: (name) => openCheckpoint(getPath(name)),
    /** Returns the output of `inspect --json`, which must succeed. */
    async inspectModel(...args) {
      const { status, stdout, stderr } = await runCommand("inspect", ...args, "--json");
      assert.equal(status, 0, stderr);
      return { ...JSON.parse(stdout), stderr };
    },
    /** Asserts that the command exits with status 2, prints nothing to stdout, and prints `expectedMessage`. */
    async assertFails(args, expectedMessage) {
      const { status, stdout, stderr } = await runCommand(...args);
      assert.deepEqual([status, stdout], [2, ""], args.join(" "));
      assert.match(stderr, expectedMessage);
    },
    assertFilesUnchanged() {
      for (const [name, content] of Object.entries(files)) {
        assert.ok(fs.readFileSync(getPath(name)).equals(Buffer.from(content)), `${name} changed`);
      }
    },
  };
}

/** Collects the text of `stream`. Returns a function that waits until it matches `pattern`, and returns the match. */
export function watchOutput(stream) {
  let output = "";
  stream.on("data", (text) => {
    output += text;
  });
  const endOfStream = once(stream, "end").then(() => true);
  return async (pattern) => {
    while (!pattern.test(output)) {
      const hasEnded = await Promise.race([once(stream, "data").then(() => false), endOfStream]);
      assert.ok(!hasEnded, `the output ended without ${pattern}: ${output}`);
    }
    return pattern.exec(output);
  };
}
