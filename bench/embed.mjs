// embed.mjs [--models DIRECTORY] [--only REGEX] [--engines REGEX] [--threads N] [--texts N] [--seconds N]: compares
// `embed` with wllama and transformers.js on all-MiniLM-L6-v2, in Chromium.
import fs from "node:fs";
import path from "node:path";
import { parseArgs } from "node:util";
import { cacheDirectory, downloadPackage } from "../scripts/tools/download.mjs";
import { withPage } from "../tests/support/browser.mjs";
import { ENGINES, isTransformers, ONNX_REPOSITORY } from "./embed/page.mjs";
import { TENSORSPAN } from "./llm/engines.mjs";
import { downloadFromHub, modelDirectory } from "./onnx/models.mjs";
import { formatMs, formatRate, formatSpeedup, printTable } from "./support/table.mjs";

/** Each GGUF file, and the ONNX file of transformers.js with the nearest accuracy. */
const MODELS = [
  { fileName: "MiniLM.Q8_0.gguf", dtype: "q8", onnxFile: "onnx/model_quantized.onnx" },
  { fileName: "MiniLM.Q5_0.gguf", dtype: "q8", onnxFile: "onnx/model_quantized.onnx" },
  { fileName: "MiniLM.F16.gguf", dtype: "fp32", onnxFile: "onnx/model.onnx" },
];
/** An engine whose embedding of a text has a lower cosine similarity with tensorspan's computes something else. */
const MIN_SIMILARITY = 0.95;

const { values } = parseArgs({
  options: {
    models: { type: "string", default: path.join(cacheDirectory, "gguf/embedding") },
    only: { type: "string", default: "" },
    engines: { type: "string", default: "" },
    threads: { type: "string", default: "1" },
    texts: { type: "string", default: "256" },
    seconds: { type: "string", default: "10" },
  },
  strict: false,
});
const engines = Object.keys(ENGINES).filter((engine) => new RegExp(values.engines, "i").test(engine));
const models = MODELS.filter(
  ({ fileName }) => new RegExp(values.only, "i").test(fileName) && fs.existsSync(path.join(values.models, fileName)),
);
if (models.length === 0) {
  console.log(`\nSkipped embed: no GGUF file in ${values.models} matches. bench/llm/make-models.py writes the files.`);
  process.exit();
}

/** Fetches transformers.js and its model, and returns their mounts. Installing it would also fetch native libraries. */
async function prepareTransformers({ onnxFile }) {
  for (const file of ["config.json", "tokenizer.json", "tokenizer_config.json", onnxFile]) {
    await downloadFromHub(ONNX_REPOSITORY, file);
  }
  return {
    "/hub/": modelDirectory,
    "/transformers/": downloadPackage("@huggingface/transformers@4.4.0"),
    "/onnxruntime/": downloadPackage("onnxruntime-web@1.31.1"),
  };
}

async function measureEngine(engine, model) {
  console.error(`Measuring ${model.fileName} in ${engine}`);
  const mounts = { "/models/": values.models, ...(isTransformers(engine) && (await prepareTransformers(model))) };
  const imports = { "wllama-2/": "/node_modules/wllama-2/", "wllama-3/": "/node_modules/wllama-3/" };
  const job = {
    engine,
    source: `/models/${model.fileName}`,
    dtype: model.dtype,
    threads: Number(values.threads),
    textCount: Number(values.texts),
    minMs: 1000 * values.seconds,
  };
  return withPage({ isolated: true, mounts, imports }, (page) =>
    page.evaluate(async (job) => (await import("/bench/embed/page.mjs")).measureEngine(job), job),
  );
}

const computeDotProduct = (lhs, rhs) => lhs.reduce((sum, value, index) => sum + value * rhs[index], 0);

for (const model of models) {
  const rows = [];
  let subject;
  for (const engine of engines) {
    const result = await measureEngine(engine, model);
    const { milliseconds, embeddings } = result;
    const row = { Engine: engine, Time: formatMs(milliseconds) };
    row["Texts per second"] = formatRate((1000 * embeddings.length) / milliseconds);
    if (engine === TENSORSPAN) subject = result;
    else if (subject) {
      const similarity = Math.min(...embeddings.map((row, index) => computeDotProduct(row, subject.embeddings[index])));
      if (!(similarity >= MIN_SIMILARITY)) throw new Error(`${engine} has a cosine similarity of only ${similarity}`);
      row.Speedup = formatSpeedup(subject.milliseconds, milliseconds);
      row["Minimum similarity"] = similarity.toFixed(4);
    }
    rows.push(row);
  }
  const tokens = subject ? ` of ${subject.tokenCount} tokens in total` : "";
  printTable(`${model.fileName}: ${values.texts} texts${tokens}, with --threads ${values.threads}`, rows);
}
