// A file that is replaced while it is being read.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { openSafetensors } from "tensorspan/checkpoint";
import { encodeSafetensorsHeader, join } from "../checkpoint/support.mjs";
import { serveForTest } from "../support/faulty-server.mjs";
import { createRandomBytes, createTempDirectory } from "../support/scratch.mjs";
import { openReader } from "./internals.mjs";

const SIZE = 3_000_000;
const original = createRandomBytes(SIZE);
const replacement = createRandomBytes(SIZE, 1);
const NO_VALIDATOR = { omit: ["etag", "last-modified"] };
const FILE_CHANGED = { status: "Unavailable", code: "FileChanged" };

test("a replaced file is detected by its ETag, date, size or content", async (t) => {
  const cases = [
    [{}, replacement],
    [{ omit: ["etag"] }, replacement],
    [NO_VALIDATOR, original.subarray(0, -1)],
    [NO_VALIDATOR, replacement],
    [{ ...NO_VALIDATOR, ignoreRange: true }, replacement],
  ];
  for (const [faults, newContent] of cases) {
    for (const offset of [0, 20_000, 2_000_000]) {
      const files = { "/a": original };
      const reader = await openReader(`${(await serveForTest(t, files, faults)).url}/a`);
      await reader.read(10_000, 10_000);
      reader.close();
      files["/a"] = newContent;
      await assert.rejects(reader.read(offset, 10_000), FILE_CHANGED);
    }
  }
});

test("without a validator, a replacement between a dropped connection and its resumption is detected", async (t) => {
  const files = { "/a": original };
  const server = await serveForTest(t, files, ({ index }) => {
    if (index === 1) files["/a"] = replacement;
    return { ...NO_VALIDATOR, dropAfter: index === 0 ? 100_000 : Infinity };
  });
  await assert.rejects((await openReader(`${server.url}/a`)).readAll(), FILE_CHANGED);
  assert.equal(server.requests.length, 2);
});

test("without a validator, consecutive reads cost no extra request", async (t) => {
  const server = await serveForTest(t, { "/a": original }, NO_VALIDATOR);
  const reader = await openReader(`${server.url}/a`);
  for (const offset of [0, 50_000, 100_000]) {
    assert.deepEqual(await reader.read(offset, 50_000), original.subarray(offset, offset + 50_000));
  }
  assert.equal(server.requests.length, 3);
});

test("without a validator, no tensor of a second version with the same header is returned", async (t) => {
  const header = encodeSafetensorsHeader(["a", "b", "c"].map((name) => [name, SIZE / 3]));
  const files = { "/m": join(header, original) };
  const { tensors } = await openSafetensors(`${(await serveForTest(t, files, NO_VALIDATOR)).url}/m`);
  assert.deepEqual((await tensors.get("a")).data, original.subarray(0, SIZE / 3));
  files["/m"] = join(header, replacement);
  for (const name of ["c", "c", "b"]) await assert.rejects(tensors.get(name), FILE_CHANGED);
});

test("a local file that is overwritten in place is detected, even with its size and mtime restored", async (t) => {
  const filePath = path.join(createTempDirectory(t), "a");
  const overwrite = (content) => {
    fs.writeFileSync(filePath, content);
    fs.utimesSync(filePath, 1000, 1000);
  };
  overwrite(original.subarray(0, 100));
  const reader = await openReader(filePath);
  fs.chmodSync(filePath, 0o600);
  assert.deepEqual(await reader.read(0, 4), original.subarray(0, 4));
  const reopened = await openReader(filePath);
  overwrite(replacement.subarray(0, 100));
  await assert.rejects(reopened.read(4, 4), FILE_CHANGED);
});

test("a Blob whose file was modified is detected", async (t) => {
  const filePath = path.join(createTempDirectory(t), "a");
  fs.writeFileSync(filePath, original);
  fs.utimesSync(filePath, 1000.25, 1000.25);
  const reader = await openReader(await fs.openAsBlob(filePath));
  await reader.read(0, 4);
  fs.writeFileSync(filePath, replacement);
  await assert.rejects(reader.read(4, 4), FILE_CHANGED);
});
