import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";
import { memoryStats, OnnxModel, Tensor } from "tensorspan";
import {
  assertClose,
  createConvModel,
  createRandomTensor,
  createResidualNetwork,
  float32Type,
  runOnce,
} from "./models.mjs";

const fixture = fs.readFileSync(new URL("fixtures/document.onnx", import.meta.url));
const expected = JSON.parse(fs.readFileSync(new URL("fixtures/document.json", import.meta.url)));
const inputs = { x: Tensor.from(expected.x, [1, 32]), flag: Tensor.from([true], []) };
const reopen = async (model) => OnnxModel.open(await model.encode());

test("a model lists its inputs, initializers and nodes, with typed attributes", async () => {
  const model = await OnnxModel.open(fixture);
  assert.deepEqual(model.inputs, [
    { name: "x", ...float32Type(["batch", 32]) },
    { name: "flag", dtype: "bool", shape: [] },
  ]);
  assert.deepEqual(Object.fromEntries(model.opsets), { "": 18, local: 1 });
  assert.equal(model.metadata.get("note"), "naïve");
  assert.deepEqual(model.initializers.names(), ["raw", "typed", "bias"]);
  assert.deepEqual((await model.initializers.get("typed")).data.slice(0, 2), Float32Array.of(-0.5, -0.4375));
  assert.deepEqual(model.node("leaky"), {
    name: "leaky",
    opType: "LeakyRelu",
    domain: "",
    inputs: ["shifted"],
    outputs: ["hidden"],
    attributes: { alpha: { type: "float", value: 0.25 } },
  });
  assert.deepEqual(model.node("huge").attributes.value_ints, { type: "ints", value: [-1, 2n ** 63n - 1n] });
  assert.equal(model.node("choice").attributes.then_branch.type, "graph");
});

test("an empty model is built up in any order", async () => {
  const weight = Tensor.from([1, 2, 3, -4], [2, 2]);
  const model = (await OnnxModel.create({ opset: 17 }))
    .addOutput("y")
    .addNode({ opType: "Elu", inputs: ["sum"], outputs: ["y"], attributes: { alpha: 2 } })
    .addNode({ opType: "MatMul", inputs: ["x", "w"], outputs: ["sum"] })
    .addInitializer("w", weight)
    .addInput("x", float32Type(["n", 2]));
  weight.data.fill(0);
  const saved = await reopen(model);
  assert.deepEqual(saved.outputs, [{ name: "y", ...float32Type(["n", 2]) }]);
  assert.deepEqual(
    saved.nodes().map((node) => node.opType),
    ["MatMul", "Elu"],
  );
  assertClose((await runOnce(saved, { x: Tensor.from([[1, 1]]) })).y.data, [4, 2 * Math.expm1(-2)]);
});

test("attributes keep their types", async () => {
  const attributes = {
    axis: -1,
    alpha: 1,
    part: 0.5,
    keep: true,
    mode: "é",
    sizes: [1, 2n ** 60n],
    mixed: [1, 1.5],
    words: ["a"],
    forced: { type: "floats", value: [] },
    table: Tensor.from([
      [1, 2],
      [3, 4],
    ]).permute([1, 0]),
  };
  const model = await OnnxModel.create();
  model.addNode({ opType: "Own", domain: "com.example", outputs: ["y"], attributes }).addOutput("y", float32Type([]));
  const saved = await reopen(model);
  const { table, ...plain } = saved.node("y").attributes;
  assert.deepEqual(await table.value.toNested(), [
    [1, 3],
    [2, 4],
  ]);
  assert.deepEqual(
    Object.values(plain).map(({ type, value }) => [type, value]),
    [
      ["int", -1],
      ["float", 1],
      ["float", 0.5],
      ["int", 1],
      ["string", "é"],
      ["ints", [1, 2n ** 60n]],
      ["floats", [1, 1.5]],
      ["strings", ["a"]],
      ["floats", []],
    ],
  );
  assert.equal(saved.opsets.get("com.example"), 1);
});

test("replacing and removing elements does not affect a graph that was compiled earlier", async (t) => {
  const network = createResidualNetwork(1, 32);
  const model = await OnnxModel.open(network.file);
  const x = createRandomTensor([1, 32]);
  const earlier = await model.compile({ device: "cpu", weights: { sticky: true } });
  t.after(() => earlier.dispose());
  model.replaceInitializer("weight0", Tensor.zeros([32, 32])).replaceNode("Tanh2", { opType: "Neg" });
  model.replaceInput("x", { shape: [1, 32] }).replaceOutput("y", { shape: [1, 32] });
  assert.ok((await model.initializers.get("weight0")).data.every((value) => value === 0));
  assertClose(
    (await runOnce(await reopen(model), { x })).y.data,
    x.data.map((value) => -value),
  );

  model.removeNode(model.nodes().at(-1)).rename("Add1", "y");
  model.removeInitializer("weight0").addInput("weight0", float32Type([32, 32]));
  assert.deepEqual(
    model.inputs.map(({ name }) => name),
    ["x", "weight0"],
  );
  const { y } = await runOnce(await reopen(model), { x, weight0: Tensor.from(network.weights[0], [32, 32]) });
  assertClose(y.data.map(Math.tanh), network.compute(x.data));
  assertClose((await earlier.run({ x })).y.data, network.compute(x.data));
});

test("renaming applies to subgraphs, and a replaced node keeps its subgraphs", async () => {
  const model = await OnnxModel.open(fixture);
  model.rename("hidden", "spare").rename("first", "hidden").rename("spare", "first");
  model.rename("x", "features").rename("y", "result").rename("raw", "w");
  model.replaceNode("choice", { ...model.node("choice"), name: "branch" });
  assert.throws(() => model.rename("w", "then_mixed"), /already exists in a subgraph/);
  assert.ok(model.initializers.has("w"));
  const { result } = await runOnce(await reopen(model), { features: inputs.x, flag: inputs.flag });
  assertClose(result.data, expected.then);
});

test("a rejected edit names its cause and changes nothing", async () => {
  const model = await OnnxModel.open(fixture);
  const cases = [
    [() => model.addInput("first", float32Type([1])), /tensor "first" already exists/],
    [() => model.addInput("new", float32Type([1.5])), /array of sizes/],
    [() => model.addInput("new", { dtype: "float", shape: [] }), /ONNX does not support/],
    [() => model.addOutput("y"), /already an output/],
    [() => model.addInitializer("new", [1]), /must be a Tensor/],
    [() => model.addNode({ opType: "Neg", outputs: ["new"], name: "leaky" }), /node "leaky" already exists/],
    [() => model.addNode({ opType: "Neg", outputs: ["new"], attributes: { a: null } }), /attribute "a"/],
    [() => model.replaceNode("leaky", { outputs: ["x"] }), /tensor "x" already exists/],
    [() => model.removeNode("absent"), { status: "NotFound" }],
    [() => model.rename("absent", "new"), { status: "NotFound" }],
  ];
  for (const [edit, error] of cases) assert.throws(edit, error);
  assert.ok(fixture.equals(await model.encode()));
});

test("validate lists every problem, and an invalid model is not encoded", async () => {
  const model = await OnnxModel.open(fixture);
  model.validate();
  model.removeInitializer("bias").addOutput("nowhere");
  const bothProblems = /reads "bias", which is not defined; output "nowhere" is not defined/;
  assert.throws(() => model.validate(), { status: "InvalidArgument", message: bothProblems });
  await assert.rejects(model.encode(), bothProblems);
  model.removeOutput("nowhere").addInitializer("bias", Tensor.zeros([5]));
  assert.throws(() => model.validate(), /Shifted node "shifted".*5/);
  model.replaceInitializer("bias", Tensor.zeros([24])).addOutput("hidden", float32Type([1, 2]));
  assert.throws(() => model.validate(), /"hidden" is declared as float32 \[1, 2\].*float32 \[batch, 24\]/);
  model.removeOutput("hidden").replaceNode("leaky", { opType: "Leaky" });
  assert.throws(() => model.validate(), { status: "Unsupported", message: /Leaky node/ });
  model.replaceNode("first", { inputs: ["second", "raw"] });
  assert.throws(() => model.validate(), /depends on its own output/);
});

test("inferShapes returns the type of every tensor that can be inferred", async () => {
  const model = await createConvModel();
  model.addNode({ opType: "Flatten", inputs: ["raw"], outputs: ["flat"], attributes: { axis: 2 } });
  model.addNode({ opType: "Own", domain: "com.example", inputs: ["raw"], outputs: ["unknown"] });
  const types = model.inferShapes();
  assert.deepEqual(types.get("flat"), { name: "flat", ...float32Type(["8*batch", 30]) });
  assert.equal(types.has("unknown"), false);
  assert.deepEqual(model.outputs[0].shape, ["batch", 8, 6, 5]);
  assert.deepEqual(
    model
      .replaceInput("image", { shape: [2, 3, 6, 5] })
      .inferShapes()
      .get("flat").shape,
    [16, 30],
  );
});

test("extract returns the subgraph between the named tensors", async () => {
  const model = await OnnxModel.open(fixture);
  const head = await reopen(model.extract({ outputs: ["hidden"] }));
  assert.deepEqual(
    head.inputs.map(({ name }) => name),
    ["x"],
  );
  const { hidden } = await runOnce(head, { x: inputs.x });
  assertClose(hidden.data, expected.hidden);

  const tail = await reopen(model.extract({ inputs: ["hidden", "flag"], outputs: ["y"] }));
  assert.deepEqual([tail.nodes().length, tail.initializers.size, tail.inputs[0].shape], [1, 0, ["batch", 24]]);
  assertClose((await runOnce(tail, { hidden, flag: inputs.flag })).y.data, expected.then);
  assert.throws(() => model.extract({ inputs: ["hidden"], outputs: ["y"] }), /also depend on "flag"/);
  assert.throws(() => model.extract({ outputs: ["absent"] }), { status: "NotFound" });
});

test("fromGraph has the compiled inputs and outputs, and computes the same", async (t) => {
  const model = await createConvModel();
  const graph = await model.compile({
    device: "cpu",
    specs: { image: { shape: [2, 3, 6, 5] } },
    allowPermutingInputsChannelsLast: true,
    allowPermutingOutputsToChannelsLast: true,
  });
  t.after(() => graph.dispose());
  model.removeInitializer("filters");
  const exported = await reopen(await OnnxModel.fromGraph(graph));
  exported.validate();
  assert.deepEqual([exported.inputs, exported.outputs], [graph.inputs, graph.outputs]);
  const graphInputs = { image: createRandomTensor([2, 6, 5, 3]), table: createRandomTensor([2, 3, 6, 5]) };
  assertClose((await runOnce(exported, graphInputs)).features.data, (await graph.run(graphInputs)).features.data);
});

test("fromGraph expands SimplifiedLayerNormalization to standard operators", async (t) => {
  const model = (await OnnxModel.create())
    .addInput("x", float32Type([2]))
    .addInitializer("scale", Tensor.from([1, 10]));
  const attributes = { epsilon: 3.5 };
  model.addNode({ opType: "SimplifiedLayerNormalization", inputs: ["x", "scale"], outputs: ["y"], attributes });
  const graph = await model.addOutput("y").compile({ device: "cpu" });
  t.after(() => graph.dispose());
  const exported = await OnnxModel.fromGraph(graph);
  assert.ok(exported.nodes().every(({ opType }) => opType !== "SimplifiedLayerNormalization"));
  assertClose((await runOnce(exported, { x: Tensor.from([3, 4]) })).y.data, [0.75, 10]);
});

test("thousands of edits leak no wasm memory", async () => {
  const model = (await OnnxModel.create()).addInput("v0", float32Type([1])).addInitializer("one", Tensor.from([1]));
  const before = memoryStats().wasmBytes;
  for (let index = 0; index < 5000; index++) {
    model.addNode({ opType: "Add", inputs: [`v${index}`, "one"], outputs: ["next"] }).rename("next", `v${index + 1}`);
  }
  const saved = await reopen(model.addOutput("v5000"));
  assert.equal(saved.nodes().length, 5000);
  assert.equal(memoryStats().wasmBytes, before);
  assert.equal((await runOnce(saved, { v0: Tensor.from([1]) })).v5000.data[0], 5001);
});

test("a document outlives a crash of the wasm instance", async (t) => {
  const model = (await OnnxModel.open(fixture)).rename("y", "before");
  // Strings are copied out of wasm by a TextDecoder, and an exception there leaves the instance in an unknown state.
  const decode = t.mock.method(TextDecoder.prototype, "decode", () => assert.fail("injected failure"));
  assert.throws(() => model.inferShapes(), { status: "Internal", code: "WasmCrashed" });
  decode.mock.restore();
  model.rename("before", "after").validate();
  assertClose((await runOnce(model, inputs)).after.data, expected.then);
});

test("a trap that no allocation failure caused is WasmCrashed, whatever its message", async (t) => {
  const model = await OnnxModel.open(fixture);
  for (const trap of [
    new WebAssembly.RuntimeError("unreachable"),
    new RangeError("Maximum call stack size exceeded"),
  ]) {
    // The first call instantiates the module again, which also decodes a string.
    model.inferShapes();
    const decode = t.mock.method(TextDecoder.prototype, "decode", () => {
      throw trap;
    });
    assert.throws(() => model.inferShapes(), { code: "WasmCrashed", cause: trap });
    decode.mock.restore();
  }
});
