import { checkKeys, checkOptions, type Named, toEntries, toNameList } from "../core/arguments.js";
import { createArgumentError, TensorspanError } from "../core/error.js";
import { type DType, isDense } from "../tensor/dtype.js";
import { isHostMemory } from "../tensor/host/bytes.js";
import { areArraysEqual, formatList } from "../tensor/layout.js";
import { disposeAll, Tensor } from "../tensor/tensor.js";
import { readSpans, type Span } from "./spans.js";
import { type CacheMode, TensorStore } from "./store.js";
import type { LoadPolicy, TableRow, TensorEntry } from "./table.js";

/** A writer or `loadInto` holds about this many bytes of tensors at a time. */
const BATCH_BYTES = 64 << 20;

/** The options of a call that reads tensors. */
export interface ReadOptions {
  /** Replaces, for this call, the signal that the checkpoint was opened with. */
  signal?: AbortSignal;
}

/** Selects and renames the entries of a subset. An entry must satisfy every condition that is present. */
export interface SubsetSpec {
  /** Selects the names that start with this prefix. */
  prefix?: string;
  /** Selects these names, in this order. */
  names?: Iterable<string>;
  /** Selects the entries for which this function returns true. */
  predicate?: (name: string, entry: TensorEntry) => boolean;
  /** Removes `prefix` from each name. */
  stripPrefix?: boolean;
  /** Maps old names to new ones, after `stripPrefix` has been applied. */
  rename?: Named<string> | ((name: string) => string);
}

/** A tensor to overwrite, or the dtype and shape that a loaded tensor must have. */
export type Slot = Tensor | { dtype?: DType; shape?: readonly number[] };

/** The result of `loadInto`. */
export interface LoadReport {
  /** For each slot that has an entry: the slot if it is a tensor, and otherwise the loaded tensor. */
  tensors: Map<string, Tensor>;
  /** The names of the slots that have no entry. */
  missing: string[];
  /** The names of the entries that have no slot. */
  unexpected: string[];
}

/** A row, and whether a container exposes it with reversed dimensions. @internal */
export interface ContainerItem {
  readonly row: TableRow;
  readonly isReversed?: boolean;
}

function formatNameList(label: string, names: string[]): string[] {
  const suffix = names.length > 50 ? `, and ${names.length - 50} more` : "";
  return names.length === 0 ? [] : [`${label}: ${names.slice(0, 50).join(", ")}${suffix}`];
}

/** Named tensors that are read on demand. It needs no disposal; `evict()` frees its GPU memory immediately. */
export class TensorsContainer implements Iterable<TensorEntry> {
  readonly #items: ReadonlyMap<string, ContainerItem>;
  readonly #store: TensorStore;
  readonly #sourceName: string;

  private constructor(items: ReadonlyMap<string, ContainerItem>, store: TensorStore, sourceName: string) {
    this.#items = items;
    this.#store = store;
    this.#sourceName = sourceName;
  }

  /**
   * Creates a container of `rows`, whose names must be unique. With `readErrorMessage`, it describes the tensors but
   * throws an error with that message on every read.
   * @internal
   */
  static fromTable(
    rows: Iterable<TableRow>,
    sourceName: string,
    policy: LoadPolicy = {},
    readErrorMessage?: string,
  ): TensorsContainer {
    const items = new Map<string, ContainerItem>();
    for (const row of rows) items.set(row.name, { row });
    return new TensorsContainer(
      items,
      new TensorStore(policy, readErrorMessage && `${sourceName}: ${readErrorMessage}`),
      sourceName,
    );
  }

  /** The number of entries. */
  get size(): number {
    return this.#items.size;
  }

  /** The sum of the entries' `bytes`. */
  get totalBytes(): number {
    let total = 0;
    for (const { row } of this.#items.values()) total += row.bytes;
    return total;
  }

  /** The number of bytes in the cache, which every subset and adapted container shares. */
  get residentBytes(): number {
    return this.#store.residentBytes;
  }

  /** Returns the names, in file order. */
  names(): string[] {
    return [...this.#items.keys()];
  }

  /** Returns whether there is an entry called `name`. */
  has(name: string): boolean {
    return this.#items.has(name);
  }

  /** Returns whether the tensor is cached, so that `get` would read nothing. */
  isResident(name: string): boolean {
    return this.#store.isResident(this.getItem(name).row);
  }

  /** Returns a tensor's dtype, shape and size without reading it. Throws `NotFound` for an unknown name. */
  entry(name: string): TensorEntry {
    const { row, isReversed } = this.getItem(name);
    const shape = isReversed ? row.shape.toReversed() : [...row.shape];
    return { name, dtype: row.dtype, shape, bytes: row.bytes, quantized: !isDense(row.dtype) };
  }

  /** Iterates over the entries in order. */
  *[Symbol.iterator](): Iterator<TensorEntry> {
    for (const name of this.#items.keys()) yield this.entry(name);
  }

  /** Returns a read-only view of the cached tensor. It stays valid after an eviction. Dispose of it if it is on the GPU. */
  async get(name: string, options: ReadOptions = {}): Promise<Tensor> {
    return (await this.takeTensors([name], "cache", checkOptions(options).signal))[0] as Tensor;
  }

  /**
   * Yields each of `spans` of the flattened tensor as a one-dimensional host tensor. `order` is as in NumPy: with `"C"`,
   * the default, the last axis varies fastest, and with `"F"`, as in GGUF, the first. Only the bytes of the spans are
   * read, unless the file stores the tensor compressed or in another order. Nothing is cached.
   */
  async *readSpans(
    name: string,
    spans: readonly Span[],
    options: ReadOptions & { order?: "C" | "F" } = {},
  ): AsyncGenerator<Tensor> {
    const { order = "C", signal } = checkOptions(options);
    this.#store.checkReadable();
    const { row, isReversed = false } = this.getItem(name);
    const readAllBytes = async () => {
      const [tensor] = (await this.takeTensors([name], "bypass", signal)) as [Tensor];
      return (order === "F" ? tensor.reverseDims() : tensor).borrowBytes().finally(() => tensor.dispose());
    };
    const isColumnMajor = (order === "F") !== isReversed;
    yield* readSpans(row, spans, { isColumnMajor, isResident: this.isResident(name), signal, readAllBytes });
  }

  /** Loads every tensor, and returns them in order. */
  async loadAll(options: ReadOptions = {}): Promise<Map<string, Tensor>> {
    return this.takeAllTensors("cache", checkOptions(options).signal);
  }

  /**
   * Copies each tensor into the slot of the same name. Before anything is read, one error lists the slots of another
   * dtype or shape and, unless `strict` is false, the missing and unexpected names.
   */
  async loadInto(slots: Named<Slot>, options: ReadOptions & { strict?: boolean } = {}): Promise<LoadReport> {
    checkOptions(options);
    this.#store.checkReadable();
    const slotsByName = new Map(toEntries(slots, "slots"));
    const matchedNames = this.names().filter((name) => slotsByName.has(name));
    const missing = [...slotsByName.keys()].filter((name) => !this.has(name));
    const unexpected = this.names().filter((name) => !slotsByName.has(name));
    const mismatched = matchedNames.flatMap((name) => {
      const entry = this.entry(name);
      const slot: Slot = Object(slotsByName.get(name));
      if (Array.isArray(slot) || isHostMemory(slot)) return `${name} (the slot is an array: wrap it with Tensor.from)`;
      if (slot instanceof Tensor && slot.readOnly) return `${name} (the slot is read-only)`;
      const { dtype = entry.dtype, shape = entry.shape } = slot as Slot;
      if (dtype === entry.dtype && areArraysEqual(shape, entry.shape)) return [];
      return `${name} (${entry.dtype} ${formatList(entry.shape)} for a slot of ${dtype} ${formatList(shape)})`;
    });
    if (mismatched.length > 0 || (options.strict !== false && missing.length + unexpected.length > 0)) {
      const problems = [
        formatNameList("missing", missing),
        formatNameList("unexpected", unexpected),
        formatNameList("mismatched", mismatched),
      ];
      throw createArgumentError(`${this.#sourceName} does not match the slots; ${problems.flat().join("; ")}`);
    }

    const tensors = new Map<string, Tensor>();
    for await (const [name, tensor] of this.streamTensors(matchedNames, options.signal)) {
      const slot = slotsByName.get(name);
      if (slot instanceof Tensor) await slot.write(await tensor.borrowBytes());
      tensors.set(name, slot instanceof Tensor ? slot : tensor.duplicateReadOnly());
    }
    return { tensors, missing, unexpected };
  }

  /**
   * Reads tensors, by default all, into the cache, as far as the budget allows. Under a sticky budget, all the tensors
   * in `names` are read, and those that exceed the budget are kept until their next use.
   */
  async prefetch(names?: string | Iterable<string>, options: ReadOptions = {}): Promise<void> {
    const rows = toNameList(names === undefined ? this.names() : names).map((name) => this.getItem(name).row);
    await this.#store.prefetchRows(rows, names !== undefined, checkOptions(options).signal);
  }

  /** Removes tensors, by default all of this container's, from the cache. Their next use reads them again. */
  evict(names: string | Iterable<string> = this.names()): void {
    for (const name of toNameList(names)) this.#store.evictRow(this.getItem(name).row);
  }

  /** Selects entries by a prefix, a list, a pattern, a predicate or a `SubsetSpec`. The result shares this cache. */
  subset(
    spec: string | Iterable<string> | RegExp | NonNullable<SubsetSpec["predicate"]> | SubsetSpec,
  ): TensorsContainer {
    if (typeof spec === "string") return this.subset({ prefix: spec });
    if (typeof spec === "function") return this.subset({ predicate: spec });
    if (spec instanceof RegExp) return this.subset((name) => name.search(spec) >= 0);
    if (Symbol.iterator in Object(spec)) return this.subset({ names: spec as Iterable<string> });
    checkKeys("subset", spec, ["prefix", "names", "predicate", "stripPrefix", "rename"]);
    const { prefix = "", names = this.names(), predicate, stripPrefix, rename = [] } = spec as SubsetSpec;
    if (predicate && typeof predicate !== "function") {
      throw createArgumentError("the `predicate` of a subset must be a function");
    }
    const renameTable = typeof rename === "function" ? undefined : new Map(toEntries(rename, "rename"));
    const selectedNames = toNameList(names).filter(
      (name) => name.startsWith(prefix) && (!predicate || predicate(name, this.entry(name))),
    );
    return this.deriveContainer(
      selectedNames.map((name) => {
        const strippedName = stripPrefix ? name.slice(prefix.length) : name;
        return [
          typeof rename === "function" ? rename(strippedName) : (renameTable?.get(strippedName) ?? strippedName),
          this.getItem(name),
        ];
      }),
    );
  }

  /** @internal */
  getItem(name: string): ContainerItem {
    const item = this.#items.get(name);
    if (item) return item;
    throw new TensorspanError("NotFound", `${this.#sourceName}: there is no tensor named "${String(name)}"`);
  }

  /** Creates another container that shares this cache. @internal */
  deriveContainer(namedItems: readonly (readonly [string, ContainerItem])[]): TensorsContainer {
    const items = new Map<string, ContainerItem>();
    for (const [name, item] of namedItems) {
      if (typeof name !== "string" || items.has(name)) {
        throw createArgumentError(`${this.#sourceName}: expected a unique string as an entry's name, got "${name}"`);
      }
      items.set(name, item);
    }
    return new TensorsContainer(items, this.#store, this.#sourceName);
  }

  /** Returns a new owning handle to each tensor. @internal */
  async takeTensors(names: readonly string[], mode: CacheMode, signal?: AbortSignal): Promise<Tensor[]> {
    const items = names.map((name) => this.getItem(name));
    const rows = items.map(({ row }) => row);
    return (await this.#store.takeRows(rows, mode, signal)).map((tensor, index) => {
      if (!items[index]?.isReversed) return tensor;
      const view = tensor.reverseDims().duplicate();
      tensor.dispose();
      return view;
    });
  }

  /** @internal */
  async takeAllTensors(mode: CacheMode, signal?: AbortSignal): Promise<Map<string, Tensor>> {
    const names = this.names();
    return new Map(
      (await this.takeTensors(names, mode, signal)).map((tensor, index) => [names[index] as string, tensor]),
    );
  }

  /** Yields each tensor without caching it. The tensors are loaded in batches, and disposed of afterwards. @internal */
  async *streamTensors(names: readonly string[], signal?: AbortSignal): AsyncGenerator<[string, Tensor]> {
    for (let start = 0, end = 0; start < names.length; start = end) {
      for (let bytes = 0; end < names.length; end++) {
        bytes += this.getItem(names[end] as string).row.bytes;
        if (bytes > BATCH_BYTES && end > start) break;
      }
      const tensors = await this.takeTensors(names.slice(start, end), "bypass", signal);
      try {
        for (const [index, tensor] of tensors.entries()) yield [names[start + index] as string, tensor];
      } finally {
        disposeAll(tensors);
      }
    }
  }

  /** @internal */
  checkReadable(): void {
    this.#store.checkReadable();
  }
}

export function checkContainer(functionName: string, container: TensorsContainer): void {
  if (container instanceof TensorsContainer) return;
  throw createArgumentError(`${functionName} expects a TensorsContainer, such as \`checkpoint.tensors\``);
}
