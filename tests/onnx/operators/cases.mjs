import fs from "node:fs";

/** Every case that generate_cases.py wrote. */
export const cases = fs
  .readFileSync(new URL("cases.jsonl", import.meta.url), "utf8")
  .trimEnd()
  .split("\n")
  .map((line) => JSON.parse(line));

/** A `[name, cases]` pair for each module in cases/. */
export const caseGroups = [...new Set(cases.map(({ group }) => group))].map((name) => [
  name,
  cases.filter(({ group }) => group === name),
]);
