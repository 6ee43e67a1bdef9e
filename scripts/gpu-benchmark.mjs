// gpu-benchmark.mjs [--port N]: builds and serves the pages that benchmark WebGPU against onnxruntime-web and wllama.
import { parseArgs } from "node:util";
import { build } from "./build/all.mjs";
import { serve } from "./serve.mjs";

const { values } = parseArgs({ options: { port: { type: "string", default: "0" } } });
await build();
const { buildBenchmarkSite, benchmarkSiteDirectory } = await import("./build/benchmark-site.mjs");
await buildBenchmarkSite();
const site = await serve({ mounts: { "/": benchmarkSiteDirectory }, port: Number(values.port) });
console.log(`ONNX models: ${site.url}/\nLanguage models: ${site.url}/llm.html`);
console.log(`The files, for any static host, are in ${benchmarkSiteDirectory}`);
