// Generates the inputs of an ONNX benchmark, and compares the outputs of two engines.

export const ARRAY_TYPES = { float32: Float32Array, int64: BigInt64Array, int32: Int32Array, bool: Uint8Array };

export const mapValues = (object, transform) =>
  Object.fromEntries(Object.entries(object).map(([key, value]) => [key, transform(value)]));

/** Generates deterministic values, evenly distributed over `[min, max)` by a golden-ratio sequence. */
function generateInput({ dtype, shape, range: [min, max] }) {
  const length = shape.reduce((a, b) => a * b, 1);
  const getValue = (_, index) => min + (max - min) * ((index * 0.6180339887498949) % 1);
  const getElement = dtype === "int64" ? (_, index) => BigInt(Math.floor(getValue(_, index))) : getValue;
  return { dtype, shape, data: ARRAY_TYPES[dtype].from({ length }, getElement) };
}

/** Fetches each of `inputs` that has a `url`, and generates the others. */
export async function loadInputs({ inputs }) {
  const fetchInput = async ({ dtype, shape, url }) => ({
    dtype,
    shape,
    data: new ARRAY_TYPES[dtype](await (await fetch(url)).arrayBuffer()),
  });
  const entries = Object.entries(inputs).map(async ([name, input]) => [
    name,
    input.url ? await fetchInput(input) : generateInput(input),
  ]);
  return Object.fromEntries(await Promise.all(entries));
}

/** Returns the maximum difference in any output, relative to that output's largest expected magnitude. NaN propagates. */
export function getMaxRelativeDifference(actual, expected) {
  const differences = Object.entries(expected).map(([name, values]) => {
    if (actual[name]?.length !== values.length) return Number.POSITIVE_INFINITY;
    const error = values.reduce((max, value, index) => Math.max(max, Math.abs(Number(value - actual[name][index]))), 0);
    return error / values.reduce((max, value) => Math.max(max, Math.abs(Number(value))), Number.MIN_VALUE);
  });
  return Math.max(...differences);
}
