import assert from "node:assert/strict";
import fs from "node:fs";
import { test } from "node:test";
import { encodeGguf, encodeSafetensors, Tensor } from "tensorspan";
import { encodeTinyConvnet, encodeTinyLlama } from "../../scripts/build/samples.mjs";
import { fixture } from "../checkpoint/support.mjs";
import { serveForTest } from "../support/faulty-server.mjs";
import {
  createLlamaAndQuantization,
  createShardedRepository,
  createTensor,
  createUnhealthyCheckpoint,
  serveHub,
  UNAUTHORIZED_TOKEN,
} from "../support/models.mjs";
import { createWorkspace } from "./support.mjs";

test("inspect describes a GGUF with its layers grouped, and detects an ONNX file by content", async (t) => {
  const { runCommand } = createWorkspace(t, {
    "my model.GGUF": await encodeTinyLlama(),
    "net.bin": encodeTinyConvnet(),
  });
  const { status, stdout, stderr } = await runCommand("inspect", "my model.GGUF", "--context", "1000");
  assert.deepEqual([status, stderr], [0, ""]);
  // 2 layers, 2 heads of 16, keys and values, 2 bytes each.
  assert.match(stdout, /KV cache \(float16\) +256 kB/);
  assert.match(stdout, /blk\.\[0–1\]\.attn_k\.weight +q8_0 +64 × 32 +×2/);
  assert.match((await runCommand("inspect", "net.bin")).stdout, /image +float32 +batch × 3 × 64 × 64/);
});

test("inspect --json opens a directory, a shard and a repository as the same model", async (t) => {
  const files = await createShardedRepository();
  const hub = await serveHub(files, "secret");
  t.after(hub.close);
  const { inspectModel } = createWorkspace(t, files, { HF_ENDPOINT: hub.url, HF_TOKEN: "secret" });
  for (const address of [".", "model-00002-of-00002.safetensors", "acme/llama"]) {
    const { overview, memory, tensors } = await inspectModel(address);
    assert.deepEqual(
      [overview.architecture, overview.parameters, tensors.length, memory.cacheBytes],
      ["LlamaForCausalLM", 32, 2, 256_000],
    );
  }
});

test("inspect --scan lists its findings and exits with 1", async (t) => {
  const { runCommand } = createWorkspace(t, { "a.safetensors": await createUnhealthyCheckpoint() });
  const { status, stdout } = await runCommand("inspect", "a.safetensors", "--scan", "--json");
  assert.equal(status, 1);
  assert.deepEqual(
    JSON.parse(stdout).findings.map(({ name, problems }) => `${name}: ${problems}`),
    ["broken: 2 NaNs,1 Inf", "zero: dead: all zero", "flat: dead: constant"],
  );
  assert.deepEqual(JSON.parse(stdout).findings[0].firstIndices, [[1], [3]]);
});

test("inspect --scan prints its findings so far if a read fails, with indices in the order of a GGUF", async (t) => {
  const broken = createTensor([2, 3], (index) => (index === 2 ? NaN : index)).reverseDims();
  const files = { "/m.gguf": await encodeGguf({ broken, large: Tensor.zeros([4 << 20]) }) };
  // The connection drops after the first tensor, which shares its request with the second one.
  const getFault = ({ headers }) => {
    const [start, end] = headers.range.match(/\d+/g).map(Number);
    if (end < 8 << 20) return {};
    return start < 1000 ? { dropAfter: 1000 } : { status: 503, headers: { "retry-after": "0" } };
  };
  const { url } = await serveForTest(t, files, getFault);
  const { status, stdout, stderr } = await createWorkspace(t).runCommand(
    "inspect",
    `${url}/m.gguf`,
    "--scan",
    "--no-cache",
  );
  assert.deepEqual([status, stdout], [2, "Health of the first 1 of 2 tensors\n  broken  1 NaN  first at [2, 0]\n\n"]);
  assert.match(stderr, /503/);
});

test("a Trainer directory opens its latest checkpoint, and a corrupt model is not skipped", async (t) => {
  const { getPath, writeFile, inspectModel, assertFails } = createWorkspace(t, { "training_args.bin": "arguments" });
  for (const step of [500, 1000]) {
    fs.mkdirSync(getPath(`checkpoint-${step}`));
    writeFile(`checkpoint-${step}/model.safetensors`, await encodeSafetensors({ [step]: createTensor([1]) }));
  }
  writeFile("vocabulary.bin", "This file is not a model, although its name could be that of one.");
  const { tensors, stderr } = await inspectModel(".");
  assert.equal(tensors[0].name, "1000");
  assert.match(stderr, /warning: vocabulary\.bin.*Opened checkpoint-1000\/model\.safetensors instead/);
  writeFile("model.gguf", (await encodeTinyLlama()).subarray(0, 20_000));
  await assertFails(["inspect", "."], /model\.gguf.*truncated/);
});

test("a gated repository has one message for each kind of token", async (t) => {
  const hub = await serveHub({ "m.gguf": await encodeTinyLlama() }, "secret", { isGated: true });
  t.after(hub.close);
  for (const [token, message] of [
    ["", /401: the repository is gated.*HF_TOKEN/s],
    ["wrong", /401: the token is invalid/],
    [UNAUTHORIZED_TOKEN, /403: the token has no access/],
  ]) {
    const { assertFails } = createWorkspace(t, {}, { HF_ENDPOINT: hub.url, HF_TOKEN: token });
    await assertFails(["inspect", "acme/llama"], message);
    await assertFails(["serve", "acme/llama", "--port", "0"], message);
  }
});

test("control characters from a file are escaped", async (t) => {
  const file = await encodeSafetensors({ "a\x1b[31m\nb": createTensor([1]) });
  const { stdout } = await createWorkspace(t, { "a.safetensors": file }).runCommand("inspect", "a.safetensors");
  assert.ok(stdout.includes("a\\u001b[31m\\nb"));
});

test("diff measures quantization error across formats, and exits with 1 on a difference", async (t) => {
  const [original, quantized] = await createLlamaAndQuantization();
  const { runCommand } = createWorkspace(t, { "a.safetensors": original, "b.gguf": quantized });
  const { status, stdout } = await runCommand("diff", "a.safetensors", "b.gguf", "--json");
  assert.equal(status, 1);
  const actual = JSON.parse(stdout).tensors.map(({ status, error }) => [status, error?.relativeError.toFixed(6)]);
  assert.deepEqual(actual, [
    ["same", "0.000000"],
    ["dtype", "0.200000"],
    ["shape", undefined],
    ["removed", undefined],
    ["added", undefined],
  ]);
  assert.equal((await runCommand("diff", "b.gguf", "b.gguf")).status, 0);
});

test("errors go to stderr, with status 2", async (t) => {
  const hub = await serveHub({}, "secret");
  t.after(hub.close);
  const files = { "a.safetensors": "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n" };
  const { assertFails } = createWorkspace(t, files, { HF_ENDPOINT: hub.url });
  await assertFails(["inspect", "a.safetensors"], /a\.safetensors.*git lfs pull/);
  await assertFails(["inspect", "models/missing.gguf"], /no such file/);
  await assertFails(["inspect", "acme/llama"], /HF_TOKEN/);
  await assertFails(["inspect", "a.safetensors", "--jsn"], /--jsn.*Usage/s);
  await assertFails(["convert", "a.safetensors", "b.txt"], /extension/);
  await assertFails([], /Usage/);
});

test("inspect lists the Python names that a pickle references", async (t) => {
  const { runCommand, inspectModel } = createWorkspace(t, { "last.ckpt": fixture("objects.pt") });
  assert.match((await runCommand("inspect", "last.ckpt")).stdout, /Python names.*\n(.+\n)* +posix\.system\n/);
  assert.ok((await inspectModel("last.ckpt")).overview.foreignNames.includes("argparse.Namespace"));
});
