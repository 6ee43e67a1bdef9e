// Builders of small ONNX files, and loop models that several tests use.
import { Tensor } from "tensorspan";
import { OnnxWriter } from "../support/onnx-writer.mjs";

export const createInt64Scalar = (value) => Tensor.from(BigInt64Array.of(BigInt(value)), []);
export const addInt64Constant = (writer, value) => writer.addWeight([], BigInt64Array.of(BigInt(value)));

let graphCount = 0;

/** `build` takes a writer and the names of `inputs`, and returns values. A subgraph's declared types are never read. */
export function buildSubgraph(inputs, build) {
  const prefix = `g${graphCount++}.`;
  const writer = new OnnxWriter(prefix);
  const names = Array.from({ length: inputs }, (_, index) => writer.addInput(`${prefix}in${index}`, "float32", []));
  for (const value of build(writer, ...names)) writer.addIdentityOutput(value, `out${graphCount++}`, "float32", []);
  return writer;
}

/** Encodes a model. `inputs` maps names to `[dtype, ...shape]`, and the outputs are named by their indices. */
export function encodeModel(inputs, build) {
  const writer = new OnnxWriter();
  const names = Object.entries(inputs).map(([name, [dtype, ...shape]]) => writer.addInput(name, dtype, shape));
  for (const [index, value] of build(writer, ...names).entries())
    writer.addIdentityOutput(value, `${index}`, "float32", []);
  return writer.encode();
}

/** Counts to the input `count`, or to `stop` if that is given and comes first. */
export const encodeCountingLoop = (stop) =>
  encodeModel({ count: ["int64"] }, (main, count) => {
    const body = buildSubgraph(3, (writer, _, condition, sum) => {
      const next = writer.addNode("Add", [sum, addInt64Constant(writer, 1)]);
      return [stop ? writer.addNode("Less", [next, addInt64Constant(writer, stop)]) : condition, next];
    });
    return [main.addNode("Loop", [count, "", addInt64Constant(main, 0)], { body })];
  });

/** Appends `x` to itself `count` times. */
export const encodeGrowingLoop = () =>
  encodeModel({ x: ["float32", 1], count: ["int64"] }, (main, x, count) => {
    const body = buildSubgraph(3, (writer, _, condition, accumulated) => [
      condition,
      writer.addNode("Concat", [accumulated, x], { axis: 0 }),
    ]);
    return [main.addNode("Loop", [count, "", x], { body })];
  });

/** Adds to `x` each of the constants 1, 2, ..., `links`, of 300 elements, which are computed from one another. */
export const encodeConstantChain = (links) =>
  encodeModel({ x: ["float32", 300] }, (main, x) => {
    const one = main.addWeight([300], new Float32Array(300).fill(1));
    let sum = x;
    let link = one;
    for (let count = 0; count < links; count++)
      [sum, link] = [main.addNode("Add", [sum, link]), main.addNode("Add", [link, one])];
    return [sum];
  });
