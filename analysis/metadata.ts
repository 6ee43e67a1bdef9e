// Formats metadata values as text, and parses edits from text.
import { type Metadata, TensorspanError } from "tensorspan";
import { formatCount, truncateText } from "./format.js";
import type { Model } from "./model.js";

const MAX_SHOWN_ITEMS = 8;
const FLOAT32_DIGITS = 7;
/** A text area is slow both with very many lines and with one very long line. */
const ITEMS_PER_LINE = 32;
const MAX_QUOTED_LENGTH = 80;
const INTEGER = /^\s*-?\d+\s*$/;
const TYPED_KEY = /^(.+):((?:u?int\d+|float\d+|bool|string)(?:\[\])?)$/;

export interface MetadataRow {
  key: string;
  type: string;
  /** The formatted value. An array is truncated. */
  text: string;
  /** The number of items, if the value is an array. */
  length?: number;
}

/** A key and the text of its new value, or `null` to remove the key. */
export type MetadataEdit = readonly [key: string, text: string | null];

/** `JSON.stringify`, with each bigint written as a string of digits. */
export const stringifyJson = (value: unknown): string =>
  JSON.stringify(value, (_, item) => (typeof item === "bigint" ? `${item}` : item));

/** Formats `value` for display. An array is truncated, and its strings are quoted so that whitespace is visible. */
export function formatValue(value: unknown, type: string, isArrayItem = false): string {
  if (Array.isArray(value)) {
    const items = value.slice(0, MAX_SHOWN_ITEMS).map((item) => formatValue(item, type, true));
    if (value.length > items.length) items.push(`… ${formatCount(value.length)} in all`);
    return `[${items.join(", ")}]`;
  }
  if (typeof value === "number" && type.startsWith("float32")) return String(Number(value.toPrecision(FLOAT32_DIGITS)));
  if (typeof value === "object" || (isArrayItem && typeof value === "string")) return stringifyJson(value);
  return String(value);
}

/** Formats `value` in full, as text that an edit parses back to the same value. */
export function formatEditableValue(value: unknown, type: string): string {
  const formatItem = (item: unknown): string => {
    if (typeof item !== "number") return stringifyJson(item);
    const text = formatValue(item, type);
    return type.startsWith("float32") && Math.fround(Number(text)) !== item ? `${item}` : text;
  };
  if (typeof value === "string" || typeof value === "bigint") return `${value}`;
  if (!Array.isArray(value)) return formatItem(value);
  const getSeparator = (index: number) => (index === 0 ? "" : index % ITEMS_PER_LINE === 0 ? ",\n" : ", ");
  return `[${value.map((item, index) => getSeparator(index) + formatItem(item)).join("")}]`;
}

/** Returns the file's metadata, followed by the keys of its `config.json` with the prefix `config.`. */
export function getMetadataWithConfig({ metadata, config = {} }: Model): Metadata {
  return Object.entries(config).reduce((merged, [key, value]) => merged.with(`config.${key}`, value), metadata);
}

export function listMetadataRows(metadata: Metadata): MetadataRow[] {
  return Array.from(metadata, ([key, value]) => {
    const type = metadata.typeOf(key) ?? "";
    return { key, type, text: formatValue(value, type), length: metadata.lengthOf(key) };
  });
}

/** Whether the parsed number `value` would be stored as infinity or as another integer. */
function isOutOfRange(value: unknown, type: string): boolean {
  if (typeof value !== "number") return false;
  if (type.includes("int64")) return Math.abs(value) > Number.MAX_SAFE_INTEGER;
  return !Number.isFinite(type.startsWith("float32") ? Math.fround(value) : value);
}

function parseValue(key: string, text: string, type: string): unknown {
  if (type === "string") return text;
  if (type.endsWith("int64") && INTEGER.test(text)) return BigInt(text);
  const problem = `metadata key "${key}": expected a value of type ${type}, got ${stringifyJson(truncateText(text, MAX_QUOTED_LENGTH))}`;
  let value: unknown;
  try {
    // JSON would round a large integer, so in an array it is written as a string of digits.
    const isLargeInteger = (item: unknown) => type.includes("int64") && typeof item === "string" && INTEGER.test(item);
    value = JSON.parse(text, (_, item) => (isLargeInteger(item) ? BigInt(item) : item));
  } catch {
    throw new TensorspanError("InvalidArgument", problem);
  }
  if ([value].flat(Infinity).some((item) => isOutOfRange(item, type))) {
    throw new TensorspanError("ValueOutOfRange", `${problem}, which is too large to be stored unchanged`);
  }
  return value;
}

/** Applies `edits` in order. An existing key keeps its type. A new key is a string, unless it is written `key:type`. */
export function applyMetadataEdits(metadata: Metadata, edits: readonly MetadataEdit[]): Metadata {
  return edits.reduce((edited, [inputKey, text]) => {
    if (text === null) {
      if (edited.has(inputKey)) return edited.without(inputKey);
      throw new TensorspanError("NotFound", `cannot remove the metadata key "${inputKey}": it does not exist`);
    }
    const [, key = inputKey, declaredType] = TYPED_KEY.exec(inputKey) ?? [];
    const type = declaredType ?? edited.typeOf(key) ?? "string";
    return edited.with(key, parseValue(key, text, type), type);
  }, metadata);
}
