import { createArgumentError } from "../core/error.js";
import type { Tensor } from "../tensor/tensor.js";

/** Decoded frames, with their indices and timestamps. It needs no disposal. */
export class FrameBatch implements Iterable<Tensor> {
  /** RGB as `uint8`, of shape [frames, height, width, 3]. */
  readonly data: Tensor;
  /** Each frame's index in the clip. */
  readonly indices: readonly number[];
  /** Each frame's presentation time. */
  readonly ptsSeconds: readonly number[];
  /** Each frame's presentation duration. */
  readonly durationSeconds: readonly number[];

  /** @internal */
  constructor(data: Tensor, indices: number[], ptsSeconds: number[], durationSeconds: number[]) {
    this.data = data;
    this.indices = indices;
    this.ptsSeconds = ptsSeconds;
    this.durationSeconds = durationSeconds;
  }

  /** The number of frames. */
  get length(): number {
    return this.indices.length;
  }

  /** Returns a view of one frame, of shape [height, width, 3]. A negative `position` counts from the end. */
  at(position: number): Tensor {
    if (!Number.isInteger(position) || position < -this.length || position >= this.length) {
      throw createArgumentError(
        `\`position\` ${String(position)} is out of range for a batch of ${this.length} frames`,
      );
    }
    return this.data.slice(position);
  }

  /** Yields a view of each frame, in order. */
  *[Symbol.iterator](): IterableIterator<Tensor> {
    for (let position = 0; position < this.length; position++) yield this.at(position);
  }
}
