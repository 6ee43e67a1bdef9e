// Statistics of tensors and of their differences. The arithmetic is in src/tensor/stats.

import { checkInteger, checkOptions } from "../core/arguments.js";
import { createArgumentError, describeType, TensorspanError } from "../core/error.js";
import type * as bindings from "../wasm/tensor.js";
import { getElementBytes } from "./dtype.js";
import { areArraysEqual, formatList } from "./layout.js";
import { tensorModule } from "./module.js";
import { Tensor } from "./tensor.js";

/** The elements per wasm call. It is a multiple of every block size, and fits in the CPU cache as float64. */
const BATCH_SIZE = 4096;

export type TensorStats = bindings.Stats;
export type TensorComparison = bindings.Comparison;
export type LogitsComparison = bindings.LogitsComparison;
export type PositionComparison = bindings.PositionComparison;
export type Estimate = bindings.Estimate;

/** A tensor, or the chunks of a tensor that is too large to hold in memory. */
export type TensorPieces = Tensor | Iterable<Tensor> | AsyncIterable<Tensor>;

/** The options of `tensorHistogram`. */
export interface HistogramOptions {
  /** The number of bins. The default is 64. */
  bins?: number;
  /** The first and last bin edges. The default is the minimum and maximum finite value. It is required for chunks. */
  range?: readonly [min: number, max: number];
}

/** Counts in equal bins from `min` to `max`. A bin includes its lower edge, and the last one its upper edge too. */
export interface Histogram {
  /** The lower edge of the first bin. */
  min: number;
  /** The upper edge of the last bin. */
  max: number;
  /** The number of values in each bin. */
  counts: number[];
}

type Glue = typeof bindings;

/** The packed elements of one tensor. */
interface PackedTensor {
  dtype: string;
  count: number;
  /** Returns the bytes of the batch that starts at element `start`. */
  getBatch(start: number): Uint8Array;
}

function checkTensor(tensor: unknown): Tensor {
  if (!(tensor instanceof Tensor))
    throw createArgumentError(`expected a Tensor or an iterable of Tensors, got ${typeof tensor}`);
  if (tensor.isComposite)
    throw createArgumentError(`${tensor} is a planar image. Select a \`plane(role)\` or call \`toRgb()\` first.`);
  return tensor;
}

async function* iterateChunks(input: TensorPieces): AsyncGenerator<Tensor> {
  const isIterable = Symbol.iterator in Object(input) || Symbol.asyncIterator in Object(input);
  for await (const chunk of isIterable ? (input as AsyncIterable<Tensor>) : [input]) yield checkTensor(chunk);
}

async function packTensor(source: Tensor, order: "storage" | "rowMajor"): Promise<PackedTensor> {
  // Blocks cannot be reordered, and the scales of a quantized `semantic` are not part of the bytes.
  const needsDequantization = source.quantized
    ? order === "rowMajor" && !source.isContiguous
    : source.semantic?.kind === "quantized";
  const tensor = needsDequantization ? await source.dequantize() : source;
  try {
    // The storage of a tiled tensor has padding.
    const bytes = await (order === "storage" && !tensor.isTiled ? tensor.borrowPayload() : tensor.borrowBytes());
    const { dtype, numel: count } = tensor;
    const batchBytes = tensor.quantized
      ? Math.round((bytes.length / count) * BATCH_SIZE)
      : getElementBytes(dtype) * BATCH_SIZE;
    const getBatch = (start: number) =>
      bytes.subarray((start / BATCH_SIZE) * batchBytes, (start / BATCH_SIZE + 1) * batchBytes);
    return { dtype, count, getBatch };
  } finally {
    if (needsDequantization) tensor.dispose();
  }
}

/** Creates a wasm accumulator, calls `add` for each batch of each chunk, and returns the accumulator's result. */
async function accumulate<S extends { result(): unknown; free(): void }, P extends { count: number }>(
  create: (glue: Glue) => S,
  chunks: AsyncIterable<P>,
  add: (accumulator: S, chunk: P, start: number, count: number) => void,
): Promise<ReturnType<S["result"]>> {
  const instance = await tensorModule.load();
  const accumulator = instance.call(create);
  try {
    for await (const chunk of chunks) {
      instance.call(() => {
        for (let start = 0; start < chunk.count; start += BATCH_SIZE)
          add(accumulator, chunk, start, Math.min(BATCH_SIZE, chunk.count - start));
      });
    }
    return instance.call(() => accumulator.result()) as ReturnType<S["result"]>;
  } finally {
    instance.free(accumulator);
  }
}

async function* packChunks(input: TensorPieces): AsyncGenerator<PackedTensor> {
  for await (const tensor of iterateChunks(input)) yield packTensor(tensor, "storage");
}

function addBatch(
  accumulator: bindings.StatsSink | bindings.HistogramSink,
  chunk: PackedTensor,
  start: number,
  count: number,
) {
  accumulator.add(chunk.dtype, chunk.getBatch(start), count);
}

/** Computes counts and moments of the dequantized values in float64. A complex number counts as its two components. */
export function tensorStats(input: TensorPieces): Promise<TensorStats> {
  return accumulate((glue) => new glue.StatsSink(), packChunks(input), addBatch);
}

/** Computes a histogram of the values. NaN and values outside the range are not counted. */
export async function tensorHistogram(input: TensorPieces, options: HistogramOptions = {}): Promise<Histogram> {
  const { bins = 64, range } = checkOptions(options);
  if (!Number.isInteger(bins) || (bins | 0) !== bins)
    throw createArgumentError(`\`bins\` must be a positive integer, got ${String(bins)}`);
  if (range && !(range.length === 2 && typeof range[0] === "number" && typeof range[1] === "number")) {
    throw createArgumentError(`\`range\` must be [min, max], got ${String(range)}`);
  }
  if (!range && !(input instanceof Tensor))
    throw createArgumentError("a histogram of chunks requires `range`, because the chunks are read only once");
  const stats = range ? undefined : await tensorStats(input);
  const [min, max] = range ?? [stats?.min || 0, stats?.max || 0];
  const counts = await accumulate((glue) => new glue.HistogramSink(bins, min, max), packChunks(input), addBatch);
  return { min, max, counts: [...counts] };
}

/** Yields corresponding chunks, whose shapes are equal. */
async function* iteratePairs(reference: TensorPieces, other: TensorPieces): AsyncGenerator<[Tensor, Tensor]> {
  const referenceChunks = iterateChunks(reference);
  const otherChunks = iterateChunks(other);
  try {
    for (;;) {
      const [{ value: referenceChunk }, { value: otherChunk }] = await Promise.all([
        referenceChunks.next(),
        otherChunks.next(),
      ]);
      if (!referenceChunk && !otherChunk) return;
      if (!referenceChunk || !otherChunk)
        throw createArgumentError("`reference` and `other` have different numbers of chunks");
      if (!areArraysEqual(referenceChunk.shape, otherChunk.shape))
        throw new TensorspanError(
          "ShapeMismatch",
          `cannot compare shapes ${formatList(referenceChunk.shape)} and ${formatList(otherChunk.shape)}: \`reference\` and \`other\` must have the same shape`,
        );
      yield [referenceChunk, otherChunk];
    }
  } finally {
    await Promise.all([referenceChunks.return(undefined), otherChunks.return(undefined)]);
  }
}

async function* packPairs(reference: TensorPieces, other: TensorPieces) {
  for await (const [referenceChunk, otherChunk] of iteratePairs(reference, other)) {
    if (referenceChunk.dtype.startsWith("complex") !== otherChunk.dtype.startsWith("complex"))
      throw new TensorspanError(
        "DtypeMismatch",
        `cannot compare ${referenceChunk.dtype} with ${otherChunk.dtype}: both or neither must be complex`,
      );
    // GGUF tensors are column-major. Reading both tensors in that order avoids reordering them.
    const packInCommonOrder = (tensor: Tensor) =>
      packTensor(referenceChunk.isContiguous ? tensor : tensor.reverseDims(), "rowMajor");
    yield {
      expected: await packInCommonOrder(referenceChunk),
      actual: await packInCommonOrder(otherChunk),
      count: referenceChunk.numel,
    };
  }
}

/**
 * Computes the elementwise error of `other` relative to `reference`. The shapes must be equal; dtypes and layouts may
 * differ.
 */
export function compareTensors(reference: TensorPieces, other: TensorPieces): Promise<TensorComparison> {
  return accumulate(
    (glue) => new glue.ComparisonSink(),
    packPairs(reference, other),
    (accumulator, { expected, actual }, start, count) =>
      accumulator.add(expected.dtype, expected.getBatch(start), actual.dtype, actual.getBatch(start), count),
  );
}

/** Returns the elements of `tensor` in row-major order. */
async function readFloats(tensor: Tensor): Promise<Float32Array> {
  const floats = tensor.dtype === "float32" ? tensor : await tensor.cast("float32");
  try {
    const bytes = await floats.borrowBytes();
    const aligned = bytes.byteOffset % 4 === 0 ? bytes : new Uint8Array(bytes);
    return new Float32Array(aligned.buffer, aligned.byteOffset, tensor.numel);
  } finally {
    if (floats !== tensor) floats.dispose();
  }
}

/**
 * Computes the perplexities, the KL divergence and the top-token agreement of two language models from their logits,
 * whose last axis is the vocabulary. `targetIds` has the token that follows the position of each row.
 */
export async function compareLogits(
  reference: TensorPieces,
  other: TensorPieces,
  targetIds: ArrayLike<number>,
): Promise<LogitsComparison> {
  if (!Array.isArray(targetIds) && !ArrayBuffer.isView(targetIds))
    throw createArgumentError(`\`targetIds\` must be an array of token IDs, got ${describeType(targetIds)}`);
  const targets = Array.from(targetIds, (id) => checkInteger("targetIds[]", id, 0));
  const createCountError = (rowCount: string | number) =>
    new TensorspanError(
      "ShapeMismatch",
      `expected ${targets.length} rows of logits for \`targetIds\`, got ${rowCount}`,
    );
  async function* iterateRows() {
    let rowCount = 0;
    for await (const [referenceChunk, otherChunk] of iteratePairs(reference, other)) {
      const width = referenceChunk.shape.at(-1) ?? 1;
      const chunks = [await readFloats(referenceChunk), await readFloats(otherChunk)] as const;
      for (let start = 0; start < referenceChunk.numel; start += width) {
        const targetId = targets[rowCount++];
        if (targetId === undefined) throw createCountError("more");
        const getRow = (index: 0 | 1) => chunks[index].subarray(start, start + width);
        yield { expected: getRow(0), actual: getRow(1), targetId, count: 1 };
      }
    }
    if (rowCount < targets.length) throw createCountError(rowCount);
  }
  return accumulate(
    (glue) => new glue.LogitsSink(),
    iterateRows(),
    (accumulator, { expected, actual, targetId }) => accumulator.add(expected, actual, targetId),
  );
}
