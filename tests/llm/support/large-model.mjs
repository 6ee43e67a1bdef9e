// A `ByteSource` of a model whose weights exist only while they are being read.
import { encodeGgufHeader } from "./gguf-writer.mjs";

const MARK_INTERVAL = 251;

/** Llama 3 8B in Q8_0 is 8 GB, and 7.4 GB with this vocabulary. */
export const LLAMA_8B_OPTIONS = {
  layerCount: 32,
  width: 4096,
  feedForwardLength: 14336,
  headCount: 32,
  kvHeadCount: 8,
  contextLength: 131072,
  type: "q8_0",
};

/** The result records the end of the furthest read in `maxReadEnd`, and the size of the header in `headerBytes`. */
export function createSyntheticSource(model) {
  const { header, size } = encodeGgufHeader(model);
  return {
    name: "large.gguf",
    size,
    headerBytes: header.length,
    maxReadEnd: 0,
    async read(offset, length) {
      const bytes = new Uint8Array(Math.min(length, size - offset));
      // The runtime stores equal weights once, so sparse bytes, which are tiny in any type, make every tensor differ.
      for (let index = MARK_INTERVAL - 1 - (offset % MARK_INTERVAL); index < bytes.length; index += MARK_INTERVAL) {
        bytes[index] = Math.floor(16 * Math.abs(Math.sin(offset + index)));
      }
      bytes.set(header.subarray(offset, offset + length));
      this.maxReadEnd = Math.max(this.maxReadEnd, offset + bytes.length);
      return bytes;
    },
  };
}
