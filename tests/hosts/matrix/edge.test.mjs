// The example worker with the real int8 MiniLM: its results, its memory, and wrangler's build of it.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Tokenizer } from "@huggingface/tokenizers";
import * as ort from "onnxruntime-web";
import { downloadFromHub } from "../../../bench/onnx/models.mjs";
import { ensureHostTools, ensureNode } from "../../../scripts/tools/runtimes.mjs";
import { join, u32, u64 } from "../../checkpoint/support.mjs";
import { addExample, createShardedModel, HUB, startExample } from "../edge.mjs";
import { createProject } from "../project.mjs";
import { listShippedModules } from "../shipped.mjs";
import { bundleWorker } from "../workerd.mjs";
import { connectHeapProbe } from "./heap.mjs";

const SAMPLE_INTERVAL_MS = 100;

const project = createProject();
const entryPoint = addExample(project);
const objects = {};
for (const file of ["onnx/model_quantized.onnx", "tokenizer.json", "tokenizer_config.json"]) {
  objects[`all-MiniLM-L6-v2/${path.basename(file)}`] = fs.readFileSync(
    await downloadFromHub("Xenova/all-MiniLM-L6-v2", file),
  );
}

/** Returns onnxruntime's sum of the hidden states for each text. */
async function computeReferenceVectors(texts) {
  const [model, ...configs] = Object.values(objects);
  const tokenizer = new Tokenizer(...configs.map((config) => JSON.parse(config)));
  ort.env.wasm.numThreads = 1;
  const session = await ort.InferenceSession.create(model);
  const vectors = [];
  for (const text of texts) {
    const { ids } = tokenizer.encode(text);
    const createRow = (getValue) => new ort.Tensor(BigInt64Array.from(ids.map(getValue), BigInt), [1, ids.length]);
    const inputs = {
      input_ids: createRow((id) => id),
      attention_mask: createRow(() => 1),
      token_type_ids: createRow(() => 0),
    };
    const { data } = (await session.run(inputs)).last_hidden_state;
    vectors.push(
      Array.from({ length: 384 }, (_, dimension) =>
        ids.reduce((sum, _, token) => sum + data[384 * token + dimension], 0),
      ),
    );
  }
  await session.release();
  return vectors;
}

/** Returns a GGUF whose header, a vocabulary, is just within the worker's limit of 16 MiB. */
function createLargeHeaderGguf() {
  const tokens = 830_000;
  const vocabulary = "\x0c\0\0\0\0\0\0\0twelve bytes".repeat(tokens);
  return join(
    "GGUF",
    u32(3),
    u64(0),
    u64(1),
    u64(21),
    "tokenizer.ggml.tokens",
    u32(9),
    u32(8),
    u64(tokens),
    vocabulary,
  );
}

test("built by wrangler, it embeds text as onnxruntime does", async (t) => {
  const wrangler = path.join(ensureHostTools(), "node_modules/wrangler/bin/wrangler.js");
  const outdir = project.getPath("upload");
  await project.run(await ensureNode(24), wrangler, "deploy", "--dry-run", "--cwd=edge", `--outdir=${outdir}`);
  assert.deepEqual(await listShippedModules(project, outdir), ["checkpoint", "runtime", "tensor"]);
  const texts = ["How do I bake bread?", "The night train reaches Vienna dimension dawn.", "Ça coûte 12 € à 東京"];
  const { embeddings } = await (await startExample(t, outdir, { objects })).requestEmbeddings({ texts });
  for (const [index, expected] of (await computeReferenceVectors(texts)).entries()) {
    const cosine =
      expected.reduce((dot, value, dimension) => dot + value * embeddings[index][dimension], 0) /
      Math.hypot(...expected);
    t.diagnostic(`cosine with onnxruntime: ${cosine.toFixed(4)}`);
    // Every layer requantizes its activations to 8 bits, so a 1-ulp difference can change a quantized value.
    assert.ok(Math.abs(cosine - 1) < 0.01, texts[index]);
  }
});

// The layout of DeepSeek-V3: 163 shards, whose index lists 92,000 tensors in 9 MB.
const large = createShardedModel("large", 163, 564);
const files = { ...large.files, "large-header.gguf": createLargeHeaderGguf() };
const bundle = await bundleWorker(entryPoint, project.getPath("deployed"));

async function requestShardedSummary(example) {
  const response = await example.requestSummary({ url: `${HUB}/${large.index}` });
  assert.deepEqual(response.summary, large.summary);
  return response;
}
const requestLargeHeader = (example) => example.requestSummary({ url: `${HUB}/large-header.gguf` });
const requestEmbedding = (example) =>
  example.requestEmbeddings({ texts: ["a long text ".repeat(200)], truncate: true });

for (const [title, requests] of Object.entries({
  "an embedding of 256 tokens": [requestEmbedding],
  "a summary of 163 shards": [requestShardedSummary],
  "a summary of a 16 MiB header": [requestLargeHeader],
  "twelve concurrent requests": [
    requestLargeHeader,
    requestLargeHeader,
    requestLargeHeader,
    requestLargeHeader,
    requestShardedSummary,
    ...Array(7).fill(requestEmbedding),
  ],
})) {
  test(`a cold worker stays within its limits for ${title}`, async (t) => {
    const example = await startExample(t, bundle, { files, objects, inspectorPort: 0 });
    const heap = await connectHeapProbe(t, example.worker);
    const pending = Promise.all(requests.map((request) => request(example)));
    const settled = Promise.allSettled([pending]);
    let heapBytes = 0;
    do heapBytes = Math.max(heapBytes, await heap.measureLiveBytes());
    while (!(await Promise.race([settled, sleep(SAMPLE_INTERVAL_MS)])));

    const responses = await pending;
    for (const { status, error } of responses) assert.equal(status, 200, error);
    // Wasm memory never shrinks, so its size at the end is its peak.
    const wasm = Math.max(...responses.map(({ wasmBytes }) => wasmBytes));
    t.diagnostic(`${Math.round((heapBytes + wasm) / 1e6)} MB, of which wasm has ${Math.round(wasm / 1e6)}`);
    assert.ok(heapBytes > 1e6 && wasm > 1e6 && heapBytes + wasm < 128e6, `${heapBytes} + ${wasm} bytes`);
    if (responses.length > 1) return;
    t.diagnostic(`subrequests: ${responses[0].subrequests}`);
    assert.ok(Math.max(...responses[0].subrequests) <= 50);
  });
}
