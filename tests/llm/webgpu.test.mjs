// Runs language models on WebGPU in Chromium.
import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { openPage } from "../support/browser.mjs";
import { buildLlama } from "./support/architectures.mjs";
import { encodeConstantModel, encodeScriptedModel } from "./support/bigram-model.mjs";
import { assertMatchesEncoderReference, encodeEncoderCase, QUERY, TEXTS } from "./support/encoder-cases.mjs";
import { encodeGguf, encodeGgufHeader, TENSOR_TYPES } from "./support/gguf-writer.mjs";
import { LLAMA_8B_OPTIONS } from "./support/large-model.mjs";
import { CONTEXT_LENGTH, LOGITS_CASES, TOKEN_IDS } from "./support/logits-cases.mjs";
import { assertMatchesReference, encodeLogitsCase } from "./support/logits-check.mjs";
import { createFloatTensor } from "./support/random-tensors.mjs";
import { assertHasDistribution, DISTRIBUTION_CASES, GREEDY_CASES, LOGITS } from "./support/sampling-cases.mjs";

const GREEDY_REQUEST = {
  prompt: "the weather",
  maxTokens: 6,
  temperature: 0,
  ignoreEos: true,
  speculativeDecoding: false,
};
/**
 * A software adapter compiles for several seconds for each case, so by default only cases with distinct kernels run.
 * `ALL_GPU_CASES=1` runs every case.
 */
const LOGITS_CASE_NAMES = process.env.ALL_GPU_CASES
  ? Object.keys(LOGITS_CASES)
  : ["llama", "llama-outliers", "qwen2", "gemma3", "qwen3moe", "lfm2", "qwen35", "gemma4"];
let browserPage;

before(async () => {
  const files = { "/llama.gguf": encodeLogitsCase("llama"), "/constant.gguf": encodeConstantModel(LOGITS) };
  browserPage = await openPage({ files });
});
after(() => browserPage?.close());

/** Serves `bytes` and returns their URL. */
function serveModel(name, bytes) {
  browserPage.site.files[`/${name}.gguf`] = bytes;
  return `/${name}.gguf`;
}

/** Returns `action(support, argument)`, where `support` is support/page.mjs. With `reload`, the page is a new one. */
async function evaluateInPage(action, argument, { reload = false } = {}) {
  if (reload) await browserPage.page.reload();
  return browserPage.page.evaluate(
    `import("/tests/llm/support/page.mjs").then((support) => (${action})(support, ${JSON.stringify(argument)}))`,
  );
}

for (const name of LOGITS_CASE_NAMES) {
  test(`${name} has llama.cpp's logits in prefill and in decoding`, async () => {
    const { device, prefill, decode } = await evaluateInPage(
      (support, { url, contextLength, tokenIds }) =>
        support.withModel(url, { contextLength }, async (model) => ({
          device: model.device,
          prefill: [...(await model.computeLogits(tokenIds)).data],
          decode: [...(await model.computeLogits(tokenIds.slice(0, 13), { chunkSize: 1 })).data],
        })),
      { url: serveModel(name, encodeLogitsCase(name)), contextLength: CONTEXT_LENGTH, tokenIds: TOKEN_IDS },
    );
    assert.equal(device, "webgpu");
    assertMatchesReference(name, prefill, "prefill");
    assertMatchesReference(name, decode, "decode");
  });
}

test("the shaders of every tensor type compile, and give the CPU's logits", async () => {
  // The other cases use float16.
  const types = Object.keys(TENSOR_TYPES).filter((type) => !["f16", "i32"].includes(type));
  const sizes = { layerCount: 3, width: 256, feedForwardLength: 256, headCount: 8 };
  const url = serveModel("all-types", encodeGguf(buildLlama({ ...sizes, type: () => types.pop() ?? "f16" })));
  assert.deepEqual(types, []);
  const { fallbackReason, relativeError } = await evaluateInPage(
    (support, { url, tokenIds }) => support.compareWithCpu(url, tokenIds),
    { url, tokenIds: TOKEN_IDS.slice(0, 12) },
  );
  assert.equal(fallbackReason, undefined);
  assert.ok(relativeError < 0.05, `the logits have a relative error of ${relativeError}`);
});

for (const name of ["gemma-embedding", "bert-rerank-segments"]) {
  test(`${name} has llama.cpp's embeddings or scores`, async () => {
    const values = await evaluateInPage(
      (support, { url, query, texts }) =>
        support.withModel(url, {}, async (model) =>
          model.task === "embed"
            ? [...(await model.embed(texts, { normalize: false })).data]
            : (await model.rerank(query, texts)).sort((a, b) => a.index - b.index).map(({ score }) => score),
        ),
      { url: serveModel(name, encodeEncoderCase(name)), query: QUERY, texts: TEXTS },
    );
    assertMatchesEncoderReference(name, values);
  });
}

for (const name of ["lfm2", "qwen35"]) {
  test(`${name} resumes from a snapshot of its recurrent state`, async () => {
    const [first, second] = await evaluateInPage(
      (support, { url, request }) =>
        support.withModel(url, {}, (model) => Promise.all([model.generate(request), model.generate(request)])),
      { url: serveModel(name, encodeLogitsCase(name)), request: { ...GREEDY_REQUEST, prompt: "the weather is mild" } },
    );
    assert.ok(second.usage.cachedTokens > 5);
    assert.deepEqual(second.tokenIds, first.tokenIds);
  });
}

test("each sampling option has its expected effect", async () => {
  const requests = [
    ...DISTRIBUTION_CASES.map(([options]) => ({ maxTokens: 300, seed: 1, ...options })),
    ...GREEDY_CASES.map(([options, text]) => ({ maxTokens: text.length, temperature: 0, ...options })),
  ];
  const texts = await evaluateInPage(
    (support, requests) =>
      support.withModel("/constant.gguf", {}, (model) =>
        Promise.all(requests.map(async (request) => (await model.generate({ prompt: "x", ...request })).text)),
      ),
    requests,
  );
  for (const [, weights] of DISTRIBUTION_CASES) assertHasDistribution(texts.shift(), weights);
  assert.deepEqual(
    texts,
    GREEDY_CASES.map(([, text]) => text),
  );
});

test("steps in flight do not outlive the end of a turn, a stop string or an abort", async () => {
  const texts = await evaluateInPage(
    (support, url) =>
      support.withModel(url, {}, async (model) => {
        const results = [await model.generate({ prompt: "x" }), await model.generate({ prompt: "x", stop: [" two"] })];
        for await (const _ of model.generateStream({ prompt: "x", ignoreEos: true })) break;
        results.push(await model.generate({ prompt: "xy" }));
        return results.map(({ text }) => text);
      }),
    serveModel("scripted", encodeScriptedModel(["one", " two", " three"])),
  );
  assert.deepEqual(texts, ["one two three", "one", "one two three"]);
});

test("later steps are submitted before a token is read, and the tokens equal those of serial steps", async () => {
  const { maxPendingCounts, results } = await evaluateInPage(
    (support, greedyRequest) =>
      support.withModel("/llama.gguf", {}, async (model) => {
        const request = { ...greedyRequest, maxTokens: 12, temperature: 1.5, seed: 3 };
        const maxPendingCounts = [];
        const results = [];
        // Reading log-probabilities makes the steps serial.
        for (const logprobs of [undefined, 0]) {
          const pendingCounts = [];
          let pendingCount = 0;
          const countMapping = (original, ...range) => {
            pendingCounts.push(++pendingCount);
            return original(...range).finally(() => pendingCount--);
          };
          const first = await support.withPatchedMethod(GPUBuffer.prototype, "mapAsync", countMapping, () =>
            model.generate({ ...request, logprobs }),
          );
          maxPendingCounts.push(Math.max(...pendingCounts));

          // The steps that were queued at the abort must not reach a request that continues with another seed.
          const prompt = [...model.tokenizer.encode(request.prompt)];
          const controller = new AbortController();
          const stream = model.generateStream({ ...request, logprobs, signal: controller.signal });
          const abortStream = async () => {
            for await (const _ of stream) controller.abort();
          };
          await support.captureError(abortStream());
          const continuedPrompt = Uint32Array.from([...prompt, first.tokenIds[0]]);
          const continued = await model.generate({ ...request, logprobs, prompt: continuedPrompt, seed: 4 });
          const drafted = await model.generate({
            ...greedyRequest,
            logprobs,
            maxTokens: 30,
            speculativeDecoding: true,
          });
          results.push({
            tokenIds: [first, continued, drafted].map(({ tokenIds }) => [...tokenIds]),
            isPromptCached: continued.usage.cachedTokens === prompt.length,
          });
        }
        return { maxPendingCounts, results };
      }),
    GREEDY_REQUEST,
  );
  assert.deepEqual(maxPendingCounts, [3, 1]);
  assert.deepEqual(results[0], results[1]);
  assert.ok(results[0].isPromptCached);
});

test("a request that reuses a cached prefix has the distributions of a fresh one on the CPU", async () => {
  const [actual, expected] = await evaluateInPage(async (support, request) => {
    const continuation = { ...request, prompt: `${request.prompt} is mild`, logprobs: 0 };
    const cachedResult = await support.withModel("/llama.gguf", {}, async (model) => {
      await model.generate(request);
      return model.generate(continuation);
    });
    return [
      cachedResult,
      await support.withModel("/llama.gguf", { device: "cpu" }, (model) => model.generate(continuation)),
    ];
  }, GREEDY_REQUEST);
  assert.ok(actual.usage.cachedTokens > 5);
  assert.equal(actual.text, expected.text);
  for (const [index, { logprob }] of expected.logprobs.entries()) {
    assert.ok(Math.abs(actual.logprobs[index].logprob - logprob) < 0.01);
  }
});

test("a decoded layer takes at most 7 dispatches, and a token creates nothing and reads back only its id", async () => {
  const urls = [2, 4].map((layerCount) =>
    serveModel(`layers-${layerCount}`, encodeGguf(buildLlama({ layerCount, type: "q4_0" }))),
  );
  const [small, large] = await evaluateInPage(
    async (support, { urls, request }) => {
      const countDecodeCalls = async (model) => {
        const generate = (maxTokens) => support.countCalls(() => model.generate({ ...request, maxTokens }));
        await generate(20);
        await generate(20);
        let maxMappedBytes = 0;
        const recordMappedBytes = (original, ...range) => {
          const bytes = original(...range);
          maxMappedBytes = Math.max(maxMappedBytes, bytes.byteLength);
          return bytes;
        };
        const [short, long] = await support.withPatchedMethod(
          GPUBuffer.prototype,
          "getMappedRange",
          recordMappedBytes,
          async () => [await generate(10), await generate(20)],
        );
        const countPerToken = (name) => ((long[name] ?? 0) - (short[name] ?? 0)) / 10;
        const createdCount = countPerToken("createBuffer") + countPerToken("createBindGroup");
        return { dispatchCount: countPerToken("dispatchWorkgroups"), createdCount, maxMappedBytes };
      };
      return [
        await support.withModel(urls[0], {}, countDecodeCalls),
        await support.withModel(urls[1], {}, countDecodeCalls),
      ];
    },
    { urls, request: GREEDY_REQUEST },
  );
  const dispatchesPerLayer = (large.dispatchCount - small.dispatchCount) / 2;
  assert.ok(dispatchesPerLayer > 0 && dispatchesPerLayer <= 7, `a layer takes ${dispatchesPerLayer} dispatches`);
  assert.equal(large.createdCount, 0);
  assert.ok(large.maxMappedBytes <= 256, `a readback has ${large.maxMappedBytes} bytes`);
});

test("a lost device fails the request, and the next request reloads the weights", async () => {
  const { expected, error, actual } = await evaluateInPage(
    (support, request) =>
      support.withModel("/llama.gguf", {}, async (model) => {
        const expected = (await model.generate(request)).text;
        const device = await support.gpuDevice();
        const destroyDevice = (original, commands) => original(commands) ?? device.destroy();
        const error = await support.withPatchedMethod(GPUQueue.prototype, "submit", destroyDevice, () =>
          support.captureError(model.generate(request)),
        );
        return { expected, error, actual: (await model.generate(request)).text };
      }),
    GREEDY_REQUEST,
  );
  assert.equal(error.status, "DeviceLost");
  assert.equal(actual, expected);
});

test("logits that are not finite are an error, never a token", async () => {
  const model = buildLlama();
  model.setTensor(createFloatTensor("output_norm.weight", [model.width], () => Number.NaN));
  const errors = await evaluateInPage(
    (support, url) =>
      support.withModel(url, {}, (model) =>
        Promise.all(
          [0, 1].map((temperature) => support.captureError(model.generate({ prompt: "x", maxTokens: 2, temperature }))),
        ),
      ),
    serveModel("nan", encodeGguf(model)),
  );
  for (const { status } of errors) assert.ok(status);
});

test("with a driver that miscompiles the kernels, auto falls back to the CPU and says why", async () => {
  const { device, fallbackReason, logits } = await evaluateInPage(
    (support, { url, tokenIds }) => {
      const requestHardwareAdapter = async (original, options) =>
        Object.defineProperty(await original(options), "info", { value: { vendor: "qualcomm" } });
      const miscompileShader = (original, descriptor) =>
        original({ ...descriptor, code: descriptor.code.replace(/\bexp\(/g, "exp2(") });
      return support.withPatchedMethod(GPU.prototype, "requestAdapter", requestHardwareAdapter, () =>
        support.withPatchedMethod(GPUDevice.prototype, "createShaderModule", miscompileShader, () =>
          support.withModel(url, { device: "auto" }, async (model) => ({
            device: model.device,
            fallbackReason: model.fallbackReason,
            logits: [...(await model.computeLogits(tokenIds)).data],
          })),
        ),
      );
    },
    // No model on this device has had this type, so the shaders of its matmuls are not cached.
    { url: serveModel("miscompiled", encodeLogitsCase("qwen2-q4_0")), tokenIds: TOKEN_IDS },
  );
  assertMatchesReference("qwen2-q4_0", logits, device);
  assert.equal(device, "cpu");
  assert.ok(fallbackReason);
});

test("a failed GPU allocation is ResourceExhausted", async () => {
  const error = await evaluateInPage(
    (support) => {
      // An out-of-memory error reaches a program only through its error scopes.
      const scopeFilters = [];
      const recordFilter = (original, filter) => scopeFilters.push(filter) && original(filter);
      const reportOutOfMemory = (original) =>
        scopeFilters.pop() === "out-of-memory"
          ? original().then(() => new GPUOutOfMemoryError("injected"))
          : original();
      return support.withPatchedMethod(GPUDevice.prototype, "pushErrorScope", recordFilter, () =>
        support.withPatchedMethod(GPUDevice.prototype, "popErrorScope", reportOutOfMemory, () =>
          support.captureError(
            support.withModel("/llama.gguf", {}, (model) => model.generate({ prompt: "x", maxTokens: 2 })),
          ),
        ),
      );
    },
    undefined,
    { reload: true },
  );
  assert.equal(error.status, "ResourceExhausted");
});

test('device: "cpu" touches no GPU API', async () => {
  const { accessCount, text } = await evaluateInPage(
    async (support) => {
      let accessCount = 0;
      Object.defineProperty(navigator, "gpu", { get: () => void accessCount++ });
      const request = { prompt: "x", maxTokens: 2, temperature: 0 };
      const { text } = await support.withModel("/constant.gguf", { device: "cpu" }, (model) => model.generate(request));
      return { accessCount, text };
    },
    undefined,
    { reload: true },
  );
  assert.deepEqual({ accessCount, text }, { accessCount: 0, text: "aa" });
});

test("with default limits and no optional features, an embedding table over 128 MiB is split", async () => {
  const options = { layerCount: 1, width: 512, vocabularySize: 66_000, isTied: true, type: "f32" };
  const { maxBindingBytes, maxDifference } = await evaluateInPage(
    async (support, url) => {
      const requestDefaultDevice = (original) => original();
      const tokenIds = [5, 65_999];
      const computeLogits = async (model) => (await model.computeLogits(tokenIds)).data;
      const expected = await support.withModel(url, { device: "cpu" }, computeLogits);
      const actual = await support.withPatchedMethod(GPUAdapter.prototype, "requestDevice", requestDefaultDevice, () =>
        support.withModel(url, {}, computeLogits),
      );
      return {
        maxBindingBytes: (await support.gpuDevice()).limits.maxStorageBufferBindingSize,
        maxDifference: expected.reduce((max, logit, index) => Math.max(max, Math.abs(logit - actual[index])), 0),
      };
    },
    serveModel("large-table", encodeGguf(buildLlama(options))),
    { reload: true },
  );
  assert.equal(maxBindingBytes, 128 << 20);
  assert.ok(maxDifference < 0.02, `the logits differ by ${maxDifference}`);
});

test("the weights of an 8 GB file reach the GPU through a bounded queue, and not through wasm memory", async () => {
  const { header, size } = encodeGgufHeader(buildLlama({ ...LLAMA_8B_OPTIONS, layerCount: 35 }));
  const { uploadedBytes, wasmUploadBytes, maxQueuedBytes, wasmBytes } = await evaluateInPage(
    async (support, { headerUrl, size }) => {
      const header = new Uint8Array(await (await fetch(headerUrl)).arrayBuffer());
      const zeros = new Uint8Array(128 << 20);
      async function read(offset, length) {
        if (offset >= header.length) return zeros.subarray(0, length);
        const bytes = new Uint8Array(length);
        bytes.set(header.subarray(offset, offset + length));
        return bytes;
      }
      const memories = [];
      const recordMemory = async (original, ...args) => {
        const instance = await original(...args);
        memories.push(instance.exports.memory ?? args[1].host.memory);
        return instance;
      };
      const counts = { uploadedBytes: 0, wasmUploadBytes: 0, maxQueuedBytes: 0 };
      let consumedBytes = 0;
      // Large buffers are truncated, and large writes and dispatches are dropped, so the adapter needs little memory.
      const truncateBuffer = (original, descriptor) =>
        original({ ...descriptor, size: Math.min(descriptor.size, 1 << 20) });
      const dropLargeDispatch = (original, x, ...others) => original(x > 1000 ? 0 : x, ...others);
      const recordIdle = (original) => original().then(() => (consumedBytes = counts.uploadedBytes));
      const countWrite = (original, buffer, offset, data, ...range) => {
        const byteCount = range[1] ?? data.byteLength;
        counts.uploadedBytes += byteCount;
        counts.maxQueuedBytes = Math.max(counts.maxQueuedBytes, counts.uploadedBytes - consumedBytes);
        if (memories.some((memory) => memory.buffer === (data.buffer ?? data))) counts.wasmUploadBytes += byteCount;
        if (byteCount < 1 << 20) original(buffer, offset, data, ...range);
      };
      const patches = [
        [WebAssembly, "instantiate", recordMemory],
        [GPUDevice.prototype, "createBuffer", truncateBuffer],
        [GPUComputePassEncoder.prototype, "dispatchWorkgroups", dropLargeDispatch],
        [GPUQueue.prototype, "writeBuffer", countWrite],
        [GPUQueue.prototype, "onSubmittedWorkDone", recordIdle],
      ];
      const load = () => support.withModel({ size, read }, { contextLength: 256, maxMemoryBytes: 2 ** 34 }, () => {});
      await patches.reduce((action, patch) => () => support.withPatchedMethod(...patch, action), load)();
      return { ...counts, wasmBytes: memories.reduce((sum, { buffer }) => sum + buffer.byteLength, 0) };
    },
    { headerUrl: serveModel("header", header), size },
    { reload: true },
  );
  assert.ok(size > 8e9 && uploadedBytes > 0.99 * size, `${uploadedBytes} of ${size} bytes were uploaded`);
  assert.ok(wasmUploadBytes < 0.01 * size, `${wasmUploadBytes} bytes were uploaded from wasm memory`);
  assert.ok(maxQueuedBytes < 512e6, `${maxQueuedBytes} bytes were written without waiting for the GPU`);
  assert.ok(wasmBytes > 0 && wasmBytes < 128e6, `wasm memory has ${wasmBytes} bytes`);
});
