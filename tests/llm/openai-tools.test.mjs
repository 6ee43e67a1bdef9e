// Tests structured output, tools and reasoning through the OpenAI-compatible handler, with real clients.
import assert from "node:assert/strict";
import { test } from "node:test";
import { generateText, jsonSchema, Output, stepCountIs, streamText, tool } from "ai";
import { encodeScriptedModel } from "./support/bigram-model.mjs";
import { collectItems, GREETING, loadForTest } from "./support/fixtures.mjs";
import { createClients, observeRequests } from "./support/openai-clients.mjs";
import { assertValid, createMarkerMetadata, describeObject, encodeRandomJsonModel } from "./support/schemas.mjs";

const PARAMETERS = describeObject({ city: { type: "string", enum: ["Oslo", "Lima"] } });
const TOOLS = [{ type: "function", function: { name: "get_weather", parameters: PARAMETERS } }];
const CALL = { name: "get_weather", arguments: '{"city":"Oslo"}' };
const PIECES = [
  "<think>",
  "I need",
  " data.",
  "</think>",
  "<tool_call>",
  '{"name": "get_weather", "arguments": {"city": "Oslo"}}',
  "</tool_call>",
];
const TOOL_MODEL = encodeScriptedModel(PIECES, { metadata: createMarkerMetadata(PIECES, [], "<tool_call></think>") });
const CHAT_REQUEST = { model: "any", messages: GREETING };

test("the official client gets a tool call and its reasoning, whole or streamed, and can answer the call", async (t) => {
  const { model, requests } = observeRequests(await loadForTest(t, TOOL_MODEL));
  const { completions } = createClients(model).openai.chat;
  const request = { ...CHAT_REQUEST, tools: TOOLS };
  const stream = completions.stream(request);
  const chunks = await collectItems(stream);
  assert.equal(chunks.map(({ choices }) => choices[0].delta.reasoning_content ?? "").join(""), "I need data.");
  const { choices } = await completions.create(request);
  for (const { message, finish_reason } of [...choices, ...(await stream.finalChatCompletion()).choices]) {
    assert.deepEqual(
      [finish_reason, message.content, message.tool_calls.map((call) => call.function)],
      ["tool_calls", null, [CALL]],
    );
  }
  const [{ message }] = choices;
  const result = { role: "tool", tool_call_id: message.tool_calls[0].id, content: "dry" };
  await completions.create({ ...request, messages: [...GREETING, message, result] });
  assert.equal(requests.at(-1).messages[1].reasoning, "I need data.");
});

test("parallel_tool_calls: false returns only the first call", async (t) => {
  const call = `<tool_call>${PIECES.at(-2)}</tool_call>`;
  const { completions } = createClients(await loadForTest(t, encodeScriptedModel([call, `\n${call}`]))).openai.chat;
  for (const [isParallel, expectedCount] of [
    [true, 2],
    [false, 1],
  ]) {
    const { choices } = await completions.create({ ...CHAT_REQUEST, tools: TOOLS, parallel_tool_calls: isParallel });
    assert.equal(choices[0].message.tool_calls.length, expectedCount);
  }
});

test("response_format and tool_choice constrain a model that samples at random", async (t) => {
  const { completions } = createClients(await loadForTest(t, encodeRandomJsonModel([], "<tool_call>"))).openai.chat;
  const request = { ...CHAT_REQUEST, seed: 1, n: 3 };
  const format = { type: "json_schema", json_schema: { name: "place", strict: true, schema: PARAMETERS } };
  for (const { message } of (await completions.create({ ...request, response_format: format })).choices) {
    assertValid(PARAMETERS, message.content);
  }
  const forcedRequest = { ...request, tools: TOOLS, tool_choice: { type: "function", function: { name: CALL.name } } };
  for (const { message } of (await completions.create(forcedRequest)).choices) {
    assertValid(PARAMETERS, message.tool_calls[0].function.arguments);
  }
  const { choices } = await completions.create({ ...request, response_format: { type: "json_object" }, max_tokens: 5 });
  for (const { message } of choices) assert.match(message.content, /^\s*\{/);
  const unsupportedFormat = { ...format, json_schema: { name: "set", schema: { type: "array", uniqueItems: true } } };
  await assert.rejects(completions.create({ ...request, response_format: unsupportedFormat }), {
    status: 400,
    message: /uniqueItems/,
  });
});

test("the AI SDK executes a tool call, continues with its result, and streams reasoning", async (t) => {
  const { model, requests } = observeRequests(await loadForTest(t, TOOL_MODEL));
  const tools = { get_weather: tool({ inputSchema: jsonSchema(PARAMETERS), execute: ({ city }) => `dry in ${city}` }) };
  const request = { model: createClients(model).provider("any"), prompt: "Hello", tools };
  const { steps } = await generateText({ ...request, stopWhen: stepCountIs(2) });
  assert.deepEqual(
    [steps.length, steps[0].reasoningText, requests[1].messages.at(-1).content],
    [2, "I need data.", "dry in Oslo"],
  );
  const result = streamText(request);
  assert.deepEqual([await result.reasoningText, (await result.toolResults)[0].output], ["I need data.", "dry in Oslo"]);
});

test("the AI SDK gets an object that is valid for its schema", async (t) => {
  const { provider } = createClients(await loadForTest(t, encodeRandomJsonModel()));
  const request = { model: provider("any"), prompt: "Hello", seed: 1 };
  const { output } = await generateText({ ...request, output: Output.object({ schema: jsonSchema(PARAMETERS) }) });
  assertValid(PARAMETERS, JSON.stringify(output));
});
