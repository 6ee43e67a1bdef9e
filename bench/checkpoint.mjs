// checkpoint.mjs [--only peek|header|load|dequantize] [--host node|chromium] [--python PATH]: compares checkpoint
// reading over loopback with baseline libraries. --python names an interpreter with gguf-py, a dequantization baseline.
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { parseArgs } from "node:util";
import { Worker } from "node:worker_threads";
import { build } from "esbuild";
import { root } from "../scripts/process.mjs";
import { withPage } from "../tests/support/browser.mjs";
import * as baselines from "./checkpoint/baselines.mjs";
import { DEQUANTIZED_ELEMENTS, SUITES } from "./checkpoint/cases.mjs";
import { formatMs, formatSpeedup, printTable } from "./support/table.mjs";

const stringOption = { type: "string" };
const { values } = parseArgs({ options: { only: stringOption, host: stringOption, python: stringOption } });
const suites = values.only ? [values.only] : Object.keys(SUITES);

async function runInNode(url) {
  const results = [];
  for (const suite of suites) results.push(...(await SUITES[suite](url, baselines)));
  return results;
}

async function runInChromium(url) {
  const entryPoints = ["bench/checkpoint/baselines.mjs"];
  // The baselines import their Node-only modules lazily, and never in a browser.
  const external = ["./FileBlob-*", "./sha256-node-*", "./sub-paths-*"];
  const toBrowserAlias = (name) => [name, `./node_modules/${name}/dist/browser/index.mjs`];
  const alias = Object.fromEntries(["@huggingface/gguf", "@huggingface/hub"].map(toBrowserAlias));
  const options = { bundle: true, format: "esm", alias, external, write: false };
  const bundle = await build({ absWorkingDir: root, entryPoints, ...options });
  return withPage({ isolated: true, files: { "/baselines.js": bundle.outputFiles[0].contents } }, (page) =>
    page.evaluate(
      async ({ url, suites }) => {
        const [{ SUITES }, baselines] = await Promise.all([
          import("/bench/checkpoint/cases.mjs"),
          import("/baselines.js"),
        ]);
        const results = [];
        for (const suite of suites) results.push(...(await SUITES[suite](url, baselines)));
        return results;
      },
      { url, suites },
    ),
  );
}

function timeGgufPy(dtype) {
  const program = `
import gguf, numpy, timeit
quant_type = gguf.GGMLQuantizationType["${dtype.toUpperCase()}"]
block_size, block_bytes = gguf.GGML_QUANT_SIZES[quant_type]
blocks = numpy.random.randint(8, 56, (${DEQUANTIZED_ELEMENTS / 4096}, 4096 // block_size * block_bytes), numpy.uint8)
print(1000 * numpy.median(timeit.repeat(lambda: gguf.dequantize(blocks, quant_type), number=1, repeat=5)))`;
  return Number(execFileSync(values.python, ["-c", program]));
}

// The server runs on a separate thread, so that it does not block the measured code.
const server = new Worker(new URL("./checkpoint/server.mjs", import.meta.url), { workerData: suites });
const [url] = await once(server, "message");
try {
  for (const [host, run] of Object.entries({ node: runInNode, chromium: runInChromium })) {
    if (host !== (values.host ?? host)) continue;
    const rows = (await run(url)).flatMap(({ name, bytes, dtype, times: { tensorspan, ...baselineTimes } }) => {
      if (dtype && values.python) baselineTimes["gguf-py"] = timeGgufPy(dtype);
      const row = {
        Case: name,
        tensorspan: formatMs(tensorspan),
        "GB/s": bytes ? (bytes / tensorspan / 1e6).toFixed(2) : "",
      };
      const addBaseline = ([baseline, ms]) => ({
        ...row,
        Baseline: baseline,
        "Baseline time": formatMs(ms),
        Speedup: formatSpeedup(tensorspan, ms),
      });
      return Object.keys(baselineTimes).length > 0 ? Object.entries(baselineTimes).map(addBaseline) : row;
    });
    printTable(`Checkpoints in ${host}`, rows);
  }
} finally {
  await server.terminate();
}
