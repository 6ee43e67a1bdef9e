// The abort or failure of one read must not reach another read, or the caller after the rejection.
import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate as nextTurn } from "node:timers/promises";
import { openCheckpoint } from "tensorspan/checkpoint";
import { fixture } from "../checkpoint/support.mjs";
import { serveForTest } from "../support/faulty-server.mjs";
import { createRandomBytes } from "../support/scratch.mjs";
import { openReader } from "./internals.mjs";

const file = createRandomBytes(1_000_000);
const DISTANT_RANGES = [0, 300_000, 600_000].map((offset) => ({ offset, length: 10 }));

/** A `ByteSource` that ignores the signal. Each read waits for the test to call its entry in `pendingReads`. */
function createManualSource() {
  const pendingReads = [];
  const read = (offset, length) =>
    new Promise((resolve, reject) => {
      pendingReads.push((error) => (error ? reject(error) : resolve(file.slice(offset, offset + length))));
    });
  const waitForReads = async (count) => {
    while (pendingReads.length < count) await nextTurn();
  };
  return { size: file.length, read, pendingReads, waitForReads };
}

test("nothing is delivered or reported after an abort", async () => {
  const source = createManualSource();
  const controller = new AbortController();
  const calls = [];
  const reader = await openReader(source, { onProgress: (progress) => calls.push(progress) });
  const reading = reader.readRanges(DISTANT_RANGES, (range) => void calls.push(range), controller.signal);
  await source.waitForReads(3);
  controller.abort("stop");
  await assert.rejects(reading, (reason) => reason === "stop");
  for (const completeRead of source.pendingReads) completeRead();
  await nextTurn();
  assert.deepEqual(calls, []);
});

test("nothing is delivered after another range has failed", async () => {
  const source = createManualSource();
  const delivered = [];
  const reading = (await openReader(source)).readRanges(DISTANT_RANGES, (range) => void delivered.push(range));
  await source.waitForReads(3);
  source.pendingReads[0](new Error("disk failure"));
  await nextTurn();
  for (const completeRead of source.pendingReads) completeRead();
  await assert.rejects(reading, { status: "Unavailable", message: /disk failure/ });
  assert.deepEqual(delivered, []);
});

test("an abort rejects only after the delivery in progress has finished", async () => {
  const controller = new AbortController();
  const events = [];
  const deliver = async () => {
    await nextTurn();
    controller.abort();
    await nextTurn();
    events.push("delivered");
  };
  const reading = (await openReader(file)).readRanges([DISTANT_RANGES[0]], deliver, controller.signal);
  await reading.catch(() => events.push("rejected"));
  assert.deepEqual(events, ["delivered", "rejected"]);
});

test("aborted reads that never complete do not block later reads", async () => {
  const source = createManualSource();
  const reader = await openReader(source);
  for (let index = 0; index < 20; index++) {
    const controller = new AbortController();
    const { signal } = controller;
    const reading = index % 2 ? reader.read(0, 1, signal) : reader.readRanges([DISTANT_RANGES[0]], () => {}, signal);
    await source.waitForReads(index + 1);
    controller.abort();
    await assert.rejects(reading, { name: "AbortError" });
  }
});

test("the abort of the read that validates the cache does not fail a concurrent read", async (t) => {
  const controller = new AbortController();
  const server = await serveForTest(t, { "/a": file }, ({ index }) => void (index === 0 && controller.abort()));
  const cache = { match: async () => undefined, put: async () => {} };
  const reader = await openReader(`${server.url}/a`, { cache });
  const [aborted, other] = await Promise.allSettled([reader.read(0, 10, controller.signal), reader.read(10, 10)]);
  assert.equal(aborted.reason.name, "AbortError");
  assert.deepEqual(other.value, file.subarray(10, 20));
});

test("a corrupt tensor does not fail another tensor that shares its request", async () => {
  const archive = fixture("deflated.npz");
  const { tensors } = await openCheckpoint(archive);
  // The CRC-32 of the first member no longer matches once a byte of its data is flipped.
  const secondMemberOffset = Buffer.from(archive).indexOf("PK\x03\x04", 4, "latin1");
  archive[secondMemberOffset - 3] ^= 0xff;
  const results = await Promise.allSettled(tensors.names().map((name) => tensors.get(name)));
  assert.equal(results[0].reason.status, "InvalidArgument");
  assert.deepEqual(new Set(results.slice(1).map(({ status }) => status)), new Set(["fulfilled"]));
});
