// The part of the ONNX benchmark that runs in the page.
import { measure, measureInterleaved, timeOnce } from "../support/timing.mjs";
import { getMaxRelativeDifference, loadInputs, mapValues } from "./tensors.mjs";

export { measurePeakThroughput } from "../support/timing.mjs";

/**
 * Each entry imports its engine, loads a model in the recommended way, and returns a function that runs it. It may call
 * `endPhase` with the name of each phase that it has finished.
 */
const ENGINES = {
  async tensorspan({ url, threads }, inputs, endPhase) {
    const { memoryStats, OnnxModel, Tensor } = await import("tensorspan/onnx");
    endPhase?.("import");
    const model = await OnnxModel.open(url);
    endPhase?.("open");
    const graph = await model.compile({ device: "cpu", threads });
    endPhase?.("compile");
    const feeds = mapValues(inputs, ({ data, shape, dtype }) => Tensor.from(data, shape, { dtype }));
    const run = async () => mapValues(await graph.run(feeds), ({ data }) => data);
    const operations = async () => (await graph.profile(feeds)).steps.reduce((sum, step) => sum + step.operations, 0);
    return Object.assign(run, { operations, liveBytes: () => memoryStats().wasmBytes });
  },
  async "onnxruntime-web"({ url, threads, hasExternalData }, inputs) {
    const { env, InferenceSession, Tensor } = await import("onnxruntime-web");
    env.wasm.numThreads = threads;
    env.logLevel = "error";
    const externalData = hasExternalData ? [{ path: `${url.split("/").at(-1)}.data`, data: `${url}.data` }] : [];
    const session = await InferenceSession.create(url, { executionProviders: ["wasm"], externalData });
    const feeds = mapValues(inputs, ({ data, shape, dtype }) => new Tensor(dtype, data, shape));
    return async () => mapValues(await session.run(feeds), ({ data }) => data);
  },
};

/** Returns a set that collects each wasm memory whose buffer is accessed from now on. */
function trackWasmMemories() {
  const memories = new Set();
  const { get } = Object.getOwnPropertyDescriptor(WebAssembly.Memory.prototype, "buffer");
  Object.defineProperty(WebAssembly.Memory.prototype, "buffer", {
    get() {
      memories.add(this);
      return get.call(this);
    },
  });
  return memories;
}

/** Returns the time at which the last response ended whose URL contains `text`. */
function findResponseEnd(text) {
  const entries = performance.getEntriesByType("resource").filter(({ name }) => name.includes(text));
  return Math.max(...entries.map(({ responseEnd }) => responseEnd));
}

/**
 * Returns `totalMs` from the import of `engine` to its first result, the duration of each phase, and the times since
 * the import at which the wasm module and the model were received. `peakBytes` is the size of the wasm memory, and
 * `liveBytes` is the part that tensorspan still uses: the packed weights and its working memory.
 */
export async function timeFirstResult(engine, job) {
  const values = await loadInputs(job);
  const memories = trackWasmMemories();
  const durations = {};
  const start = performance.now();
  let phaseStart = start;
  const endPhase = (name) => {
    const now = performance.now();
    durations[`${name}Ms`] = now - phaseStart;
    phaseStart = now;
  };
  const run = await ENGINES[engine](job, values, endPhase);
  await run();
  endPhase("run");
  return {
    ...durations,
    totalMs: phaseStart - start,
    wasmEndMs: findResponseEnd(".wasm") - start,
    modelEndMs: findResponseEnd(job.url) - start,
    peakBytes: [...memories].reduce((sum, { buffer }) => sum + buffer.byteLength, 0),
    liveBytes: run.liveBytes?.(),
  };
}

/** Reads the body of `url` through one buffer, so that no time goes to allocating memory. */
async function discardBody(url) {
  const reader = (await fetch(url)).body.getReader({ mode: "byob" });
  for (let result = { value: new Uint8Array(1 << 20) }; !result.done; ) {
    result = await reader.read(new Uint8Array(result.value.buffer));
  }
}

/** Returns the `totalMs` of receiving the files of a model at once, without keeping their bytes. */
export async function timeDownload({ url, hasExternalData }) {
  const urls = hasExternalData ? [url, `${url}.data`] : [url];
  return { totalMs: await timeOnce(() => Promise.all(urls.map(discardBody))) };
}

/** Workers spin for a while after a run, so interleaved engines would compete for the cores. */
async function timeSeparately(runs, timingOptions) {
  const times = {};
  for (const [engine, run] of Object.entries(runs)) {
    await new Promise((resolve) => setTimeout(resolve, 1000));
    times[engine] = await measure(run, { ...timingOptions, minMs: timingOptions.minMs / 2 });
  }
  return times;
}

/** Returns the median warm run times of `subject` and `baseline`, and the relative difference of their outputs. */
export async function benchmarkRuns([subject, baseline], job) {
  const runs = {};
  for (const engine of [subject, baseline]) runs[engine] = await ENGINES[engine](job, await loadInputs(job));
  const timingOptions = { warmups: 2, minRounds: 5, minMs: 2500 };
  const { repeats = 1 } = job;
  const repeated = mapValues(runs, (run) => async () => {
    for (let count = 0; count < repeats; count++) await run();
  });
  const times =
    job.threads > 1 ? await timeSeparately(repeated, timingOptions) : await measureInterleaved(repeated, timingOptions);
  return {
    times: mapValues(times, (time) => time / repeats),
    difference: getMaxRelativeDifference(await runs[subject](), await runs[baseline]()),
    operations: await runs[subject].operations(),
  };
}
