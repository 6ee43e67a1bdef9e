// Each host selects an integer kernel for its processor, and every one must return the exact products.
import assert from "node:assert/strict";
import { test } from "node:test";
import { withPage } from "../support/browser.mjs";
import { createRandomBytes } from "../support/scratch.mjs";
import { encodeModel } from "./graphs.mjs";

const ROW_COUNT = 11;
const K = 150;
const COLUMN_COUNT = 21;

/** Returns uint8 operands. Rows 4 to 7 span the whole range, and the others stay near `zeroPoint` but for outliers. */
function createCase(zeroPoint, weightRange, seed) {
  const lhs = Array.from(createRandomBytes(ROW_COUNT * K, seed), (byte, index) =>
    Math.floor(index / K / 4) === 1 || index % 37 === 0
      ? byte
      : Math.min(255, Math.max(0, zeroPoint + (byte >> 1) - 64)),
  );
  const rhs = Array.from(
    createRandomBytes(K * COLUMN_COUNT, seed + 1),
    (byte) => 128 - weightRange / 2 + (byte % weightRange),
  );
  return { lhs, rhs, zeroPoint, rhsZeroPoint: 128 + (seed % 3) };
}

function multiplyNaively({ lhs, rhs, zeroPoint, rhsZeroPoint }) {
  return Array.from({ length: ROW_COUNT * COLUMN_COUNT }, (_, index) => {
    const row = lhs.slice(Math.floor(index / COLUMN_COUNT) * K).slice(0, K);
    const getWeight = (k) => rhs[k * COLUMN_COUNT + (index % COLUMN_COUNT)] - rhsZeroPoint;
    return row.reduce((sum, value, k) => sum + (value - zeroPoint) * getWeight(k), 0);
  });
}

async function multiply([bytes, cases, k]) {
  const { OnnxModel, Tensor } = await import("tensorspan");
  const graph = await (await OnnxModel.open(Uint8Array.from(bytes))).compile({ device: "cpu", threads: 1 });
  const results = [];
  for (const { lhs, rhs, zeroPoint, rhsZeroPoint } of cases) {
    const outputs = await graph.run({
      lhs: Tensor.from(Uint8Array.from(lhs), [lhs.length / k, k]),
      rhs: Tensor.from(Uint8Array.from(rhs), [k, rhs.length / k]),
      zeroPoint: Tensor.from(Uint8Array.of(zeroPoint), []),
      rhsZeroPoint: Tensor.from(Uint8Array.of(rhsZeroPoint), []),
    });
    results.push([...Object.values(outputs)[0].data]);
  }
  graph.dispose();
  return results;
}

const inputs = {
  lhs: ["uint8", ROW_COUNT, K],
  rhs: ["uint8", K, COLUMN_COUNT],
  zeroPoint: ["uint8"],
  rhsZeroPoint: ["uint8"],
};
const model = encodeModel(inputs, (writer, ...operands) => [writer.addNode("MatMulInteger", operands)]);
const cases = [0, 100, 255].flatMap((zeroPoint, index) =>
  [16, 256].map((weightRange) => createCase(zeroPoint, weightRange, index + weightRange)),
);
const expected = cases.map(multiplyNaively);
const args = [[...model], cases, K];

test("an integer matmul is exact in Node", async () => assert.deepEqual(await multiply(args), expected));

test("an integer matmul is exact in Chromium", () =>
  withPage({}, async (page) => assert.deepEqual(await page.evaluate(multiply, args), expected)));
