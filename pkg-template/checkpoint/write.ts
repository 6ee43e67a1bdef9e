// The checkpoint writers. Each validates its input and encodes the header first, then streams the tensors.

import { checkOptions, type Named, toEntries } from "../core/arguments.js";
import { createArgumentError, TensorspanError } from "../core/error.js";
import { getTargetLabel, type Target, writeTarget } from "../source/target.js";
import { allocateBytes } from "../tensor/host/bytes.js";
import { Tensor } from "../tensor/tensor.js";
import type { TensorSpec } from "../wasm/checkpoint.js";
import { TensorsContainer } from "./container.js";
import { Metadata, type MetadataField } from "./metadata.js";
import { type CheckpointInstance, checkpointModule } from "./module.js";

/** Smaller chunks are merged, so that many small tensors do not cost one write each. */
const MIN_WRITE_BYTES = 1 << 20;

/** The tensors to write, in order. Those of a container are streamed, and are never all in memory. */
export type TensorsToWrite = TensorsContainer | Named<Tensor>;

/** The options of the writers. */
export interface WriteOptions {
  /** The key-value metadata to store. The default is none. */
  metadata?: Metadata | Named<unknown>;
  /** Aborts the write with the signal's reason. */
  signal?: AbortSignal;
}

interface TensorStream {
  specs: (TensorSpec & { bytes: number })[];
  iterateTensors(): AsyncIterable<readonly [string, Tensor]> | Iterable<readonly [string, Tensor]>;
}

/** A file whose tensors and metadata have been validated. */
interface FilePlan extends TensorStream {
  header: Uint8Array;
  /** Each tensor's data is padded to a multiple of this many bytes. */
  alignment: number;
  getBytes(tensor: Tensor): Promise<Uint8Array>;
}

type FormatPlanner = (
  instance: CheckpointInstance,
  tensorStream: TensorStream,
  metadata: Metadata,
) => Omit<FilePlan, keyof TensorStream>;

function checkWritable(name: string, tensor: Tensor): void {
  if (!(tensor instanceof Tensor)) throw createArgumentError(`"${name}" must be a Tensor, got ${typeof tensor}`);
  if (tensor.isComposite) throw createArgumentError(`"${name}" is a planar image. Call \`toRgb()\` first`);
  if (tensor.semantic?.kind === "quantized")
    throw createArgumentError(`"${name}" is quantized, and would lose its scale. Dequantize it first`);
}

function createTensorStream(entries: TensorsToWrite, signal: AbortSignal | undefined): TensorStream {
  if (entries instanceof TensorsContainer) {
    entries.checkReadable();
    return {
      specs: [...entries] as unknown as TensorStream["specs"],
      iterateTensors: () => entries.streamTensors(entries.names(), signal),
    };
  }
  const pairs = toEntries(entries, "the tensors");
  const specs = pairs.map(([name, tensor]) => {
    checkWritable(name, tensor);
    return { name, dtype: tensor.dtype, shape: [...tensor.shape], bytes: tensor.byteLength };
  });
  return { specs, iterateTensors: () => pairs };
}

const getRowMajorBytes = (tensor: Tensor) => tensor.borrowBytes();

const planSafetensors: FormatPlanner = (instance, { specs }, metadata) => {
  const values = Object.entries(metadata.toJSON());
  const texts = new Map(values.map(([key, value]) => [key, typeof value === "string" ? value : JSON.stringify(value)]));
  const keys = [...metadata.keys()].filter((key) => texts.get(key) !== undefined);
  const orderedTexts = keys.map((key) => texts.get(key) as string);
  return {
    header: instance.call((glue) => glue.encodeSafetensorsHeader(specs, keys, orderedTexts)),
    alignment: 1,
    getBytes: getRowMajorBytes,
  };
};

const planNpy: FormatPlanner = (instance, { specs }) => {
  if (specs.length !== 1) throw createArgumentError(`an .npy file holds 1 tensor, got ${specs.length}`);
  return {
    header: instance.call((glue) => glue.encodeNpyHeader(specs[0] as TensorSpec)),
    alignment: 1,
    getBytes: getRowMajorBytes,
  };
};

function encodeField(instance: CheckpointInstance, metadata: Metadata, key: string, field: MetadataField): Uint8Array {
  if (field.getEncoded) return field.getEncoded();
  const input = field.getValue();
  const isTypedArray = ArrayBuffer.isView(input);
  const value = isTypedArray ? Array.from(input as Uint8Array) : input;
  const type = isTypedArray ? metadata.typeOf(key) : field.type;
  return instance.call((glue) => glue.encodeValue(value, type), `the metadata key "${key}"`);
}

/** GGUF stores the first dimension fastest. Quantized blocks cannot be reordered, so they must already be in that order. */
async function getGgufBytes(tensor: Tensor): Promise<Uint8Array> {
  const reversed = tensor.shape.length > 1 ? tensor.reverseDims() : tensor;
  if (!tensor.quantized || reversed.isContiguous) return reversed.borrowBytes();
  throw createArgumentError(
    `the blocks of ${tensor} must lie along its first axis to be written as GGUF. Pass \`reverseDims()\``,
  );
}

const planGguf: FormatPlanner = (instance, { specs }, inputMetadata) => {
  // The output is a single file, so it must not keep the keys of the split model that it was read from.
  const wasSplit = inputMetadata.fields.get("split.count")?.getEncoded && Number(inputMetadata.get("split.count")) > 1;
  const metadata = wasSplit ? inputMetadata.without("split.no", "split.count", "split.tensors.count") : inputMetadata;
  const values = Array.from(metadata.fields, ([key, field]) => encodeField(instance, metadata, key, field));
  const [header, alignment] = instance.call((glue) => glue.encodeGgufHeader(specs, [...metadata.keys()], values));
  return { header, alignment, getBytes: getGgufBytes };
};

async function planFile(planner: FormatPlanner, entries: TensorsToWrite, options: WriteOptions): Promise<FilePlan> {
  const { metadata = [], signal } = checkOptions(options);
  signal?.throwIfAborted();
  const tensorStream = createTensorStream(entries, signal);
  const pairs = metadata instanceof Metadata ? metadata : Metadata.from(toEntries(metadata, "metadata"));
  return { ...tensorStream, ...planner(await checkpointModule.load(), tensorStream, pairs) };
}

function getPaddingBytes(bytes: number, alignment: number): number {
  return (alignment - (bytes % alignment)) % alignment;
}

function getFileBytes({ header, specs, alignment }: FilePlan): number {
  return specs.reduce((sum, { bytes }) => sum + bytes + getPaddingBytes(bytes, alignment), header.length);
}

async function* generateChunks({
  header,
  alignment,
  specs,
  iterateTensors,
  getBytes,
}: FilePlan): AsyncGenerator<Uint8Array> {
  yield header;
  let index = 0;
  for await (const [name, tensor] of iterateTensors()) {
    // The tensor of a composed entry cannot be checked until it has been computed.
    checkWritable(name, tensor);
    const bytes = await getBytes(tensor);
    const expectedBytes = specs[index++]?.bytes;
    if (bytes.length !== expectedBytes) {
      throw createArgumentError(`tensor "${name}": expected ${expectedBytes} bytes of data, got ${bytes.length}`);
    }
    yield bytes;
    if (alignment > 1) yield new Uint8Array(getPaddingBytes(bytes.length, alignment));
  }
}

async function* mergeSmallChunks(chunks: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
  let buffer = new Uint8Array();
  let filledBytes = 0;
  for await (const chunk of chunks) {
    if (filledBytes > 0 && filledBytes + chunk.length > buffer.length) {
      yield buffer.subarray(0, filledBytes);
      filledBytes = 0;
    }
    if (chunk.length > MIN_WRITE_BYTES) {
      yield chunk;
      continue;
    }
    if (filledBytes === 0) buffer = new Uint8Array(MIN_WRITE_BYTES);
    buffer.set(chunk, filledBytes);
    filledBytes += chunk.length;
  }
  yield buffer.subarray(0, filledBytes);
}

async function encodeFile(
  planner: FormatPlanner,
  entries: TensorsToWrite,
  options: WriteOptions,
): Promise<Uint8Array<ArrayBuffer>> {
  const plan = await planFile(planner, entries, options);
  const file = allocateBytes(getFileBytes(plan), "the encoded file");
  let filledBytes = 0;
  for await (const chunk of generateChunks(plan)) {
    options.signal?.throwIfAborted();
    file.set(chunk, filledBytes);
    filledBytes += chunk.length;
  }
  return file;
}

async function saveFile(
  planner: FormatPlanner,
  entries: TensorsToWrite,
  target: Target,
  options: WriteOptions,
): Promise<void> {
  const plan = await planFile(planner, entries, options).catch((error: unknown) => {
    if (!(error instanceof TensorspanError)) throw error;
    throw new TensorspanError(error.code, `${getTargetLabel(target)}: ${error.message}`);
  });
  await writeTarget(target, mergeSmallChunks(generateChunks(plan)), options);
}

/**
 * Returns the size in bytes of the file that the writer of `format` would produce, without reading any tensor data. It
 * rejects the metadata and the dtypes that the writer rejects. An npy file holds exactly one tensor.
 */
export async function computeCheckpointSize(
  format: "safetensors" | "gguf" | "npy",
  entries: TensorsToWrite,
  options: WriteOptions = {},
): Promise<number> {
  const planner = new Map(Object.entries({ safetensors: planSafetensors, gguf: planGguf, npy: planNpy })).get(format);
  if (!planner) throw createArgumentError(`\`format\` must be "safetensors", "gguf" or "npy", got ${String(format)}`);
  return getFileBytes(await planFile(planner, entries, options));
}

/** Encodes `entries`, in their order, as a safetensors file. A metadata value that is not a string is written as JSON. */
export function encodeSafetensors(
  entries: TensorsToWrite,
  options: WriteOptions = {},
): Promise<Uint8Array<ArrayBuffer>> {
  return encodeFile(planSafetensors, entries, options);
}

/** Streams the result of `encodeSafetensors` to `target`. */
export function saveSafetensors(entries: TensorsToWrite, target: Target, options: WriteOptions = {}): Promise<void> {
  return saveFile(planSafetensors, entries, target, options);
}

/**
 * Encodes `entries` as a GGUF file. A tensor's shape is stored with the fastest-varying dimension first and reads back
 * unchanged, so pass `reverseDims()` of a tensor from another format. Quantized blocks and unmodified metadata are
 * copied byte for byte.
 */
export function encodeGguf(entries: TensorsToWrite, options: WriteOptions = {}): Promise<Uint8Array<ArrayBuffer>> {
  return encodeFile(planGguf, entries, options);
}

/** Streams the result of `encodeGguf` to `target`, which may be the file that `entries` was opened from. */
export function saveGguf(entries: TensorsToWrite, target: Target, options: WriteOptions = {}): Promise<void> {
  return saveFile(planGguf, entries, target, options);
}

/** Encodes `tensor` as a NumPy .npy file in C order. */
export function encodeNpy(tensor: Tensor): Promise<Uint8Array<ArrayBuffer>> {
  return encodeFile(planNpy, [["the array", tensor]], {});
}

/** Streams the result of `encodeNpy` to `target`. */
export function saveNpy(tensor: Tensor, target: Target, options: Pick<WriteOptions, "signal"> = {}): Promise<void> {
  return saveFile(planNpy, [["the array", tensor]], target, options);
}
