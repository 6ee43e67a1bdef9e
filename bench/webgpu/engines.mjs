// A common interface to tensorspan and onnxruntime-web on WebGPU. It runs in a page, or in Node with Dawn.
import { ARRAY_TYPES, mapValues } from "../onnx/tensors.mjs";

export const TENSORSPAN = "tensorspan";
export const BASELINE = "onnxruntime-web";
export const CAPTURE_BASELINE = "onnxruntime-web with capture";

/** Returns the time of the faster baseline, given each engine's `times`. Capture is absent if it failed. */
export const getFastestBaselineMs = (times) => Math.min(times[BASELINE], times[CAPTURE_BASELINE] ?? Infinity);

/** Creates a WebGPU session of the onnxruntime-web bundle `ort`. It does not locate external data by itself. */
async function createBaselineSession(ort, { bytes, url, hasExternalData }, options) {
  const fetchBytes = async (fileUrl) => new Uint8Array(await (await fetch(fileUrl)).arrayBuffer());
  const externalData = hasExternalData
    ? [{ path: `${url.split("/").at(-1)}.data`, data: await fetchBytes(`${url}.data`) }]
    : [];
  ort.env.logLevel = "error";
  ort.env.wasm.numThreads = 1;
  ort.env.webgpu.powerPreference = "high-performance";
  const commonOptions = { executionProviders: ["webgpu"], logSeverityLevel: 4, externalData };
  return ort.InferenceSession.create(bytes ?? (await fetchBytes(url)), { ...commonOptions, ...options });
}

/** Returns the size that `inputs` give to each named dimension of the model's inputs. */
async function resolveDimensions({ bytes, url }, inputs) {
  const { OnnxModel } = await import("tensorspan/onnx");
  const sizes = (await OnnxModel.open(bytes ?? url)).inputs.flatMap(({ name, shape }) =>
    (shape ?? []).map((dim, axis) => [dim, inputs[name].shape[axis]]),
  );
  return Object.fromEntries(sizes.filter(([dim]) => typeof dim === "string"));
}

/**
 * Graph capture replays the dispatches of an earlier run. It requires fixed shapes, every node on the GPU, and inputs
 * and outputs in GPU buffers. Only the JSEP bundle implements it.
 */
async function loadCaptureBaseline(job, inputs) {
  const ort = await import("onnxruntime-web/all");
  const session = await createBaselineSession(ort, job, {
    enableGraphCapture: true,
    preferredOutputLocation: "gpu-buffer",
    freeDimensionOverrides: await resolveDimensions(job, inputs),
  });
  const device = await ort.env.webgpu.device;
  const createBuffer = (byteLength, usage) =>
    device.createBuffer({ size: 16 * Math.ceil(byteLength / 16), usage: usage | GPUBufferUsage.COPY_DST });
  const feeds = mapValues(inputs, ({ data, shape, dtype }) => {
    const buffer = createBuffer(data.byteLength, GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC);
    return ort.Tensor.fromGpuBuffer(buffer, { dataType: dtype, dims: shape });
  });
  // `Tensor.getData` would create a buffer and wait once for each output, so the outputs are read here instead.
  const readbackBuffers = {};
  async function readOutput([name, { gpuBuffer, type, size }]) {
    readbackBuffers[name] ??= createBuffer(size * ARRAY_TYPES[type].BYTES_PER_ELEMENT, GPUBufferUsage.MAP_READ);
    const buffer = readbackBuffers[name];
    const encoder = device.createCommandEncoder();
    encoder.copyBufferToBuffer(gpuBuffer, 0, buffer, 0, buffer.size);
    device.queue.submit([encoder.finish()]);
    await buffer.mapAsync(GPUMapMode.READ);
    const data = new ARRAY_TYPES[type](buffer.getMappedRange(), 0, size).slice();
    buffer.unmap();
    return [name, data];
  }
  return {
    async run() {
      for (const [name, { data }] of Object.entries(inputs)) device.queue.writeBuffer(feeds[name].gpuBuffer, 0, data);
      return Object.fromEntries(await Promise.all(Object.entries(await session.run(feeds)).map(readOutput)));
    },
    async dispose() {
      await session.release();
      for (const { gpuBuffer } of Object.values(feeds)) gpuBuffer.destroy();
      for (const buffer of Object.values(readbackBuffers)) buffer.destroy();
    },
  };
}

/**
 * Each function loads a model from its `bytes` or `url`, and returns `run` and `dispose`. A run reads its inputs from
 * JavaScript memory and returns its outputs there.
 */
export const ENGINES = {
  async [TENSORSPAN]({ bytes, url }, inputs) {
    const { OnnxModel, Tensor } = await import("tensorspan/onnx");
    const graph = await (await OnnxModel.open(bytes ?? url)).compile({ device: "webgpu" });
    const feeds = mapValues(inputs, ({ data, shape, dtype }) => Tensor.from(data, shape, { dtype }));
    return { run: async () => mapValues(await graph.run(feeds), ({ data }) => data), dispose: () => graph.dispose() };
  },
  async [BASELINE](job, inputs) {
    const ort = await import("onnxruntime-web/webgpu");
    const session = await createBaselineSession(ort, job);
    const feeds = mapValues(inputs, ({ data, shape, dtype }) => new ort.Tensor(dtype, data, shape));
    return {
      run: async () => mapValues(await session.run(feeds), ({ data }) => data),
      dispose: () => session.release(),
    };
  },
  [CAPTURE_BASELINE]: loadCaptureBaseline,
};

/**
 * Returns the name and optional features of the adapter that both engines use, and whether it is a software adapter.
 */
export async function describeAdapter() {
  const adapter = await navigator.gpu?.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter)
    throw new Error("This host has no WebGPU. It requires a browser that supports it, and https or localhost.");
  const { vendor, architecture, device, description, isFallbackAdapter } = adapter.info;
  const name = [vendor, architecture, device, description].filter(Boolean).join(", ") || "an unnamed adapter";
  return {
    name,
    isSoftware: Boolean(isFallbackAdapter) || /swiftshader|llvmpipe|lavapipe|warp|software/i.test(name),
    features: ["shader-f16", "subgroups"].filter((feature) => adapter.features.has(feature)),
  };
}
