// The functions that open, peek at and load a checkpoint. They share one header parser, so their results agree.

import { checkOptions } from "../core/arguments.js";
import { createArgumentError } from "../core/error.js";
import type { IoOptions, Source } from "../source/open.js";
import type { Device } from "../tensor/description.js";
import type { Tensor } from "../tensor/tensor.js";
import type { Format } from "../wasm/checkpoint.js";
import { Checkpoint } from "./checkpoint.js";
import { TensorsContainer } from "./container.js";
import { createMetadata } from "./header.js";
import type { Metadata } from "./metadata.js";
import { createFileTable, declareSizes, openHeader, readTable } from "./open-table.js";
import { readAllShards } from "./shards.js";
import type { LoadPolicy } from "./table.js";

/** The options of the functions that open a checkpoint lazily. */
export interface OpenOptions extends IoOptions, LoadPolicy {
  /** If the source is one numbered safetensors or torch shard, also opens the other shards that are next to it. */
  allShards?: boolean;
}

/** The options of the functions that load every tensor. */
export interface LoadOptions extends IoOptions {
  /** The device of the tensors. The default is `"cpu"`. */
  device?: Device;
}

/** The options of `peekGguf`. */
export interface PeekOptions extends IoOptions {
  /** The size of the entire file, if the source is only a prefix of it. 0 means that the source is complete. */
  checkpointBytes?: number;
}

/** A checkpoint whose tensors are all in memory. */
export interface LoadedCheckpoint {
  /** The tensors by name, in file order. */
  tensors: Map<string, Tensor>;
  /** The file's key-value metadata. */
  metadata: Metadata;
}

async function openLazily(source: Source, options: OpenOptions, format?: Format): Promise<Checkpoint> {
  const { name, table } = await openHeader(source, options, { format }, async (opened) => {
    let table = await readTable(opened, format);
    if (options.allShards ?? opened.isSelected) table = await readAllShards(opened.file, table);
    if (opened.file.reportsProgress) declareSizes(table.rows);
    return { name: opened.file.name, table };
  });
  const tensors = TensorsContainer.fromTable(table.rows, name, options);
  return new Checkpoint(
    table.format,
    await createMetadata(table.header),
    tensors,
    table.shard,
    table.header.foreignNames,
  );
}

async function loadEagerly(source: Source, options: LoadOptions, format?: Format): Promise<LoadedCheckpoint> {
  const { tensors, metadata } = await openLazily(source, options, format);
  return { tensors: await tensors.takeAllTensors("bypass"), metadata };
}

/** Opens a safetensors, GGUF, torch, npy or npz checkpoint, detected from its content. It reads only headers. */
export function openCheckpoint(source: Source, options: OpenOptions = {}): Promise<Checkpoint> {
  return openLazily(source, options);
}

/** Opens a safetensors file, a shard index, or a directory that contains either. It reads only headers. */
export function openSafetensors(source: Source, options: OpenOptions = {}): Promise<Checkpoint> {
  return openLazily(source, options, "safetensors");
}

/** Opens a GGUF file, or all the parts of a split model. It reads only headers. */
export function openGguf(source: Source, options: OpenOptions = {}): Promise<Checkpoint> {
  return openLazily(source, options, "gguf");
}

/** Opens a torch zip file or a shard index, without executing its pickle. It reads only headers. */
export function openTorch(source: Source, options: OpenOptions = {}): Promise<Checkpoint> {
  return openLazily(source, options, "torch");
}

/** Reads every tensor of a checkpoint of any format. */
export function loadCheckpoint(source: Source, options: LoadOptions = {}): Promise<LoadedCheckpoint> {
  return loadEagerly(source, options);
}

/** Reads every tensor of a safetensors checkpoint. */
export function loadSafetensors(source: Source, options: LoadOptions = {}): Promise<LoadedCheckpoint> {
  return loadEagerly(source, options, "safetensors");
}

/** Reads every tensor of a GGUF checkpoint. */
export function loadGguf(source: Source, options: LoadOptions = {}): Promise<LoadedCheckpoint> {
  return loadEagerly(source, options, "gguf");
}

/** Reads every tensor of a torch checkpoint. */
export function loadTorch(source: Source, options: LoadOptions = {}): Promise<LoadedCheckpoint> {
  return loadEagerly(source, options, "torch");
}

/** Reads a NumPy .npy array. An array in Fortran order is returned with column-major strides. */
export async function loadNpy(source: Source, options: LoadOptions = {}): Promise<Tensor> {
  return (await loadEagerly(source, options, "npy")).tensors.get("") as Tensor;
}

/**
 * Reads a GGUF file's metadata and tensor table. The container describes the tensors, but cannot read their data.
 *
 * With `checkpointBytes`, the source may be a prefix of one file, and only that file is described. If the prefix ends
 * inside the header, the error has the status `Unavailable` and a `neededBytes` property.
 */
export async function peekGguf(source: Source, options: PeekOptions = {}): Promise<Checkpoint> {
  checkOptions(options);
  const { checkpointBytes = 0 } = options;
  if (!Number.isSafeInteger(checkpointBytes) || checkpointBytes < 0) {
    throw createArgumentError(`checkpointBytes must be a non-negative integer, got ${String(checkpointBytes)}`);
  }
  const expected = { format: "gguf", checkpointBytes: checkpointBytes || undefined } as const;
  const { name, rows, header, shard } = await openHeader(source, options, expected, async (opened) => {
    opened.file.close();
    const table = checkpointBytes ? createFileTable(opened, "gguf") : await readTable(opened, "gguf");
    return { name: opened.file.name, ...table };
  });
  const readErrorMessage = "peekGguf reads the header only. Use openGguf to read the tensors";
  return new Checkpoint(
    "gguf",
    await createMetadata(header),
    TensorsContainer.fromTable(rows, name, {}, readErrorMessage),
    shard,
  );
}

/** Reads a safetensors file's `__metadata__`, or a shard index's `metadata` without opening any shard. */
export async function peekSafetensorsMetadata(source: Source, options: IoOptions = {}): Promise<Metadata> {
  return openHeader(source, options, { format: "safetensors" }, ({ file, header }) => {
    file.close();
    return createMetadata(header);
  });
}
