// The audio fixtures, and helpers that compare results with their reference values.
import assert from "node:assert/strict";
import fs from "node:fs";
import { loadAudio, peekAudio } from "tensorspan/audio";

export const readFixture = (name) => fs.readFileSync(new URL(`fixtures/${name}`, import.meta.url));
export const expected = JSON.parse(readFixture("expected.json"));

export function assertClose(actual, expectedValues, tolerance, label) {
  assert.equal(actual.length, expectedValues.length, label);
  const mismatchIndex = expectedValues.findIndex((value, index) => !(Math.abs(actual[index] - value) <= tolerance));
  assert.equal(
    mismatchIndex,
    -1,
    `${label} at index ${mismatchIndex}: expected ${expectedValues[mismatchIndex]}, got ${actual[mismatchIndex]}`,
  );
}

/** Loads `source`, asserts that a peek reports the same layout, and returns the samples. */
export async function loadSamples(source, options) {
  const { samples, info } = await loadAudio(source, options);
  assert.deepEqual(await peekAudio(source, options), info);
  assert.deepEqual(samples.shape, [info.frames, info.channels]);
  return samples.data;
}

/** Concatenates byte arrays and Latin-1 strings. */
export const concatBytes = (...parts) =>
  Buffer.concat(parts.map((part) => (typeof part === "string" ? Buffer.from(part, "latin1") : part)));

/** Returns the same `count` evenly spaced values as `subsample` in make_fixtures.py. */
export const subsample = (values, count) =>
  Array.from(
    { length: count },
    (_, index) =>
      values[index === count - 1 ? values.length - 1 : Math.floor(index * ((values.length - 1) / (count - 1)))],
  );
