// Describes a tensor as slices and rearrangements of stored tensors, and streams it without storing it.
import type { Span, Tensor, TensorEntry } from "tensorspan";
import { readSpans, splitSpan } from "./chunks.js";
import { countElements, groupBy, sumBytes } from "./collections.js";
import type { Job } from "./job.js";
import { formatGroupLabel } from "./layers.js";
import { getRowMajorShape, type Model } from "./model.js";

type Transform = (values: Tensor) => Tensor | Promise<Tensor>;

/** Consecutive elements of a derived tensor: `span` of the stored tensor `name`, passed through `transform`. */
interface Segment {
  name: string;
  span: Span;
  /** Maps a vector to a vector of `count` elements. */
  transform?: Transform;
  count: number;
}

export interface DerivedTensor {
  /** The shape is row-major in every format. */
  entry: TensorEntry;
  segments: readonly Segment[];
  /** A description of each operation that was applied. It is empty for a tensor as it is stored. */
  operations: readonly string[];
}

export function wrapStoredTensor(model: Model, entry: TensorEntry): DerivedTensor {
  const count = countElements(entry.shape);
  const segments = [{ name: entry.name, span: { start: 0, count }, count }];
  return { entry: { ...entry, shape: getRowMajorShape(model, entry) }, segments, operations: [] };
}

/** Records `operation` as applied to `tensor`, and gives the result `shape`, which must have its element count. */
export function recordOperation(tensor: DerivedTensor, operation: string, shape = tensor.entry.shape): DerivedTensor {
  return { ...tensor, entry: { ...tensor.entry, shape }, operations: [...tensor.operations, operation] };
}

function appendTransform(segment: Segment, transform: Transform): Segment {
  const { transform: previous = (values) => (values.quantized ? values.dequantize() : values) } = segment;
  return { ...segment, transform: async (values) => transform(await previous(values)) };
}

/** Applies `transform`, which must keep the element count, to each segment. */
export function mapSegments(tensor: DerivedTensor, transform: Transform): DerivedTensor {
  return { ...tensor, segments: tensor.segments.map((segment) => appendTransform(segment, transform)) };
}

/** Views a tensor of one segment as `[outer, m, n, rest]`, and swaps the axes `m` and `n`. The shape is unchanged. */
export function swapAxes(tensor: DerivedTensor, [outer, m, n]: [number, number, number]): DerivedTensor {
  const swap = (values: Tensor) => values.reshape([outer, m, n, -1]).permute([0, 2, 1, 3]).contiguous();
  return mapSegments(tensor, async (values) => (await swap(values)).reshape([-1]));
}

export function transposeMatrix(tensor: DerivedTensor): DerivedTensor {
  const [rowCount = 1, columnCount = 1] = tensor.entry.shape;
  return recordOperation(swapAxes(tensor, [1, rowCount, columnCount]), "transposed", [columnCount, rowCount]);
}

/** Views a tensor of one segment as rows of its last axis, or a vector as rows of one element, and selects some. */
export function sliceRows(tensor: DerivedTensor, firstRow: number, rowCount: number): DerivedTensor {
  const { entry } = tensor;
  const rowShape = entry.shape.slice(1).slice(-1);
  const [start = 0, count = 0] = [firstRow, rowCount].map((rows) => rows * countElements(rowShape));
  const segments = tensor.segments.map((segment) =>
    segment.transform
      ? { ...appendTransform(segment, (values) => values.slice([start, start + count])), count }
      : { ...segment, span: { start: segment.span.start + start, count }, count },
  );
  const bytes = Math.ceil((entry.bytes * count) / countElements(entry.shape));
  return { ...tensor, entry: { ...entry, shape: [rowCount, ...rowShape], bytes }, segments };
}

/** Joins the names of `entries`, and lists those that differ only in an index as one range. */
function joinNames(entries: readonly TensorEntry[]): string {
  const namesByPattern = groupBy(new Set(entries.map(({ name }) => name)), (name) => name.replace(/\d+/g, ""));
  return Array.from(namesByPattern.values(), formatGroupLabel).join(" + ");
}

/** Concatenates `tensors`, of which there must be at least one, along their first axis. */
export function concatTensors(tensors: readonly DerivedTensor[]): DerivedTensor {
  const entries = tensors.map(({ entry }) => entry);
  const first = entries[0] as TensorEntry;
  const rowShape = first.shape.slice(1);
  const segments = tensors.flatMap((tensor) => tensor.segments);
  const rowCount = segments.reduce((sum, { count }) => sum + count, 0) / countElements(rowShape);
  return {
    entry: { ...first, name: joinNames(entries), shape: [rowCount, ...rowShape], bytes: sumBytes(entries) },
    segments,
    operations: [...new Set(tensors.flatMap(({ operations }) => operations))],
  };
}

/** Returns the element count of each chunk that `readDerivedChunks` yields for `tensor`. */
const listChunkCounts = ({ segments }: DerivedTensor): number[] =>
  segments.flatMap(({ span, transform, count }) => (transform ? count : splitSpan(span).map((chunk) => chunk.count)));

/** Streams `tensor` as vectors. If it is stored as it is, the vectors have the lengths of those of `counterpart`. */
export async function* readDerivedChunks(
  model: Model,
  tensor: DerivedTensor,
  counterpart: DerivedTensor,
  job: Job,
): AsyncGenerator<Tensor> {
  let end = 0;
  const toNextSpan = (count: number) => {
    end += count;
    return { start: end - count, count };
  };
  let readCount = 0;
  for (const { name, span, transform } of tensor.segments) {
    const isStored = tensor.operations.length === 0;
    const spans = isStored ? listChunkCounts(counterpart).map(toNextSpan) : transform ? [span] : splitSpan(span);
    for await (const storedChunk of readSpans(model, name, spans, job)) {
      const chunk = transform ? await transform(storedChunk) : storedChunk;
      yield chunk;
      readCount += chunk.numel;
      job.reportProgress?.(readCount / countElements(tensor.entry.shape));
    }
  }
}
