import { checkKeys, toEntries, toNameList } from "../core/arguments.js";
import { TensorspanError } from "../core/error.js";
import { type DType, getElementBytes } from "../tensor/dtype.js";
import { countElements, formatList, getPackedByteLength } from "../tensor/layout.js";
import { disposeAll, Tensor } from "../tensor/tensor.js";
import { type ContainerItem, checkContainer, type TensorsContainer } from "./container.js";
import type { TableRow } from "./table.js";

/** A rule that exposes the entry `from` under the name `to`. */
export interface AdaptRename {
  /** The entry's name in the source container. */
  from: string;
  /** The new name. The default is `from`. */
  to?: string;
  /** Exposes the same bytes with the dimensions reversed. It has no effect on a quantized entry. */
  reverseDims?: boolean;
}

/** A rule that replaces several entries by one that is computed from them. */
export interface AdaptCompose {
  /** The name of the new entry, which may be that of a part. */
  to: string;
  /** The names of the entries to combine. */
  parts: readonly string[];
  /** Computes the tensor from the tensors of `parts`, in their order. It is called when the entry is first read. */
  combine(parts: Tensor[]): Tensor | Promise<Tensor>;
  /** The dtype of the result. The default is that of the first part. */
  dtype?: DType;
  /** The shape of the result. The default is that of the first part. */
  shape?: readonly number[];
}

/** The rules of `adapt`. Entries that no rule mentions are kept as they are. */
export interface TensorsAdapter {
  /** A list of rules, a `Map` or object from old to new names, or a function that is called for each remaining entry. */
  rename?:
    | readonly AdaptRename[]
    | ReadonlyMap<string, string | Omit<AdaptRename, "from">>
    | Readonly<Record<string, string | Omit<AdaptRename, "from">>>
    | ((name: string) => string | Omit<AdaptRename, "from"> | undefined);
  /** The entries to compute from several others. */
  compose?: readonly AdaptCompose[];
  /** The names to remove, or a pattern or predicate that is tested on each remaining entry. */
  drop?: string | Iterable<string> | RegExp | ((name: string) => boolean);
}

function createAdaptError(message: string): TensorspanError {
  return new TensorspanError("InvalidArgument", `adapt: ${message}`);
}

function createComposedRow(source: TensorsContainer, { to, parts, combine, ...declared }: AdaptCompose): TableRow {
  if (!(parts?.length > 0) || typeof combine !== "function")
    throw createAdaptError(`the compose rule for "${to}" requires a non-empty \`parts\` and a \`combine\` function`);
  const first = source.entry(parts[0] as string);
  const { dtype = first.dtype, shape = first.shape } = declared;
  const elementBytes = dtype === first.dtype ? first.bytes / (countElements(first.shape) || 1) : getElementBytes(dtype);
  const data = async (signal: AbortSignal | undefined) => {
    const tensors = await source.takeTensors(parts, "bypass", signal);
    let combined: Tensor | undefined;
    try {
      combined = await combine([...tensors]);
      if (!(combined instanceof Tensor)) throw createAdaptError(`combine must return a Tensor for "${to}"`);
      if (combined.hasType({ dtype, shape })) return combined.duplicate();
      const expected = `${dtype} ${formatList(shape)}`;
      throw createAdaptError(
        `expected combine to return ${expected} for "${to}", got ${combined}. Set the dtype and shape of the rule`,
      );
    } finally {
      // The cache becomes the only owner of the result, so that evicting it frees its GPU memory.
      if (combined?.device === "webgpu") combined.dispose();
      disposeAll(tensors);
    }
  };
  return { name: to, dtype, shape, bytes: getPackedByteLength({ shape, elementBytes }), data };
}

function applyRenameRule(source: TensorsContainer, rule: AdaptRename): [string, ContainerItem] {
  checkKeys("a rename", rule, ["from", "to", "reverseDims"]);
  const { from, to = from, reverseDims } = rule;
  const item = source.getItem(from);
  return [to, reverseDims && !source.entry(from).quantized ? { row: item.row, isReversed: !item.isReversed } : item];
}

function toRenameRule(from: string, target: string | Omit<AdaptRename, "from"> | undefined): AdaptRename {
  return typeof target === "string" ? { from, to: target } : { ...target, from };
}

/** Returns a container with entries renamed, composed or dropped. It reads nothing, and shares the cache of `source`. */
export function adapt(source: TensorsContainer, adapter: TensorsAdapter): TensorsContainer {
  checkContainer("adapt", source);
  checkKeys("adapt", adapter, ["rename", "compose", "drop"]);
  const { rename = [], compose = [], drop = [] } = adapter;
  // The entries that replace each entry that a rule consumes.
  const replacements = new Map<string, [string, ContainerItem][]>();
  const consumeEntry = (name: string) => {
    source.getItem(name);
    const replacement = replacements.get(name) ?? [];
    replacements.set(name, replacement);
    return replacement;
  };
  if (typeof rename !== "function") {
    const rules: AdaptRename[] = Array.isArray(rename)
      ? rename
      : toEntries(rename as Record<string, string>, "rename").map(([from, target]) => toRenameRule(from, target));
    for (const rule of rules) consumeEntry(rule?.from).push(applyRenameRule(source, rule));
  }
  if (!Array.isArray(compose) || !compose.every(Boolean)) throw createAdaptError("compose must be an array of rules");
  for (const rule of compose) {
    const row = createComposedRow(source, rule);
    rule.parts.map(consumeEntry)[0]?.push([rule.to, { row }]);
  }
  for (const name of drop instanceof RegExp || typeof drop === "function" ? [] : toNameList(drop)) {
    if (consumeEntry(name).length > 0) throw createAdaptError(`"${name}" is both dropped and used`);
  }
  const isDropped = (name: string) =>
    drop instanceof RegExp ? name.search(drop) >= 0 : typeof drop === "function" && drop(name);
  const mapRemainingEntry = (name: string): [string, ContainerItem][] =>
    isDropped(name)
      ? []
      : [applyRenameRule(source, toRenameRule(name, typeof rename === "function" ? rename(name) : undefined))];
  return source.deriveContainer(source.names().flatMap((name) => replacements.get(name) ?? mapRemainingEntry(name)));
}
