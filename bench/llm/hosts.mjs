// The hosts of the language model benchmark. `call(name, argument)` runs a function of measure.mjs in a new process, and
// adds `peakBytes`, the growth of that process's resident memory, to the result of `measureEngine`.
import { execFile } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

const REQUEST_DELAY_MS = 50;

/** Returns the memory counter `field` of process `id` in bytes, or NaN on a system without Linux's /proc. */
function readMemoryCounter(id, field) {
  const file = `/proc/${id}/status`;
  const status = fs.existsSync(file) ? fs.readFileSync(file, "utf8") : "";
  return 1024 * new RegExp(`^${field}:\\s*(\\d+)`, "m").exec(status)?.[1];
}

async function listRendererIds(devtools) {
  const { processInfo } = await devtools.send("SystemInfo.getProcessInfo");
  return processInfo.filter(({ type }) => type === "renderer").map(({ id }) => id);
}

/** Launches Chromium, with a server for the files in `modelDirectory` that delays each request. */
export async function createChromiumHost(modelDirectory) {
  const { launchBrowser, serveRepository } = await import("../../tests/support/browser.mjs");
  const browser = await launchBrowser();
  const devtools = await browser.newBrowserCDPSession();
  const server = await serveRepository({
    delayMs: REQUEST_DELAY_MS,
    isolated: true,
    mounts: { "/models/": modelDirectory },
    imports: { "wllama-2/": "/node_modules/wllama-2/", "wllama-3/": "/node_modules/wllama-3/" },
  });
  async function call(name, argument) {
    const page = await browser.newPage();
    try {
      await page.goto(server.url);
      const rendererIds = await listRendererIds(devtools);
      const initialBytes = rendererIds.map((id) => readMemoryCounter(id, "VmRSS"));
      const callInPage = async ([name, argument]) => (await import("/bench/llm/measure.mjs"))[name](argument);
      const result = await page.evaluate(callInPage, [name, argument]);
      // The other renderers are idle spares, or belong to closed pages and have exited.
      const growths = rendererIds.map((id, index) => readMemoryCounter(id, "VmHWM") - initialBytes[index]);
      const peakBytes = Math.max(...growths.filter(Number.isFinite));
      return name === "measureEngine" ? { ...result, peakBytes } : result;
    } finally {
      await page.close();
    }
  }
  return {
    name: `Chromium ${browser.version()}, with ${REQUEST_DELAY_MS} ms added to each request`,
    getSource: (fileName) => `/models/${encodeURIComponent(fileName)}`,
    call,
    close: () => browser.close().finally(server.close),
  };
}

/** Reads the files in `modelDirectory` from disk. `dawnDirectory` is that of npm's `webgpu` package, if WebGPU is needed. */
export function createNodeHost(modelDirectory, dawnDirectory) {
  const program = fileURLToPath(new URL("node-process.mjs", import.meta.url));
  async function call(name, argument) {
    const request = JSON.stringify({ name, argument, dawnDirectory });
    return JSON.parse((await promisify(execFile)(process.execPath, [...process.execArgv, program, request])).stdout);
  }
  return {
    name: `Node ${process.versions.node}${dawnDirectory ? " with Dawn" : ""}`,
    getSource: (fileName) => path.resolve(modelDirectory, fileName),
    call,
    close() {},
  };
}
