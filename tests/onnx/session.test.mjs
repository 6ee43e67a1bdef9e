import assert from "node:assert/strict";
import { test } from "node:test";
import { memoryStats, OnnxModel, Tensor } from "tensorspan";
import { withPage } from "../support/browser.mjs";
import { encodeMergedDecoder, encodePlainDecoder } from "./decoders.mjs";
import { HEAD_COUNT, HEAD_SIZE, runDecodingScenario } from "./decoding.mjs";

function checkReport({ maxError, ...rest }) {
  assert.ok(maxError < 1e-4, `expected an error below 1e-4, got ${maxError}`);
  const failures = ["InvalidArgument", "InvalidArgument"];
  assert.deepEqual(rest, { steps: 21, failures, names: ["logits"], lengths: [15, 10], leakedGpuBytes: 0 });
}

const MODELS = [
  ["a decoder", encodePlainDecoder(), false],
  ["a merged decoder", encodeMergedDecoder(), true],
];

for (const [name, model, isMerged] of MODELS) {
  test(`sessions of ${name} equal decoding with no cache`, async () =>
    checkReport(await runDecodingScenario(model, "cpu", isMerged)));
  test(`sessions of ${name} work while its weights stream`, async () =>
    checkReport(await runDecodingScenario(model, "cpu", isMerged, { weights: { budgetBytes: 1 } })));
}

test("sessions on WebGPU equal decoding with no cache", () =>
  withPage({}, async (page) => {
    const inPage = async ([bytes, isMerged]) =>
      (await import("/tests/onnx/decoding.mjs")).runDecodingScenario(Uint8Array.from(bytes), "webgpu", isMerged);
    for (const [, model, isMerged] of MODELS) checkReport(await page.evaluate(inPage, [[...model], isMerged]));
  }));

test("a run without a session takes the past and returns the entire present", async () => {
  const graph = await (await OnnxModel.open(encodePlainDecoder())).compile({ device: "cpu" });
  const past = Float32Array.from({ length: HEAD_COUNT * 2 * HEAD_SIZE }, (_, index) => index);
  const outputs = await graph.run({
    input_ids: Tensor.from([[1n]]),
    position_ids: Tensor.from([[2n]]),
    attention_mask: Tensor.from([[1n, 1n, 1n]]),
    "past_key_values.0.key": Tensor.from(past, [1, HEAD_COUNT, 2, HEAD_SIZE]),
  });
  assert.deepEqual(outputs["present.0.key"].shape, [1, HEAD_COUNT, 3, HEAD_SIZE]);
  assert.deepEqual(await outputs["present.0.key"].slice(null, null, [0, 2]).toArray(), past);
  graph.dispose();
});

test("a session holds one copy of a long past, and frees it", async () => {
  const graph = await (await OnnxModel.open(encodePlainDecoder())).compile({ device: "cpu", threads: 1 });
  const session = graph.session();
  const length = 20_000;
  const token = { input_ids: Tensor.from([[1n]]), position_ids: Tensor.from([[0n]]) };
  await session.step({ ...token, "past_key_values.0.key": Tensor.zeros([1, HEAD_COUNT, length, HEAD_SIZE]) });
  for (let step = 0; step < 3; step++) await session.step(token);
  assert.equal(session.length, length + 4);
  const liveBytes = memoryStats().wasmBytes;
  session.dispose();
  const copies = (liveBytes - memoryStats().wasmBytes) / (4 * HEAD_COUNT * length * HEAD_SIZE);
  assert.ok(copies >= 1 && copies < 1.6, `it held ${copies} copies`);
  graph.dispose();
});
