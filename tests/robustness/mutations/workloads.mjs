// Typical API calls for each kind of file. A workload returns a summary of its results, with the main result first.
import { createHash } from "node:crypto";
import * as api from "tensorspan";
import { decodeTestCase } from "./onnx.mjs";
import { EXPECTED_STATUSES } from "./sandbox.mjs";

/** With the default limits, a valid GIF of a few bytes can decode to a gigabyte. */
const limits = { pixels: 2 ** 22, samples: 2 ** 22 };
const MAX_ELEMENTS = 2 ** 16;

/** Returns the result of `action`, or the status of an expected error. Other errors and out-of-memory traps are thrown. */
export async function catchExpectedError(action) {
  try {
    return await action();
  } catch (error) {
    const isTrap = /ran out of memory/.test(error.message);
    if (error instanceof api.TensorspanError && EXPECTED_STATUSES.includes(error.status) && !isTrap)
      return error.status;
    throw error;
  }
}

const hashTensor = async (tensor) =>
  `${tensor.dtype} [${tensor.shape}] ${createHash("md5")
    .update(await tensor.bytes())
    .digest("hex")}`;

/** Runs all `actions` in order, even if an earlier one rejects its input. */
async function runAll(actions) {
  const outcomes = [];
  for (const action of actions) outcomes.push(await catchExpectedError(action));
  return outcomes;
}

/** Creates a tensor for a graph input by repeating its bytes in `inputTensors`, or `undefined` if it is too large. */
function createInputTensor({ name, dtype, shape: declared }, inputTensors) {
  const { shape: sizes = [], bytes } = inputTensors.find((tensor) => tensor.name === name) ?? {};
  const shape = declared.map((size, axis) => (typeof size === "number" ? size : (sizes[axis] ?? 2)));
  if (shape.reduce((count, size) => count * size, 1) > MAX_ELEMENTS) return undefined;
  const { byteLength } = api.Tensor.zeros(shape, { dtype });
  return api.Tensor.from(new Uint8Array(Buffer.alloc(byteLength, bytes?.length ? bytes : 0)), shape, { dtype });
}

async function compileAndRun(model, options, inputTensors) {
  const graph = await model.compile({ device: "cpu", threads: 1, ...options });
  try {
    const inputs = graph.inputs.map((input) => [input.name, createInputTensor(input, inputTensors)]);
    if (inputs.some(([, tensor]) => !tensor)) return "too large to run";
    return await Promise.all(Object.values(await graph.run(Object.fromEntries(inputs))).map(hashTensor));
  } finally {
    graph.dispose();
  }
}

export const WORKLOADS = {
  async checkpoint(file) {
    const checkpoint = await api.openCheckpoint(file);
    const { metadata, tensors } = checkpoint;
    const createReader = (name) => async () => {
      const tensor = await tensors.get(name);
      return hashTensor(tensor.quantized ? await tensor.dequantize() : tensor);
    };
    return [
      JSON.stringify(checkpoint),
      [...metadata.values()].length,
      ...(await runAll(tensors.names().map(createReader))),
    ];
  },

  image: (file) =>
    runAll([
      () => api.loadImage(file, { limits }).then(hashTensor),
      () => api.peekImage(file),
      () => api.toModelInput(file, { resize: 8, crop: 8, limits }).then(hashTensor),
    ]),

  audio: (file) =>
    runAll([
      async () => hashTensor((await api.loadAudio(file, { limits })).samples),
      () => api.peekAudio(file),
      async () => hashTensor((await api.loadAudio(file, { sampleRate: 16000, channels: 1, limits })).samples),
    ]),

  "video index": (file) => api.peekVideo(file),

  "video frames": async (file) => hashTensor((await api.loadVideo(file, { limits, maxBytes: 2 ** 24 })).frames.data),

  async ONNX(file) {
    const { model: bytes, options, inputTensors } = decodeTestCase(file);
    const model = await api.OnnxModel.open(bytes);
    return runAll([
      () => compileAndRun(model, options, inputTensors),
      () => model.nodes().length,
      () => model.validate(),
      () => model.encode().then(({ length }) => length),
    ]);
  },
};
