// Groups the tensors that repeat in every layer.
import type { TensorEntry } from "tensorspan";
import { groupBy } from "./collections.js";

/** A numeric segment of a name. A number that ends a name after "_" is an exporter's counter, not a layer index. */
const LAYER_INDEX = /(?<=^|[./])\d+$|(?<=^|[./_])\d+(?=[./_])/g;

/** Tensors whose names differ only in their layer indices. */
export interface LayerGroup {
  /** For example, `blk.[0–31].attn_q.weight`. */
  label: string;
  /** The names' prefix through the first layer index, with that index set to 0. It is empty if there is no index. */
  layerPrefix: string;
  entries: TensorEntry[];
}

/** Returns the first of `names`, with each layer index that varies among them replaced by its range. */
export function formatGroupLabel(names: readonly string[]): string {
  const ranges: [min: number, max: number][] = [];
  for (const name of names) {
    for (const [position, digits] of (name.match(LAYER_INDEX) ?? []).entries()) {
      const [min, max] = ranges[position] ?? [Infinity, 0];
      ranges[position] = [Math.min(min, Number(digits)), Math.max(max, Number(digits))];
    }
  }
  return (names[0] ?? "").replace(LAYER_INDEX, (digits) => {
    const [min, max] = ranges.shift() as [number, number];
    return min === max ? digits : `[${min}–${max}]`;
  });
}

/** Returns the prefix of `name` through its first layer index, or "" if it has none. */
export function getLayerPrefix(name: string): string {
  const [match] = name.matchAll(LAYER_INDEX);
  return match ? name.slice(0, match.index + match[0].length) : "";
}

export function groupLayers(entries: readonly TensorEntry[]): LayerGroup[] {
  const entriesByPattern = groupBy(entries, ({ name }) => name.replace(LAYER_INDEX, "0"));
  return Array.from(entriesByPattern, ([pattern, members]) => ({
    label: formatGroupLabel(members.map(({ name }) => name)),
    layerPrefix: getLayerPrefix(pattern),
    entries: members,
  }));
}
