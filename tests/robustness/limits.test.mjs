// Each limit accepts an input that is exactly at the limit, and rejects it when the limit is one lower.
import assert from "node:assert/strict";
import fs from "node:fs";
import { after, test } from "node:test";
import * as api from "tensorspan";
import { readFixture as readAudioFixture } from "../audio/support.mjs";
import {
  createNumberedFile,
  encodeGgufArrayFile,
  encodeSafetensorsHeader,
  encodeZip64,
  fixture,
  getFixturePath,
  join,
  pickleStateDict,
  u32,
  u64,
} from "../checkpoint/support.mjs";
import {
  buildSubgraph,
  createInt64Scalar,
  encodeCountingLoop,
  encodeGrowingLoop,
  encodeModel,
} from "../onnx/graphs.mjs";
import { serveForTest } from "../support/faulty-server.mjs";
import { OnnxWriter } from "../support/onnx-writer.mjs";
import { FfmpegWorkspace, getPatternInput } from "../video/ffmpeg.mjs";

const { OnnxModel, Tensor, openCheckpoint } = api;

const workspace = new FfmpegWorkspace();
after(() => workspace.remove());
const CLIPS = {
  "clip.mp4": "-preset ultrafast",
  "fragments.mp4": "-preset ultrafast -g 2 -movflags frag_keyframe+empty_moov",
  "clip.webm": "-c:v libvpx -deadline realtime",
};
for (const [name, options] of Object.entries(CLIPS))
  workspace.runFfmpeg(`${getPatternInput({ frames: 5 })} ${options} ${name}`);

const ppm = join("P6 7 5 255\n", Buffer.alloc(105));
const wav = readAudioFixture("pcm_16.wav");
const wavSamples = wav.readUInt32LE(wav.indexOf("data") + 4) / 2;
const index = '{"weight_map":{"a":"1","b":"2","c":"3"}}';
const shards = [
  new File([index], "model.safetensors.index.json"),
  ...["a", "b", "c"].map((name, shardIndex) => new File([encodeSafetensorsHeader([[name, 0]])], `${shardIndex + 1}`)),
];
const config = `{"size":224}${" ".repeat(100)}`;

const GGUF_TYPE_UINT8 = 0;
const GGUF_TYPE_ARRAY = 9;
const encodeNestedGguf = (depth) =>
  encodeGgufArrayFile(Array(depth - 1).fill([u32(GGUF_TYPE_ARRAY), u64(1)]), u32(GGUF_TYPE_UINT8), u64(0));
const encodeNestedTorch = (depth) =>
  encodeZip64([["m/data.pkl", join("\x80\x02", "}K\x00".repeat(depth), "N", "s".repeat(depth), ".")]]);

/** The main graph calls a function, which calls another, and so on. With `loops`, every other level is a loop's body. */
function encodeNestedCalls(depth, loops = false) {
  return encodeModel({ x: ["float32", 1], count: ["int64"] }, (main, x, count) => {
    let call = (writer, value) => writer.addNode("Neg", [value]);
    for (let level = 1; level < depth; level++) {
      const inner = call;
      if (loops && level % 2) {
        call = (writer, value, tripCount) =>
          writer.addNode("Loop", [tripCount, "", value], {
            body: buildSubgraph(3, (writer, _, condition, state) => [condition, inner(writer, state, tripCount)]),
          });
      } else {
        const operator = main.addFunction(`F${level}`, ["a", "n"], (writer, ...inputs) => [inner(writer, ...inputs)]);
        call = (writer, ...inputs) => writer.addNode(operator, inputs);
      }
    }
    return [call(main, x, count)];
  });
}

/** Encodes a model with one input and `count` nodes. */
function encodeChain(count) {
  const writer = new OnnxWriter();
  Array.from({ length: count }).reduce((x) => writer.addNode("Sin", [x]), writer.addInput("x", "float32", [1]));
  writer.addOutput("y", "float32", [1]);
  return writer.encode();
}

const split = encodeModel({ x: ["float32", 6] }, (main, x) => [
  main.addNode("SequenceLength", [main.addNode("SplitToSequence", [x])]),
]);
const branches = encodeModel({ a: ["bool"], b: ["bool"], c: ["bool"], x: ["float32", 1] }, (main, a, b, c, x) => [
  [a, b, c].reduce((value, flag) => {
    const [then_branch, else_branch] = ["Sin", "Cos"].map((op) =>
      buildSubgraph(0, (writer) => [writer.addNode(op, [value])]),
    );
    return main.addNode("If", [flag], { then_branch, else_branch });
  }, x),
]);
const x = Tensor.from([2]);
const trueScalar = Tensor.from([1], [], { dtype: "bool" });

async function runModel(file, inputs, limits) {
  const graph = await (await OnnxModel.open(file, { limits })).compile({ device: "cpu", threads: 1 });
  return graph.run(inputs).finally(() => graph.dispose());
}

const bindReader = (read, source, options) => (limits) => read(source, { ...options, limits });
const bindModelRun = (file, inputs) => (limits) => runModel(file, inputs, limits);
const sampleFrames = (limits) =>
  api.VideoReader.open(workspace.getPath("clip.mp4"), { limits }).then((reader) =>
    reader.sampleFrames(9).finally(() => reader.dispose()),
  );

/** Each row has the limit's name, a description of the input, the minimum value that accepts it, and the call. */
// biome-ignore format: one row for each case
const BOUNDARY_CASES = [
  ["fileBytes", "an image", ppm.length, bindReader(api.loadImage, new Blob([ppm]))],
  ["fileBytes", "an ONNX file", encodeChain(1).length, bindReader(OnnxModel.open, new Blob([encodeChain(1)]))],
  ["headerBytes", "a safetensors header", encodeSafetensorsHeader([["t0", 1]]).length, bindReader(openCheckpoint, createNumberedFile(1, 1))],
  ["headerBytes", "a GGUF header", encodeNestedGguf(1).length, bindReader(openCheckpoint, encodeNestedGguf(1))],
  ["headerBytes", "a shard index", index.length, bindReader(api.peekSafetensorsMetadata, shards)],
  ["headerBytes", "a processor's config", config.length, bindReader(api.loadProcessorConfig, Buffer.from(config))],
  ["headerBytes", "an ONNX graph", encodeChain(1).length, bindReader(OnnxModel.peek, encodeChain(1))],
  ["headerBytes", "an MP4 index", ((file) => file.readUInt32BE(file.lastIndexOf("moov") - 4) - 8)(workspace.readFile("clip.mp4")), bindReader(api.peekVideo, workspace.getPath("clip.mp4"))],
  ["tensors", "a safetensors file", 4, bindReader(openCheckpoint, createNumberedFile(4, 1))],
  ["tensors", "a torch file", 2, bindReader(openCheckpoint, encodeZip64([["m/data.pkl", pickleStateDict(["a", "b"].map((name) => ({ name, key: "0", count: 1 })))], ["m/data/0", "x"]]))],
  ["tensors", "shards", 3, bindReader(openCheckpoint, shards)],
  ["files", "shards", 3, bindReader(openCheckpoint, shards)],
  ["files", "split parts", 2, bindReader(openCheckpoint, getFixturePath("split-00001-of-00002.gguf"))],
  ["nesting", "GGUF arrays", 200, bindReader(openCheckpoint, encodeNestedGguf(200))],
  ["nesting", "a pickle", 200, bindReader(openCheckpoint, encodeNestedTorch(200))],
  ["nesting", "functions", 200, bindModelRun(encodeNestedCalls(200), { x, count: createInt64Scalar(1) })],
  ["pixels", "an image as stored", 35, bindReader(api.loadImage, ppm, { width: 1, height: 1 })],
  ["pixels", "an image as resized", 200, bindReader(api.loadImage, ppm, { width: 20, height: 10 })],
  ["pixels", "a tensor as resized", 200, bindReader(api.resizeImage, Tensor.zeros([2, 2]), { width: 20, height: 10 })],
  ["samples", "a clip", wavSamples, bindReader(api.loadAudio, wav)],
  ["samples", "resampling", 300, (limits) => api.resample(new Float32Array(100), 1, 3, { limits })],
  ...Object.keys(CLIPS).map((name) => ["frames", name, 5, bindReader(api.peekVideo, workspace.getPath(name))]),
  ["frames", "sampling", 9, sampleFrames],
  ...Object.keys(CLIPS).map((name) => ["framePixels", name, 96 * 64, bindReader(api.peekVideo, workspace.getPath(name))]),
  ["nodes", "a graph", 11, bindModelRun(encodeChain(10), { x })],
  ["iterations", "a counted loop", 50, bindModelRun(encodeCountingLoop(), { count: createInt64Scalar(50) })],
  ["iterations", "a loop with a condition", 50, bindModelRun(encodeCountingLoop(50), { count: createInt64Scalar(2n ** 62n) })],
  ["unrolled", "a loop whose shapes change", 7, bindModelRun(encodeGrowingLoop(), { x, count: createInt64Scalar(7) })],
  ["unrolled", "a split", 6, bindModelRun(split, { x: Tensor.zeros([6]) })],
  ["probes", "branches", 3, bindModelRun(branches, { a: trueScalar, b: trueScalar, c: trueScalar, x })],
];

const createLimitError = (name) => ({ status: "ResourceExhausted", message: new RegExp(`Raise limits\\.${name}\\b`) });

for (const [name, description, minLimit, call] of BOUNDARY_CASES) {
  test(`limits.${name} bounds ${description}`, async () => {
    await call({ [name]: minLimit });
    await assert.rejects(call({ [name]: minLimit - 1 }), createLimitError(name));
    await call({ [name]: Infinity });
  });
}

test("limits.fileBytes bounds an inflated member", async () => {
  const file = Buffer.from(fixture("deflated.npz"));
  const records = [...file.toString("latin1").matchAll(/PK..(?=.{42}\w+\.npy)/gs)];
  const minLimit = Math.max(...records.map(({ index }) => file.readUInt32LE(index + 24)));
  await api.loadCheckpoint(file, { limits: { fileBytes: minLimit } });
  await assert.rejects(
    api.loadCheckpoint(file, { limits: { fileBytes: minLimit - 1 } }),
    createLimitError("fileBytes"),
  );
});

/** Each row has the limit's name, the minimum value at which the request succeeds, and the server's faults. */
const RETRY_CASES = [
  ["retries", 2, ({ index }) => index < 2 && { status: 503, headers: { "retry-after": "0" } }],
  ["retryAfterSeconds", 1, ({ index }) => index < 1 && { status: 429, headers: { "retry-after": "1" } }],
];

for (const [name, minLimit, faults] of RETRY_CASES) {
  test(`limits.${name} bounds a request`, async (t) => {
    const load = async (limit) => {
      const server = await serveForTest(t, { "/": ppm }, faults);
      return api.peekImage(`${server.url}/`, { limits: { [name]: limit } });
    };
    await load(minLimit);
    await assert.rejects(load(minLimit - 1), { status: "Unavailable" });
  });
}

test("limits.stallSeconds bounds a stalled response", async (t) => {
  const { url } = await serveForTest(t, { "/a": ppm }, { stallAfter: 0 });
  const load = (stallSeconds) =>
    api.loadImage(`${url}/a`, { limits: { stallSeconds, retries: 0 }, signal: AbortSignal.timeout(2500) });
  await Promise.all([
    assert.rejects(load(0), { status: "Unavailable" }),
    assert.rejects(load(Infinity), { name: "TimeoutError" }),
  ]);
});

test("no limit lets nesting overflow the stack", async () => {
  const limits = { nesting: Infinity };
  const calls = [
    async (depth) => (await openCheckpoint(encodeNestedGguf(depth), { limits })).toJSON(),
    async (depth) => (await openCheckpoint(encodeNestedTorch(depth), { limits })).toJSON(),
    ...[false, true].map((loops) => async (depth) => {
      const outputs = await runModel(encodeNestedCalls(depth, loops), { x, count: createInt64Scalar(1) }, limits);
      assert.deepEqual([...outputs[0].data], [-2]);
    }),
  ];
  for (const call of calls) {
    await call(256);
    for (const depth of [257, 5000]) {
      await assert.rejects(call(depth), { status: "ResourceExhausted", message: /maximum nesting depth of 256/ });
    }
  }
  const deepIndex = Buffer.from(`{"weight_map":{},"metadata":{"a":${"[".repeat(1e5)}${"]".repeat(1e5)}}}`);
  await assert.rejects(openCheckpoint(deepIndex, { limits }), { status: "InvalidArgument", message: /recursion/ });
});

test("a model's limits apply to models derived from it, and compile can replace them", async () => {
  const model = await OnnxModel.open(encodeChain(10), { limits: { nodes: 10 } });
  await assert.rejects(model.extract({ outputs: ["y"] }).compile({ device: "cpu" }), createLimitError("nodes"));
  (await model.compile({ device: "cpu", limits: { nodes: 11 } })).dispose();
});

test("the manual's table has every limit, each of which is tested here", async () => {
  const { message } = await OnnxModel.create({ limits: { unknown: 1 } }).catch((error) => error);
  const limitNames = message.split("one of ")[1].split(", ").sort();
  const page = fs.readFileSync(new URL("../../docs/limits.md", import.meta.url), "utf8");
  assert.deepEqual(
    Array.from(page.split("\n## ")[0].matchAll(/^\| `(\w+)`/gm), (match) => match[1]).sort(),
    limitNames,
  );
  assert.deepEqual(
    [...new Set([...BOUNDARY_CASES, ...RETRY_CASES, ["stallSeconds"]].map(([name]) => name))].sort(),
    limitNames,
  );
});
