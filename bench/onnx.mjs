// onnx.mjs [--only REGEX] [--loads N] [--delays MS,...] [--threads N] [--simd128] [--cases DIRECTORY]: compares
// tensorspan with the CPU backend of onnxruntime-web, in one Chromium process.
import fs from "node:fs";
import path from "node:path";
import { parseArgs } from "node:util";
import { readJson, root } from "../scripts/process.mjs";
import { launchBrowser, serveRepository } from "../tests/support/browser.mjs";
import { readModelCases } from "./onnx/cases.mjs";
import { createMemoryRow, createSpeedupRow, createTimelineRow, measureColdStart } from "./onnx/cold-start.mjs";
import { MODELS, modelDirectory } from "./onnx/models.mjs";
import { waitUntilIdle } from "./support/browser-idle.mjs";
import { buildPeakThroughputModule } from "./support/peak-throughput.mjs";
import { formatMs, formatShare, formatSpeedup, printTable } from "./support/table.mjs";

const BASELINE = "onnxruntime-web";
const ENGINES = ["tensorspan", BASELINE];

const { values } = parseArgs({
  options: {
    only: { type: "string", default: "" },
    loads: { type: "string", default: "5" },
    delays: { type: "string", default: "0,50" },
    threads: { type: "string", default: "1" },
    simd128: { type: "boolean" },
    cases: { type: "string" },
  },
  strict: false,
});
const threads = Number(values.threads);
const loadCount = Number(values.loads);
const availableModels = values.cases ? readModelCases(values.cases, "/models/") : MODELS;
const models = availableModels.filter(({ name }) => new RegExp(values.only, "i").test(name));
if (models.length === 0)
  throw new Error(
    `--only ${values.only} matches none of the models: ${availableModels.map(({ name }) => name).join(", ")}`,
  );

/** Calls a function of page.mjs in a new browser context, whose cache is empty. */
async function callInNewPage(browser, site, name, ...args) {
  const page = await browser.newPage();
  try {
    await page.goto(site.url);
    await waitUntilIdle(browser);
    return await page.evaluate(
      async ([name, args]) => (await import("/bench/onnx/page.mjs"))[name](...args),
      [name, args],
    );
  } finally {
    await page.close();
  }
}

const createRow = (model, times) => ({
  Model: model.name,
  ...Object.fromEntries(ENGINES.map((engine) => [engine, formatMs(times[engine])])),
  Speedup: formatSpeedup(times.tensorspan, times[BASELINE]),
});

for (const model of models) model.url ??= `/models/${path.relative(modelDirectory, await model.prepare())}`;

/** The simd128 variant, served under the names of the relaxed variant that Chromium requests. */
const simd128Files = ["", "-shared"].map((suffix) => [
  `/pkg/wasm/runtime-relaxed${suffix}.wasm`,
  fs.readFileSync(path.join(root, `pkg/wasm/runtime-simd128${suffix}.wasm`)),
]);

const browser = await launchBrowser();
const serverOptions = {
  isolated: threads > 1,
  mounts: { "/models/": values.cases ?? modelDirectory },
  files: Object.fromEntries(values.simd128 ? simd128Files : []),
  // The baseline's smallest and fastest CPU build: one script, and wasm without GPU support.
  imports: { [BASELINE]: `/node_modules/${BASELINE}/dist/ort.wasm.bundle.min.mjs` },
};
/** For each delay of a request, its server and the rows of its tables. */
const networks = [];
for (const delayMs of values.delays.split(",").map(Number)) {
  networks.push({ delayMs, site: await serveRepository({ ...serverOptions, delayMs }), speedups: [], timelines: [] });
}
const [{ site }] = networks;
try {
  const runs = [];
  const memoryRows = [];
  const peakModule = buildPeakThroughputModule(values.simd128 ? "float32" : "relaxedFloat32");
  const peakThroughput = await callInNewPage(browser, site, "measurePeakThroughput", peakModule);
  for (const model of models) {
    const { url, inputs, hasExternalData, repeats } = model;
    const job = { url, inputs, hasExternalData, repeats, threads };
    const { times, difference, operations } = await callInNewPage(browser, site, "benchmarkRuns", ENGINES, job);
    if (!(difference <= model.tolerance)) {
      throw new Error(
        `${model.name}: the relative difference of the outputs is ${difference}; expected at most ${model.tolerance}`,
      );
    }
    runs.push({
      ...createRow(model, times),
      "Share of peak throughput": formatShare(operations / times.tensorspan / (threads * peakThroughput)),
      "Output difference": difference.toExponential(1),
    });
    if (loadCount === 0) continue;
    for (const network of networks) {
      const call = (...args) => callInNewPage(browser, network.site, ...args);
      const coldStart = await measureColdStart(call, ENGINES, job, loadCount);
      network.speedups.push({ Model: model.name, ...createSpeedupRow(coldStart, ENGINES, times.tensorspan) });
      network.timelines.push({ Model: model.name, ...createTimelineRow(coldStart, times.tensorspan) });
      if (network.site === site) memoryRows.push({ Model: model.name, ...createMemoryRow(coldStart) });
    }
  }
  console.log(
    `\nChromium ${browser.version()}, ${BASELINE} ${readJson(`node_modules/${BASELINE}/package.json`).version}`,
  );
  console.log(`The peak float32 throughput of one thread is ${(peakThroughput / 1e6).toFixed(1)} GFLOP/s`);
  printTable(`One run, on ${threads} thread${threads > 1 ? "s" : ""}`, runs);
  if (loadCount > 0) {
    for (const { delayMs, speedups, timelines } of networks) {
      const condition = delayMs === 0 ? "on loopback" : `with ${delayMs} ms added to each request`;
      printTable(`From import to first result, ${condition}`, speedups);
      printTable(`The timeline of tensorspan, ${condition}`, timelines);
    }
    printTable("Memory after the first result", memoryRows);
  }
} finally {
  for (const network of networks) network.site.close();
  await browser.close();
}
