// Sessions of a real decoder export, against Transformers and ONNX Runtime. scripts/fixtures/llama.py writes the fixtures.
import assert from "node:assert/strict";
import fs from "node:fs";
import { test } from "node:test";
import { memoryStats, OnnxModel, Tensor } from "tensorspan";
import { withPage } from "../support/browser.mjs";
import { decodeLlama } from "./llama.mjs";

const readFixture = (name) => fs.readFileSync(new URL(`fixtures/llama/${name}`, import.meta.url));
const { tokenIds, logits: logitsByFile } = JSON.parse(readFixture("expected.json"));
const createTokens = (ids) => ({ input_ids: Tensor.from([ids], undefined, { dtype: "int64" }) });

function createCase(file, options) {
  return { modelBytes: [...readFixture(file)], tokenIds, expectedLogits: logitsByFile[file], options };
}

function assertReport({ maxError, ...report }) {
  assert.ok(maxError < 2e-3, `the logits are off by ${maxError}`);
  assert.deepEqual(report, {
    shapes: ["1x4x320", "1x1x320", "1x1x320", "1x7x320", "2x1x320"],
    lengths: [4, 5, 8, 10, 6],
  });
}

async function compileLlama(t) {
  const graph = await (await OnnxModel.open(readFixture("model_q4.onnx"))).compile({ device: "cpu", threads: 1 });
  t.after(() => graph.dispose());
  return graph;
}

const OPTIONS = [{}, { optimize: false }, { weights: { budgetBytes: 1 } }];
for (const file of Object.keys(logitsByFile)) {
  for (const options of OPTIONS) {
    test(`${file} decodes, truncates and selects the last logits with ${JSON.stringify(options)}`, async () =>
      assertReport(await decodeLlama(createCase(file, { device: "cpu", ...options }))));
  }
}

test("both exports decode, truncate and select the last logits on WebGPU", () =>
  withPage({}, async (page) => {
    const decodeInPage = async (testCase) => (await import("/tests/onnx/llama.mjs")).decodeLlama(testCase);
    assertReport(await page.evaluate(decodeInPage, createCase("model.onnx", { device: "webgpu" })));
    assertReport(await page.evaluate(decodeInPage, createCase("model_q4.onnx", { device: "webgpu", ...OPTIONS[2] })));
  }));

test("decode steps leave the allocated bytes unchanged", async (t) => {
  const session = (await compileLlama(t)).session();
  await session.step(createTokens(tokenIds));
  await session.step(createTokens([5]));
  const { wasmBytes } = memoryStats();
  for (let token = 0; token < 40; token++) await session.step(createTokens([token]));
  assert.equal(memoryStats().wasmBytes, wasmBytes);
  session.dispose();
});

test("the last logits alone need no memory for the other positions", async (t) => {
  const vocabularySize = 50_000;
  const model = await OnnxModel.open(readFixture("model.onnx"));
  model.replaceInitializer(model.node("logits").inputs[1], Tensor.zeros([64, vocabularySize]));
  const graph = await model
    .replaceOutput("logits", { shape: ["batch_size", "sequence_length", vocabularySize] })
    .compile({ device: "cpu" });
  t.after(() => graph.dispose());
  const measureStep = async (length, options) => {
    const session = graph.session();
    t.after(() => session.dispose());
    const { wasmBytes } = memoryStats();
    await session.step(createTokens(Array(length).fill(1)), options);
    return memoryStats().wasmBytes - wasmBytes;
  };
  const allLogitsBytes = 200 * vocabularySize * 4;
  assert.ok((await measureStep(200, { logits: "last" })) < allLogitsBytes / 8);
  assert.ok((await measureStep(200)) > allLogitsBytes * 0.9);
  // These logits take 100 MB, which one long prompt must not keep.
  assert.ok((await measureStep(500)) < 0);
});

test("truncate rejects a length that the session lacks, and a pending step", async (t) => {
  const session = (await compileLlama(t)).session();
  assert.throws(() => session.truncate(1), { status: "InvalidArgument" });
  const pendingStep = session.step(createTokens([1, 2]));
  assert.throws(() => session.truncate(0), /await the step first/);
  await pendingStep;
  for (const length of [3, -1, 0.5, "1"]) assert.throws(() => session.truncate(length), { status: "InvalidArgument" });
  assert.equal(session.length, 2);
  await assert.rejects(session.step(createTokens([1]), { logits: "first" }), { status: "InvalidArgument" });
  session.dispose();
  assert.throws(() => session.truncate(0), { code: "Disposed" });
});
