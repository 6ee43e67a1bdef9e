// Writes GGUF files independently of the package. A model is `{ metadata, tensors }`: an object of metadata values, and a
// list of `{ name, shape, type, createBytes }`, where `shape` starts with the contiguous axis.
import { join, u32, u64 } from "../../checkpoint/support.mjs";

const ALIGNMENT = 32;
const VALUE_TYPES = { uint32: 4, int32: 5, float32: 6, boolean: 7, string: 8, array: 9 };

/** The ggml type id, elements per block and bytes per block of each tensor type. */
export const TENSOR_TYPES = {
  f32: [0, 1, 4],
  f16: [1, 1, 2],
  q4_0: [2, 32, 18],
  q4_1: [3, 32, 20],
  q5_0: [6, 32, 22],
  q5_1: [7, 32, 24],
  q8_0: [8, 32, 34],
  q2_k: [10, 256, 84],
  q3_k: [11, 256, 110],
  q4_k: [12, 256, 144],
  q5_k: [13, 256, 176],
  q6_k: [14, 256, 210],
  iq2_xxs: [16, 256, 66],
  iq2_xs: [17, 256, 74],
  iq3_xxs: [18, 256, 98],
  iq1_s: [19, 256, 50],
  iq4_nl: [20, 32, 18],
  iq3_s: [21, 256, 110],
  iq2_s: [22, 256, 82],
  iq4_xs: [23, 256, 136],
  i32: [26, 1, 4],
  bf16: [30, 1, 2],
  tq1_0: [34, 256, 54],
  tq2_0: [35, 256, 66],
  mxfp4: [39, 32, 17],
};

/** Marks a metadata value as float32. A plain number is written as uint32, or as int32 in an array. */
export const float32 = (value) => ({ float32: value });

export const countElements = (shape) => shape.reduce((product, size) => product * size, 1);

export function getByteLength({ shape, type }) {
  const [, blockLength, blockBytes] = TENSOR_TYPES[type];
  return (countElements(shape) / blockLength) * blockBytes;
}

const alignOffset = (offset) => Math.ceil(offset / ALIGNMENT) * ALIGNMENT;
const encodeString = (text) => [u64(Buffer.byteLength(text)), Buffer.from(text)];

/** Returns the type id and the encoded form of a metadata value. */
function encodeValue(value, integerType = VALUE_TYPES.uint32) {
  if (typeof value === "string") return [VALUE_TYPES.string, encodeString(value)];
  if (typeof value === "boolean") return [VALUE_TYPES.boolean, Buffer.of(Number(value))];
  if (typeof value === "number") return [integerType, u32(value)];
  if (!Array.isArray(value)) return [VALUE_TYPES.float32, Buffer.from(Float32Array.of(value.float32).buffer)];
  const items = value.map((item) => encodeValue(item, VALUE_TYPES.int32));
  return [VALUE_TYPES.array, [u32(items[0][0]), u64(items.length), items.map(([, encoded]) => encoded)]];
}

/** Returns the padded `header` of a model, the file offset of each tensor in `offsets`, and the file's `size`. */
export function encodeGgufHeader({ metadata, tensors }) {
  const entries = Object.entries(metadata).filter(([, value]) => value !== undefined);
  const encodedEntries = entries.map(([key, value]) => {
    const [type, encoded] = encodeValue(value);
    return [encodeString(key), u32(type), encoded];
  });
  const offsets = [0];
  const tensorInfos = tensors.map((tensor, index) => {
    const { name, shape, type } = tensor;
    offsets.push(alignOffset(offsets[index] + getByteLength(tensor)));
    return [encodeString(name), u32(shape.length), shape.map(u64), u32(TENSOR_TYPES[type][0]), u64(offsets[index])];
  });
  const unpadded = join("GGUF", u32(3), u64(tensors.length), u64(entries.length), encodedEntries, tensorInfos);
  const header = Buffer.concat([unpadded], alignOffset(unpadded.length));
  const size = header.length + offsets.pop();
  return { header, offsets: offsets.map((offset) => header.length + offset), size };
}

export function encodeGguf(model) {
  const { header, offsets, size } = encodeGgufHeader(model);
  const file = new Uint8Array(size);
  file.set(header);
  for (const [index, tensor] of model.tensors.entries()) file.set(tensor.createBytes(), offsets[index]);
  return file;
}

/** Returns the files of `model` split into `partCount` parts, by name, as llama-gguf-split lays them out. */
export function encodeSplitGguf({ metadata, tensors }, partCount) {
  const formatNumber = (number) => String(number).padStart(5, "0");
  const encodePart = (_, index) => {
    const splitKeys = { "split.no": index, "split.count": partCount, "split.tensors.count": tensors.length };
    const partLength = Math.ceil(tensors.length / partCount);
    const part = {
      metadata: { ...(index === 0 && metadata), ...splitKeys },
      tensors: tensors.slice(index * partLength, (index + 1) * partLength),
    };
    return [`model-${formatNumber(index + 1)}-of-${formatNumber(partCount)}.gguf`, encodeGguf(part)];
  };
  return Object.fromEntries(Array.from({ length: partCount }, encodePart));
}
