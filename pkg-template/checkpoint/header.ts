// Reads one file's header, and converts the flat table that the parser returns to rows and metadata.

import type { SourceReader } from "../source/open.js";
import { runParser } from "../source/parser.js";
import { readText } from "../source/text.js";
import type { DType } from "../tensor/dtype.js";
import type { FlatGguf, FlatHeader, Format } from "../wasm/checkpoint.js";
import { createDecoder, createOffsetFinder } from "./decode.js";
import { createPlainField, Metadata, type MetadataField } from "./metadata.js";
import { type CheckpointInstance, checkpointModule } from "./module.js";
import type { FileRange, TableRow } from "./table.js";

/** Wasm memory never shrinks, so an instance that a large header has grown past this size is replaced. */
const MAX_RETAINED_MEMORY_BYTES = 128 << 20;

export interface HeaderOptions {
  /** The only format to accept, in addition to its shard index. */
  format?: Format;
  /** The length of the first read. */
  prefixBytes: number;
  /** The size of the entire checkpoint, if `file` is only a prefix of it. */
  checkpointBytes?: number;
}

export async function readHeader(file: SourceReader, options: HeaderOptions): Promise<FlatHeader> {
  const { format, prefixBytes, checkpointBytes } = options;
  const prefix = await file.read(0, prefixBytes);
  const [instance, limits] = await Promise.all([checkpointModule.load(), file.getLimits()]);
  const parser = instance.call((glue) => new glue.HeaderReader(format, limits, checkpointBytes));
  try {
    if (!instance.call((glue) => glue.isUtf16Text(prefix.subarray(0, 8)))) {
      return await runParser(instance, parser, file, { prefix });
    }
    const utf8 = new TextEncoder().encode(await readText(file));
    return await runParser(instance, parser, file, { prefix: utf8, fileSize: utf8.length });
  } finally {
    instance.free(parser);
    if (instance.memory.buffer.byteLength > MAX_RETAINED_MEMORY_BYTES) instance.retire();
  }
}

/** Decodes the rows of a header that is not a shard index. src/checkpoint/flat_table.rs defines the records. */
export function decodeRows({ names, records, dtypes, zipMembers }: FlatHeader, file: SourceReader): TableRow[] {
  let position = 0;
  let nameEnd = 0;
  const readNumber = () => records[position++] as number;
  const readList = (length: number) => {
    const list: number[] = new Array(length);
    for (let index = 0; index < length; index++) list[index] = readNumber();
    return list;
  };
  const rows: TableRow[] = [];
  const memberRangesByOffset = new Map<number, FileRange>();
  while (position < records.length) {
    const nameStart = nameEnd;
    nameEnd += readNumber();
    const dtype = dtypes[readNumber()] as DType;
    const bytes = readNumber();
    const byteOffset = readNumber();
    const offset = readNumber();
    const length = readNumber();
    const isBigEndian = readNumber();
    const negationBits = readNumber();
    const memberIndex = readNumber();
    const shape = readList(readNumber());
    const strides = readNumber() > 0 ? readList(shape.length) : undefined;
    const parent = readNumber() > 0 ? { offset: readNumber(), sliceOffset: readNumber() } : undefined;
    const member = memberIndex < 0 ? undefined : zipMembers[memberIndex];
    const encoding = isBigEndian || negationBits ? { dtype, isBigEndian: isBigEndian > 0, negationBits } : undefined;
    const decode = createDecoder(file.name, member, encoding);
    let data: FileRange = { file, offset, length, decode, parent };
    // A negated view has other values than its storage, so it shares no range.
    if (member && !negationBits) {
      data = memberRangesByOffset.get(offset) ?? {
        ...data,
        findDataOffset: isBigEndian ? undefined : createOffsetFinder(file.name, member, length),
      };
      memberRangesByOffset.set(offset, data);
    }
    rows.push({ name: names.slice(nameStart, nameEnd), dtype, shape, bytes, data, byteOffset, strides });
  }
  return rows;
}

/** Calls `visit` with the name of each tensor of a shard index, and the index of its shard in `files`. */
export function forEachIndexEntry(
  { names, records }: FlatHeader,
  visit: (name: string, fileIndex: number) => void,
): void {
  let nameStart = 0;
  for (let position = 0; position < records.length; position += 2) {
    const nameEnd = nameStart + (records[position] as number);
    visit(names.slice(nameStart, nameEnd), records[position + 1] as number);
    nameStart = nameEnd;
  }
}

function decodeGgufValue(instance: CheckpointInstance, encoded: Uint8Array): unknown {
  const [value, stringEnds] = instance.call((glue) => glue.decodeValue(encoded));
  if (!stringEnds && !(value instanceof Float64Array)) return value;
  const items: unknown[] = new Array((stringEnds ?? (value as Float64Array)).length);
  for (let index = 0; index < items.length; index++) {
    items[index] = stringEnds
      ? (value as string).slice(index && stringEnds[index - 1], stringEnds[index])
      : (value as Float64Array)[index];
  }
  return items;
}

function createGgufFields(
  { bytes, isBigEndian, pairs }: FlatGguf,
  instance: CheckpointInstance,
): [string, MetadataField][] {
  return pairs.map(([key, type, length, start, end]) => {
    const getEncoded = () => {
      const encoded = bytes.subarray(start, end);
      return isBigEndian ? instance.call((glue) => glue.convertToLittleEndian(encoded)) : encoded;
    };
    let decoded: unknown;
    const getValue = () => {
      decoded ??= decodeGgufValue(instance, getEncoded());
      return decoded;
    };
    return [key, { type, length, getValue, getEncoded }];
  });
}

export async function createMetadata({ gguf, values }: FlatHeader): Promise<Metadata> {
  if (gguf) return new Metadata(new Map(createGgufFields(gguf, await checkpointModule.load())));
  return new Metadata(new Map(values.map(([key, value]) => [key, createPlainField(value)])));
}
