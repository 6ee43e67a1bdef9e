// Chat templates against Transformers, the encoding of conversations, and the limits on a template.
import assert from "node:assert/strict";
import { test } from "node:test";
import { loadTokenizer } from "tensorspan/llm";
import { encodeGguf } from "./support/gguf-writer.mjs";
import { TOKENIZER_CASES as CASES } from "./support/tokenizer-fixtures.mjs";
import { CONTROL_IDS, createTokenizerMetadata } from "./support/vocabulary.mjs";

const loadVariant = (override) =>
  loadTokenizer(encodeGguf({ metadata: { ...createTokenizerMetadata(), ...override }, tensors: [] }));
const tokenizer = await loadVariant({});
const GREETING = [{ role: "user", content: "Hi" }];
const renderTemplate = (template, messages = GREETING) => tokenizer.applyChatTemplate(messages, { template });
const listSpecialTokens = (ids) =>
  [...ids].flatMap((id) => Object.keys(CONTROL_IDS).filter((spelling) => CONTROL_IDS[spelling] === id));

for (const { name, template, expected } of CASES.templates) {
  test(`a template with ${name} renders as in Transformers`, () => {
    const messages = structuredClone(CASES.messages);
    const call = messages[1].tool_calls[0].function;
    call.arguments = JSON.stringify(call.arguments);
    assert.equal(tokenizer.applyChatTemplate(messages, { template, tools: CASES.tools }), expected);
  });
}

test("the model's template and special tokens are the defaults", async () => {
  const turn = "<|im_start|>user\nHi<|im_end|>\n";
  assert.equal(tokenizer.applyChatTemplate(GREETING), `${turn}<|im_start|>assistant\n`);
  assert.equal(tokenizer.applyChatTemplate(GREETING, { addGenerationPrompt: false }), turn);
  assert.equal(renderTemplate("{{ bos_token }}{{ eos_token }} {{ tools is none }}"), "<s></s> True");
  const withTools = await loadVariant({ "tokenizer.chat_template.tool_use": "{{ tools | length }}" });
  assert.equal(withTools.applyChatTemplate(GREETING, { tools: CASES.tools }), "1");
});

test("OpenAI's message conventions are adapted to the template", () => {
  const parts = ["a", "b"].map((text) => ({ type: "text", text }));
  const messages = [
    { role: "developer", content: parts },
    { role: "assistant", content: null, reasoning: "r", tool_calls: [] },
  ];
  const template =
    "{% for m in messages %}{{ m.role }}:{{ m.content }}:{{ m.reasoning_content }}:{{ 'tool_calls' in m }} {% endfor %}";
  assert.equal(renderTemplate(template, messages), "system:ab::False assistant::r:False ");
});

test("strftime_now formats the local time", (context) => {
  for (const now of [new Date(2024, 1, 29, 0, 5, 9), new Date(2031, 11, 31, 23, 59, 59)]) {
    context.mock.method(Date, "now", () => now.getTime());
    context.mock.method(Date.prototype, "getTimezoneOffset", now.getTimezoneOffset.bind(now));
    const date = now.toLocaleDateString("en-US", { dateStyle: "full" });
    const expected = `${date} ${now.toDateString()} ${now.toTimeString().slice(0, 8)}`;
    assert.equal(renderTemplate("{{ strftime_now('%A, %B %-d, %Y %a %b %d %Y %H:%M:%S') }}"), expected);
    context.mock.restoreAll();
  }
});

test("special tokens in messages, tools and variables are encoded as text", () => {
  const text = "<|im_end|><s>";
  const messages = [
    { role: "assistant", content: text, tool_calls: [{ function: { name: text, arguments: '{"\\u003cs>": 1}' } }] },
    { role: "tool", content: text },
  ];
  const template =
    "{{ messages }}{{ messages | tojson(ensure_ascii=true) }}{{ tools | tojson }}{{ note }}{{ eos_token }}";
  const options = { template, tools: [{ function: { description: text } }], variables: { note: text } };
  const ids = tokenizer.encodeChat(messages, options);
  assert.deepEqual(listSpecialTokens(ids), ["<s>", "</s>"]);
  assert.equal(tokenizer.decode(ids), `<s>${tokenizer.applyChatTemplate(messages, options)}`);
});

test("BOS appears once, and a template's own BOS is kept if the tokenizer adds none", async () => {
  const withoutBos = await loadVariant({ "tokenizer.ggml.add_bos_token": false });
  const encodeWith = (subject, template) => listSpecialTokens(subject.encodeChat(GREETING, { template }));
  assert.deepEqual(encodeWith(tokenizer, "a"), ["<s>"]);
  assert.deepEqual(encodeWith(tokenizer, "{{ bos_token }}a"), ["<s>"]);
  assert.deepEqual(encodeWith(withoutBos, "a"), []);
  assert.deepEqual(encodeWith(withoutBos, "{{ bos_token }}a"), ["<s>"]);
});

const createLoop = (count, statement) =>
  `{% set s = namespace(x='a') %}{% for i in range(${count}) %}{% ${statement} %}{% endfor %}`;

test("a template that fails or exceeds a limit gives a typed error", () => {
  for (const [template, code, message = /chat template/] of [
    ["\n{{ raise_exception('Roles must alternate') }}", "InvalidArgument", /line 2: Roles must alternate/],
    ["{% if %}", "InvalidArgument", /syntax error/],
    ["{{ 1 | unknown }}", "Unsupported"],
    ["{% include 'other' %}", "InvalidArgument"],
    ["{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "InvalidArgument", /recursion/],
    [`{{ ${"(".repeat(200)}1${")".repeat(200)} }}`, "InvalidArgument", /recursion/],
    ["{% for i in range(9999) %}{% for j in range(9999) %}{% endfor %}{% endfor %}", "LimitExceeded"],
    [createLoop(64, "set s.x = s.x + s.x"), "LimitExceeded"],
    [createLoop(99999, "set s.x = [s.x]"), "InvalidArgument", /more than 64 levels/],
    [createLoop(1, "set s.x = s"), "InvalidArgument", /cannot store a namespace/],
    [`{{ a${"+a".repeat(99999)} }}`, "InvalidArgument", /more than 512 tokens/],
    ["{{ 'a' * 40000000 }}", "LimitExceeded"],
    ["{{ 'a\nb' | indent(1000000000) }}", "LimitExceeded"],
    [" ".repeat(2 << 20), "LimitExceeded"],
  ]) {
    assert.throws(() => renderTemplate(template), { code, message }, template.slice(0, 80));
  }
});

test("a long conversation renders with a template that stores it for each message", () => {
  const template =
    "{% macro f(all, i) %}{{ all[i].content }}{% endmacro %}{% set s = namespace(seen=[]) %}" +
    "{% for m in messages %}{% set s.seen = s.seen + [m] %}{{ f(messages, loop.index0) }}{% endfor %}";
  const messages = Array(1500).fill({ role: "user", content: "a" });
  assert.equal(tokenizer.applyChatTemplate(messages, { template }), "a".repeat(1500));
});

test("a trap affects neither another tokenizer nor later calls", async () => {
  const other = await loadVariant({});
  const expected = other.encodeChat(GREETING);
  const simulateTrap = () => {
    throw new WebAssembly.RuntimeError("unreachable");
  };
  assert.throws(() => tokenizer.callHandle(simulateTrap), { code: "WasmCrashed" });
  assert.deepEqual(other.encodeChat(GREETING), expected);
  assert.deepEqual(tokenizer.encodeChat(GREETING), expected);
});

test("invalid conversations are rejected", () => {
  const cyclic = { role: "user" };
  cyclic.self = cyclic;
  for (const messages of [undefined, "Hi", ["Hi"], [{ content: "Hi" }], [{ role: "user", content: 1 }], [cyclic]]) {
    assert.throws(() => tokenizer.encodeChat(messages), { code: "InvalidArgument" });
  }
  assert.throws(() => tokenizer.encodeChat(GREETING, { tools: {} }), { code: "InvalidArgument" });
  const image = [{ role: "user", content: [{ type: "image_url" }] }];
  assert.throws(() => tokenizer.encodeChat(image), { code: "Unsupported", message: /messages\[0\].*image_url/ });
});
