import assert from "node:assert/strict";
import { test } from "node:test";
import { Tensor } from "tensorspan";
import { createRandom, createRandomImage } from "./reference.mjs";

const invalidArgument = (message) => ({ name: "TensorspanError", status: "InvalidArgument", message });
const createRange = (shape, options) =>
  Tensor.from(
    Float32Array.from({ length: shape.reduce((a, b) => a * b) }, (_, i) => i),
    shape,
    options,
  );

test("from wraps typed arrays and raw bytes, and converts plain arrays", async () => {
  const floats = new Float32Array([1, 2, 3, 4]);
  assert.equal(Tensor.from(floats, [2, 2]).data.buffer, floats.buffer);
  assert.deepEqual(Tensor.from(new Uint8Array(floats.buffer), [4], { dtype: "float32" }).data, floats);
  assert.deepEqual(Tensor.from(new Uint8Array([9, 1, 2]).subarray(1), [], { dtype: "uint16" }).data[0], 0x201);
  assert.deepEqual(
    Tensor.from([[101, 2 ** 40]], undefined, { dtype: "int64" }).data,
    BigInt64Array.of(101n, 2n ** 40n),
  );
  assert.deepEqual(
    [3.5, [1n], [true]].map((values) => Tensor.from(values).dtype),
    ["float32", "int64", "bool"],
  );
  assert.deepEqual(await Tensor.from([[1.5], [-2]], undefined, { dtype: "bfloat16" }).toNested(), [[1.5], [-2]]);
  assert.deepEqual(await Tensor.from([1, 2], [2], { dtype: "complex64" }).toNested(), [
    [1, 0],
    [2, 0],
  ]);
  assert.deepEqual(await Tensor.zeros([2], { dtype: "bool" }).toNested(), [false, false]);
});

test("errors for invalid arguments name the violated invariant", () => {
  const fourFloats = new Float32Array(4);
  const cyclic = [];
  cyclic.push(cyclic);
  for (const [createTensor, message] of [
    [() => Tensor.from(new Int32Array(4), [4], { dtype: "float32" }), /dtype int32, expected float32/],
    [() => Tensor.from(fourFloats, [5]), /needs 20 bytes, but the data has 16/],
    [() => Tensor.from(fourFloats, [-4]), /non-negative integers/],
    [() => Tensor.from([1, 2], [3]), /3 elements, but the data has 2/],
    [() => Tensor.from([[1], [2, 3]]), /ragged/],
    [() => Tensor.from(cyclic), /at most 64 axes/],
    [() => Tensor.from(["1"]), /got string/],
    [() => Tensor.from([256], [1], { dtype: "uint8" }), /uint8 cannot represent 256/],
    [() => Tensor.from([0.5], [1], { dtype: "int64" }), /int64 cannot represent 0.5/],
    [() => Tensor.zeros([1], { dtype: "f32" }), /unknown dtype f32/],
    [() => Tensor.zeros([1], { device: "cuda" }), /got cuda/],
    [() => Tensor.from(fourFloats, [2, 2], { strides: [12, 4] }), /bytes 0 to 20, but the storage has 16/],
    [() => Tensor.from(fourFloats, [2], { strides: [-4] }), /bytes -4 to 4/],
    [() => Tensor.from(fourFloats, [2], { strides: [1] }), /multiples of the element size 4/],
    [() => Tensor.from(fourFloats, [2, 2], { strides: [4] }), /one entry for each of 2 axes/],
    [() => Tensor.from(fourFloats, [2, 2], { axes: ["H"] }), /one tag for each of 2 axes/],
    [() => Tensor.from(fourFloats, [2, 2], { axes: ["H", "H"] }), /H is used twice/],
    [
      () => Tensor.from(fourFloats, [1, 1, 4], { semantic: { kind: "image", pixelFormat: "RGB" } }),
      /3 channels, got 4/,
    ],
    [() => Tensor.from(fourFloats, [2, 2], { semantic: { kind: "image", pixelFormat: "NV12" } }), /fromPlanes/],
    [() => Tensor.from(fourFloats, [4], { semantic: { kind: "text" } }), /must be uint8/],
    [
      () => Tensor.from(fourFloats, [4], { semantic: { kind: "quantized", scale: [1, 2], axis: 0 } }),
      /one number for each index/,
    ],
    [() => Tensor.from(fourFloats, [4], { semantic: { kind: "tiled", tile: [3] } }), /bytes 0 to 24/],
    [() => Tensor.from(fourFloats).reshape([3, -1]), /element counts differ/],
    [() => Tensor.from(fourFloats, [2, 2]).permute([0, 0]), /each of the 2 axes exactly once/],
    [() => Tensor.from(fourFloats).slice(4), /index 4 is out of range for axis 0/],
    [() => Tensor.from(fourFloats).slice([0, 4, 0]), /nonzero step/],
    [() => Tensor.fromPlanes({ format: "NV12", width: 3, height: 3, data: new Uint8Array(16) }), /plane UV needs/],
    [
      () => Tensor.fromPlanes({ format: "NV12", width: 4, height: 2, data: fourFloats, planes: [{ stride: 3 }, {}] }),
      /stride/,
    ],
  ]) {
    assert.throws(createTensor, invalidArgument(message));
  }
  assert.throws(() => Tensor.zeros([2 ** 25, 2 ** 25]), { status: "ResourceExhausted" });
});

test("a dtype passed as the options is rejected", () => {
  for (const createTensor of [() => Tensor.from([1], [1], "int64"), () => Tensor.zeros([1], "int64")]) {
    assert.throws(createTensor, { status: "InvalidArgument", message: /options/ });
  }
});

test("views share memory and report their layout", () => {
  const tensor = createRange([2, 3, 4], { axes: ["C", "H", "W"], route: { name: "y\n", index: 0 }, readOnly: true });
  const view = tensor.permute([1, 2, 0]).slice([1], [null, null, -2]);
  assert.deepEqual([view.shape, view.strides, view.byteOffset], [[2, 2, 2], [16, -8, 48], 28]);
  assert.deepEqual([view.height, view.width, view.channels, view.byteLength, view.storageBytes], [2, 2, 2, 32, 96]);
  const summary = 'Tensor(float32 [2, 2, 2], cpu, HWC, strides [16, -8, 48], offset 28, output "y\\n", read-only)';
  assert.equal(`${view}`, summary);
  assert.equal(tensor.slice(1).reshape([-1]).data.buffer, tensor.data.buffer);
  assert.deepEqual(tensor.slice(null, null, [0, 2]).reshape([6, 2]).strides, [16, 4]);
  assert.ok(view.hasType({ dtype: "float32", shape: [2, 2, 2] }) && !view.hasType({ dtype: "float32", shape: [8] }));
});

test("data names the required conversion when it cannot return an array", () => {
  assert.throws(() => createRange([2, 3]).reverseDims().data, invalidArgument(/contiguous\(\)/));
  assert.throws(() => Tensor.zeros([1], { dtype: "bfloat16" }).data, invalidArgument(/cast\("float32"\)/));
  assert.throws(() => Tensor.from(new Uint8Array(18), [32], { dtype: "q4_0" }).data, invalidArgument(/dequantize/));
});

test("a view keeps only the semantic that remains valid", async () => {
  const image = createRange([2, 2, 3], { semantic: { kind: "image", pixelFormat: "RGB" } });
  assert.equal(image.permute([2, 0, 1]).slice(null, [1]).pixelFormat, "RGB");
  assert.deepEqual(image.reshape([1, 2, 2, 3]).axes, ["N", "H", "W", "C"]);
  assert.deepEqual([image.permute([2, 0, 1]).layout, image.reshape([-1]).layout], ["CHW", undefined]);
  assert.deepEqual(image.slice(null, null, [null, null, -1]).semantic, { kind: "image" });
  assert.equal(image.reshape([12]).semantic, undefined);
  const weights = Tensor.zeros([2, 3], { dtype: "int8", semantic: { kind: "quantized", scale: [1, 2, 3], axis: 1 } });
  const expected = { kind: "quantized", scale: [3, 1], zeroPoint: 0, axis: 0 };
  assert.deepEqual(weights.reverseDims().slice([null, null, -2]).semantic, expected);
  assert.equal((await Tensor.fromText("a").cast("int32")).semantic, undefined);
});

test("a reshape keeps the scales of a quantized axis, or is rejected", async () => {
  const semantic = { kind: "quantized", scale: [10, 100], axis: 0 };
  const weights = Tensor.from(Int8Array.of(1, 2, 3, 4), [2, 2], { semantic });
  assert.deepEqual([...(await weights.reshape([1, 2, 1, 2]).dequantize()).data], [10, 20, 300, 400]);
  assert.throws(() => weights.reshape([4]), { status: "InvalidArgument", message: /scales of axis 0/ });
});

test("quantized blocks are never split or reordered", async () => {
  const blocks = createRandom(1).bytes(3 * 36);
  const rows = Tensor.from(blocks, [3, 64], { dtype: "q4_0" });
  assert.deepEqual([rows.quantized, rows.byteLength], [true, 108]);
  assert.deepEqual(await (await rows.reverseDims().clone()).bytes(), blocks);
  assert.deepEqual([...(await rows.slice([0, 3, 2]).bytes())], [...blocks.subarray(0, 36), ...blocks.subarray(72)]);
  assert.throws(() => rows.slice(null, [0, 16]), invalidArgument(/cannot slice axis 1/));
  assert.throws(
    () => Tensor.from(blocks.subarray(1), [3, 64], { dtype: "q4_0" }),
    invalidArgument(/complete q4_0 blocks/),
  );
  await assert.rejects(rows.cast("float32"), invalidArgument(/dequantize/));
});

test("text round-trips through UTF-8", async () => {
  const text = "\ufeffé😀";
  assert.deepEqual([Tensor.fromText(text).shape, await Tensor.fromText(text).toText()], [[9], text]);
  await assert.rejects(Tensor.fromText("é").slice([1]).toText(), invalidArgument(/not valid UTF-8/));
});

test("planes are looked up by role, and viewed in place", async () => {
  const { image, packed, getYuv } = createRandomImage(createRandom(3), "NV12", 5, 3);
  const tensor = Tensor.fromPlanes(image);
  assert.deepEqual([tensor.isComposite, tensor.pixelFormat, tensor.width, tensor.height], [true, "NV12", 5, 3]);
  assert.deepEqual([tensor.byteLength, tensor.hasPlane("UV"), tensor.hasPlane("U")], [27, true, false]);
  assert.deepEqual((await tensor.plane("UV").toNested())[1][2], getYuv(4, 2).slice(1));
  assert.throws(() => tensor.plane("V"), { status: "NotFound", message: /Available planes: Y, UV/ });
  assert.throws(() => tensor.reshape([15]), invalidArgument(/plane\(role\)/));
  const mapping = await tensor.lock("readWrite");
  assert.deepEqual([...mapping.plane("UV")], packed.slice(15));
  mapping.plane("Y").fill(7);
  await mapping.unlock();
  assert.equal(getYuv(4, 2)[0], 7);

  const planes = [4, 1, 1].map((length, index) => ({ data: new Uint8Array(length).fill(index) }));
  const separate = Tensor.fromPlanes({ format: "I420", width: 2, height: 2, planes });
  assert.deepEqual([...(await separate.payloadBytes())], [0, 0, 0, 0, 1, 2]);
});

test("toRgb reorders, drops alpha and repeats gray", async () => {
  for (const [pixelFormat, pixel, rgb] of [
    ["GRAY", [5], [5, 5, 5]],
    ["GRAYA", [5, 9], [5, 5, 5]],
    ["BGR", [1, 2, 3], [3, 2, 1]],
    ["RGBA", [1, 2, 3, 4], [1, 2, 3]],
    ["BGRA", [1, 2, 3, 4], [3, 2, 1]],
  ]) {
    const createRow = (values) => Array.from({ length: 99 }, (_, x) => values.map((value) => value + x));
    const image = Tensor.from([createRow(pixel)], undefined, {
      dtype: "uint8",
      semantic: { kind: "image", pixelFormat },
    });
    assert.deepEqual(await (await image.toRgb()).toNested(), [createRow(rgb)], pixelFormat);
  }
});
