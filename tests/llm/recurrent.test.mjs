// The prefix cache of models with recurrent layers, whose state cannot be truncated.
import assert from "node:assert/strict";
import { test } from "node:test";
import { loadForTest } from "./support/fixtures.mjs";
import { encodeLogitsCase } from "./support/logits-check.mjs";

const OPTIONS = { maxTokens: 6, temperature: 0, ignoreEos: true, logprobs: 0 };
const SYSTEM = { role: "system", content: "You answer questions about trains, in one sentence." };
const createUserMessage = (content) => ({ role: "user", content });

for (const name of ["lfm2", "qwen35"]) {
  /** Returns the model, and a function that generates with it and compares the result with that of an empty cache. */
  async function loadCheckedModel(t) {
    const [model, reference] = await Promise.all([0, 1].map(() => loadForTest(t, encodeLogitsCase(name))));
    async function generateAndCompare(request) {
      const actual = await model.generate({ ...OPTIONS, ...request });
      await reference.computeLogits([255]);
      const expected = await reference.generate({ ...OPTIONS, ...request });
      assert.equal(expected.usage.cachedTokens, 0);
      assert.deepEqual(actual.tokenIds, expected.tokenIds);
      for (const [index, { logprob }] of expected.logprobs.entries()) {
        assert.ok(Math.abs(actual.logprobs[index].logprob - logprob) < 0.01);
      }
      return actual;
    }
    const countTokens = (messages) => {
      const text = model.tokenizer.applyChatTemplate(messages, { addGenerationPrompt: false }).trimEnd();
      return model.tokenizer.encode(text, { parseSpecialTokens: true }).length;
    };
    return { model, generateAndCompare, countTokens };
  }

  test(`${name} resumes after the tokens that it generated`, async (t) => {
    const { generateAndCompare } = await loadCheckedModel(t);
    const prompt = Uint32Array.from({ length: 300 }, (_, index) => (index * index) % 251);
    const { tokenIds } = await generateAndCompare({ prompt });
    const { usage } = await generateAndCompare({ prompt: Uint32Array.of(...prompt, ...tokenIds, 65) });
    assert.ok(usage.cachedTokens >= prompt.length + tokenIds.length - 1);
  });

  test(`${name} resumes at the last message when the answer is regenerated or rewritten`, async (t) => {
    const { generateAndCompare, countTokens } = await loadCheckedModel(t);
    const messages = [SYSTEM, createUserMessage("When is the next train?")];
    await generateAndCompare({ messages });
    for (let turn = 0; turn < 4; turn++) {
      const expectedCount = countTokens(messages);
      messages.push({ role: "assistant", content: "At noon." }, createUserMessage(`And after train ${turn}?`));
      assert.equal((await generateAndCompare({ messages })).usage.cachedTokens, expectedCount);
    }
    assert.equal((await generateAndCompare({ messages })).usage.cachedTokens, countTokens(messages));
  });

  test(`${name} keeps the system message for a new conversation, however long the previous one was`, async (t) => {
    const { generateAndCompare, countTokens } = await loadCheckedModel(t);
    const messages = [SYSTEM];
    for (let turn = 0; turn < 5; turn++) {
      messages.push(createUserMessage(`Where does train ${turn} stop?`));
      await generateAndCompare({ messages });
      messages.push({ role: "assistant", content: "Everywhere." });
    }
    const { usage } = await generateAndCompare({ messages: [SYSTEM, createUserMessage("Is there a dining car?")] });
    assert.equal(usage.cachedTokens, countTokens([SYSTEM]));
  });

  test(`${name} learns a prefix that prompts share, and survives a cancelled stream`, async (t) => {
    const { model, generateAndCompare } = await loadCheckedModel(t);
    const createPrompt = (question) => `${SYSTEM.content} ${question} Please be brief.`;
    await generateAndCompare({ prompt: createPrompt("How fast?") });
    for await (const _ of model.generateStream({ prompt: createPrompt("Which line?"), ignoreEos: true })) break;
    const { usage } = await generateAndCompare({ prompt: createPrompt("Return fare?") });
    assert.equal(usage.cachedTokens, model.tokenizer.encode(`${SYSTEM.content} `).length);
  });
}
