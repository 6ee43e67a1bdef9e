import assert from "node:assert/strict";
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

async function compile(t, model, options) {
  const graph = await model.compile({ device: "cpu", ...options });
  t.after(() => graph.dispose());
  return graph;
}

const getShapes = (ports) => Object.fromEntries(ports.map(({ name, shape }) => [name, shape]));
const getStepKinds = (graph) => graph.explain().steps.map(({ kind }) => kind);

test("dimensions stay dynamic by default", async (t) => {
  const network = createResidualNetwork(2, 8);
  const graph = await compile(t, await OnnxModel.open(network.file));
  assert.deepEqual(getShapes(graph.outputs), { y: ["batch", 8] });
  for (const x of [createRandomTensor([1, 8]), createRandomTensor([5, 8])]) {
    assertClose((await graph.run({ x })).y.data, network.compute(x.data));
  }
});

test("specs and sampleInputs fix a named size in every input, and specs take precedence", async (t) => {
  const model = await createConvModel();
  const getBatchSizes = async (options) => {
    const graph = await compile(t, model, options);
    return [...graph.inputs, ...graph.outputs].map(({ shape }) => shape[0]);
  };
  const sampleInputs = { image: Tensor.zeros([2, 3, 6, 5]) };
  const specs = { image: { shape: [4, 3, 6, 5] } };
  assert.deepEqual(await getBatchSizes({ sampleInputs }), [2, 2, 2, 2]);
  assert.deepEqual(await getBatchSizes({ sampleInputs, specs }), [4, 4, 4, 4]);
  assert.deepEqual(await getBatchSizes({ sampleInputs, specs: { image: { shape: ["n", 3, 6, 5] } } }), [
    "n",
    "n",
    "n",
    "n",
  ]);
  model.addInput("third", float32Type(["batch"]));
  assert.deepEqual(await getBatchSizes({ sampleInputs, specs: { table: specs.image } }), [2, 4, 4, 2, 4]);
});

test("the error for an invalid spec or input has its name and the expected and actual values", async (t) => {
  const model = await OnnxModel.open(createResidualNetwork(1, 8).file);
  const assertRejected = (promise, message) => assert.rejects(promise, { status: "InvalidArgument", message });
  const compileWithSpecs = (specs) => model.compile({ device: "cpu", specs });
  await assertRejected(compileWithSpecs({ z: { shape: [1] } }), /no input "z"; its inputs are \["x"\]/);
  await assertRejected(compileWithSpecs({ x: { shape: [1, 9] } }), /"x" must have shape \[batch, 8\], got \[1, 9\]/);
  await assertRejected(compileWithSpecs({ x: { shape: [-1, 8] } }), /input "x" must be an array of sizes.*\[-1,8\]/);
  await assertRejected(compileWithSpecs({ x: { shape: [1, 8], dtype: "int64" } }), /"x" must be float32, got int64/);
  for (const weights of [undefined, { sticky: true }]) {
    const graph = await compile(t, model, { specs: { x: { shape: [2, 8] } }, weights });
    await assertRejected(graph.run({ x: Tensor.zeros([3, 8]) }), /"x" must have shape \[2, 8\] but has \[3, 8\]/);
    await assertRejected(
      graph.run({ x: Tensor.zeros([2, 8], { dtype: "int32" }) }),
      /"x" must be float32 but is int32/,
    );
    await assertRejected(graph.run({}), /"x" is missing/);
  }
});

test("a KV cache's shape is derived from the tokens and the mask", async (t) => {
  const model = (await OnnxModel.create())
    .addInput("input_ids", { dtype: "int64", shape: ["batch_size", "sequence_length"] })
    .addInput("attention_mask", { dtype: "int64", shape: ["batch_size", "past_sequence_length + 1"] });
  for (const part of ["key", "value"]) {
    model.addInput(`past_key_values.0.${part}`, float32Type(["?", 2, "past_sequence_length", 4]));
    model.addNode({ opType: "Neg", inputs: [`past_key_values.0.${part}`], outputs: [`present.0.${part}`] });
    model.addOutput(`present.0.${part}`);
  }
  const deriveCacheShapes = async (specs) =>
    (await compile(t, model, { specs })).inputs.slice(2).map(({ shape }) => shape);
  const input_ids = { shape: [3, 2] };
  const growing = [3, 2, "past_sequence_length", 4];
  assert.deepEqual(await deriveCacheShapes({ input_ids }), [growing, growing]);
  assert.deepEqual((await deriveCacheShapes({ input_ids, attention_mask: { shape: [3, 7] } }))[1], [3, 2, 5, 4]);
});

test("optimize: false gives each node its own step", async (t) => {
  const network = createResidualNetwork(1, 8);
  const model = await OnnxModel.open(network.file);
  const x = createRandomTensor([2, 8]);
  assert.deepEqual(getStepKinds(await compile(t, model)), ["matmul"]);
  const unoptimized = await compile(t, model, { optimize: false });
  assert.deepEqual(
    unoptimized.explain().steps.map(({ nodes }) => nodes),
    [["MatMul0"], ["Add1"], ["Tanh2"]],
  );
  assertClose((await unoptimized.run({ x })).y.data, network.compute(x.data));
});

test("specialize stores tensors that depend only on fixed sizes as constants", async (t) => {
  const model = (await OnnxModel.create())
    .addInput("x", float32Type(["n", "n"]))
    .addNode({ opType: "Shape", inputs: ["x"], outputs: ["size"] })
    .addNode({
      opType: "ConstantOfShape",
      inputs: ["size"],
      outputs: ["ones"],
      attributes: { value: Tensor.from([1]) },
    })
    .addNode({ opType: "Trilu", inputs: ["ones"], outputs: ["mask"] })
    .addNode({ opType: "MatMul", inputs: ["x", "mask"], outputs: ["y"] })
    .addOutput("y");
  const x = Tensor.from(new Float32Array(1600).fill(1), [40, 40]);
  const [pinned, specialized] = [false, true].map((specialize) =>
    compile(t, model, { sampleInputs: { x }, specialize }),
  );
  assert.ok((await pinned).explain().steps.some(({ nodes }) => nodes.includes("mask")));
  assert.deepEqual(getStepKinds(await specialized), ["matmul"]);
  const sums = x.data.map((_, index) => (index % 40) + 1);
  for (const graph of [await pinned, await specialized]) assert.deepEqual((await graph.run({ x })).y.data, sums);
});

test("the channels-last options change only eligible tensors, and remove their transposes", async (t) => {
  const model = await createConvModel();
  const image = createRandomTensor([1, 3, 6, 5], 2);
  const table = createRandomTensor([1, 3, 6, 5], 3);
  const plain = await compile(t, model);
  const expected = await plain.run({ image, table });
  const countCopies = (graph) => getStepKinds(graph).filter((kind) => kind === "copy").length;

  const channelsLastInput = await compile(t, model, { allowPermutingInputsChannelsLast: true });
  assert.deepEqual(getShapes(channelsLastInput.inputs), { image: ["batch", 6, 5, 3], table: ["batch", 3, 6, 5] });
  assert.deepEqual(channelsLastInput.outputs, plain.outputs);
  assertClose(
    (await channelsLastInput.run({ image: image.permute([0, 2, 3, 1]), table })).features.data,
    expected.features.data,
  );

  const channelsLastOutput = await compile(t, model, { allowPermutingOutputsToChannelsLast: true });
  assert.deepEqual(channelsLastOutput.inputs, plain.inputs);
  assert.deepEqual(getShapes(channelsLastOutput.outputs), {
    features: ["batch", 6, 5, 8],
    negated: ["batch", 3, 6, 5],
  });
  const { features } = await channelsLastOutput.run({ image, table });
  assertClose(await features.permute([0, 3, 1, 2]).toArray(), expected.features.data);
  assert.deepEqual([countCopies(plain), countCopies(channelsLastInput), countCopies(channelsLastOutput)], [2, 1, 1]);

  const sampleInputs = { image: Tensor.zeros([4, 6, 5, 3]) };
  const sampled = await compile(t, model, { allowPermutingInputsChannelsLast: true, sampleInputs });
  assert.deepEqual(sampled.inputs[0].shape, [4, 6, 5, 3]);
  await assert.rejects(
    model.compile({ allowPermutingInputsChannelsLast: true, optimize: false }),
    /require `optimize`/,
  );
});

test("a model that exceeds its budget streams its weights with prefetching, and stays within the budget", async (t) => {
  const network = createResidualNetwork(32, 256);
  const budgetBytes = network.file.length / 3;
  const x = createRandomTensor([2, 256]);
  let baseline = 0;
  let peak = 0;
  let bytesRead = 0;
  let readsWhileLoaded = 0;
  let idleBytes = Infinity;
  const read = async (offset, length) => {
    const liveBytes = memoryStats().wasmBytes - baseline;
    peak = Math.max(peak, liveBytes + length);
    bytesRead += length;
    if (liveBytes > idleBytes + 256 * 256 * 4) readsWhileLoaded++;
    return network.file.subarray(offset, offset + length);
  };
  const model = await OnnxModel.peek({ size: network.file.length, read });
  [baseline, peak] = [memoryStats().wasmBytes, 0];
  const graph = await model.compile({ device: "cpu", weights: { budgetBytes } });
  assert.equal(getStepKinds(graph).filter((kind) => kind === "matmul").length, 32);
  for (let run = 0; run < 2; run++) {
    [idleBytes, bytesRead] = [memoryStats().wasmBytes - baseline, 0];
    assertClose((await graph.run({ x })).y.data, network.compute(x.data));
    assert.ok(bytesRead > network.file.length - budgetBytes && bytesRead < network.file.length * 0.9, `${bytesRead}`);
  }
  assert.ok(peak <= budgetBytes, `expected at most ${budgetBytes} live bytes, got ${peak}`);
  assert.ok(readsWhileLoaded > 0, "expected a read to start before the previous stage had run");
  assert.equal((await graph.profile({ x })).steps.length, getStepKinds(graph).length);
  const signal = AbortSignal.timeout(0);
  await new Promise((resolve) => setTimeout(resolve, 5));
  await assert.rejects(graph.run({ x }, { signal }), { name: "TimeoutError" });
  graph.dispose();
  assert.equal(memoryStats().wasmBytes, baseline);

  const resident = await compile(t, model, { weights: { budgetBytes: network.file.length } });
  bytesRead = 0;
  await resident.run({ x });
  assert.equal(bytesRead, 0);
});

test("a single weight that exceeds the budget is read in chunks", async (t) => {
  const rows = 4099;
  const width = 256;
  const table = createRandomTensor([rows, width]);
  const model = (await OnnxModel.create())
    .addInput("ids", { dtype: "int64", shape: ["n"] })
    .addInitializer("table", table)
    .addNode({ opType: "Gather", inputs: ["table", "ids"], outputs: ["found"] })
    .addNode({ opType: "Transpose", inputs: ["table"], outputs: ["tied"] })
    .addNode({ opType: "MatMul", inputs: ["found", "tied"], outputs: ["scores"] })
    .addNode({ opType: "MatMul", inputs: ["scores", "table"], outputs: ["y"] })
    .addOutput("found")
    .addOutput("y");
  const file = await model.encode();
  let maxReadLength = 0;
  const read = async (offset, length) => {
    maxReadLength = Math.max(maxReadLength, length);
    return file.subarray(offset, offset + length);
  };
  const graph = await compile(t, await OnnxModel.peek({ size: file.length, read }), { weights: { budgetBytes: 4e6 } });
  const ids = [0, 819, 820, 2500, rows - 1, -1, -rows];
  const inputs = { ids: Tensor.from(ids.map(BigInt)) };
  const { found, y } = await graph.run(inputs);
  const getRow = (id) => [...table.data.subarray(((id + rows) % rows) * width).subarray(0, width)];
  assert.deepEqual([...found.data], ids.flatMap(getRow));
  assertClose(y.data, (await runOnce(model, inputs)).y.data);
  assert.ok(maxReadLength <= 2 ** 20, `${maxReadLength} bytes were read at once`);
  for (const id of [rows, -rows - 1]) {
    await assert.rejects(graph.run({ ids: Tensor.from([BigInt(id)]) }), { status: "InvalidArgument" });
  }
});

test("a streamed run that fails or is aborted frees its stage, and the next run works", async (t) => {
  const network = createResidualNetwork(8, 64);
  let interrupt;
  const read = async (offset, length) => {
    if (offset > network.file.length / 2) interrupt?.();
    return network.file.subarray(offset, offset + length);
  };
  const model = await OnnxModel.peek({ size: network.file.length, read });
  const graph = await compile(t, model, { weights: { budgetBytes: 1 } });
  const x = createRandomTensor([1, 64]);
  await graph.run({ x });
  const idleBytes = memoryStats().wasmBytes;
  const controller = new AbortController();
  interrupt = () => assert.fail("offline");
  await assert.rejects(graph.run({ x }), /offline/);
  interrupt = () => controller.abort("enough");
  await assert.rejects(graph.run({ x }, { signal: controller.signal }), (reason) => reason === "enough");
  assert.equal(memoryStats().wasmBytes, idleBytes);
  interrupt = undefined;
  assertClose((await graph.run({ x })).y.data, network.compute(x.data));
});

test("data-dependent sizes are passed between stages", async () => {
  const network = createResidualNetwork(4, 32);
  const model = (await OnnxModel.open(network.file))
    .addInput("count", { dtype: "int64", shape: [1] })
    .addInitializer("zero", Tensor.from([0n]))
    .addNode({ opType: "Slice", inputs: ["Tanh2", "zero", "count"], outputs: ["some"] })
    .replaceNode("MatMul3", { inputs: ["some", "weight1"] })
    .replaceNode("Add4", { inputs: ["MatMul3", "some"] });
  const x = createRandomTensor([5, 32]);
  const { y } = await runOnce(model, { x, count: Tensor.from([3n]) }, { weights: { budgetBytes: 1 } });
  assertClose(y.data, network.compute(x.data).slice(0, 3 * 32));
});

test("weights.device must match the device of the graph", async (t) => {
  const model = await OnnxModel.open(createResidualNetwork(1, 8).file);
  assert.equal((await compile(t, model, { device: "auto", weights: { device: "cpu" } })).device, "cpu");
  await assert.rejects(model.compile({ device: "cpu", weights: { device: "webgpu" } }), /cannot be on "webgpu"/);
  await assert.rejects(model.compile({ weights: { budgetBytes: -1 } }), /budgetBytes must be a number of bytes/);
});
