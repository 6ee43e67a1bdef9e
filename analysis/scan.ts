// The health scan, which finds tensors that hold NaN or infinity or are constant.
import { type Tensor, type TensorEntry, type TensorStats, tensorStats } from "tensorspan";
import { mapTensors, readChunks, readValues } from "./chunks.js";
import { formatQuantity } from "./format.js";
import type { Job } from "./job.js";
import type { Model } from "./model.js";

export interface Problem {
  text: string;
  /** The flat index of the first affected value, in the shape of `getValueShape`. Absent if all are affected. */
  firstIndex?: number;
}

export interface Finding {
  name: string;
  problems: Problem[];
  counts: Pick<TensorStats, "nans" | "infinities">;
}

export interface ScanResult {
  /** The number of tensors, in file order, that have been scanned. */
  scannedCount: number;
  findings: Finding[];
}

const NON_FINITE_KINDS = [
  { key: "nans", noun: "NaN", matches: (value: number) => Number.isNaN(value) },
  { key: "infinities", noun: "Inf", matches: (value: number) => Math.abs(value) === Infinity },
] as const;

/** Takes statistics chunk by chunk, so that only a chunk with the first NaN or infinity has to be searched. */
async function scanTensor({ name, dtype, shape }: TensorEntry, chunks: AsyncIterable<Tensor>): Promise<Finding> {
  const counts = { nans: 0, infinities: 0 };
  const firstIndices = { nans: 0, infinities: 0 };
  let valueCount = 0;
  let min = Infinity;
  let max = -Infinity;
  for await (const chunk of chunks) {
    const stats = await tensorStats(chunk);
    for (const { key, matches } of NON_FINITE_KINDS) {
      if (counts[key] === 0 && stats[key] > 0) {
        firstIndices[key] = valueCount + ((await readValues(chunk)) as Float32Array).findIndex(matches);
      }
      counts[key] += stats[key];
    }
    valueCount += stats.count;
    min = Math.min(min, stats.min);
    max = Math.max(max, stats.max);
  }
  const problems: Problem[] = NON_FINITE_KINDS.filter(({ key }) => counts[key] > 0).map(({ key, noun }) => ({
    text: formatQuantity(counts[key], noun),
    firstIndex: firstIndices[key],
  }));
  // Indices, counters and masks may be constant, and so may the weight of a norm, which is initialized to one.
  if (problems.length === 0 && valueCount > 1 && min === max && !/^(u?int|bool)/.test(dtype)) {
    if (max === 0) problems.push({ text: "dead: all zero" });
    else if (shape.filter((size) => size > 1).length > 1) problems.push({ text: "dead: constant" });
  }
  return { name, problems, counts };
}

/** Reads every tensor of `model`, or those that an interrupted scan with the partial result `previous` left. */
export async function scanHealth(model: Model, job: Job<ScanResult>, previous?: ScanResult): Promise<ScanResult> {
  const result = { scannedCount: previous?.scannedCount ?? 0, findings: [...(previous?.findings ?? [])] };
  const tuples = Array.from(model.tensors, (entry) => [entry] as const);
  const addTensor = async ([entry]: readonly [TensorEntry], tensorJob: Job) => {
    const finding = await scanTensor(entry, readChunks(model, entry.name, tensorJob));
    if (finding.problems.length > 0) result.findings.push(finding);
    result.scannedCount++;
    job.reportPartial?.(() => result);
  };
  await mapTensors([model], tuples, job, addTensor, result.scannedCount);
  return result;
}
