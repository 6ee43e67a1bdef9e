// The cases of the scaling benchmark. Each has a typical `size`; `createInput(size, file)`, which writes the input or
// returns its bytes; `open`, the function that reads its format; and `run(file, size)`, if the work is more than `open`.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import * as api from "tensorspan";
import {
  createNumberedFile,
  encodeGgufArrayFile,
  encodeSafetensorsHeader,
  encodeZip64,
  join,
  pickleStateDict,
  u32,
  u64,
} from "../../tests/checkpoint/support.mjs";
import {
  addInt64Constant,
  buildSubgraph,
  createInt64Scalar,
  encodeConstantChain,
  encodeCountingLoop,
  encodeGrowingLoop,
  encodeModel,
} from "../../tests/onnx/graphs.mjs";

const { OnnxModel, Tensor } = api;
const createArray = (length, createItem) => Array.from({ length }, (_, index) => createItem(index));

function runFfmpeg(command, file) {
  execFileSync("ffmpeg", ["-v", "error", ...command.split(" "), file]);
}

const createCheckpointCase = (size, createInput, run) => ({ size, createInput, open: api.loadCheckpoint, run });

function writeShards(count, file) {
  const names = (shard) => createArray(100, (index) => `layers.${shard}.${index}`);
  for (let shard = 0; shard < count; shard++) {
    fs.writeFileSync(
      `${file}${shard}`,
      join(encodeSafetensorsHeader(names(shard).map((name) => [name, 1])), Buffer.alloc(100)),
    );
  }
  const pairs = createArray(count, (shard) => names(shard).map((name) => [name, `input${shard}`])).flat();
  return JSON.stringify({ weight_map: Object.fromEntries(pairs) });
}

const GGUF_TYPE_STRING = 8;
const encodeVocabulary = (count) =>
  encodeGgufArrayFile(u32(GGUF_TYPE_STRING), u64(count), `\x05\0\0\0\0\0\0\0token`.repeat(count));

const encodeTorchArchive = (count) =>
  encodeZip64([
    ["m/data.pkl", pickleStateDict(createArray(count, (index) => ({ name: `t${index}`, key: `${index}`, count: 4 })))],
    ...createArray(count, (index) => [`m/data/${index}`, "abcd"]),
  ]);

const createImageCase = (codec) => ({
  size: 1_200_000,
  createInput: (pixels, file) =>
    runFfmpeg(
      `-f lavfi -i testsrc2=size=${Array(2)
        .fill(2 * Math.round(pixels ** 0.5 / 2))
        .join("x")} -frames:v 1 -c:v ${codec} -f image2`,
      file,
    ),
  open: api.peekImage,
  run: (file) => api.toModelInput(file, { resize: 224 }),
});

const createAudioCase = (format) => ({
  size: 30,
  createInput: (seconds, file) => runFfmpeg(`-f lavfi -i sine=d=${seconds} -ac 2 -f ${format}`, file),
  open: (file) => api.loadAudio(file, { sampleRate: 16000, channels: 1 }),
});

const createVideoCase = (size, options, run) => ({
  size,
  createInput: (frames, file) =>
    runFfmpeg(`-f lavfi -i testsrc2=size=32x32 -frames:v ${frames} -preset ultrafast -g 30 ${options}`, file),
  open: api.peekVideo,
  run,
});

/** Opens, compiles and runs once. */
const createGraphCase = (size, createInput, inputs, options) => ({
  size,
  createInput,
  open: OnnxModel.open,
  async run(file, size) {
    const compiled = await (await OnnxModel.open(file)).compile({ device: "cpu", threads: 1, ...options });
    await compiled.run(inputs(size));
    compiled.dispose();
  },
});

const createRowInputs = (width) => () => ({ x: Tensor.zeros([1, width]) });
const createRowModelEncoder = (width, build) => (size) =>
  encodeModel({ x: ["float32", "n", width] }, (main, x) => [build(main, x, size)].flat());
const addWeight = (main, shape, value) =>
  main.addWeight(shape, new Float32Array(shape.reduce((a, b) => a * b)).fill(value));
const applyRepeatedly = (count, initial, step) => createArray(count, Number).reduce(step, initial);
const encodeLayeredModel = createRowModelEncoder(32, (main, x, count) =>
  applyRepeatedly(count, x, (value, index) =>
    main.addNode("Tanh", [main.addNode("MatMul", [value, addWeight(main, [32, 32], index)])]),
  ),
);

const createMatMulCase = (dtype) => ({
  size: 100,
  open: OnnxModel.open,
  async run(_, rows) {
    const model = (await OnnxModel.create())
      .addInput("a", { dtype, shape: [rows, 512] })
      .addInitializer("b", Tensor.zeros([512, 512], { dtype }))
      .addNode({ opType: "MatMul", inputs: ["a", "b"], outputs: ["y"] })
      .addOutput("y");
    const compiled = await model.compile({ device: "cpu", threads: 1 });
    await compiled.run({ a: Tensor.zeros([rows, 512], { dtype }) });
    compiled.dispose();
  },
});

export const CASES = {
  "safetensors: tensors": createCheckpointCase(5000, (count) => createNumberedFile(count, 16)),
  "safetensors: tensors, written": createCheckpointCase(
    5000,
    (count) => createNumberedFile(count, 16),
    async (file) => api.encodeSafetensors((await api.openCheckpoint(file)).tensors),
  ),
  "safetensors: tensors, under a budget": createCheckpointCase(
    5000,
    (count) => createNumberedFile(count, 16),
    async (file) => {
      const { tensors } = await api.openCheckpoint(fs.readFileSync(file), {
        budgetBytes: (4 * fs.statSync(file).size) / 40,
      });
      for (const name of tensors.names()) await tensors.get(name);
    },
  ),
  "index: shards of 100 tensors": createCheckpointCase(50, writeShards),
  "GGUF: tokens": createCheckpointCase(150_000, encodeVocabulary, async (file) =>
    (await api.peekGguf(file)).metadata.get("k"),
  ),
  "torch: tensors": createCheckpointCase(2000, encodeTorchArchive),
  "JPEG: pixels": createImageCase("mjpeg"),
  "PNG: pixels": createImageCase("png"),
  "WAV: seconds": createAudioCase("wav"),
  "FLAC: seconds": createAudioCase("flac"),
  "MP3: seconds": createAudioCase("mp3"),
  "Vorbis: seconds": createAudioCase("ogg"),
  "MP4 index: frames": createVideoCase(10_000, "-f mp4"),
  "Fragmented MP4 index: frames": createVideoCase(10_000, "-movflags frag_keyframe+empty_moov -f mp4"),
  "Matroska index: frames": createVideoCase(10_000, "-f matroska"),
  "MP4 decoding: frames": createVideoCase(1000, "-f mp4", (file) => api.loadVideo(file)),
  "ONNX: layers": createGraphCase(1000, encodeLayeredModel, createRowInputs(32)),
  "ONNX: layers, streamed": createGraphCase(500, encodeLayeredModel, createRowInputs(32), {
    weights: { budgetBytes: 1 << 16 },
  }),
  "ONNX: layers, edited and written": {
    ...createGraphCase(1000, encodeLayeredModel),
    async run(file) {
      const model = await OnnxModel.open(file);
      for (const { outputs } of model.nodes().slice(0, -1)) model.rename(outputs[0], `${outputs[0]}.new`);
      await model.encode();
    },
  },
  "ONNX: inputs and outputs": createGraphCase(
    1000,
    (count) =>
      encodeModel(Object.fromEntries(createArray(count, (index) => [`x${index}`, ["float32", 4]])), (main, ...inputs) =>
        inputs.map((x) => main.addNode("Neg", [x])),
      ),
    (count) => Object.fromEntries(createArray(count, (index) => [`x${index}`, Tensor.zeros([4])])),
  ),
  "ONNX: stored constants in one sum": createGraphCase(
    1000,
    createRowModelEncoder(600, (main, x, count) =>
      main.addNode("Add", [
        x,
        applyRepeatedly(count, addWeight(main, [600], 0), (sum, index) =>
          main.addNode("Add", [sum, addWeight(main, [600], index)]),
        ),
      ]),
    ),
    createRowInputs(600),
  ),
  "ONNX: chained constants, each read": createGraphCase(1000, encodeConstantChain, () => ({ x: Tensor.zeros([300]) })),
  "ONNX: chained views of a constant": createGraphCase(
    1000,
    createRowModelEncoder(600, (main, x, count) =>
      main.addNode("Add", [
        x,
        applyRepeatedly(count, addWeight(main, [1, 600], 1), (value) =>
          main.addNode("Slice", [
            value,
            ...[-1n, -1000n, 1n, -1n].map((value) => main.addWeight([1], BigInt64Array.of(value))),
          ]),
        ),
      ]),
    ),
    createRowInputs(600),
  ),
  "ONNX: chained sizes": createGraphCase(
    1000,
    createRowModelEncoder(4, (main, x, count) =>
      applyRepeatedly(count, main.addNode("Size", [x]), (size, index) =>
        main.addNode("Add", [size, addInt64Constant(main, index)]),
      ),
    ),
    createRowInputs(4),
  ),
  "ONNX: data-dependent sizes": createGraphCase(
    200,
    createRowModelEncoder(4, (main, x, count) =>
      createArray(count, (index) => main.addNode("NonZero", [main.addNode("Add", [x, addWeight(main, [1], index)])])),
    ),
    createRowInputs(4),
  ),
  "ONNX: loops": createGraphCase(
    200,
    createRowModelEncoder(4, (main, x, count) =>
      applyRepeatedly(count, x, (value) =>
        main.addNode("Loop", [addInt64Constant(main, 2), "", value], {
          body: buildSubgraph(3, (writer, _, condition, state) => [condition, writer.addNode("Sin", [state])]),
        }),
      ),
    ),
    createRowInputs(4),
  ),
  "ONNX: iterations": createGraphCase(
    50_000,
    () => encodeCountingLoop(),
    (count) => ({ count: createInt64Scalar(count) }),
  ),
  "ONNX: iterations that build a sequence": createGraphCase(
    2000,
    createRowModelEncoder(4, (main, x, count) => {
      const body = buildSubgraph(3, (writer, _, condition, items) => [
        condition,
        writer.addNode("SequenceInsert", [items, x]),
      ]);
      const items = main.addNode("Loop", [addInt64Constant(main, count), "", main.addNode("SequenceEmpty", [])], {
        body,
      });
      return main.addNode("ConcatFromSequence", [items], { axis: 0 });
    }),
    createRowInputs(4),
  ),
  "ONNX: unrolled iterations": createGraphCase(500, encodeGrowingLoop, (count) => ({
    x: Tensor.zeros([1]),
    count: createInt64Scalar(count),
  })),
  "ONNX: rows of a float64 matmul": createMatMulCase("float64"),
  "ONNX: rows of an int32 matmul": createMatMulCase("int32"),
};
