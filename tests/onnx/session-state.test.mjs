import assert from "node:assert/strict";
import { test } from "node:test";
import { memoryStats, OnnxModel, Tensor } from "tensorspan";
import { OnnxWriter } from "../support/onnx-writer.mjs";

const WIDTH = 4;
const VOCABULARY_SIZE = 4096;
const MIB = 2 ** 20;

const addIntegers = (writer, ...values) => writer.addWeight([values.length], BigInt64Array.from(values, BigInt));
const createTokens = (...ids) => Tensor.from([ids], undefined, { dtype: "int64" });
const createPrompt = (length) => Tensor.zeros([1, length], { dtype: "int64" });
const compileModel = async (writer) => (await OnnxModel.open(writer.encode())).compile({ device: "cpu", threads: 1 });

/** Declares the inputs of a decoder in which each element of a token's embedding equals the token's ID. */
function declareDecoder(writer, tokenInput = "input_ids") {
  const past = writer.addInput("past.0", "float32", ["batch", "past_length", WIDTH]);
  const embeddings = Float32Array.from({ length: 10 * WIDTH }, (_, index) => Math.floor(index / WIDTH));
  const tokens = writer.addInput(tokenInput, "int64", ["batch", "count"]);
  const hidden = writer.addNode("Gather", [writer.addWeight([10, WIDTH], embeddings), tokens]);
  return { hidden, present: writer.addNode("Concat", [past, hidden], { axis: 1 }) };
}

function exposeOutputs(writer, logits, present, logitsShape = ["batch", "count", "columns"]) {
  writer.addIdentityOutput(logits, "logits", "float32", logitsShape);
  writer.addIdentityOutput(present, "present.0", "float32", ["batch", "total_length", WIDTH]);
}

/** Projects `hidden` so that every logit of a token is `WIDTH` times its ID. */
function addProjection(writer, hidden) {
  const weights = writer.addWeight([WIDTH, VOCABULARY_SIZE], new Float32Array(WIDTH * VOCABULARY_SIZE).fill(1));
  return writer.addNode("MatMul", [hidden, weights]);
}

test("cacheEntries lists the past inputs of the model as it is edited", async () => {
  const writer = new OnnxWriter();
  writer.addIdentityOutput(
    writer.addInput("past.0", "float32", ["batch", "past_length", WIDTH]),
    "next",
    "float32",
    [],
  );
  const model = await OnnxModel.open(writer.encode());
  assert.deepEqual(model.cacheEntries(), []);
  assert.deepEqual(model.rename("next", "present.0").cacheEntries(), [
    { past: "past.0", present: "present.0", kind: "growing", sequenceAxis: 1, shape: ["batch", "past_length", WIDTH] },
  ]);
});

test("the output projection runs once when another output depends on the logits", async () => {
  const writer = new OnnxWriter();
  const { hidden, present } = declareDecoder(writer);
  const logits = addProjection(writer, hidden);
  writer.addIdentityOutput(writer.addNode("ReduceMax", [logits], { axes: [2], keepdims: 0 }), "max", "float32", [
    "batch",
    "count",
  ]);
  exposeOutputs(writer, logits, present);
  const graph = await compileModel(writer);
  assert.equal(graph.explain().steps.filter(({ kind }) => kind === "matmul").length, 1);
  const outputs = await graph.session().step({ input_ids: createTokens(1, 2) }, { logits: "last" });
  assert.deepEqual([...(await outputs.max.toArray())], [WIDTH, 2 * WIDTH]);
  assert.deepEqual(await outputs.logits.toArray(), new Float32Array(VOCABULARY_SIZE).fill(2 * WIDTH));
  graph.dispose();
});

test("the last position is selected on the axis of the tokens", async () => {
  const writer = new OnnxWriter();
  const { hidden, present } = declareDecoder(writer);
  const logits = writer.addNode("Reshape", [hidden, addIntegers(writer, 0, 0, 2, 2)]);
  exposeOutputs(writer, logits, present, ["batch", "count", 2, 2]);
  const graph = await compileModel(writer);
  const outputs = await graph.session().step({ input_ids: createTokens(1, 2, 3) }, { logits: "last" });
  assert.deepEqual(outputs.logits.shape, [1, 1, 2, 2]);
  assert.deepEqual([...(await outputs.logits.toArray())], [3, 3, 3, 3]);
  graph.dispose();
});

const HEADS = {
  "a sliced vocabulary": {
    addHead: (writer, logits) => writer.addNode("Slice", [logits, ...[0, 100, 2].map((n) => addIntegers(writer, n))]),
    expected: 3 * WIDTH,
  },
  Softmax: { addHead: (writer, logits) => writer.addNode("Softmax", [logits]), expected: 1 / VOCABULARY_SIZE },
  LogSoftmax: {
    addHead: (writer, logits) => writer.addNode("LogSoftmax", [logits]),
    expected: -Math.log(VOCABULARY_SIZE),
  },
};

for (const [name, { addHead, expected }] of Object.entries(HEADS)) {
  test(`a head with ${name} computes the last position alone`, async () => {
    const writer = new OnnxWriter();
    const { hidden, present } = declareDecoder(writer);
    exposeOutputs(writer, addHead(writer, addProjection(writer, hidden)), present);
    const graph = await compileModel(writer);
    const initialBytes = memoryStats().wasmBytes;
    // The logits of all 1,024 positions take 16 MiB.
    const input_ids = createTokens(...Array(1023).fill(1), 3);
    const { logits } = await graph.session().step({ input_ids }, { logits: "last" });
    assert.ok(memoryStats().wasmBytes - initialBytes < 2 * MIB);
    for (const value of await logits.toArray()) assert.ok(Math.abs(value - expected) < 1e-5, `got ${value}`);
    graph.dispose();
  });
}

test("a step that fails or is aborted frees its large working memory", async () => {
  const writer = new OnnxWriter();
  const { hidden, present } = declareDecoder(writer);
  exposeOutputs(writer, addProjection(writer, hidden), present);
  const graph = await compileModel(writer);
  const session = graph.session();
  const initialBytes = memoryStats().wasmBytes;
  // The logits take 80 MiB, which is allocated before the first kernel runs.
  await assert.rejects(session.step({ input_ids: createTokens(...Array(5120).fill(10)) }));
  assert.ok(memoryStats().wasmBytes - initialBytes < 2 * MIB);

  // The step suspends while it waits for a packed copy of the strided input.
  const controller = new AbortController();
  const input_ids = createPrompt(10240).slice(null, [0, 10240, 2]);
  const step = session.step({ input_ids }, { signal: controller.signal });
  controller.abort();
  await assert.rejects(step, { name: "AbortError" });
  assert.ok(memoryStats().wasmBytes - initialBytes < 2 * MIB);
  assert.equal(session.length, 0);
  graph.dispose();
});

test("a sliding window that has dropped tokens cannot be truncated", async () => {
  const writer = new OnnxWriter();
  const { hidden, present } = declareDecoder(writer);
  const window = writer.addNode("Slice", [present, ...[-3, 2 ** 31, 1].map((n) => addIntegers(writer, n))]);
  exposeOutputs(writer, hidden, window);
  const graph = await compileModel(writer);
  const session = graph.session();
  await session.step({ input_ids: createTokens(1, 2, 3) });
  session.truncate(2);
  await session.step({ input_ids: createTokens(4, 5) });
  assert.throws(() => session.truncate(2), { code: "Unsupported" });
  session.truncate(0);
  await session.step({ input_ids: createTokens(1, 2) });
  session.truncate(1);
  assert.equal(session.length, 1);
  graph.dispose();
});

test("positions keep counting after a sliding window has dropped tokens", async () => {
  const writer = new OnnxWriter();
  const { hidden, present } = declareDecoder(writer);
  exposeOutputs(
    writer,
    hidden,
    writer.addNode("Slice", [present, ...[-2, 2 ** 31, 1].map((n) => addIntegers(writer, n))]),
  );
  const shapes = { attention_mask: ["batch", "total"], position_ids: ["batch", "count"], cache_position: ["count"] };
  for (const [name, shape] of Object.entries(shapes)) {
    writer.addIdentityOutput(
      writer.addNode("Identity", [writer.addInput(name, "int64", shape)]),
      `${name}_echo`,
      "int64",
      shape,
    );
  }
  const graph = await compileModel(writer);
  const session = graph.session();
  const runStep = async (inputs) => {
    const outputs = await session.step({ input_ids: createTokens(1), ...inputs });
    return Object.keys(shapes).map((name) => Array.from(outputs[`${name}_echo`].data, Number).join(" "));
  };
  await runStep({ input_ids: createTokens(0, 0, 3), attention_mask: createTokens(0, 0, 1) });
  assert.deepEqual(await runStep(), ["0 1 1", "1", "3"]);
  assert.deepEqual(await runStep(), ["1 1 1", "2", "4"]);
  assert.deepEqual(await runStep({ attention_mask: createTokens(0, 0, 1, 1, 1, 1) }), ["0 0 1 1 1 1", "3", "5"]);
  assert.deepEqual(await runStep(), ["1 1 1", "4", "6"]);
  graph.dispose();
});

test("the first step replaces a cross-attention cache of a static size", async () => {
  const writer = new OnnxWriter();
  const { hidden, present } = declareDecoder(writer);
  const shape = ["batch", 1, WIDTH];
  const useCache = writer.addInput("use_cache_branch", "bool", [1]);
  const crossPast = writer.addInput("past_cross.0", "float32", shape);
  const cross = writer.addNode("Where", [
    useCache,
    crossPast,
    writer.addInput("encoder_hidden_states", "float32", shape),
  ]);
  writer.addIdentityOutput(cross, "present_cross.0", "float32", shape);
  exposeOutputs(writer, writer.addNode("Add", [hidden, cross]), present);
  const graph = await compileModel(writer);
  const session = graph.session();
  await session.step({ input_ids: createTokens(1), encoder_hidden_states: Tensor.from([[[10, 20, 30, 40]]]) });
  const { logits } = await session.step({ input_ids: createTokens(2) });
  assert.deepEqual([...(await logits.toArray())], [12, 22, 32, 42]);
  graph.dispose();
});

test("a token input with an unknown name is not confused with a past or a mask", async () => {
  const writer = new OnnxWriter();
  writer.addInput("attention_mask", "int64", ["batch", "total_length"]);
  const positions = writer.addNode("Cast", [writer.addInput("position_ids", "int64", ["batch", "new_count"])], {
    to: 1,
  });
  exposeOutputs(writer, positions, declareDecoder(writer, "tokens").present, ["batch", "new_count"]);
  const graph = await compileModel(writer);
  const inputs = { tokens: createTokens(1), attention_mask: createTokens(1, 1, 1, 1) };
  const { logits } = await graph.session().step({ ...inputs, "past.0": Tensor.zeros([1, 3, WIDTH]) });
  assert.deepEqual([...(await logits.toArray())], [3]);
  graph.dispose();
});

test("a step with too many tokens fails without crashing other sessions", async () => {
  const writer = new OnnxWriter();
  writer.addInput("cache_position", "int64", ["count"]);
  const { hidden, present } = declareDecoder(writer);
  exposeOutputs(writer, hidden, present);
  const graph = await compileModel(writer);
  const session = graph.session();
  await session.step({ input_ids: createTokens(1) });
  const input_ids = Tensor.zeros([0, 2 ** 29], { dtype: "int64" });
  await assert.rejects(graph.session().step({ input_ids }), { code: "OutOfMemory" });
  await session.step({ input_ids: createTokens(2) });
  assert.equal(session.length, 2);
  graph.dispose();
});

test("a step that fails leaves the cache as it was, even if it provided a past", async () => {
  const writer = new OnnxWriter();
  const { present } = declareDecoder(writer);
  exposeOutputs(writer, writer.addNode("ReduceSum", [present, addIntegers(writer, 1)]), present, ["batch", 1, WIDTH]);
  const graph = await compileModel(writer);
  const session = graph.session();
  const sumTokens = async (inputs) => (await (await session.step(inputs)).logits.toArray())[0];
  await session.step({ input_ids: createTokens(1, 2) });
  await assert.rejects(session.step({ input_ids: createTokens(3), "past.0": Tensor.zeros([1, 7, WIDTH + 1]) }));
  assert.equal(session.length, 2);
  assert.equal(await sumTokens({ input_ids: createTokens(3) }), 1 + 2 + 3);
  await assert.rejects(session.step({ input_ids: createTokens(10), "past.0": Tensor.zeros([1, 7, WIDTH]) }));
  session.truncate(2);
  assert.equal(await sumTokens({ input_ids: createTokens(4) }), 1 + 2 + 4);
  assert.equal(await sumTokens({ input_ids: createTokens(5), "past.0": Tensor.zeros([1, 7, WIDTH]) }), 5);
  assert.equal(await sumTokens({ input_ids: createTokens(6) }), 5 + 6);
  assert.equal(session.length, 9);
  graph.dispose();
});

test("a graph stays usable after the wasm instance crashes", async (t) => {
  const writer = new OnnxWriter();
  const { hidden, present } = declareDecoder(writer);
  exposeOutputs(writer, hidden, present);
  const graph = await compileModel(writer);
  const explanation = graph.explain();
  const session = graph.session();
  await session.step({ input_ids: createTokens(1) });
  // An error message leaves wasm through a decoder, and an exception there crashes the instance.
  const decode = t.mock.method(TextDecoder.prototype, "decode", () => assert.fail("injected fault"));
  await assert.rejects(session.step({ input_ids: createTokens(10) }), { code: "WasmCrashed" });
  decode.mock.restore();
  assert.deepEqual(graph.explain(), explanation);
  await assert.rejects(session.step({ input_ids: createTokens(2) }), { status: "Unavailable" });
  session.reset();
  const { logits } = await session.step({ input_ids: createTokens(2) });
  assert.deepEqual([...(await logits.toArray())], [2, 2, 2, 2]);
  graph.dispose();
});
