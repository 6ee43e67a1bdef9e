// File naming conventions: which file of a directory or repository holds the model, and how shards are numbered.
import { createArgumentError, describeType } from "../core/error.js";
import type { Format } from "../wasm/checkpoint.js";

/** A file whose name marks it as a model. */
export interface ModelFile {
  /** The path as it was provided. */
  path: string;
  /** The format that the name suggests. */
  format: Format | "onnx";
  /** The rank of its naming pattern; 0 is the most preferred. */
  rank: number;
}

/** In order of preference. A repository often holds the same weights in several formats, and unrelated pickles too. */
const NAME_PATTERNS: [ModelFile["format"], RegExp][] = [
  ["safetensors", /^model\.safetensors\.index\.json$/i],
  ["safetensors", /\.safetensors\.index(\.\w+)?\.json$/i],
  ["safetensors", /^model\.safetensors$/i],
  ["safetensors", /\.safetensors$/i],
  // This excludes a multimodal projector and an importance matrix. A model that was quantized with one names its type.
  // A float type before "imatrix", or any type in a name that starts with it, is that of the matrix's source model.
  ["gguf", /^(?!imatrix|.*(mmproj|projector))(?=(?!.*imatrix)|(.*[-._])?(i?q\d|mxfp4)|.*imatrix[-._]b?f16).*\.gguf$/i],
  ["torch", /\.(bin|pth?)\.index(\.\w+)?\.json$/i],
  ["torch", /^pytorch_model\.bin$/i],
  ["torch", /^pytorch_model.*\.bin$/i],
  ["onnx", /\.onnx$/i],
  // This excludes the state that a Transformers Trainer or Accelerate saves next to a model.
  [
    "torch",
    /^(?!(training_args|optimizer|scheduler|scaler|sampler|rng_state|random_states)(_\d+)?\.).*\.(bin|pth?|ckpt)$/i,
  ],
  ["npz", /\.npz$/i],
  ["npy", /\.npy$/i],
  ["torch", /\.(bin|pth?|ckpt)$/i],
  ["gguf", /\.gguf$/i],
];

const SHARD_SUFFIX = /-(\d{1,9})-of-(\d{1,9})((?:\.\w+)?\.(?:safetensors|bin|pth?|gguf))$/i;

/** The parts of a name such as `model-00002-of-00004.safetensors`. */
export interface ShardName {
  number: number;
  count: number;
  /** The name of the shard index that would list the file. */
  indexName: string;
  /** Returns the name of the shard with another `number`. */
  getSiblingName(number: number): string;
}

/** Returns `undefined` unless `name` is numbered as a shard or as a part of a split GGUF. */
export function parseShardName(name: string): ShardName | undefined {
  const match = SHARD_SUFFIX.exec(name);
  if (!match) return undefined;
  const [, numberDigits = "", countDigits = "", extension = ""] = match;
  const stem = name.slice(0, match.index);
  return {
    number: Number(numberDigits),
    count: Number(countDigits),
    indexName: `${stem}${extension}.index.json`,
    getSiblingName: (number) =>
      `${stem}-${`${number}`.padStart(numberDigits.length, "0")}-of-${countDigits}${extension}`,
  };
}

const getDepth = (path: string) => path.split("/").length;

/**
 * Lists the models among `paths`, whose separator is `/`, by their names alone: the most preferred format first, and
 * within it the least nested file. A sharded model is listed once, by its index or else by its first shard.
 */
export function listModelFiles(paths: readonly string[]): ModelFile[] {
  if (!Array.isArray(paths) || paths.some((path) => typeof path !== "string")) {
    throw createArgumentError(`listModelFiles: \`paths\` must be an array of strings, got ${describeType(paths)}`);
  }
  const allPaths = new Set<string>(paths);
  const filesByModel = new Map<string, ModelFile>();
  for (const path of allPaths) {
    const fileName = path.slice(path.lastIndexOf("/") + 1);
    const rank = NAME_PATTERNS.findIndex(([, pattern]) => pattern.test(fileName));
    const format = NAME_PATTERNS[rank]?.[0];
    const shard = parseShardName(path);
    if (!format || fileName.startsWith(".") || (shard && allPaths.has(shard.indexName))) continue;
    const modelKey = shard?.getSiblingName(1) ?? path;
    const listed = filesByModel.get(modelKey);
    if (!listed || path < listed.path) filesByModel.set(modelKey, { path, format, rank });
  }
  return [...filesByModel.values()].sort((a, b) => a.rank - b.rank || getDepth(a.path) - getDepth(b.path));
}

/** Returns the best candidates for a checkpoint of `expectedFormat`, or of any format. More than one is ambiguous. */
export function chooseCheckpoint(paths: string[], expectedFormat: Format | undefined): string[] {
  const files = listModelFiles(paths).filter(
    ({ format }) => format !== "onnx" && format === (expectedFormat ?? format),
  );
  const [best] = files;
  return files
    .filter(({ path, rank }) => rank === best?.rank && getDepth(path) === getDepth(best.path))
    .map(({ path }) => path);
}
