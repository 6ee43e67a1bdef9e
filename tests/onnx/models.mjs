// Small models for the editing and compile option tests, with their reference implementations.
import assert from "node:assert/strict";
import { OnnxModel, Tensor } from "tensorspan";
import { OnnxWriter } from "../support/onnx-writer.mjs";
import { createRandomBytes } from "../support/scratch.mjs";

export const float32Type = (shape) => ({ dtype: "float32", shape });

/** Creates a tensor of deterministic pseudorandom values from -0.5 to 0.5. */
export function createRandomTensor(shape, seed = 0) {
  const count = shape.reduce((product, size) => product * size, 1);
  return Tensor.from(
    Float32Array.from(createRandomBytes(count, seed), (byte) => byte / 255 - 0.5),
    shape,
  );
}

export function assertClose(actual, expected, tolerance = 1e-4) {
  assert.equal(actual.length, expected.length);
  const scale = expected.reduce((max, value) => Math.max(max, Math.abs(value)), 1e-6);
  const mismatchIndex = expected.findIndex((value, index) => !(Math.abs(value - actual[index]) <= tolerance * scale));
  assert.equal(
    mismatchIndex,
    -1,
    `element ${mismatchIndex} is ${actual[mismatchIndex]}, not ${expected[mismatchIndex]}`,
  );
}

/** Compiles for the CPU, runs once and disposes. */
export async function runOnce(model, inputs, options) {
  const graph = await model.compile({ device: "cpu", ...options });
  return graph.run(inputs).finally(() => graph.dispose());
}

/** Returns `count` square layers of MatMul, residual Add and Tanh, as a `file` and as a reference `compute`. */
export function createResidualNetwork(count, width) {
  const weights = Array.from({ length: count }, (_, seed) =>
    createRandomTensor([width, width], seed + 1).data.map((value) => value / Math.sqrt(width)),
  );
  const writer = new OnnxWriter();
  let value = writer.addInput("x", "float32", ["batch", width]);
  for (const weight of weights) {
    const matmul = writer.addNode("MatMul", [value, writer.addWeight([width, width], weight)]);
    value = writer.addNode("Tanh", [writer.addNode("Add", [matmul, value])]);
  }
  writer.addOutput("y", "float32", ["batch", width]);
  const applyLayer = (x, weight) =>
    x.map((residual, index) => {
      const column = index % width;
      let sum = residual;
      for (let inner = 0; inner < width; inner++) sum += x[index - column + inner] * weight[inner * width + column];
      return Math.tanh(sum);
    });
  return { file: new Uint8Array(writer.encode()), weights, compute: (x) => weights.reduce(applyLayer, x) };
}

/** `image` goes through a convolution to `features`; `table` is of the same shape, and is only negated. */
export async function createConvModel() {
  return (await OnnxModel.create())
    .addInput("image", float32Type(["batch", 3, 6, 5]))
    .addInput("table", float32Type(["batch", 3, 6, 5]))
    .addInitializer("filters", createRandomTensor([8, 3, 3, 3], 1))
    .addNode({ opType: "Conv", inputs: ["image", "filters"], outputs: ["raw"], attributes: { pads: [1, 1, 1, 1] } })
    .addNode({ opType: "Relu", inputs: ["raw"], outputs: ["features"] })
    .addNode({ opType: "Neg", inputs: ["table"], outputs: ["negated"] })
    .addOutput("features")
    .addOutput("negated");
}
