// The hosts that run the WebGPU benchmark. A host has a `name`, `close`, and the functions of page.mjs that it
// supports.
import fs from "node:fs";
import path from "node:path";
import { pathToFileURL } from "node:url";
import { root } from "../../scripts/process.mjs";
import { measureLatency } from "./compare.mjs";
import { BASELINE, describeAdapter } from "./engines.mjs";

const BASELINE_DIST_PATH = `/node_modules/${BASELINE}/dist`;

/** Launches Chromium. Each call runs in a new page. */
export async function createChromiumHost() {
  const { launchBrowser, serveRepository } = await import("../../tests/support/browser.mjs");
  const browser = await launchBrowser();
  const server = await serveRepository({
    imports: {
      [`${BASELINE}/webgpu`]: `${BASELINE_DIST_PATH}/ort.webgpu.bundle.min.mjs`,
      [`${BASELINE}/all`]: `${BASELINE_DIST_PATH}/ort.all.bundle.min.mjs`,
    },
  });
  const bindToNewPage = (name) => async (job) => {
    const page = await browser.newPage();
    try {
      await page.goto(server.url);
      const devtools = await page.context().newCDPSession(page);
      await devtools.send("Performance.enable");
      await page.exposeFunction("getThreadTimeMs", async () => {
        const { metrics } = await devtools.send("Performance.getMetrics");
        return 1000 * metrics.find((metric) => metric.name === "ThreadTime").value;
      });
      const call = async ([name, job]) => (await import("/bench/webgpu/page.mjs"))[name](job);
      return await page.evaluate(call, [name, job]);
    } finally {
      await page.close();
    }
  };
  return {
    name: `Chromium ${browser.version()}`,
    describeAdapter: bindToNewPage("describeAdapter"),
    measureHostWork: bindToNewPage("measureHostWork"),
    measureLatency: bindToNewPage("measureLatency"),
    close: () => browser.close().finally(server.close),
  };
}

/** Provides WebGPU to this process with Dawn, from npm's `webgpu` package in `directory`. */
export async function installDawn(directory) {
  const { create, globals } = await import(pathToFileURL(path.resolve(directory, "index.js")));
  // tensorspan uses WebGPU only if the global `Window` exists.
  Object.assign(globalThis, globals, { Window: class {} });
  // wgpu calls this method, which Dawn's bindings lack.
  GPUSupportedFeatures.prototype.values ??= function () {
    return [...this].values();
  };
  // The bindings accept no SharedArrayBuffer, such as a wasm memory that supports threads, and crash on a view of one.
  const { writeBuffer } = GPUQueue.prototype;
  GPUQueue.prototype.writeBuffer = function (buffer, offset, data, ...range) {
    if (data instanceof SharedArrayBuffer) return this.writeBuffer(buffer, offset, new Uint8Array(data, ...range));
    const unsharedData = data.buffer instanceof SharedArrayBuffer ? data.slice() : data;
    return writeBuffer.call(this, buffer, offset, unsharedData, ...range);
  };
  globalThis.navigator ??= {};
  // On Vulkan, Dawn exposes shader-f16 on NVIDIA GPUs only with this toggle.
  navigator.gpu = create(["enable-dawn-features=vulkan_enable_f16_on_nvidia"]);
}

/** Runs the benchmark in this process, for a machine that has a GPU but no browser. */
export async function createNodeHost(directory) {
  await installDawn(directory);
  for (const [bundle, variant] of Object.entries({ webgpu: "asyncify", all: "jsep" })) {
    const { env } = await import(`${BASELINE}/${bundle}`);
    env.wasm.wasmBinary = fs.readFileSync(
      path.join(root, BASELINE_DIST_PATH, `ort-wasm-simd-threaded.${variant}.wasm`),
    );
  }
  // Dawn keeps the event loop alive, so the process must exit explicitly. The delay lets a pending error print.
  return {
    name: `Node ${process.versions.node} with Dawn`,
    describeAdapter,
    measureLatency,
    close: () => void setImmediate(() => process.exit()),
  };
}
