// Assembles model directories from the files that scripts/fixtures/onnx_language_models.py wrote.
import assert from "node:assert/strict";
import fs from "node:fs";

const readFixture = (name) => fs.readFileSync(new URL(`../fixtures/onnx/${name}`, import.meta.url));

export const EXPECTED = JSON.parse(readFixture("expected.json"));

/** The key in `EXPECTED.logits` of each decoder. */
export const DECODERS = {
  "gpt2-kept-logits": "gpt2",
  "gpt2-last-position": "gpt2",
  "gpt2-merged": "gpt2",
  "qwen35-moe": "qwen35-moe",
  "lfm2-moe-q4": "lfm2-moe-q4",
};

/** Returns the contents of a directory by path. Each of `jsonFiles` is serialized. */
export function createModelFiles(name, jsonFiles = {}, modelPath = "onnx/model.onnx") {
  const serialized = Object.entries(jsonFiles).map(([path, value]) => [path, Buffer.from(JSON.stringify(value))]);
  return {
    [modelPath]: readFixture(`${name}.onnx`),
    "tokenizer.json": readFixture(name.startsWith("bert") ? "bert-tokenizer.json" : "letter-tokenizer.json"),
    ...Object.fromEntries(serialized),
  };
}

/** Returns `files` with `prefix` before each path, as the test server takes them. */
export const addPathPrefix = (prefix, files) =>
  Object.fromEntries(Object.entries(files).map(([path, bytes]) => [prefix + path, bytes]));

/** `actual` is flat, and `expectedRows` may be nested. */
export function assertRowsClose(actual, expectedRows, tolerance, label = "the result") {
  const expected = expectedRows.flat();
  assert.equal(actual.length, expected.length, label);
  const index = expected.findIndex((value, index) => !(Math.abs(actual[index] - value) <= tolerance));
  assert.equal(index, -1, `${label}: expected ${expected[index]} at index ${index}, got ${actual[index]}`);
}
