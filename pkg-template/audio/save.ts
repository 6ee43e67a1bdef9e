// WAV encoding.

import { checkInteger, checkOptions } from "../core/arguments.js";
import { TensorspanError } from "../core/error.js";
import { getTargetExtension, getTargetLabel, type Target, writeTarget } from "../source/target.js";
import { allocateBytes } from "../tensor/host/bytes.js";
import { audioModule } from "./module.js";
import { borrowFloat32, type Samples, toWaveform } from "./samples.js";

/** The maximum sample count that is copied into wasm memory at once. */
const CHUNK_SAMPLES = 1 << 16;

/** Encodes a 16-bit WAV file. Floats are clipped to the range -1 to 1, and `int16` samples are written unchanged. */
export async function encodeAudio(samples: Samples, sampleRate: number): Promise<Uint8Array> {
  const { tensor, frames, channels } = toWaveform(samples, { allowInt16: true });
  checkInteger("sampleRate", sampleRate, 1);
  const instance = await audioModule.load();
  const header = instance.call((glue) => glue.buildWavHeader(sampleRate, channels, frames));
  const file = allocateBytes(header.length + 2 * frames * channels);
  file.set(header);
  if (tensor.dtype === "int16") {
    await tensor.bytes(file.subarray(header.length));
    return file;
  }
  const values = await borrowFloat32(tensor);
  const pcm = new Int16Array(file.buffer, header.length);
  for (let start = 0; start < values.length; start += CHUNK_SAMPLES) {
    const chunk = values.subarray(start, start + CHUNK_SAMPLES);
    pcm.set(
      instance.call((glue) => glue.toPcm16(chunk)),
      start,
    );
  }
  return file;
}

/** Writes the result of `encodeAudio` to `target`. An extension other than `.wav` is rejected, and nothing is written. */
export async function saveAudio(
  samples: Samples,
  sampleRate: number,
  target: Target,
  options: { format?: "wav"; signal?: AbortSignal } = {},
): Promise<void> {
  const format = checkOptions(options).format ?? getTargetExtension(target);
  if (!/^(wave?)?$/i.test(format)) {
    const name = getTargetLabel(target);
    throw new TensorspanError("Unsupported", `${name}: cannot encode the format ${format}: expected wav`);
  }
  await writeTarget(target, await encodeAudio(samples, sampleRate), options);
}
