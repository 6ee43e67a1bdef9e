// Deterministically corrupted copies of a file.
import assert from "node:assert/strict";
import { createRandomBytes } from "./scratch.mjs";

/** Yields `count` copies of `file`, each with a few bytes changed. Half of the changes fall in its first 128 bytes. */
export function* generateMutations(file, count) {
  const random = new Uint32Array(createRandomBytes(16 * count, file.length % 256).buffer);
  for (let round = 0; round < count; round++) {
    const copy = Uint8Array.from(file);
    for (const value of random.subarray(4 * round, 4 * round + 1 + (round % 4))) {
      copy[(value >>> 8) % (round % 2 ? file.length : Math.min(file.length, 128))] = value;
    }
    yield copy;
  }
}

/** Resolves as `promise` does, or to `undefined` if it rejects with a status that is valid for corrupt input. */
export function allowTypedError(promise, label) {
  return promise.catch((error) => {
    assert.match(String(error.status), /^(InvalidArgument|Unsupported|ResourceExhausted)$/, `${label}: ${error}`);
  });
}
