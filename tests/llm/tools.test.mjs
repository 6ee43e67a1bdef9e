// Tests `tools`, `toolChoice` and reasoning. src/llm/output/tests.rs covers the syntax of each format in detail.
import assert from "node:assert/strict";
import { test } from "node:test";
import { encodeScriptedModel } from "./support/bigram-model.mjs";
import { collectItems, GREETING, loadForTest } from "./support/fixtures.mjs";
import {
  assertValid,
  createMarkerMetadata,
  describeObject,
  encodeRandomJsonModel,
  SCHEMAS,
  UNFILTERED,
} from "./support/schemas.mjs";

const SEED_COUNT = Number(process.env.SEED_COUNT ?? 12);
const PARAMETERS = {
  get_weather: {
    type: "object",
    properties: {
      unit: { type: "string", enum: ["celsius", "12"] },
      city: { type: "string", description: "A name" },
      days: { type: "integer", minimum: 1, maximum: 9 },
      code: { type: "string", pattern: "^\\d\\d$" },
      point: { $ref: "#/$defs/point" },
    },
    required: ["city"],
    $defs: { point: { type: "array", items: { type: "number" }, maxItems: 2 } },
  },
  get: SCHEMAS.tree,
  get_time: undefined,
};
const TOOLS = Object.entries(PARAMETERS).map(([name, parameters]) => ({
  type: "function",
  function: { name, parameters },
}));
const chooseTool = (name) => ({ type: "function", function: { name } });

/** Each format's control tokens, the text that identifies it in a template, and the tokens of a call. */
const FORMATS = {
  hermes: {
    markers: [],
    signature: "<tool_call>",
    pieces: ["<tool", '_call>\n{"name": "get_weather", "arguments": {"city": "Oslo"}}\n</tool', "_call>"],
  },
  qwenXml: {
    markers: ["<tool_call>", "</tool_call>"],
    signature: "<tool_call><function=name><parameter=name>",
    pieces: [
      "<tool_call>",
      "\n<function=get_weather>\n<parameter=city>\nOslo\n</parameter>\n</function>\n",
      "</tool_call>",
    ],
  },
  llama: {
    markers: ["<|python_tag|>"],
    signature: "<|python_tag|>",
    pieces: ['{"', 'name": "get_weather", "parameters": {"city": "Oslo"}}'],
  },
  gemma4: {
    markers: ["<|tool_call>", "<tool_call|>", '<|"|>'],
    signature: "<|tool_call>",
    pieces: ["<|tool_call>", "call:get_weather{city:", '<|"|>', 'Oslo<|"|>}', "<tool_call|>"],
  },
  functionGemma: {
    markers: ["<start_function_call>", "<end_function_call>", "<escape>", "<start_function_response>"],
    signature: "<start_function_call>",
    pieces: [
      "<start_function_call>",
      "call:get_weather{city:",
      "<escape>",
      "Oslo<escape>}",
      "<end_function_call>",
      "<start_function_response>",
      "invented",
    ],
  },
  phi: {
    markers: ["<|tool_call|>", "<|/tool_call|>"],
    signature: "<|tool|><|/tool|>",
    pieces: ["<|tool_call|>", '[{"name": "get_weather", "arguments": {"city": "Oslo"}}]', "<|/tool_call|>"],
  },
  lfm: {
    markers: ["<|tool_call_start|>", "<|tool_call_end|>"],
    signature: "<|tool_list_start|>",
    pieces: ["<|tool_call_start|>", '[get_weather(city="Oslo")]', "<|tool_call_end|>"],
  },
};

function assertValidCalls({ toolCalls, text, finishReason }) {
  assert.deepEqual([text, finishReason], ["", "toolCalls"]);
  for (const { function: call } of toolCalls) assertValid(PARAMETERS[call.name] ?? { const: {} }, call.arguments);
}

for (const [name, { markers, signature, pieces }] of Object.entries(FORMATS)) {
  test(`${name}: a call and its reasoning are parsed out of the stream`, async (t) => {
    const script = ["<thi", "nk>\nI need", " data.\n</", "think>\n\n", ...pieces];
    const model = await loadForTest(
      t,
      encodeScriptedModel(script, { metadata: createMarkerMetadata(script, markers, signature) }),
    );
    const chunks = await collectItems(model.generateStream({ messages: GREETING, tools: TOOLS }));
    assert.deepEqual(
      chunks.flatMap(({ reasoning }) => reasoning ?? []),
      ["I need", " data."],
    );
    assert.equal(chunks.map(({ text }) => text).join(""), "");
    const { toolCalls, reasoning, finishReason } = chunks.at(-1).completion;
    assert.deepEqual([reasoning, finishReason], ["I need data.", "toolCalls"]);
    const call = { name: "get_weather", arguments: '{"city":"Oslo"}' };
    assert.deepEqual(toolCalls, [{ id: toolCalls[0].id, type: "function", function: call }]);
    assert.match(toolCalls[0].id, /^call_\w+$/);
  });

  test(`${name}: a forced call is valid for its schema`, async (t) => {
    const model = await loadForTest(t, encodeRandomJsonModel(markers, signature));
    const request = { messages: GREETING, tools: TOOLS, ...UNFILTERED };
    for (const functionName of [...Object.keys(PARAMETERS), undefined]) {
      let finishedCount = 0;
      for (let seed = 0; seed < SEED_COUNT / 2; seed++) {
        const toolChoice = functionName ? chooseTool(functionName) : "required";
        const completion = await model.generate({ ...request, toolChoice, seed });
        if (completion.finishReason === "length") continue;
        finishedCount++;
        assertValidCalls(completion);
        if (functionName)
          assert.deepEqual(
            completion.toolCalls.map((call) => call.function.name),
            [functionName],
          );
      }
      assert.ok(finishedCount >= 2, `${finishedCount} calls of ${functionName} finished`);
    }
  });

  test(`${name}: with a schema and tools, the completion is a valid answer or valid calls`, async (t) => {
    const model = await loadForTest(t, encodeRandomJsonModel(markers, signature));
    const jsonSchema = describeObject({ name: { const: "<tool_call>" } });
    const finishReasons = new Set();
    for (let seed = 0; seed < 2 * SEED_COUNT; seed++) {
      const completion = await model.generate({ messages: GREETING, tools: TOOLS, jsonSchema, ...UNFILTERED, seed });
      finishReasons.add(completion.finishReason);
      if (completion.finishReason === "stop") assertValid(jsonSchema, completion.text);
      if (completion.finishReason === "toolCalls") assertValidCalls(completion);
    }
    assert.ok(finishReasons.has("stop") && finishReasons.has("toolCalls"), [...finishReasons].join());
  });
}

test("a call is text if it is malformed, if tools are absent, or if toolChoice is none", async (t) => {
  const { pieces } = FORMATS.hermes;
  const model = await loadForTest(t, encodeScriptedModel(pieces));
  for (const request of [{}, { tools: TOOLS, toolChoice: "none" }]) {
    const { text, toolCalls, finishReason } = await model.generate({ messages: GREETING, ...request });
    assert.deepEqual([text, toolCalls, finishReason], [pieces.join(""), undefined, "stop"]);
  }
  const malformed = ["Wait. ", "<tool_call>", '{"name": "get", "arguments": {', "</tool_call>"];
  const malformedModel = await loadForTest(t, encodeScriptedModel(malformed));
  const { text, toolCalls } = await malformedModel.generate({ messages: GREETING, tools: TOOLS });
  assert.deepEqual([text, toolCalls], [malformed.join(""), undefined]);
});

test("a template without tool support receives the definitions, the calls and their results", async (t) => {
  const template =
    "{{ raise_exception(messages | map(attribute='role') | join(',') ~ messages | map(attribute='content') | join('|')) }}";
  const model = await loadForTest(
    t,
    encodeScriptedModel(["Done"], { metadata: { "tokenizer.chat_template": template } }),
  );
  const call = { id: "1", type: "function", function: { name: "get_time", arguments: '{"zone":1}' } };
  const result = { role: "tool", tool_call_id: "1", content: "noon" };
  const messages = [...GREETING, { role: "assistant", content: null, tool_calls: [call, call] }, result, result];
  await assert.rejects(model.generate({ messages, tools: TOOLS.slice(2) }), {
    message: /system,user,assistant,userYou can call.*"get_time".*\|Hello\|.*"zone":1.*\|.*noon.*noon/s,
  });
});

test("invalid tools and choices are rejected", async (t) => {
  const model = await loadForTest(t, encodeScriptedModel(["Done"]));
  const unsupported = { type: "function", function: { name: "f", parameters: { not: {} } } };
  for (const [request, code, message] of [
    [{ tools: [{ name: "get" }] }, "InvalidArgument", /tools\[0\] must have the form/],
    [{ tools: [chooseTool("a b")] }, "InvalidArgument", /tools\[0\].function.name/],
    [{ tools: [TOOLS[0], TOOLS[0]] }, "InvalidArgument", /tools\[1\] repeats/],
    [{ tools: TOOLS, toolChoice: "any" }, "InvalidArgument", /toolChoice must be/],
    [{ tools: TOOLS, toolChoice: chooseTool("absent") }, "InvalidArgument", /"absent"/],
    [{ toolChoice: "required" }, "InvalidArgument", /no tools/],
    [{ tools: TOOLS, messages: undefined, prompt: "a" }, "InvalidArgument", /require `messages`/],
    [{ tools: [unsupported], toolChoice: "required" }, "Unsupported", /the tool f has the keyword `not`/],
  ]) {
    await assert.rejects(model.generate({ messages: GREETING, ...request }), { code, message });
  }
  assert.equal((await model.generate({ messages: GREETING, tools: [unsupported] })).text, "Done");
});
