// Opens a source, and reads the table of its tensors.

import { type ChooseFile, type IoOptions, openSource, type Source } from "../source/open.js";
import { SourceReader } from "../source/reader.js";
import type { FlatHeader, Format } from "../wasm/checkpoint.js";
import { chooseCheckpoint, parseShardName } from "./choose.js";
import { decodeRows, readHeader } from "./header.js";
import { checkpointModule } from "./module.js";
import { getShardPosition, readParts, readShards, type Table } from "./shards.js";
import type { TableRow } from "./table.js";

/** The length of the first read, which covers most headers. */
const PREFIX_BYTES = 128 << 10;
/** A GGUF header contains a tokenizer. Three doublings of this length reach 8 MiB. */
export const GGUF_PREFIX_BYTES = 1 << 20;

interface OpenedFile {
  file: SourceReader;
  header: FlatHeader;
  /** Whether `file` was selected from a directory or a `File[]`, which stands for the whole model. */
  isSelected: boolean;
}

/**
 * Opens `source`, and passes its file to `readHeaders`, with the `paths` that it was chosen from if `source` has several.
 * `onProgress` is withheld meanwhile if the file may be one of several, which are then all in its first total.
 */
export async function openModelFile<T>(
  source: Source,
  options: IoOptions,
  chooseFile: ChooseFile,
  readHeaders: (file: SourceReader, paths: string[] | undefined) => Promise<T>,
): Promise<T> {
  let paths: string[] | undefined;
  const file = await openSource(source, options, checkpointModule, (names) => {
    paths = names;
    return chooseFile(names);
  });
  const mayHaveSiblings = /\.(json|onnx)$/i.test(file.fileName) || parseShardName(file.fileName);
  try {
    return await file.withholdProgress(() => readHeaders(file, paths), mayHaveSiblings ? Infinity : 0);
  } catch (error) {
    file.close();
    throw error;
  }
}

/** Opens the checkpoint `source` with `openModelFile`, reads its header, and passes it to `readRest`. */
export function openHeader<T>(
  source: Source,
  options: IoOptions,
  { format, checkpointBytes }: { format?: Format; checkpointBytes?: number },
  readRest: (opened: OpenedFile) => Promise<T>,
): Promise<T> {
  const chooseFile = (names: string[]) => chooseCheckpoint(names, format);
  return openModelFile(source, options, chooseFile, async (file, paths) => {
    const prefixBytes = format === "gguf" || /\.gguf$/i.test(file.name) ? GGUF_PREFIX_BYTES : PREFIX_BYTES;
    const header = await readHeader(file, { format, prefixBytes, checkpointBytes });
    return readRest({ file, header, isSelected: paths !== undefined });
  });
}

/** Gives `onProgress` the end of each file's last tensor as its size, in case the server hides the real one. */
export function declareSizes(rows: readonly TableRow[]): void {
  const endsByFile = new Map<unknown, number>();
  for (const { data } of rows) {
    if ("file" in data) endsByFile.set(data.file, Math.max(endsByFile.get(data.file) ?? 0, data.offset + data.length));
  }
  for (const [file, end] of endsByFile) if (file instanceof SourceReader) file.declareSize(end);
}

export function createFileTable({ file, header }: OpenedFile, format: Format): Table {
  const split = header.gguf?.split;
  const part = split && split.count > 1 ? { number: split.number + 1, count: split.count } : undefined;
  return { format, rows: decodeRows(header, file), header, shard: header.gguf ? part : getShardPosition(file) };
}

export async function readTable(opened: OpenedFile, expectedFormat: Format | undefined): Promise<Table> {
  const { file, header } = opened;
  if (!header.format) return readShards(file, header, expectedFormat);
  return header.gguf?.split ? readParts(file, header, header.gguf.split) : createFileTable(opened, header.format);
}
