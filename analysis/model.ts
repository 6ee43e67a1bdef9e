// Opens a checkpoint or an ONNX model by its header, behind one interface.
import {
  type Checkpoint,
  Metadata,
  OnnxModel,
  openCheckpoint,
  type ShardPosition,
  type TensorEntry,
  type TensorsContainer,
  TensorspanError,
} from "tensorspan";
import { tryReaders } from "./errors.js";
import { getBaseName, getSiblingPath, type ModelLocation, readSiblingText } from "./location.js";

/** The budget of the tensor cache. */
const CACHE_BYTES = 256 << 20;

/** Matches whole strings, so that NaN and Infinity, which Python writes and JSON lacks, match only outside them. */
const STRING_OR_NON_FINITE = /"[^"\\]*(?:\\.[^"\\]*)*"|NaN|-?Infinity/g;

export type JsonObject = Record<string, unknown>;

interface ModelHeader {
  format: Checkpoint["format"] | "onnx";
  metadata: Metadata;
  tensors: TensorsContainer;
  /** Present if the other shards are absent, so that `tensors` holds only part of the model. */
  shard?: ShardPosition;
  /** See `Checkpoint.foreignNames`. */
  foreignNames?: readonly string[];
  onnx?: OnnxModel;
}

export interface Model extends ModelHeader {
  name: string;
  location: ModelLocation;
  /** The `config.json` next to the model. */
  config?: JsonObject;
  /** Why `config.json` could not be read, unless it is merely absent. */
  configError?: TensorspanError;
  /** Calls `listener` with the number of bytes read since this call. Returns a function that unsubscribes. */
  watchReads(listener: (bytes: number) => void): () => void;
}

/** Parses the JSON object in `text`, the content of the file at `path`. */
export function parseJsonFile(path: string, text: string): JsonObject {
  try {
    return Object(JSON.parse(text.replace(STRING_OR_NON_FINITE, (match) => (match.startsWith('"') ? match : "null"))));
  } catch (cause) {
    throw new TensorspanError("CorruptFile", `${path}: it is not JSON (${(cause as Error).message})`, { cause });
  }
}

/** Reads the JSON object in the file `name` next to the model. Returns `undefined` if the file does not exist. */
export async function readSiblingJson(location: ModelLocation, name: string): Promise<JsonObject | undefined> {
  const text = await readSiblingText(location, name);
  return text === undefined ? undefined : parseJsonFile(getSiblingPath(location.path, name), text);
}

async function readConfig(location: ModelLocation): Promise<Pick<Model, "config" | "configError">> {
  try {
    return { config: await readSiblingJson(location, "config.json") };
  } catch (error) {
    if (error instanceof TensorspanError) return { configError: error };
    throw error;
  }
}

async function readCheckpointHeader({ path, options, getSource }: ModelLocation): Promise<ModelHeader> {
  const checkpoint = await openCheckpoint(getSource(path), { ...options, budgetBytes: CACHE_BYTES, allShards: true });
  const { format, metadata, tensors, shard, foreignNames } = checkpoint;
  return { format, metadata, tensors, shard, foreignNames };
}

async function readOnnxHeader({ path, options, getSource }: ModelLocation): Promise<ModelHeader> {
  const onnx = await OnnxModel.peek(getSource(path), options);
  const opsets = Array.from(onnx.opsets, ([domain, version]) => [`opset ${domain || "ai.onnx"}`, version] as const);
  return { format: "onnx", metadata: Metadata.from([...opsets, ...onnx.metadata]), tensors: onnx.initializers, onnx };
}

/** Opens the model at `inputLocation`. Files are often misnamed, so the name decides only which reader is tried first. */
export async function openModel(inputLocation: ModelLocation, { withConfig = true } = {}): Promise<Model> {
  const listeners = new Set<(byteCount: number) => void>();
  const onRead = (name: string, byteCount: number) => {
    inputLocation.options.onRead?.(name, byteCount);
    for (const listener of listeners) listener(byteCount);
  };
  const watchReads: Model["watchReads"] = (listener) => {
    let readBytes = 0;
    const addBytes = (byteCount: number) => {
      readBytes += byteCount;
      listener(readBytes);
    };
    listeners.add(addBytes);
    return () => listeners.delete(addBytes);
  };
  const location = { ...inputLocation, options: { ...inputLocation.options, onRead } };
  const readers = [() => readCheckpointHeader(location), () => readOnnxHeader(location)];
  const header = await tryReaders(/\.onnx$/i.test(location.path) ? readers.reverse() : readers).catch(
    (error: unknown) => {
      throw location.explainError?.(error) ?? error;
    },
  );
  const config = withConfig && header.format !== "gguf" ? await readConfig(location) : {};
  return { ...header, ...config, name: getBaseName(location.path), location, watchReads };
}

/** Returns one message for each way in which `model` is incomplete. */
export function listWarnings({ name, shard, configError }: Model): string[] {
  const warnings: string[] = [];
  if (shard) {
    const problem = `${name} is shard ${shard.number} of ${shard.count}, and the other shards could not be combined with it`;
    warnings.push(`${problem}. The results cover this file only`);
  }
  if (configError) warnings.push(`${configError.message}. The results do not use config.json`);
  return warnings;
}

/** Returns the row-major shape of `entry`, with an extra axis for the two components of a complex number. */
export const getValueShape = (model: Pick<Model, "format">, entry: TensorEntry): readonly number[] => [
  ...getRowMajorShape(model, entry),
  ...(entry.dtype.startsWith("complex") ? [2] : []),
];

/** Returns the shape of `entry` with the fastest-varying axis last. Only GGUF lists it first. */
export const getRowMajorShape = ({ format }: Pick<Model, "format">, entry: TensorEntry): readonly number[] =>
  format === "gguf" ? entry.shape.toReversed() : entry.shape;
