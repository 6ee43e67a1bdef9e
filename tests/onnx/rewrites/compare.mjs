// Compares optimized graphs with `optimize: false` on the CPU. It runs both in Node and in a page.
import { addElementwiseChain, PATTERNS } from "./patterns.mjs";
import { RandomGraph } from "./random-graph.mjs";

/** The largest accepted error, relative to the largest finite magnitude in the expected tensor, or to 1. */
const TOLERANCE = 1e-3;

async function runModel(model, inputs, options) {
  const graph = await model.compile(options);
  try {
    return { outputs: await graph.run(inputs), steps: graph.explain().steps };
  } finally {
    graph.dispose();
  }
}

/** Describes the first difference between two tensors, if any. NaN and infinities must match exactly. */
async function findMismatch(actual, expected) {
  if (`${actual.shape}` !== `${expected.shape}`) return `expected shape [${expected.shape}], got [${actual.shape}]`;
  const actualValues = await actual.toArray();
  const expectedValues = await expected.toArray();
  const scale = expectedValues.filter(Number.isFinite).reduce((max, value) => Math.max(max, Math.abs(value)), 1);
  const isClose = (lhs, rhs) => Object.is(lhs, rhs) || Math.abs(lhs - rhs) <= TOLERANCE * scale;
  const index = expectedValues.findIndex((value, index) => !isClose(value, actualValues[index]));
  return index < 0 ? undefined : `expected ${expectedValues[index]} at index ${index}, got ${actualValues[index]}`;
}

/**
 * Generates one graph of `patternName` for each seed below `seedCount`, and runs it optimized on `device`. Returns a
 * description of each mismatch, and the number of graphs to which the rewrite was applied.
 */
export async function compareRandomGraphs(api, patternName, device, seedCount) {
  const { add, isRewritten } = PATTERNS[patternName];
  const mismatches = [];
  let rewrittenCount = 0;
  for (let seed = 0; seed < seedCount; seed++) {
    const graph = new RandomGraph(api, await api.OnnxModel.create(), seed);
    graph.addOutputs(addElementwiseChain(graph, add(graph)));
    const expected = await runModel(graph.model, graph.inputs, { device: "cpu", optimize: false });
    const actual = await runModel(graph.model, graph.inputs, { device });
    if (isRewritten?.(actual.steps)) rewrittenCount++;
    for (const [name, tensor] of Object.entries(expected.outputs)) {
      const mismatch = await findMismatch(actual.outputs[name], tensor);
      if (mismatch) mismatches.push(`seed ${seed}, output ${name}: ${mismatch}`);
    }
  }
  return { mismatches, rewrittenCount };
}
