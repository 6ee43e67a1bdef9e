// The seed corpus of each fuzz target, from the project's fixtures.
import { MODES, setMode } from "../tests/robustness/mutations/onnx.mjs";
import { createClips, createModels, readFixtures, shardIndex } from "../tests/robustness/mutations/samples.mjs";

const selectFiles = (files, pattern) => files.filter(({ name }) => pattern.test(name)).map(({ bytes }) => bytes);

/** The pickle is the first member of a torch archive. Unpickling ends at its STOP opcode, so trailing bytes are harmless. */
const extractPickle = (archive) =>
  archive.subarray(30 + archive.readUInt16LE(26) + archive.readUInt16LE(28)).subarray(0, 2200);

/** Extends the Matroska segment of `clip` by a Void element that covers the zeros that the harness appends. */
function appendPadding(clip) {
  const padded = Buffer.concat([clip, Buffer.of(0xec, 0x30, 0, 0)]);
  const sizeOffset = padded.indexOf(Buffer.of(0x18, 0x53, 0x80, 0x67)) + 8;
  padded.writeUInt32BE(padded.readUInt32BE(sizeOffset) + 4 + 2 ** 20, sizeOffset);
  return padded;
}

const createModelFiles = () => createModels().map(({ bytes }) => bytes);

/** For each target, its Cargo features and a function that returns its seeds. */
export const TARGETS = {
  gguf: ["checkpoint", () => selectFiles(readFixtures("checkpoint"), /\.gguf$/)],
  safetensors: ["checkpoint", () => [...selectFiles(readFixtures("checkpoint"), /\.safetensors$/), shardIndex.bytes]],
  pickle: [
    "checkpoint",
    () => selectFiles(readFixtures("checkpoint"), /^(training|protocol|module)/).map(extractPickle),
  ],
  zip: ["checkpoint", () => selectFiles(readFixtures("checkpoint"), /\.(pt|npz)$/)],
  npy: ["checkpoint", () => selectFiles(readFixtures("checkpoint"), /\.npy$/)],
  image: ["video", () => selectFiles(readFixtures("image"), /\.(jpg|png|webp|pic|psd|hdr)$/)],
  mp4: ["video", () => selectFiles(createClips(), /\.(mp4|mov)$/)],
  matroska: [
    "video",
    (clips = createClips()) => [
      ...selectFiles(clips, /\.(mkv|webm)$/),
      ...selectFiles(clips, /^cues/).map(appendPadding),
    ],
  ],
  onnx_document: ["onnx,cpu", createModelFiles],
  onnx_compile: ["onnx,cpu", () => createModelFiles().flatMap((file) => [file, setMode(file, MODES.dynamicSizes)])],
};
