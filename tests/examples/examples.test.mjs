// Runs each example on tiny models. scripts/fixtures/examples.py writes the models and their reference outputs.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import path from "node:path";
import { after, test } from "node:test";
import { promisify } from "node:util";
import { readJson, root } from "../../scripts/process.mjs";
import { serve } from "../../scripts/serve.mjs";
import { ensureRust } from "../../scripts/tools/rust.mjs";
import { createTempDirectory } from "../support/scratch.mjs";

const FIXTURES = "tests/examples/fixtures";
const expected = readJson(`${FIXTURES}/expected.json`);
const server = await serve({
  mounts: { "/": path.join(root, FIXTURES), "/llama/onnx/": path.join(root, "tests/onnx/fixtures/llama") },
});
after(server.close);

const runProgram = async (program, args) => (await promisify(execFile)(program, args, { cwd: root })).stdout;
const runExample = (name, ...args) => runProgram(process.execPath, [`examples/${name}.mjs`, ...args]);

function assertClose(actual, expected, tolerance) {
  assert.ok(Math.abs(actual - expected) <= tolerance, `expected ${expected} ± ${tolerance}, got ${actual}`);
}

test("search.mjs ranks a padded batch as Transformers scores each sentence alone", async () => {
  const { query, scores } = expected.search;
  const output = await runExample("search", query, "--model", `${server.url}/bert`);
  const rows = [...output.matchAll(/^ *(\S+) (.*)$/gm)];
  assert.deepEqual(
    rows.map(([, , sentence]) => sentence),
    Object.keys(scores).sort((a, b) => scores[b] - scores[a]),
  );
  // The example prints three decimals.
  for (const [, score, sentence] of rows) assertClose(Number(score), scores[sentence], 0.0006);
});

for (const { file, prompt, maxTokenCount, tokenCount, text } of expected.generate) {
  const stopReason = tokenCount < maxTokenCount ? "the end-of-turn token" : "--tokens";
  test(`generate.mjs matches ONNX Runtime on ${file}, and stops at ${stopReason}`, async () => {
    const options = [`--folder=${server.url}/llama`, `--file=onnx/${file}`, `--tokens=${maxTokenCount}`];
    assert.equal(await runExample("generate", prompt, ...options), `${text}\n`);
  });
}

test("transcribe.mjs matches Transformers on its default clip", async () => {
  const output = await runExample("transcribe", "--model", `${server.url}/whisper`);
  assert.deepEqual(output.trimEnd().split("\n"), expected.transcribe.speech);
});

test("transcribe.mjs matches Transformers on each 30 s window, with a local model and --language", async (t) => {
  const { source, lines } = expected.transcribe.chirp;
  const file = path.join(createTempDirectory(t), "chirp.wav");
  await runProgram("ffmpeg", ["-f", "lavfi", "-i", source, "-codec", "pcm_f32le", file]);
  const output = await runExample("transcribe", file, "--language=fr", `--model=${FIXTURES}/whisper`);
  assert.deepEqual(output.trimEnd().split("\n"), lines);
});

test("native.rs lists a checkpoint, and matches ONNX Runtime on zero inputs", async () => {
  await ensureRust();
  const paths = ["tests/checkpoint/fixtures/values.gguf", `${FIXTURES}/bert/onnx/model.onnx`];
  const output = await runProgram("cargo", ["run", "--quiet", "--locked", "--example=native", "--", ...paths]);
  assert.match(output, /^"ids": int16 \[5\]$/m);
  const [, valuesText] = /^"last_hidden_state": float32 \[1, 1, 16\], from (.*)$/m.exec(output) ?? assert.fail(output);
  const values = JSON.parse(valuesText);
  assert.equal(values.length, 4);
  for (const [index, value] of values.entries()) assertClose(value, expected.search.outputForZeros[index], 1e-4);
});
