import { join, u32, u64, writeSparse } from "../checkpoint/support.mjs";

const GGML_TYPE_Q8_0 = 8;
const GGUF_TYPE_STRING = 8;
const GGUF_TYPE_ARRAY = 9;
const encodeString = (value) => [u64(value.length), value];

/** Writes a sparse GGUF of 40 GB: 561 matrices of 8192 × 8192 zeros in Q8_0, after a vocabulary of 150,000 tokens. */
export function writeHugeGguf(file) {
  const tensorCount = 561;
  const dimension = 8192;
  const tokenCount = 150_000;
  const tensorBytes = ((dimension * dimension) / 32) * 34;
  const vocabulary = Array.from(
    { length: tokenCount },
    (_, index) => `\x0c\0\0\0\0\0\0\0token${`${index}`.padStart(7)}`,
  ).join("");
  const encodeTensorInfo = (_, index) => [
    encodeString(`blk.${Math.floor(index / 7)}.part_${"abcdefg"[index % 7]}.weight`),
    u32(2),
    u64(dimension),
    u64(dimension),
    u32(GGML_TYPE_Q8_0),
    u64(index * tensorBytes),
  ];
  const header = join(
    ["GGUF", u32(3), u64(tensorCount), u64(2)],
    [encodeString("general.architecture"), u32(GGUF_TYPE_STRING), encodeString("llama")],
    [encodeString("tokenizer.ggml.tokens"), u32(GGUF_TYPE_ARRAY), u32(GGUF_TYPE_STRING), u64(tokenCount), vocabulary],
    Array.from({ length: tensorCount }, encodeTensorInfo),
  );
  writeSparse(file, [[0, header]], Math.ceil(header.length / 32) * 32 + tensorCount * tensorBytes);
}
