// Reads spans of a tensor without reading the rest of it, if the file's layout allows that.

import { createArgumentError } from "../core/error.js";
import { getElementBytes, isDense } from "../tensor/dtype.js";
import { countElements, createRowMajorLayout } from "../tensor/layout.js";
import { tensorModule } from "../tensor/module.js";
import { Tensor } from "../tensor/tensor.js";
import type { FileRange, TableRow } from "./table.js";

const MAX_PENDING_READS = 4;

/** A range of consecutive elements of a flattened tensor. */
export interface Span {
  /** The index of the first element. */
  start: number;
  /** The number of elements. */
  count: number;
}

interface SpanOptions {
  /** Whether the first axis varies fastest in the flattened tensor. */
  isColumnMajor: boolean;
  isResident: boolean;
  signal?: AbortSignal;
  /** Returns all the bytes in the requested order, for a tensor that is cached, compressed or stored in another order. */
  readAllBytes(): Promise<Uint8Array>;
}

type ReadBytes = (offset: number, length: number) => Promise<Uint8Array>;

/** Whether the file stores the elements contiguously in the requested order. */
function isStoredInOrder(
  { shape, strides = createRowMajorLayout([...shape], 1).strides }: TableRow,
  isColumnMajor: boolean,
) {
  const expected = isColumnMajor
    ? createRowMajorLayout(shape.toReversed(), 1).strides.toReversed()
    : createRowMajorLayout([...shape], 1).strides;
  return shape.every((size, axis) => size === 1 || strides[axis] === expected[axis]);
}

/** Returns a function that reads from the file, with offsets relative to the tensor's first element. */
async function openTensorBytes(row: TableRow, range: FileRange, signal: AbortSignal | undefined): Promise<ReadBytes> {
  const file = typeof range.file === "function" ? await range.file() : range.file;
  const readFromRange: ReadBytes = async (offset, length) => {
    let result: Uint8Array = new Uint8Array();
    const storeResult = (_: unknown, bytes: Uint8Array) => {
      result = bytes;
    };
    await file.readRanges([{ offset: range.offset + offset, length }], storeResult, signal);
    return result;
  };
  const tensorOffset = ((await range.findDataOffset?.(readFromRange)) ?? 0) + (row.byteOffset ?? 0);
  return (offset, length) => readFromRange(tensorOffset + offset, length);
}

export async function* readSpans(row: TableRow, spans: readonly Span[], options: SpanOptions): AsyncGenerator<Tensor> {
  const { name, dtype, data } = row;
  const [blockElements = 1, blockBytes = 1] = isDense(dtype)
    ? [1, getElementBytes(dtype)]
    : (await tensorModule.load()).call((glue) => glue.blockSize(dtype));
  const toBytes = (count: number) => (count / blockElements) * blockBytes;
  if (!Array.isArray(spans) || !spans.every(Boolean)) {
    throw createArgumentError("`spans` must be an array of { start, count }");
  }
  const totalCount = countElements(row.shape);
  for (const { start, count } of spans) {
    const isInBounds = start >= 0 && count >= 0 && start + count <= totalCount;
    if (isInBounds && [start / blockElements, count / blockElements, toBytes(start)].every(Number.isInteger)) continue;
    const expected = `a span within ${totalCount} elements that starts on a byte and consists of complete ${dtype} blocks`;
    throw createArgumentError(`tensor "${name}": expected ${expected}, got start ${start} and count ${count}`);
  }
  const isInOrder = isStoredInOrder(row, options.isColumnMajor);
  if (!isInOrder && !isDense(dtype)) {
    throw createArgumentError(
      `tensor "${name}": its blocks are stored in the other \`order\`, and cannot be reordered`,
    );
  }

  let readBytes: ReadBytes;
  if (isInOrder && !options.isResident && "file" in data && (!data.decode || data.findDataOffset)) {
    readBytes = await openTensorBytes(row, data, options.signal);
  } else {
    const bytes = await options.readAllBytes();
    readBytes = async (offset, length) => bytes.subarray(offset, offset + length);
  }
  const pendingReads: Promise<Uint8Array>[] = [];
  let nextIndex = 0;
  for (const { count } of spans) {
    options.signal?.throwIfAborted();
    for (; nextIndex < spans.length && pendingReads.length < MAX_PENDING_READS; nextIndex++) {
      const span = spans[nextIndex] as Span;
      const read = readBytes(toBytes(span.start), Math.ceil(toBytes(span.count)));
      // A failure is reported when its span is reached, which never happens if the caller stops iterating.
      read.catch(() => {});
      pendingReads.push(read);
    }
    yield Tensor.wrap((await pendingReads.shift()) as Uint8Array, { dtype, shape: [count], readOnly: true });
  }
}
