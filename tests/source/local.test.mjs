import assert from "node:assert/strict";
import { File } from "node:buffer";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { tempDirectoryPath } from "tensorspan";
import { createRandomBytes, createTempDirectory } from "../support/scratch.mjs";
import { getTargetExtension, openReader, writeTarget } from "./internals.mjs";

const file = createRandomBytes(200_000);
const readSlice = async (offset, length) => file.slice(offset, offset + length);

test("every kind of source returns the same bytes", async (t) => {
  const directory = createTempDirectory(t);
  const filePath = path.join(directory, "a b.bin");
  fs.writeFileSync(filePath, file);
  const sources = [
    () => Buffer.concat([Buffer.alloc(3), file]).subarray(3),
    () => file.slice().buffer,
    () => new Blob([file]),
    () => [new File([file], "a")],
    () => new Response(new Blob([file.subarray(0, 100), file.subarray(100, 9000), file.subarray(9000)]).stream()),
    () => filePath,
    () => directory,
    () => pathToFileURL(filePath),
    () => `data:;base64,${Buffer.from(file).toString("base64")}`,
    () => ({ read: readSlice }),
    () => ({ size: file.length, read: (offset, length) => readSlice(offset, Math.min(length, 5000)) }),
  ];
  for (const source of sources) {
    const reader = await openReader(source());
    assert.deepEqual(await reader.read(50, 8000), file.subarray(50, 8050));
    const ranges = [10, 40, 45, 150_000].map((offset) => ({ offset, length: 20 }));
    let count = 0;
    await reader.readRanges(ranges, ({ offset }, bytes) => {
      assert.deepEqual(bytes, file.subarray(offset, offset + 20));
      count++;
    });
    assert.equal(count, ranges.length);
    assert.equal(await reader.findSize(), file.length);
    assert.deepEqual(await reader.read(199_990, 100), file.subarray(199_990));
    await assert.rejects(reader.readExactly(199_990, 11), { status: "InvalidArgument" });
    assert.deepEqual(await (await openReader(source())).readAll(), file);
  }
});

test("siblings are found in a directory, in a File[] and through a ByteSource", async (t) => {
  const directory = createTempDirectory(t);
  fs.writeFileSync(path.join(directory, "a"), "a");
  fs.writeFileSync(path.join(directory, "b"), file);
  const fileList = [new File([file], "b"), new File(["a"], "a")];
  const byteSource = { read: readSlice, sibling: (name) => (name === "b" ? file : undefined) };
  for (const source of [directory, fileList, byteSource]) {
    const reader = await openReader(source, {}, (names) => names.filter((name) => name === "a"));
    assert.deepEqual(await (await reader.openSibling("b")).readAll(), file);
    await assert.rejects(reader.openSibling("missing"), { status: "NotFound", message: /missing/ });
  }
  await assert.rejects(openReader(directory), { status: "InvalidArgument", message: /a, b/ });
  await assert.rejects((await openReader(file)).openSibling("b"), { status: "NotFound" });
});

test("a missing, changed or invalid source is a typed error", async (t) => {
  const filePath = path.join(createTempDirectory(t), "a");
  await assert.rejects(openReader(filePath), { status: "NotFound" });
  fs.writeFileSync(filePath, file);
  const reader = await openReader(filePath);
  fs.appendFileSync(filePath, "more");
  await assert.rejects(reader.read(0, 4), { status: "Unavailable", message: /changed/ });
  for (const source of [undefined, 7, {}, [1], ""])
    await assert.rejects(openReader(source), { status: "InvalidArgument" });
  for (const options of [{ signal: new AbortController() }, { onProgress: true }]) {
    await assert.rejects(openReader(file, options), { status: "InvalidArgument" });
  }
  const { buffer } = file.slice();
  const transferredReader = await openReader(buffer);
  structuredClone(buffer, { transfer: [buffer] });
  await assert.rejects(transferredReader.read(0, 4), { status: "InvalidArgument", message: /transferred/ });
  await assert.rejects((await openReader(file, { limits: { typo: 1 } })).readAll(), { message: /limits\.typo/ });
});

test("a path is replaced only by a complete file, and keeps its symlinks and permissions", async (t) => {
  const directory = createTempDirectory(t);
  const real = path.join(directory, "real");
  const link = path.join(directory, "link");
  fs.writeFileSync(real, "old", { mode: 0o600 });
  fs.symlinkSync(real, link);
  function* generateChunksThenFail() {
    yield file;
    throw new RangeError("no more");
  }
  await assert.rejects(writeTarget(link, generateChunksThenFail()), RangeError);
  assert.equal(fs.readFileSync(real, "utf8"), "old");
  await writeTarget(link, [file.subarray(0, 9), file.subarray(9)]);
  assert.deepEqual(new Uint8Array(fs.readFileSync(real)), file);
  assert.equal(fs.statSync(real).mode & 0o777, 0o600);
  assert.deepEqual(fs.readdirSync(directory).sort(), ["link", "real"]);
  await assert.rejects(writeTarget(path.join(directory, "no/such"), file), { status: "NotFound" });
  await assert.rejects(writeTarget(directory, file), { status: "InvalidArgument" });
});

test("a stream target is written and closed", async () => {
  const { readable, writable } = new TransformStream();
  const [written] = await Promise.all([new Response(readable).arrayBuffer(), writeTarget(writable, file)]);
  assert.deepEqual(new Uint8Array(written), file);
  assert.deepEqual([writable, "a.b/c", "a/.png", "a/b.c.PNG"].map(getTargetExtension), ["", "", "", "png"]);
});

test("the temporary directory follows TMPDIR, and must exist", (t) => {
  const directory = createTempDirectory(t);
  const previousTmpdir = process.env.TMPDIR;
  t.after(() => {
    if (previousTmpdir === undefined) delete process.env.TMPDIR;
    else process.env.TMPDIR = previousTmpdir;
  });
  process.env.TMPDIR = directory;
  assert.equal(tempDirectoryPath(), directory);
  fs.writeFileSync(`${directory}/file`, "");
  for (const name of ["missing", "file"]) {
    process.env.TMPDIR = `${directory}/${name}`;
    assert.throws(tempDirectoryPath, { status: "NotFound", message: /TMPDIR/ });
  }
});

test("a long read of a file returns its concurrent chunks in order", async (t) => {
  const filePath = path.join(createTempDirectory(t), "long.bin");
  const contents = createRandomBytes(45_000_001);
  fs.writeFileSync(filePath, contents);
  const loadedCounts = [];
  const reader = await openReader(filePath, { onProgress: ({ loaded }) => loadedCounts.push(loaded) });
  assert.ok(Buffer.from(contents).equals(await reader.readAll()), "the bytes differ");
  assert.equal(loadedCounts.at(-1), contents.length);
  assert.ok(Buffer.from(contents.subarray(7, -9)).equals(await reader.read(7, contents.length - 16)));
});
