import { createArgumentError } from "../core/error.js";
import type * as bindings from "../wasm/tensor.js";

/** An element type that is not a block format, by its NumPy or ml_dtypes name. */
export type DenseDType = bindings.DType;

/** A ggml block format, in lower case: `q4_0`, `q6_k`, `iq4_nl`, `mxfp4`. */
export type QuantizedDType = `${"q" | "iq" | "tq"}${number}_${string}` | `${string}fp4`;

/** An element type: a NumPy or ml_dtypes name, or a ggml block format. */
export type DType = DenseDType | QuantizedDType;

/** The array types of `Tensor.data`. A `float16` tensor has a `Float16Array` if the host supports it. */
export type TypedArray =
  | Int8Array
  | Uint8Array
  | Int16Array
  | Uint16Array
  | Int32Array
  | Uint32Array
  | BigInt64Array
  | BigUint64Array
  | Float32Array
  | Float64Array;

export interface TypedArrayClass {
  new (length: number): TypedArray;
  new (buffer: ArrayBufferLike, byteOffset: number, length: number): TypedArray;
  readonly name: string;
}

const DENSE_DTYPES: Record<DenseDType, [bits: number, array?: TypedArrayClass]> = {
  uint8: [8, Uint8Array],
  bool: [8, Uint8Array],
  int2: [2],
  int4: [4],
  int8: [8, Int8Array],
  int16: [16, Int16Array],
  int32: [32, Int32Array],
  int64: [64, BigInt64Array],
  uint2: [2],
  uint4: [4],
  uint16: [16, Uint16Array],
  uint32: [32, Uint32Array],
  uint64: [64, BigUint64Array],
  float4_e2m1fn: [4],
  float6_e2m3fn: [6],
  float6_e3m2fn: [6],
  float8_e4m3fn: [8],
  float8_e4m3fnuz: [8],
  float8_e5m2: [8],
  float8_e5m2fnuz: [8],
  float8_e8m0fnu: [8],
  float16: [16, (globalThis as { Float16Array?: TypedArrayClass }).Float16Array],
  bfloat16: [16],
  float32: [32, Float32Array],
  float64: [64, Float64Array],
  complex64: [64],
  complex128: [128],
};

const denseDTypes = new Map(Object.entries(DENSE_DTYPES));

/** Keyed by `Symbol.toStringTag` instead of the class, so that arrays from other realms are recognized. */
const dtypeByTag = new Map<string, DenseDType>([["Uint8ClampedArray", "uint8"]]);
for (const [dtype, [, array]] of denseDTypes) {
  if (array && !dtypeByTag.has(array.name)) dtypeByTag.set(array.name, dtype as DenseDType);
}

export function isDense(dtype: string): dtype is DenseDType {
  return denseDTypes.has(dtype);
}

export function isQuantized(dtype: string): dtype is QuantizedDType {
  return !denseDTypes.has(dtype) && /^([it]?q\d+_[a-z\d_]+|[a-z]+fp4)$/.test(dtype);
}

/** Returns the size of one element in bytes, which is fractional for sub-byte dtypes. */
export function getElementBytes(dtype: string): number {
  const entry = denseDTypes.get(dtype);
  if (entry) return entry[0] / 8;
  if (isQuantized(dtype))
    throw createArgumentError(`${dtype} is a block format, so a tensor of it can only be created from raw bytes`);
  throw createArgumentError(`unknown dtype ${String(dtype)}. Use one of ${[...denseDTypes.keys()].join(", ")}.`);
}

/** Returns the typed array class of `dtype`, if JavaScript has one. */
export function getArrayClass(dtype: string): TypedArrayClass | undefined {
  return denseDTypes.get(dtype)?.[1];
}

/** Returns the dtype of a typed array, or `undefined` for any other value. */
export function getArrayDType(array: unknown): DenseDType | undefined {
  return ArrayBuffer.isView(array) ? dtypeByTag.get((array as TypedArray)[Symbol.toStringTag]) : undefined;
}

/**
 * Returns a dtype that has a typed array in every host and represents every value, or complex component, of `dtype`.
 */
export function getReadableDType(dtype: DenseDType): DenseDType {
  if (dtype !== "float16" && getArrayClass(dtype)) return dtype;
  if (dtype === "complex128") return "float64";
  return dtype.startsWith("int") ? "int8" : dtype.startsWith("uint") ? "uint8" : "float32";
}
