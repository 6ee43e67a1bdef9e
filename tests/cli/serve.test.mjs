// Tests `tensorspan serve`.
import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import { test } from "node:test";
import OpenAI from "openai";
import { encodeConstantModel, encodeScriptedModel } from "../llm/support/bigram-model.mjs";
import { createWorkspace, watchOutput } from "./support.mjs";

const FILES = {
  "chat.Q4_0.gguf": encodeScriptedModel(["Good", " morning"]),
  // Without a cancellation, its generation would outlast the test.
  "endless.gguf": encodeConstantModel({ z: 0 }, { "llama.context_length": 1 << 20 }),
};
const CHAT_REQUEST = { model: "any", messages: [{ role: "user", content: "Hello" }] };

/** Starts the command on a free port. Returns its base `url`, and the `result` that `runCommand` resolves to. */
async function startServer(t, ...args) {
  const result = createWorkspace(t, FILES).runCommand("serve", ...args, "--port", "0");
  t.after(() => result.child.kill());
  const [url] = await watchOutput(result.child.stdout)(/http:\S+(?=\n)/);
  const postChat = (body, init) =>
    fetch(`${url}/chat/completions`, { method: "POST", body: JSON.stringify({ ...CHAT_REQUEST, ...body }), ...init });
  return { url, result, postChat };
}

/** `fetch` cannot set the Host header. */
async function sendRequest(url, options) {
  const [response] = await once(http.request(url, options).end(), "response");
  return response.resume();
}

test("serve answers the official client on loopback, and exits on SIGTERM", async (t) => {
  const { url, result } = await startServer(t, "chat.Q4_0.gguf");
  assert.match(url, /^http:\/\/127\.0\.0\.1:\d+\/v1$/);
  const client = new OpenAI({ baseURL: url, apiKey: "unused" });
  assert.deepEqual(
    (await client.models.list()).data.map(({ id }) => id),
    ["chat.Q4_0"],
  );
  assert.equal((await client.chat.completions.create(CHAT_REQUEST)).choices[0].message.content, "Good morning");
  assert.equal(await client.chat.completions.stream(CHAT_REQUEST).finalContent(), "Good morning");
  await createWorkspace(t, FILES).assertFails(
    ["serve", "chat.Q4_0.gguf", "--port", new URL(url).port],
    /cannot listen.*--port/,
  );
  result.child.kill("SIGTERM");
  assert.equal((await result).status, 143);
});

test("a foreign Host or Origin is forbidden, and an allowed origin gets CORS headers", async (t) => {
  const allowedOrigin = "http://localhost:5173";
  const { url } = await startServer(t, "chat.Q4_0.gguf", "--allow-origin", `${allowedOrigin}/`);
  const cases = [
    [{ host: "localhost:1234" }, 200],
    [{ host: "example.com" }, 403],
    [{ host: "localhost.example.com" }, 403],
    [{ origin: "https://example.com" }, 403],
    [{ origin: "http://localhost:5174" }, 403],
    [{ origin: "null" }, 403],
    [{ origin: allowedOrigin }, 200, allowedOrigin],
  ];
  for (const [headers, expectedStatus, expectedOrigin] of cases) {
    const response = await sendRequest(`${url}/models`, { headers });
    assert.deepEqual(
      [response.statusCode, response.headers["access-control-allow-origin"]],
      [expectedStatus, expectedOrigin],
    );
  }
  const headers = { origin: allowedOrigin, "access-control-request-headers": "authorization" };
  const preflight = await sendRequest(`${url}/chat/completions`, { method: "OPTIONS", headers });
  assert.deepEqual([preflight.statusCode, preflight.headers["access-control-allow-headers"]], [204, "authorization"]);
});

test("a body over the limit gets 413, and the server continues", async (t) => {
  const { postChat } = await startServer(t, "chat.Q4_0.gguf");
  assert.equal((await postChat({ user: "x".repeat(20 << 20) })).status, 413);
  assert.equal((await postChat()).status, 200);
});

test("a full queue gets 429, and a client that disconnects has its generation canceled", {
  timeout: 60_000,
}, async (t) => {
  const { postChat } = await startServer(t, "endless.gguf", "--max-requests", "1");
  async function waitForStatus(expectedStatus) {
    while ((await postChat({ max_tokens: 1 })).status !== expectedStatus) t.signal.throwIfAborted();
  }
  for (const stream of [true, false]) {
    const controller = new AbortController();
    // A probe of `waitForStatus` may hold the only slot.
    const holdSlot = async () => {
      while ((await postChat({ stream }, { signal: controller.signal })).status === 429);
    };
    const request = holdSlot().catch(() => {});
    await waitForStatus(429);
    controller.abort();
    await request;
    await waitForStatus(200);
  }
});
