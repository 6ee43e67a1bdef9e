// Tests the weights that are computed from other weights while a model loads.
import assert from "node:assert/strict";
import { test } from "node:test";
import { OnnxModel, Tensor } from "tensorspan/onnx";
import { OnnxWriter } from "../support/onnx-writer.mjs";
import { getReservedBytes } from "../support/wasm-memory.mjs";
import { runOnce } from "./models.mjs";

const ROW_LENGTH = 1024;

/** Returns a model that gathers rows of `computeTable(writer, weight)`. Each element of `weight` is its flat index. */
function encodeLookupModel(rowCount, computeTable) {
  const writer = new OnnxWriter();
  const values = new Float32Array(rowCount * ROW_LENGTH).map((_, index) => index);
  const table = computeTable(writer, writer.addWeight([rowCount, ROW_LENGTH], values));
  writer.addNode("Gather", [table, writer.addInput("indices", "int64", [1])]);
  writer.addOutput("row", "float32", [1, ROW_LENGTH]);
  return writer.encode();
}

async function gatherRow(file, rowIndex) {
  const outputs = await runOnce(await OnnxModel.open(file), {
    indices: Tensor.from(BigInt64Array.of(BigInt(rowIndex))),
  });
  return outputs.row.data;
}

const createRow = (rowIndex, factor) =>
  Float32Array.from({ length: ROW_LENGTH }, (_, column) => factor * (rowIndex * ROW_LENGTH + column));

test("a computed weight may read one stored weight twice", async () => {
  const file = encodeLookupModel(64, (writer, weight) =>
    writer.addNode("Concat", [weight, writer.addNode("Neg", [weight])], { axis: 0 }),
  );
  assert.deepEqual(await gatherRow(file, 63), createRow(63, 1));
  assert.deepEqual(await gatherRow(file, 65), createRow(1, -1));
});

test("computing a weight takes the memory of its operand and its result", async () => {
  const rowCount = 4096;
  const weightBytes = 4 * rowCount * ROW_LENGTH;
  const negate = (writer, weight) => writer.addNode("Neg", [weight]);
  await gatherRow(encodeLookupModel(1, negate), 0);
  const initialBytes = getReservedBytes();
  assert.deepEqual(await gatherRow(encodeLookupModel(rowCount, negate), 4095), createRow(4095, -1));
  const addedBytes = getReservedBytes() - initialBytes;
  assert.ok(addedBytes < 2.5 * weightBytes, `a weight of ${weightBytes} bytes took ${addedBytes} bytes`);
});
