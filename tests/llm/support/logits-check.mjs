// The comparison of a model's logits with llama.cpp's, on either device.
import assert from "node:assert/strict";
import { sha256 } from "../../checkpoint/support.mjs";
import { computeMeanKlDivergence, selectRows } from "./distributions.mjs";
import { encodeGguf } from "./gguf-writer.mjs";
import { CHECKED_POSITIONS, LOGITS_CASES, readReference } from "./logits-cases.mjs";
import { VOCABULARY_SIZE } from "./vocabulary.mjs";

/** Returns the GGUF of the case `name`, which must be the file that the reference logits were computed from. */
export function encodeLogitsCase(name) {
  const bytes = encodeGguf(LOGITS_CASES[name]());
  assert.equal(sha256(bytes), readReference(name).sha256, `${name} has changed. Run scripts/fixtures/llm-logits.mjs`);
  return bytes;
}

/** `values` are the flat logits of a prefix of `TOKEN_IDS`. */
export function assertMatchesReference(name, values, label) {
  const { logits, maxKlDivergence } = readReference(name);
  const positions = CHECKED_POSITIONS.filter((position) => position < values.length / VOCABULARY_SIZE);
  const actual = selectRows(Float32Array.from(values), VOCABULARY_SIZE, positions);
  const divergence = computeMeanKlDivergence(logits.slice(0, positions.length), actual);
  assert.ok(
    divergence <= maxKlDivergence,
    `${label}: the KL divergence is ${divergence}, expected at most ${maxKlDivergence}`,
  );
}
