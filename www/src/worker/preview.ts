// Converts a tensor, or a sample of a large one, to a matrix with statistics.
import {
  type Histogram,
  type Span,
  type Tensor,
  type TensorStats,
  type TypedArray,
  tensorHistogram,
  tensorStats,
} from "tensorspan";
import { readSpans, readValues } from "../../../analysis/chunks.js";
import { countElements } from "../../../analysis/collections.js";
import type { Job } from "../../../analysis/job.js";
import { getRowMajorShape, type Model } from "../../../analysis/model.js";

/** A tensor with more elements than this is sampled. */
const MAX_UNSAMPLED_ELEMENTS = 1 << 22;
const SAMPLE_ELEMENTS = 1 << 20;
const BAND_COUNT = 16;
/** This many rows are a whole number of bytes in every dtype. */
const BAND_ALIGNMENT = 4;
/** A longer row wraps at `WRAPPED_ROW_LENGTH`, which is a multiple of every quantized block size. */
const MAX_ROW_LENGTH = 1 << 15;
const WRAPPED_ROW_LENGTH = 1024;
/** Trailing axes are merged until a row is this long, so that a convolution shows a filter in each row. */
const MIN_ROW_LENGTH = 16;

export interface Preview {
  /** Row-major. A complex tensor has an extra axis for its two components. */
  shape: readonly number[];
  /** A row-major matrix, whose last row may be incomplete. */
  values: TypedArray;
  columns: number;
  /** The ranges of the flattened tensor that `values` holds. */
  spans: Span[];
  sampled: boolean;
  stats: TensorStats;
  histogram: Histogram;
  /** The index in `values` of the value that the caller asked for. */
  cursorIndex?: number;
}

function getColumnCount(shape: readonly number[]): number {
  let columns = shape.at(-1) ?? 1;
  for (let axis = shape.length - 2; axis > 0 && columns < MIN_ROW_LENGTH; axis--) columns *= shape[axis] as number;
  return columns > MAX_ROW_LENGTH ? WRAPPED_ROW_LENGTH : Math.max(columns, 1);
}

/**
 * Selects all elements, or evenly spaced bands of rows, of which the nearest moves to include `requiredIndex`. A band
 * starts at a multiple of `BAND_ALIGNMENT` rows, and only the last one may be shorter than the others.
 */
function selectSpans(shape: readonly number[], requiredIndex?: number): Span[] {
  const totalCount = countElements(shape);
  const columns = getColumnCount(shape);
  if (totalCount <= MAX_UNSAMPLED_ELEMENTS) return [{ start: 0, count: totalCount }];
  const bandRows = Math.max(BAND_ALIGNMENT, Math.ceil(SAMPLE_ELEMENTS / BAND_COUNT / columns));
  const lastRow = Math.floor(totalCount / columns) - bandRows;
  const rows = Array.from({ length: BAND_COUNT }, (_, band) => (lastRow * band) / (BAND_COUNT - 1));
  if (requiredIndex !== undefined) {
    const row = requiredIndex / columns;
    rows[Math.min(Math.round((row / lastRow) * (BAND_COUNT - 1)), BAND_COUNT - 1)] = row;
  }
  return rows.map((row) => {
    const start = BAND_ALIGNMENT * Math.floor(row / BAND_ALIGNMENT) * columns;
    return { start, count: Math.min(bandRows * columns, totalCount - start) };
  });
}

/** The statistics and the histogram are those of `measured`. */
async function createPreview(
  shape: readonly number[],
  spans: Span[],
  chunks: Tensor[],
  measured = chunks,
): Promise<Preview> {
  const arrays = await Promise.all(chunks.map(readValues));
  const length = arrays.reduce((sum, array) => sum + array.length, 0);
  const values = new ((arrays[0] as TypedArray).constructor as new (length: number) => TypedArray)(length);
  for (const [band, array] of arrays.entries()) values.set(array as never, band * (arrays[0] as TypedArray).length);
  const stats = await tensorStats(measured);
  const componentCount = chunks[0]?.dtype.startsWith("complex") ? 2 : 1;
  return {
    shape: componentCount === 2 ? [...shape, 2] : shape,
    values,
    columns: getColumnCount(shape) * componentCount,
    spans: spans.map(({ start, count }) => ({ start: start * componentCount, count: count * componentCount })),
    sampled: spans.length > 1,
    stats,
    histogram: await tensorHistogram(measured, { bins: 80, range: [stats.min || 0, stats.max || 0] }),
  };
}

/** Fetches only the bytes that the preview shows. They include the value at `valueIndex`, as a scan reports it. */
export async function previewEntry(model: Model, name: string, job: Job, valueIndex = -1): Promise<Preview> {
  const entry = model.tensors.entry(name);
  const shape = getRowMajorShape(model, entry);
  const elementIndex = Math.floor(valueIndex / (entry.dtype.startsWith("complex") ? 2 : 1));
  const spans = selectSpans(shape, elementIndex >= 0 && elementIndex < countElements(shape) ? elementIndex : undefined);
  const chunks: Tensor[] = [];
  for await (const chunk of readSpans(model, name, spans, job)) job.reportProgress?.(chunks.push(chunk) / spans.length);
  const preview = await createPreview(shape, spans, chunks);
  const band = preview.spans.findIndex(({ start, count }) => start <= valueIndex && valueIndex < start + count);
  const span = preview.spans[band];
  return { ...preview, cursorIndex: span && band * (preview.spans[0] as Span).count + valueIndex - span.start };
}

/** The statistics and the histogram cover the whole tensor, even if the values are a sample. */
export async function previewTensor(tensor: Tensor): Promise<Preview> {
  const spans = selectSpans(tensor.shape);
  const flat = (await tensor.contiguous()).reshape([tensor.numel]);
  return createPreview(
    tensor.shape,
    spans,
    spans.map(({ start, count }) => flat.slice([start, start + count])),
    [flat],
  );
}
