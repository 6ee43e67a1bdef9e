// Compares the logits of each architecture and tensor type on the CPU with llama.cpp's.
import assert from "node:assert/strict";
import { test } from "node:test";
import { loadForTest } from "./support/fixtures.mjs";
import { CONTEXT_LENGTH, LOGITS_CASES, TOKEN_IDS } from "./support/logits-cases.mjs";
import { assertMatchesReference, encodeLogitsCase } from "./support/logits-check.mjs";
import { VOCABULARY_SIZE } from "./support/vocabulary.mjs";

for (const name of Object.keys(LOGITS_CASES)) {
  test(`${name} has llama.cpp's logits for every chunk size`, async (t) => {
    const model = await loadForTest(t, encodeLogitsCase(name), { contextLength: CONTEXT_LENGTH });
    assert.deepEqual(
      [model.architecture, model.device, model.contextLength],
      [name.split("-")[0], "cpu", CONTEXT_LENGTH],
    );
    for (const chunkSize of [undefined, 7, 1]) {
      const logits = await model.computeLogits(Uint32Array.from(TOKEN_IDS), { chunkSize });
      assert.deepEqual([logits.dtype, logits.shape], ["float32", [TOKEN_IDS.length, VOCABULARY_SIZE]]);
      assertMatchesReference(name, logits.data, `chunkSize ${chunkSize}`);
    }
  });
}

for (const name of ["llama", "gemma3", "qwen35"]) {
  test(`${name} has llama.cpp's logits in slices that start at firstPosition, in any order`, async (t) => {
    const model = await loadForTest(t, encodeLogitsCase(name), { contextLength: CONTEXT_LENGTH });
    const logits = new Float32Array(TOKEN_IDS.length * VOCABULARY_SIZE);
    for (const [firstPosition, end] of [
      [13, 30],
      [30, 40],
      [40, 40],
      [5, 13],
      [0, 5],
    ]) {
      const slice = await model.computeLogits(TOKEN_IDS.slice(0, end), { firstPosition });
      assert.deepEqual(slice.shape, [end - firstPosition, VOCABULARY_SIZE]);
      logits.set(slice.data, firstPosition * VOCABULARY_SIZE);
    }
    assertMatchesReference(name, logits, "the slices");
    await assert.rejects(model.computeLogits([1], { firstPosition: 2 }), { code: "InvalidArgument" });
  });
}
