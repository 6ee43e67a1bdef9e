// Reads a directory of custom models for the ONNX benchmark.
import fs from "node:fs";
import path from "node:path";

/**
 * Lists the models of `directory`, which is served at the URL prefix `mount`.
 * Its cases.json lists `{ why, file, inputs: [{ name, dtype, shape, file }], maxRelativeError }`, where an
 * input's file holds its raw bytes. External weights are in the model's file name with `.data` added.
 */
export function readModelCases(directory, mount) {
  return JSON.parse(fs.readFileSync(path.join(directory, "cases.json"), "utf8")).map((entry) => ({
    name: entry.why,
    url: mount + entry.file,
    hasExternalData: fs.existsSync(path.join(directory, `${entry.file}.data`)),
    inputs: Object.fromEntries(entry.inputs.map(({ name, file, ...type }) => [name, { ...type, url: mount + file }])),
    // The benchmark bounds the maximum difference instead of the mean, and both engines have rounding error.
    tolerance: 10 * (entry.maxRelativeError ?? 1e-4),
  }));
}
