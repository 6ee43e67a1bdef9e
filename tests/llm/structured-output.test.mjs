// Tests `jsonSchema`. SEED_COUNT=500 samples more values for each schema.
import assert from "node:assert/strict";
import { test } from "node:test";
import { withPage } from "../support/browser.mjs";
import { encodeBigramModel, encodeConstantModel, encodeScriptedModel } from "./support/bigram-model.mjs";
import { GREETING, loadForTest } from "./support/fixtures.mjs";
import {
  assertValid,
  createMarkerMetadata,
  describeObject,
  encodeRandomJsonModel,
  SCHEMAS,
  UNFILTERED,
} from "./support/schemas.mjs";
import { CHAT_TEMPLATE, VOCABULARY_SIZE } from "./support/vocabulary.mjs";

const SEED_COUNT = Number(process.env.SEED_COUNT ?? 12);

test("every finished completion is valid for its schema", async (t) => {
  const model = await loadForTest(t, encodeRandomJsonModel());
  for (const [name, jsonSchema] of Object.entries(SCHEMAS)) {
    await t.test(name, async () => {
      const texts = new Set();
      for (let seed = 0; seed < SEED_COUNT; seed++) {
        const input = seed % 2 ? { messages: GREETING } : { prompt: "JSON:" };
        const { text, finishReason } = await model.generate({ ...input, ...UNFILTERED, jsonSchema, seed });
        if (finishReason === "length") continue;
        assertValid(jsonSchema, text);
        texts.add(text);
      }
      assert.ok(texts.size >= 3, `only ${texts.size} different values finished`);
    });
  }
});

test("a model that prefers whitespace finishes, and one that never closes a string ends with length", async (t) => {
  const model = await loadForTest(t, encodeConstantModel({ " ": 0, "\n": 0, a: -5 }));
  const request = { messages: GREETING, maxTokens: 200, seed: 1 };
  const { text, finishReason } = await model.generate({
    ...request,
    jsonSchema: describeObject({ a: { const: [1] } }),
  });
  assert.deepEqual([JSON.parse(text), finishReason], [{ a: [1] }, "stop"]);
  assert.equal((await model.generate({ ...request, jsonSchema: { type: "string" } })).finishReason, "length");
});

test("a schema that cannot be enforced is rejected, and the model stays usable", async (t) => {
  const model = await loadForTest(t, encodeRandomJsonModel());
  const overlapping = [describeObject({ a: { type: "null" } }), describeObject({ b: { type: "null" } })];
  const createChain = (length) =>
    Object.fromEntries(
      Array.from({ length }, (_, index) => [
        index,
        index + 1 < length ? describeObject({ a: { $ref: `#/$defs/${index + 1}` } }) : {},
      ]),
    );
  const createWideObject = (length) =>
    describeObject(Object.fromEntries(Array.from({ length }, (_, index) => [index, {}])));
  for (const [jsonSchema, code, message] of [
    [{ properties: { a: { not: {} } } }, "Unsupported", /jsonSchema\/properties\/a has the keyword `not`/],
    [{ $defs: { unused: { if: {} } } }, "Unsupported", /`if`/],
    [{ type: "array", uniqueItems: true }, "Unsupported", /`uniqueItems`/],
    [{ type: "string", maxlength: 3 }, "Unsupported", /`maxlength`/],
    [{ dependencies: { a: ["b"] } }, "Unsupported", /`dependencies`/],
    [{ format: "color" }, "Unsupported", /"color"/],
    [{ pattern: "(?=a)" }, "Unsupported", /cannot compile/],
    [{ minProperties: 2 }, "Unsupported", /minProperties/],
    [{ oneOf: overlapping }, "Unsupported", /`oneOf`/],
    [{ $ref: "other.json" }, "Unsupported", /JSON pointer/],
    [{ $ref: "#/$defs/absent" }, "Unsupported", /not found/],
    [{ $ref: "#" }, "Unsupported", /JSON Schema/],
    [{ type: "integer", minimum: 2, maximum: 1 }, "Unsupported", /Unsatisfiable/],
    [false, "Unsupported", /Unsatisfiable/],
    [{ minimum: "é".repeat(200) }, "InvalidArgument", /minimum must be a number/],
    [{ properties: { a: "string" } }, "InvalidArgument", /properties\/a must be an object/],
    ["{}", "InvalidArgument", /`jsonSchema`/],
    [createWideObject(501), "LimitExceeded", /at most 500 properties/],
    [{ $ref: "#/$defs/0", $defs: createChain(300) }, "LimitExceeded", /at most 128 levels/],
  ]) {
    await assert.rejects(model.generate({ messages: GREETING, jsonSchema }), { code, message }, `${message}`);
  }
  await assert.rejects(model.generate({ prompt: "a", jsonSchema: {}, stop: "}" }), { code: "InvalidArgument" });
  for (const jsonSchema of [createWideObject(500), { $ref: "#/$defs/0", $defs: createChain(42) }]) {
    assert.equal((await model.generate({ messages: GREETING, jsonSchema, maxTokens: 5 })).finishReason, "length");
  }
});

test("reasoning is unconstrained, whether the model or the prompt starts it", async (t) => {
  const pieces = ["<think>", "Let me", " count.", "</think>", "\n\n", "[1", "2]"];
  const metadata = createMarkerMetadata(pieces, ["<think>", "</think>"], "</think>");
  const openingTemplate = { "tokenizer.chat_template": `${CHAT_TEMPLATE}{{ "<think>\\n" }}` };
  for (const file of [
    encodeScriptedModel(pieces, { metadata }),
    encodeScriptedModel(pieces.slice(1), { metadata: openingTemplate }),
  ]) {
    const model = await loadForTest(t, file);
    const { reasoning, text } = await model.generate({ messages: GREETING, jsonSchema: { type: "array" } });
    assert.deepEqual([reasoning, text], ["Let me count.", "[12]"]);
  }
});

test("speculation does not change constrained output", async (t) => {
  const pieces = ["one ", "two ", "three ", "four "];
  const getLogits = (index) => ({ [VOCABULARY_SIZE + ((index + 1) % pieces.length)]: 0, ['"'.charCodeAt(0)]: -4 });
  const model = await loadForTest(t, encodeBigramModel(pieces, getLogits));
  const jsonSchema = describeObject({ a: { type: "string" }, b: { type: "string", maxLength: 90 } });
  for (let seed = 0; seed < 6; seed++) {
    const request = { messages: GREETING, ...UNFILTERED, jsonSchema, seed };
    const expected = await model.generate({ ...request, speculativeDecoding: false });
    assert.deepEqual((await model.generate(request)).tokenIds, expected.tokenIds);
    assertValid(jsonSchema, expected.text);
  }
});

test("a schema constrains sampling on WebGPU", async () => {
  const jsonSchema = describeObject({ a: { enum: ["x", "y"] }, b: { type: "integer", minimum: 1, maximum: 9 } });
  const text = await withPage({ files: { "/model.gguf": encodeRandomJsonModel() } }, (page) =>
    page.evaluate(
      async (request) => {
        const { withModel } = await import("/tests/llm/support/page.mjs");
        return withModel("/model.gguf", {}, async (model) => (await model.generate(request)).text);
      },
      { messages: GREETING, jsonSchema, seed: 1 },
    ),
  );
  assertValid(jsonSchema, text);
});
