// Measures the time from the import of an engine to its first result, and formats it as table rows.
import { formatMb, formatMs, formatSpeedup } from "../support/table.mjs";
import { median } from "../support/timing.mjs";
import { mapValues } from "./tensors.mjs";

/** Returns the median of each number in `samples`, which are objects with the same keys. */
const getMedians = (samples) =>
  Object.fromEntries(Object.keys(samples[0]).map((key) => [key, median(samples.map((sample) => sample[key]))]));

/**
 * Returns the medians of `roundCount` interleaved loads of `job`: the results of `timeFirstResult` for the engines
 * `subject` and `baseline`, and that of `timeDownload`. `callInNewPage(name, ...args)` calls a function of page.mjs.
 */
export async function measureColdStart(callInNewPage, [subject, baseline], job, roundCount) {
  const samples = { subject: [], baseline: [], download: [] };
  for (let round = 0; round < roundCount; round++) {
    samples.subject.push(await callInNewPage("timeFirstResult", subject, job));
    samples.baseline.push(await callInNewPage("timeFirstResult", baseline, job));
    samples.download.push(await callInNewPage("timeDownload", job));
  }
  return mapValues(samples, getMedians);
}

/** No engine has a result before it has downloaded the model and run it, which bounds the speedup. */
export function createSpeedupRow({ subject, baseline, download }, [subjectName, baselineName], warmRunMs) {
  return {
    [subjectName]: formatMs(subject.totalMs),
    [baselineName]: formatMs(baseline.totalMs),
    Speedup: formatSpeedup(subject.totalMs, baseline.totalMs),
    "Download alone": formatMs(download.totalMs),
    "Bound: download and one warm run": formatSpeedup(download.totalMs + warmRunMs, baseline.totalMs),
  };
}

/** The first four durations are consecutive. The wasm module loads during `open`. */
export function createTimelineRow({ subject }, warmRunMs) {
  return {
    "`import`": formatMs(subject.importMs),
    "`open`": formatMs(subject.openMs),
    "`compile`": formatMs(subject.compileMs),
    "First run": formatMs(subject.runMs),
    "Warm run": formatMs(warmRunMs),
    "Wasm received at": formatMs(subject.wasmEndMs),
    "Model received at": formatMs(subject.modelEndMs),
  };
}

export function createMemoryRow({ subject, baseline }) {
  return {
    "Peak wasm memory": formatMb(subject.peakBytes),
    "In use": formatMb(subject.liveBytes),
    "Baseline peak memory": formatMb(baseline.peakBytes),
  };
}
