// Graphs for which a naive implementation would use far more memory than necessary. `bench/scaling.mjs` times them.
import assert from "node:assert/strict";
import { test } from "node:test";
import { memoryStats, OnnxModel, Tensor } from "tensorspan";
import { encodeConstantChain } from "./graphs.mjs";
import { runOnce } from "./models.mjs";

const createMatMulModel = async (dtype, lhsShape, rhsShape) =>
  (await OnnxModel.create())
    .addInput("a", { dtype, shape: lhsShape })
    .addInput("b", { dtype, shape: rhsShape })
    .addNode({ opType: "MatMul", inputs: ["a", "b"], outputs: ["y"] })
    .addOutput("y");

const TYPES = {
  float64: [Float64Array, (index) => 2 ** 20 + index / 4, Number],
  int32: [Int32Array, (index) => 2 ** 30 - 7 * index, (sum) => Number(BigInt.asIntN(32, sum))],
  uint32: [Uint32Array, (index) => 2 ** 32 - 1 - index, (sum) => Number(BigInt.asUintN(32, sum))],
  int64: [BigInt64Array, (index) => BigInt(index) - 2n ** 40n, (sum) => BigInt.asIntN(64, sum)],
  uint64: [BigUint64Array, (index) => 2n ** 64n - 1n - BigInt(index), (sum) => BigInt.asUintN(64, sum)],
};

for (const [dtype, [Values, getValue, wrap]] of Object.entries(TYPES)) {
  test(`a ${dtype} matmul broadcasts its batch axes, and is exact`, async () => {
    const rows = 2;
    const columns = 5;
    const toExact = dtype === "float64" ? Number : BigInt;
    const model = await createMatMulModel(dtype, ["p", 1, rows, "k"], ["q", "k", columns]);
    for (const k of [4, 0]) {
      const [a, b] = [2 * rows * k, 3 * k * columns].map((length) =>
        Values.from({ length }, (_, index) => getValue(index)),
      );
      const expected = Values.from({ length: 2 * 3 * rows * columns }, (_, index) => {
        const p = Math.floor(index / 30);
        const q = Math.floor(index / 10) % 3;
        const row = Math.floor(index / 5) % 2;
        const column = index % 5;
        let sum = toExact(0);
        for (let inner = 0; inner < k; inner++)
          sum += toExact(a[(p * rows + row) * k + inner]) * toExact(b[(q * k + inner) * columns + column]);
        return wrap(sum);
      });
      const { y } = await runOnce(model, {
        a: Tensor.from(a, [2, 1, rows, k]),
        b: Tensor.from(b, [3, k, columns]),
      });
      assert.deepEqual([y.shape, y.data], [[2, 3, rows, columns], expected]);
    }
  });
}

test("a float64 matmul does not materialize its elementwise products", async () => {
  const side = 200;
  const before = memoryStats().wasmBytes;
  const graph = await (await createMatMulModel("float64", [side, side], [side, side])).compile({ device: "cpu" });
  const ones = Tensor.from(new Float64Array(side * side).fill(1), [side, side]);
  assert.deepEqual(
    (await graph.run({ a: ones, b: ones })).y.data,
    ones.data.map(() => side),
  );
  assert.ok(memoryStats().wasmBytes - before < 4 * ones.byteLength);
  graph.dispose();
});

test("a chain of constants that is read at every link uses memory linear in its length", async () => {
  const measureBytesPerLink = async (links) => {
    const model = await OnnxModel.open(encodeConstantChain(links));
    const before = memoryStats().wasmBytes;
    const graph = await model.compile({ device: "cpu" });
    const outputs = await graph.run({ x: Tensor.zeros([300]) });
    assert.deepEqual(outputs[0].data, new Float32Array(300).fill((links * (links + 1)) / 2));
    const liveBytes = memoryStats().wasmBytes - before;
    graph.dispose();
    return liveBytes / links;
  };
  assert.ok((await measureBytesPerLink(4000)) < 2 * (await measureBytesPerLink(400)));
});
