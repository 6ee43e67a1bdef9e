// Node 20 and Chromium load different builds of the runtime, which must agree on special values.
import assert from "node:assert/strict";
import { test } from "node:test";
import { withPage } from "../support/browser.mjs";
import { OnnxWriter } from "../support/onnx-writer.mjs";

const WIDTH = 40;
const NAN_INDEX = 21;

/** For each operator, the output indices that a NaN at `NAN_INDEX` propagates to. */
const EXPECTED_NAN_INDICES = {
  ...Object.fromEntries(
    ["Relu", "HardSigmoid", "LeakyRelu", "Exp", "Sigmoid", "Tanh", "Erf"].map((op) => [op, [NAN_INDEX]]),
  ),
  Softmax: [...Array(WIDTH).keys()],
  ReduceMax: [0],
  ReduceMin: [0],
};

function encodeOperatorModel(operator) {
  const writer = new OnnxWriter();
  writer.addNode(operator, [writer.addInput("x", "float32", [1, WIDTH])]);
  writer.addOutput("y", "float32", [1, operator.startsWith("Reduce") ? 1 : WIDTH]);
  return [operator, [...writer.encode()]];
}

async function findNanIndices([models, width, nanIndex]) {
  const { OnnxModel, Tensor } = await import("tensorspan");
  const x = Tensor.from([Array.from({ length: width }, (_, index) => (index === nanIndex ? Number.NaN : index - 9))]);
  const indices = {};
  for (const [operator, bytes] of models) {
    const graph = await (await OnnxModel.open(Uint8Array.from(bytes))).compile({ device: "cpu" });
    const { y } = await graph.run({ x: await x.cast("float32") });
    indices[operator] = [...y.data.keys()].filter((index) => Number.isNaN(y.data[index]));
    graph.dispose();
  }
  return indices;
}

const args = [Object.keys(EXPECTED_NAN_INDICES).map(encodeOperatorModel), WIDTH, NAN_INDEX];

test("a NaN passes through vector code in Node", async () =>
  assert.deepEqual(await findNanIndices(args), EXPECTED_NAN_INDICES));

test("a NaN passes through vector code in Chromium", () =>
  withPage({}, async (page) => assert.deepEqual(await page.evaluate(findNanIndices, args), EXPECTED_NAN_INDICES)));
