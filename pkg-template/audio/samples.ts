// Transfers samples between tensors and wasm.

import { createArgumentError, TensorspanError } from "../core/error.js";
import { checkUnquantized, describeTensor } from "../media/arguments.js";
import { concatenateBytes } from "../tensor/host/bytes.js";
import { Tensor } from "../tensor/tensor.js";
import type { Layout, SampleSink } from "../wasm/audio.js";

/** A waveform of shape `[frames]` or `[frames, channels]`. A typed array is one channel. */
export type Samples = Tensor | Float32Array | Float64Array | Int16Array;

/** The layout of a clip. Its duration in seconds is `frames / sampleRate`. */
export interface AudioInfo {
  /** Frames per second. */
  sampleRate: number;
  /** Samples per frame. */
  channels: number;
  /** Samples per channel. */
  frames: number;
}

/** A decoded clip. */
export interface AudioData {
  /** `float32` of shape `[frames, channels]`. */
  samples: Tensor;
  /** The layout of `samples`, after mixing and resampling. */
  info: AudioInfo;
}

interface Waveform {
  tensor: Tensor;
  frames: number;
  channels: number;
}

const FLOAT_DTYPES = ["float16", "bfloat16", "float32", "float64"];
/** The channel count of 7.1 audio. A waveform with more channels than both this and its frame count is transposed. */
const MAX_SURROUND_CHANNELS = 8;

function isChannelsFirst({ tensor, frames, channels }: Waveform): boolean {
  const { axes, semantic, shape } = tensor;
  if (shape.length === 2 && axes?.includes("C")) return axes[0] === "C";
  if (semantic?.kind === "audio" && semantic.channels === channels) return false;
  return frames > 0 && channels > Math.max(frames, MAX_SURROUND_CHANNELS);
}

/** Validates the dtype and shape of `samples`. Rejects torchaudio's `[channels, frames]` layout. */
export function toWaveform(samples: Samples, { allowInt16 = false } = {}): Waveform {
  const tensor = ArrayBuffer.isView(samples) ? Tensor.from(samples) : samples;
  checkUnquantized(tensor, "sample values");
  const [frames, channels = 1, ...rest] = tensor.shape;
  const isValidDtype = FLOAT_DTYPES.includes(tensor.dtype) || (allowInt16 && tensor.dtype === "int16");
  if (frames === undefined || rest.length > 0 || !isValidDtype) {
    const expected = `[frames] or [frames, channels] of a float dtype${allowInt16 ? " or int16" : ""}`;
    throw createArgumentError(`\`samples\` must be ${expected}, got ${describeTensor(tensor)}`);
  }
  const waveform = { tensor, frames, channels };
  if (isChannelsFirst(waveform)) {
    throw new TensorspanError(
      "ShapeMismatch",
      `\`samples\` must be [frames, channels], got ${describeTensor(tensor)}, which is [channels, frames]. ` +
        "Pass `samples.permute([1, 0])`",
    );
  }
  return waveform;
}

/** Returns the values of a float tensor in row-major order. The array may alias the tensor, so it is read-only. */
export async function borrowFloat32(tensor: Tensor): Promise<Float32Array> {
  const bytes = await (await tensor.cast("float32")).borrowBytes();
  return new Float32Array(bytes.buffer, bytes.byteOffset, bytes.length / 4);
}

/** Collects output samples in one preallocated buffer if the length is known, and otherwise in chunks. */
export class SampleCollector implements SampleSink {
  #layout!: Layout;
  #buffer: Float32Array | undefined;
  #chunks: Uint8Array[] = [];
  #sampleCount = 0;

  begin(layout: Layout): void {
    this.#layout = layout;
    if (layout.frames !== undefined) this.#buffer = new Float32Array(layout.frames * layout.channels);
  }

  write(samples: Float32Array): void {
    if (this.#buffer) this.#buffer.set(samples, this.#sampleCount);
    else this.#chunks.push(new Uint8Array(samples.slice().buffer));
    this.#sampleCount += samples.length;
  }

  /** With `squeezeMono`, a single channel has the shape `[frames]`. */
  finish(squeezeMono = false): AudioData {
    const { sampleRate, channels } = this.#layout;
    const frames = this.#sampleCount / channels;
    const bytes = this.#buffer ? new Uint8Array(this.#buffer.buffer) : concatenateBytes(this.#chunks, "the samples");
    const semantic = { kind: "audio", sampleRate, channels } as const;
    const shape = squeezeMono && channels === 1 ? [frames] : [frames, channels];
    const samples = Tensor.wrap(bytes, { dtype: "float32", shape, semantic });
    return { samples, info: { sampleRate, channels, frames } };
  }
}
