// The totals of a set of tensors, computed from their headers.
import { checkOptions } from "../core/arguments.js";
import { createArgumentError, describeType } from "../core/error.js";
import type { DType } from "../tensor/dtype.js";
import { countElements } from "../tensor/layout.js";
import { checkContainer, type TensorsContainer } from "./container.js";
import { countPackedParameters } from "./packed-weights.js";
import type { TableRow, TensorEntry } from "./table.js";

/** The size of a set of tensors. */
export interface Totals {
  /** The number of tensors. */
  tensors: number;
  /** The number of model parameters. Tied weights count once, packed weights one by one, and scales not at all. */
  parameters: number;
  /** The size of the tensor data. Storage that several tensors share counts once. */
  bytes: number;
}

/** The position of a file in a model that consists of several files. */
export interface ShardPosition {
  /** The number in the file's name. */
  number: number;
  /** The number of files. */
  count: number;
}

/** The size of a checkpoint, over all the shards or parts that were opened. */
export interface CheckpointSummary extends Totals {
  /** The mean number of stored bits per parameter, or 0 if there are no parameters. */
  bitsPerWeight: number;
  /** The totals of each dtype, in descending order of bytes. */
  dtypes: Partial<Record<DType, Totals>>;
  /** Present if the totals cover only this one file of a larger model. */
  shard?: ShardPosition;
}

/** The properties of a model other than its tensor headers. */
export interface SummaryOptions {
  /** The parsed `config.json`, which states bit widths and tied embeddings that the shapes may leave open. */
  config?: Readonly<Record<string, unknown>>;
  /** Parameter counts by tensor name, which replace the detected ones. */
  parameterCounts?: ReadonlyMap<string, number>;
}

/** The byte range of its storage over which a tensor's elements are spread. */
interface Extent {
  name: string;
  row: TableRow;
  start: number;
  end: number;
}

function getExtent(name: string, row: TableRow, strides: readonly number[], sliceOffset: number): Extent {
  const lastIndex = row.shape.reduce((index, size, axis) => index + (size - 1) * (strides[axis] as number), 0);
  const start = sliceOffset + (row.byteOffset ?? 0);
  return { name, row, start, end: start + (lastIndex + 1) * (row.bytes / countElements(row.shape)) };
}

/** Groups strided tensors, the only ones that can alias one another, by file and storage offset. */
function groupByStorage(tensors: TensorsContainer): Extent[][] {
  const storagesByFile = new Map<unknown, Map<number, Extent[]>>();
  for (const name of tensors.names()) {
    const { row } = tensors.getItem(name);
    if (!row.strides || row.bytes === 0 || !("offset" in row.data)) continue;
    const storages = storagesByFile.get(row.data.file) ?? new Map<number, Extent[]>();
    storagesByFile.set(row.data.file, storages);
    const { offset, sliceOffset } = row.data.parent ?? { offset: row.data.offset, sliceOffset: 0 };
    const extents = storages.get(offset) ?? [];
    storages.set(offset, extents);
    extents.push(getExtent(name, row, row.strides, sliceOffset));
  }
  return [...storagesByFile.values()].flatMap((storages) => [...storages.values()]);
}

/** Returns the bytes that a tensor adds to the file, for each tensor that is a view of another's data or a broadcast. */
function countUnsharedBytes(tensors: TensorsContainer): Map<string, number> {
  const unsharedBytes = new Map<string, number>();
  for (const extents of groupByStorage(tensors)) {
    let coveredEnd = 0;
    const countedViews = new Set<string>();
    for (const { name, row, start, end } of extents.sort((a, b) => a.start - b.start || b.end - a.end)) {
      let bytes = Math.min(row.bytes, Math.max(0, end - Math.max(start, coveredEnd)));
      if (end - start <= row.bytes) {
        coveredEnd = Math.max(coveredEnd, end);
      } else {
        // A view with gaps, such as a block of columns, may interleave with others without sharing any element.
        const view = `${start} ${end} ${row.bytes}`;
        if (countedViews.has(view)) bytes = 0;
        countedViews.add(view);
      }
      if (bytes !== row.bytes) unsharedBytes.set(name, bytes);
    }
  }
  return unsharedBytes;
}

/** Returns the names of the embedding and the output projection, if `config` ties them and both are stored. */
function findTiedEmbeddings(
  entries: ReadonlyMap<string, TensorEntry>,
  config: Record<string, unknown>,
): [embedding: string, head: string] | undefined {
  if (String(config.tie_word_embeddings).toLowerCase() !== "true") return undefined;
  const findEntry = (pattern: RegExp) => [...entries.values()].findLast(({ name }) => pattern.test(name));
  const embedding = findEntry(/(^|\.)(embed_tokens|wte|word_embeddings)\.weight$/);
  const head = findEntry(/(^|\.)lm_head\.weight$/);
  return embedding && head?.shape.join() === embedding.shape.join() ? [embedding.name, head.name] : undefined;
}

/** Counts the tensors, parameters and bytes of any container, as `Checkpoint.summary` does. It reads no data. */
export function summarizeTensors(tensors: TensorsContainer, options: SummaryOptions = {}): CheckpointSummary {
  checkContainer("summarizeTensors", tensors);
  const { config, parameterCounts = new Map<string, number>() } = checkOptions(options);
  if (typeof parameterCounts?.get !== "function")
    throw createArgumentError(`\`parameterCounts\` must be a Map, got ${describeType(parameterCounts)}`);
  const entries = new Map(Array.from(tensors, (entry) => [entry.name, entry]));
  const unsharedBytes = countUnsharedBytes(tensors);
  const detectedCounts = countPackedParameters(entries, Object(config));
  const tiedNames = findTiedEmbeddings(entries, Object(config));
  // If the two share their storage, they already count once.
  if (tiedNames && !tiedNames.some((name) => unsharedBytes.has(name))) detectedCounts.set(tiedNames[1], 0);
  const overall: Totals = { tensors: 0, parameters: 0, bytes: 0 };
  const totalsByDtype = new Map<DType, Totals>();
  for (const entry of entries.values()) {
    const bytes = unsharedBytes.get(entry.name) ?? entry.bytes;
    const count = parameterCounts.get(entry.name) ?? detectedCounts.get(entry.name) ?? countElements(entry.shape);
    const parameters = bytes === entry.bytes ? count : Math.round((count * bytes) / entry.bytes);
    const dtypeTotals = totalsByDtype.get(entry.dtype) ?? { tensors: 0, parameters: 0, bytes: 0 };
    totalsByDtype.set(entry.dtype, dtypeTotals);
    for (const totals of [overall, dtypeTotals]) {
      totals.tensors++;
      totals.parameters += parameters;
      totals.bytes += bytes;
    }
  }
  const dtypes = Object.fromEntries([...totalsByDtype].sort(([, a], [, b]) => b.bytes - a.bytes));
  return { ...overall, bitsPerWeight: overall.parameters && (8 * overall.bytes) / overall.parameters, dtypes };
}
