// Valid files of every format, as `{ name, bytes }`. They are the seeds of the mutation test and of the fuzzers.
import fs from "node:fs";
import { encodeMergedDecoder, encodePlainDecoder } from "../../onnx/decoders.mjs";
import { cases } from "../../onnx/operators/cases.mjs";
import { encodeMessage, OnnxWriter } from "../../support/onnx-writer.mjs";
import { FfmpegWorkspace, getPatternInput } from "../../video/ffmpeg.mjs";
import { ELEMENT_TYPES } from "./onnx.mjs";

/** Reads the files directly in `tests/AREA/fixtures`, except generator scripts and expected results. */
export function readFixtures(area) {
  const directory = new URL(`../../${area}/fixtures/`, import.meta.url);
  const files = fs.readdirSync(directory, { withFileTypes: true }).filter((entry) => entry.isFile());
  const names = files.map(({ name }) => name).filter((name) => !/\.(jsonl?|mjs|py)$/.test(name));
  return names.sort().map((name) => ({ name, bytes: fs.readFileSync(new URL(name, directory)) }));
}

export const shardIndex = {
  name: "model.safetensors.index.json",
  bytes: Buffer.from(
    JSON.stringify({
      metadata: { total_size: 24, more: [1.5, null, { nested: true }] },
      weight_map: { a: "one.safetensors", b: "parts/two.safetensors" },
    }),
  ),
};

const getInputArguments = (frames = 6) => getPatternInput({ size: "16x16", frames });
const CLIPS = {
  "plain.mp4": `${getInputArguments()} -c:v libx264 -x264-params keyint=4 -bsf:v filter_units=remove_types=6`,
  "cut.mov": "-ss 0.05 -i plain.mp4 -c copy -movflags negative_cts_offsets+faststart+write_colr",
  "fragments.mp4": "-f lavfi -i sine=d=0.05 -i plain.mp4 -map 0 -map 1 -c:v copy -movflags frag_keyframe+empty_moov",
  "dash.mp4": "-i plain.mp4 -c copy -movflags dash+global_sidx+delay_moov",
  "hevc.mp4": `${getInputArguments(2)} -c:v libx265 -preset ultrafast -x265-params log-level=0:pools=1:info=0`,
  "av1.mp4": `${getInputArguments(2)} -c:v libaom-av1 -cpu-used 8`,
  "mpeg4.mp4": `${getInputArguments(2)} -c:v mpeg4`,
  "h264.mkv": "-i plain.mp4 -f lavfi -i sine=d=0.01:r=8000 -c:v copy -c:a pcm_u8",
  "hevc.mkv": "-i hevc.mp4 -c copy",
  "av1.webm": "-i av1.mp4 -c copy",
  "live.webm": `${getInputArguments()} -c:v libvpx-vp9 -deadline realtime -g 3 -colorspace bt709 -live 1`,
  "cues.webm": `${getInputArguments(24)} -c:v libvpx -deadline realtime -g 2 -crf 63 -b:v 1k -cluster_time_limit 60`,
};

/** Encodes tiny MP4 and Matroska clips with ffmpeg. */
export function createClips() {
  const workspace = new FfmpegWorkspace();
  try {
    return Object.entries(CLIPS).map(([name, options]) => {
      workspace.runFfmpeg(`${options} -fflags +bitexact ${name}`);
      return { name, bytes: workspace.readFile(name) };
    });
  } finally {
    workspace.remove();
  }
}

const addInteger = (writer, value) => writer.addWeight([], BigInt64Array.of(BigInt(value)));

/** Builds a graph with `inputs`, whose outputs `build` returns. The declared types of a subgraph need not be exact. */
function buildGraph(prefix, inputs, build) {
  const writer = new OnnxWriter(prefix);
  const inputNames = inputs.map((name) => writer.addInput(prefix + name, "float32", ["rows", 3]));
  for (const [index, value] of build(writer, ...inputNames).entries())
    writer.addIdentityOutput(value, `${prefix}y${index}`, "float32", []);
  return writer;
}

/** Models for what the operator cases lack: control flow, sequences and functions. */
const STRUCTURES = {
  branch: (main, x) => [
    main.addNode("If", [main.addNode("Less", [main.addNode("Size", [x]), addInteger(main, 9)])], {
      then_branch: buildGraph("then.", [], (writer) => [writer.addNode("Concat", [x, x], { axis: 0 })]),
      else_branch: buildGraph("else.", [], () => [x]),
    }),
  ],
  loop: (main, x) => {
    const buildBody = (writer, iteration, _condition, sum) => [
      writer.addNode("Less", [iteration, addInteger(writer, 1)]),
      writer.addNode("Add", [sum, x]),
      sum,
    ];
    return main.addMultiOutputNode(2, "Loop", [addInteger(main, 3), "", x], {
      body: buildGraph("body.", ["iteration", "condition", "sum"], buildBody),
    });
  },
  growth: (main, x) => {
    const buildBody = (writer, _iteration, condition, state) => [
      condition,
      writer.addNode("Concat", [state, x], { axis: 0 }),
    ];
    return [
      main.addNode("Loop", [addInteger(main, 3), "", x], {
        body: buildGraph("body.", ["iteration", "condition", "state"], buildBody),
      }),
    ];
  },
  scan: (main, x) => {
    const body = buildGraph("body.", ["sum", "row"], (writer, sum, row) => [writer.addNode("Add", [sum, row]), row]);
    const inputAttributes = { num_scan_inputs: 1, scan_input_axes: [0], scan_input_directions: [1] };
    return main.addMultiOutputNode(2, "Scan", [x, x], {
      body,
      ...inputAttributes,
      scan_output_axes: [1],
      scan_output_directions: [0],
    });
  },
  sequence: (main, x) => {
    const parts = main.addNode("SplitToSequence", [x, addInteger(main, 2)], { axis: 1, keepdims: 1 });
    const last = main.addNode("SequenceAt", [parts, addInteger(main, -1)]);
    const moved = main.addNode("SequenceInsert", [main.addNode("SequenceErase", [parts]), last, addInteger(main, 0)]);
    const body = buildGraph("body.", ["part"], (writer, part) => [writer.addNode("Neg", [part])]);
    return [
      main.addNode("ConcatFromSequence", [main.addNode("SequenceMap", [moved], { body })], { axis: 1, new_axis: 0 }),
    ];
  },
  functions: (main, x) => {
    const concat = (writer, a, b) => [writer.addNode("Concat", [a, b], { axis: { from: "along" } })];
    const join = main.addFunction("Join", ["a", "b"], concat, { along: 0 });
    const twice = main.addFunction("Twice", ["a"], (writer, a) => [
      writer.addNode(join, [a, a], { along: { from: "side" } }),
    ]);
    return [main.addNode(twice, [x], { side: 1 })];
  },
};

/** Adds an initializer for each input of an operator case (see `decodeTestCase`). Concatenated messages merge. */
function embedInputs({ name, model, inputs }) {
  const encodeTensor = ({ name, dtype, shape, bytes }) =>
    encodeMessage({ 1: shape, 2: ELEMENT_TYPES[dtype], 8: name, 9: Buffer.from(bytes, "base64") });
  return {
    name,
    bytes: Buffer.concat([
      Buffer.from(model, "base64"),
      encodeMessage({ 7: encodeMessage({ 5: inputs.map(encodeTensor) }) }),
    ]),
  };
}

/** Returns ONNX models that together use every operator. */
export function createModels() {
  return [
    ...Object.entries(STRUCTURES).map(([name, build]) => ({ name, bytes: buildGraph("", ["x"], build).encode() })),
    { name: "decoder", bytes: encodePlainDecoder() },
    { name: "merged decoder", bytes: encodeMergedDecoder() },
    ...readFixtures("onnx"),
    ...cases.map(embedInputs),
  ];
}
