// Runs the default exports of scikit-learn, XGBoost and LightGBM models, which scripts/fixtures/machine_learning.py writes.
import assert from "node:assert/strict";
import fs from "node:fs";
import { test } from "node:test";
import { OnnxModel, Tensor } from "tensorspan/onnx";

const cases = fs
  .readFileSync(new URL("fixtures/machine-learning.jsonl", import.meta.url), "utf8")
  .trimEnd()
  .split("\n")
  .map((line) => JSON.parse(line));
const findCase = (name) => cases.find((testCase) => testCase.name === name);
const openModel = ({ model }) => OnnxModel.open(Buffer.from(model, "base64"));

async function compileForTest(t, model) {
  const graph = await model.compile({ device: "cpu", threads: 1 });
  t.after(() => graph.dispose());
  return graph;
}

/** Compares nested arrays and records, with a tolerance for numbers. */
function assertValuesClose(actual, expected, path = "outputs") {
  if (typeof expected === "string") return assert.equal(actual, expected, path);
  if (typeof expected === "number") {
    const isClose = Math.abs(Number(actual) - expected) <= 2e-5 * (1 + Math.abs(expected));
    return assert.ok(isClose, `${path}: expected ${expected}, got ${actual}`);
  }
  assert.deepEqual(Object.keys(actual).sort(), Object.keys(expected).sort(), path);
  for (const key of Object.keys(expected)) assertValuesClose(actual[key], expected[key], `${path}.${key}`);
}

for (const testCase of cases) {
  test(`${testCase.name} matches ONNX Runtime for one row and for many`, async (t) => {
    const graph = await compileForTest(t, await openModel(testCase));
    const rows = testCase.rows.map((row) => row.map((value) => value ?? Number.NaN));
    for (const rowCount of [1, rows.length, 300]) {
      const repeatRows = (items) => Array.from({ length: rowCount }, (_, index) => items[index % items.length]);
      const expected = Object.entries(testCase.outputs).map(([name, values]) => [name, repeatRows(values)]);
      assertValuesClose(await graph.runValues({ X: repeatRows(rows) }), Object.fromEntries(expected));
    }
  });
}

test("run returns strings as indices, and maps as a matrix", async (t) => {
  const testCase = findCase("random forest with string labels");
  const graph = await compileForTest(t, await openModel(testCase));
  const outputs = await graph.run({ X: Tensor.from(testCase.rows, undefined, { dtype: "float32" }) });
  const labels = Array.from(outputs.output_label.data, (index) => graph.strings[index]);
  assert.deepEqual(labels, testCase.outputs.output_label);
  assertValuesClose(
    await outputs.output_probability.toNested(),
    testCase.outputs.output_probability.map(Object.values),
  );
  const { output_probability: empty } = await graph.run({ X: Tensor.from(new Float32Array(0), [0, 4]) });
  assert.deepEqual(empty.shape, [0, 3]);
});

test("a model keeps its strings and maps through validation, shape inference and export", async (t) => {
  const testCase = findCase("one-hot encoded strings");
  const model = await openModel(testCase);
  model.validate();
  model.inferShapes();
  const exported = await OnnxModel.fromGraph(await compileForTest(t, model));
  const graph = await compileForTest(t, await OnnxModel.open(await exported.encode()));
  assertValuesClose(await graph.runValues({ X: testCase.rows }), testCase.outputs);
});

test("runValues rejects an unknown input and elements of the wrong type", async (t) => {
  const textGraph = await compileForTest(t, await openModel(findCase("one-hot encoded strings")));
  const numericGraph = await compileForTest(t, await openModel(findCase("SVR")));
  for (const [graph, inputs, message] of [
    [textGraph, { X: [["red", 1]] }, /input "X" must be nested arrays of strings/],
    [numericGraph, { X: [["1", 2, 3, 4]] }, /input "X" must be nested arrays of numbers/],
    [numericGraph, { Y: [[1, 2, 3, 4]] }, /no input "Y"/],
  ]) {
    await assert.rejects(graph.runValues(inputs), { status: "InvalidArgument", message });
  }
});
