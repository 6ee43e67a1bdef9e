// Converts the bytes of a file to a tensor's storage where they differ: zip members, big-endian data and negated views.
import { TensorspanError } from "../core/error.js";
import { allocateBytes, cloneBytes } from "../tensor/host/bytes.js";
import type { ZipMember } from "../wasm/checkpoint.js";
import { checkpointModule } from "./module.js";
import type { FileRange } from "./table.js";

/** The number of bytes that are copied into wasm at a time to convert their elements. */
const CONVERSION_CHUNK_BYTES = 256 << 10;
/** The host inflates each input chunk completely, so small chunks bound the memory that a false size can cost. */
const INFLATE_CHUNK_BYTES = 64 << 10;
/** The prefix of a member's range that contains the lengths in its local header. */
const MEMBER_PREFIX_BYTES = 16;

/** Wraps `data` in a gzip header and trailer, because every host can inflate gzip and verify its CRC-32. */
async function inflateMember(
  data: Uint8Array,
  { size, deflatedCrc }: ZipMember,
  fileName: string,
): Promise<Uint8Array> {
  const header = Uint8Array.of(0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff);
  const trailer = new Uint8Array(Uint32Array.of(deflatedCrc as number, size).buffer);
  const gzipStream = new ReadableStream<BufferSource>({
    start(controller) {
      for (const part of [header, data, trailer]) {
        for (let offset = 0; offset < part.length; offset += INFLATE_CHUNK_BYTES) {
          controller.enqueue(part.subarray(offset, offset + INFLATE_CHUNK_BYTES) as BufferSource);
        }
      }
      controller.close();
    },
  });
  const reader = gzipStream.pipeThrough(new DecompressionStream("gzip")).getReader();
  const bytes = allocateBytes(size, fileName);
  try {
    for (let filledBytes = 0; ; ) {
      const { value } = await reader.read();
      if (!value) return bytes;
      bytes.set(value, filledBytes);
      filledBytes += value.length;
    }
  } catch (cause) {
    reader.cancel().catch(() => {});
    const message = `${fileName}: a compressed member of the archive is corrupt. Download it again`;
    throw new TensorspanError("CorruptFile", message, { cause });
  }
}

/** How the stored elements differ from a tensor's. */
interface ElementEncoding {
  dtype: string;
  isBigEndian: boolean;
  /** Nonzero for a conjugate or negated view. */
  negationBits: number;
}

/** Creates the `decode` function of a range, if it needs one. */
export function createDecoder(
  fileName: string,
  member: ZipMember | undefined,
  encoding: ElementEncoding | undefined,
): FileRange["decode"] {
  if (!member && !encoding) return undefined;
  return async (rangeBytes, isOwned) => {
    const instance = await checkpointModule.load();
    let bytes = rangeBytes;
    if (member) {
      const prefix = rangeBytes.subarray(0, MEMBER_PREFIX_BYTES);
      const offset = instance.call((glue) => glue.findMemberDataOffset(member, prefix, rangeBytes.length), fileName);
      bytes = rangeBytes.subarray(offset, offset + member.compressedSize);
      if (member.deflatedCrc !== undefined) bytes = await inflateMember(bytes, member, fileName);
    }
    if (!encoding) return bytes;
    const { dtype, isBigEndian, negationBits } = encoding;
    // Another range of the same read may cover the storage of a negated view.
    const converted = (isOwned && !negationBits) || bytes.buffer !== rangeBytes.buffer ? bytes : cloneBytes(bytes);
    instance.call((glue) => {
      const chunkBytes = CONVERSION_CHUNK_BYTES - (CONVERSION_CHUNK_BYTES % glue.getSwapUnitBytes(dtype));
      for (let offset = 0; offset < converted.length; offset += chunkBytes) {
        const chunk = converted.subarray(offset, offset + chunkBytes);
        if (isBigEndian) glue.swapBytes(dtype, chunk);
        if (negationBits) glue.applyNegation(dtype, negationBits, chunk);
      }
    }, fileName);
    return converted;
  };
}

/** Creates the `findDataOffset` function of a member's range of `rangeLength` bytes, unless the member is deflated. */
export function createOffsetFinder(
  fileName: string,
  member: ZipMember,
  rangeLength: number,
): FileRange["findDataOffset"] {
  if (member.deflatedCrc !== undefined) return undefined;
  return async (read) => {
    const prefixLength = Math.min(MEMBER_PREFIX_BYTES, rangeLength);
    const [prefix, instance] = await Promise.all([read(0, prefixLength), checkpointModule.load()]);
    return instance.call((glue) => glue.findMemberDataOffset(member, prefix, rangeLength), fileName);
  };
}
