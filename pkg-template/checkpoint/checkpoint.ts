import type { Format } from "../wasm/checkpoint.js";
import type { TensorsContainer } from "./container.js";
import type { Metadata } from "./metadata.js";
import { type CheckpointSummary, type ShardPosition, type SummaryOptions, summarizeTensors } from "./summary.js";
import type { TensorEntry } from "./table.js";

/** `toJSON` replaces a longer array by its type and length. */
const MAX_JSON_ARRAY_LENGTH = 64;

export type CheckpointFormat = Format;

/** The result of `Checkpoint.toJSON`. */
export interface CheckpointJson {
  /** The file format. */
  format: CheckpointFormat;
  /** The result of `summary()`. */
  summary: CheckpointSummary;
  /** The metadata, in which an array of more than 64 items is replaced by `{ type, length }`. */
  metadata: Record<string, unknown>;
  /** Every tensor entry, in file order. */
  tensors: TensorEntry[];
}

/** An opened or peeked checkpoint. It needs no disposal. */
export class Checkpoint {
  /** The file format, detected from the content. */
  readonly format: CheckpointFormat;
  /** The file's key-value metadata. */
  readonly metadata: Metadata;
  /** The tensors of all the shards or parts that were opened. */
  readonly tensors: TensorsContainer;
  /** Present if only this one file of a larger model was opened. */
  readonly shard?: ShardPosition;
  /**
   * The Python classes and functions that a torch file references, such as `argparse.Namespace`, except those of
   * tensors and plain containers. None of them is executed here, but `torch.load` without `weights_only` calls them.
   */
  readonly foreignNames: readonly string[];

  /** @internal */
  constructor(
    format: CheckpointFormat,
    metadata: Metadata,
    tensors: TensorsContainer,
    shard?: ShardPosition,
    foreignNames: readonly string[] = [],
  ) {
    this.format = format;
    this.metadata = metadata;
    this.tensors = tensors;
    this.shard = shard;
    this.foreignNames = foreignNames;
  }

  /** Counts the tensors, parameters and bytes. It reads no data. */
  summary(options: SummaryOptions = {}): CheckpointSummary {
    return { ...summarizeTensors(this.tensors, options), ...(this.shard && { shard: { ...this.shard } }) };
  }

  /** Returns the whole header as plain data, with long arrays abridged. */
  toJSON(): CheckpointJson {
    const metadata = this.metadata.toAbridgedJson(MAX_JSON_ARRAY_LENGTH);
    return { format: this.format, summary: this.summary(), metadata, tensors: [...this.tensors] };
  }
}
