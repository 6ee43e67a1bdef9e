// `diff --text`, against llama.cpp's llama-perplexity.
import assert from "node:assert/strict";
import { test } from "node:test";
import { encodeSafetensors, Tensor } from "tensorspan";
import { encodeScriptedModel } from "../llm/support/bigram-model.mjs";
import {
  encodeModelPair,
  PERPLEXITY_TEXT,
  readExpectedMeasures,
  WINDOW_LENGTHS,
} from "../llm/support/perplexity-cases.mjs";
import { createWorkspace } from "./support.mjs";

const FILES = { ...encodeModelPair(), "text.txt": PERPLEXITY_TEXT };
/** llama-perplexity stores the reference's log-probabilities in 16 bits, and clamps them to 16 below their maximum. */
const RELATIVE_TOLERANCE = 2e-3;

for (const windowLength of WINDOW_LENGTHS) {
  test(`every measure and its error are llama.cpp's, for windows of ${windowLength} tokens`, async (t) => {
    const args = ["a.gguf", "b.gguf", "--text", "text.txt", "--context", `${windowLength}`, "--json"];
    const { status, stdout, stderr } = await createWorkspace(t, FILES).runCommand("diff", ...args);
    assert.equal(status, 1, stderr);
    const comparison = JSON.parse(stdout);
    for (const [measure, estimate] of Object.entries(readExpectedMeasures(windowLength))) {
      for (const [key, expected] of Object.entries(estimate)) {
        const actual = comparison[measure][key];
        const message = `${measure}.${key}: expected ${expected}, got ${actual}`;
        assert.ok(Math.abs(actual / expected - 1) < RELATIVE_TOLERANCE, message);
      }
    }
  });
}

test("a model does not differ from itself, and a short text is one window", async (t) => {
  const { runCommand } = createWorkspace(t, { ...FILES, "short.txt": "\uFEFF0123456789" });
  const { status, stdout } = await runCommand("diff", "a.gguf", "a.gguf", "--text", "short.txt");
  assert.equal(status, 0);
  assert.match(stdout, /Mean KL divergence +0\.00 .*\n +Same top token +100\.00%/);
  assert.match(stdout, /5 of 11 tokens are scored: the second half of one window of 11 tokens/);
});

test("other vocabularies, bare weights, a text without two positions and misplaced options are rejected", async (t) => {
  const { assertFails } = createWorkspace(t, {
    ...FILES,
    "other.gguf": encodeScriptedModel(["word"]),
    "weights.safetensors": await encodeSafetensors({ weight: Tensor.zeros([1]) }),
    "empty.txt": "",
  });
  const assertTextFails = (other, text, message) => assertFails(["diff", "a.gguf", other, "--text", text], message);
  await assertTextFails("other.gguf", "text.txt", /different vocabularies: token 271 is absent in A.* "word" in B/);
  await assertTextFails("weights.safetensors", "text.txt", /weights\.safetensors has only weights.*GGUF or ONNX/);
  await assertTextFails("b.gguf", "empty.txt", /expected at least 6 tokens/);
  await assertFails(["diff", "a.gguf", "b.gguf", "--context", "64"], /require --text/);
});
