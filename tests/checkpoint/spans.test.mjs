import assert from "node:assert/strict";
import { test } from "node:test";
import { openCheckpoint } from "tensorspan";
import {
  createNumberedFile,
  createRecordingSource,
  encodeZip64,
  expected,
  getFixturePath,
  pickleStateDict,
  sha256,
} from "./support.mjs";

async function concatenateValues(spanTensors) {
  const parts = [];
  for await (const tensor of spanTensors)
    parts.push(await (tensor.quantized ? await tensor.dequantize() : tensor).bytes());
  return Buffer.concat(parts);
}

for (const file of [
  "dtypes.safetensors",
  "training.pt",
  "deflated.npz",
  "stored.npz",
  "fortran.npy",
  "big.npy",
  "blocks.gguf",
]) {
  test(`the spans of each tensor of ${file} concatenate to its values`, async () => {
    const { format, tensors } = await openCheckpoint(getFixturePath(file));
    for (const { name, shape, sha256: hash } of expected[file]) {
      const elementCount = shape.reduce((a, b) => a * b, 1);
      const splitIndex = Math.floor(elementCount / 3);
      const spans = [
        { start: 0, count: splitIndex },
        { start: splitIndex, count: elementCount - splitIndex },
      ];
      assert.equal(
        sha256(await concatenateValues(tensors.readSpans(name, spans, { order: format === "gguf" ? "F" : "C" }))),
        hash,
        name,
      );
    }
  });
}

test("a span costs only its own bytes, in a torch archive too", async () => {
  const size = 1 << 20;
  const pickle = pickleStateDict([{ name: "t1", key: "0", count: size }]);
  for (const file of [
    createNumberedFile(2, size),
    encodeZip64([
      ["a/data.pkl", pickle],
      ["a/data/0", Buffer.alloc(size, 1)],
    ]),
  ]) {
    const source = createRecordingSource(file);
    const { tensors } = await openCheckpoint(source);
    source.reads.length = 0;
    assert.deepEqual(
      await concatenateValues(tensors.readSpans("t1", [{ start: size - 100, count: 100 }])),
      Buffer.alloc(100, 1),
    );
    assert.ok(source.reads.reduce((sum, { length }) => sum + length, 0) <= 116);
  }
});

test("a span outside the tensor, or across a block, is rejected", async () => {
  const { tensors } = await openCheckpoint(getFixturePath("blocks.gguf"));
  for (const [start, count, order] of [
    [16, 32, "F"],
    [0, 224, "F"],
    [-32, 32, "F"],
    [0, 32, "C"],
  ]) {
    await assert.rejects(concatenateValues(tensors.readSpans("q8_0", [{ start, count }], { order })), {
      status: "InvalidArgument",
    });
  }
});
