// scaling.mjs [--only TEXT]: measures how CPU time and peak memory grow from a typical input to one ten times its size.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { CASES } from "./scaling/cases.mjs";
import { formatMs, printTable } from "./support/table.mjs";

const { only = "" } = parseArgs({ options: { only: { type: "string" } }, strict: false }).values;
const program = fileURLToPath(new URL("scaling/measure.mjs", import.meta.url));

/** Each measurement runs in a new process, so that generating the input does not affect it. */
async function measureCase(name, size) {
  const directory = fs.mkdtempSync(path.join(os.tmpdir(), "tensorspan-scaling-"));
  try {
    const file = path.join(directory, "input");
    const bytes = await CASES[name].createInput?.(size, file);
    if (bytes) fs.writeFileSync(file, bytes);
    return JSON.parse(
      execFileSync(process.execPath, [
        "--no-liftoff",
        "--no-wasm-lazy-compilation",
        "--expose-gc",
        program,
        name,
        size,
        file,
      ]),
    );
  } finally {
    fs.rmSync(directory, { recursive: true });
  }
}

const formatMemory = ({ bytes }) => (bytes === null ? "" : `${(bytes / 1e6).toFixed(1)} MB`);

const rows = [];
for (const [name, { size }] of Object.entries(CASES).filter(([name]) => name.includes(only))) {
  const typical = await measureCase(name, size);
  const large = await measureCase(name, 10 * size);
  rows.push({
    Input: name,
    Size: size.toLocaleString("en"),
    "CPU time": formatMs(typical.milliseconds),
    "At 10×": formatMs(large.milliseconds),
    Growth: `${(large.milliseconds / typical.milliseconds).toFixed(1)}×`,
    Memory: formatMemory(typical),
    "Memory at 10×": formatMemory(large),
  });
}
printTable("Growth with the input's size; linear is 10×", rows);
