// Collects decoded frames into batches.
import { allocateBytes } from "../tensor/host/bytes.js";
import { Tensor } from "../tensor/tensor.js";
import type { Transform } from "../wasm/video.js";
import { FrameBatch } from "./batch.js";
import { requireCodecs } from "./capability.js";
import type { DecodedFrame } from "./codecs.js";
import { createFrameStreams } from "./decode.js";
import type { VideoFile } from "./file.js";

/** `readBatches` plans this many frames at a time, rounded up to a whole batch. */
const PASS_FRAME_COUNT = 4096;

/** The state of one `VideoReader` call. */
export interface ReadContext {
  file: VideoFile;
  transform: Transform;
  toneMap: boolean;
  signal: AbortSignal;
}

/** A batch that is being filled. */
class PendingBatch {
  readonly batch: FrameBatch;
  readonly #context: ReadContext;
  /** The output buffers of each missing frame, by rank. A repeated frame has several. */
  readonly #outputs = new Map<number, Uint8Array[]>();

  constructor(context: ReadContext, indices: Uint32Array) {
    const { file, transform } = context;
    const [height = 0, width = 0] = file.withIndex((index) => index.getOutputSize(transform));
    const frameBytes = height * width * 3;
    const bytes = allocateBytes(indices.length * frameBytes, file.name);
    const { ptsSeconds, durationSeconds, ranks } = file.getTimings(indices);
    for (const [position, rank] of ranks.entries()) {
      if (!this.#outputs.has(rank)) this.#outputs.set(rank, []);
      this.#outputs.get(rank)?.push(bytes.subarray(position * frameBytes, (position + 1) * frameBytes));
    }
    const data = Tensor.wrap(bytes, {
      dtype: "uint8",
      shape: [indices.length, height, width, 3],
      axes: ["N", "H", "W", "C"],
      semantic: { kind: "image", pixelFormat: "RGB" },
    });
    this.batch = new FrameBatch(data, Array.from(indices), ptsSeconds, durationSeconds);
    this.#context = context;
  }

  get isComplete(): boolean {
    return this.#outputs.size === 0;
  }

  /** Renders the frame into the batch, if the batch contains it. */
  addFrame({ rank, format, bytes }: DecodedFrame): void {
    const [first, ...repeats] = this.#outputs.get(rank) ?? [];
    if (!first) return;
    const { file, transform, toneMap } = this.#context;
    // A decoder sets `format.toneMap` to false if the host has already converted the colors.
    file.withIndex((index) => index.renderFrame({ toneMap, ...format }, bytes, transform, first));
    for (const repeat of repeats) repeat.set(first);
    this.#outputs.delete(rank);
  }
}

/** Decodes one batch with concurrent decoders. If it rejects, the caller must abort the signal to stop the others. */
export async function readBatch(context: ReadContext, indices: Uint32Array): Promise<FrameBatch> {
  const { file, signal } = context;
  const codecs = requireCodecs(file.name);
  await file.locateFrames(indices, signal);
  const pending = new PendingBatch(context, indices);
  const tasks = createFrameStreams(file, codecs, indices, codecs.getConcurrency(), signal).map(async (stream) => {
    for await (const frame of stream) pending.addFrame(frame);
  });
  await Promise.all(tasks);
  return pending.batch;
}

/** Yields batches of `size` frames. Consecutive batches share one decoder as long as they move forward in the clip. */
export async function* readBatches(
  context: ReadContext,
  indices: Uint32Array,
  size: number,
): AsyncGenerator<FrameBatch> {
  const { file, signal } = context;
  const codecs = requireCodecs(file.name);
  for (let start = 0; start < indices.length; ) {
    const window = indices.subarray(start, start + size * Math.ceil(PASS_FRAME_COUNT / size));
    await file.locateFrames(window, signal);
    const minRanks = getForwardMinRanks(file.getTimings(window).ranks, size);
    const pass = window.subarray(0, minRanks.length * size);
    const queue: PendingBatch[] = [];
    let startedCount = 0;
    for await (const frame of createFrameStreams(file, codecs, pass, 1, signal)[0] ?? []) {
      yield* distributeFrame(queue, frame);
      // A repeated frame may also belong to later batches.
      for (; (minRanks[startedCount] ?? Infinity) <= frame.rank; startedCount++) {
        queue.push(new PendingBatch(context, pass.subarray(startedCount * size, (startedCount + 1) * size)));
        yield* distributeFrame(queue, frame);
      }
    }
    start += pass.length;
  }
}

/** Adds `frame` to every batch in `queue`, then dequeues and yields those that are complete. */
function* distributeFrame(queue: PendingBatch[], frame: DecodedFrame): Generator<FrameBatch> {
  for (const pending of queue) pending.addFrame(frame);
  while (queue[0]?.isComplete) yield (queue.shift() as PendingBatch).batch;
}

/** Returns the minimum rank of each batch. It stops at the first batch that would require a backward seek. */
function getForwardMinRanks(ranks: number[], size: number): number[] {
  const minRanks: number[] = [];
  let maxRank = 0;
  for (let start = 0; start < ranks.length; start += size) {
    const sorted = ranks.slice(start, start + size).sort((a, b) => a - b);
    if ((sorted[0] as number) < maxRank) break;
    minRanks.push(sorted[0] as number);
    maxRank = sorted.at(-1) as number;
  }
  return minRanks;
}
