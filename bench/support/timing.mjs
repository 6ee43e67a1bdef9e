// Timing helpers. This file has no imports, so that a page can load it directly.

export function median(numbers) {
  const sorted = numbers.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

/** Returns the duration of one awaited call of `action`, in milliseconds. */
export async function timeOnce(action) {
  const start = performance.now();
  await action();
  return performance.now() - start;
}

/**
 * Returns the median milliseconds of each of `actions`, by name. The calls are interleaved, so a change in system load
 * affects all of them equally. Timing continues until `minRounds` rounds have run and `minMs` have passed.
 */
export async function measureInterleaved(actions, { warmups = 2, minRounds = 5, minMs = 500 } = {}) {
  const runners = Object.entries(actions).map(([name, action]) => ({ name, action, times: [] }));
  for (let round = 0; round < warmups; round++) for (const { action } of runners) await action();
  const deadline = performance.now() + minMs;
  for (let round = 0; round < minRounds || performance.now() < deadline; round++) {
    for (const { action, times } of runners) times.push(await timeOnce(action));
  }
  return Object.fromEntries(runners.map(({ name, times }) => [name, median(times)]));
}

/** Returns the median milliseconds of `action`, with the options of `measureInterleaved`. */
export async function measure(action, options) {
  return (await measureInterleaved({ action }, options)).action;
}

/** Returns the operations per millisecond of a module from peak-throughput.mjs, or 0 if this engine cannot compile it. */
export async function measurePeakThroughput({ bytes, operationsPerStep }) {
  const binary = new Uint8Array(bytes);
  if (!WebAssembly.validate(binary)) return 0;
  const steps = 5e6;
  const { spin } = (await WebAssembly.instantiate(binary)).instance.exports;
  return (steps * operationsPerStep) / (await measure(() => spin(steps, 0.5), { warmups: 10, minMs: 200 }));
}
