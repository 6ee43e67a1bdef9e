// Aborts every asynchronous function at seeded random points, while a session in the same process keeps decoding.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { after, before, test } from "node:test";
import { setImmediate as nextTurn } from "node:timers/promises";
import * as api from "tensorspan";
import { encodePlainDecoder } from "../onnx/decoders.mjs";
import { startFaultyServer } from "../support/faulty-server.mjs";
import { OnnxWriter } from "../support/onnx-writer.mjs";
import { createRandomBytes } from "../support/scratch.mjs";
import { FfmpegWorkspace, getPatternInput } from "../video/ffmpeg.mjs";

const { OnnxModel, Tensor, VideoReader, VideoWriter } = api;

const SEED = Number(process.env.SEED ?? 1);
/** The number of aborted calls for each function and kind of source. */
const ROUNDS = Number(process.env.ROUNDS ?? 6);
const WIDTH = 288;
const LAYER_COUNT = 5;
const TOKENS = [3n, 1n, 4n, 1n, 5n, 9n, 2n, 6n];

const randomWords = new Uint32Array(createRandomBytes(1 << 16, SEED).buffer);
let randomIndex = 0;
const randomBelow = (bound) => randomWords[randomIndex++ % randomWords.length] % bound;

const readFixture = (relativePath) => fs.readFileSync(new URL(`../${relativePath}`, import.meta.url));

/** A chain of matmuls. Unused initializers separate the weights, so each weight takes its own read. */
function createNetwork() {
  const writer = new OnnxWriter();
  const createWeight = (seed) => {
    const values = Float32Array.from(createRandomBytes(WIDTH * WIDTH, seed), (byte) => (byte - 127.5) / 2000);
    return writer.addWeight([WIDTH, WIDTH], values);
  };
  let value = writer.addInput("x", "float32", ["batch", WIDTH]);
  for (let layer = 0; layer < LAYER_COUNT; layer++) {
    createWeight(0);
    value = writer.addNode("Tanh", [writer.addNode("MatMul", [value, createWeight(layer)])]);
  }
  writer.addOutput("y", "float32", ["batch", WIDTH]);
  return writer.encode();
}

const workspace = new FfmpegWorkspace();
workspace.runFfmpeg(`${getPatternInput({ frames: 6 })} -g 3 clip.mp4`);
const files = {
  "/network.onnx": createNetwork(),
  "/dtypes.safetensors": readFixture("checkpoint/fixtures/dtypes.safetensors"),
  "/blocks.gguf": readFixture("checkpoint/fixtures/blocks.gguf"),
  "/training.pt": readFixture("checkpoint/fixtures/training.pt"),
  "/deflated.npz": readFixture("checkpoint/fixtures/deflated.npz"),
  "/plain.npy": readFixture("checkpoint/fixtures/plain.npy"),
  "/large.jpg": readFixture("image/fixtures/large.jpg"),
  "/stereo.ogg": readFixture("audio/fixtures/stereo.ogg"),
  "/clip.mp4": workspace.readFile("clip.mp4"),
};
for (const [name, bytes] of Object.entries(files)) workspace.writeFile(name, bytes);
const server = await startFaultyServer(files);

const SOURCES = {
  path: (name) => workspace.getPath(name),
  URL: (name) => server.url + name,
  // It ignores the signal, so its bytes arrive after the call has been rejected.
  ByteSource: (name) => ({
    size: files[name].length,
    async read(offset, length) {
      for (let turns = 1 + randomBelow(3); turns > 0; turns--) await nextTurn();
      return files[name].subarray(offset, offset + length);
    },
  }),
};

/** Converts a result to plain data. */
async function toPlain(value) {
  if (value instanceof Tensor) return Buffer.from(await value.bytes());
  return value instanceof Map ? Promise.all([...value.values()].map(toPlain)) : value;
}

async function runAndDispose(resource, action) {
  try {
    return await action(resource);
  } finally {
    resource.dispose();
  }
}

const networkInputs = { x: Tensor.from(new Float32Array(2 * WIDTH).fill(0.5), [2, WIDTH]) };
const runNetwork = (graph, signal) => runAndDispose(graph, async () => (await graph.run(networkInputs, { signal })).y);
const getOutputPath = (name) => path.join(workspace.directory, "output", name);
async function readSavedFile(name, save) {
  await save(getOutputPath(name));
  return fs.readFileSync(getOutputPath(name));
}
fs.mkdirSync(getOutputPath(""));

/** Calls that read a source. Each takes a function from a file name to a source, and the options with the signal. */
const READERS = {
  peekGguf: async (open, options) => (await api.peekGguf(open("/blocks.gguf"), options)).tensors.names(),
  peekSafetensorsMetadata: async (open, options) =>
    (await api.peekSafetensorsMetadata(open("/dtypes.safetensors"), options)).toJSON(),
  loadSafetensors: async (open, options) => (await api.loadSafetensors(open("/dtypes.safetensors"), options)).tensors,
  loadGguf: async (open, options) => (await api.loadGguf(open("/blocks.gguf"), options)).tensors,
  loadTorch: async (open, options) => (await api.loadTorch(open("/training.pt"), options)).tensors,
  loadCheckpoint: async (open, options) => (await api.loadCheckpoint(open("/deflated.npz"), options)).tensors,
  loadNpy: (open, options) => api.loadNpy(open("/plain.npy"), options),
  async "prefetch, get, readSpans and loadInto"(open, { signal }) {
    const { tensors } = await api.openCheckpoint(open("/training.pt"));
    await tensors.prefetch(tensors.names().slice(0, 2), { signal });
    await tensors.get(tensors.names()[2], { signal });
    for await (const span of tensors.readSpans("model.base", [{ start: 1, count: 2 }], { signal })) span.dispose();
    return (await tensors.loadInto({ "model.base": {} }, { strict: false, signal })).tensors;
  },
  async "saveSafetensors and encodeGguf"(open, { signal }) {
    const { tensors } = await api.openCheckpoint(open("/plain.npy"));
    const saved = await readSavedFile("a.safetensors", (target) => api.saveSafetensors(tensors, target, { signal }));
    return [saved, await api.encodeGguf((await api.openGguf(open("/blocks.gguf"))).tensors, { signal })];
  },
  peekImage: (open, options) => api.peekImage(open("/large.jpg"), options),
  loadImage: (open, options) => api.loadImage(open("/large.jpg"), options),
  toModelInput: (open, options) => api.toModelInput(open("/large.jpg"), { resize: [8, 8], ...options }),
  peekAudio: (open, options) => api.peekAudio(open("/stereo.ogg"), options),
  loadAudio: async (open, options) => (await api.loadAudio(open("/stereo.ogg"), options)).samples,
  peekVideo: (open, options) => api.peekVideo(open("/clip.mp4"), options),
  "OnnxModel.open": async (open, options) => (await OnnxModel.open(open("/network.onnx"), options)).nodes().length,
  "OnnxModel.peek": async (open, options) => (await OnnxModel.peek(open("/network.onnx"), options)).nodes().length,
};

/** Calls that read the weights of a model that was opened without a signal. */
const WEIGHT_READERS = {
  compile: async (model, signal) => runNetwork(await model.compile({ device: "cpu", threads: 1, signal })),
  "run with streamed weights": async (model, signal) =>
    runNetwork(await model.compile({ device: "cpu", threads: 1, weights: { budgetBytes: 1 } }), signal),
  "OnnxModel.encode": async (model, signal) => Buffer.from(await model.encode({ signal })),
  "OnnxModel.save": (model, signal) => readSavedFile("a.onnx", (target) => model.save(target, { signal })),
};

const image = Tensor.from(createRandomBytes(32 * 32 * 3), [32, 32, 3]);
const audio = Float32Array.from(createRandomBytes(4000), (byte) => byte / 256);
const OTHER_CALLS = {
  saveNpy: (signal) => readSavedFile("a.npy", (target) => api.saveNpy(image, target, { signal })),
  saveImage: (signal) => readSavedFile("a.png", (target) => api.saveImage(image, target, { signal })),
  saveAudio: (signal) => readSavedFile("a.wav", (target) => api.saveAudio(audio, 8000, target, { signal })),
  resizeImage: (signal) => api.resizeImage(image, { resize: [8, 8], signal }),
  resample: (signal) => api.resample(audio, 8000, 16_000, { signal }),
  loadVideo: async (signal) => (await api.loadVideo(SOURCES.ByteSource("/clip.mp4"), { signal })).frames.data,
  "VideoReader.framesAt": async (signal) =>
    runAndDispose(
      await VideoReader.open(SOURCES.path("/clip.mp4")),
      async (reader) => (await reader.framesAt([4, 1], { signal })).data,
    ),
  VideoWriter: async (signal) =>
    runAndDispose(
      await VideoWriter.open(getOutputPath("a.mp4"), { width: 32, height: 32, fps: 10, signal }),
      async (writer) => {
        await writer.write(image);
        await writer.close();
        return (await api.peekVideo(getOutputPath("a.mp4"))).frames;
      },
    ),
  "session.step": (signal) =>
    runAndDispose(decoder.session(), async (session) => {
      await stepSession(session, 0, signal);
      return stepSession(session, 1, signal);
    }),
};

let decoder;
let session;
/** The logits of each of `TOKENS`, from a session that ran alone. */
const expectedLogits = [];

async function stepSession(target, position, signal) {
  return toPlain((await target.step({ input_ids: Tensor.from([[TOKENS[position]]]) }, { signal })).logits);
}

async function decodeNextToken() {
  if (session.length === TOKENS.length) session.reset();
  const position = session.length;
  assert.deepEqual(await stepSession(session, position), expectedLogits[position]);
}

before(async () => {
  decoder = await (await OnnxModel.open(encodePlainDecoder())).compile({ device: "cpu", threads: 1 });
  session = decoder.session();
  for (const position of TOKENS.keys()) expectedLogits.push(await stepSession(session, position));
});

after(() => {
  session.dispose();
  decoder.dispose();
  server.close();
  workspace.remove();
});

/**
 * Runs `call` while the session decodes a token per turn of the event loop, and aborts it in turn `abortTurn`. Returns
 * its result, or `undefined` if it was aborted, and the number of turns that it took.
 */
async function runWhileDecoding(call, abortTurn) {
  const controller = new AbortController();
  const reason = new Error("aborted by the test");
  let isSettled = false;
  let lateProgressCount = 0;
  const onProgress = () => {
    lateProgressCount += Number(isSettled);
  };
  const outcome = Promise.allSettled([call({ signal: controller.signal, onProgress })]).finally(() => {
    isSettled = true;
  });
  let turnCount = 0;
  for (; !isSettled; turnCount++) {
    if (turnCount === abortTurn) {
      for (let microtasks = randomBelow(20); microtasks > 0; microtasks--) await undefined;
      controller.abort(reason);
    }
    await Promise.all([decodeNextToken(), nextTurn()]);
  }
  // The reads that were in flight complete during these turns.
  for (let turn = 0; turn < 8; turn++) await Promise.all([decodeNextToken(), nextTurn()]);
  assert.equal(lateProgressCount, 0);
  const [settled] = await outcome;
  if (settled.status === "rejected" && settled.reason !== reason) throw settled.reason;
  return { result: await toPlain(settled.value), turnCount };
}

async function assertAbortIsContained(call) {
  const { result: expected, turnCount: coldTurnCount } = await runWhileDecoding(call, -1);
  const turnCount = Math.min(coldTurnCount, (await runWhileDecoding(call, -1)).turnCount);
  for (let round = 0; round < ROUNDS; round++) {
    const { result } = await runWhileDecoding(call, round === 0 ? 0 : randomBelow(turnCount));
    if (result !== undefined) assert.deepEqual(result, expected);
  }
  assert.deepEqual((await runWhileDecoding(call, -1)).result, expected);
  assert.deepEqual(
    fs.readdirSync(getOutputPath("")).filter((name) => name.endsWith(".tmp")),
    [],
  );
}

for (const [name, read] of Object.entries(READERS)) {
  test(`aborting ${name} affects no other call`, async () => {
    for (const open of Object.values(SOURCES)) await assertAbortIsContained((options) => read(open, options));
  });
}

for (const [name, readWeights] of Object.entries(WEIGHT_READERS)) {
  test(`aborting ${name} affects no other call`, async () => {
    for (const open of Object.values(SOURCES)) {
      const model = await OnnxModel.peek(open("/network.onnx"));
      await assertAbortIsContained(({ signal }) => readWeights(model, signal));
    }
  });
}

for (const [name, call] of Object.entries(OTHER_CALLS)) {
  test(`aborting ${name} affects no other call`, () => assertAbortIsContained(({ signal }) => call(signal)));
}
