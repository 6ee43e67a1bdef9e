// Compares the metadata of two models, and locates the differences within long values.
import { diffWordsWithSpace } from "diff";
import { formatCount } from "./format.js";
import { formatValue, getMetadataWithConfig, stringifyJson } from "./metadata.js";
import type { Model } from "./model.js";

/** Two values that are at most this long are shown whole, without a diff. */
const MAX_SHORT_LENGTH = 80;
const CONTEXT_LENGTH = 60;
const MAX_SHOWN_ITEMS = 4;
/** The time of a diff is the product of the text's length and its edit count, so both are limited. */
const MAX_EDIT_COUNT = 1000;
const MAX_DIFF_LENGTH = 100_000;
const MAX_CHANGE_LENGTH = 10_000;

export interface TextChange {
  /** `omitted` stands for common text that is far from any change, or for the end of a very long change. */
  kind: "common" | "removed" | "added" | "omitted";
  text: string;
}

export interface MetadataDifference {
  key: string;
  /** The formatted values. Of two lists, these are the first items that differ. */
  a?: string;
  b?: string;
  /** The edits that turn A's text into B's, if either is long. */
  changes?: TextChange[];
}

function countCommonPrefix(a: string, b: string): number {
  let length = 0;
  while (length < a.length && a[length] === b[length]) length++;
  return length;
}

const omitText = (length: number): TextChange => ({ kind: "omitted", text: `… ${formatCount(length)} characters …` });

/** Keeps the first `headLength` and the last `tailLength` characters of `change`. */
function shortenChange({ kind, text }: TextChange, headLength: number, tailLength: number): TextChange[] {
  const characters = [...text];
  const omittedLength = characters.length - headLength - tailLength;
  if (omittedLength < CONTEXT_LENGTH) return [{ kind, text }];
  const head = characters.slice(0, headLength).join("");
  return [
    { kind, text: head },
    omitText(omittedLength),
    { kind, text: characters.slice(headLength + omittedLength).join("") },
  ];
}

function diffWords(a: string, b: string): TextChange[] {
  const words = a.length + b.length <= MAX_DIFF_LENGTH && diffWordsWithSpace(a, b, { maxEditLength: MAX_EDIT_COUNT });
  if (words)
    return words.map(({ value, added, removed }) => ({
      kind: added ? "added" : removed ? "removed" : "common",
      text: value,
    }));
  const prefixLength = countCommonPrefix(a, b);
  return [
    { kind: "common", text: a.slice(0, prefixLength) },
    { kind: "removed", text: a.slice(prefixLength) },
    { kind: "added", text: b.slice(prefixLength) },
  ];
}

function diffText(a: string, b: string): TextChange[] {
  return diffWords(a, b)
    .flatMap((change, index, { length }) =>
      change.kind === "common"
        ? shortenChange(change, index > 0 ? CONTEXT_LENGTH : 0, index < length - 1 ? CONTEXT_LENGTH : 0)
        : shortenChange(change, MAX_CHANGE_LENGTH, 0),
    )
    .filter(({ text }) => text !== "");
}

/** Formats the items at the first indices at which the two lists differ. */
function formatListDifference(lists: unknown[][]): string[] {
  const [a = [], b = []] = lists;
  const indices = [...(a.length > b.length ? a : b).keys()].filter(
    (index) => !Object.is(a[index], b[index]) && encodeValue(a[index]) !== encodeValue(b[index]),
  );
  return lists.map((list) => {
    const formatItem = (index: number) => `[${index}] ${index < list.length ? encodeValue(list[index]) : "absent"}`;
    const summary = `${formatCount(list.length)} items, ${formatCount(indices.length)} different`;
    return `${summary}: ${indices.slice(0, MAX_SHOWN_ITEMS).map(formatItem).join(", ")}`;
  });
}

/** Encodes `value` as JSON, which would turn NaN and infinity into null. */
const encodeValue = (value: unknown) => (typeof value === "number" ? `${value}` : stringifyJson(value));

/** Lists the keys that both models have first, since two formats have many keys that the other lacks. */
export function compareMetadata(modelA: Model, modelB: Model): MetadataDifference[] {
  const metadata = [modelA, modelB].map(getMetadataWithConfig);
  const hasOnlyStrings = modelA.format === "safetensors" || modelB.format === "safetensors";
  // Safetensors stores every value as text, so there the text `9` equals the number 9.
  const getComparisonKey = (value: unknown) =>
    hasOnlyStrings && (typeof value === "string" || typeof value === "bigint") ? `${value}` : encodeValue(value);
  const keys = [...new Set(metadata.flatMap((entries) => [...entries.keys()]))];
  const countOwners = (key: string) => metadata.filter((entries) => entries.has(key)).length;
  keys.sort((a, b) => countOwners(b) - countOwners(a));
  return keys.flatMap((key): MetadataDifference[] => {
    const values = metadata.map((entries) => entries.get(key));
    if (getComparisonKey(values[0]) === getComparisonKey(values[1])) return [];
    const [a, b] = metadata.map((entries) =>
      entries.has(key) ? formatValue(entries.get(key), entries.typeOf(key) ?? "") : undefined,
    );
    if (a === undefined || b === undefined) return [{ key, a, b }];
    const isLong = Math.max(a.length, b.length) > MAX_SHORT_LENGTH;
    if (values.every(Array.isArray) && (isLong || values.some(({ length }) => length > MAX_SHOWN_ITEMS))) {
      const [itemsA, itemsB] = formatListDifference(values);
      return [{ key, a: itemsA, b: itemsB }];
    }
    if (isLong && a !== b) return [{ key, a, b, changes: diffText(a, b) }];
    // Quotes and full precision show a difference in type, in whitespace or in the last digits.
    const looksEqual = a.replace(/\s/g, "") === b.replace(/\s/g, "");
    return [looksEqual ? { key, a: encodeValue(values[0]), b: encodeValue(values[1]) } : { key, a, b }];
  });
}
