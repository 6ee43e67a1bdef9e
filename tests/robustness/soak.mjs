// soak.mjs DIRECTORY: runs 1,000 rounds of each workload, and prints the memory use after rounds 200 and 1,000.
import fs from "node:fs";
import path from "node:path";
import * as api from "tensorspan";
import { readFixture as readAudioFixture } from "../audio/support.mjs";
import { getFixturePath } from "../checkpoint/support.mjs";
import { readFixture as readImageFixture } from "../image/support.mjs";
import { encodeMergedDecoder, encodePlainDecoder } from "../onnx/decoders.mjs";
import { HEAD_COUNT, HEAD_SIZE } from "../onnx/decoding.mjs";
import { createInt64Scalar, encodeCountingLoop } from "../onnx/graphs.mjs";
import { createResidualNetwork } from "../onnx/models.mjs";
import { getReservedBytes } from "../support/wasm-memory.mjs";

const { OnnxModel, Tensor } = api;

const selectForRound = (items, round) => items[round % items.length];
const checkpoints = ["dtypes.safetensors", "blocks.gguf", "training.pt", "deflated.npz"].map(getFixturePath);
const images = ["420.jpg", "rgba.png", "lossy.webp", "animated.gif"].map(readImageFixture);
const audioFiles = ["pcm_16.wav", "mono_16k.flac", "mpeg2.mp3", "stereo.ogg"].map(readAudioFixture);
const clips = ["clip.mp4", "clip.webm"].map((name) => fs.readFileSync(path.join(process.argv[2], name)));
const network = createResidualNetwork(2, 32).file;
const loop = encodeCountingLoop();
const decoders = [encodePlainDecoder(), encodeMergedDecoder()];
// All rounds share one signal, as the requests of a server may.
const { signal } = new AbortController();

async function withGraph(file, options, action) {
  const graph = await (await OnnxModel.open(file, { signal })).compile({
    device: "cpu",
    threads: 1,
    signal,
    ...options,
  });
  await action(graph).finally(() => graph.dispose());
}

const runNetwork = (rows) => (graph) => graph.run({ x: Tensor.zeros([rows, 32]) }, { signal });
const expectRejection = (promise) =>
  promise.then(
    () => Promise.reject(new Error("expected the call to reject, but it resolved")),
    () => {},
  );

const WORKLOADS = {
  async checkpoints(round) {
    const { tensors, metadata } = await api.openCheckpoint(selectForRound(checkpoints, round), { signal });
    await tensors.get(tensors.names()[0]);
    metadata.toJSON();
  },
  images: (round) => api.toModelInput(selectForRound(images, round), { resize: [8, 8], signal }),
  audio: (round) => api.loadAudio(selectForRound(audioFiles, round), { channels: 1, signal }),
  "video indexes": async (round) => (await api.VideoReader.open(selectForRound(clips, round), { signal })).dispose(),
  graphs: (round) =>
    round % 2
      ? withGraph(loop, {}, (graph) => graph.run({ count: createInt64Scalar(3) }, { signal }))
      : withGraph(network, round % 4 ? { weights: { budgetBytes: 1 } } : {}, runNetwork(2)),
  threads: () => withGraph(network, { threads: 2 }, runNetwork(600)),
  sessions: (round) =>
    withGraph(selectForRound(decoders, round), {}, async (graph) => {
      const session = graph.session();
      const encoder = round % 2 ? { encoder_hidden_states: Tensor.zeros([1, HEAD_COUNT, 2, HEAD_SIZE]) } : {};
      for (const token of [1n, 2n]) await session.step({ input_ids: Tensor.from([[token]]), ...encoder }, { signal });
      session.dispose();
    }),
  errors(round) {
    const calls = [
      () => api.openCheckpoint(fs.readFileSync(checkpoints[1]).subarray(0, 100), { signal }),
      () => api.loadImage(images[1].subarray(0, 100), { signal }),
      () => api.loadAudio(audioFiles[1].subarray(0, 100), { signal }),
      () => api.peekVideo(clips[0].subarray(0, 100), { signal }),
      () => withGraph(loop, { limits: { iterations: 2 } }, (graph) => graph.run({ count: createInt64Scalar(3) })),
    ];
    return expectRejection(selectForRound(calls, round)());
  },
};

async function measureMemory() {
  // Memory outside the heap is released only after the garbage collection that finds it unreachable.
  for (let pass = 0; pass < 3; pass++) await new Promise((resolve) => setImmediate(resolve, gc()));
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return {
    live: api.memoryStats().wasmBytes,
    reserved: getReservedBytes(),
    workers: process.report.getReport().workers.length,
    javascript: heapUsed + arrayBuffers,
  };
}

const report = {};
for (const [name, runRound] of Object.entries(WORKLOADS)) {
  report[name] = [];
  for (let round = 1; round <= 1000; round++) {
    await runRound(round);
    if (round === 200 || round === 1000) report[name].push(await measureMemory());
  }
}
console.log(JSON.stringify(report));
