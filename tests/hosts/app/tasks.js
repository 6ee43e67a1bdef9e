// The tasks that every host runs, one per area of the package. `../workload.mjs` serves their files and checks the results.
import {
  encodeImage,
  loadAudio,
  loadGguf,
  loadImage,
  OnnxModel,
  peekGguf,
  peekVideo,
  Tensor,
  VideoReader,
  VideoWriter,
  videoCapability,
} from "tensorspan";
import { FILES, REPORTS } from "./servers.js";

/** The index, in the thread pool's control block, of the count of tasks that workers have completed. */
const WORKER_TASK_COUNT_INDEX = 16;

async function hashTensor(tensor) {
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", await tensor.bytes()));
  return Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

async function runCheckpointTask() {
  const { tensors } = await peekGguf(`${FILES}/checkpoint/split-00001-of-00002.gguf`);
  const blocks = (await loadGguf(`${FILES}/checkpoint/blocks.gguf`)).tensors.get("q4_k");
  return { names: tensors.names(), dequantized: await hashTensor((await blocks.dequantize()).reverseDims()) };
}

async function runImageTask() {
  const pixels = await loadImage(`${FILES}/image/420.jpg`);
  return {
    decoded: await hashTensor(pixels),
    throughPng: await hashTensor(await loadImage(await encodeImage(pixels))),
  };
}

async function runAudioTask() {
  const { samples, info } = await loadAudio(`${FILES}/audio/gapless.mp3`);
  const opusInfo = (await loadAudio(`${FILES}/audio/recorder.webm`)).info;
  return { info, samples: Array.from(samples.data), opusInfo };
}

/** Returns the bytes of a WebM file with three frames of a solid color. */
async function writeSolidClip() {
  const width = 64;
  const height = 48;
  const bytes = [];
  const target = new WritableStream({ write: (chunk) => void bytes.push(...chunk) });
  const writer = await VideoWriter.open(target, { width, height, fps: 10, format: "webm" });
  const pixels = Uint8Array.from({ length: 3 * height * width * 3 }, (_, index) => [200, 120, 40][index % 3]);
  await writer.write(Tensor.from(pixels, [3, height, width, 3]));
  await writer.close();
  return bytes;
}

async function decodeFrame7(name) {
  const reader = await VideoReader.open(`${FILES}/${name}`);
  const { data } = await reader.framesAt([7]);
  reader.dispose();
  return Array.from(data.data);
}

async function runVideoTask() {
  const { frames } = await peekVideo(`${FILES}/vp9.webm`);
  if (!videoCapability()) return { frames };
  return {
    frames,
    vp9: await decodeFrame7("vp9.webm"),
    h264: await decodeFrame7("h264.mp4"),
    written: await writeSolidClip(),
  };
}

/** Runs the model repeatedly, until a worker has completed a task or `timeoutMs` has elapsed. */
export async function runOnnxTask(timeoutMs = 60_000) {
  const { store, wait } = Atomics;
  let control;
  let waitCount = 0;
  Atomics.store = (array, ...rest) => {
    control = array;
    return store(array, ...rest);
  };
  Atomics.wait = (...args) => {
    waitCount++;
    return wait(...args);
  };
  try {
    // The graph is deliberately not disposed: its workers must not keep the process alive even then.
    const graph = await (await OnnxModel.open(`${FILES}/matmul.onnx`)).compile({ device: "cpu", threads: 2 });
    const x = Tensor.from(new Float32Array(await (await fetch(`${FILES}/x`)).arrayBuffer()), graph.inputs[0].shape);
    for (const deadline = Date.now() + timeoutMs; ; await new Promise((resolve) => setTimeout(resolve, 10))) {
      const { y } = await graph.run({ x });
      const threads = control?.[WORKER_TASK_COUNT_INDEX] > 0;
      if (threads || !control || Date.now() >= deadline) return { digest: await hashTensor(y), threads, waitCount };
    }
  } finally {
    Object.assign(Atomics, { store, wait });
  }
}

const TASKS = {
  checkpoint: runCheckpointTask,
  image: runImageTask,
  audio: runAudioTask,
  video: runVideoTask,
  onnx: runOnnxTask,
};

/** Returns each task's result or error, by area. */
export async function runTasks() {
  const results = {};
  for (const [area, runTask] of Object.entries(TASKS)) {
    results[area] = await runTask().catch((error) => ({ error: `${error}\n${error.stack}` }));
  }
  return results;
}

/** Runs the tasks, and posts their results to the test. */
export async function sendReport() {
  await fetch(REPORTS, { method: "POST", body: JSON.stringify(await runTasks()) });
}
