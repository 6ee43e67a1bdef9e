// The language model benchmark page.
import { TENSORSPAN, WLLAMA_3 } from "../../llm/engines.mjs";
import { measureEngine } from "../../llm/measure.mjs";
import { formatMs, formatRate, formatSpeedup } from "../../support/table.mjs";
import {
  adapter,
  createElement,
  downloadModel,
  runWithStatus,
  selectElement,
  showAdapter,
  showTable,
} from "./elements.mjs";

const PRESETS = [
  ["SmolLM2-135M-Instruct", "Q4_0", "92 MB"],
  ["SmolLM2-360M-Instruct", "Q8_0", "386 MB"],
  ["Llama-3.2-1B-Instruct", "Q4_K_M", "808 MB"],
].map(([model, quantization, size]) => ({
  name: `${model} ${quantization} (${size})`,
  url: `https://huggingface.co/bartowski/${model}-GGUF/resolve/main/${model}-${quantization}.gguf`,
}));
const HARDWARE_TIMING = { decodeLength: 64, minMs: 3000 };
/** On a software adapter, one token takes seconds. */
const SOFTWARE_TIMING = { decodeLength: 2, minMs: 0 };

const { preset, file, promptLength, start } = selectElement("form").elements;
let source;

async function selectSource(readBlob) {
  await runWithStatus("Reading the model…", async () => {
    source = undefined;
    source = await readBlob();
    return "Ready.";
  });
  start.disabled = !source;
}

async function runBenchmark() {
  const length = promptLength.valueAsNumber;
  const job = { source, device: "webgpu", promptLengths: [length] };
  // Without shader-f16, wllama would fall back to the CPU.
  const engines = adapter.features.includes("shader-f16") ? [TENSORSPAN, WLLAMA_3] : [TENSORSPAN];
  const results = [];
  for (const engine of engines) {
    selectElement("#status").textContent = `Running ${engine}…`;
    results.push(await measureEngine({ ...job, engine, ...(adapter.isSoftware ? SOFTWARE_TIMING : HARDWARE_TIMING) }));
  }
  const rates = results.map((result) => result.rates[length]);
  showTable([
    ["Prefill, in tokens per second", ...rates.map(({ prefill }) => formatRate(prefill))],
    ["Decoding, in tokens per second", ...rates.map(({ decode }) => formatRate(decode))],
    ["From loading to the first token", ...results.map(({ firstTokenMs }) => formatMs(firstTokenMs))],
  ]);
  if (rates.length === 1) return `${WLLAMA_3} did not run, because it requires shader-f16.`;
  if (adapter.isSoftware) return "Done.";
  const formatRatio = (phase) => formatSpeedup(1 / rates[0][phase], 1 / rates[1][phase]);
  return `tensorspan is ${formatRatio("prefill")} as fast in prefill, and ${formatRatio("decode")} as fast in decoding.`;
}

preset.append(...PRESETS.map(({ name }) => createElement("option", name)));
preset.addEventListener("change", () => {
  const model = PRESETS[preset.selectedIndex - 1];
  file.value = "";
  if (model) selectSource(() => downloadModel(model.url));
});
file.addEventListener("change", () => {
  preset.value = "";
  if (file.files[0]) selectSource(() => file.files[0]);
});
selectElement("form").addEventListener("submit", (event) => {
  event.preventDefault();
  runWithStatus("Running the benchmark…", runBenchmark);
});
showAdapter();
