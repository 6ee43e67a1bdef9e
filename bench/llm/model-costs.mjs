// Computes from a GGUF header the minimum work and memory that any engine needs for a model.
import fs from "node:fs";
import { peekGguf } from "tensorspan/checkpoint";

const FLOAT16_BYTES = 2;
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

/**
 * Returns the `fileBytes` of `file`, the `weightBytes` that decoding reads for each token, the `kvBytes` that each token
 * adds to a float16 cache, and the `prefillOperations` of the layers' weight matmuls for each token.
 */
export async function readModelCosts(file) {
  const { tensors } = await peekGguf(file);
  const entries = [...tensors.names()].map((name) => tensors.entry(name));
  const selectEntries = (pattern) => entries.filter(({ name }) => pattern.test(name));
  // Decoding reads one row of the embedding table, unless the table is also the output projection.
  const unreadEntries = tensors.has("output.weight") ? selectEntries(/^token_embd\./) : [];
  const kvWidth = sum(selectEntries(/\.attn_[kv]\.weight$/).map(({ shape }) => shape[1]));
  const matrices = selectEntries(/^blk\./).filter(({ shape }) => shape.length === 2);
  return {
    fileBytes: fs.statSync(file).size,
    weightBytes: tensors.totalBytes - sum(unreadEntries.map(({ bytes }) => bytes)),
    kvBytes: FLOAT16_BYTES * kvWidth,
    prefillOperations: 2 * sum(matrices.map(({ shape }) => shape[0] * shape[1])),
  };
}
