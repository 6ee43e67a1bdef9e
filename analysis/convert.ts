// Writes a model, or a subset of its tensors, in another format. Tensors are read as they are written.
import {
  type AdaptCompose,
  adapt,
  computeCheckpointSize,
  type DenseDType,
  Metadata,
  saveGguf,
  saveNpy,
  saveSafetensors,
  type Target,
  type Tensor,
  type TensorEntry,
  type TensorsContainer,
  TensorspanError,
  tensorStats,
} from "tensorspan";
import { formatFileFormat, formatNumber, formatQuantity } from "./format.js";
import type { Job } from "./job.js";
import { applyMetadataEdits, type MetadataEdit, stringifyJson } from "./metadata.js";
import type { Model } from "./model.js";

export const OUTPUT_FORMATS = ["safetensors", "gguf", "npy"] as const;
export const FLOAT_DTYPES = ["float32", "float16", "bfloat16"] as const;
const NPY_DTYPE = /^(u?int\d+|float\d\d|complex\d+|bool)$/;

export interface Conversion {
  format: (typeof OUTPUT_FORMATS)[number];
  /** The tensors to write; all by default. */
  names?: readonly string[];
  /** The dtype of float and quantized tensors. By default they keep theirs, or become float32 if `format` lacks it. */
  dtype?: (typeof FLOAT_DTYPES)[number];
  edits?: readonly MetadataEdit[];
}

/** Returns the dtype that `entry` is cast to, or `undefined` if it is copied unchanged. */
function getCastDtype({ dtype, quantized }: TensorEntry, conversion: Conversion): DenseDType | undefined {
  const { format, dtype: requestedDtype } = conversion;
  if (requestedDtype && (quantized || dtype.includes("float"))) {
    return requestedDtype === dtype ? undefined : requestedDtype;
  }
  if (format === "npy" && /^u?int[24]$/.test(dtype)) return "int8";
  const isSupported = format === "npy" ? NPY_DTYPE.test(dtype) : !quantized || format === "gguf";
  return isSupported ? undefined : "float32";
}

/** Whether the original tensor can be recovered exactly from its cast to `castDtype`. */
function isReversibleCast({ dtype, quantized }: TensorEntry, castDtype: DenseDType): boolean {
  if (quantized || dtype === "float64") return false;
  if (castDtype === "float32" || castDtype === "int8") return true;
  return /^float[468]_/.test(dtype) && (castDtype === "bfloat16" || dtype !== "float8_e8m0fnu");
}

/** Describes what the output of `conversion` lacks compared with `model`. Returns `undefined` if it lacks nothing. */
export function describeDataLoss(model: Model, conversion: Conversion): string | undefined {
  const { tensors, format } = model;
  const droppedCount = tensors.size - (conversion.names?.length ?? tensors.size);
  if (droppedCount > 0) return `drops ${droppedCount} of its ${formatQuantity(tensors.size, "tensor")}`;
  for (const entry of tensors) {
    const castDtype = getCastDtype(entry, conversion);
    if (castDtype && !isReversibleCast(entry, castDtype)) {
      return `casts "${entry.name}" from ${entry.dtype} to ${castDtype}, which cannot be undone`;
    }
  }
  if (format === conversion.format) return undefined;
  return `changes its format from ${formatFileFormat(format)} to ${formatFileFormat(conversion.format)}`;
}

/** Casts `tensor`, which holds `entry`, and rejects a cast that turns a finite value into infinity. */
async function castChecked(tensor: Tensor, entry: TensorEntry, castDtype: DenseDType): Promise<Tensor> {
  const result = await tensor.dequantize(castDtype);
  const canOverflow = entry.quantized ? castDtype !== "float32" : !isReversibleCast(entry, castDtype);
  const infinityCount = canOverflow ? (await tensorStats(result)).infinities : 0;
  if (infinityCount === 0) return result;
  const { infinities: originalInfinityCount, min, max } = await tensorStats(tensor);
  if (infinityCount === originalInfinityCount) return result;
  const overflow = `${formatQuantity(infinityCount - originalInfinityCount, "value")} would overflow ${castDtype}`;
  const range = `its values range from ${formatNumber(min)} to ${formatNumber(max)}`;
  const advice = castDtype === "float16" ? "Use bfloat16 or float32, or keep its dtype" : "Keep its dtype";
  throw new TensorspanError("ValueOutOfRange", `tensor "${entry.name}": ${overflow}; ${range}. ${advice}`);
}

function convertMetadata({ format: inputFormat, metadata }: Model, outputFormat: Conversion["format"]): Metadata {
  if (inputFormat === outputFormat) return metadata;
  const isFloat = (value: unknown) => typeof value === "number" && !Number.isSafeInteger(value);
  if (outputFormat === "safetensors") {
    // The writer encodes other values than strings as JSON, which turns NaN and infinity into null.
    const converted = Metadata.from(Array.from(metadata, ([key, value]) => [key, isFloat(value) ? `${value}` : value]));
    // Transformers rejects a safetensors file whose metadata does not name its framework.
    return converted.has("format") ? converted : converted.with("format", "pt");
  }
  // GGUF has no null, object or array of mixed types, so those become JSON. Its default float type is float32.
  const converted = Metadata.from(
    Array.from(metadata, ([key, value]) => [key, typeof value === "object" ? stringifyJson(value) : value]),
  );
  return [...metadata]
    .filter(([, value]) => isFloat(value))
    .reduce((typed, [key, value]) => typed.with(key, value, "float64"), converted);
}

/** Returns the tensors and the metadata of the output. It reads no tensor data. */
function planConversion(model: Model, conversion: Conversion): { tensors: TensorsContainer; metadata: Metadata } {
  const { format, names = model.tensors.names(), edits = [] } = conversion;
  if (format === "npy" && names.length !== 1) {
    throw new TensorspanError("InvalidArgument", `an .npy file holds 1 tensor, got ${names.length}. Select one`);
  }
  if (format === "npy" && edits.length > 0) {
    throw new TensorspanError("InvalidArgument", "an .npy file has no metadata to edit. Use safetensors or GGUF");
  }
  const selected = model.tensors.subset(names);
  // GGUF lists dimensions in the opposite order to every other format.
  const reverseDims = (model.format === "gguf") !== (format === "gguf");
  const compose = [...selected].flatMap((entry): AdaptCompose[] => {
    const dtype = getCastDtype(entry, conversion);
    if (!dtype) return [];
    const combine = async ([tensor]: Tensor[]) => {
      const values = await castChecked(tensor as Tensor, entry, dtype);
      return reverseDims ? values.reverseDims() : values;
    };
    const shape = reverseDims ? entry.shape.toReversed() : entry.shape;
    return [{ to: entry.name, parts: [entry.name], combine, dtype, shape }];
  });
  const tensors = adapt(selected, { compose, rename: () => ({ reverseDims }) });
  const metadata = format === "npy" ? Metadata.from() : applyMetadataEdits(convertMetadata(model, format), edits);
  return { tensors, metadata };
}

/** Returns the size in bytes of the output of `conversion`. It rejects an invalid edit, and reads no tensor data. */
export async function measureConversion(model: Model, conversion: Conversion): Promise<number> {
  const { tensors, metadata } = planConversion(model, conversion);
  return computeCheckpointSize(conversion.format, tensors, { metadata });
}

/** Writes `model` to `target`. On any error, including an overflow, a file target keeps its previous content. */
export async function convertModel(model: Model, conversion: Conversion, target: Target, job: Job): Promise<void> {
  const { format, names = model.tensors.names() } = conversion;
  const { signal } = job;
  const { tensors, metadata } = planConversion(model, conversion);
  const totalBytes = model.tensors.subset(names).totalBytes || 1;
  const unsubscribe = model.watchReads((bytes) => job.reportProgress?.(Math.min(1, bytes / totalBytes)));
  try {
    if (format === "npy") await saveNpy(await tensors.get(names[0] as string, { signal }), target, { signal });
    else await (format === "gguf" ? saveGguf : saveSafetensors)(tensors, target, { metadata, signal });
  } finally {
    unsubscribe();
  }
}
