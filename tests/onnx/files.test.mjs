import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import test from "node:test";
import { OnnxModel, Tensor } from "tensorspan";
import { serve } from "../../scripts/serve.mjs";
import { OnnxWriter } from "../support/onnx-writer.mjs";
import { createRandomBytes, createTempDirectory } from "../support/scratch.mjs";
import { assertClose, createRandomTensor, createResidualNetwork, runOnce } from "./models.mjs";

const fixture = new Uint8Array(fs.readFileSync(new URL("fixtures/document.onnx", import.meta.url)));
const network = createResidualNetwork(4, 256);
const x = createRandomTensor([2, 256]);
const y = network.compute(x.data);

async function assertComputes(model) {
  assertClose((await runOnce(model, { x })).y.data, y);
}

test("open takes one request, and peek skips the weights but can still run", async (t) => {
  const site = await serve({ files: { "/model.onnx": network.file } });
  t.after(site.close);
  await assertComputes(await OnnxModel.open(`${site.url}/model.onnx`));
  assert.deepEqual(site.requests, [{ path: "/model.onnx", range: undefined }]);

  let loaded = 0;
  const peeked = await OnnxModel.peek(`${site.url}/model.onnx`, {
    onProgress: (progress) => (loaded = progress.loaded),
  });
  assert.equal(peeked.nodes().length, 12);
  assert.equal(peeked.initializers.totalBytes, 4 * 256 * 256 * 4);
  assert.ok(loaded < network.file.length / 8, `${loaded} bytes were read`);
  assert.deepEqual((await peeked.initializers.get("weight2")).data, network.weights[2]);
  await assertComputes(peeked);
});

test("open followed by save writes identical bytes", async (t) => {
  const file = path.join(createTempDirectory(t), "copy.onnx");
  for (const model of [await OnnxModel.open(fixture), await OnnxModel.peek(new Blob([fixture]))]) {
    assert.deepEqual(await model.encode(), fixture);
    await model.save(file);
    assert.deepEqual(new Uint8Array(fs.readFileSync(file)), fixture);
  }
});

test("an edit that is undone loses nothing", async () => {
  const model = await OnnxModel.open(fixture);
  const undone = await model.rename("hidden", "other").rename("other", "hidden").encode();
  // Fields may have moved within a tensor, which changes neither the length nor the bytes that occur.
  assert.deepEqual(undone.toSorted(), fixture.toSorted());
  assert.deepEqual((await OnnxModel.open(undone)).nodes(), (await OnnxModel.open(fixture)).nodes());
});

test("a model that exceeds the threshold is saved with external data", async (t) => {
  const directory = createTempDirectory(t);
  const model = await OnnxModel.open(network.file, { externalDataThreshold: 500_000 });
  await model.save(path.join(directory, "large.onnx"));
  await model.save(path.join(directory, "small.onnx"), { externalDataThreshold: 5_000_000 });
  assert.deepEqual(fs.readdirSync(directory).sort(), ["large.onnx", "large.onnx.data", "small.onnx"]);
  const data = fs.readFileSync(path.join(directory, "large.onnx.data"));
  assert.deepEqual(data, Buffer.concat(network.weights.map((weight) => Buffer.from(weight.buffer))));

  const reopened = await OnnxModel.open(path.join(directory, "large.onnx"));
  await assertComputes(reopened);
  assert.deepEqual(await reopened.encode(), network.file);
});

test("a model and its external data are saved to streams", async () => {
  const sinks = [[], []];
  const [target, data] = sinks.map((chunks) => new WritableStream({ write: (chunk) => void chunks.push(chunk) }));
  const model = await OnnxModel.open(network.file);
  await assert.rejects(model.save(target, { externalData: {} }), /needs a `target`/);
  await assert.rejects(
    model.save(target, { externalData: { target: data, location: "../w" } }),
    /inside the same directory/,
  );
  await model.save(target, { externalData: { target: data, location: "w.bin" } });
  await assertComputes(await OnnxModel.open([new File(sinks[0], "m.onnx"), new File(sinks[1], "w.bin")]));
});

test("a weight larger than a chunk is saved completely", async (t) => {
  const file = path.join(createTempDirectory(t), "long.onnx");
  const bytes = createRandomBytes(35_000_001);
  const model = (await OnnxModel.create()).addInitializer("long", Tensor.from(bytes)).addOutput("long");
  await model.save(file);
  await (await OnnxModel.peek(file)).save(file, { externalData: {} });
  assert.ok(fs.readFileSync(`${file}.data`).equals(bytes));
});

for (const externalData of [undefined, {}]) {
  test(`the opened file can be overwritten, ${externalData ? "with" : "without"} external data`, async (t) => {
    const file = path.join(createTempDirectory(t), "model.onnx");
    await (await OnnxModel.open(network.file)).save(file, { externalData });
    const model = await OnnxModel.peek(file);
    const stale = await OnnxModel.peek(file);
    const streaming = await model.compile({ device: "cpu", weights: { sticky: true } });
    t.after(() => streaming.dispose());
    // This moves every other weight, in the model's file and in the data.
    const first = await model.initializers.get("weight0");
    model.removeInitializer("weight0").addInitializer("spare", first).addInitializer("weight0", first);
    await model.setMetadata("edition", "2").save(file, { externalData });
    await model.setMetadata("edition", "third").save(file, { externalData });

    await assertComputes(model);
    await assertComputes(await OnnxModel.open(file));
    const changed = { code: "FileChanged", message: /changed after it was opened/ };
    await assert.rejects(stale.compile({ device: "cpu" }), changed);
    await assert.rejects(streaming.run({ x }), changed);
  });
}

test("a failed save leaves the existing files unchanged", async (t) => {
  const directory = createTempDirectory(t);
  const file = path.join(directory, "model.onnx");
  await (await OnnxModel.open(fixture)).save(file, { externalData: {} });
  const readDirectory = () =>
    fs.readdirSync(directory).map((name) => [name, fs.readFileSync(path.join(directory, name))]);
  const before = readDirectory();
  let isOffline = false;
  const read = async (offset, length) => {
    if (isOffline) throw new Error("offline");
    return network.file.subarray(offset, offset + length);
  };
  const model = await OnnxModel.peek({ size: network.file.length, read });
  isOffline = true;
  await assert.rejects(model.save(file, { externalData: {} }), /offline/);
  assert.deepEqual(readDirectory(), before);
});

test("external data may exceed 4 GiB, but cannot then be encoded as one file", async () => {
  const largeOffset = 5 * 2 ** 30;
  const values = Float32Array.of(1, -2, 3);
  const writer = new OnnxWriter();
  writer.addExternalWeight([1024, largeOffset / 4096], { location: "data", offset: 0, length: largeOffset });
  writer.addNode("Neg", [writer.addExternalWeight([3], { location: "data", offset: largeOffset, length: 12 })]);
  writer.addOutput("y", "float32", [3]);
  const file = writer.encode();
  const read = async (offset) =>
    offset === largeOffset ? new Uint8Array(values.buffer) : assert.fail(`read at ${offset}`);
  const model = await OnnxModel.open({
    size: file.length,
    read: async (offset, length) => file.subarray(offset, offset + length),
    sibling: () => ({ size: largeOffset + 12, read }),
  });
  assert.equal(model.initializers.totalBytes, largeOffset + 12);
  assert.deepEqual((await runOnce(model, {})).y.data, Float32Array.of(-1, 2, -3));
  await assert.rejects(model.encode(), { status: "ResourceExhausted", message: /Save to a path/ });
});

test("a corrupt file results in a typed error or a model, never a crash", async () => {
  const offsets = new Uint16Array(createRandomBytes(600, 7).buffer);
  for (const [round, offset] of offsets.entries()) {
    const bytes = fixture.slice();
    // Most of the file is weights, so half of the changes go to the graph at its start and its end.
    bytes[round % 2 ? offset % bytes.length : (bytes.length - 250 + (offset % 500)) % bytes.length] ^= 1 << (round % 8);
    try {
      const model = await OnnxModel.open(bytes);
      await model.encode();
      model.nodes();
      await model.setMetadata("a", "b").encode();
      model.validate();
    } catch (error) {
      assert.equal(error.name, "TensorspanError", error.stack);
      assert.notEqual(error.status, "Internal", error.message);
    }
  }
});

test("external weights that pass through reused arrays keep their own values", async (t) => {
  // Two weights of the largest size exceed the pool, and each size recurs.
  const lengths = [1000, 1000, 300_000, 2_500_000, 300_000, 2_600_000, 1000, 2_500_000];
  const writer = new OnnxWriter();
  const indices = writer.addInput("indices", "int64", [2]);
  let offset = 0;
  const weights = lengths.map((length, index) => {
    const weight = writer.addExternalWeight([length], { location: "data", offset, length: 4 * length });
    offset += 4 * length;
    writer.addNode("Gather", [weight, indices]);
    writer.addOutput(`y${index}`, "float32", [2]);
    return Buffer.from(new Float32Array(length).fill(index + 1).buffer);
  });
  const site = await serve({ files: { "/model.onnx": writer.encode(), "/data": Buffer.concat(weights) } });
  t.after(site.close);
  const model = await OnnxModel.open(`${site.url}/model.onnx`);
  const outputs = await runOnce(model, { indices: Tensor.from(BigInt64Array.of(0n, -1n), [2]) });
  for (const index of lengths.keys()) assert.deepEqual([...outputs[`y${index}`].data], [index + 1, index + 1]);
});
