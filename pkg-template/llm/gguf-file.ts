// Passes an opened GGUF file to the runtime: its header as a `ModelFile`, and its tensor data by range.
import type { Metadata } from "../checkpoint/metadata.js";
import type { FileRange, RangeReader, TableRow } from "../checkpoint/table.js";
import { TensorspanError } from "../core/error.js";
import type { WeightFiles } from "../runtime/weight-reader.js";
import type { Interval } from "../source/range-set.js";
import { SourceReader } from "../source/reader.js";
import type { MetadataEntry, ModelFile } from "../wasm/runtime.js";

function listMetadata(metadata: Metadata, maxArrayLength: number): MetadataEntry[] {
  const keys = [...metadata.keys()].filter((key) => (metadata.lengthOf(key) ?? 0) <= maxArrayLength);
  return keys.map((key) => {
    const value = metadata.get(key);
    return typeof value === "string" ? { key, numbers: [], text: value } : { key, numbers: [value].flat().map(Number) };
  });
}

/** Stores all tensor data in the download cache. Only what the load did not read is downloaded. */
async function prefetchTensors(readers: RangeReader[], tensors: ModelFile["tensors"]): Promise<void> {
  const spans = readers.map(() => ({ start: Infinity, end: 0 }));
  for (const { file, offset, length } of tensors) {
    const span = spans[file] as Interval;
    span.start = Math.min(span.start, offset);
    span.end = Math.max(span.end, offset + length);
  }
  for (const [index, { start, end }] of spans.entries()) {
    const reader = readers[index];
    if (reader instanceof SourceReader) await reader.prefetchRange({ offset: start, length: end - start });
  }
}

/** `rows` are the tensors of all the parts of the GGUF model `name`. */
export function describeGguf(
  name: string,
  rows: readonly TableRow[],
  metadata: Metadata,
  maxArrayLength: number,
): { file: ModelFile; files: WeightFiles; prefetch(): Promise<void> } {
  const indexByReader = new Map<RangeReader, number>();
  const tensors = rows.map((row) => {
    const { file, offset, length, decode } = row.data as FileRange & { file: RangeReader };
    if (decode) throw new TensorspanError("Unsupported", `${name}: a big-endian GGUF model cannot be run`);
    indexByReader.set(file, indexByReader.get(file) ?? indexByReader.size);
    const fileIndex = indexByReader.get(file) as number;
    return { name: row.name, dtype: row.dtype, shape: [...row.shape], file: fileIndex, offset, length };
  });
  const readers = [...indexByReader.keys()];
  return {
    file: { metadata: listMetadata(metadata, maxArrayLength), tensors, locations: Object.keys(readers) },
    files: {
      name,
      read: (location, ranges, deliver, signal) =>
        (readers[Number(location)] as RangeReader).readRanges(ranges, deliver, signal),
    },
    prefetch: () => prefetchTensors(readers, tensors),
  };
}
