// The number of requests and bytes that readers cost on a server that answers a range request with the entire file.
import assert from "node:assert/strict";
import { test } from "node:test";
import { encodeAudio, loadAudio, OnnxModel, openSafetensors } from "tensorspan";
import { createNumberedFile } from "../checkpoint/support.mjs";
import { serveForTest } from "../support/faulty-server.mjs";
import { OnnxWriter } from "../support/onnx-writer.mjs";
import { createRandomBytes } from "../support/scratch.mjs";
import { openReader } from "./internals.mjs";

const IGNORES_RANGE = { ignoreRange: true };

test("OnnxModel.peek reads the file once", async (t) => {
  const writer = new OnnxWriter();
  let value = writer.addInput("x", "float32", [1, 256]);
  for (let layer = 0; layer < 60; layer++) {
    value = writer.addNode("MatMul", [value, writer.addWeight([256, 256], new Float32Array(256 * 256))]);
  }
  writer.addOutput("y", "float32", [1, 256]);
  const server = await serveForTest(t, { "/m": writer.encode() }, IGNORES_RANGE);
  assert.equal((await OnnxModel.peek(`${server.url}/m`)).initializers.size, 60);
  assert.equal(server.requests.length, 1);
});

test("loadAudio reads the file once", async (t) => {
  const frameCount = 3_000_000;
  const server = await serveForTest(
    t,
    { "/a": await encodeAudio(new Float32Array(frameCount), 16_000) },
    IGNORES_RANGE,
  );
  assert.equal((await loadAudio(`${server.url}/a`)).info.frames, frameCount);
  assert.equal(server.requests.length, 1);
});

test("tensors in any order cost a bounded number of passes", async (t) => {
  const count = 40;
  const file = createNumberedFile(count, 500_000);
  const orders = [(step) => step, (step) => count - 1 - step, (step) => (step * 17) % count];
  for (const getIndex of orders) {
    const server = await serveForTest(t, { "/m": file }, IGNORES_RANGE);
    const { tensors } = await openSafetensors(`${server.url}/m`);
    for (let step = 0; step < count; step++) {
      const { data } = await tensors.get(`t${getIndex(step)}`);
      assert.deepEqual([data[0], data.at(-1)], [getIndex(step), getIndex(step)]);
    }
    assert.ok(server.requests.length <= 4, `${server.requests.length} requests`);
  }
});

test("a single 200 response does not disable ranges", async (t) => {
  const file = createRandomBytes(40_000_000);
  for (const ignoredIndex of [0, 1]) {
    const server = await serveForTest(t, { "/a": file }, ({ index }) => index === ignoredIndex && IGNORES_RANGE);
    const reader = await openReader(`${server.url}/a`);
    for (const offset of [0, 39_000_000, 20_000_000, 30_000_000]) {
      assert.deepEqual(await reader.read(offset, 100), file.subarray(offset, offset + 100));
    }
    assert.ok(server.requests.every(({ headers }) => headers.range));
    assert.ok(server.bytesSent() < file.length / 2);
  }
});
