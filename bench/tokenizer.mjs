// tokenizer.mjs [--file PATH]...: compares loading and encoding with @huggingface/tokenizers, in Node and Chromium.
// A file is a tokenizer.json or a GGUF file. By default three tokenizers are downloaded from Hugging Face.
import fs from "node:fs";
import path from "node:path";
import { parseArgs } from "node:util";
import { listFiles, root } from "../scripts/process.mjs";
import { withPage } from "../tests/support/browser.mjs";
import { createRandom } from "../tests/tensor/reference.mjs";
import { downloadFromHub } from "./onnx/models.mjs";
import { formatMs, formatSpeedup, printTable } from "./support/table.mjs";
import { measureTokenizer } from "./tokenizer/measure.mjs";

const REPOSITORIES = ["HuggingFaceTB/SmolLM2-135M-Instruct", "Xenova/all-MiniLM-L6-v2", "google-t5/t5-small"];
const IMPORTS = { "@huggingface/tokenizers": "/node_modules/@huggingface/tokenizers/dist/tokenizers.mjs" };

/** Prose and code from this project. */
const text = [...listFiles("docs", ".md"), ...listFiles("src/graph", ".rs")]
  .map((file) => fs.readFileSync(path.join(root, file), "utf8"))
  .join("\n")
  .slice(0, 200_000);
const random = createRandom(1);
const letters = Array.from({ length: 1e6 }, () => String.fromCharCode(97 + random.nextInt(26))).join("");

const measureInChromium = ({ source, ...input }) =>
  withPage({ imports: IMPORTS, mounts: { "/model/": path.dirname(source) } }, (page) =>
    page.evaluate(async (input) => (await import("/bench/tokenizer/measure.mjs")).measureTokenizer(input), {
      ...input,
      source: `/model/${path.basename(source)}`,
    }),
  );

const { values } = parseArgs({ options: { file: { type: "string", multiple: true } }, strict: false });
const files = values.file ?? (await Promise.all(REPOSITORIES.map((name) => downloadFromHub(name, "tokenizer.json"))));
for (const source of files.map((file) => path.resolve(file))) {
  const json = /\.json$/i.test(source) ? fs.readFileSync(source, "utf8") : undefined;
  const rows = [];
  for (const [host, measure] of Object.entries({ Node: measureTokenizer, Chromium: measureInChromium })) {
    for (const [task, { tensorspan, baseline }] of Object.entries(await measure({ source, json, text, letters }))) {
      const comparison = baseline && { Baseline: formatMs(baseline), Speedup: formatSpeedup(tensorspan, baseline) };
      rows.push({ Task: task, Host: host, tensorspan: formatMs(tensorspan), ...comparison });
    }
  }
  printTable(source, rows);
}
