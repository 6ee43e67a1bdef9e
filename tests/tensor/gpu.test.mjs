import assert from "node:assert/strict";
import { after, afterEach, before, beforeEach, test } from "node:test";
import { openPage, withPage } from "../support/browser.mjs";
import { encodeAffineModel } from "./models.mjs";
import { computeExactRgb } from "./reference.mjs";

/**
 * Defines globals in `page`: the package's exports, the property checks, `describeFailure(action)`, which returns the
 * status and message of the error that `action` throws, and `disposeAfterTest(tensor)`.
 */
const installGlobals = (page) =>
  page.evaluate(async () => {
    Object.assign(globalThis, await import("tensorspan"), await import("/tests/tensor/properties.mjs"));
    const formatError = (error) => `${error.status}: ${error.message}`;
    globalThis.describeFailure = (action) => Promise.try(action).then(() => "no error", formatError);
    globalThis.disposeAfterTest = (tensor) => globalThis.scope.use(tensor);
  });

let browser;
before(async () => {
  const files = {
    "/image.onnx": encodeAffineModel([1, 3, 2, 4], 0.5, "shift"),
    "/rows.onnx": encodeAffineModel(["n", 3], 2, 1),
  };
  browser = await openPage({ files });
  await installGlobals(browser.page);
});
after(() => browser?.close());
const evaluateInPage = (action) => browser.page.evaluate(action);
beforeEach(() => evaluateInPage("globalThis.scope = new DisposableStack()"));
afterEach(() => evaluateInPage("scope.dispose()"));

test("random chains of views, casts and device moves match the reference, and leak nothing", async () => {
  const leaked = await evaluateInPage(async () => {
    for (let seed = 0; seed < 150; seed++) await checkChain(seed, ["cpu", "webgpu", "webgpu"]);
    for (let seed = 0; seed < 18; seed++) await checkPlanes(seed, "webgpu");
    for (let seed = 0; seed < 12; seed++) await checkTiles(seed, "webgpu");
    return memoryStats().gpuBytes;
  });
  assert.equal(leaked, 0);
});

test("tensors larger than one binding are processed in chunks", async () => {
  const maxBindingSize = await evaluateInPage(async () => {
    const device = await gpuDevice();
    const { maxBufferSize, maxTextureDimension2D, minStorageBufferOffsetAlignment } = device.limits;
    const limits = { maxBufferSize, maxTextureDimension2D, minStorageBufferOffsetAlignment };
    Object.assign(limits, { maxStorageBufferBindingSize: 4096, maxComputeWorkgroupsPerDimension: 5 });
    Object.defineProperty(device, "limits", { value: limits, configurable: true });
    let maxBindingSize = 0;
    device.createBindGroup = (descriptor) => {
      maxBindingSize = Math.max(maxBindingSize, ...descriptor.entries.map(({ resource }) => resource.size ?? 0));
      return GPUDevice.prototype.createBindGroup.call(device, descriptor);
    };
    try {
      for (let seed = 0; seed < 25; seed++) await checkChain(seed, ["webgpu"], [3, 41, 67]);
      for (let seed = 0; seed < 4; seed++) await checkPlanes(seed, "webgpu", [75, 98]);
      return maxBindingSize;
    } finally {
      delete device.limits;
      delete device.createBindGroup;
    }
  });
  assert.ok(maxBindingSize > 3000 && maxBindingSize <= 4096, `the largest binding was ${maxBindingSize}`);
});

test("casts on the GPU are bit-identical to casts on the host", async () => {
  const mismatches = await evaluateInPage(async () => {
    const cases = await (await fetch("/tests/tensor/fixtures/casts.json")).json();
    const dtypes = Object.keys(cases).filter((dtype) => /^(bool|u?int(8|16|32)|b?float(16|32))$/.test(dtype));
    const mismatches = [];
    for (const dtype of dtypes) {
      const { count, bytes } = cases[dtype].all;
      const host = Tensor.from(Uint8Array.fromBase64(bytes), [count], { dtype });
      const gpu = disposeAfterTest(await host.to("webgpu"));
      for (const to of dtypes) {
        const cast = disposeAfterTest(await gpu.cast(to));
        if (`${await cast.bytes()}` !== `${await (await host.cast(to)).bytes()}`) mismatches.push(`${dtype} to ${to}`);
      }
    }
    return mismatches;
  });
  assert.deepEqual(mismatches, []);
});

test("a wrapped buffer is used in place at any offset, and never destroyed", async () => {
  const results = await evaluateInPage(async () => {
    const device = await gpuDevice();
    const results = [];
    for (const copyUsage of [0, GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST]) {
      const buffer = device.createBuffer({
        size: 12,
        usage: GPUBufferUsage.STORAGE | copyUsage,
        mappedAtCreation: true,
      });
      new Uint8Array(buffer.getMappedRange()).fill(9);
      buffer.unmap();
      const tensor = Tensor.fromGpuBuffer(buffer, [7], { dtype: "uint8", byteOffset: 3 });
      tensor.write(Uint8Array.of(1, 2, 3, 4, 5, 6));
      await tensor.slice([1, 3]).clear();
      const properties = [tensor.gpuBuffer === buffer, tensor.storageBytes, tensor.byteLength, memoryStats().gpuBytes];
      tensor.dispose();
      results.push([properties, await Tensor.fromGpuBuffer(buffer, [12], { dtype: "uint8" }).toNested()]);
    }
    return results;
  });
  assert.deepEqual(
    results,
    Array(2).fill([
      [true, 12, 7, 0],
      [9, 9, 9, 1, 0, 0, 4, 5, 6, 9, 9, 9],
    ]),
  );
});

test("padded planes in a wrapped buffer convert on the GPU as on the host", async () => {
  const [gpu, host] = await evaluateInPage(async () => {
    const data = Uint8Array.from({ length: 64 }, (_, index) => index * 37);
    const image = {
      format: "NV12",
      width: 5,
      height: 3,
      planes: [
        { offset: 1, stride: 7 },
        { offset: 33, stride: 9 },
      ],
    };
    const uploaded = disposeAfterTest(await Tensor.from(data).to("webgpu"));
    const rgb = disposeAfterTest(await Tensor.fromPlanes({ ...image, data: uploaded.gpuBuffer }).toRgb());
    return [await rgb.toNested(), await (await Tensor.fromPlanes({ ...image, data }).toRgb()).toNested()];
  });
  assert.deepEqual(gpu, host);
});

test("invalid uses of GPU handles throw typed errors", async () => {
  const failures = await evaluateInPage(async () => {
    const device = await gpuDevice();
    const other = await (await navigator.gpu.requestAdapter()).requestDevice();
    const usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC;
    const disposed = await Tensor.zeros([1], { device: "webgpu" });
    const live = await Tensor.zeros([1], { device: "webgpu" });
    disposed.dispose();
    const destroyed = device.createBuffer({ size: 4, usage });
    destroyed.destroy();
    const failures = [];
    for (const action of [
      () => disposed.bytes(),
      () => disposed.gpuBuffer,
      () => live.data,
      () => live.toMessage(),
      () => Tensor.fromGpuBuffer(device.createBuffer({ size: 4, usage }), [2]),
      () => Tensor.fromGpuBuffer(device.createBuffer({ size: 4, usage: GPUBufferUsage.COPY_SRC }), [1]),
      () => Tensor.fromGpuBuffer(destroyed, [1]).bytes(),
      () => Tensor.fromGpuBuffer(other.createBuffer({ size: 4, usage }), [1]).cast("uint8"),
      () => Tensor.zeros([device.limits.maxBufferSize], { device: "webgpu" }),
    ]) {
      failures.push(await describeFailure(action));
    }
    live.dispose();
    other.destroy();
    return [...failures, `${memoryStats().gpuBytes} bytes`];
  });
  [
    /^InvalidArgument: .*after dispose/,
    /^InvalidArgument: .*after dispose/,
    /^InvalidArgument: .*to\("cpu"\)/,
    /^InvalidArgument: .*cannot be posted/,
    /^InvalidArgument: .*the storage has 4/,
    /^InvalidArgument: .*STORAGE/,
    /^InvalidArgument: WebGPU rejected/,
    /^InvalidArgument: WebGPU rejected/,
    /^ResourceExhausted: .*limit/,
    /^0 bytes$/,
  ].forEach((expected, index) => {
    assert.match(failures[index], expected);
  });
});

test("a buffer lives until its last owner, mapping and operation end", async () => {
  const observed = await evaluateInPage(async () => {
    const tensor = await Tensor.from([1, 2, 3], [3], { dtype: "uint8" }).to("webgpu");
    const duplicate = tensor.duplicate();
    const mapping = await tensor.lock("readWrite");
    tensor.dispose();
    mapping.data[2] = 7;
    mapping.unlock();
    const pendingRead = duplicate.toNested();
    duplicate.dispose();
    return [memoryStats().gpuBytes, await pendingRead, memoryStats().gpuBytes];
  });
  assert.deepEqual(observed, [4, [1, 2, 7], 0]);
});

test("memoryStats returns to its initial value after 1,000 cycles", async () => {
  const [start, during, end] = await evaluateInPage(async () => {
    const stats = [memoryStats()];
    const runCycle = async () => {
      const gpu = await Tensor.from([1, 2, 3, 4, 5, 6], [2, 3]).to("webgpu");
      const bytes = await gpu.slice(null, [1]).cast("uint8");
      stats[1] = memoryStats();
      await (await bytes.to("cpu")).cast("float16");
      gpu.dispose();
      bytes.dispose();
    };
    for (let batch = 0; batch < 20; batch++) await Promise.all(Array.from({ length: 50 }, runCycle));
    return [...stats, memoryStats()];
  });
  assert.ok(during.gpuBytes > start.gpuBytes);
  assert.deepEqual(end, start);
});

test("textures convert to and from tensors", async () => {
  const results = await evaluateInPage(async () => {
    const device = await gpuDevice();
    const usage = GPUTextureUsage.COPY_SRC | GPUTextureUsage.COPY_DST;
    const bgra = device.createTexture({ size: [2, 4, 2], format: "bgra8unorm", usage, mipLevelCount: 2 });
    const texels = Uint8Array.of(1, 2, 3, 4, 5, 6, 7, 8);
    device.queue.writeTexture({ texture: bgra, mipLevel: 1, origin: { z: 1 } }, texels, { bytesPerRow: 4 }, [1, 2]);
    const image = disposeAfterTest(await Tensor.fromTexture(bgra, { mipLevel: 1, layer: 1 }));
    const rgb = disposeAfterTest(await image.toRgb());

    const halfTexture = device.createTexture({ size: [3, 2], format: "r16float", usage });
    const values = disposeAfterTest(
      await Tensor.from([1, 2, 3, 4, 5, 6.5], [1, 3, 2], { dtype: "float16" }).to("webgpu"),
    );
    await values.reverseDims().copyToTexture(halfTexture);
    const roundTripped = disposeAfterTest(await Tensor.fromTexture(halfTexture));
    const depth = device.createTexture({ size: [1, 1], format: "depth32float", usage });
    const failures = [
      await describeFailure(() => values.copyToTexture(halfTexture)),
      await describeFailure(() => Tensor.fromTexture(depth)),
    ];
    return [await rgb.toNested(), [...(await roundTripped.toArray())], failures.map((text) => text.split(":")[0])];
  });
  assert.deepEqual(results, [
    [[[3, 2, 1]], [[7, 6, 5]]],
    [1, 3, 5, 2, 4, 6.5],
    ["InvalidArgument", "Unsupported"],
  ]);
});

test("canvases, bitmaps and frames are read correctly on both devices", async () => {
  const results = await evaluateInPage(async () => {
    const pixels = new ImageData(Uint8ClampedArray.of(255, 0, 0, 255, 0, 0, 255, 255), 1, 2);
    const canvas = Object.assign(document.createElement("canvas"), { width: 1, height: 2 });
    canvas.getContext("2d").putImageData(pixels, 0, 0);
    const createWebGlCanvas = () => {
      const gl = new OffscreenCanvas(1, 2).getContext("webgl2");
      gl.enable(gl.SCISSOR_TEST);
      for (const row of [0, 1]) {
        gl.scissor(0, row, 1, 1);
        gl.clearColor(row, 0, 1 - row, 1);
        gl.clear(gl.COLOR_BUFFER_BIT);
      }
      return gl.canvas;
    };
    await gpuDevice();
    const frame = new VideoFrame(canvas, { timestamp: 0 });
    const results = [];
    for (const source of [pixels, canvas, createWebGlCanvas(), await createImageBitmap(canvas), frame]) {
      for (const device of ["cpu", "webgpu"]) {
        const tensor = disposeAfterTest(await Tensor.fromImageSource(source, { device }));
        results.push([tensor.device === device, tensor.pixelFormat, await tensor.toNested()]);
      }
    }
    frame.close();
    return { results, closed: await describeFailure(() => Tensor.fromImageSource(frame)) };
  });
  assert.deepEqual(results.results, Array(10).fill([true, "RGBA", [[[255, 0, 0, 255]], [[0, 0, 255, 255]]]]));
  assert.match(results.closed, /^InvalidArgument: .*closed/);
});

test("a YUV frame keeps its visible planes and color space, and a rotated one is upright", async () => {
  const results = await evaluateInPage(async () => {
    const data = Uint8Array.from({ length: 24 }, (_, index) => (index < 16 ? 16 * index : 128));
    const colorSpace = { matrix: "bt709", fullRange: true, primaries: "bt709", transfer: "iec61966-2-1" };
    const init = { format: "NV12", codedWidth: 4, codedHeight: 4, timestamp: 0, colorSpace };
    const cropped = new VideoFrame(data, { ...init, visibleRect: { x: 2, y: 2, width: 2, height: 2 } });
    const rotated = new VideoFrame(data, { ...init, visibleRect: { x: 0, y: 0, width: 4, height: 2 }, rotation: 90 });
    const planes = await Tensor.fromImageSource(cropped);
    const upright = await Tensor.fromImageSource(rotated);
    for (const frame of [cropped, rotated]) frame.close();
    const levels = [...(await upright.slice(null, null, 1).toArray())].map((green) => Math.round(green / 16));
    return [planes.semantic, [...(await planes.payloadBytes())], upright.shape, levels];
  });
  assert.deepEqual(results, [
    { kind: "image", pixelFormat: "NV12", colorSpace: { matrix: "bt709", range: "full" } },
    [160, 176, 224, 240, 128, 128],
    [4, 2, 4],
    [4, 0, 5, 1, 6, 2, 7, 3],
  ]);
});

test("a VideoFrame and the user's buffer go through a model, and the user's shader reads the output", async () => {
  const { readbacks, device, values } = await evaluateInPage(async () => {
    const device = await gpuDevice();
    const graph = disposeAfterTest(await (await OnnxModel.open("/image.onnx")).compile({ device: "webgpu" }));
    const runShader = (body, ...buffers) => {
      const bindings = buffers.map((_, i) => `@group(0) @binding(${i}) var<storage, read_write> b${i}: array<f32>;`);
      const code = `${bindings.join("")} @compute @workgroup_size(24) fn main(@builtin(local_invocation_index) i: u32) { ${body} }`;
      const pipeline = device.createComputePipeline({
        layout: "auto",
        compute: { module: device.createShaderModule({ code }) },
      });
      const entries = buffers.map((buffer, binding) => ({ binding, resource: { buffer } }));
      const encoder = device.createCommandEncoder();
      const pass = encoder.beginComputePass();
      pass.setPipeline(pipeline);
      pass.setBindGroup(0, device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries }));
      pass.dispatchWorkgroups(1);
      pass.end();
      device.queue.submit([encoder.finish()]);
    };
    let readbacks = 0;
    const { mapAsync } = GPUBuffer.prototype;
    GPUBuffer.prototype.mapAsync = function (...args) {
      readbacks++;
      return mapAsync.apply(this, args);
    };
    scope.defer(() => Object.assign(GPUBuffer.prototype, { mapAsync }));

    const colorSpace = { matrix: "bt709", fullRange: false, primaries: "bt709", transfer: "iec61966-2-1" };
    const planes = Uint8Array.of(60, 80, 100, 120, 140, 160, 180, 200, 110, 150, 110, 150);
    const frame = new VideoFrame(planes, { format: "NV12", codedWidth: 4, codedHeight: 2, timestamp: 0, colorSpace });
    const image = disposeAfterTest(await Tensor.fromImageSource(frame, { device: "webgpu" }));
    frame.close();
    const floats = disposeAfterTest(await disposeAfterTest(await image.toRgb()).cast("float32"));
    const shift = device.createBuffer({ size: 96, usage: GPUBufferUsage.STORAGE });
    runShader("b0[i] = 1000 * f32(i);", shift);

    const inputs = {
      x: floats.permute([2, 0, 1]).reshape([1, 3, 2, 4]),
      shift: Tensor.fromGpuBuffer(shift, [1, 3, 2, 4]),
    };
    const y = disposeAfterTest((await graph.run(inputs, { outputDevice: "webgpu" })).y);
    const doubled = device.createBuffer({ size: 96, usage: GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC });
    runShader("b1[i] = 2 * b0[i];", y.gpuBuffer, doubled);
    return { readbacks, device: y.device, values: await Tensor.fromGpuBuffer(doubled, [24]).toNested() };
  });
  assert.deepEqual({ readbacks, device }, { readbacks: 0, device: "webgpu" });
  for (const [index, value] of values.entries()) {
    const rgb = computeExactRgb([60 + 20 * (index % 8), 110, 150], { matrix: "bt709", range: "limited" });
    const expected = rgb[index >> 3] + 2000 * index;
    assert.ok(Math.abs(value - expected) <= 2, `element ${index} is ${value}, expected ${expected}`);
  }
});

test("graphs on both devices accept GPU tensors, wait for their events, and preserve earlier outputs", async () => {
  const results = await evaluateInPage(async () => {
    const results = [];
    for (const device of ["cpu", "webgpu"]) {
      const graph = disposeAfterTest(await (await OnnxModel.open("/rows.onnx")).compile({ device }));
      const x = await Tensor.fromRequirements(graph.requirements("x"), { sizes: { n: 2 }, device: "webgpu" });
      const writer = disposeAfterTest(x.duplicate());
      x.setEvent(
        new Promise((resolve) => setTimeout(resolve)).then(() => writer.write(Float32Array.of(1, 2, 3, 4, 5, 6))),
      );
      const pendingRun = graph.run({ x: x.slice([1]) }, { outputDevice: "webgpu" });
      x.dispose();
      const first = disposeAfterTest((await pendingRun).y);
      const second = (await graph.run({ x: first })).y;
      const required = graph.requirements("y").device === device;
      results.push([required, first.device, first.route.name, await first.toNested(), [...second.data]]);
    }
    return results;
  });
  assert.deepEqual(results, Array(2).fill([true, "webgpu", "y", [[9, 11, 13]], [19, 23, 27]]));
});

test("memoryStats returns to its initial value after 1,000 runs on GPU tensors", async () => {
  const [start, end, disposed] = await evaluateInPage(async () => {
    const graph = await (await OnnxModel.open("/rows.onnx")).compile({ device: "webgpu" });
    const runCycle = async () => {
      const x = await Tensor.from([[1, 2, 3]]).to("webgpu");
      const { y } = await graph.run({ x }, { outputDevice: "webgpu" });
      x.dispose();
      y.dispose();
    };
    // The first runs allocate the graph's working memory.
    await runCycle();
    await runCycle();
    const stats = [memoryStats()];
    for (let batch = 0; batch < 20; batch++) await Promise.all(Array.from({ length: 50 }, runCycle));
    stats.push(memoryStats());
    graph.dispose();
    return [...stats, memoryStats()];
  });
  assert.deepEqual(end, start);
  assert.equal(disposed.gpuBytes, 0);
});

test("tensors of a lost device throw DeviceLost, and the next request opens a new device", async () => {
  const results = await evaluateInPage(async () => {
    const device = await gpuDevice();
    const tensor = await Tensor.from([1, 2]).to("webgpu");
    const inFlight = describeFailure(() => tensor.bytes());
    device.destroy();
    const failures = [
      await inFlight,
      await describeFailure(() => tensor.cast("uint8")),
      await describeFailure(() => tensor.gpuBuffer),
    ];
    const fresh = disposeAfterTest(await Tensor.from([3]).to("webgpu"));
    tensor.dispose();
    const statuses = failures.map((text) => text.split(":")[0]);
    return [statuses, (await gpuDevice()) === device, await fresh.toNested(), memoryStats().gpuBytes];
  });
  assert.deepEqual(results, [Array(3).fill("DeviceLost"), false, [3], 4]);
});

test("host tensors load no wasm, and a GPU request without the runtime names the missing import", () =>
  withPage({}, async (page) => {
    const [wasm, message] = await page.evaluate(async () => {
      const { Tensor } = await import("tensorspan/checkpoint");
      const tensor = await Tensor.from([1, 2, 3, 4], [2, 2]).slice(1).clone();
      const message = await tensor.to("webgpu").catch((error) => `${error.status}: ${error.message}`);
      return [performance.getEntriesByType("resource").filter(({ name }) => name.endsWith(".wasm")).length, message];
    });
    assert.equal(wasm, 0);
    assert.match(message, /^Unavailable: .*import "tensorspan\/onnx"/);
  }));
