// Compares `tensorStats` and `compareTensors` with plain JavaScript loops over float32.
import { compareTensors, Tensor, tensorStats } from "tensorspan";
import { formatMs, formatSpeedup, printTable } from "./support/table.mjs";
import { measureInterleaved } from "./support/timing.mjs";

function computeStatsInJs(values) {
  let min = Infinity;
  let max = -Infinity;
  let sum = 0;
  let zeroCount = 0;
  let finiteCount = 0;
  let sumOfSquares = 0;
  for (let i = 0; i < values.length; i++) {
    const value = values[i];
    if (!Number.isFinite(value)) continue;
    if (value < min) min = value;
    if (value > max) max = value;
    if (value === 0) zeroCount++;
    sum += value;
    finiteCount++;
  }
  const mean = sum / finiteCount;
  for (let i = 0; i < values.length; i++) if (Number.isFinite(values[i])) sumOfSquares += (values[i] - mean) ** 2;
  return { min, max, mean, zeroCount, std: Math.sqrt(sumOfSquares / finiteCount) };
}

function compareInJs(lhs, rhs) {
  let mismatchCount = 0;
  let max = 0;
  let absoluteErrorSum = 0;
  let squaredErrorSum = 0;
  let lhsSquaredNorm = 0;
  let rhsSquaredNorm = 0;
  let dotProduct = 0;
  for (let i = 0; i < lhs.length; i++) {
    const a = lhs[i];
    const b = rhs[i];
    const error = Math.abs(a - b);
    if (!Number.isFinite(error)) continue;
    if (a !== b) mismatchCount++;
    if (error > max) max = error;
    absoluteErrorSum += error;
    squaredErrorSum += error * error;
    lhsSquaredNorm += a * a;
    rhsSquaredNorm += b * b;
    dotProduct += a * b;
  }
  return {
    mismatchCount,
    max,
    absoluteErrorSum,
    squaredErrorSum,
    cosine: dotProduct / Math.sqrt(lhsSquaredNorm * rhsSquaredNorm),
  };
}

const rows = [];
for (const length of [50_000, 4_000_000]) {
  const [a, b] = [Math.sin, Math.cos].map((wave) => Tensor.from(Float32Array.from({ length }, (_, i) => wave(i))));
  const cases = {
    tensorStats: { tensorspan: () => tensorStats(a), loop: () => computeStatsInJs(a.data) },
    compareTensors: { tensorspan: () => compareTensors(a, b), loop: () => compareInJs(a.data, b.data) },
  };
  for (const [name, implementations] of Object.entries(cases)) {
    const { tensorspan, loop } = await measureInterleaved(implementations);
    rows.push({
      Case: `${name}, ${length}`,
      tensorspan: formatMs(tensorspan),
      "JS loop": formatMs(loop),
      Speedup: formatSpeedup(tensorspan, loop),
    });
  }
}
printTable("Statistics of float32 in Node", rows);
