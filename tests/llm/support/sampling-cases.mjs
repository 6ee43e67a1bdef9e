// The expected effect of each sampling option on a model with constant logits, for the tests of both devices.
import assert from "node:assert/strict";

export const PROBABILITIES = { a: 0.5, b: 0.3, c: 0.15, d: 0.05 };
/** These are 1.307, 0.796, 0.103 and -0.996. */
export const LOGITS = Object.fromEntries(Object.entries(PROBABILITIES).map(([text, p]) => [text, 2 + Math.log(p)]));
const UNFILTERED = { temperature: 1, topK: 0, topP: 1, minP: 0 };
const getTokenId = (character) => character.charCodeAt(0);

/** Each case has the options, and weights that are proportional to the expected probabilities. */
export const DISTRIBUTION_CASES = [
  [{}, PROBABILITIES],
  [{ temperature: 0.5 }, { a: 100, b: 36, c: 9, d: 1 }],
  [{ topK: 2 }, { a: 5, b: 3 }],
  [{ topP: 0.9 }, { a: 10, b: 6, c: 3 }],
  [{ minP: 0.5 }, { a: 5, b: 3 }],
  [{ logitBias: { [getTokenId("a")]: -100, [getTokenId("d")]: Math.log(3) } }, { b: 2, c: 1, d: 1 }],
].map(([options, weights]) => [{ ...UNFILTERED, ...options }, weights]);

/** Each case has the options and the greedy output. */
export const GREEDY_CASES = [
  [{}, "aaaa"],
  [{ presencePenalty: 1 }, "abaa"],
  [{ frequencyPenalty: 1 }, "abacba"],
  [{ repetitionPenalty: 20 }, "abcaa"],
  // Only the repetition penalty counts the tokens of the prompt.
  [{ prompt: "a", repetitionPenalty: 2 }, "baaa"],
  [{ prompt: "a", presencePenalty: 1 }, "abaa"],
];

/** Asserts that the count of each character of `text` is within 4 standard deviations of its expected count. */
export function assertHasDistribution(text, weights) {
  assert.deepEqual([...new Set(text)].sort(), Object.keys(weights));
  const totalWeight = Object.values(weights).reduce((sum, weight) => sum + weight);
  for (const [character, weight] of Object.entries(weights)) {
    const probability = weight / totalWeight;
    const count = text.split(character).length - 1;
    const expectedCount = probability * text.length;
    const tolerance = 4 * Math.sqrt(expectedCount * (1 - probability));
    assert.ok(
      Math.abs(count - expectedCount) <= tolerance,
      `${character} occurs ${count} times, expected ${expectedCount}`,
    );
  }
}
