import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { OnnxModel } from "tensorspan";
import { openPage } from "../support/browser.mjs";
import {
  encodeConvModel,
  encodeEncoderModel,
  encodeFloat16Model,
  encodeMatmulModel,
  encodeNormModel,
  FLOAT16_WEIGHT_SIZE,
  VOCABULARY_SIZE,
} from "./models.mjs";

const TOLERANCE = 1e-4;
let browser;

before(async () => {
  browser = await openPage({
    files: {
      "/encoder.onnx": encodeEncoderModel(),
      "/convnet.onnx": encodeConvModel(),
      "/norm.onnx": encodeNormModel(),
      "/float16.onnx": encodeFloat16Model(),
      "/matmul.onnx": encodeMatmulModel(),
    },
  });
  await browser.page.evaluate(async () => {
    globalThis.support = await import("/tests/gpu/page.mjs");
  });
});
after(() => browser?.close());

const evaluateInPage = (action, argument) => browser.page.evaluate(action, argument);

test("a small warm run is one pass and one submit, and a new length compiles nothing", async () => {
  const actual = await evaluateInPage(async () => {
    let graph;
    const compileCalls = await support.countCalls(async () => {
      graph = await support.compileModel("encoder");
    });
    const errors = [];
    const pipelines = [];
    for (const inputs of [9, 2, 37].map((length) => support.createTokens(length))) {
      const run = async () =>
        errors.push(await support.measureErrorAgainstCpu("encoder", inputs, (await graph.run(inputs)).y));
      pipelines.push((await support.countCalls(run)).createComputePipeline ?? 0);
    }
    const warmCalls = await support.countCalls(() => graph.run(support.createTokens(37)));
    const shorterCalls = await support.countCalls(() => graph.run(support.createTokens(20)));
    const steps = graph.explain().steps.map(({ kind, device }) => `${kind} ${device}`);
    graph.dispose();
    return { device: graph.device, compileCalls, errors, pipelines, warmCalls, shorterCalls, steps };
  });
  assert.equal(actual.device, "webgpu");
  assert.ok(Math.max(...actual.errors) < TOLERANCE, `${actual.errors}`);
  assert.ok(actual.compileCalls.createComputePipeline > 0);
  assert.equal(actual.compileCalls.createComputePipelineAsync, actual.compileCalls.createComputePipeline);
  assert.deepEqual(actual.pipelines, [0, 0, 0]);
  assert.deepEqual(actual.warmCalls, { beginComputePass: 1, dispatchWorkgroups: 7, submit: 1, mapAsync: 1 });
  assert.deepEqual(actual.shorterCalls, actual.warmCalls);
  const onGpu = ["gather", "matmul", "matmul", "matmul", "matmul", "attention", "normalize"];
  assert.deepEqual(actual.steps.sort(), ["elementwise cpu", ...onGpu.map((kind) => `${kind} webgpu`)].sort());
});

test("GPU tensors enter and leave with no readback, and a later run does not overwrite them", async () => {
  const actual = await evaluateInPage(async () => {
    const graph = await support.compileModel("convnet");
    const onGpu = await support.createImage(7, 9).to("webgpu");
    const transposeInputs = (x) => ({ x: x.permute([0, 1, 3, 2]) });
    const outputs = [];
    const counts = await support.countCalls(async () => {
      for (const inputs of [{ x: onGpu }, transposeInputs(onGpu)])
        outputs.push((await graph.run(inputs, { outputDevice: "webgpu" })).y);
    });
    graph.dispose();
    const errors = [
      await support.measureErrorAgainstCpu("convnet", { x: support.createImage(7, 9) }, outputs[0]),
      await support.measureErrorAgainstCpu("convnet", transposeInputs(support.createImage(7, 9)), outputs[1]),
    ];
    for (const tensor of [onGpu, ...outputs]) tensor.dispose();
    return { readbacks: counts.mapAsync, devices: outputs.map(({ device }) => device), errors };
  });
  assert.equal(actual.readbacks, undefined);
  assert.deepEqual(actual.devices, ["webgpu", "webgpu"]);
  assert.ok(Math.max(...actual.errors) < TOLERANCE, `${actual.errors}`);
});

test("an out-of-range index in a GPU tensor fails with the same error as on the CPU", async () => {
  const [cpu, gpu, error] = await evaluateInPage(async (vocabularySize) => {
    const onCpu = await support.compileModel("encoder", "cpu");
    const graph = await support.compileModel("encoder");
    const invalidInputs = support.createTokens(3, vocabularySize);
    const ids = await invalidInputs.ids.to("webgpu");
    const failures = [
      await support.captureFailure(onCpu.run(invalidInputs)),
      await support.captureFailure(graph.run({ ...invalidInputs, ids })),
    ];
    const { y } = await graph.run(support.createTokens(3));
    for (const disposable of [onCpu, graph, ids]) disposable.dispose();
    return [...failures, await support.measureErrorAgainstCpu("encoder", support.createTokens(3), y)];
  }, VOCABULARY_SIZE);
  assert.equal(cpu.status, "InvalidArgument");
  assert.deepEqual(gpu, cpu);
  assert.ok(error < TOLERANCE);
});

test("memoryStats counts a graph's buffers, and dispose destroys them all", async () => {
  const actual = await evaluateInPage(async () => {
    const live = new Set();
    const countLiveBytes = () => [...live].reduce((bytes, buffer) => bytes + buffer.size, 0);
    const create = (original, descriptor) => {
      const buffer = original(descriptor);
      buffer.destroy = () => live.delete(buffer) && GPUBuffer.prototype.destroy.call(buffer);
      live.add(buffer);
      return buffer;
    };
    const before = support.memoryStats().gpuBytes;
    return support.withPatchedMethod(GPUDevice.prototype, "createBuffer", create, async () => {
      const graph = await support.compileModel("convnet");
      for (const size of [6, 12]) await graph.run({ x: support.createImage(size, size) });
      const during = [countLiveBytes(), support.memoryStats().gpuBytes - before];
      graph.dispose();
      return { during, afterDispose: [live.size, support.memoryStats().gpuBytes - before] };
    });
  });
  assert.ok(actual.during[0] > 0);
  assert.equal(actual.during[1], actual.during[0]);
  assert.deepEqual(actual.afterDispose, [0, 0]);
});

test("float16 weights take two bytes each on the GPU", async () => {
  const { bytes, error } = await evaluateInPage(async (size) => {
    const before = support.memoryStats().gpuBytes;
    const inputs = { x: support.createImage(1, size) };
    const graph = await support.compileModel("float16");
    const bytes = support.memoryStats().gpuBytes - before;
    const { y } = await graph.run(inputs);
    graph.dispose();
    return { bytes, error: await support.measureErrorAgainstCpu("float16", inputs, y) };
  }, FLOAT16_WEIGHT_SIZE);
  assert.equal(Math.round(bytes / FLOAT16_WEIGHT_SIZE ** 2), 2);
  assert.ok(error < TOLERANCE, `${error}`);
});

test("a device error becomes a typed error, and the next run succeeds", async () => {
  const actual = await evaluateInPage(async () => {
    const graph = await support.compileModel("encoder");
    const inputs = support.createTokens(5);
    const createUnusableBuffer = (original, descriptor) => original({ ...descriptor, usage: 0 });
    const invalid = await support.withPatchedMethod(GPUDevice.prototype, "createBuffer", createUnusableBuffer, () =>
      support.captureFailure(graph.run(inputs)),
    );
    let pops = 0;
    // The second scope that is popped is the out-of-memory scope.
    const injectOutOfMemory = (original) =>
      original().then(pops++ % 2 ? () => new GPUOutOfMemoryError("full") : undefined);
    const exhausted = await support.withPatchedMethod(
      GPUDevice.prototype,
      "popErrorScope",
      injectOutOfMemory,
      async () => [
        await support.captureFailure(graph.run(inputs)),
        await support.captureFailure(support.compileModel("convnet")),
      ],
    );
    const { y } = await graph.run(inputs);
    graph.dispose();
    return {
      statuses: [invalid, ...exhausted].map(({ status }) => status),
      error: await support.measureErrorAgainstCpu("encoder", inputs, y),
    };
  });
  assert.deepEqual(actual.statuses, ["Internal", "ResourceExhausted", "ResourceExhausted"]);
  assert.ok(actual.error < TOLERANCE);
});

test("an abort rejects with its reason, and the graph stays usable", async () => {
  const actual = await evaluateInPage(async () => {
    const graph = await support.compileModel("encoder");
    const inputs = support.createTokens(5);
    const controller = new AbortController();
    const abort = (original, commands) => original(commands) ?? controller.abort("cancelled");
    const run = () => graph.run(inputs, { signal: controller.signal }).catch((reason) => reason);
    const reason = await support.withPatchedMethod(GPUQueue.prototype, "submit", abort, run);
    const { y } = await graph.run(inputs);
    graph.dispose();
    return { reason, error: await support.measureErrorAgainstCpu("encoder", inputs, y) };
  });
  assert.equal(actual.reason, "cancelled");
  assert.ok(actual.error < TOLERANCE);
});

test("auto selects WebGPU only on a hardware adapter, and reports why it falls back", async () => {
  const devices = await evaluateInPage(async () => {
    const compileOnAdapter = (info) =>
      support.withPatchedMethod(
        GPU.prototype,
        "requestAdapter",
        async (original) => info && Object.defineProperty(await original(), "info", { value: info }),
        async () => {
          const graph = await support.compileModel("encoder", "auto");
          graph.dispose();
          return [graph.device, graph.fallbackReason];
        },
      );
    await support.gpuDevice();
    const adapters = [{ vendor: "apple" }, { isFallbackAdapter: true }, { architecture: "swiftshader" }, null];
    const devices = [];
    for (const info of adapters) devices.push(await compileOnAdapter(info));
    return devices;
  });
  assert.deepEqual(
    devices.map(([device]) => device),
    ["webgpu", "cpu", "cpu", "cpu"],
  );
  assert.equal(devices[0][1], undefined);
  assert.match(devices[2][1], /"swiftshader" is a software implementation/);
  assert.match(devices[3][1], /no GPU adapter/);
});

test("profile times each step, and verify reports no mismatch", async () => {
  const { explained, profiled, verified } = await evaluateInPage(async () => {
    const graph = await support.compileModel("encoder");
    const onCpu = await support.compileModel("encoder", "cpu");
    const profiled = (await graph.profile(support.createTokens(6))).steps;
    const verified = [await graph.verify(support.createTokens(6)), await onCpu.verify(support.createTokens(6))];
    const explained = graph.explain().steps;
    for (const disposable of [graph, onCpu]) disposable.dispose();
    return { explained, profiled, verified };
  });
  const describeSteps = (steps) => steps.map(({ kind, device, nodes }) => ({ kind, device, nodes }));
  assert.deepEqual(describeSteps(profiled), explained);
  assert.ok(profiled.every(({ milliseconds }) => milliseconds >= 0));
  for (const { steps, departure } of verified) {
    assert.deepEqual(describeSteps(steps), explained);
    assert.equal(departure, undefined);
  }
});

test("a large matmul is split into submits that a watchdog tolerates", async () => {
  const SIZE = 4096;
  const workgroupCounts = await evaluateInPage(async (size) => {
    const graph = await support.compileModel("matmul");
    const matrix = await support.Tensor.zeros([size, size], { device: "webgpu" });
    const workgroupCounts = [0];
    // Dispatches are recorded without workgroups, because a software adapter would need minutes for them.
    const recordDispatch = (original, x, y) => {
      workgroupCounts[0] += x * y;
      original(0);
    };
    const recordSubmit = (original, commands) => {
      workgroupCounts.unshift(0);
      original(commands);
    };
    const run = () => graph.run({ a: matrix, b: matrix }, { outputDevice: "webgpu" });
    const { y } = await support.withPatchedMethod(
      GPUComputePassEncoder.prototype,
      "dispatchWorkgroups",
      recordDispatch,
      () => support.withPatchedMethod(GPUQueue.prototype, "submit", recordSubmit, run),
    );
    for (const disposable of [y, matrix, graph]) disposable.dispose();
    return workgroupCounts;
  }, SIZE);
  const largestShare = Math.max(...workgroupCounts) / workgroupCounts.reduce((sum, count) => sum + count);
  // At 40 GFLOP/s, 20 GFLOP take a quarter of the 2-second watchdog timeout.
  assert.ok(largestShare * 2 * SIZE ** 3 <= 20e9, `workgroups per submit: ${workgroupCounts}`);
});

test("the device opens in a browser that lacks some limits, with the adapter's buffer limits", async () => {
  const actual = await evaluateInPage(async () => {
    const oldDevice = await support.gpuDevice();
    oldDevice.destroy();
    await oldDevice.lost;
    // Like Firefox 150, this adapter neither reports nor accepts the limits for the vertex and fragment stages.
    const requestOlderAdapter = async (original, options) => {
      const adapter = await original(options);
      const limits = {};
      for (const name in adapter.limits)
        if (!/In(Vertex|Fragment)Stage$/.test(name)) limits[name] = adapter.limits[name];
      Object.defineProperty(adapter, "limits", { value: limits });
      adapter.requestDevice = async (descriptor) => {
        const unknown = Object.keys(descriptor.requiredLimits).find((name) => !(name in limits));
        if (unknown) throw new DOMException(`Limit '${unknown}' not recognized.`, "OperationError");
        return GPUAdapter.prototype.requestDevice.call(adapter, descriptor);
      };
      return adapter;
    };
    const graph = await support.withPatchedMethod(GPU.prototype, "requestAdapter", requestOlderAdapter, () =>
      support.compileModel("norm"),
    );
    const inputs = { x: support.createImage(2, 4) };
    const { y } = await graph.run(inputs);
    graph.dispose();
    const getBufferLimits = ({ limits }) => [limits.maxBufferSize, limits.maxStorageBufferBindingSize];
    return {
      error: await support.measureErrorAgainstCpu("norm", inputs, y),
      deviceLimits: getBufferLimits(await support.gpuDevice()),
      adapterLimits: getBufferLimits(await navigator.gpu.requestAdapter({ powerPreference: "high-performance" })),
      isStillWrapped: Object.hasOwn(navigator.gpu, "requestAdapter"),
    };
  });
  assert.ok(actual.error < TOLERANCE);
  assert.deepEqual(actual.deviceLimits, actual.adapterLimits);
  assert.equal(actual.isStillWrapped, false);
});

test("auto reports the browser's reason when the device request is rejected", async () => {
  const [device, fallbackReason] = await evaluateInPage(async () => {
    const oldDevice = await support.gpuDevice();
    oldDevice.destroy();
    await oldDevice.lost;
    const requestFailingAdapter = async (original) =>
      Object.defineProperties(await original(), {
        info: { value: { vendor: "apple" } },
        requestDevice: {
          value: () => Promise.reject(new DOMException("driver is blocklisted", "OperationError")),
          configurable: true,
        },
      });
    const graph = await support.withPatchedMethod(GPU.prototype, "requestAdapter", requestFailingAdapter, () =>
      support.compileModel("norm", "auto"),
    );
    graph.dispose();
    return [graph.device, graph.fallbackReason];
  });
  assert.equal(device, "cpu");
  assert.match(fallbackReason, /driver is blocklisted/);
});

test("a lost device fails the run, and the next run restores the weights", async () => {
  const actual = await evaluateInPage(async () => {
    const graph = await support.compileModel("norm");
    const inputs = { x: support.createImage(2, 4) };
    const device = await support.gpuDevice();
    const destroyDevice = (original, commands) => original(commands) ?? device.destroy();
    const failure = await support.withPatchedMethod(GPUQueue.prototype, "submit", destroyDevice, () =>
      support.captureFailure(graph.run(inputs)),
    );
    const { y } = await graph.run(inputs);
    graph.dispose();
    return {
      status: failure.status,
      error: await support.measureErrorAgainstCpu("norm", inputs, y),
      remainingBytes: support.memoryStats().gpuBytes,
    };
  });
  assert.equal(actual.status, "DeviceLost");
  assert.ok(actual.error < TOLERANCE);
  assert.equal(actual.remainingBytes, 0);
});

test("verify names the step of a faulty shader", async () => {
  const mismatch = await evaluateInPage(async () => {
    const device = await support.gpuDevice();
    device.destroy();
    await device.lost;
    const corruptShader = (original, { code }) =>
      original({ code: code.replace("let variance = ", "let variance = 1.0 + ") });
    const graph = await support.withPatchedMethod(GPUDevice.prototype, "createShaderModule", corruptShader, () =>
      support.compileModel("norm"),
    );
    const { departure } = await graph.verify({ x: support.createImage(2, 4) });
    graph.dispose();
    return departure;
  });
  assert.equal(mismatch.kind, "normalize");
  assert.ok(mismatch.relativeError > 1e-3 && mismatch.worst.cpu !== mismatch.worst.webgpu);
});

test("without WebGPU, requesting it is Unavailable and auto selects the CPU", async () => {
  const model = await OnnxModel.open(encodeEncoderModel());
  await assert.rejects(model.compile({ device: "webgpu" }), { status: "Unavailable", message: /no WebGPU/ });
  const graph = await model.compile();
  assert.equal(graph.device, "cpu");
  assert.match(graph.fallbackReason, /no WebGPU/);
  graph.dispose();
});
