// Failure modes of the thread pool. Each case runs in its own process, since it replaces a host API.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";
import { OnnxWriter } from "../support/onnx-writer.mjs";

const WIDTH = 64;

/** A model that doubles its input with a MatMul. */
function createModel() {
  const writer = new OnnxWriter();
  const weights = Float32Array.from({ length: WIDTH * WIDTH }, (_, index) => (index % (WIDTH + 1) === 0 ? 2 : 0));
  writer.addNode("MatMul", [
    writer.addInput("x", "float32", ["rows", WIDTH]),
    writer.addWeight([WIDTH, WIDTH], weights),
  ]);
  writer.addOutput("y", "float32", ["rows", WIDTH]);
  return writer.encode();
}

/**
 * Runs in the child process. `stackSize` shrinks the stack of each worker, and `canAllocate` decides whether an
 * allocation of shared memory succeeds.
 */
async function setUpChild(modelBytes, width, { stackSize, canAllocate }) {
  const { syncBuiltinESMExports } = await import("node:module");
  const { default: workerThreads } = await import("node:worker_threads");
  const state = { workerCount: 0, sharedMemoryCount: 0, stackSize };
  workerThreads.Worker = class extends workerThreads.Worker {
    constructor(source, options) {
      const { stack } = options.workerData;
      if (state.stackSize !== undefined) stack.limit = stack.top - state.stackSize;
      super(source, options);
      state.workerCount++;
    }
  };
  syncBuiltinESMExports();
  WebAssembly.Memory = new Proxy(WebAssembly.Memory, {
    construct(Memory, [descriptor]) {
      if (descriptor.shared && !canAllocate(descriptor, state)) throw new RangeError("Out of memory");
      if (descriptor.shared) state.sharedMemoryCount++;
      return new Memory(descriptor);
    },
  });
  const { OnnxModel, Tensor } = await import("tensorspan");
  const values = Float32Array.from({ length: 4000 * width }, (_, index) => index);
  const compile = async () =>
    (await OnnxModel.open(Uint8Array.from(modelBytes))).compile({ device: "cpu", threads: 2 });
  const checkRun = async (graph) => {
    const { y } = await graph.run({ x: Tensor.from(values, [4000, width]) });
    return y.data.every((value, index) => value === 2 * index);
  };
  /** Runs until a worker has started and claimed a task. */
  const runUntilError = async (graph) => {
    try {
      while (await checkRun(graph));
    } catch ({ code, message }) {
      return { code, message };
    }
  };
  return { state, compile, checkRun, runUntilError };
}

/** Evaluates the function `scenario` in a child process, and returns its result. */
function runInChild({ stackSize, canAllocate = () => true }, scenario) {
  const script = `
    import fs from "node:fs";
    const options = { stackSize: ${stackSize}, canAllocate: ${canAllocate} };
    const child = await (${setUpChild})(fs.readFileSync(0), ${WIDTH}, options);
    console.log(JSON.stringify(await (${scenario})(child)));`;
  const options = { input: createModel(), encoding: "utf8", timeout: 120_000 };
  return JSON.parse(execFileSync(process.execPath, ["--input-type=module", "-e", script], options));
}

const runOnce = async ({ state, compile, checkRun }) => ({ isCorrect: await checkRun(await compile()), ...state });

test("a host that cannot allocate shared memory runs on one thread", () => {
  const result = runInChild({ canAllocate: () => false }, runOnce);
  assert.deepEqual(result, { isCorrect: true, workerCount: 0, sharedMemoryCount: 0 });
});

test("a host that limits shared memory to 1 GiB still uses threads", () => {
  const result = runInChild({ canAllocate: ({ maximum }) => maximum <= 16384 }, runOnce);
  assert.deepEqual(result, { isCorrect: true, workerCount: 1, sharedMemoryCount: 1 });
});

async function recoverFromOverflow({ state, compile, checkRun, runUntilError }) {
  const error = await runUntilError(await compile());
  state.stackSize = undefined;
  return { error, isCorrect: await checkRun(await compile()), workerCount: state.workerCount };
}

test("a worker's stack overflow fails the run, and the next compile gets a new instance", () => {
  const { error, ...recovery } = runInChild({ stackSize: 64 }, recoverFromOverflow);
  assert.equal(error.code, "WasmCrashed");
  assert.match(error.message, /worker thread overflowed its stack/);
  assert.deepEqual(recovery, { isCorrect: true, workerCount: 2 });
});

test("a replacement instance runs on one thread if a second shared memory cannot be allocated", () => {
  const canAllocate = (_, state) => state.sharedMemoryCount === 0;
  const { isCorrect, workerCount } = runInChild({ stackSize: 64, canAllocate }, recoverFromOverflow);
  assert.deepEqual({ isCorrect, workerCount }, { isCorrect: true, workerCount: 1 });
});
