// Whisper's input features.

import { checkInteger, checkOptions } from "../core/arguments.js";
import { createArgumentError } from "../core/error.js";
import { describeTensor } from "../media/arguments.js";
import { retireIfLarge } from "../media/parser.js";
import { Tensor } from "../tensor/tensor.js";
import { audioModule } from "./module.js";
import { borrowFloat32, type Samples, toWaveform } from "./samples.js";

/** The options of `logMel`. */
export interface LogMelOptions {
  /** The number of mel bands, 80 by default. Whisper large-v3 takes 128. */
  mels?: number;
  /** A shorter clip is zero-padded to this many samples, 480,000 (30 s) by default. A longer clip is not truncated. */
  padTo?: number;
}

const SAMPLE_RATE = 16_000;

/** Computes Whisper's log-mel spectrogram of 16 kHz mono audio: `float32` `[mels, frames]`, one frame per 160 samples. */
export async function logMel(samples: Samples, options: LogMelOptions = {}): Promise<Tensor> {
  checkOptions(options);
  const { tensor, channels } = toWaveform(samples);
  const mels = checkInteger("mels", options.mels ?? 80, 1);
  const padTo = checkInteger("padTo", options.padTo ?? 30 * SAMPLE_RATE, 0);
  const sampleRate = tensor.semantic?.kind === "audio" ? tensor.semantic.sampleRate : SAMPLE_RATE;
  if (channels !== 1 || sampleRate !== SAMPLE_RATE) {
    const hint = `Load it with { sampleRate: ${SAMPLE_RATE}, channels: 1 }`;
    throw createArgumentError(
      `logMel expected mono audio at ${SAMPLE_RATE} Hz, got ${describeTensor(tensor)} at ${sampleRate} Hz. ${hint}`,
    );
  }
  const [values, instance] = await Promise.all([borrowFloat32(tensor), audioModule.load()]);
  const features = instance.call((glue) => glue.computeLogMel(values, mels, padTo));
  retireIfLarge(instance);
  return Tensor.from(features, [mels, features.length / mels]);
}
