import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { memoryStats, OnnxModel, Tensor } from "tensorspan";
import { withPage } from "../support/browser.mjs";
import { OnnxWriter } from "../support/onnx-writer.mjs";
import { createRandomBytes, createTempDirectory } from "../support/scratch.mjs";

const WIDTH = 96;

/** Encodes `layerCount` matmuls with a matrix that rotates the columns by one, so the result is known exactly. */
function encodeRotationModel(layerCount) {
  const writer = new OnnxWriter();
  const isNext = (_, index) => Number(index % WIDTH === (Math.floor(index / WIDTH) + 1) % WIDTH);
  const weights = writer.addWeight([WIDTH, WIDTH], Float32Array.from({ length: WIDTH * WIDTH }, isNext));
  let x = writer.addInput("x", "float32", ["rows", WIDTH]);
  for (let layer = 0; layer < layerCount; layer++) x = writer.addNode("Abs", [writer.addNode("MatMul", [x, weights])]);
  writer.addOutput("y", "float32", ["rows", WIDTH]);
  return writer.encode();
}

const createRamp = (rows) =>
  Tensor.from(
    Float32Array.from({ length: rows * WIDTH }, (_, index) => index),
    [rows, WIDTH],
  );
const rotateRamp = (rows, shift) =>
  createRamp(rows).data.map((index) => index - (index % WIDTH) + ((index + WIDTH - shift) % WIDTH));
const compile = async (bytes, options) => (await OnnxModel.open(bytes)).compile({ device: "cpu", ...options });

test("one compiled graph runs every size, on any number of threads", async () => {
  for (const threads of [1, 2, 3]) {
    const graph = await compile(encodeRotationModel(5), { threads });
    assert.deepEqual(graph.outputs, [{ name: "y", dtype: "float32", shape: ["rows", WIDTH] }]);
    assert.deepEqual(graph.explain().steps[0], { kind: "matmul", device: "cpu", nodes: ["MatMul0", "Abs1"] });
    const sizes = [1, 3000, 0, 7, 3000];
    const outputs = await Promise.all(sizes.map((rows) => graph.run({ x: createRamp(rows) })));
    assert.deepEqual(
      outputs.map(({ y }) => y.data),
      sizes.map((rows) => rotateRamp(rows, 5)),
    );
    graph.dispose();
  }
});

test("the error for an invalid input names it, and the graph still works", async () => {
  const graph = await compile(encodeRotationModel(1));
  for (const [inputs, message] of [
    [{}, /input "x" is missing/],
    [{ x: [1, 2] }, /input "x" must be a Tensor/],
    [{ x: Tensor.from([1n]) }, /input "x" must be float32 but is int64/],
    [{ x: Tensor.zeros([2, 5]) }, /input "x" must have shape \[rows, 96\].* has \[2, 5\]/],
    [{ x: createRamp(1), z: createRamp(1) }, /no input "z"/],
  ]) {
    await assert.rejects(graph.run(inputs), { name: "TensorspanError", status: "InvalidArgument", message });
  }
  assert.deepEqual((await graph.run({ x: createRamp(2) })).y.data, rotateRamp(2, 1));
  graph.dispose();
  await assert.rejects(graph.run({ x: createRamp(2) }), { status: "InvalidArgument", message: /disposed/ });
});

test("every unsupported operator is listed at once, and an unknown attribute is rejected", async () => {
  const writer = new OnnxWriter();
  writer.addNode("Frobnicate", [
    writer.addNode("Twiddle", [writer.addNode("Twiddle", [writer.addInput("x", "float32", [1])])]),
  ]);
  writer.addOutput("y", "float32", [1]);
  await assert.rejects(compile(writer.encode()), {
    code: "UnsupportedOperator",
    message: /Frobnicate \(1 node\), Twiddle \(2 nodes\)/,
  });

  const reluWriter = new OnnxWriter();
  reluWriter.addNode("Relu", [reluWriter.addInput("x", "float32", [1])], { leak: 1 });
  reluWriter.addOutput("y", "float32", [1]);
  await assert.rejects(compile(reluWriter.encode()), { status: "Unsupported", message: /Relu node "Relu0".*"leak"/ });
});

test("a file is identified by its content, and the error for an invalid file names it", async (t) => {
  const directory = createTempDirectory(t);
  const model = encodeRotationModel(1);
  const open = (name, bytes) => {
    fs.writeFileSync(path.join(directory, name), bytes);
    return OnnxModel.open(path.join(directory, name));
  };
  assert.equal((await open("my model.BIN", model)).nodes().length, 2);
  for (const [name, bytes, message] of [
    ["cut.onnx", model.subarray(0, 20_000), /cut\.onnx.*truncated/],
    ["page.onnx", "<!DOCTYPE html><html>", /page\.onnx.*HTML/],
    ["pointer.onnx", "version https://git-lfs.github.com/spec/v1\n", /pointer\.onnx.*LFS/],
    ["empty.onnx", "", /empty\.onnx.*empty/],
    ["random.onnx", createRandomBytes(5000), /random\.onnx.*not an ONNX model/],
  ]) {
    await assert.rejects(open(name, bytes), { status: "InvalidArgument", message });
  }
});

test("external data never replaces the model, however its path is spelled", async (t) => {
  const file = path.join(createTempDirectory(t), "m.onnx");
  const bytes = encodeRotationModel(1);
  fs.writeFileSync(file, bytes);
  fs.symlinkSync(file, `${file}.link`);
  const model = await OnnxModel.peek(file);
  for (const externalData of [
    { location: "./m.onnx" },
    { location: "m.onnx.link" },
    { location: "m.data", target: file },
  ]) {
    await assert.rejects(model.save(file, { externalData }), { status: "InvalidArgument", message: /own file/ });
    assert.deepEqual(fs.readFileSync(file), bytes);
  }
});

test("an aborted run rejects with the signal's reason, and the next run is correct", async () => {
  const graph = await compile(encodeRotationModel(400));
  const controller = new AbortController();
  const aborted = graph.run({ x: createRamp(20_000) }, { signal: controller.signal });
  const next = graph.run({ x: createRamp(1) });
  setTimeout(() => controller.abort("enough"));
  await assert.rejects(aborted, (reason) => reason === "enough");
  assert.deepEqual((await next).y.data, rotateRamp(1, 400 % WIDTH));
  graph.dispose();
});

test("disposing returns all wasm memory", async () => {
  const runAndDispose = async () => {
    const graph = await compile(encodeRotationModel(3));
    await graph.run({ x: createRamp(500) });
    graph.dispose();
    return memoryStats().wasmBytes;
  };
  const start = await runAndDispose();
  for (let round = 0; round < 20; round++) assert.ok((await runAndDispose()) <= start);
});

test("threads do not keep Node alive", (t) => {
  const file = path.join(createTempDirectory(t), "model.onnx");
  fs.writeFileSync(file, encodeRotationModel(1));
  const script = `import { OnnxModel, Tensor } from "tensorspan";
    const graph = await (await OnnxModel.open(process.argv[1])).compile({ threads: 2 });
    console.log((await graph.run({ x: Tensor.zeros([4000, ${WIDTH}]) })).y.shape.join());`;
  const options = { encoding: "utf8", timeout: 120_000 };
  assert.equal(execFileSync(process.execPath, ["--input-type=module", "-e", script, file], options), `4000,${WIDTH}\n`);
});

for (const isolated of [true, false]) {
  test(`a page that is ${isolated ? "" : "not "}isolated runs ${isolated ? "with" : "without"} a worker`, () =>
    withPage({ isolated }, async (page) => {
      const inPage = async ([bytes, width]) => {
        const { OnnxModel, Tensor } = await import("tensorspan");
        const graph = await (await OnnxModel.open(Uint8Array.from(bytes))).compile({ device: "cpu", threads: 2 });
        const x = Tensor.from(
          Float32Array.from({ length: 2000 * width }, (_, index) => index),
          [2000, width],
        );
        let last;
        for (let round = 0; round < 20; round++) last = (await graph.run({ x })).y.data.subarray(-width);
        const errorMessage = await graph.run({ x: Tensor.zeros([1]) }).catch((error) => error.message);
        return { last: [...last], errorMessage };
      };
      const started = isolated && page.waitForEvent("worker");
      const { last, errorMessage } = await page.evaluate(inPage, [[...encodeRotationModel(5)], WIDTH]);
      await started;
      assert.deepEqual(last, [...rotateRamp(2000, 5).subarray(-WIDTH)]);
      assert.match(errorMessage, /must have shape \[rows, 96\]/);
      assert.equal(page.workers().length, Number(isolated));
    }));
}

test("two graphs share equal weights until both are disposed", async () => {
  const side = 256;
  const writer = new OnnxWriter();
  const weights = Float32Array.from({ length: side * side }, (_, index) => index);
  writer.addNode("MatMul", [writer.addInput("x", "float32", [1, side]), writer.addWeight([side, side], weights)]);
  writer.addOutput("y", "float32", [1, side]);
  const model = await OnnxModel.open(writer.encode());
  const before = memoryStats().wasmBytes;
  const first = await model.compile({ device: "cpu" });
  const second = await model.compile({ device: "cpu" });
  assert.equal(Math.round((memoryStats().wasmBytes - before) / weights.byteLength), 1);
  first.dispose();
  const x = Tensor.from(
    Float32Array.from({ length: side }, (_, index) => Number(index === 3)),
    [1, side],
  );
  assert.deepEqual((await second.run({ x })).y.data, weights.slice(3 * side, 4 * side));
  second.dispose();
  assert.equal(memoryStats().wasmBytes, before);
});

test("a convolution of narrow integers reads its filters as integers", async () => {
  const createInt8Tensor = (values) => Tensor.from(values, [1, 1, values.length], { dtype: "int8" });
  const model = (await OnnxModel.create())
    .addInput("x", { dtype: "int8", shape: [1, 1, 5] })
    .addInitializer("filter", createInt8Tensor([1, -2, 3, 4]))
    .addNode({ opType: "Conv", inputs: ["x", "filter"], outputs: ["y"] })
    .addOutput("y");
  const graph = await model.compile({ device: "cpu" });
  const { y } = await graph.run({ x: createInt8Tensor([1, 2, 3, 4, 5]) }).finally(() => graph.dispose());
  assert.deepEqual([...y.data], [1 - 4 + 9 + 16, 2 - 6 + 12 + 20]);
});
