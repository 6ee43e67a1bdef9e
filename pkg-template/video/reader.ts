import { checkInteger, checkOptions } from "../core/arguments.js";
import { createArgumentError } from "../core/error.js";
import { buildTransform } from "../image/options.js";
import { forwardAbort } from "../source/abort.js";
import { checkLimit } from "../source/limits.js";
import type { Source } from "../source/open.js";
import type { Transform, VideoInfo } from "../wasm/video.js";
import type { FrameBatch } from "./batch.js";
import { VideoFile } from "./file.js";
import { type ReadContext, readBatch, readBatches } from "./frames.js";
import type { BatchOptions, FrameOptions, OpenVideoOptions } from "./options.js";

/** Returns only the resize options, because frames are always `uint8` RGB. */
function getResizeTransform(options: FrameOptions, base?: Transform): Transform {
  return { ...buildTransform(checkOptions(options), base), channels: undefined, dtype: undefined };
}

function toNumberArray(name: string, values: Iterable<number>): number[] {
  const list = typeof values?.[Symbol.iterator] === "function" ? Array.from(values) : undefined;
  if (!list?.every(Number.isFinite)) throw createArgumentError(`\`${name}\` must be an iterable of finite numbers`);
  return list;
}

/** A clip whose index has been read. Frames are decoded on demand, and calls may overlap. */
export class VideoReader {
  /** The clip's geometry and timing, before any resizing. */
  readonly info: Readonly<VideoInfo>;
  /** The name in error messages: a path, a file's name, or a URL without its query. */
  readonly name: string;
  readonly #file: VideoFile;
  readonly #defaultTransform: Transform;
  readonly #defaultToneMap: boolean;
  readonly #signal: AbortSignal | undefined;
  readonly #pendingCalls = new Set<AbortController>();

  private constructor(file: VideoFile, defaultTransform: Transform, { toneMap, signal }: OpenVideoOptions) {
    this.info = Object.freeze(file.getInfo());
    this.name = file.name;
    this.#file = file;
    this.#defaultTransform = defaultTransform;
    this.#defaultToneMap = toneMap === true;
    this.#signal = signal;
  }

  /** Reads the index of an MP4, MOV, WebM or Matroska file. That needs no decoder. */
  static async open(source: Source, options: OpenVideoOptions = {}): Promise<VideoReader> {
    const defaultTransform = getResizeTransform(options);
    return new VideoReader(await VideoFile.open(source, options), defaultTransform, options);
  }

  /** Decodes the frames at `indices`, which may repeat and be in any order. No group of pictures is decoded twice. */
  framesAt(indices: Iterable<number>, options: FrameOptions = {}): Promise<FrameBatch> {
    return this.#decodeBatch(options, () => this.#checkIndices(indices));
  }

  /** Decodes every `step`th frame from `start` up to but not including `stop`, or the end of the clip. */
  framesInRange(start: number, stop?: number, step?: number, options: FrameOptions = {}): Promise<FrameBatch> {
    return this.#decodeBatch(options, () => this.#listRange(start, stop, step));
  }

  /** Decodes the frames that are displayed at `seconds`, which are on the timeline of `ptsSeconds`. */
  framesAtTimes(seconds: Iterable<number>, options: FrameOptions = {}): Promise<FrameBatch> {
    return this.#decodeBatch(options, async (signal) => {
      const times = Float64Array.from(toNumberArray("seconds", seconds));
      const findIndices = () => this.#file.withIndex((index) => index.findFrames(times));
      // Timestamps that were estimated from cues may be off by one tick until their frames are located.
      await this.#file.locateFrames(findIndices(), signal);
      return findIndices();
    });
  }

  /** Decodes `count` frames, evenly spaced from the first to the last. If the clip has fewer, some repeat. */
  sampleFrames(count: number, options: FrameOptions = {}): Promise<FrameBatch> {
    return this.#decodeBatch(options, () => {
      checkLimit(this.#file.limits, "frames", checkInteger("count", count, 0), "frames to sample", this.name);
      const spacing = (this.info.frames - 1) / Math.max(1, count - 1);
      return new Uint32Array(count).map((_, position) => Math.round(position * spacing));
    });
  }

  /** Yields batches of `size` frames; the last may have fewer. Decoding waits for the consumer, so memory is bounded. */
  async *batches(size: number, options: BatchOptions = {}): AsyncGenerator<FrameBatch, void> {
    const { indices, start = 0, stop, step } = checkOptions(options);
    const selectedIndices = indices ? this.#checkIndices(indices) : this.#listRange(start, stop, step);
    const [context, endCall] = this.#beginCall(options);
    try {
      for await (const batch of readBatches(context, selectedIndices, checkInteger("size", size, 1))) {
        context.signal.throwIfAborted();
        yield batch;
      }
    } catch (error) {
      context.signal.throwIfAborted();
      throw error;
    } finally {
      endCall();
    }
  }

  /** Aborts pending calls and frees the index. Batches that were returned stay valid. */
  dispose(): void {
    for (const call of this.#pendingCalls) call.abort(this.#file.createDisposedError());
    this.#file.close();
  }

  /** Calls `dispose`, for `using` declarations. */
  [Symbol.dispose](): void {
    this.dispose();
  }

  /**
   * The size in bytes of one frame, after the reader's default resize.
   * @internal
   */
  get frameBytes(): number {
    return this.#file
      .withIndex((index) => index.getOutputSize(this.#defaultTransform))
      .reduce((bytes, side) => bytes * side, 3);
  }

  #checkIndices(indices: Iterable<number>): Uint32Array {
    const list = toNumberArray("indices", indices);
    const { frames } = this.info;
    const invalidIndex = list.find((index) => !Number.isInteger(index) || index < 0 || index >= frames);
    if (invalidIndex === undefined) return Uint32Array.from(list);
    throw createArgumentError(
      `${this.name}: frame index ${invalidIndex} is out of range: expected an integer from 0 to ${frames - 1}`,
    );
  }

  #listRange(start: number, stop = Infinity, step = 1): Uint32Array {
    const end = checkInteger("stop", Math.min(Number(stop), this.info.frames), 0);
    const count = Math.ceil((end - checkInteger("start", start, 0)) / checkInteger("step", step, 1));
    if (start > end) {
      throw createArgumentError(`${this.name}: \`start\` must not exceed the end of the range, ${end}, got ${start}`);
    }
    return new Uint32Array(count).map((_, position) => start + position * step);
  }

  /** Starts a call that either signal or `dispose` can abort. Returns its context, and a function that stops its decoders. */
  #beginCall(options: FrameOptions): [ReadContext, () => void] {
    const transform = getResizeTransform(options, this.#defaultTransform);
    const call = new AbortController();
    const signals = [this.#signal, options.signal];
    for (const signal of signals) signal?.throwIfAborted();
    for (const signal of signals) forwardAbort(signal, call);
    this.#pendingCalls.add(call);
    const endCall = () => {
      this.#pendingCalls.delete(call);
      call.abort();
    };
    return [
      { file: this.#file, transform, toneMap: options.toneMap ?? this.#defaultToneMap, signal: call.signal },
      endCall,
    ];
  }

  async #decodeBatch(
    options: FrameOptions,
    selectIndices: (signal: AbortSignal) => Uint32Array | Promise<Uint32Array>,
  ): Promise<FrameBatch> {
    const [context, endCall] = this.#beginCall(options);
    try {
      return await readBatch(context, await selectIndices(context.signal));
    } catch (error) {
      context.signal.throwIfAborted();
      throw error;
    } finally {
      endCall();
    }
  }
}
