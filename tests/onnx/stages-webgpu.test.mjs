// Custom shaders and streamed weights, on Chromium's WebGPU.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { openPage } from "../support/browser.mjs";
import { assertClose, createRandomTensor, createResidualNetwork } from "./models.mjs";

const network = createResidualNetwork(16, 128);
const { page, close } = await openPage({ files: { "/model.onnx": network.file } });
after(close);

/** Runs `y = -Own(|x|)` in the page, with the operator that `createOperator` returns. */
function runCustomModel(device, createOperator, values) {
  const run = async ([device, source, values]) => {
    const api = await import("tensorspan");
    const model = (await api.OnnxModel.create())
      .addInput("x", { dtype: "float32", shape: ["n"] })
      .addNode({ opType: "Abs", inputs: ["x"], outputs: ["a"] })
      .addNode({ opType: "Own", name: "own", inputs: ["a"], outputs: ["b"], attributes: { scale: 3 } })
      .addNode({ opType: "Neg", inputs: ["b"], outputs: ["y"] })
      .addOutput("y");
    const before = api.memoryStats().gpuBytes;
    const graph = await model.compile({ device, customOps: { Own: new Function(`return ${source}`)()(api) } });
    const devices = graph.explain().steps.map((step) => step.device);
    const y = await graph.run({ x: api.Tensor.from(values) }).then(({ y }) => [...y.data], String);
    graph.dispose();
    return { y, devices, leaked: api.memoryStats().gpuBytes - before };
  };
  return page.evaluate(run, [device, `${createOperator}`, values]);
}

const createScaleOperator = () => ({
  shape: ([x]) => x,
  wgsl: (_, { attributes }) => `
    @group(0) @binding(0) var<storage> x: array<f32>;
    @group(0) @binding(1) var<storage, read_write> y: array<f32>;
    @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
      if (id.x < arrayLength(&y)) { y[id.x] = x[id.x] * ${attributes.scale}; }
    }`,
});

for (const device of ["webgpu", "cpu"]) {
  test(`a WGSL kernel runs inside a graph on ${device}`, async () => {
    const values = Array.from({ length: 100 }, (_, index) => -1 - index);
    const expected = { y: values.map((value) => 3 * value), devices: [device, "webgpu", device], leaked: 0 };
    assert.deepEqual(await runCustomModel(device, createScaleOperator, values), expected);
  });
}

test("a WGSL kernel reports a bounded size", async () => {
  const createSelectOperator = ({ FakeTensor, SymInt }) => ({
    shape: ([x]) => new FakeTensor([SymInt.bounded(x.dim(0))]),
    wgsl: {
      workgroups: 1,
      code: `
        @group(0) @binding(0) var<storage> x: array<f32>;
        @group(0) @binding(1) var<storage, read_write> y: array<f32>;
        @group(0) @binding(2) var<storage, read_write> sizes: array<u32>;
        @compute @workgroup_size(1) fn main() {
          for (var i = 0u; i < arrayLength(&x); i++) {
            if (x[i] > 2) { y[sizes[0]] = x[i]; sizes[0]++; }
          }
        }`,
    },
  });
  assert.deepEqual((await runCustomModel("webgpu", createSelectOperator, [1, -5, 2, 3])).y, [-5, -3]);
  assert.deepEqual((await runCustomModel("webgpu", createSelectOperator, [1])).y, []);
});

test("a JS kernel runs inside a graph on WebGPU, and a bad shader names its node", async () => {
  const createReverseOperator = ({ Tensor }) => ({
    shape: ([x]) => x,
    kernel: ([x]) => Tensor.from(x.data.toReversed()),
  });
  const expected = { y: [-2, -1], devices: ["webgpu", "cpu", "webgpu"], leaked: 0 };
  assert.deepEqual(await runCustomModel("webgpu", createReverseOperator, [1, 2]), expected);
  const { y, leaked } = await runCustomModel("webgpu", () => ({ shape: ([x]) => x, wgsl: "fn main( {" }), [1]);
  assert.match(y, /node "own": the shader does not compile/);
  assert.equal(leaked, 0);
});

test("weights stream through WebGPU within their budget", async () => {
  const x = createRandomTensor([2, 128]);
  const budgetBytes = network.file.length / 2;
  const run = async ([values, budgetBytes]) => {
    const { memoryStats, OnnxModel, Tensor } = await import("tensorspan");
    const before = memoryStats().gpuBytes;
    let peak = 0;
    const onProgress = () => {
      peak = Math.max(peak, memoryStats().gpuBytes - before);
    };
    const model = await OnnxModel.peek("/model.onnx", { onProgress });
    const graph = await model.compile({ weights: { device: "webgpu", budgetBytes } });
    const { y } = await graph.run({ x: Tensor.from(values, [2, 128]) });
    const { steps, departure } = await graph.verify({ x: Tensor.from(values, [2, 128]) });
    graph.dispose();
    return { y: [...y.data], verified: [steps.length, departure], peak, leaked: memoryStats().gpuBytes - before };
  };
  const { y, verified, peak, leaked } = await page.evaluate(run, [[...x.data], budgetBytes]);
  assertClose(y, network.compute(x.data));
  assert.deepEqual(verified, [16, undefined]);
  assert.ok(peak > 0 && peak <= budgetBytes, `${peak} bytes were held`);
  assert.equal(leaked, 0);
});
