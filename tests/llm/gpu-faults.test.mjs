// Loads language models on a GPU whose driver miscompiles shaders, or whose memory is too small.
import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { openPage } from "../support/browser.mjs";
import { buildLlama } from "./support/architectures.mjs";
import { encodeGguf, encodeGgufHeader } from "./support/gguf-writer.mjs";
import { LLAMA_8B_OPTIONS } from "./support/large-model.mjs";

const largeModel = encodeGgufHeader(buildLlama(LLAMA_8B_OPTIONS));
let browserPage;

before(async () => {
  const files = {
    "/llama.gguf": encodeGguf(buildLlama({ layerCount: 1, type: "q4_0" })),
    "/header.gguf": largeModel.header,
  };
  browserPage = await openPage({ files });
});
after(() => browserPage?.close());

/** Returns `action(support, argument)`, where `support` is support/page.mjs. */
function evaluateInPage(action, argument) {
  return browserPage.page.evaluate(
    `import("/tests/llm/support/page.mjs").then((support) => (${action})(support, ${JSON.stringify(argument)}))`,
  );
}

/**
 * Loads a model while `expression` is doubled in each new shader with `marker`, and compares it with the CPU. No earlier
 * model may have had matrices of `type`, because their pipelines would be cached.
 */
function loadWithMiscompilation(type, marker, expression) {
  const url = `/${type}.gguf`;
  browserPage.site.files[url] = encodeGguf(buildLlama({ layerCount: 1, type }));
  return evaluateInPage(
    async (support, { url, marker, expression }) => {
      let isInjected = false;
      const miscompile = (original, descriptor) => {
        const { code } = descriptor;
        if (!code.includes(marker) || !code.includes(expression)) return original(descriptor);
        isInjected = true;
        return original({ ...descriptor, code: code.replaceAll(expression, `2.0 * ${expression}`) });
      };
      const result = await support.withPatchedMethod(GPUDevice.prototype, "createShaderModule", miscompile, () =>
        support.compareWithCpu(url, [3, 4, 5]).catch(({ status, message }) => ({ status, message })),
      );
      return { ...result, isInjected };
    },
    { url, marker, expression },
  );
}

test("the kernel check passes, and compiles no shader that the model does not use", async () => {
  const { fallbackReason, precompiledCount, checkCount } = await evaluateInPage(async (support) => {
    const batches = [];
    // Each plan precompiles its missing shaders in one synchronous batch.
    const recordBatch = (original, descriptor) => {
      if (!batches.at(-1)?.isOpen) {
        const batch = { isOpen: true, count: 0 };
        batches.push(batch);
        queueMicrotask(() => (batch.isOpen = false));
      }
      batches.at(-1).count++;
      return original(descriptor);
    };
    const fallbackReason = await support.withPatchedMethod(
      GPUDevice.prototype,
      "createComputePipelineAsync",
      recordBatch,
      () => support.withModel("/llama.gguf", {}, (model) => model.fallbackReason),
    );
    return { fallbackReason, precompiledCount: batches[0].count, checkCount: batches[1]?.count ?? 0 };
  });
  assert.ok(precompiledCount > 10);
  assert.deepEqual({ fallbackReason, checkCount }, { fallbackReason: undefined, checkCount: 0 });
});

test("a miscompiled subgroup shader is replaced by the plain one", async (context) => {
  const result = await loadWithMiscompilation("q4_1", "enable subgroups", "sums.results * factor");
  if (!result.isInjected) return context.skip("this adapter has no usable subgroups");
  assert.equal(result.device, "webgpu");
  assert.match(result.fallbackReason, /computes the matmul .* incorrectly.* without optional GPU features/);
  assert.ok(result.relativeError < 0.05, `the logits have a relative error of ${result.relativeError}`);
});

test("a fault in a variant that only long prompts select makes WebGPU unavailable", async () => {
  const { status, message } = await loadWithMiscompilation("q8_0", "const K_SPLITS = 1u", "factor0, ");
  assert.equal(status, "Unavailable");
  assert.match(message, /computes the matmul .* incorrectly, in shader variant [12]/);
});

/** Tries to load the 8B model on a hardware adapter that can allocate `availableBytes`. */
async function loadLargeModel({ availableBytes, deviceMemory }) {
  await browserPage.page.reload();
  return evaluateInPage(
    async (support, { size, availableBytes, deviceMemory }) => {
      const header = new Uint8Array(await (await fetch("/header.gguf")).arrayBuffer());
      let maxReadEnd = 0;
      const read = async (offset, length) => {
        maxReadEnd = Math.max(maxReadEnd, offset + length);
        const bytes = new Uint8Array(length);
        bytes.set(header.subarray(offset, offset + length));
        return bytes;
      };
      Object.defineProperty(navigator, "deviceMemory", { value: deviceMemory });
      const device = await support.gpuDevice();
      Object.defineProperty(device, "adapterInfo", { value: { vendor: "nvidia" } });
      let allocatedBytes = 0;
      device.createBuffer = ({ size }) => {
        allocatedBytes += size;
        return { destroy: () => (allocatedBytes -= size) };
      };
      const scopeFilters = [];
      device.pushErrorScope = (filter) => scopeFilters.push(filter);
      device.popErrorScope = async () =>
        scopeFilters.pop() === "out-of-memory" && allocatedBytes > availableBytes
          ? new GPUOutOfMemoryError("injected")
          : null;
      const error = await support.captureError(support.withModel({ size, read }, {}, () => {}));
      return { ...error, maxReadEnd, allocatedBytes };
    },
    { size: largeModel.size, availableBytes, deviceMemory },
  );
}

test("a model that exceeds the GPU's or the system's memory is rejected from its header", async () => {
  for (const [device, expectedSize] of [
    [{ availableBytes: 2 ** 32, deviceMemory: 8 }, "4295 MB"],
    [{ availableBytes: 2 ** 40, deviceMemory: 4 }, "6443 MB"],
  ]) {
    const { status, message, maxReadEnd, allocatedBytes } = await loadLargeModel(device);
    assert.equal(status, "ResourceExhausted");
    assert.match(message, new RegExp(`needs \\d+ MB of memory, but the device has ${expectedSize}.* would fit`));
    assert.ok(maxReadEnd < largeModel.header.length + 2 ** 24, `the file was read up to ${maxReadEnd}`);
    assert.equal(allocatedBytes, 0);
  }
});
