// The driver of every parser in wasm: it fulfills the read requests of src/source/request.rs.
import type { Glue, WasmInstance } from "../core/wasm.js";
import type { ParseStep } from "../wasm/checkpoint.js";
import type { SourceReader } from "./reader.js";
import type { ByteRange, FileChunk, VersionCheck } from "./types.js";

/** A resumable parser in wasm. */
export interface Parser<T> {
  /** Adds the file's `bytes` at `offset`, and sets the file's size if `fileSize` is defined. */
  supply(offset: number, bytes: Uint8Array, fileSize: number | undefined): void;
  /** Parses as far as the supplied bytes allow. */
  advance(): ParseStep<T>;
}

/** The part of a `SourceReader` that the driver uses. */
export type ParserSource = Pick<SourceReader, "name" | "size" | "read" | "readRanges" | "findSize"> &
  Partial<Pick<SourceReader, "verifyVersion">>;

export interface ParserOptions {
  /** The start of the file, if the caller has read it already. */
  prefix?: Uint8Array;
  /** Overrides the source's size, for a `prefix` that was transcoded. */
  fileSize?: number;
  /** The maximum number of bytes that are copied into wasm between two calls of `advance`. */
  maxSupplyBytes?: number;
  signal?: AbortSignal;
}

/** Runs `parser`, an object of `instance`, to completion. It is not called again once the promise has settled. */
export async function runParser<T>(
  instance: WasmInstance<Glue>,
  parser: Parser<T>,
  source: ParserSource,
  { prefix = new Uint8Array(), fileSize, maxSupplyBytes = Infinity, signal }: ParserOptions = {},
): Promise<T> {
  const supply = (offset: number, bytes: Uint8Array) =>
    instance.call(() => parser.supply(offset, bytes.subarray(0, maxSupplyBytes), fileSize ?? source.size), source.name);
  // The latest read, which serves later requests until all of it has been supplied.
  let block = { offset: 0, bytes: prefix };
  const deferredChecks: VersionCheck[] = [];
  supply(0, prefix);
  for (;;) {
    const step = instance.call(() => parser.advance(), source.name);
    if (!("request" in step)) {
      if (deferredChecks[0]) await source.verifyVersion?.(deferredChecks[0], signal);
      return step.done;
    }
    if (step.request === "size") {
      fileSize = await source.findSize(signal);
      supply(0, new Uint8Array());
      continue;
    }
    const { ranges } = step.request;
    if (ranges.length > 1) {
      // In offset order, each chunk is appended to the parser's sorted list instead of being inserted into it.
      const chunks: FileChunk[] = [];
      await source.readRanges(ranges, ({ offset }, bytes) => void chunks.push({ offset, bytes }), signal);
      for (const { offset, bytes } of chunks.sort((a, b) => a.offset - b.offset)) supply(offset, bytes);
      continue;
    }
    const { offset, length } = ranges[0] as ByteRange;
    if (offset < block.offset || offset >= block.offset + block.bytes.length) {
      block = { offset, bytes: await source.read(offset, length, signal, deferredChecks) };
      if (block.bytes.length === 0) fileSize = Math.min(offset, await source.findSize(signal));
    }
    supply(offset, block.bytes.subarray(offset - block.offset, offset - block.offset + length));
  }
}
