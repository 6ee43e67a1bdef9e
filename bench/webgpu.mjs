// webgpu.mjs [--only REGEX] [--batches 1,16,32] [--cases DIRECTORY] [--dawn DIRECTORY]: compares tensorspan with
// onnxruntime-web on WebGPU.
import path from "node:path";
import { parseArgs } from "node:util";
import { readJson } from "../scripts/process.mjs";
import { serve } from "../scripts/serve.mjs";
import { readModelCases } from "./onnx/cases.mjs";
import { MODELS, modelDirectory } from "./onnx/models.mjs";
import { mapValues } from "./onnx/tensors.mjs";
import { formatMs, formatRate, formatSpeedup, printTable } from "./support/table.mjs";
import { BASELINE, CAPTURE_BASELINE, getFastestBaselineMs, TENSORSPAN } from "./webgpu/engines.mjs";
import { createChromiumHost, createNodeHost } from "./webgpu/hosts.mjs";
import { describeWorkload } from "./webgpu/workload.mjs";

const { values } = parseArgs({
  options: {
    only: { type: "string", default: "" },
    cases: { type: "string" },
    dawn: { type: "string" },
    batches: { type: "string" },
  },
  strict: false,
});
if (values.batches !== undefined && !/^[1-9]\d*(,[1-9]\d*)*$/.test(values.batches))
  throw new Error(`--batches must be positive integers separated by commas, got "${values.batches}"`);
const availableModels = values.cases ? readModelCases(values.cases, "/models/") : MODELS;
const models = availableModels.filter(({ name, repeats }) => !repeats && new RegExp(values.only, "i").test(name));
if (models.length === 0)
  throw new Error(`no model matches --only. Available models: ${availableModels.map(({ name }) => name).join(", ")}`);
for (const model of models) model.url ??= `/models/${path.relative(modelDirectory, await model.prepare())}`;

function createJob({ url, inputs, hasExternalData }, origin) {
  const resolveUrl = (input) => (input.url ? { ...input, url: origin + input.url } : input);
  return { url: origin + url, inputs: mapValues(inputs, resolveUrl), hasExternalData };
}

/** Formats the `times` of each engine, and the speedup over the fastest baseline. */
const formatTimeRow = (name, times) => ({
  Model: name,
  [TENSORSPAN]: formatMs(times[TENSORSPAN]),
  [BASELINE]: formatMs(times[BASELINE]),
  [CAPTURE_BASELINE]: CAPTURE_BASELINE in times ? formatMs(times[CAPTURE_BASELINE]) : "fails",
  Speedup: formatSpeedup(times[TENSORSPAN], getFastestBaselineMs(times)),
});

const formatThroughputRow = (name, times, operationCount) => ({
  Model: name,
  GFLOP: formatRate(operationCount / 1e9),
  ...mapValues(times, (ms) => formatRate(operationCount / ms / 1e6)),
});

function formatCountRow(name, { counts, difference }) {
  const formatCounts = (call) =>
    Object.values(counts)
      .map((engineCounts) => engineCounts[call])
      .join(" / ");
  return {
    Model: name,
    Dispatches: formatCounts("dispatches"),
    Submits: formatCounts("submits"),
    "New buffers": formatCounts("buffers"),
    "New bind groups": formatCounts("bindGroups"),
    "New pipelines": formatCounts("pipelines"),
    "Output difference": difference.toExponential(1),
  };
}

const server = await serve({ mounts: { "/models/": values.cases ?? modelDirectory }, cors: true });
const host = await (values.dawn ? createNodeHost(values.dawn) : createChromiumHost());
try {
  const adapter = await host.describeAdapter();
  console.log(
    `\n${host.name}, ${BASELINE} ${readJson(`node_modules/${BASELINE}/package.json`).version}, on ${adapter.name}`,
  );
  if (adapter.isSoftware) console.log("This is a software adapter, so runs are not timed.");
  const batchSizes = (values.batches ?? (adapter.isSoftware ? "1" : "1,16,32")).split(",").map(Number);
  const countRows = [];
  const mainThreadRows = [];
  const latencyRows = [];
  const throughputRows = [];
  for (const model of models) {
    const singleJob = createJob(model, server.url);
    const { hasBatchAxis, operationCount } = await describeWorkload(singleJob);
    for (const batchSize of batchSizes.filter((size) => size === 1 || hasBatchAxis)) {
      const name = batchSize === 1 ? model.name : `${model.name}, batch of ${batchSize}`;
      const job = { ...singleJob, batchSize };
      const hostWork = await host.measureHostWork?.(job);
      const latency = adapter.isSoftware && hostWork ? undefined : await host.measureLatency(job);
      const result = latency ?? hostWork;
      if (!(result.difference <= model.tolerance)) {
        console.error(
          `${name}: the outputs differ by ${result.difference} of the largest output, expected at most ${model.tolerance}`,
        );
        process.exitCode = 1;
      }
      if (result.captureError) console.log(`${name}: ${CAPTURE_BASELINE} fails: ${result.captureError}`);
      countRows.push(formatCountRow(name, result));
      if (hostWork) mainThreadRows.push(formatTimeRow(name, hostWork.mainThread));
      if (adapter.isSoftware) continue;
      latencyRows.push(formatTimeRow(name, latency.times));
      throughputRows.push(formatThroughputRow(name, latency.times, batchSize * operationCount));
    }
  }
  printTable(`Calls in one warm run: ${TENSORSPAN} / ${BASELINE} / ${CAPTURE_BASELINE}`, countRows);
  if (mainThreadRows.length > 0) printTable("Main thread CPU time of one run", mainThreadRows);
  if (latencyRows.length > 0) {
    printTable("Latency of one run, from inputs to outputs in JavaScript memory", latencyRows);
    printTable("Achieved GFLOP/s over that latency, counting matmuls, convolutions and attention", throughputRows);
  }
} finally {
  server.close();
  await host.close();
}
