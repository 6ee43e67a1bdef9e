import { checkOptions } from "../core/arguments.js";
import { createArgumentError, TensorspanError } from "../core/error.js";
import { checkUnquantized, describeTensor } from "../media/arguments.js";
import { onAbort, rejectOnAbort } from "../source/abort.js";
import { callHost } from "../source/host-error.js";
import { openTarget, type Target, type TargetWriter } from "../source/target.js";
import { Tensor } from "../tensor/tensor.js";
import { FrameBatch } from "./batch.js";
import { requireCodecs } from "./capability.js";
import type { ClipEncoder } from "./codecs.js";
import { videoModule } from "./module.js";
import { resolveSettings } from "./settings.js";
import type { AudioCodec, EncoderSettings, VideoCodec, VideoFormat, VideoWriterOptions } from "./writer-options.js";

/** The maximum number of samples that are copied into wasm at a time. */
const CHUNK_SAMPLES = 1 << 16;

/** The result of `VideoWriter.close`. */
export interface WrittenVideo {
  /** The container format. */
  format: VideoFormat;
  /** The video codec. */
  codec: VideoCodec;
  /** The audio codec, or `undefined` if no samples were written. */
  audioCodec: AudioCodec | undefined;
  /** The number of video frames. */
  frames: number;
  /** The duration of the video track. */
  durationSeconds: number;
  /** The size of the file in bytes. */
  bytes: number;
}

/** Encodes RGB frames and optional audio as MP4 or WebM. Nothing is written to the target until `close`. */
export class VideoWriter {
  readonly #settings: EncoderSettings;
  readonly #encoder: ClipEncoder;
  readonly #target: TargetWriter;
  /** Aborted once the clip is written or discarded. Its reason is the error for later calls. */
  readonly #lifetime = new AbortController();
  #queue: Promise<unknown> = Promise.resolve();
  #cleanup: Promise<unknown> | undefined;
  #frameCount = 0;
  #hasAudio = false;

  private constructor(settings: EncoderSettings, encoder: ClipEncoder, target: TargetWriter) {
    this.#settings = settings;
    this.#encoder = encoder;
    this.#target = target;
  }

  /** Starts a clip. A codec that the host cannot encode is `Unsupported`. */
  static async open(target: Target, options: VideoWriterOptions): Promise<VideoWriter> {
    const { signal } = checkOptions(options);
    signal?.throwIfAborted();
    const wasm = await videoModule.load();
    const settings = resolveSettings(target, options, wasm);
    const encoder = await callHost(settings.name, () => requireCodecs(settings.name).createEncoder(settings, wasm));
    const targetWriter = await openTarget(target).catch(async (error: unknown) => {
      await encoder.close();
      throw error;
    });
    const writer = new VideoWriter(settings, encoder, targetWriter);
    const removeListener = onAbort(signal, () => writer.abort(signal?.reason));
    onAbort(writer.#lifetime.signal, removeListener);
    if (signal?.aborted) await writer.abort(signal.reason);
    signal?.throwIfAborted();
    return writer;
  }

  /** The selected audio codec, if `audio` was declared. */
  get audioCodec(): AudioCodec | undefined {
    return this.#encoder.audioCodec;
  }

  /**
   * Appends `uint8` RGB of shape [height, width, 3] or [frames, height, width, 3], which must not change until the
   * promise settles. Any other dtype or shape is rejected, and the writer remains usable.
   */
  async write(frames: Tensor | FrameBatch): Promise<void> {
    this.#lifetime.signal.throwIfAborted();
    const tensor = frames instanceof FrameBatch ? frames.data : frames;
    checkUnquantized(tensor, "frames");
    const { name, width, height } = this.#settings;
    const shape = `${height}, ${width}, 3`;
    if (tensor.dtype !== "uint8" || tensor.shape.length > 4 || tensor.shape.slice(-3).join(", ") !== shape) {
      throw new TensorspanError(
        tensor.dtype === "uint8" ? "ShapeMismatch" : "DtypeMismatch",
        `${name}: frames must be uint8 [${shape}] or [frames, ${shape}], got ${describeTensor(tensor)}`,
      );
    }
    const pixelFormat = tensor.semantic?.kind === "image" ? tensor.semantic.pixelFormat : undefined;
    if (pixelFormat === "BGR") throw createArgumentError(`${name}: frames must be RGB, got BGR. Use \`toRgb\` first`);
    await this.#runSerialized(tensor.borrowBytes(), async (bytes) => {
      for (let offset = 0; offset < bytes.length; offset += width * height * 3) {
        this.#lifetime.signal.throwIfAborted();
        await this.#encoder.writeFrame(bytes.subarray(offset, offset + width * height * 3));
        this.#frameCount++;
      }
    });
  }

  /** Appends audio of shape [frames, channels], or an interleaved array. Samples are floats from -1 to 1, or `int16`. */
  async writeAudio(samples: Tensor | Float32Array): Promise<void> {
    this.#lifetime.signal.throwIfAborted();
    const { name, audio } = this.#settings;
    if (!audio)
      throw createArgumentError(`${name}: the clip has no audio track. Declare \`audio\` in VideoWriter.open`);
    const isArray = ArrayBuffer.isView(samples);
    const tensor = isArray ? Tensor.from(samples) : samples;
    checkUnquantized(tensor, "samples");
    const { dtype, shape, semantic } = tensor;
    const hasExpectedChannels = isArray ? tensor.numel % audio.channels === 0 : (shape[1] ?? 1) === audio.channels;
    if (!hasExpectedChannels || shape.length > 2 || !/^(b?float(16|32|64)|int16)$/.test(dtype)) {
      throw new TensorspanError(
        hasExpectedChannels && shape.length <= 2 ? "DtypeMismatch" : "ShapeMismatch",
        `${name}: samples must be float or int16 [frames, ${audio.channels}], got ${describeTensor(tensor)}`,
      );
    }
    if (semantic?.kind === "audio" && semantic.sampleRate !== audio.sampleRate) {
      throw createArgumentError(
        `${name}: expected samples at the track's ${audio.sampleRate} Hz, got ${semantic.sampleRate} Hz. Resample them`,
      );
    }
    const scale = dtype === "int16" ? 1 / 32768 : 1;
    await this.#runSerialized(tensor.toArray(), async (values) => {
      if (values.length === 0) return;
      const floats = values instanceof Float32Array ? values : new Float32Array(values as Int16Array);
      (await videoModule.load()).call((glue) => {
        for (let offset = 0; offset < floats.length; offset += CHUNK_SAMPLES) {
          glue.normalizeSamples(floats.subarray(offset, offset + CHUNK_SAMPLES), scale);
        }
      });
      await this.#encoder.writeAudio(floats);
      this.#hasAudio = true;
    });
  }

  /** Finishes the clip and writes it to the target. */
  close(): Promise<WrittenVideo> {
    const { name, format, codec, fps } = this.#settings;
    return this.#runSerialized(Promise.resolve(), async () => {
      if (this.#frameCount === 0)
        throw createArgumentError(`${name}: no frames were written; a clip needs at least one`);
      let bytes = 0;
      for await (const chunk of this.#encoder.finish()) {
        this.#lifetime.signal.throwIfAborted();
        await this.#target.write(chunk);
        bytes += chunk.length;
      }
      this.#lifetime.signal.throwIfAborted();
      await this.#target.close();
      const audioCodec = this.#hasAudio ? this.audioCodec : undefined;
      return { format, codec, audioCodec, frames: this.#frameCount, durationSeconds: this.#frameCount / fps, bytes };
    }).then(async (written) => {
      this.#cleanup ??= this.#encoder.close();
      await this.abort(this.#createDisposedError("closed"));
      return written;
    });
  }

  /** Discards the clip, unless it has been closed. An existing file at the target is unchanged. */
  async abort(reason: unknown = this.#createDisposedError("aborted")): Promise<void> {
    this.#lifetime.abort(reason);
    this.#cleanup ??= Promise.all([this.#encoder.close(), this.#target.abort(reason)]);
    await this.#cleanup;
  }

  /** Calls `abort` without awaiting it. */
  dispose(): void {
    void this.abort(this.#createDisposedError("disposed"));
  }

  /** Calls `dispose`, for `using` declarations. */
  [Symbol.dispose](): void {
    this.dispose();
  }

  #createDisposedError(state: string): TensorspanError {
    return new TensorspanError("Disposed", `${this.#settings.name}: the VideoWriter is ${state}`);
  }

  /** Runs `task` with the value of `input` after all earlier calls. If it fails, the clip is discarded. */
  #runSerialized<I, T>(input: Promise<I>, task: (input: I) => Promise<T>): Promise<T> {
    const { signal } = this.#lifetime;
    const queued = Promise.allSettled([this.#queue, input]).then(async () => {
      const value = await input;
      try {
        signal.throwIfAborted();
        const result = callHost(this.#settings.name, () => task(value));
        return await rejectOnAbort(result, signal);
      } catch (error) {
        await this.abort(error);
        throw signal.reason;
      }
    });
    this.#queue = queued;
    return queued;
  }
}
