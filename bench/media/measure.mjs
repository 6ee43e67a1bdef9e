// Times a list of cases, each against one baseline library. A page can load this file directly.
import { formatMs, formatSpeedup } from "../support/table.mjs";
import { measureInterleaved } from "../support/timing.mjs";

/** Returns a table row for each `[name, run, baselineName, runBaseline]` of `cases` whose name matches `pattern`. */
export async function measureCases(cases, pattern) {
  const rows = [];
  for (const [name, run, baselineName, runBaseline] of cases.filter(([name]) => new RegExp(pattern, "i").test(name))) {
    const times = await measureInterleaved(
      runBaseline ? { tensorspan: run, baseline: runBaseline } : { tensorspan: run },
    );
    const baselineColumns = runBaseline && {
      Baseline: baselineName,
      "Baseline time": formatMs(times.baseline),
      Speedup: formatSpeedup(times.tensorspan, times.baseline),
    };
    rows.push({ Case: name, tensorspan: formatMs(times.tensorspan), ...baselineColumns });
  }
  return rows;
}
