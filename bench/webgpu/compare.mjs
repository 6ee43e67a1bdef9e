// Compares the outputs, call counts and latencies of the engines on one model.

import { countCalls } from "../../tests/gpu/calls.mjs";
import { getMaxRelativeDifference, loadInputs, mapValues } from "../onnx/tensors.mjs";
import { measureInterleaved } from "../support/timing.mjs";
import { CAPTURE_BASELINE, ENGINES, TENSORSPAN } from "./engines.mjs";

/** Counts the WebGPU calls of one `run`. */
async function countRunCalls(run) {
  const calls = await countCalls(run);
  const sumCalls = (...methods) => methods.reduce((total, method) => total + (calls[method] ?? 0), 0);
  return {
    dispatches: sumCalls("dispatchWorkgroups", "dispatchWorkgroupsIndirect"),
    submits: sumCalls("submit"),
    buffers: sumCalls("createBuffer"),
    bindGroups: sumCalls("createBindGroup"),
    pipelines: sumCalls("createComputePipeline", "createComputePipelineAsync"),
  };
}

/** Loads the inputs of `job`, each repeated `job.batchSize` times along its first axis. */
async function loadBatchedInputs(job) {
  const { batchSize = 1 } = job;
  return mapValues(await loadInputs(job), ({ dtype, shape, data }) => {
    const batchData = new data.constructor(batchSize * data.length);
    for (let index = 0; index < batchSize; index++) batchData.set(data, index * data.length);
    return { dtype, shape: shape.map((size, axis) => (axis === 0 ? batchSize * size : size)), data: batchData };
  });
}

/**
 * Loads `job` in each engine, runs it once in each, and calls `action` with each engine's `run` function. Returns the
 * result of `action`, and the largest `difference` between the outputs of tensorspan and of a baseline. If
 * onnxruntime-web cannot capture the model, that engine is omitted and `captureError` has its message.
 */
export async function withEngines(job, action) {
  const loaded = {};
  try {
    const outputs = {};
    let captureError;
    for (const [engine, load] of Object.entries(ENGINES)) {
      try {
        loaded[engine] = await load(job, await loadBatchedInputs(job));
        outputs[engine] = await loaded[engine].run();
      } catch (error) {
        if (engine !== CAPTURE_BASELINE) throw error;
        captureError = error.message ?? String(error);
      }
    }
    const results = await action(
      Object.fromEntries(Object.keys(outputs).map((engine) => [engine, loaded[engine].run])),
    );
    const differences = Object.values(outputs).map((expected) =>
      getMaxRelativeDifference(outputs[TENSORSPAN], expected),
    );
    return { difference: Math.max(...differences), captureError, ...results };
  } finally {
    for (const { dispose } of Object.values(loaded)) await dispose();
  }
}

/** Counts the WebGPU calls of one more run of each engine. */
export async function countCallsByEngine(runs) {
  const counts = {};
  for (const [engine, run] of Object.entries(runs)) counts[engine] = await countRunCalls(run);
  return counts;
}

/**
 * Returns each engine's median latency as `times` and its warm call `counts`. `rounds` holds the timing options. By
 * default there are many warmups, because tensorspan measures its tilings in one of every four early runs.
 */
export function measureLatency(job, rounds = { warmups: 60, minRounds: 20, minMs: 2000 }) {
  return withEngines(job, async (runs) => ({
    times: await measureInterleaved(runs, rounds),
    counts: await countCallsByEngine(runs),
  }));
}
