import assert from "node:assert/strict";
import { test } from "node:test";
import { OnnxModel, Tensor } from "tensorspan";
import { encodeModel } from "./graphs.mjs";

const HIDDEN_SIZE = 512;

/** With zero weights every gate is 0.5 and the candidate is 0, so each step halves the initial state of 1. */
const model = encodeModel({ x: ["float32", "time", "batch", 1] }, (writer, x) => {
  const addZeros = (width) => writer.addWeight([1, 3 * HIDDEN_SIZE, width], new Float32Array(3 * HIDDEN_SIZE * width));
  const state = writer.addWeight([1, 1, HIDDEN_SIZE], new Float32Array(HIDDEN_SIZE).fill(1));
  const operands = [x, addZeros(1), addZeros(HIDDEN_SIZE), "", "", state];
  return writer.addMultiOutputNode(2, "GRU", operands, { hidden_size: HIDDEN_SIZE }).slice(1);
});

async function runSteps(graph, stepCount, options) {
  const outputs = await graph.run({ x: Tensor.zeros([stepCount, 1, 1]) }, options);
  return Object.values(outputs)[0].data[0];
}

test("a recurrent layer rejects more steps than limits.iterations, and still runs fewer", async () => {
  const graph = await (await OnnxModel.open(model, { limits: { iterations: 5 } })).compile({ device: "cpu" });
  assert.equal(await runSteps(graph, 5), 2 ** -5);
  await assert.rejects(runSteps(graph, 6), { code: "LimitExceeded" });
  assert.equal(await runSteps(graph, 3), 2 ** -3);
  assert.equal(await runSteps(graph, 0), 1);
  graph.dispose();
});

test("a signal stops a recurrent layer over a very long sequence", async () => {
  const graph = await (await OnnxModel.open(model)).compile({ device: "cpu" });
  assert.equal(await runSteps(graph, 0), 1);
  await assert.rejects(runSteps(graph, 5_000, { signal: AbortSignal.timeout(50) }), { name: "TimeoutError" });
  graph.dispose();
});

test("a recurrent layer keeps its state across the points at which it may yield", async () => {
  const graph = await (await OnnxModel.open(model)).compile({ device: "cpu" });
  const outputs = await graph.run({ x: Tensor.zeros([100, 9, 1]) }, { signal: new AbortController().signal });
  assert.deepEqual(new Set(Object.values(outputs)[0].data), new Set([2 ** -100]));
  graph.dispose();
});
