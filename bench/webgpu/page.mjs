// The part of the WebGPU benchmark that runs in Chromium.
import { withPatchedMethod } from "../../tests/gpu/calls.mjs";
import { median } from "../support/timing.mjs";
import { countCallsByEngine, withEngines } from "./compare.mjs";

export { measureLatency } from "./compare.mjs";
export { describeAdapter } from "./engines.mjs";

const ROUND_COUNT = 7;
const RUNS_PER_ROUND = 20;

/**
 * Returns each engine's median main thread CPU time per run. Rounds alternate between the engines. hosts.mjs provides
 * `getThreadTimeMs`.
 */
async function measureMainThreadTimes(runs) {
  const times = Object.entries(runs).map(([engine, run]) => ({ engine, run, rounds: [] }));
  for (let round = 0; round < ROUND_COUNT; round++) {
    for (const { run, rounds } of times) {
      const startMs = await globalThis.getThreadTimeMs();
      for (let count = 0; count < RUNS_PER_ROUND; count++) await run();
      rounds.push(((await globalThis.getThreadTimeMs()) - startMs) / RUNS_PER_ROUND);
    }
  }
  return Object.fromEntries(times.map(({ engine, rounds }) => [engine, median(rounds)]));
}

/**
 * Measures the host cost of a warm run. After one real run, whose outputs are compared, every dispatch gets 0
 * workgroups. The page then does the same work, and a software adapter does almost none.
 */
export function measureHostWork(job) {
  const { prototype } = GPUComputePassEncoder;
  return withEngines(job, (runs) =>
    withPatchedMethod(
      prototype,
      "dispatchWorkgroups",
      (original) => original(0),
      async () => ({ mainThread: await measureMainThreadTimes(runs), counts: await countCallsByEngine(runs) }),
    ),
  );
}
