// measure.mjs CASE SIZE FILE: prints the minimum CPU time of three rounds, and the peak memory that the first adds.
import fs from "node:fs";
import { CASES } from "./cases.mjs";

const [name, size, file] = process.argv.slice(2);
const { open, run = open } = CASES[name];

// Opening an invalid file loads the wasm module, whose compilation must not be measured.
await open(new Uint8Array(1)).catch(() => {});
gc();
// Only Linux can reset the peak resident set size, which the compilation has raised.
const isLinux = process.platform === "linux";
if (isLinux) fs.writeFileSync("/proc/self/clear_refs", "5");
const getPeakBytes = () => (isLinux ? 1024 * /VmHWM:\s*(\d+)/.exec(fs.readFileSync("/proc/self/status"))[1] : NaN);
const initialPeakBytes = getPeakBytes();
let milliseconds = Infinity;
let bytes;
for (let round = 0; round < 3; round++) {
  const before = process.cpuUsage();
  await (run === open ? open(file) : run(file, Number(size)));
  const { user, system } = process.cpuUsage(before);
  milliseconds = Math.min(milliseconds, (user + system) / 1000);
  bytes ??= getPeakBytes() - initialPeakBytes;
  gc();
}
console.log(JSON.stringify({ milliseconds, bytes }));
