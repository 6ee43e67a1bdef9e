// Tests `tensorspan run`.
import assert from "node:assert/strict";
import { test } from "node:test";
import { encodeConstantModel, encodeScriptedModel } from "../llm/support/bigram-model.mjs";
import { serveForTest } from "../support/faulty-server.mjs";
import { createWorkspace, watchOutput } from "./support.mjs";

/** Its prompt is BOS and the content of each message, so the reported prompt length reveals the conversation. */
const PLAIN_TEMPLATE = { "tokenizer.chat_template": "{% for message in messages %}{{ message.content }}{% endfor %}" };
const FILES = {
  "my model.GGUF": encodeScriptedModel(["ABC", "DEF"], { metadata: PLAIN_TEMPLATE }),
  "endless.gguf": encodeConstantModel({ z: 0 }, { "llama.context_length": 1 << 20 }),
};
/** Makes the command treat its pipes as a terminal. */
const TERMINAL_ENV = { NODE_OPTIONS: "--import=data:text/javascript,process.stdin.isTTY=process.stderr.isTTY=true" };

function runWithInput({ runCommand }, input, ...args) {
  const result = runCommand("run", ...args);
  result.child.stdin.end(input);
  return result;
}

const listPromptLengths = (stderr) =>
  Array.from(stderr.matchAll(/prompt: (\d+) tokens/g), ([, count]) => Number(count));

test("run answers the operand, stdin or both, and prints its speed to stderr", async (t) => {
  const workspace = createWorkspace(t, FILES);
  const cases = [
    ["", ["123"], 4],
    ["12345", [], 6],
    ["45", ["123", "--system", "0"], 9],
  ];
  for (const [input, args, promptLength] of cases) {
    const { status, stdout, stderr } = await runWithInput(workspace, input, "my model.GGUF", ...args);
    assert.deepEqual([status, stdout, listPromptLengths(stderr)], [0, "ABCDEF\n", [promptLength]]);
    assert.match(stderr, /answer: 2 tokens at [\d.]+ tokens\/s/);
  }
});

test("--raw needs no chat template, --max-tokens ends the answer, and control characters are escaped", async (t) => {
  const metadata = { "tokenizer.chat_template": undefined };
  const workspace = createWorkspace(t, { "base.gguf": encodeScriptedModel(["\x1b[2J", "a\n\tb", "cd"], { metadata }) });
  const { status, stdout, stderr } = await runWithInput(workspace, "", "base.gguf", "x", "--raw", "--max-tokens", "2");
  assert.deepEqual([status, stdout], [0, "\\u001b[2Ja\n\tb\n"]);
  assert.match(stderr, /stopped by the token limit/);
});

test("reasoning goes to stderr, with its control characters escaped", async (t) => {
  const workspace = createWorkspace(t, { "m.gguf": encodeScriptedModel(["<think>", "Hm\x1b[2J", "</think>", "Yes"]) });
  const { stdout, stderr } = await runWithInput(workspace, "", "m.gguf", "x");
  assert.equal(stdout, "Yes\n");
  assert.ok(stderr.startsWith("Hm\\u001b[2J\n["), stderr);
});

test("an invalid command line or model is an error with status 2", async (t) => {
  const workspace = createWorkspace(t, { ...FILES, "notes.gguf": "not a model" });
  const cases = [
    [["my model.GGUF"], /expected a prompt/],
    [["my model.GGUF", "two", "prompts"], /expected the operands/],
    [["my model.GGUF", "x", "--temperature", "hot"], /--temperature/],
    [["my model.GGUF", "x".repeat(20), "--context", "8"], /\b8\b/],
    [["absent.gguf", "x"], /absent.gguf: no such file/],
    [["notes.gguf", "x"], /notes.gguf/],
  ];
  for (const [args, message] of cases) {
    const { status, stdout, stderr } = await runWithInput(workspace, "", ...args);
    assert.deepEqual([status, stdout], [2, ""]);
    assert.match(stderr, message);
  }
});

test("owner/repo:QUANTIZATION selects a file", async (t) => {
  const repositoryFiles = {
    "model-IQ4_0.gguf": encodeScriptedModel(["wrong"]),
    "mmproj-Q4_0.gguf": encodeScriptedModel(["wrong"]),
    "model-Q4_0.gguf": encodeScriptedModel(["small"]),
    "large/model-q4_k_m.gguf": encodeScriptedModel(["default"]),
  };
  const siblings = Object.keys(repositoryFiles).map((rfilename) => ({ rfilename }));
  const files = { "/api/models/owner/repo/revision/main": Buffer.from(JSON.stringify({ siblings })) };
  for (const [name, bytes] of Object.entries(repositoryFiles)) files[`/owner/repo/resolve/main/${name}`] = bytes;
  const hub = await serveForTest(t, files);
  const workspace = createWorkspace(t, {}, { HF_ENDPOINT: hub.url });
  const getAnswer = async (operand) => (await runWithInput(workspace, "", operand, "x")).stdout;

  assert.equal(await getAnswer("owner/repo"), "default\n");
  assert.equal(await getAnswer("owner/repo:q4_0"), "small\n");
  assert.match(
    (await runWithInput(workspace, "", "owner/repo:Q6_K", "x")).stderr,
    /expected a Q6_K GGUF file, found .*model-Q4_0/,
  );
});

test("a chat keeps the conversation until /clear, survives a full context, and shows the load's progress", async (t) => {
  const workspace = createWorkspace(t, FILES, TERMINAL_ENV);
  const lines = ["12", "345", "6".repeat(50), "/clear", "7"];
  const { status, stdout, stderr } = await runWithInput(
    workspace,
    `${lines.join("\r")}\r`,
    "my model.GGUF",
    "--context",
    "32",
  );
  assert.deepEqual([status, stdout, listPromptLengths(stderr)], [0, "ABCDEF\n".repeat(3), [3, 12, 2]]);
  assert.match(stderr, /Loading [█░]+ \d+%/);
  assert.match(stderr, /\b32\b.*\/clear/);
});

test("in a chat, Ctrl-C stops the answer, and at the prompt it exits", { timeout: 60_000 }, async (t) => {
  const result = createWorkspace(t, FILES, TERMINAL_ENV).runCommand("run", "endless.gguf");
  const { stdin, stdout, stderr } = result.child;
  t.after(() => result.child.kill());
  const waitForStdout = watchOutput(stdout);
  await watchOutput(stderr)(/> /);
  for (const answerPattern of ["z+", "z+\nz+"]) {
    stdin.write("Hello\r");
    await waitForStdout(new RegExp(`^${answerPattern}`));
    stdin.write("\x03");
    await waitForStdout(new RegExp(`^${answerPattern}\n`));
  }
  stdin.write("\x03");
  assert.equal((await result).status, 0);
});

test("SIGINT stops a single answer with status 130", async (t) => {
  const result = runWithInput(createWorkspace(t, FILES), "", "endless.gguf", "x");
  await watchOutput(result.child.stdout)(/z/);
  result.child.kill("SIGINT");
  const { status, stdout } = await result;
  assert.equal(status, 130);
  assert.match(stdout, /^z+\n$/);
});
