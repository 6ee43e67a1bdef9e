// Checks that each graph rewrite preserves the result. `SEED_COUNT=1000 node --test FILE` searches further.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import * as api from "tensorspan";
import { openPage } from "../support/browser.mjs";
import { runNanAttention } from "./rewrites/attention-nan.mjs";
import { compareRandomGraphs } from "./rewrites/compare.mjs";
import { PATTERNS } from "./rewrites/patterns.mjs";

const CPU_SEED_COUNT = Number(process.env.SEED_COUNT ?? 100);
/** A software adapter compiles shaders slowly. */
const WEBGPU_SEED_COUNT = Math.ceil(CPU_SEED_COUNT / 12);

const { page, close } = await openPage();
after(close);

for (const [name, { isRewritten }] of Object.entries(PATTERNS)) {
  test(`random ${name} graphs match the unoptimized graph on the CPU`, async () => {
    const { mismatches, rewrittenCount } = await compareRandomGraphs(api, name, "cpu", CPU_SEED_COUNT);
    assert.deepEqual(mismatches, []);
    if (!isRewritten) return;
    const rewrittenFraction = rewrittenCount / CPU_SEED_COUNT;
    assert.ok(rewrittenFraction > 0.15, `expected many graphs to be rewritten, got ${rewrittenCount}`);
    assert.ok(rewrittenFraction < 1, "expected some near misses not to be rewritten");
  });

  test(`random ${name} graphs match the unoptimized graph on WebGPU`, async () => {
    const { mismatches } = await page.evaluate(
      async ([name, seedCount]) => {
        const { compareRandomGraphs } = await import("/tests/onnx/rewrites/compare.mjs");
        return compareRandomGraphs(await import("tensorspan"), name, "webgpu", seedCount);
      },
      [name, WEBGPU_SEED_COUNT],
    );
    assert.deepEqual(mismatches, []);
  });
}

for (const device of ["cpu", "webgpu"]) {
  // WebGPU has one attention kernel for few queries and another for many.
  for (const queryCount of [4, 40]) {
    test(`attention over ${queryCount} queries applies Where(IsNaN) to every NaN row on ${device}`, async () => {
      const runInPage = async (options) => {
        const { runNanAttention } = await import("/tests/onnx/rewrites/attention-nan.mjs");
        return runNanAttention(await import("tensorspan"), options);
      };
      const options = { device, queryCount };
      const results = await (device === "cpu" ? runNanAttention(api, options) : page.evaluate(runInPage, options));
      assert.deepEqual(results, {
        isFused: true,
        nanCounts: [0, 16, 16, 16],
        outputs: [
          [1, NaN],
          [0, NaN],
          [0, NaN],
          [0, NaN],
        ],
      });
    });
  }
}
