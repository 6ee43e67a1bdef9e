// Temporary data for tests.
import { createCipheriv } from "node:crypto";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";

/** Returns `length` incompressible pseudorandom bytes, determined by `seed`. */
export function createRandomBytes(length, seed = 0) {
  const cipher = createCipheriv("aes-128-ctr", Buffer.alloc(16, seed), Buffer.alloc(16));
  return new Uint8Array(cipher.update(Buffer.alloc(length)));
}

/** Creates a directory that is removed when the test `t` ends. */
export function createTempDirectory(t) {
  const directory = fs.mkdtempSync(path.join(os.tmpdir(), "tensorspan test "));
  t.after(() => fs.rmSync(directory, { recursive: true, force: true }));
  return directory;
}

/** Writes `files`, which maps relative paths to contents, to a new `createTempDirectory`, and returns its path. */
export function writeTempDirectory(t, files) {
  const directory = createTempDirectory(t);
  for (const [name, content] of Object.entries(files)) {
    fs.mkdirSync(path.dirname(path.join(directory, name)), { recursive: true });
    fs.writeFileSync(path.join(directory, name), content);
  }
  return directory;
}
