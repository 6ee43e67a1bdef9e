// Pseudorandom tensors for gguf-writer.mjs. A tensor's name is its seed.
import { createHash } from "node:crypto";
import { countElements, getByteLength, TENSOR_TYPES } from "./gguf-writer.mjs";

/**
 * For each block type with random quants: the standard deviation of its values at a scale of 1, the byte offset of its
 * float16 scale, and the ratio of the following float16 to that scale which centers the values, if the type has one.
 */
const BLOCK_SCALES = {
  q4_0: [4.6, 0],
  q4_1: [4.6, 0, -7.5],
  q5_0: [9.2, 0],
  q5_1: [9.2, 0, -15.5],
  q8_0: [74, 0],
  q2_k: [14, 80, 1.5],
  q3_k: [43, 108],
  q4_k: [260, 0, 7.5],
  q5_k: [530, 0, 15.5],
  q6_k: [1400, 208],
  iq2_xxs: [53, 0],
  iq2_xs: [56, 0],
  iq2_s: [57, 0],
  iq3_xxs: [140, 0],
  iq3_s: [140, 0],
  iq1_s: [7.2, 0],
  iq4_nl: [67, 0],
  iq4_xs: [1250, 0],
  tq1_0: [0.82, 52],
  tq2_0: [1.2, 64],
};
const MXFP4_DEVIATION = 2.9;

const generateBytes = (seed, outputLength) => createHash("shake128", { outputLength }).update(seed).digest();

/** Returns `length` values that are uniform in [-1, 1). */
export function generateUniformValues(seed, length) {
  const bytes = generateBytes(seed, 2 * length);
  return Float32Array.from({ length }, (_, index) => bytes.readInt16LE(2 * index) / 32768);
}

/** Returns the bits of the float16 that is next to `value` toward zero. */
function encodeFloat16(value) {
  const magnitude = Math.abs(value);
  const exponent = Math.max(-14, Math.floor(Math.log2(magnitude)));
  return (value < 0 ? 0x8000 : 0) + (exponent + 14) * 1024 + Math.floor(magnitude * 2 ** (10 - exponent));
}

function encodeFloats(values, type) {
  if (type === "f16") return new Uint8Array(Uint16Array.from(values, encodeFloat16).buffer);
  if (type === "bf16")
    return new Uint8Array(Uint16Array.from(new Uint32Array(values.buffer), (bits) => bits >> 16).buffer);
  return new Uint8Array(values.buffer);
}

function generateBlocks(tensor, deviation) {
  const [, , blockBytes] = TENSOR_TYPES[tensor.type];
  const bytes = generateBytes(tensor.name, getByteLength(tensor));
  for (const [index, variation] of generateUniformValues(
    `${tensor.name} scales`,
    bytes.length / blockBytes,
  ).entries()) {
    const blockOffset = index * blockBytes;
    const blockDeviation = deviation * (0.5 + Math.abs(variation));
    if (tensor.type === "mxfp4") {
      bytes[blockOffset] = 127 + Math.round(Math.log2(blockDeviation / MXFP4_DEVIATION));
      continue;
    }
    const [unitDeviation, scaleOffset, offsetRatio] = BLOCK_SCALES[tensor.type];
    // Real files have negative scales only in the types without an offset.
    const scale = (offsetRatio || variation > 0 ? blockDeviation : -blockDeviation) / unitDeviation;
    bytes.writeUInt16LE(encodeFloat16(scale), blockOffset + scaleOffset);
    if (offsetRatio) bytes.writeUInt16LE(encodeFloat16(scale * offsetRatio), blockOffset + scaleOffset + 2);
  }
  return bytes;
}

/** Returns a tensor whose values have about the standard `deviation`. Only a floating-point `type` may have a `mean`. */
export function createRandomTensor(name, shape, { type = "f32", deviation, mean = 0 }) {
  const createFloats = () =>
    generateUniformValues(name, countElements(shape)).map((value) => mean + value * deviation * Math.sqrt(3));
  const isBlockType = TENSOR_TYPES[type][1] > 1;
  const createBytes = () =>
    isBlockType ? generateBlocks({ name, shape, type }, deviation) : encodeFloats(createFloats(), type);
  return { name, shape, type, createBytes };
}

/** Returns a float32 tensor whose element at the flat `index` is `getValue(index)`. */
export function createFloatTensor(name, shape, getValue) {
  const createValues = () => Float32Array.from({ length: countElements(shape) }, (_, index) => getValue(index));
  return { name, shape, type: "f32", createBytes: () => encodeFloats(createValues(), "f32") };
}
