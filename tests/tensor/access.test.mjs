import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { Tensor } from "tensorspan";

const invalidArgument = (message) => ({ name: "TensorspanError", status: "InvalidArgument", message });
const createMatrix = (options) => Tensor.from(Float32Array.of(1, 2, 3, 4, 5, 6), [2, 3], options);

test("bytes fills a caller's buffer, and rejects one that is too small", async () => {
  const columns = createMatrix().reverseDims();
  const into = new Float32Array(7).fill(9);
  assert.equal((await columns.bytes(into)).length, 24);
  assert.deepEqual([...into], [1, 4, 2, 5, 3, 6, 9]);
  await assert.rejects(columns.bytes(new Uint8Array(23)), invalidArgument(/needs 24 bytes, but `into` has 23/));
  await assert.rejects(columns.payloadBytes(new Uint8Array(23)), invalidArgument(/needs 24 bytes/));
});

test("cast and toRgb write to `into` if it is large enough, aligned and disjoint", async () => {
  const tensor = createMatrix();
  const into = new Int16Array(7).fill(9);
  assert.equal((await tensor.cast("int16", { into })).data.buffer, into.buffer);
  assert.deepEqual([...into], [1, 2, 3, 4, 5, 6, 9]);
  await assert.rejects(tensor.cast("int32", { into }), invalidArgument(/needs 24 bytes/));
  await assert.rejects(tensor.cast("int32", { into: tensor.data }), invalidArgument(/overlap/));
  await assert.rejects(tensor.cast("int16", { into: new Uint8Array(into.buffer, 1) }), invalidArgument(/aligned/));

  const gray = Tensor.fromPlanes({ format: "I420", width: 1, height: 1, data: Uint8Array.of(70, 128, 128) });
  const rgb = new Uint8Array(6);
  await gray.toRgb({ into: rgb, range: "full" });
  await gray.plane("U").toRgb({ into: rgb.subarray(3) });
  assert.deepEqual([...rgb], [70, 70, 70, 128, 128, 128]);
});

test("copies do not alias their source, even if it is a Node Buffer", async () => {
  const source = Buffer.from([1, 2]);
  const tensor = Tensor.from(source);
  const copies = [await tensor.bytes(), await tensor.toArray(), (await tensor.clone()).data];
  copies.push((await tensor.to("cpu", { force: true })).data);
  source.fill(0);
  for (const copy of copies) assert.deepEqual([...copy], [1, 2]);
});

test("read and write accept a shorter array, and reject a longer one or another dtype", async () => {
  const tensor = createMatrix();
  const columns = tensor.reverseDims();
  const prefix = new Float32Array(3);
  await columns.read(prefix);
  assert.deepEqual([...prefix], [1, 4, 2]);
  await columns.write(Float32Array.of(7, 8));
  assert.deepEqual([...tensor.data], [7, 2, 3, 8, 5, 6]);
  await columns.write(tensor.data);
  assert.deepEqual([...tensor.data], [7, 3, 5, 2, 8, 6]);
  await assert.rejects(tensor.read(new Float32Array(7)), invalidArgument(/has only 24/));
  await assert.rejects(tensor.write(new Float32Array(7)), invalidArgument(/has only 24/));
  await assert.rejects(
    tensor.write(new Float64Array(1)),
    invalidArgument(/dtype float64, but the tensor has dtype float32/),
  );
});

test("operations run in the order they were called", async () => {
  const tensor = createMatrix();
  const before = tensor.reverseDims().toArray();
  tensor.slice(null, 1).clear();
  const between = tensor.toArray();
  tensor.write(Float32Array.of(9));
  assert.throws(() => tensor.data, { status: "Unavailable" });
  assert.deepEqual([...(await tensor.toArray())], [9, 0, 3, 4, 0, 6]);
  assert.deepEqual([...(await between)], [1, 0, 3, 4, 0, 6]);
  assert.deepEqual([...(await before)], [1, 4, 2, 5, 3, 6]);
});

test("a read-only tensor and its views reject every write, and a clone is writable", async () => {
  const row = createMatrix({ readOnly: true }).slice(0);
  for (const write of [row.write(new Float32Array(1)), row.clear(), row.lock("write"), row.lock("readWrite")]) {
    await assert.rejects(write, invalidArgument(/clone\(\)/));
  }
  await (await row.clone()).clear();
  assert.deepEqual([...row.data], [1, 2, 3]);
});

test("a lock writes back on unlock, and rejects conflicting access", async () => {
  const tensor = createMatrix();
  const columns = tensor.reverseDims();
  const writeMapping = await columns.lock("write");
  writeMapping.data[1] = 40;
  await assert.rejects(tensor.lock("read"), invalidArgument(/locked for write/));
  await assert.rejects(tensor.bytes(), invalidArgument(/locked for write/));
  await writeMapping.unlock();
  assert.deepEqual([...tensor.data], [1, 2, 3, 40, 5, 6]);
  assert.throws(() => writeMapping.data, invalidArgument(/unlocked/));
  await assert.rejects(writeMapping.unlock(), invalidArgument(/unlocked/));

  const readMapping = await columns.lock("read");
  readMapping.data.fill(0);
  await assert.rejects(tensor.lock("read"), invalidArgument(/already locked/));
  await assert.rejects(tensor.clear(), invalidArgument(/locked for read/));
  await readMapping.unlock();
  assert.equal(tensor.data[0], 1);
  await assert.rejects(tensor.lock("rw"), invalidArgument(/got rw/));
});

test("readers wait for the event, and its producer can write", async () => {
  const tensor = Tensor.zeros([2]);
  assert.equal(tensor.event, undefined);
  tensor.setEvent(setImmediate().then(() => tensor.write(Float32Array.of(1, 2))));
  assert.throws(() => tensor.slice(0).data, { status: "Unavailable", message: /event/ });
  const [array, ready] = await Promise.all([tensor.toArray(), tensor.contiguous()]);
  assert.deepEqual([...array, ...ready.data], [1, 2, 1, 2]);

  tensor.setEvent(Promise.reject(new Error("no camera")));
  await assert.rejects(tensor.bytes(), { status: "Unavailable", message: /no camera/ });
  await assert.rejects(tensor.lock("read"), { status: "Unavailable" });
  tensor.clearEvent();
  await (await tensor.lock("read")).unlock();
});

test("dispose invalidates a tensor and its views, but not other owners", async () => {
  const tensor = createMatrix();
  const view = tensor.slice(0);
  const owners = [tensor.duplicate(), await tensor.to("cpu"), tensor.slice(0).duplicate()];
  tensor.slice(1).dispose();
  const pendingRead = tensor.reverseDims().toArray();
  tensor.dispose();
  tensor.dispose();
  assert.throws(() => tensor.data, { status: "InvalidArgument", code: "Disposed" });
  assert.throws(() => tensor.reshape([6]), invalidArgument(/after dispose/));
  await assert.rejects(tensor.to("cpu"), invalidArgument(/after dispose/));
  await assert.rejects(view.bytes(), invalidArgument(/view of a disposed tensor/));
  assert.deepEqual([...owners.map((owner) => owner.data[1]), (await pendingRead)[1]], [2, 2, 2, 4]);
});

test("fromRequirements fills in dynamic dimensions", async () => {
  const requirements = { dtype: "int64", shape: ["batch", 3] };
  for (const sizes of [{ batch: 2 }, [2, 3]]) {
    assert.deepEqual((await Tensor.fromRequirements(requirements, { sizes })).data, new BigInt64Array(6));
  }
  await assert.rejects(Tensor.fromRequirements(requirements), invalidArgument(/axis 0 of \[batch, 3]/));
  await assert.rejects(Tensor.fromRequirements(requirements, { sizes: [2, 4] }), invalidArgument(/must be 3, got 4/));
});

async function postThroughChannel(tensor) {
  const { port1, port2 } = new MessageChannel();
  const { message, transfer } = tensor.toMessage();
  port1.postMessage(message, transfer);
  const [received] = await once(port2, "message");
  port2.close();
  return Tensor.fromMessage(received);
}

test("a message transfers the memory, with its layout and labels", async () => {
  const data = Uint8Array.of(1, 2, 3, 4, 5, 6);
  const sent = Tensor.from(data, [2, 3], { semantic: { kind: "image" }, route: { name: "y", index: 1 } }).reverseDims();
  const received = await postThroughChannel(sent);
  assert.equal(data.length, 0);
  assert.deepEqual(
    [`${received}`, await received.toNested()],
    [
      `${sent}`,
      [
        [1, 4],
        [2, 5],
        [3, 6],
      ],
    ],
  );
  assert.throws(() => sent.validate(), invalidArgument(/transferred/));

  const pixels = Uint8Array.of(1, 2, 0, 3, 4, 0, 5, 6, 0);
  const planes = [{ stride: 3 }, { stride: 3 }];
  const image = await postThroughChannel(
    Tensor.fromPlanes({ format: "NV12", width: 2, height: 2, data: pixels, planes }),
  );
  assert.deepEqual([pixels.length, ...(await image.payloadBytes())], [0, 1, 2, 3, 4, 5, 6]);
});

test("a message copies memory that the tensor does not cover or may not modify", async () => {
  const writable = createMatrix();
  const readOnly = createMatrix({ readOnly: true });
  assert.deepEqual([...(await postThroughChannel(writable.slice(1))).data], [4, 5, 6]);
  assert.deepEqual(
    [...(await (await postThroughChannel(writable.slice(null, [null, null, 2]))).toArray())],
    [1, 3, 4, 6],
  );
  assert.deepEqual((await postThroughChannel(readOnly)).data, writable.data);
  assert.equal(readOnly.data.length, 6);
  const subByte = await Tensor.from([1, 2, 3, 4, 5, 6, 7], [7], { dtype: "uint4" }).contiguous();
  assert.deepEqual(await (await postThroughChannel(subByte.slice([3]))).toNested(), [4, 5, 6, 7]);

  const shared = new Float32Array(new SharedArrayBuffer(8));
  (await postThroughChannel(Tensor.from(shared))).data[1] = 5;
  assert.equal(shared[1], 5);
});

test("a corrupt message is rejected", () => {
  const { message } = createMatrix().toMessage();
  for (const corrupt of [
    null,
    {},
    { ...message, shape: [9, 9] },
    { ...message, dtype: 3 },
    { ...message, planes: [0] },
  ]) {
    assert.throws(() => Tensor.fromMessage(corrupt), invalidArgument(/./));
  }
});
