import assert from "node:assert/strict";
import { test } from "node:test";
import { adapt, openCheckpoint, recommendedLoadPlan, recommendedLoadPolicy, Tensor } from "tensorspan";
import { serveForTest } from "../support/faulty-server.mjs";
import { createNumberedFile, createRecordingSource, fixture } from "./support.mjs";

const SIZE = 100_000;
const file = createNumberedFile(6, SIZE);

/** Opens a container of t0 to t5. `reads` lists the reads that follow. */
async function openContainer(policy) {
  const source = createRecordingSource(file);
  const { tensors } = await openCheckpoint(source, policy);
  assert.equal(source.reads.splice(0).length, 1);
  return {
    tensors,
    reads: source.reads,
    listResident: () =>
      tensors
        .names()
        .filter((name) => tensors.isResident(name))
        .join(),
  };
}

test("get caches and shares storage, and concurrent calls share a read", async () => {
  const { tensors, reads } = await openContainer();
  const [a, duplicate, b] = await Promise.all(["t1", "t1", "t2"].map((name) => tensors.get(name)));
  assert.deepEqual(
    reads.map(({ length }) => length),
    [2 * SIZE],
  );
  assert.deepEqual([a.data[0], b.data[0], a.readOnly], [1, 2, true]);
  assert.equal(a.data.buffer, duplicate.data.buffer);
  duplicate.dispose();
  assert.equal((await tensors.get("t1")).data.buffer, a.data.buffer);
  await assert.rejects(tensors.get("t9"), { status: "NotFound", message: /counted.*t9/ });
});

test("an evicted tensor stays valid for its owner, and is read again", async () => {
  const { tensors, reads, listResident } = await openContainer();
  await tensors.prefetch(["t3", "t4"]);
  const evicted = await tensors.get("t3");
  tensors.evict(["t3"]);
  assert.deepEqual([listResident(), tensors.residentBytes, reads.length], ["t4", SIZE, 1]);
  assert.deepEqual((await tensors.get("t3")).data, evicted.data);
  assert.equal(reads.length, 2);
  tensors.evict();
  assert.equal(tensors.residentBytes, 0);
});

test("a budget evicts the least recently used tensor", async () => {
  const { tensors, listResident } = await openContainer({ budgetBytes: 2.5 * SIZE });
  for (const name of ["t0", "t1", "t0", "t2"]) await tensors.get(name);
  assert.equal(listResident(), "t0,t2");
  assert.equal((await tensors.loadAll()).get("t5").data[0], 5);
  assert.equal(tensors.residentBytes, 2 * SIZE);
  await tensors.prefetch();
  assert.equal(listResident(), "t0,t1");
});

test("a sticky budget keeps the first tensors, and the rest for one use", async () => {
  const { tensors, reads, listResident } = await openContainer({ budgetBytes: 2 * SIZE, sticky: true });
  for (const name of tensors.names()) await tensors.get(name);
  await tensors.prefetch(["t4"]);
  assert.equal(listResident(), "t0,t1,t4");
  await tensors.get("t4");
  assert.deepEqual([listResident(), reads.length], ["t0,t1", 7]);
});

test("a prefetch without names stays within the budget", async () => {
  for (const [sticky, expected] of [
    [true, "t0,t3"],
    [false, "t0,t1"],
  ]) {
    const { tensors, reads, listResident } = await openContainer({ budgetBytes: 2.5 * SIZE, sticky });
    await tensors.get("t3");
    await tensors.prefetch();
    assert.equal(listResident(), expected);
    assert.ok(reads.reduce((sum, { length }) => sum + length, 0) <= 3 * SIZE);
  }
});

test("a failed or aborted read is not cached, and does not affect other callers", async (t) => {
  let faults = {};
  const server = await serveForTest(t, { "/m": file }, () => faults);
  const { tensors } = await openCheckpoint(`${server.url}/m`);
  faults = { status: 403 };
  await assert.rejects(tensors.loadAll(), { status: "PermissionDenied" });
  faults = {};
  const controller = new AbortController();
  const aborted = tensors.get("t2", { signal: controller.signal });
  const other = tensors.get("t2");
  controller.abort("stop");
  await assert.rejects(aborted, (reason) => reason === "stop");
  assert.equal((await other).data[0], 2);
});

test("loadInto fills slots, and reports every problem at once before it reads", async () => {
  const { tensors, reads } = await openContainer();
  const slot = Tensor.zeros([SIZE], { dtype: "uint8" });
  const invalidSlots = { t0: slot, t1: Tensor.zeros([2]), t2: { shape: [1] }, extra: slot };
  const message = /missing: extra; unexpected: t3, t4, t5; mismatched: t1 \(.*\), t2 \(/;
  await assert.rejects(tensors.loadInto(invalidSlots), { status: "InvalidArgument", message });
  assert.equal(reads.length, 0);
  const report = await tensors.loadInto({ t3: slot, t4: { dtype: "uint8" }, extra: {} }, { strict: false });
  assert.deepEqual([slot.data[SIZE - 1], report.tensors.get("t4").data[0]], [3, 4]);
  assert.deepEqual([report.missing, report.unexpected], [["extra"], ["t0", "t1", "t2", "t5"]]);
});

test("a subset selects, renames, and shares the cache", async () => {
  const { tensors, reads } = await openContainer();
  assert.deepEqual(tensors.subset(["t4", "t1"]).names(), ["t4", "t1"]);
  assert.deepEqual(tensors.subset("t2").names(), ["t2"]);
  assert.equal(tensors.subset((name) => name > "t3").totalBytes, 2 * SIZE);
  const renamed = tensors.subset({ prefix: "t", stripPrefix: true, rename: { 5: "last" } });
  assert.deepEqual(renamed.names(), ["0", "1", "2", "3", "4", "last"]);
  assert.equal((await renamed.get("last")).data.buffer, (await tensors.get("t5")).data.buffer);
  assert.equal(reads.length, 1);
  assert.throws(() => tensors.subset({ rename: () => "same" }), { status: "InvalidArgument" });
  assert.throws(() => tensors.subset({ prefixes: "t" }), { status: "InvalidArgument" });
  assert.throws(() => tensors.subset(["t9"]), { status: "NotFound" });
});

test("adapt renames, composes and drops without reading", async () => {
  const { tensors, reads } = await openContainer();
  const combine = ([weight, scale]) => Tensor.from(Float32Array.of(weight.data[0] * scale.data[0]));
  const compose = [{ to: "t2", parts: ["t2", "t3"], combine, dtype: "float32", shape: [1] }];
  const adapted = adapt(tensors, { rename: { t0: "t1", t1: "t0" }, compose, drop: /4$/ });
  assert.deepEqual([adapted.names(), adapted.entry("t2").bytes, reads.length], [["t1", "t0", "t2", "t5"], 4, 0]);
  assert.equal((await adapted.get("t0")).data[0], 1);
  const composed = await adapted.get("t2");
  assert.deepEqual([composed.data[0], tensors.isResident("t3")], [6, false]);
  assert.equal((await adapted.get("t2")).data.buffer, composed.data.buffer);

  const undeclared = adapt(tensors, { compose: [{ to: "x", parts: ["t0", "t1"], combine }] });
  await assert.rejects(undeclared.get("x"), { message: /dtype and shape/ });
  assert.throws(() => adapt(tensors, { rename: { t0: "t1" } }), { status: "InvalidArgument" });
  assert.throws(() => adapt(tensors, { drop: ["t9"] }), { status: "NotFound" });
});

test("every form of rule or slot is applied or rejected, never ignored", async () => {
  const { tensors, reads } = await openContainer();
  const pair = tensors.subset(/[01]$/g);
  assert.deepEqual(pair.names(), ["t0", "t1"]);
  assert.deepEqual(adapt(pair, { rename: new Map([["t0", "a"]]), drop: new Set(["t1"]) }).names(), ["a"]);
  assert.deepEqual(adapt(pair, { drop: "t0" }).names(), ["t1"]);
  for (const adapter of [null, { drop: { t0: true } }, { compose: {} }, { rename: [{ from: "t0", as: "a" }] }]) {
    assert.throws(() => adapt(pair, adapter), { status: "InvalidArgument" });
  }
  assert.throws(() => pair.subset(), { status: "InvalidArgument" });
  for (const call of [adapt, recommendedLoadPlan]) {
    assert.throws(() => call({ tensors }), { status: "InvalidArgument", message: /checkpoint\.tensors/ });
  }
  const slots = { t0: new Uint8Array(SIZE), t1: Tensor.zeros([SIZE], { dtype: "uint8", readOnly: true }) };
  await assert.rejects(pair.loadInto(slots), { status: "InvalidArgument", message: /t0 .*array.*t1 .*read-only/ });
  assert.equal(reads.length, 0);
});

test("reverseDims exposes a dense GGUF entry in C order, and keeps a quantized one", async () => {
  const openReversed = async (name) =>
    adapt((await openCheckpoint(fixture(name))).tensors, { rename: () => ({ reverseDims: true }) });
  const dense = await openReversed("values.gguf");
  const tensor = await dense.get("w");
  assert.deepEqual([dense.entry("w").shape, tensor.shape, tensor.isContiguous], [[2, 3], [2, 3], true]);
  assert.deepEqual((await (await openReversed("blocks.gguf")).get("q8_0")).shape, [64, 3]);
});

test("a load plan caches everything, streams beyond 80% of memory, or has no budget if memory is unknown", async () => {
  const { tensors } = await openContainer();
  const getPlan = (availableBytes) => recommendedLoadPlan(tensors, "webgpu", { availableBytes });
  assert.deepEqual(getPlan(750_000), { policy: { device: "webgpu", sticky: false }, budgetBytes: 600_000 });
  assert.deepEqual(getPlan(500_000), {
    policy: { device: "webgpu", sticky: true, budgetBytes: 400_000 },
    budgetBytes: 400_000,
  });
  assert.deepEqual(getPlan(undefined), { policy: { device: "webgpu", sticky: false }, budgetBytes: 0 });
  assert.deepEqual(recommendedLoadPolicy(tensors, "cpu"), { device: "cpu", sticky: false });
});
