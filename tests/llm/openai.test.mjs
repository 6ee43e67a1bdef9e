// Tests the OpenAI-compatible handler with the official client and with the Vercel AI SDK.
import assert from "node:assert/strict";
import { test } from "node:test";
import { embedMany, generateText, streamText } from "ai";
import OpenAI from "openai";
import { createOpenAiHandler } from "tensorspan/llm";
import { encodeConstantModel, encodeScriptedModel } from "./support/bigram-model.mjs";
import { ENCODER_CASES, encodeEncoderCase, TEXTS } from "./support/encoder-cases.mjs";
import { collectItems, GREETING, loadForTest } from "./support/fixtures.mjs";
import { CLIENT_OPTIONS, createClients, observeRequests } from "./support/openai-clients.mjs";
import { LOGITS, PROBABILITIES } from "./support/sampling-cases.mjs";

const PIECES = ["Good", " morning", " to", " you"];
const ANSWER = PIECES.join("");
const SCRIPTED_MODEL = encodeScriptedModel(PIECES);
const ENDLESS_MODEL = encodeConstantModel({ a: 0 });
const CHAT_URL = `${CLIENT_OPTIONS.baseURL}/chat/completions`;
const CHAT_REQUEST = { model: "any", messages: GREETING };

const postJson = (handler, body, init) => handler(CHAT_URL, { method: "POST", body: JSON.stringify(body), ...init });

test("a chat completion has the text, the finish reason and the usage", async (t) => {
  const model = await loadForTest(t, SCRIPTED_MODEL);
  const { openai } = createClients(model);
  const { id, object, choices, usage } = await openai.chat.completions.create(CHAT_REQUEST);
  assert.match(id, /^chatcmpl-\w+$/);
  assert.equal(object, "chat.completion");
  const message = { role: "assistant", content: ANSWER, refusal: null };
  assert.deepEqual(choices, [{ index: 0, message, logprobs: null, finish_reason: "stop" }]);
  const promptTokens = model.tokenizer.encodeChat(GREETING).length;
  assert.deepEqual(usage, {
    prompt_tokens: promptTokens,
    completion_tokens: 4,
    total_tokens: promptTokens + 4,
    prompt_tokens_details: { cached_tokens: 0 },
  });
  const followUp = await openai.chat.completions.create({
    ...CHAT_REQUEST,
    messages: [...GREETING, message, ...GREETING],
    max_completion_tokens: 1,
  });
  assert.deepEqual([followUp.choices[0].message.content, followUp.choices[0].finish_reason], ["Good", "length"]);
  assert.equal(followUp.usage.prompt_tokens_details.cached_tokens, promptTokens);
});

test("a streamed chat completion has deltas that the client accumulates", async (t) => {
  const { openai } = createClients(await loadForTest(t, SCRIPTED_MODEL));
  const stream = openai.chat.completions.stream({ ...CHAT_REQUEST, n: 2, stream_options: { include_usage: true } });
  const chunks = await collectItems(stream);
  assert.deepEqual(chunks.map(({ choices }) => choices[0]?.delta.content).filter(Boolean), [...PIECES, ...PIECES]);
  assert.equal(new Set(chunks.map(({ id }) => id)).size, 1);
  const { choices, usage } = await stream.finalChatCompletion();
  assert.deepEqual(
    choices.map(({ message, finish_reason }) => [message.content, finish_reason]),
    [
      [ANSWER, "stop"],
      [ANSWER, "stop"],
    ],
  );
  assert.equal(usage.completion_tokens, 8);
});

test("the parameters reach the model under its names", async (t) => {
  const { model, requests } = observeRequests(await loadForTest(t, SCRIPTED_MODEL));
  await createClients(model).openai.chat.completions.create({
    model: "any",
    messages: [
      { role: "developer", content: "Be brief" },
      { role: "user", content: [{ type: "text", text: "Hello" }] },
    ],
    max_tokens: 3,
    temperature: 0.5,
    top_p: 0.9,
    top_k: 5,
    min_p: 0.1,
    presence_penalty: 0.2,
    frequency_penalty: 0.3,
    repetition_penalty: 1.1,
    logit_bias: { 5: -100 },
    seed: 7,
    stop: "END",
    n: null,
    user: "someone",
    chat_template_kwargs: { enable_thinking: false },
  });
  const { signal, messages, ...options } = requests[0];
  assert.deepEqual(
    messages.map(({ role }) => role),
    ["system", "user"],
  );
  assert.deepEqual(options, {
    maxTokens: 3,
    temperature: 0.5,
    topP: 0.9,
    topK: 5,
    minP: 0.1,
    presencePenalty: 0.2,
    frequencyPenalty: 0.3,
    repetitionPenalty: 1.1,
    logitBias: { 5: -100 },
    seed: 7,
    stop: "END",
    templateVariables: { enable_thinking: false },
  });
});

test("logprobs have each endpoint's shape, and the choices of one seed differ", async (t) => {
  const { openai } = createClients(await loadForTest(t, encodeConstantModel(LOGITS)));
  const round = (value) =>
    JSON.parse(JSON.stringify(value, (_, item) => (typeof item === "number" ? Number(item.toFixed(2)) : item)));
  const [a, b] = ["a", "b"].map((token) => ({
    token,
    logprob: Math.log(PROBABILITIES[token]),
    bytes: [token.charCodeAt(0)],
  }));
  const request = { ...CHAT_REQUEST, temperature: 0, max_tokens: 2, logprobs: true, top_logprobs: 2 };
  const expectedContent = round([0, 1].map(() => ({ ...a, top_logprobs: [a, b] })));
  assert.deepEqual(round((await openai.chat.completions.create(request)).choices[0].logprobs.content), expectedContent);
  const chunks = await collectItems(await openai.chat.completions.create({ ...request, stream: true }));
  assert.deepEqual(round(chunks.flatMap(({ choices }) => choices[0].logprobs?.content ?? [])), expectedContent);

  const { choices } = await openai.completions.create({
    model: "any",
    prompt: "x",
    temperature: 0,
    max_tokens: 2,
    logprobs: 1,
  });
  const topLogprobs = { a: a.logprob };
  assert.deepEqual(
    round(choices[0].logprobs),
    round({
      tokens: ["a", "a"],
      token_logprobs: [a.logprob, a.logprob],
      top_logprobs: [topLogprobs, topLogprobs],
      text_offset: [0, 1],
    }),
  );
  const sampled = await openai.completions.create({ model: "any", prompt: "x", n: 2, seed: 1 });
  assert.deepEqual(
    sampled.choices.map(({ text }) => text.length),
    [16, 16],
  );
  assert.notEqual(sampled.choices[0].text, sampled.choices[1].text);
});

test("a text completion takes strings and token ids, alone or in a batch, and streams", async (t) => {
  const { openai } = createClients(await loadForTest(t, SCRIPTED_MODEL));
  for (const [prompt, choiceCount, promptTokens] of [
    ["xy", 1, 3],
    [[5, 6], 1, 2],
    [["x", "y"], 2, 4],
    [[[5], [6, 7]], 2, 3],
  ]) {
    const { object, choices, usage } = await openai.completions.create({
      model: "any",
      prompt,
      stop: [" to"],
      echo: false,
    });
    assert.deepEqual([object, usage.prompt_tokens], ["text_completion", promptTokens]);
    assert.deepEqual(
      choices.map(({ text }) => text),
      Array(choiceCount).fill("Good morning"),
    );
  }
  const chunks = await collectItems(await openai.completions.create({ model: "any", prompt: "x", stream: true }));
  assert.equal(chunks.map(({ choices }) => choices[0].text).join(""), ANSWER);
});

test("several models are listed and selected by name", async (t) => {
  const models = {
    "owner/scripted": await loadForTest(t, SCRIPTED_MODEL),
    endless: await loadForTest(t, ENDLESS_MODEL),
  };
  const { openai } = createClients(models);
  assert.deepEqual(
    (await collectItems(openai.models.list())).map(({ id }) => id),
    Object.keys(models),
  );
  assert.equal((await openai.models.retrieve("owner/scripted")).id, "owner/scripted");
  assert.equal(
    (await openai.completions.create({ model: "endless", prompt: "x", max_tokens: 2 })).choices[0].text,
    "aa",
  );
  await assert.rejects(openai.models.retrieve("absent"), OpenAI.NotFoundError);
  await assert.rejects(openai.chat.completions.create(CHAT_REQUEST), { status: 404, code: "model_not_found" });
});

test("the AI SDK generates and streams text", async (t) => {
  const { provider } = createClients(await loadForTest(t, SCRIPTED_MODEL));
  const request = { model: provider("any"), system: "Be brief", prompt: "Hello", temperature: 0, maxOutputTokens: 10 };
  const { text, finishReason, usage } = await generateText(request);
  assert.deepEqual([text, finishReason, usage.outputTokens], [ANSWER, "stop", 4]);
  const result = streamText(request);
  assert.deepEqual(await collectItems(result.textStream), PIECES);
  assert.deepEqual([await result.finishReason, (await result.usage).outputTokens], ["stop", 4]);
  assert.equal((await generateText({ model: provider.completionModel("any"), prompt: "Hello" })).text, ANSWER);
});

test("both clients get the model's embeddings, as floats or as base64", async (t) => {
  const model = await loadForTest(t, encodeEncoderCase(Object.keys(ENCODER_CASES)[0]));
  const { openai, provider } = createClients(model);
  const input = TEXTS.filter(Boolean).slice(0, 3);
  const expectedValues = [...(await model.embed(input)).data];
  // Without `encoding_format`, the client requests base64 and decodes it.
  for (const options of [{}, { encoding_format: "float", dimensions: model.embeddingSize }]) {
    const { data, usage } = await openai.embeddings.create({ model: "any", input, ...options });
    assert.deepEqual(
      data.flatMap(({ embedding }) => [...embedding]),
      expectedValues,
    );
    assert.equal(usage.prompt_tokens, input.flatMap((text) => [...model.tokenizer.encode(text)]).length);
  }
  const { embeddings } = await embedMany({ model: provider.embeddingModel("any"), values: input });
  assert.deepEqual(embeddings.flat(), expectedValues);
  for (const options of [{ input: [] }, { input: [[1, 2]] }, { dimensions: 3 }]) {
    await assert.rejects(openai.embeddings.create({ model: "any", input, ...options }), { status: 400 });
  }
  await assert.rejects(openai.chat.completions.create(CHAT_REQUEST), { status: 400 });
});

test("an invalid or unsupported parameter is a 400 error that names it, also for a stream", async (t) => {
  const { openai } = createClients(await loadForTest(t, SCRIPTED_MODEL, { contextLength: 64 }));
  const cases = [
    [{ messages: [] }, /messages/],
    [{ messages: [{ content: "no role" }] }, /role/],
    [
      { messages: [{ role: "user", content: [{ type: "image_url", image_url: { url: "data:," } }] }] },
      /image_url|text/,
    ],
    [{ messages: [{ role: "user", content: "x".repeat(100) }] }, /\b64\b/],
    [{ temperature: "hot" }, /temperature/],
    [{ n: 1000 }, /128/],
    [{ top_logprobs: 2 }, /logprobs/],
    [{ response_format: { type: "xml" } }, /response_format/],
    [{ audio: { voice: "alloy" } }, /audio/],
  ];
  for (const [parameters, message] of cases) {
    for (const stream of [false, true]) {
      const request = openai.chat.completions.create({ ...CHAT_REQUEST, ...parameters, stream });
      await assert.rejects(request, { status: 400, type: "invalid_request_error", message });
    }
  }
});

test("a malformed request gets an error object with its HTTP status", async (t) => {
  const handler = createOpenAiHandler(await loadForTest(t, SCRIPTED_MODEL), { maxBodyBytes: 200 });
  const cases = [
    [CHAT_URL, { method: "POST", body: "{" }, 400],
    [CHAT_URL, { method: "POST", body: "[]" }, 400],
    [CHAT_URL, { method: "POST" }, 400],
    [CHAT_URL, { method: "POST", body: " ".repeat(201) }, 413],
    [CHAT_URL, {}, 405],
    [`${CLIENT_OPTIONS.baseURL}/images/generations`, { method: "POST" }, 404],
  ];
  for (const [url, init, expectedStatus] of cases) {
    const response = await handler(new Request(url, init));
    assert.equal(response.status, expectedStatus);
    assert.equal(typeof (await response.json()).error.message, "string");
  }
  assert.throws(() => createOpenAiHandler({ model: "model.gguf" }), { status: "InvalidArgument" });
});

test("an abort or a canceled body ends the generation and frees its queue slot", async (t) => {
  const { model, requests } = observeRequests(await loadForTest(t, ENDLESS_MODEL));
  const handler = createOpenAiHandler(model, { maxPendingRequests: 1 });
  async function assertHasEnded() {
    assert.ok(requests.at(-1).signal.aborted);
    await model.generate({ prompt: "x", maxTokens: 1 });
    assert.equal((await postJson(handler, { ...CHAT_REQUEST, max_tokens: 1 })).status, 200);
  }
  const response = await postJson(handler, { ...CHAT_REQUEST, stream: true });
  assert.equal((await postJson(handler, CHAT_REQUEST)).status, 429);
  await response.body.cancel();
  await assertHasEnded();

  const controller = new AbortController();
  const abortedResponse = await postJson(handler, { ...CHAT_REQUEST, stream: true }, { signal: controller.signal });
  controller.abort();
  await assert.rejects(abortedResponse.text(), { name: "AbortError" });
  await assertHasEnded();

  await assert.rejects(postJson(handler, CHAT_REQUEST, { signal: AbortSignal.timeout(1) }), { name: "TimeoutError" });
  await assertHasEnded();
});

test("a failure during a stream reaches the client as an error", async (t) => {
  const model = await loadForTest(t, ENDLESS_MODEL);
  const stream = await createClients(model).openai.chat.completions.create({ ...CHAT_REQUEST, stream: true });
  model.dispose();
  await assert.rejects(collectItems(stream), { code: "Disposed", type: "server_error" });
});
