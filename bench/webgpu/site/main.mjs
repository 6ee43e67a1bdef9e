// The ONNX benchmark page.
import { OnnxModel } from "tensorspan/onnx";
import { formatMs, formatSpeedup } from "../../support/table.mjs";
import { measureLatency } from "../compare.mjs";
import { ENGINES, getFastestBaselineMs, TENSORSPAN } from "../engines.mjs";
import {
  adapter,
  createElement,
  downloadModel,
  runWithStatus,
  selectElement,
  showAdapter,
  showTable,
} from "./elements.mjs";
import { describeInput, getTypicalShape, PRESETS, TOLERANCE } from "./models.mjs";

const COUNT_LABELS = {
  dispatches: "Dispatches",
  submits: "Submits",
  buffers: "New buffers",
  bindGroups: "New bind groups",
  pipelines: "New pipelines",
};
/** The timing options for a software adapter, on which one run takes seconds. */
const SINGLE_ROUND = { warmups: 0, minRounds: 1, minMs: 0 };

const { preset, file, start } = selectElement("form").elements;
let selectedModel;

async function loadModel(readBlob, tolerance = TOLERANCE) {
  await runWithStatus("Reading the model…", async () => {
    selectedModel = undefined;
    selectElement("#shapes").replaceChildren();
    const bytes = new Uint8Array(await (await readBlob()).arrayBuffer());
    const fields = (await OnnxModel.open(bytes)).inputs.map((input) => ({
      input,
      field: Object.assign(createElement("input"), { value: getTypicalShape(input.shape ?? []).join(", ") }),
    }));
    selectElement("#shapes").append(
      ...fields.map(({ input, field }) => createElement("label", `Shape of ${input.name} `, field)),
    );
    selectedModel = { bytes, fields, tolerance };
    return "Ready.";
  });
  start.disabled = !selectedModel;
}

function showResult({ times, counts }) {
  const createRow = (heading, formatCell) => [
    heading,
    ...Object.keys(ENGINES).map((engine) => (engine in times ? formatCell(engine) : "fails")),
  ];
  showTable([
    createRow(adapter.isSoftware ? "Time on a software adapter" : "Median time", (engine) => formatMs(times[engine])),
    ...Object.entries(COUNT_LABELS).map(([name, heading]) => createRow(heading, (engine) => counts[engine][name])),
  ]);
}

async function runBenchmark() {
  const { bytes, fields, tolerance } = selectedModel;
  const inputs = Object.fromEntries(fields.map(({ input, field }) => [input.name, describeInput(input, field.value)]));
  const result = await measureLatency({ bytes, inputs }, adapter.isSoftware ? SINGLE_ROUND : undefined);
  showResult(result);
  const differenceText = `${result.difference.toExponential(1)} of the largest output`;
  if (!(result.difference <= tolerance)) {
    const cause = "One runtime is wrong, or the model rounds intermediate values to 16 bits or fewer";
    throw new Error(
      `The outputs do not agree: they differ by ${differenceText}, and the tolerance is ${tolerance}. ${cause}.`,
    );
  }
  const speedText = `tensorspan is ${formatSpeedup(result.times[TENSORSPAN], getFastestBaselineMs(result.times))} as fast as the faster baseline.`;
  const captureText = result.captureError ? ` Graph capture fails: ${result.captureError}` : "";
  return `The outputs agree, to ${differenceText}. ${adapter.isSoftware ? "" : speedText}${captureText}`;
}

preset.append(...PRESETS.map(({ name }) => createElement("option", name)));
preset.addEventListener("change", () => {
  const model = PRESETS[preset.selectedIndex - 1];
  file.value = "";
  if (model) loadModel(() => downloadModel(model.url), model.tolerance);
});
file.addEventListener("change", () => {
  preset.value = "";
  if (file.files[0]) loadModel(() => file.files[0]);
});
selectElement("form").addEventListener("submit", (event) => {
  event.preventDefault();
  runWithStatus("Running the benchmark…", runBenchmark);
});
showAdapter();
