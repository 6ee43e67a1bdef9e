// Compares two models: first their headers, then their values.
import { compareTensors, type TensorComparison, type TensorEntry } from "tensorspan";
import { mapTensors } from "./chunks.js";
import { groupBy } from "./collections.js";
import { type DerivedTensor, readDerivedChunks, wrapStoredTensor } from "./derived-tensor.js";
import type { Job } from "./job.js";
import { matchTensors, type TensorMatch } from "./matching.js";
import { compareMetadata, type MetadataDifference } from "./metadata-diff.js";
import type { Model } from "./model.js";

/** A tensor of either model or of both. The shapes are row-major in every format. */
export interface TensorPair {
  a?: TensorEntry;
  b?: TensorEntry;
  status: "same" | "dtype" | "shape" | "removed" | "added";
  /** What was done to a stored tensor to obtain `a` or `b`, such as "A: transposed". */
  conversion?: string;
  /** The error of `b` with `a` as the reference, once the values have been compared. */
  error?: TensorComparison;
}

export interface ModelDiff {
  tensors: TensorPair[];
  /** The keys whose values differ. */
  metadata: MetadataDifference[];
}

const isComplex = ({ dtype }: TensorEntry) => dtype.startsWith("complex");

/** Whether the values of a pair can be compared element by element. */
export const isComparable = ({ a, b, status }: TensorPair): boolean =>
  !!a && !!b && status !== "shape" && isComplex(a) === isComplex(b);

export const hasDifference = ({ status, error }: TensorPair): boolean => status !== "same" || !!error?.unequal;

function describeMatch(match: TensorMatch): TensorPair {
  const [{ entry: a }, { entry: b }] = match;
  const status = a.shape.join() !== b.shape.join() ? "shape" : a.dtype === b.dtype ? "same" : "dtype";
  const conversions = match.flatMap(({ operations }, index) =>
    operations.length > 0 ? `${"AB"[index]}: ${operations.join(", ")}` : [],
  );
  return { a, b, status, conversion: conversions.join("; ") || undefined };
}

const getFirstSourceName = ({ segments }: DerivedTensor) => segments[0]?.name as string;

/** Lists the pairs in the order of A's tensors, followed by the tensors that only B has. */
function listPairs(modelA: Model, modelB: Model): { pair: TensorPair; match?: TensorMatch }[] {
  const matches = matchTensors(modelA, modelB);
  const matchesByName = groupBy(matches, ([a]) => getFirstSourceName(a));
  const collectSourceNames = (side: 0 | 1) =>
    new Set(matches.flatMap((match) => match[side].segments.map(({ name }) => name)));
  const matchedNamesA = collectSourceNames(0);
  const matchedNamesB = collectSourceNames(1);
  const pairsOfA = [...modelA.tensors].flatMap((entry): ReturnType<typeof listPairs> => {
    if (!matchedNamesA.has(entry.name))
      return [{ pair: { a: wrapStoredTensor(modelA, entry).entry, status: "removed" } }];
    return (matchesByName.get(entry.name) ?? []).map((match) => ({ pair: describeMatch(match), match }));
  });
  const addedEntries = [...modelB.tensors].filter(({ name }) => !matchedNamesB.has(name));
  return pairsOfA.concat(
    addedEntries.map((entry) => ({ pair: { b: wrapStoredTensor(modelB, entry).entry, status: "added" } })),
  );
}

/** Compares names, shapes, dtypes and metadata. It reads no tensor data. */
export function compareHeaders(modelA: Model, modelB: Model): ModelDiff {
  return { tensors: listPairs(modelA, modelB).map(({ pair }) => pair), metadata: compareMetadata(modelA, modelB) };
}

/**
 * Streams both models, and returns the result of `compareHeaders` with the `error` of each comparable pair. It resumes
 * after the pairs that have an error in `previous`, which is a partial result for the same models.
 */
export async function compareValues(
  modelA: Model,
  modelB: Model,
  job: Job<ModelDiff>,
  previous?: ModelDiff,
): Promise<ModelDiff> {
  const pairs = listPairs(modelA, modelB);
  for (const [index, { pair }] of pairs.entries()) pair.error = previous?.tensors[index]?.error;
  const diff = { tensors: pairs.map(({ pair }) => pair), metadata: compareMetadata(modelA, modelB) };
  const toSourceEntry = (tensor: DerivedTensor) => ({ ...tensor.entry, name: getFirstSourceName(tensor), tensor });
  const tuples = pairs.flatMap(({ pair, match }) =>
    match && isComparable(pair) ? [[{ ...toSourceEntry(match[0]), pair }, toSourceEntry(match[1])] as const] : [],
  );
  const comparePair = async ([{ tensor: a, pair }, { tensor: b }]: (typeof tuples)[number], tensorJob: Job) => {
    const reference = readDerivedChunks(modelA, a, b, tensorJob);
    pair.error = await compareTensors(reference, readDerivedChunks(modelB, b, a, { signal: job.signal }));
    job.reportPartial?.(() => diff);
  };
  await mapTensors([modelA, modelB], tuples, job, comparePair, diff.tensors.filter(({ error }) => error).length);
  return diff;
}

/** Counts the tensors with each kind of difference. */
export function countDifferences({ tensors }: ModelDiff): [label: string, count: number][] {
  const countPairs = (predicate: (pair: TensorPair) => unknown) => tensors.filter(predicate).length;
  const counts: [string, number][] = [
    ["In both", countPairs(({ a, b }) => a && b)],
    ["Only in A", countPairs(({ status }) => status === "removed")],
    ["Only in B", countPairs(({ status }) => status === "added")],
    ["Other shape", countPairs(({ status }) => status === "shape")],
    ["Other dtype", countPairs(({ status }) => status === "dtype")],
  ];
  if (tensors.some(({ error }) => error)) counts.push(["Other values", countPairs(({ error }) => error?.unequal)]);
  return counts;
}
