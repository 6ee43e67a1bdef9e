import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { gguf } from "@huggingface/gguf";
import * as api from "tensorspan";
import { serveForTest } from "../support/faulty-server.mjs";
import { createTempDirectory } from "../support/scratch.mjs";
import { assertMatchesFixture, createNumberedFile, fixture, getFixturePath } from "./support.mjs";

const {
  encodeGguf,
  encodeNpy,
  encodeSafetensors,
  loadNpy,
  openCheckpoint,
  saveGguf,
  saveNpy,
  saveSafetensors,
  Tensor,
} = api;
const matrix = Tensor.from(Float32Array.of(1, 2, 3, 4, 5, 6), [2, 3]);

test("a checkpoint is written back byte for byte as the reference library wrote it", async () => {
  const cases = [
    [encodeSafetensors, "dtypes.safetensors"],
    [encodeGguf, "values.gguf"],
    [encodeGguf, "blocks.gguf"],
    [encodeGguf, "big-endian.gguf", "values.gguf"],
  ];
  for (const [encode, name, result = name] of cases) {
    const { tensors, metadata } = await openCheckpoint(fixture(name));
    assert.deepEqual(await encode(tensors, { metadata }), fixture(result));
    assert.equal(tensors.residentBytes, 0);
    assert.deepEqual(await encode(await tensors.loadAll(), { metadata }), fixture(result));
  }
  assert.deepEqual(await encodeNpy(await loadNpy(fixture("plain.npy"))), fixture("plain.npy"));
});

test("safetensors keeps the input order, packs views, and writes other values as JSON", async () => {
  const bytes = await encodeSafetensors(
    [
      ["2", matrix.reverseDims()],
      ["1", matrix.slice(1)],
    ],
    {
      metadata: [
        ["9", "a"],
        ["3", [1]],
      ],
    },
  );
  const text = Buffer.from(bytes).toString("latin1");
  assert.match(text, /^.{8}\{"__metadata__":\{"9":"a","3":"\[1\]"\},"2":\{"dtype":"F32","shape":\[3,2\].*"1":/s);
  assert.deepEqual([...new Float32Array(bytes.buffer, bytes.length - 36)], [1, 4, 2, 5, 3, 6, 4, 5, 6]);
});

test("a date in the metadata is written as JSON writes it", async () => {
  const { metadata } = await openCheckpoint(await encodeSafetensors({}, { metadata: { saved: new Date(0) } }));
  assert.equal(metadata.get("saved"), "1970-01-01T00:00:00.000Z");
});

test("a rejected or failed write leaves the old file unchanged", async (t) => {
  const directory = createTempDirectory(t);
  const target = path.join(directory, "old");
  fs.writeFileSync(target, "old");
  const blocks = await (await openCheckpoint(fixture("blocks.gguf"))).tensors.get("q4_0");
  const server = await serveForTest(t, { "/m": createNumberedFile(2, 9) }, ({ index }) => index > 0 && { status: 404 });
  const deletedCheckpoint = await openCheckpoint(`${server.url}/m`);
  const combine = ([{ data }]) => Tensor.from(data, undefined, { semantic: { kind: "quantized", scale: 2 } });
  const compose = [{ to: "scaled", parts: ["t0", "t1"], combine }];
  const composed = api.adapt((await openCheckpoint(createNumberedFile(2, 9))).tensors, { compose });
  const attempts = [
    [() => saveSafetensors(composed, target), /"scaled".*lose its scale/],
    [
      () =>
        saveSafetensors(
          [
            ["a", matrix],
            ["a", matrix],
          ],
          target,
        ),
      /old: .*more than once/,
    ],
    [() => saveSafetensors({ __metadata__: matrix }, target), /reserved/],
    [() => saveSafetensors({ blocks }, target), /Dequantize/],
    [() => saveSafetensors(deletedCheckpoint.tensors, target), /404/],
    [() => saveNpy(blocks, target), /Dequantize/],
    [() => saveNpy(Tensor.zeros([1], { dtype: "bfloat16" }), target), /no bfloat16/],
    [() => saveGguf({ a: Tensor.zeros([1], { dtype: "bool" }) }, target), /no bool/],
    [() => saveGguf({ a: Tensor.from(new Uint8Array(34), [32], { dtype: "q4_0" }) }, target), /takes 18 bytes/],
    [() => saveGguf({ blocks: blocks.reverseDims() }, target), /first dimension/],
    [() => saveGguf({ ["n".repeat(64)]: matrix }, target), /63 bytes/],
    [() => saveGguf({}, target, { metadata: api.Metadata.from().with("k", 256, "uint8") }), /"k".*uint8/],
  ];
  for (const [attempt, message] of attempts) await assert.rejects(attempt(), { name: "TensorspanError", message });
  assert.deepEqual([fs.readdirSync(directory), fs.readFileSync(target, "utf8")], [["old"], "old"]);
});

test("a GGUF key is edited in place, and @huggingface/gguf reads the result", async (t) => {
  const target = path.join(createTempDirectory(t), "model.gguf");
  fs.copyFileSync(getFixturePath("blocks.gguf"), target);
  const { tensors, metadata } = await openCheckpoint(target);
  const edited = metadata.with("general.architecture", "fixed").with("general.alignment", 64).with("eps", 0.5);
  await saveGguf(tensors, target, {
    metadata: edited.with("ids", [1, -2]).with("bytes", Uint8Array.of(7)).with("n", 3, "int64"),
  });
  await assertMatchesFixture(await openCheckpoint(target), "blocks.gguf");
  const { typedMetadata, tensorInfos } = await gguf(target, { allowLocalFile: true, typedMetadata: true });
  const typed = Object.entries(typedMetadata)
    .slice(3)
    .map(([key, { value, type, subType }]) => [key, value, subType ?? type]);
  assert.deepEqual(typed, [
    ["general.architecture", "fixed", 8],
    ["general.alignment", 64, 4],
    ["eps", 0.5, 6],
    ["ids", [1, -2], 5],
    ["bytes", [7], 0],
    ["n", 3n, 11],
  ]);
  assert.ok(tensorInfos.every(({ offset }) => offset % 64n === 0n));
});

test("GGUF keeps a tensor's indexing and a key's type, and merges a split model", async () => {
  const { metadata } = await openCheckpoint(fixture("values.gguf"));
  const reopened = await openCheckpoint(await encodeGguf({ matrix }, { metadata: metadata.with("uint16", 7) }));
  assert.deepEqual(await (await reopened.tensors.get("matrix")).toNested(), [
    [1, 2, 3],
    [4, 5, 6],
  ]);
  assert.deepEqual([reopened.metadata.get("uint16"), reopened.metadata.typeOf("uint16")], [7, "uint16"]);
  const split = await openCheckpoint(getFixturePath("split-00001-of-00002.gguf"));
  await assertMatchesFixture(await openCheckpoint(await encodeGguf(split.tensors, split)), "split-00001-of-00002.gguf");
});

test("a stream receives the same bytes for any tensor sizes", async () => {
  const sizes = [3, 2 << 20, 700_000, 700_000, 0, 5];
  const entries = sizes.map((size, index) => [`t${index}`, Tensor.from(new Uint8Array(size).fill(index))]);
  const { readable, writable } = new TransformStream();
  const [written] = await Promise.all([new Response(readable).arrayBuffer(), saveSafetensors(entries, writable)]);
  assert.ok(Buffer.from(written).equals(await encodeSafetensors(entries)));
});

test("computeCheckpointSize returns the length of the encoded file, and reads no tensor data", async (t) => {
  const server = await serveForTest(t, { "/a.safetensors": createNumberedFile(3, 100_001) });
  const { tensors } = await api.openCheckpoint(`${server.url}/a.safetensors`);
  const options = { metadata: { key: "value" } };
  const requestCount = server.requests.length;
  const firstTensors = tensors.subset(["t0"]);
  const sizes = [
    await api.computeCheckpointSize("safetensors", tensors, options),
    await api.computeCheckpointSize("npy", firstTensors),
    await api.computeCheckpointSize("gguf", { a: api.Tensor.zeros([3]) }, options),
  ];
  assert.equal(server.requests.length, requestCount);
  const files = [
    await encodeSafetensors(tensors, options),
    await encodeNpy(await tensors.get("t0")),
    await encodeGguf({ a: api.Tensor.zeros([3]) }, options),
  ];
  assert.deepEqual(
    sizes,
    files.map(({ length }) => length),
  );
  await assert.rejects(api.computeCheckpointSize("npy", tensors), { code: "InvalidArgument" });
});
