// Benchmarks a list of cases in Node, and prints a table.
import { parseArgs } from "node:util";
import { printTable } from "../support/table.mjs";
import { measureCases } from "./measure.mjs";

const { values } = parseArgs({ options: { only: { type: "string", default: "" } }, strict: false });

/** `cases` are those of `measureCases`. `--only REGEX` filters them by name. */
export async function compareWithBaselines(title, cases) {
  printTable(title, await measureCases(cases, values.only));
}
