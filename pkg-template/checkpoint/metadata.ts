import { toEntries } from "../core/arguments.js";
import { createArgumentError, TensorspanError } from "../core/error.js";

/** One metadata value, which may not have been decoded yet. @internal */
export interface MetadataField {
  /** The GGUF type, if the value was read from GGUF or the caller chose one. */
  readonly type?: string;
  /** The number of items, if the value is an array. */
  readonly length?: number;
  getValue(): unknown;
  /** Returns the little-endian GGUF encoding. Present only for a value that was read from GGUF and not replaced. */
  getEncoded?(): Uint8Array;
}

/** @internal */
export function createPlainField(value: unknown, type?: string): MetadataField {
  const isArray = Array.isArray(value) || ArrayBuffer.isView(value);
  return { type, length: isArray ? (value as unknown[]).length : undefined, getValue: () => value };
}

/** The maximum of `limits.nesting`, so that every value that is written can also be read. */
const MAX_NESTING_DEPTH = 256;

/** Rejects a cyclic or too deeply nested value, on which the writers would overflow the stack. */
function checkNesting(key: string, value: unknown, ancestors: Set<unknown> = new Set()): void {
  if (typeof value !== "object" || value === null || ArrayBuffer.isView(value)) return;
  if (ancestors.has(value)) throw createArgumentError(`the metadata key "${key}" contains itself`);
  if (ancestors.add(value).size > MAX_NESTING_DEPTH) {
    throw new TensorspanError("LimitExceeded", `the metadata key "${key}" nests more than ${MAX_NESTING_DEPTH} levels`);
  }
  const isCollection = Array.isArray(value) || value instanceof Map || value instanceof Set;
  for (const item of isCollection ? value : Object.values(value)) checkNesting(key, item, ancestors);
  ancestors.delete(value);
}

function createUserField(key: string, value: unknown, type?: string): MetadataField {
  checkNesting(key, value);
  return createPlainField(value, type);
}

function inferTypeName(value: unknown): string {
  if (Array.isArray(value)) return `${value.length > 0 ? inferTypeName(value[0]) : ""}[]`;
  if (ArrayBuffer.isView(value)) return `${value.constructor.name.replace(/^Big|Array$/g, "").toLowerCase()}[]`;
  if (typeof value === "number") return Number.isInteger(value) ? "int64" : "float64";
  const names: Record<string, string> = { string: "string", boolean: "bool", bigint: "int64" };
  return value === null ? "null" : (names[typeof value] ?? "object");
}

/** Converts the types that JSON lacks: bigints, dates, iterables and typed arrays. */
function toJsonValue(value: unknown): unknown {
  if (typeof value === "bigint") return `${value}`;
  if (typeof value !== "object" || value === null) return value;
  if (value instanceof Date) return value.toJSON();
  if (Symbol.iterator in value) return Array.from(value as Iterable<unknown>, toJsonValue);
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, toJsonValue(item)]));
}

/**
 * A checkpoint's keys and values, in file order. A GGUF value is decoded on its first `get`. An integer is a `bigint`
 * only if its magnitude is at least 2^53.
 */
export class Metadata implements ReadonlyMap<string, unknown> {
  /** @internal */
  readonly fields: ReadonlyMap<string, MetadataField>;

  /** @internal */
  constructor(fields: ReadonlyMap<string, MetadataField>) {
    this.fields = fields;
  }

  /** Creates metadata to write. Use `with` for a value whose GGUF type matters. */
  static from(pairs: Iterable<readonly [string, unknown]> = []): Metadata {
    return new Metadata(
      new Map(toEntries(pairs, "metadata").map(([key, value]) => [key, createUserField(key, value)])),
    );
  }

  /** The number of keys. */
  get size(): number {
    return this.fields.size;
  }

  /** Returns whether `key` exists, without decoding its value. */
  has(key: string): boolean {
    return this.fields.has(key);
  }

  /** Returns the value of `key`, or `undefined`. */
  get(key: string): unknown {
    return this.fields.get(key)?.getValue();
  }

  /** Returns the value's type in the file, such as `uint32`, `bool` or `string[]`, without decoding the value. */
  typeOf(key: string): string | undefined {
    const field = this.fields.get(key);
    return field && (field.type ?? inferTypeName(field.getValue()));
  }

  /** Returns the number of items in an array value, without decoding it. */
  lengthOf(key: string): number | undefined {
    return this.fields.get(key)?.length;
  }

  /** Returns a copy in which `key` has `value`. An existing key keeps its position and, without `type`, its GGUF type. */
  with(key: string, value: unknown, type?: string): Metadata {
    if (typeof key !== "string" || value === undefined) {
      throw createArgumentError("`with` requires a string key and a defined value. Use `without` to remove a key");
    }
    return new Metadata(new Map(this.fields).set(key, createUserField(key, value, type ?? this.fields.get(key)?.type)));
  }

  /** Returns a copy without `keys`. */
  without(...keys: string[]): Metadata {
    return new Metadata(new Map([...this.fields].filter(([key]) => !keys.includes(key))));
  }

  /** Iterates over the keys in order, without decoding the values. */
  keys(): MapIterator<string> {
    return this.fields.keys();
  }

  /** Iterates over the values in order. */
  *values(): MapIterator<unknown> {
    for (const field of this.fields.values()) yield field.getValue();
  }

  /** Iterates over the key-value pairs in order. */
  *entries(): MapIterator<[string, unknown]> {
    for (const [key, field] of this.fields) yield [key, field.getValue()];
  }

  /** Equivalent to `entries`. */
  [Symbol.iterator](): MapIterator<[string, unknown]> {
    return this.entries();
  }

  /** Calls `callback` for each key, like `Map.prototype.forEach`. */
  forEach(callback: (value: unknown, key: string, map: this) => void, thisArg?: unknown): void {
    for (const [key, value] of this) callback.call(thisArg, value, key, this);
  }

  /** Returns every value in full. A bigint becomes a decimal string. */
  toJSON(): Record<string, unknown> {
    return this.toAbridgedJson(Infinity);
  }

  /** Like `toJSON`, but replaces an array of more than `maxLength` items by its type and length. @internal */
  toAbridgedJson(maxLength: number): Record<string, unknown> {
    const toAbridgedValue = (key: string, { length = 0, getValue }: MetadataField) =>
      length > maxLength ? { type: this.typeOf(key), length } : toJsonValue(getValue());
    return Object.fromEntries(Array.from(this.fields, ([key, field]) => [key, toAbridgedValue(key, field)]));
  }
}
