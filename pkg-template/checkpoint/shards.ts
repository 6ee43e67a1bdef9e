// A checkpoint in several files: the shards of an index, numbered shards without one, or the parts of a split GGUF.

import { TensorspanError } from "../core/error.js";
import { checkLimit } from "../source/limits.js";
import type { SourceReader } from "../source/open.js";
import type { FlatHeader, Format, Split } from "../wasm/checkpoint.js";
import { parseShardName, type ShardName } from "./choose.js";
import { decodeRows, forEachIndexEntry, readHeader } from "./header.js";
import { checkpointModule } from "./module.js";
import type { ShardPosition } from "./summary.js";
import type { TableRow } from "./table.js";

/** A shard's header takes one request if each tensor's entry, without its name, is at most this long. */
const HEADER_BYTES_PER_TENSOR = 160;
/** The allowance for a shard's own metadata. */
const HEADER_METADATA_BYTES = 16 << 10;
/** The first read of a header whose tensor count is unknown. Only the first part of a split has the model's metadata. */
const PART_HEADER_BYTES = 64 << 10;
const MAX_CONCURRENT_FILES = 12;

/** The tensors of a checkpoint, and the header that holds its metadata. */
export interface Table {
  format: Format;
  rows: TableRow[];
  header: FlatHeader;
  /** Present if `rows` are those of one file of a larger model. */
  shard?: ShardPosition;
}

function createCorruptFileError(file: SourceReader, message: string): TensorspanError {
  return new TensorspanError("CorruptFile", `${file.name}: ${message}`);
}

/** Converts a `NotFound` error to `undefined`, and rethrows every other error. */
function ignoreNotFound(error: unknown): undefined {
  if (error instanceof TensorspanError && error.status === "NotFound") return undefined;
  throw error;
}

/** Reads the table of each of `names`, several at a time. A failure or the tensor limit stops further reads. */
async function readTables(
  mainFile: SourceReader,
  names: string[],
  readTable: (name: string, index: number) => Promise<Table>,
): Promise<Table[]> {
  const limits = await mainFile.getLimits();
  const tables: Table[] = [];
  let nextIndex = 0;
  let tensorCount = 0;
  const readRemaining = async () => {
    try {
      while (nextIndex < names.length) {
        const index = nextIndex++;
        const table = await readTable(names[index] as string, index);
        tables[index] = table;
        tensorCount += table.rows.length;
        checkLimit(limits, "tensors", tensorCount, "tensors", mainFile.name);
      }
    } finally {
      nextIndex = names.length;
    }
  };
  await Promise.all(Array.from({ length: MAX_CONCURRENT_FILES }, readRemaining));
  return tables;
}

async function readShard(file: SourceReader, format: Format | undefined, prefixBytes: number): Promise<Table> {
  const header = await readHeader(file, { format, prefixBytes });
  if (header.format !== "safetensors" && header.format !== "torch") {
    const actual = header.format ?? "a shard index";
    throw new TensorspanError("WrongFormat", `${file.name}: expected a safetensors or torch shard, got ${actual}`);
  }
  return { format: header.format, rows: decodeRows(header, file), header };
}

function mergeForeignNames(header: FlatHeader, shards: Table[]): FlatHeader {
  return { ...header, foreignNames: [...new Set(shards.flatMap((shard) => shard.header.foreignNames))] };
}

function findDuplicateName(rows: TableRow[]): string | undefined {
  const names = new Set<string>();
  return rows.find(({ name }) => names.size === names.add(name).size)?.name;
}

/** Reads the header of every shard that `indexFile` lists. The rows are in the order of the index. */
export async function readShards(
  indexFile: SourceReader,
  header: FlatHeader,
  expectedFormat: Format | undefined,
): Promise<Table> {
  const prefixLengths = header.files.map(() => HEADER_METADATA_BYTES);
  forEachIndexEntry(header, (name, fileIndex) => {
    prefixLengths[fileIndex] = (prefixLengths[fileIndex] as number) + name.length + HEADER_BYTES_PER_TENSOR;
  });
  const shards = await readTables(indexFile, header.files, async (name, fileIndex) =>
    readShard(await indexFile.openSibling(name), expectedFormat, prefixLengths[fileIndex] as number),
  );
  const format = shards[0]?.format ?? expectedFormat ?? "safetensors";
  if (shards.some((shard) => shard.format !== format)) {
    throw createCorruptFileError(indexFile, "expected shards of one format, got a mix of safetensors and torch");
  }

  const rowsByName = shards.map(({ rows }) => new Map(rows.map((row) => [row.name, row])));
  const rows: TableRow[] = [];
  forEachIndexEntry(header, (name, fileIndex) => {
    const row = rowsByName[fileIndex]?.get(name);
    if (!row) {
      const problem = `weight_map assigns "${name}" to ${header.files[fileIndex]}, which has no such tensor`;
      throw createCorruptFileError(indexFile, `${problem}. Download the index and its shards from one revision`);
    }
    rows.push(row);
  });
  return { format, rows, header: mergeForeignNames(header, shards) };
}

/** Returns the position that the name of `file` declares, if it is one of several shards. */
export function getShardPosition(file: SourceReader): ShardPosition | undefined {
  const name = parseShardName(file.fileName);
  if (!name || name.number > name.count || (name.number === 1 && name.count === 1)) return undefined;
  return { number: name.number, count: name.count };
}

/** Returns `undefined` if the sibling `name` does not exist, including on a server that answers every path with a page. */
async function readSiblingIfPresent<T>(
  file: SourceReader,
  name: string,
  read: (sibling: SourceReader) => Promise<T>,
): Promise<T | undefined> {
  const sibling = await file.openSibling(name).catch(ignoreNotFound);
  if (!sibling) return undefined;
  try {
    return await read(sibling);
  } catch (error) {
    if (!(error instanceof TensorspanError) || error.status !== "InvalidArgument") return ignoreNotFound(error);
    const prefix = await sibling.read(0, 64).catch(() => undefined);
    if (/^\s*<(!doctype html|html)/i.test(new TextDecoder().decode(prefix))) return undefined;
    throw error;
  }
}

/** Returns `undefined` if a shard is absent, or if the files repeat a tensor name, as tensor-parallel ranks do. */
async function readNumberedShards(file: SourceReader, table: Table, name: ShardName): Promise<Table | undefined> {
  checkLimit(await file.getLimits(), "files", name.count, "shards", file.name);
  // Some models, such as gpt-oss, have a shard 0 in addition to shards 1 to `count`.
  const names = Array.from({ length: name.count + 1 }, (_, number) => name.getSiblingName(number));
  const shards = await readTables(file, names, async (siblingName, number) => {
    if (number === name.number) return table;
    const shard = await readSiblingIfPresent(file, siblingName, (sibling) =>
      readShard(sibling, table.format, PART_HEADER_BYTES),
    );
    if (!shard && number > 0) throw new TensorspanError("MissingSibling", `${siblingName} does not exist`);
    return shard ?? { ...table, rows: [] };
  }).catch(ignoreNotFound);
  const rows = shards?.flatMap((shard) => shard.rows);
  if (!rows || findDuplicateName(rows) !== undefined) return undefined;
  return { format: table.format, rows, header: mergeForeignNames(shards?.[1]?.header ?? table.header, shards ?? []) };
}

/**
 * Extends the `table` of one safetensors or torch shard to the whole model: through the index next to `file` if that
 * lists it, and otherwise through the numbered file names. If shards are absent, it returns `table`.
 */
export async function readAllShards(file: SourceReader, table: Table): Promise<Table> {
  const name = parseShardName(file.fileName);
  if (!name || !table.shard) return table;
  const index = await readSiblingIfPresent(file, name.indexName, async (indexFile) => ({
    indexFile,
    header: await readHeader(indexFile, { format: table.format, prefixBytes: 2 * PART_HEADER_BYTES }),
  })).catch((error: unknown) => {
    if (!(error instanceof TensorspanError) || error.status !== "InvalidArgument") throw error;
    const advice = "Download the index again, or delete it so that the shards are found by name";
    const message = `${name.indexName} is not a valid JSON shard index (${error.message}). ${advice}`;
    throw new TensorspanError("CorruptFile", message, { cause: error });
  });
  if (index?.header.files.includes(file.fileName)) return readShards(index.indexFile, index.header, table.format);
  return (await readNumberedShards(file, table, name)) ?? table;
}

/** Reads the headers of all parts of a split GGUF, starting from any one of them. */
export async function readParts(
  openedFile: SourceReader,
  openedHeader: FlatHeader,
  { number, count, tensors: tensorCount }: Split,
): Promise<Table> {
  const [instance, limits] = await Promise.all([checkpointModule.load(), openedFile.getLimits()]);
  const names = instance.call(
    (glue) => glue.listPartNames(openedFile.fileName, number, count, limits.files),
    openedFile.name,
  );
  const parts = await readTables(openedFile, names, async (name, index) => {
    const file = index === number ? openedFile : await openedFile.openSibling(name);
    const header =
      file === openedFile ? openedHeader : await readHeader(file, { format: "gguf", prefixBytes: PART_HEADER_BYTES });
    const split = header.gguf?.split;
    if (split?.number !== index || split.count !== count) {
      const actual = split ? `part ${split.number + 1} of ${split.count}` : "a file that is not split";
      throw createCorruptFileError(file, `expected part ${index + 1} of ${count}, got ${actual}`);
    }
    return { format: "gguf", rows: decodeRows(header, file), header };
  });
  const rows = parts.flatMap((part) => part.rows);
  const duplicateName = findDuplicateName(rows);
  if (duplicateName !== undefined) {
    throw createCorruptFileError(openedFile, `the tensor name "${duplicateName}" appears more than once in its parts`);
  }
  if (rows.length !== (tensorCount ?? rows.length)) {
    const problem = `expected ${tensorCount} tensors in its parts (split.tensors.count), got ${rows.length}`;
    throw createCorruptFileError(openedFile, problem);
  }
  return { format: "gguf", rows, header: parts[0]?.header ?? openedHeader };
}
