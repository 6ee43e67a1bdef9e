// Converts between tensors and plain JavaScript arrays.

import { createArgumentError, TensorspanError } from "../core/error.js";
import { type DenseDType, getArrayClass, getElementBytes, type TypedArray, type TypedArrayClass } from "./dtype.js";
import { allocateBytes } from "./host/bytes.js";
import { HostStorage } from "./host/storage.js";
import { checkShape, countElements, formatList } from "./layout.js";

/** The JavaScript value of one element. */
export type Scalar = number | bigint | boolean;

/** A scalar, or arrays of scalars that are nested to a uniform depth. */
export type Nested = Scalar | readonly Nested[];

/** Returns the scalars of `nested` in row-major order, and its shape. */
export function flattenValues(nested: Nested): { values: Scalar[]; shape: number[] } {
  const shape: number[] = [];
  for (let level = nested; Array.isArray(level); level = level[0]) {
    shape.push(level.length);
    checkShape(shape);
  }
  const values: Scalar[] = [];
  const collectScalars = (level: Nested, depth: number): void => {
    if (depth < shape.length ? !Array.isArray(level) || level.length !== shape[depth] : Array.isArray(level)) {
      throw new TensorspanError(
        "ShapeMismatch",
        `the nested arrays are ragged: expected the shape of their first elements, ${formatList(shape)}`,
      );
    }
    if (Array.isArray(level)) for (const item of level) collectScalars(item, depth + 1);
    else if (typeof level === "number" || typeof level === "bigint" || typeof level === "boolean") values.push(level);
    else throw createArgumentError(`the data must be a typed array, numbers, bigints or booleans, got ${typeof level}`);
  };
  collectScalars(nested, 0);
  return { values, shape };
}

export function inferDType(values: readonly Scalar[]): DenseDType {
  if (values.some((value) => typeof value === "bigint")) return "int64";
  return values.length > 0 && values.every((value) => typeof value === "boolean") ? "bool" : "float32";
}

/** Checks that the integer `dtype` represents each value exactly, because a wrapped token id would go unnoticed. */
function checkIntegers(values: readonly Scalar[], dtype: DenseDType): void {
  const count = 2 ** (getElementBytes(dtype) * 8);
  const min = dtype.startsWith("u") ? 0 : -count / 2;
  const end = min + count;
  for (const value of values) {
    const isRepresentable =
      typeof value === "boolean" || (value >= min && value < end && Number.isInteger(Number(value)));
    if (!isRepresentable)
      throw new TensorspanError(
        "ValueOutOfRange",
        `${dtype} cannot represent ${value}. To truncate or wrap it, create a float64 tensor and cast that.`,
      );
  }
}

/** Creates storage with `values`. If `dtype` has no typed array, wasm converts them and reads wait for that. */
export function storeValues(values: readonly Scalar[], dtype: DenseDType): HostStorage {
  const storage = new HostStorage(allocateBytes(Math.ceil(values.length * getElementBytes(dtype))));
  if (dtype.includes("int")) checkIntegers(values, dtype);
  const ArrayClass = getArrayClass(dtype);
  const array = ArrayClass ? new ArrayClass(storage.bytes.buffer, 0, values.length) : new Float64Array(values.length);
  const convert = dtype.endsWith("int64")
    ? BigInt
    : dtype === "bool"
      ? (value: Scalar) => +(Number(value) !== 0)
      : Number;
  for (let index = 0; index < values.length; index++) array[index] = convert(values[index] as Scalar);
  if (!ArrayClass) {
    const request = {
      sourceDType: "float64",
      targetDType: dtype,
      byteOffset: 0,
      count: values.length,
      saturate: false,
    } as const;
    storage.initializeAsync(new HostStorage(new Uint8Array(array.buffer)).cast(request, storage));
  }
  return storage;
}

/** Views `bytes`, which must be aligned, as a typed array of `dtype`. */
export function viewAsTypedArray(bytes: Uint8Array, dtype: DenseDType): TypedArray {
  const ArrayClass = getArrayClass(dtype) as TypedArrayClass;
  return new ArrayClass(bytes.buffer, bytes.byteOffset, bytes.length / getElementBytes(dtype));
}

/** Converts row-major `values` to nested arrays. */
export function nestValues(values: ArrayLike<Scalar>, shape: readonly number[], start = 0): Nested {
  const [size, ...innerShape] = shape;
  if (size === undefined) return values[start] as Scalar;
  const stride = countElements(innerShape);
  return Array.from({ length: size }, (_, index) => nestValues(values, innerShape, start + index * stride));
}

export function decodeText(bytes: Uint8Array): string {
  try {
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes);
  } catch {
    throw createArgumentError("the tensor's bytes are not valid UTF-8");
  }
}
