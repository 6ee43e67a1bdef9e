// The table from which a container is built. It depends on no file format, nor on the checkpoint wasm module.
import type { SourceReader } from "../source/open.js";
import type { Device } from "../tensor/description.js";
import type { DType } from "../tensor/dtype.js";
import type { Tensor } from "../tensor/tensor.js";

/** The description of a tensor, which is available without reading its data. */
export interface TensorEntry {
  /** The tensor's name in the container. */
  readonly name: string;
  /** The element type. */
  readonly dtype: DType;
  /** The shape in the file's order of dimensions. GGUF lists the fastest-varying dimension first. */
  readonly shape: readonly number[];
  /** The size of the elements in bytes, when they are contiguous. */
  readonly bytes: number;
  /** Whether `dtype` is a ggml block format. */
  readonly quantized: boolean;
}

/** Controls where a container loads tensors, and how many it keeps cached. */
export interface LoadPolicy {
  /** The device of the tensors. The default is `"cpu"`. A tensor that is loaded to the GPU keeps no copy on the host. */
  device?: Device;
  /** The maximum number of cached bytes. When it is exceeded, the least recently used tensor is evicted. */
  budgetBytes?: number;
  /** Keeps the first tensors that fit the budget, and evicts every other tensor after each use. */
  sticky?: boolean;
}

/** The part of a `SourceReader` that rows use. */
export type RangeReader = Pick<SourceReader, "readRanges" | "isBorrowed">;

/** A range of a file. Rows that reference the same object share their storage. */
export interface FileRange {
  /** The file, or a function that opens it. The function is called for each batch of reads, so it should memoize. */
  readonly file: RangeReader | (() => Promise<RangeReader>);
  readonly offset: number;
  readonly length: number;
  /** Present if the range is a slice of a larger storage: that storage's `offset`, and the slice's byte offset in it. */
  readonly parent?: { readonly offset: number; readonly sliceOffset: number };
  /** Converts the bytes of the range to the storage. It may modify `bytes` only if `isOwned` is true. */
  readonly decode?: (bytes: Uint8Array, isOwned: boolean) => Promise<Uint8Array>;
  /** Present if `decode` only skips a prefix. Returns its length; the offsets of `read` are relative to the range. */
  readonly findDataOffset?: (read: (offset: number, length: number) => Promise<Uint8Array>) => Promise<number>;
}

/** One tensor and the location of its data. */
export interface TableRow {
  readonly name: string;
  readonly dtype: DType;
  readonly shape: readonly number[];
  /** The size of the elements in bytes, when they are contiguous. */
  readonly bytes: number;
  /** The storage: a range of a file, bytes in memory, or a function whose result the container then owns. */
  readonly data: FileRange | Uint8Array | ((signal: AbortSignal | undefined) => Promise<Uint8Array | Tensor>);
  /** The strides in elements. The default is row-major. */
  readonly strides?: readonly number[];
  /** The offset of the first element in the storage. */
  readonly byteOffset?: number;
}
