// `setOpset` must preserve what a model computes, or throw and leave the model unchanged.
import assert from "node:assert/strict";
import { test } from "node:test";
import * as api from "tensorspan";
import { cases } from "./operators/cases.mjs";
import { checkModel, createInputSpecs, decodeBase64 } from "./operators/run-cases.mjs";

const { OnnxModel } = api;
const TARGET_OPSETS = [7, 9, 10, 11, 12, 13, 17, 18, 21, 29];
const openCase = ({ model }) => OnnxModel.open(decodeBase64(model));
const findCase = (namePrefix) => cases.find(({ name }) => name.startsWith(namePrefix));

/** Opens the model of `testCase` with its input shapes declared, so that ranks can be inferred. */
async function openCaseWithShapes(testCase) {
  const model = await openCase(testCase);
  for (const [name, spec] of Object.entries(createInputSpecs(testCase.inputs))) model.replaceInput(name, spec);
  return model;
}

/** Returns a message unless `model` computes the outputs that the reference computed in the original opset. */
const checkOutputs = (model, testCase) => checkModel(api, model, { ...testCase, stepCounts: {} }, { device: "cpu" });

test("every operator case keeps its outputs in every opset, or is rejected", async () => {
  const failures = [];
  const rejectedUpgrades = new Set();
  for (const testCase of cases.filter(({ expectedError, group }) => !expectedError && group !== "kernels")) {
    for (const opset of TARGET_OPSETS) {
      const model = await openCaseWithShapes(testCase);
      const originalOpset = model.opsets.get("");
      const originalNodes = model.nodes();
      try {
        model.setOpset("", opset);
      } catch (error) {
        assert.equal(error.status, "Unsupported", error.message);
        assert.deepEqual([model.opsets.get(""), model.nodes()], [originalOpset, originalNodes]);
        if (opset > originalOpset) rejectedUpgrades.add(testCase.name);
        continue;
      }
      assert.equal(model.opsets.get(""), opset);
      const failure = await checkOutputs(model, testCase).catch((error) => error.message);
      if (failure) failures.push(`${testCase.name} in opset ${opset}: ${failure}`);
    }
  }
  assert.deepEqual(failures, []);
  assert.deepEqual([...rejectedUpgrades].map((name) => name.match(/^[\w.]+-\d+/)[0]).sort(), [
    "BatchNormalization-7", // spatial=0
    "If-10", // Before opset 15, the bounds of Clip need a dtype, which is not inferred in a subgraph.
    "Resize-10", // Nearest mode that enlarges one axis and reduces another.
    "Resize-11", // tf_half_pixel_for_nn
    "local.Chain-10", // The same Clip, in a function.
  ]);
});

test("a conversion to the newest opset and back keeps the outputs", async () => {
  const namePrefixes = "Clip-7 Pad-7 Slice-7 Split-7 TopK-7 ReduceMean-7 Unsqueeze-7 Scatter-9 Reshape-7";
  for (const testCase of `${namePrefixes} RoiAlign-10 GridSample-16 DFT-17 HammingWindow-21`.split(" ").map(findCase)) {
    const model = await openCaseWithShapes(testCase);
    const originalOpset = model.opsets.get("");
    model.setOpset("", 29).setOpset("", originalOpset);
    assert.equal(await checkOutputs(model, testCase), undefined, testCase.name);
  }
});

test("subgraphs and functions are converted too", async () => {
  for (const testCase of cases.filter(({ group }) => group === "subgraphs")) {
    const [{ name, dtype, shape }] = testCase.outputs;
    const model = (await openCaseWithShapes(testCase)).replaceOutput(name, { dtype, shape }).setOpset("", 21);
    const reopened = await OnnxModel.open(await model.encode());
    assert.equal(await checkOutputs(reopened, testCase), undefined, testCase.name);
  }
});

test("a Softmax over the last axis stays one node, and pending edits are converted", async () => {
  const model = await OnnxModel.create({ opset: 11 });
  model
    .addInput("x", { dtype: "float32", shape: ["batch", 3] })
    .addNode({ opType: "Softmax", inputs: ["x"], outputs: ["y"] })
    .setOpset("ai.onnx", 13);
  const nodes = model.nodes().map(({ opType, attributes }) => [opType, attributes.axis.value]);
  assert.deepEqual(nodes, [["Softmax", -1]]);
});

test("the mask of a Dropout prevents its conversion only if it is used", async () => {
  const model = await OnnxModel.create({ opset: 9 });
  model.addNode({ opType: "Dropout", inputs: ["x"], outputs: ["y", "mask"] }).addOutput("mask");
  assert.throws(() => model.setOpset("", 10), { status: "Unsupported", message: /"mask"/ });
  assert.deepEqual(model.removeOutput("mask").setOpset("", 10).node("y").outputs, ["y"]);
});

test("a rejected conversion names the node, both opsets and the cause", async () => {
  const model = await openCase(findCase("ReduceSum-13"));
  assert.throws(() => model.setOpset("", 11), {
    status: "Unsupported",
    message: /ReduceSum node "y0": cannot convert from opset 13 to 11.*input 1 \("v1"\) must be a small initializer/,
  });
  assert.throws(() => model.setOpset("", 99), { status: "Unsupported", message: /newest supported opset is 29/ });
  const softmaxOfUnknownRank = await openCase(findCase("Softmax-21"));
  assert.throws(() => softmaxOfUnknownRank.setOpset("", 11), { status: "Unsupported", message: /rank/ });
});

test("nodes that were already written for the target opset are kept", async () => {
  const model = await OnnxModel.create({ opset: 11 });
  model
    .addNode({ opType: "Unsqueeze", inputs: ["x", "axes"], outputs: ["y"] })
    .addNode({ opType: "Gelu", inputs: ["y"], outputs: ["z"] })
    .addNode({ opType: "Softmax", domain: "example", inputs: ["z"], outputs: ["w"] });
  const nodes = model.nodes();
  model.setOpset("", 20).setOpset("example", 13);
  assert.deepEqual(model.nodes(), nodes);
  assert.deepEqual(Object.fromEntries(model.opsets), { "": 20, example: 13 });
});
