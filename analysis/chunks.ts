// Streams whole tensors and whole models in bounded memory.
import type { Span, Tensor, TensorEntry, TypedArray } from "tensorspan";
import { countElements, sumBytes } from "./collections.js";
import type { Job } from "./job.js";
import type { Model } from "./model.js";

/** A multiple of the block size of every quantized dtype. */
const CHUNK_ELEMENTS = 4 << 20;
/** Small tensors are prefetched in batches of up to this size. */
const MAX_BATCH_BYTES = 32 << 20;

/** Reads `spans` of the tensor `name`, flattened in the order of `getRowMajorShape`. */
export function readSpans(model: Model, name: string, spans: Span[], { signal }: Job): AsyncGenerator<Tensor> {
  return model.tensors.readSpans(name, spans, { order: model.format === "gguf" ? "F" : "C", signal });
}

/** Splits `span` into chunks that fit in memory. */
export const splitSpan = ({ start, count }: Span): Span[] =>
  Array.from({ length: Math.ceil(count / CHUNK_ELEMENTS) }, (_, index) => ({
    start: start + index * CHUNK_ELEMENTS,
    count: Math.min(CHUNK_ELEMENTS, count - index * CHUNK_ELEMENTS),
  }));

/** Returns the dequantized values of `chunk`, in which a complex number is two components. */
export const readValues = async (chunk: Tensor): Promise<TypedArray> =>
  (chunk.quantized ? await chunk.dequantize() : chunk).toArray();

/** Reads the whole tensor `name`. The chunk boundaries depend only on its element count. */
export async function* readChunks(model: Model, name: string, job: Job): AsyncGenerator<Tensor> {
  const elementCount = countElements(model.tensors.entry(name).shape);
  const spans = splitSpan({ start: 0, count: elementCount });
  let readCount = 0;
  for await (const chunk of readSpans(model, name, spans, job)) {
    yield chunk;
    readCount += chunk.numel;
    job.reportProgress?.(readCount / elementCount);
  }
}

/**
 * Calls `transform` for each of `tuples` in order, with a job whose progress is scaled to the whole operation. A tuple
 * holds one tensor of each of `models`. The tuples before `startIndex` are skipped, and count as progress.
 */
export async function mapTensors<Tuple extends readonly TensorEntry[], Result>(
  models: readonly Model[],
  tuples: readonly Tuple[],
  job: Job,
  transform: (tuple: Tuple, job: Job) => Promise<Result>,
  startIndex = 0,
): Promise<Result[]> {
  const totalBytes = sumBytes(tuples.flat()) || 1;
  const results: Result[] = [];
  let completedBytes = sumBytes(tuples.slice(0, startIndex).flat());
  for (let batchStart = startIndex; batchStart < tuples.length; batchStart = startIndex + results.length) {
    let batchEnd = batchStart;
    let batchBytes = 0;
    do batchBytes += sumBytes(tuples[batchEnd++] as Tuple);
    while (batchEnd < tuples.length && batchBytes + sumBytes(tuples[batchEnd] as Tuple) <= MAX_BATCH_BYTES);
    const batch = tuples.slice(batchStart, batchEnd);
    const listNames = (modelIndex: number) => batch.map((tuple) => (tuple[modelIndex] as TensorEntry).name);
    try {
      const prefetches =
        batchBytes > MAX_BATCH_BYTES
          ? []
          : models.map(({ tensors }, index) => tensors.prefetch(listNames(index), { signal: job.signal }));
      const failure = (await Promise.allSettled(prefetches)).find((outcome) => outcome.status === "rejected");
      for (const tuple of batch) {
        // The tensors that arrived before a failure still count toward the partial result.
        if (failure && !tuple.every(({ name }, index) => models[index]?.tensors.isResident(name))) throw failure.reason;
        const reportProgress = (fraction: number) =>
          job.reportProgress?.((completedBytes + fraction * sumBytes(tuple)) / totalBytes);
        results.push(await transform(tuple, { signal: job.signal, reportProgress }));
        completedBytes += sumBytes(tuple);
      }
    } finally {
      for (const [index, { tensors }] of models.entries()) tensors.evict(listNames(index));
    }
  }
  return results;
}
