import { TensorspanError } from "../core/error.js";
import type { ByteRange, SourceReader } from "../source/open.js";
import type { RangeConsumer } from "../source/types.js";
import type { Placement } from "../wasm/runtime.js";

/** The bytes of a tensor that an edit added. A strided or GPU tensor is copied asynchronously. */
export type InMemoryBytes = Uint8Array | Promise<Uint8Array>;

let memoryLocationCount = 0;

/** Returns a unique location for bytes in memory. It starts with NUL, so no file has that name. */
export function createMemoryLocation(): string {
  return `\0${memoryLocationCount++}`;
}

/** Whether a local file has been replaced since it was opened. */
async function isReplaced(reader: SourceReader): Promise<boolean> {
  if (/^https?:/.test(reader.name) || reader.isBorrowed) return false;
  return reader.read(0, 1).then(
    () => false,
    () => true,
  );
}

/** The files that a model was opened from, shared by every model and graph that derives from it. */
class SourceFiles {
  readonly #reader: SourceReader;
  readonly #siblings = new Map<string, SourceReader>();
  /** The weights whose files were overwritten by a save, by original location, most recent last. */
  readonly #moved = new Map<string, (Placement & { reader: SourceReader })[]>();

  constructor(reader: SourceReader) {
    this.#reader = reader;
  }

  /** Returns the current reader and offset of the weight byte that was originally at `offset` of `location`. */
  async locateWeight(location: string, offset: number): Promise<{ reader: SourceReader; offset: number }> {
    const moved = this.#moved
      .get(location)
      ?.findLast((old) => old.offset <= offset && offset < old.offset + old.length);
    if (moved) return { reader: moved.reader, offset: moved.outputOffset + offset - moved.offset };
    return { reader: await this.#open(location), offset };
  }

  /** Redirects to the saved file those `weights` whose source file the save has replaced. */
  async relocateWeights(weights: readonly Placement[], openSavedFile: () => Promise<SourceReader>): Promise<void> {
    const replaced = new Map<SourceReader, boolean>();
    let saved: SourceReader | undefined;
    for (const weight of weights) {
      const { reader } = await this.locateWeight(weight.location, weight.offset);
      if (!replaced.has(reader)) replaced.set(reader, await isReplaced(reader));
      if (!replaced.get(reader)) continue;
      saved ??= await openSavedFile();
      const moved = this.#moved.get(weight.location) ?? [];
      moved.push({ ...weight, reader: saved });
      this.#moved.set(weight.location, moved);
    }
  }

  async #open(location: string): Promise<SourceReader> {
    const cached = location === "" ? this.#reader : this.#siblings.get(location);
    if (cached) return cached;
    const reader = await this.#reader.openSibling(location);
    // If the model file has been overwritten, its external data no longer matches the offsets in the header.
    if (await isReplaced(this.#reader)) {
      const message = `${this.#reader.name}: the file changed after it was opened. Open it again`;
      throw new TensorspanError("FileChanged", message);
    }
    this.#siblings.set(location, reader);
    return reader;
  }
}

/** The storage of a model's weights: the model file, its external data, and the tensors that edits have added. */
export class ModelFiles {
  readonly name: string;
  readonly #sourceFiles: SourceFiles | undefined;
  readonly #inMemory: ReadonlyMap<string, InMemoryBytes>;

  private constructor(
    name: string,
    sourceFiles: SourceFiles | undefined,
    inMemory: ReadonlyMap<string, InMemoryBytes>,
  ) {
    this.name = name;
    this.#sourceFiles = sourceFiles;
    this.#inMemory = inMemory;
  }

  /** `contents` is the complete model file, if it is in memory. */
  static fromReader(reader: SourceReader, contents?: Uint8Array): ModelFiles {
    return new ModelFiles(reader.name, new SourceFiles(reader), new Map(contents && [["", contents]]));
  }

  /** Creates the storage of a model that has no file. */
  static empty(name: string): ModelFiles {
    return new ModelFiles(name, undefined, new Map());
  }

  /** Returns a copy that also has the locations in `inMemory`. */
  withData(inMemory: ReadonlyMap<string, InMemoryBytes>): ModelFiles {
    return new ModelFiles(this.name, this.#sourceFiles, new Map([...this.#inMemory, ...inMemory]));
  }

  /** Reads `ranges` of the file at `location` (`""` is the model file). `deliver` must not modify the bytes. */
  async read<R extends ByteRange>(
    location: string,
    ranges: readonly R[],
    deliver: RangeConsumer<R>,
    signal?: AbortSignal,
  ): Promise<void> {
    const contents = await this.#inMemory.get(location);
    if (!contents) return this.#readFile(location, ranges, deliver, signal);
    for (const range of ranges) {
      signal?.throwIfAborted();
      const bytes = contents.subarray(range.offset, range.offset + range.length);
      if (bytes.length < range.length) {
        const sizes = `expected at least ${range.offset + range.length} bytes, got ${contents.length}`;
        throw new TensorspanError("TruncatedFile", `${this.name} is truncated: ${sizes}. Download it again`);
      }
      await deliver(range, bytes);
    }
  }

  /** Keeps the weights readable after a save that may have replaced their files. */
  async relocateWeights(weights: readonly Placement[], openSavedFile: () => Promise<SourceReader>): Promise<void> {
    const storedWeights = weights.filter(({ location }) => !this.#inMemory.has(location));
    await this.#sourceFiles?.relocateWeights(storedWeights, openSavedFile);
  }

  async #readFile<R extends ByteRange>(
    location: string,
    ranges: readonly R[],
    deliver: RangeConsumer<R>,
    signal: AbortSignal | undefined,
  ): Promise<void> {
    if (!this.#sourceFiles) throw new TensorspanError("MissingSibling", `${this.name} has no file "${location}"`);
    const byReader = new Map<SourceReader, (ByteRange & { range: R })[]>();
    for (const range of ranges) {
      const { reader, offset } = await this.#sourceFiles.locateWeight(location, range.offset);
      const list = byReader.get(reader) ?? [];
      list.push({ ...range, offset, range });
      byReader.set(reader, list);
    }
    for (const [reader, list] of byReader)
      await reader.readRanges(list, ({ range }, bytes) => deliver(range, bytes), signal);
  }
}
