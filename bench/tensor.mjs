// tensor.mjs [--only TEXT] [--host node|chromium]: compares transposes, casts and NV12 to RGB conversion with
// a memory copy and a plain JavaScript loop.
import { parseArgs } from "node:util";
import { withPage } from "../tests/support/browser.mjs";
import { formatMs, formatSpeedup, printTable } from "./support/table.mjs";
import { timeCases } from "./tensor/cases.mjs";

const { values } = parseArgs({ options: { only: { type: "string", default: "" }, host: { type: "string" } } });

const HOSTS = {
  node: timeCases,
  // Cross-origin isolation gives the page a high-resolution timer.
  chromium: (only) =>
    withPage({ isolated: true }, (page) =>
      page.evaluate(async (only) => (await import("/bench/tensor/cases.mjs")).timeCases(only), only),
    ),
};

for (const host of values.host ? [values.host] : Object.keys(HOSTS)) {
  const results = await HOSTS[host](values.only);
  for (const memory of ["reused", "fresh"]) {
    const rows = results.map(({ name, [memory]: { tensorspan, loop, copy } }) => ({
      Case: name,
      tensorspan: formatMs(tensorspan),
      "Memory copy": formatMs(copy),
      "JS loop": formatMs(loop),
      "Speedup over the loop": formatSpeedup(tensorspan, loop),
    }));
    printTable(`Tensors in ${host}, into ${memory} memory`, rows);
  }
}
