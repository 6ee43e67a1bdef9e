// litert.mjs --keras DIRECTORY [--only REGEX]: compares tensorspan with the CPU backend of LiteRT.js (XNNPACK), on one
// thread in Chromium. bench/litert/export.py writes each model to DIRECTORY as both .onnx and .tflite.
import { parseArgs } from "node:util";
import { readJson } from "../scripts/process.mjs";
import { withPage } from "../tests/support/browser.mjs";
import { readModelCases } from "./onnx/cases.mjs";
import { formatMs, formatSpeedup, printTable } from "./support/table.mjs";

const { values } = parseArgs({
  options: { keras: { type: "string" }, only: { type: "string", default: "" } },
  strict: false,
});

async function benchmarkModel(model) {
  const packages = ["@litertjs/core", "@litertjs/wasm-utils"];
  const imports = Object.fromEntries(packages.map((name) => [name, `/node_modules/${name}/dist/index.js`]));
  // An isolated page has a finer clock.
  const { times, difference } = await withPage(
    { isolated: true, mounts: { "/models/": values.keras }, imports },
    (page) => page.evaluate(async (model) => (await import("/bench/litert/page.mjs")).benchmarkRuns(model), model),
  );
  if (!(difference <= model.tolerance)) {
    throw new Error(
      `${model.name}: the relative difference of the outputs is ${difference}; expected at most ${model.tolerance}`,
    );
  }
  return {
    Model: model.name,
    tensorspan: formatMs(times.tensorspan),
    "LiteRT.js": formatMs(times.litert),
    Speedup: formatSpeedup(times.tensorspan, times.litert),
    "Output difference": difference.toExponential(1),
  };
}

if (values.keras) {
  const models = readModelCases(values.keras, "/models/").filter(({ name }) => new RegExp(values.only, "i").test(name));
  if (models.length === 0) throw new Error(`--only ${values.only} matches none of the models in ${values.keras}`);
  const rows = [];
  for (const model of models) rows.push(await benchmarkModel(model));
  printTable(
    `One run on one thread, with LiteRT.js ${readJson("node_modules/@litertjs/core/package.json").version}`,
    rows,
  );
} else {
  console.log(
    "\nThe litert suite is skipped. Run `python bench/litert/export.py DIRECTORY`, and pass --keras DIRECTORY.",
  );
}
