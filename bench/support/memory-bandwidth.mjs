// Measures the read bandwidth of main memory from wasm, which is an upper bound for decoding on the CPU.
import { once } from "node:events";
import { Worker } from "node:worker_threads";
import { assembleModule } from "./peak-throughput.mjs";
import { measure } from "./timing.mjs";

/** The bytes that each thread reads, far more than any cache holds. */
const BUFFER_BYTES = 512 << 20;
/** A core reaches its peak bandwidth only with several sequential streams. */
const STREAM_COUNT = 4;
const CACHE_LINE_BYTES = 64;

const WORKER_SOURCE = `
  const { parentPort, workerData } = require("node:worker_threads");
  const { memory, read } = new WebAssembly.Instance(new WebAssembly.Module(new Uint8Array(workerData))).exports;
  new Uint8Array(memory.buffer).fill(1);
  parentPort.on("message", () => parentPort.postMessage(read()));`;

function buildReadModule() {
  const streamBytes = BUFFER_BYTES / STREAM_COUNT;
  const loads = Array.from(
    { length: STREAM_COUNT },
    (_, stream) => `(v128.load offset=${stream * streamBytes} (local.get $offset))`,
  );
  return assembleModule(`(module
    (memory (export "memory") ${BUFFER_BYTES / 65536})
    (func (export "read") (result i32) (local $offset i32) (local $sum v128)
      (loop $step
        (local.set $sum ${loads.reduce((sum, load) => `(v128.xor ${sum} ${load})`, "(local.get $sum)")})
        (local.set $offset (i32.add (local.get $offset) (i32.const ${CACHE_LINE_BYTES})))
        (br_if $step (i32.lt_u (local.get $offset) (i32.const ${streamBytes}))))
      (i32x4.extract_lane 0 (local.get $sum))))`);
}

/** Returns the bytes per millisecond that `threadCount` threads read together. */
export async function measureMemoryBandwidth(threadCount) {
  const options = { eval: true, workerData: buildReadModule() };
  const workers = Array.from({ length: threadCount }, () => new Worker(WORKER_SOURCE, options));
  const readBuffer = (worker) => {
    worker.postMessage("read");
    return once(worker, "message");
  };
  try {
    return (threadCount * BUFFER_BYTES) / (await measure(() => Promise.all(workers.map(readBuffer)), { minMs: 200 }));
  } finally {
    await Promise.all(workers.map((worker) => worker.terminate()));
  }
}
