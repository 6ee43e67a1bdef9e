// Writes the files that Rust has laid out, copying each weight from its source range.
import { fileSystem } from "#host";
import { createArgumentError } from "../core/error.js";
import { runtimeModule } from "../runtime/module.js";
import { type ByteRange, openSource } from "../source/open.js";
import { getTargetName, openTarget, type Target, type TargetWriter } from "../source/target.js";
import { allocateBytes } from "../tensor/host/bytes.js";
import type { FileLayout } from "../wasm/runtime.js";
import type { ModelFiles } from "./files.js";

/** Files are written in chunks of this size, and two chunks are in memory at a time. */
const CHUNK_BYTES = 16 << 20;

/** The options of `save`. */
export interface SaveOptions {
  /** The file size above which weights go to external data. The default is 2 GiB, the limit of one ONNX file. */
  externalDataThreshold?: number;
  /**
   * Requests external data at any size, unless `externalDataThreshold` is also set. `location` is its path relative to
   * the model: by default the name of `target`, or the model's name with `.data` appended. `target` is required unless
   * the model is saved to a path.
   */
  externalData?: { location?: string; target?: Target };
  /** Stops the save, with the signal's reason. */
  signal?: AbortSignal;
}

/** Yields the file's bytes in chunks of `chunkBytes`. */
async function* generateChunks(
  { size, weights, inlineBytes }: FileLayout,
  files: ModelFiles,
  chunkBytes: number,
  signal: AbortSignal | undefined,
): AsyncGenerator<Uint8Array> {
  let weightIndex = 0;
  let inlineOffset = 0;
  for (let start = 0; start < size; start += chunkBytes) {
    signal?.throwIfAborted();
    const chunk = allocateBytes(Math.min(chunkBytes, size - start), files.name);
    const ranges = new Map<string, (ByteRange & { chunkOffset: number })[]>();
    for (let chunkOffset = 0; chunkOffset < chunk.length; ) {
      const weight = weights[weightIndex];
      const gap = (weight?.outputOffset ?? size) - start - chunkOffset;
      const length = Math.min(gap > 0 || !weight ? gap : weight.length + gap, chunk.length - chunkOffset);
      if (gap > 0 || !weight) {
        chunk.set(inlineBytes.subarray(inlineOffset, inlineOffset + length), chunkOffset);
        inlineOffset += length;
      } else {
        const list = ranges.get(weight.location) ?? [];
        list.push({ offset: weight.offset - gap, length, chunkOffset });
        ranges.set(weight.location, list);
        if (length === weight.length + gap) weightIndex++;
      }
      chunkOffset += length;
    }
    for (const [location, list] of ranges)
      await files.read(location, list, ({ chunkOffset }, bytes) => chunk.set(bytes, chunkOffset), signal);
    yield chunk;
  }
}

/** Encodes the model as one file in memory. */
export async function encodeModel(header: Uint8Array, files: ModelFiles, signal?: AbortSignal): Promise<Uint8Array> {
  const { model } = (await runtimeModule.load()).call((glue) => glue.layOutModel(header, Infinity), files.name);
  return (await generateChunks(model, files, model.size, signal).next()).value as Uint8Array;
}

/** Returns the location and target for external data, unless there is no target. */
function resolveDataTarget(target: Target, externalData: SaveOptions["externalData"]) {
  const path = typeof target === "string" ? (fileSystem?.toPath(target) ?? target) : undefined;
  const getBaseName = (name: string | undefined) => name?.replace(/^.*[/\\]/s, "");
  const modelName = getBaseName(path ?? getTargetName(target));
  const targetBaseName = getBaseName(externalData?.target && getTargetName(externalData.target));
  const location = externalData?.location ?? targetBaseName ?? `${modelName ?? "model.onnx"}.data`;
  if (location === modelName)
    throw createArgumentError(`the external data location "${location}" must differ from the model's file name`);
  const dataTarget = externalData?.target ?? path?.replace(/[^/\\]*$/, () => location);
  if (externalData && !dataTarget)
    throw createArgumentError("`externalData` needs a `target` unless the model is saved to a path");
  return dataTarget ? { location, target: dataTarget } : undefined;
}

/** Paths that differ only in case are treated as equal, since many file systems are case-insensitive. */
async function isSameFile(a: Target, b: Target): Promise<boolean> {
  if (typeof a !== "string" || typeof b !== "string" || !fileSystem) {
    const isHandle = (target: Target): target is FileSystemFileHandle => "isSameEntry" in Object(target);
    return a === b || (isHandle(a) && isHandle(b) && a.isSameEntry(b));
  }
  const files = fileSystem;
  const [first, second] = await Promise.all([a, b].map((address) => files.canonicalizePath(files.toPath(address))));
  return first?.toLowerCase() === second?.toLowerCase();
}

/** Writes the model, and its external data if it needs any. No file is replaced before all have been written. */
export async function saveModel(
  header: Uint8Array,
  files: ModelFiles,
  target: Target,
  options: SaveOptions,
): Promise<void> {
  const { signal, externalData, externalDataThreshold = externalData ? 0 : Infinity } = options;
  signal?.throwIfAborted();
  const runtime = await runtimeModule.load();
  const external = resolveDataTarget(target, externalData);
  if (external && (await isSameFile(target, external.target)))
    throw createArgumentError("`externalData.target` must differ from the model's own file");
  const location = external?.location;
  const { model, data } = runtime.call((glue) => glue.layOutModel(header, externalDataThreshold, location), files.name);
  // A stream that was provided for the data must be closed even if no weight is large enough to be written to it.
  const emptyLayout = externalData?.target ? { size: 0, weights: [], inlineBytes: new Uint8Array() } : undefined;
  const dataLayout = data ?? emptyLayout;
  const outputs = [{ layout: model, target }];
  if (dataLayout && external) outputs.unshift({ layout: dataLayout, target: external.target });

  const writers: TargetWriter[] = [];
  try {
    for (const output of outputs) writers.push(await openTarget(output.target));
    for (const [index, { layout }] of outputs.entries())
      await writeChunks(writers[index] as TargetWriter, generateChunks(layout, files, CHUNK_BYTES, signal));
    signal?.throwIfAborted();
    for (const writer of writers) await writer.close();
  } catch (thrown) {
    await Promise.all(writers.map((writer) => writer.abort(thrown)));
    throw thrown;
  }
  for (const { layout, target: written } of outputs) {
    if (typeof written === "string" ? !fileSystem : !("getFile" in written)) continue;
    const getSource = async () => (typeof written === "string" ? written : (written as FileSystemFileHandle).getFile());
    await files.relocateWeights(layout.weights, async () => openSource(await getSource(), {}, runtimeModule));
  }
}

/** Writes each chunk while the next is read. */
async function writeChunks(writer: TargetWriter, source: AsyncGenerator<Uint8Array>): Promise<void> {
  for (let chunk = await source.next(); !chunk.done; ) {
    [chunk] = await Promise.all([source.next(), writer.write(chunk.value)]);
  }
}
