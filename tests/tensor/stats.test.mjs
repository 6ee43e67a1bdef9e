import assert from "node:assert/strict";
import { test } from "node:test";
import { compareLogits, compareTensors, memoryStats, openGguf, Tensor, tensorHistogram, tensorStats } from "tensorspan";
import { getFixturePath } from "../checkpoint/support.mjs";

const assertClose = (actual, expected) =>
  assert.ok(Math.abs(actual - expected) <= 1e-9 * Math.abs(expected), `expected ${expected}, got ${actual}`);
const sum = (values) => values.reduce((total, value) => total + value, 0);

function assertStatsMatch(stats, array) {
  const values = Array.from(array, Number);
  const mean = sum(values) / values.length;
  assert.deepEqual([stats.count, stats.min, stats.max], [values.length, Math.min(...values), Math.max(...values)]);
  assertClose(stats.mean, mean);
  assertClose(stats.std, Math.sqrt(sum(values.map((value) => (value - mean) ** 2)) / values.length));
}

test("counts NaN, infinities and zeros, and describes the finite values", async () => {
  const stats = await tensorStats(Tensor.from([NaN, Infinity, -Infinity, -0, 0, 3, 3, 9]));
  const { std, ...exact } = stats;
  assert.deepEqual(
    { ...exact, min: stats.min + 0 },
    { count: 8, nans: 1, infinities: 2, zeros: 2, min: 0, max: 9, mean: 3 },
  );
  assertClose(std, Math.sqrt(54 / 5));
  assert.ok(Number.isNaN((await tensorStats(Tensor.zeros([0, 3]))).mean));
});

test("reads every kind of dtype, a strided view, and chunks", async () => {
  const values = Tensor.from(Float32Array.from({ length: 9001 }, (_, index) => 3 + 4 * Math.sin(index)));
  for (const dtype of ["float64", "float32", "bfloat16", "float8_e4m3fn", "int64", "int32", "int4", "bool"]) {
    const tensor = await values.cast(dtype);
    assertStatsMatch(await tensorStats(tensor), await tensor.toArray());
  }
  const view = values.slice([1, null]).reshape([90, 100]).slice(null, [null, null, 3]).reverseDims();
  assertStatsMatch(await tensorStats(view), await view.toArray());
  assertStatsMatch(await tensorStats([values.slice([0, 17]), values.slice([17, null])]), values.data);
  const pairs = Float32Array.of(1, 2, 3, 8);
  assertStatsMatch(await tensorStats(Tensor.from(new Uint8Array(pairs.buffer), [2], { dtype: "complex64" })), pairs);
});

test("dequantizes blocks in either axis order", async () => {
  for (const tensor of (await (await openGguf(getFixturePath("blocks.gguf"))).tensors.loadAll()).values()) {
    const values = await (await tensor.dequantize()).contiguous();
    assertStatsMatch(await tensorStats(tensor), values.data);
    for (const pair of [
      [tensor, values],
      [values, tensor],
      [tensor.reverseDims(), values.reverseDims()],
    ]) {
      const { count, unequal } = await compareTensors(...pair);
      assert.deepEqual([count, unequal], [tensor.numel, 0], tensor.dtype);
    }
  }
});

test("distinguishes int64 values that round to the same float64", async () => {
  const { unequal } = await compareTensors(Tensor.from([2n ** 60n, 5n, 1n]), Tensor.from([2n ** 60n + 1n, 5n, 2n]));
  assert.equal(unequal, 2);
});

test("histogram bins match NumPy's", async () => {
  const tensor = Tensor.from([0, 1, 1, 2, 3, 4, NaN]);
  assert.deepEqual(await tensorHistogram(tensor, { bins: 4 }), { min: 0, max: 4, counts: [1, 2, 1, 2] });
  assert.deepEqual((await tensorHistogram([tensor, tensor], { bins: 2, range: [1, 3] })).counts, [4, 4]);
});

test("computes the error relative to a reference", async () => {
  const actual = await compareTensors(
    Tensor.from([3, 4, NaN, 1]),
    await Tensor.from([3, 0, NaN, Infinity]).cast("float16"),
  );
  const expected = { count: 4, unequal: 2, nonFinite: 1, maxError: 4, meanError: 2, rmsError: Math.sqrt(8) };
  assert.deepEqual(actual, { ...expected, relativeError: 0.8, cosine: 0.6 });
});

test("rejects invalid arguments and leaks no memory", async () => {
  const tensor = Tensor.zeros([2, 3]);
  await tensorStats(tensor);
  const before = memoryStats();
  for (const [call, message] of [
    [() => compareTensors(tensor, tensor.reverseDims()), /shapes/],
    [() => compareTensors([tensor], [tensor, tensor]), /numbers of chunks/],
    [() => tensorStats([1, 2]), /expected a Tensor/],
    [() => tensorHistogram([tensor]), /range/],
    [() => tensorHistogram(tensor, { bins: 0 }), /bins/],
  ]) {
    await assert.rejects(call, { status: "InvalidArgument", message });
  }
  assert.deepEqual(memoryStats(), before);
});

test("logits are compared by row, in chunks of any dtype and layout", async () => {
  const createLogits = (rows) => Tensor.from(rows.map((row) => row.map(Math.log)));
  const reference = [
    createLogits([[0.5, 0.25, 0.25]]),
    await createLogits([
      [0.1, 0.8, 0.1],
      [1, 2, 1],
    ]).cast("float64"),
  ];
  const other = [
    createLogits([[0.25, 0.5, 0.25]]),
    createLogits([
      [0.1, 1],
      [0.8, 2],
      [0.1, 1],
    ]).reverseDims(),
  ];
  const comparison = await compareLogits(reference, other, [0, 1, 2]);
  const expected = {
    referencePerplexity: Math.cbrt(1 / (0.5 * 0.8 * 0.25)),
    perplexityRatio: Math.cbrt(2),
    klDivergence: Math.log(2) / 4 / 3,
    topTokenAgreement: 2 / 3,
  };
  for (const [key, value] of Object.entries(expected)) assert.ok(Math.abs(comparison[key].value - value) < 1e-5, key);
  for (const targetIds of [
    [0, 1],
    [0, 1, 2, 0],
  ]) {
    await assert.rejects(compareLogits(reference, other, targetIds), { code: "ShapeMismatch" });
  }
  await assert.rejects(compareLogits(reference, other, [0, 1, 3]), { code: "InvalidArgument", message: /below 3/ });
});
