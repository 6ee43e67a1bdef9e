// Summarizes a checkpoint, over several requests if its shards need more subrequests than one allows.
import { openCheckpoint } from "tensorspan/checkpoint";
import { SubrequestLimitError } from "./budget.mjs";
import { HttpError } from "./http-error.mjs";
import { readJson } from "./json.mjs";

/** Larger than any tokenizer or shard index in use, and far below the package's default limits. */
const MAX_HEADER_BYTES = 16 << 20;
const LIMITS = {
  headerBytes: MAX_HEADER_BYTES,
  fileBytes: MAX_HEADER_BYTES,
  tensors: 50_000,
  retries: 2,
  stallSeconds: 10,
};
/** A worker may have six connections waiting for response headers. */
const SHARD_BATCH_SIZE = 6;
const TOTAL_FIELDS = ["tensors", "parameters", "bytes"];

const sumTotals = (parts) =>
  Object.fromEntries(TOTAL_FIELDS.map((field) => [field, parts.reduce((sum, part) => sum + (part?.[field] ?? 0), 0)]));

/** Parses the `progress` parameter: the shard count and totals by dtype of earlier requests, and the pinned version. */
export function parseProgress(text) {
  if (text === null) return { shardCount: 0, dtypes: {} };
  const isCount = (value) => Number.isSafeInteger(value) && value >= 0;
  try {
    const { shardCount, dtypes, version } = JSON.parse(text);
    const counts = Object.values(dtypes).flatMap((totals) => TOTAL_FIELDS.map((field) => totals[field]));
    const hasVersion = isCount(version.time) || typeof version.commit === "string";
    if (hasVersion && [shardCount, ...counts].every(isCount)) return { shardCount, dtypes, version };
  } catch {
    // Malformed JSON is reported like a missing field.
  }
  throw new HttpError(400, "`progress` must be the unmodified value from this worker's redirect");
}

const getOptions = (file, budget) => ({ ...file.options, signal: budget.signal, limits: LIMITS });

/** Summarizes a checkpoint that has no shard index. */
export async function summarizeFile(file, budget) {
  const { format, summary, metadata } = (
    await openCheckpoint(await file.openSource(), getOptions(file, budget))
  ).toJSON();
  return { result: { format, summary, metadata } };
}

/** Returns the metadata of the index `file`, and its `[shard name, tensor names]` pairs. */
async function readIndex(file) {
  const index = await readJson(await file.openBody(), MAX_HEADER_BYTES, file.name);
  const shards = new Map();
  // Without the type check, a string would be enumerated character by character.
  for (const name in typeof index?.weight_map === "object" ? index.weight_map : {}) {
    const shard = index.weight_map[name];
    if (!shards.has(shard)) shards.set(shard, []);
    shards.get(shard).push(name);
  }
  if (shards.size === 0) throw new HttpError(422, `${file.name} is not a shard index: it has no weight_map`);
  return { shards: [...shards], metadata: index.metadata ?? {} };
}

/** Creates an index of only `shards`. tensorspan validates their names, and that each has its listed tensors. */
function createPartialIndex({ name, sibling }, shards) {
  const entries = shards.flatMap(([shard, tensorNames]) => tensorNames.map((tensorName) => [tensorName, shard]));
  const bytes = new TextEncoder().encode(JSON.stringify({ weight_map: Object.fromEntries(entries) }));
  return { name, size: bytes.length, read: async (offset, length) => bytes.subarray(offset, offset + length), sibling };
}

/** Summarizes the shards of the index `file`. Returns `{ result }`, or `{ nextProgress }` at the subrequest limit. */
export async function summarizeShards(file, progress, budget, pin) {
  const { shards, metadata } = await readIndex(file);
  if (progress.shardCount >= shards.length) {
    throw new HttpError(
      409,
      `${file.name} lists ${shards.length} shards, but \`progress\` is at ${progress.shardCount}`,
    );
  }
  const dtypes = new Map(Object.entries(progress.dtypes));
  let format;
  for (let shardCount = progress.shardCount; shardCount < shards.length; shardCount += SHARD_BATCH_SIZE) {
    try {
      const partialIndex = createPartialIndex(file, shards.slice(shardCount, shardCount + SHARD_BATCH_SIZE));
      const checkpoint = await openCheckpoint(partialIndex, getOptions(file, budget));
      format = checkpoint.format;
      for (const [dtype, totals] of Object.entries(checkpoint.summary().dtypes)) {
        dtypes.set(dtype, sumTotals([dtypes.get(dtype), totals]));
      }
    } catch (error) {
      if (!(budget.signal.reason instanceof SubrequestLimitError) || shardCount === progress.shardCount) throw error;
      return { nextProgress: { shardCount, dtypes: Object.fromEntries(dtypes), version: pin.version } };
    }
  }
  const totals = sumTotals([...dtypes.values()]);
  const bitsPerWeight = totals.parameters && (8 * totals.bytes) / totals.parameters;
  const dtypesBySize = Object.fromEntries([...dtypes].sort(([, a], [, b]) => b.bytes - a.bytes));
  return { result: { format, summary: { ...totals, bitsPerWeight, dtypes: dtypesBySize }, metadata } };
}
