// llm.mjs [--models DIRECTORY] [--only REGEX] [--threads 1,2] [--prompts 128,2048] [--engines REGEX] [--seconds N]
// [--baseline-cache FILE] [--device webgpu] [--node] [--dawn DIRECTORY]: compares tensorspan with wllama on GGUF files.
// With --speculation, it compares tensorspan's decoding with and without speculation instead.
import fs from "node:fs";
import path from "node:path";
import { parseArgs } from "node:util";
import { cacheDirectory } from "../scripts/tools/download.mjs";
import { TENSORSPAN, WLLAMA_2, WLLAMA_3 } from "./llm/engines.mjs";
import { createChromiumHost, createNodeHost } from "./llm/hosts.mjs";
import { getContextLength } from "./llm/measure.mjs";
import { readModelCosts } from "./llm/model-costs.mjs";
import { measureMemoryBandwidth } from "./support/memory-bandwidth.mjs";
import { buildPeakThroughputModule } from "./support/peak-throughput.mjs";
import { formatMb, formatMs, formatRate, formatShare, formatSpeedup, printTable } from "./support/table.mjs";

const DECODE_LENGTH = 32;
const INTEGER_KERNELS = ["int16", "relaxedInt8", "relaxedInt8Accumulate"];

const { values } = parseArgs({
  options: {
    models: { type: "string", default: path.join(cacheDirectory, "gguf") },
    only: { type: "string", default: "" },
    threads: { type: "string", default: "1" },
    prompts: { type: "string", default: "128" },
    engines: { type: "string", default: "" },
    seconds: { type: "string", default: "2" },
    "baseline-cache": { type: "string" },
    device: { type: "string" },
    node: { type: "boolean" },
    speculation: { type: "boolean" },
    dawn: { type: "string" },
  },
  strict: false,
});

function parseIntegerList(option) {
  if (!/^[1-9]\d*(,[1-9]\d*)*$/.test(values[option]))
    throw new Error(`--${option} must be positive integers separated by commas, got "${values[option]}"`);
  return values[option].split(",").map(Number);
}

const device = values.device ?? (values.dawn ? "webgpu" : "cpu");
const isNode = Boolean(values.node || values.dawn);
const threadCounts = parseIntegerList("threads");
const promptLengths = parseIntegerList("prompts");
const baselines = isNode ? [] : device === "cpu" ? [WLLAMA_2, WLLAMA_3] : [WLLAMA_3];
const engines = [TENSORSPAN, ...baselines].filter((engine) => new RegExp(values.engines, "i").test(engine));
const fileNames = (fs.existsSync(values.models) ? fs.readdirSync(values.models) : []).filter(
  (name) => /\.gguf$/i.test(name) && new RegExp(values.only, "i").test(name),
);
if (fileNames.length === 0) {
  console.log(`\nSkipped llm: no GGUF file in ${values.models} matches. bench/llm/make-models.py writes the files.`);
  process.exit();
}

const host = isNode ? createNodeHost(values.models, values.dawn) : await createChromiumHost(values.models);

/** Measures `job`. A baseline takes minutes, so its result is reused from `--baseline-cache` if that has it. */
async function measureJob(job) {
  const cacheFile = job.engine !== TENSORSPAN && values["baseline-cache"];
  const cache = cacheFile && fs.existsSync(cacheFile) ? JSON.parse(fs.readFileSync(cacheFile, "utf8")) : {};
  const key = JSON.stringify(job);
  cache[key] ??= await host.call("measureEngine", job);
  if (cacheFile) fs.writeFileSync(cacheFile, JSON.stringify(cache));
  return { engine: job.engine, ...cache[key] };
}

/**
 * Returns the columns that compare tensorspan with the fastest baseline in `results`. `getCost` returns a time or a
 * reciprocal rate, and `formatCost` displays it.
 */
function formatComparison(results, getCost, formatCost) {
  const subject = results.find(({ engine }) => engine === TENSORSPAN);
  const baselineCosts = results.filter((result) => result !== subject).map(getCost);
  const speedup = subject && baselineCosts.length > 0 && formatSpeedup(getCost(subject), Math.min(...baselineCosts));
  return {
    ...Object.fromEntries(results.map((result) => [result.engine, formatCost(getCost(result))])),
    ...(speedup && { Speedup: speedup }),
  };
}

/** Returns the upper bounds of `threads` threads: integer `operations` and `bytes` read, both per second. */
async function measureHardwareLimits(threads) {
  const throughputs = [];
  for (const kernel of INTEGER_KERNELS)
    throughputs.push(await host.call("measurePeakThroughput", buildPeakThroughputModule(kernel)));
  const operations = 1000 * threads * Math.max(...throughputs);
  const bytes = 1000 * (await measureMemoryBandwidth(threads));
  const limits = `${(operations / 1e9).toFixed(0)} GOP/s in integers and ${(bytes / 1e9).toFixed(1)} GB/s from memory`;
  console.log(`The peak of ${threads} thread${threads > 1 ? "s" : ""} is ${limits}`);
  return { operations, bytes };
}

const tables = { prefill: [], decode: [], constrained: [], load: [], speculation: [] };

async function benchmarkSpeculation(fileName, threads) {
  const job = { source: host.getSource(fileName), device, threads, minMs: 1000 * values.seconds };
  for (const { task, plainRate, speculativeRate, isOutputEqual } of await host.call("measureSpeculation", job)) {
    tables.speculation.push({
      File: path.parse(fileName).name,
      Threads: threads,
      Task: task,
      Plain: formatRate(plainRate),
      Speculative: formatRate(speculativeRate),
      Ratio: (speculativeRate / plainRate).toFixed(2),
      "Same output": isOutputEqual ? "yes" : "no",
    });
  }
}

async function benchmarkFile(fileName, threads, limits) {
  const costs = await readModelCosts(path.join(values.models, fileName));
  const job = { source: host.getSource(fileName), device, threads, promptLengths, decodeLength: DECODE_LENGTH };
  const results = [];
  for (const engine of engines) {
    console.error(`Measuring ${fileName} in ${engine}`);
    results.push(await measureJob({ ...job, engine, minMs: 1000 * values.seconds }));
  }
  const subject = results.find(({ engine }) => engine === TENSORSPAN);
  const labels = { File: path.parse(fileName).name, Threads: threads };
  for (const promptLength of promptLengths) {
    const createRow = (phase, shareHeading, maxRate) => ({
      ...labels,
      Prompt: promptLength,
      ...formatComparison(
        results,
        ({ rates }) => 1 / rates[promptLength][phase],
        (seconds) => formatRate(1 / seconds),
      ),
      ...(subject && limits && { [shareHeading]: formatShare(subject.rates[promptLength][phase] / maxRate) }),
    });
    const decodeBytes = costs.weightBytes + costs.kvBytes * promptLength;
    tables.prefill.push(createRow("prefill", "Share of peak throughput", limits?.operations / costs.prefillOperations));
    tables.decode.push(createRow("decode", "Share of memory bandwidth", limits?.bytes / decodeBytes));
  }
  if (subject) {
    const constrainedJob = { ...job, decodeLength: 2 * DECODE_LENGTH, minMs: 2000 * values.seconds };
    const { plain, constrained, setupMs } = await host.call("measureConstrainedDecoding", constrainedJob);
    tables.constrained.push({
      ...labels,
      "No schema": formatRate(plain),
      Schema: formatRate(constrained),
      "Share of the speed": formatShare(constrained / plain),
      "First request's setup": formatMs(setupMs),
    });
  }
  const memoryColumns = device === "cpu" && {
    ...Object.fromEntries(results.map(({ engine, peakBytes }) => [`${engine} memory`, formatMb(peakBytes)])),
    "Memory budget": formatMb(1.15 * costs.fileBytes + costs.kvBytes * getContextLength(job) + 64e6),
  };
  const timeColumns = formatComparison(results, ({ firstTokenMs }) => firstTokenMs, formatMs);
  tables.load.push({ ...labels, ...timeColumns, ...memoryColumns });
}

try {
  console.log(`\n${host.name}`);
  if (device === "webgpu") {
    const { name, isSoftware } = await host.call("describeAdapter");
    console.log(`The adapter is ${name}${isSoftware ? ", a software adapter whose times do not predict a GPU's" : ""}`);
  }
  for (const threads of threadCounts) {
    if (values.speculation) {
      for (const fileName of fileNames) await benchmarkSpeculation(fileName, threads);
      continue;
    }
    const limits = device === "cpu" && engines.includes(TENSORSPAN) ? await measureHardwareLimits(threads) : undefined;
    for (const fileName of fileNames) await benchmarkFile(fileName, threads, limits);
  }
} finally {
  await host.close();
  if (tables.speculation.length > 0) printTable("Speculative decoding, in tokens per second", tables.speculation);
  if (tables.load.length > 0) {
    printTable("Prefill, in tokens per second", tables.prefill);
    printTable(`Decoding ${DECODE_LENGTH} tokens after the prompt, in tokens per second`, tables.decode);
    if (tables.constrained.length > 0) printTable("Constrained decoding, in tokens per second", tables.constrained);
    printTable(`From import to the first token after ${promptLengths[0]} prompt tokens, and peak memory`, tables.load);
  }
}
