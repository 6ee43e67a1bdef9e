import assert from "node:assert/strict";
import fs from "node:fs";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { encodeGguf, encodeSafetensors, loadNpy, Tensor } from "tensorspan";
import { encodeTinyLlama } from "../../scripts/build/samples.mjs";
import { expected, getFixturePath, sha256 } from "../checkpoint/support.mjs";
import { serveForTest } from "../support/faulty-server.mjs";
import { createTensor } from "../support/models.mjs";
import { OnnxWriter } from "../support/onnx-writer.mjs";
import { createWorkspace } from "./support.mjs";

test("convert preserves the values of torch, GGUF and npy tensors", async (t) => {
  const { runCommand, openFile, getPath } = createWorkspace(t);
  for (const file of ["training.pt", "blocks.gguf"]) {
    assert.equal((await runCommand("convert", getFixturePath(file), "out.safetensors")).status, 0);
    const { tensors } = await openFile("out.safetensors");
    for (const { name, shape, sha256: hash } of expected[file]) {
      assert.deepEqual(tensors.entry(name).shape, file.endsWith("gguf") ? shape.toReversed() : shape);
      assert.equal(sha256(await (await tensors.get(name)).bytes()), hash, name);
    }
  }
  await runCommand("convert", getFixturePath("training.pt"), "out.gguf", "--tensor", "*.base", "--dtype", "bfloat16");
  assert.deepEqual(
    [...(await openFile("out.gguf")).tensors].map(({ dtype, shape }) => [dtype, shape]),
    [["bfloat16", [6, 4]]],
  );
  await runCommand("convert", "out.gguf", "out.npy");
  assert.deepEqual(await (await loadNpy(getPath("out.npy"))).toNested(), await createTensor([4, 6]).toNested());
});

test("convert edits a GGUF in place, and an invalid edit leaves it unchanged", async (t) => {
  const original = await encodeTinyLlama();
  const { runCommand, assertFails, assertFilesUnchanged, openFile, getPath } = createWorkspace(t, {
    "a.gguf": original,
  });
  const inPlace = ["convert", "a.gguf", "a.gguf"];
  for (const edit of ["llama.block_count=-1", "big:float32=1e39", "ids:int64[]=[9007199254740993]"]) {
    await assertFails([...inPlace, "--set", edit], /metadata key/);
  }
  assertFilesUnchanged();
  await runCommand(...inPlace, "--set=llama.block_count=7", "--set=my.list:int8[]=[1,2]", "--remove=general.name");
  const { metadata } = await openFile("a.gguf");
  assert.deepEqual([metadata.get("llama.block_count"), metadata.typeOf("llama.block_count")], [7, "uint32"]);
  assert.deepEqual([metadata.typeOf("my.list"), metadata.has("general.name")], ["int8[]", false]);
  assert.deepEqual(new Uint8Array(fs.readFileSync(getPath("a.gguf")).subarray(-90_000)), original.subarray(-90_000));
});

test("a lossy conversion does not replace its input, by any path", async (t) => {
  const files = {
    "model.safetensors": await encodeSafetensors({ a: createTensor([4]), b: createTensor([4]) }),
    "quantized.gguf": await encodeTinyLlama(),
  };
  const { assertFails, assertFilesUnchanged, getPath } = createWorkspace(t, files);
  fs.symlinkSync("model.safetensors", getPath("symlink.safetensors"));
  fs.symlinkSync("model.safetensors", getPath("symlink.gguf"));
  fs.linkSync(getPath("model.safetensors"), getPath("z-hard-link.safetensors"));
  for (const [input, output, ...options] of [
    ["model.safetensors", "model.safetensors", "--tensor=a"],
    [".", getPath("model.safetensors"), "--dtype=float16"],
    ["model.safetensors", "symlink.safetensors", "--dtype=bfloat16"],
    ["symlink.safetensors", "z-hard-link.safetensors", "--tensor=b"],
    ["model.safetensors", "symlink.gguf"],
    ["quantized.gguf", "quantized.gguf", "--dtype=float32"],
  ]) {
    await assertFails(["convert", input, output, ...options], /is the input file/);
  }
  assertFilesUnchanged();
});

test("a lossless conversion may replace its input", async (t) => {
  const file = await encodeSafetensors({ a: await createTensor([4]).cast("float16") });
  const { runCommand, openFile } = createWorkspace(t, { "a.safetensors": file });
  await runCommand("convert", "a.safetensors", "a.safetensors", "--tensor=*", "--dtype=float32");
  assert.deepEqual((await (await openFile("a.safetensors")).tensors.get("a")).data, Float32Array.of(0, 1, 2, 3));
});

test("convert does not replace a shard, a split part or external data", async (t) => {
  const onnx = new OnnxWriter();
  const weights = ["used.bin", "data.npy"].map((location) => onnx.addExternalWeight([4], { location }));
  onnx.addIdentityOutput(onnx.addNode("Add", weights), "sum", "float32", [4]);
  const files = {
    "model.safetensors.index.json": JSON.stringify({ weight_map: { a: "first.safetensors", b: "second.safetensors" } }),
    "first.safetensors": await encodeSafetensors({ a: createTensor([4]) }),
    "second.safetensors": await encodeSafetensors({ b: createTensor([4]) }),
    "a-00002-of-00003.gguf": await encodeTinyLlama(),
    "model.onnx": onnx.encode(),
    "used.bin": Buffer.alloc(16),
    "data.npy": Buffer.alloc(16),
  };
  const { runCommand, assertFails, assertFilesUnchanged, getPath } = createWorkspace(t, files);
  fs.symlinkSync("second.safetensors", getPath("link.safetensors"));
  for (const args of [
    [".", "first.safetensors"],
    [".", "link.safetensors"],
    ["a-00002-of-00003.gguf", "a-00002-of-00003.gguf", "--set=a=b"],
    ["model.onnx", "data.npy", `--tensor=${weights[0]}`],
  ]) {
    await assertFails(["convert", ...args], /one part of a split model/);
  }
  assertFilesUnchanged();
  for (const outputState of ["new", "existing"]) {
    assert.equal((await runCommand("convert", ".", "whole.safetensors")).status, 0, outputState);
  }
});

test("a cast that overflows is an error, and an infinity in the input is not", async (t) => {
  // A q8_0 block with the scale 1024 (float16 0x6400) and the quants 100.
  const block = Tensor.from(Uint8Array.of(0x00, 0x64, ...Array(32).fill(100)), [32], { dtype: "q8_0" });
  const files = {
    "dense.safetensors": await encodeSafetensors({
      large: Tensor.from([1, -1e5, Infinity]),
      largest: Tensor.from([3.4e38]),
      double: Tensor.from(Float64Array.of(1e39)),
      fits: Tensor.from([65_504, -Infinity, NaN]),
    }),
    "quantized.gguf": await encodeGguf({ block }),
  };
  const { runCommand, assertFails, listFiles, openFile } = createWorkspace(t, files);
  for (const [input, name, dtype] of [
    ["dense.safetensors", "large", "float16"],
    ["dense.safetensors", "largest", "bfloat16"],
    ["dense.safetensors", "double", "float32"],
    ["quantized.gguf", "block", "float16"],
  ]) {
    const args = ["convert", input, "out.safetensors", `--tensor=${name}`, `--dtype=${dtype}`];
    await assertFails(args, new RegExp(`"${name}".*overflow ${dtype}`));
  }
  assert.deepEqual(listFiles(), Object.keys(files));
  await runCommand("convert", "dense.safetensors", "out.safetensors", "--tensor=fits", "--dtype=float16");
  const converted = await (await openFile("out.safetensors")).tensors.get("fits");
  assert.deepEqual(await converted.toNested(), [65_504, -Infinity, NaN]);
});

for (const [signalName, expectedStatus] of Object.entries({ SIGINT: 130, SIGTERM: 143, SIGHUP: 129 })) {
  test(`a repeated ${signalName} ends a conversion with status ${expectedStatus} and leaves no file`, async (t) => {
    const file = await encodeSafetensors({ a: Tensor.zeros([1 << 18]) });
    const stallAfterHeader = ({ headers }) => !headers.range.startsWith("bytes=0-") && { stallAfter: 0 };
    const server = await serveForTest(t, { "/a.safetensors": file }, stallAfterHeader);
    const { runCommand, listFiles } = createWorkspace(t);
    const result = runCommand("convert", `${server.url}/a.safetensors`, "b.gguf");
    while (listFiles().length === 0 && result.child.exitCode === null) await sleep(10);
    result.child.kill(signalName);
    result.child.kill(signalName);
    assert.equal((await result).status, expectedStatus);
    assert.deepEqual(listFiles(), []);
  });
}
