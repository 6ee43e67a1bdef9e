// Audio decoding and resampling.
import { checkInteger, checkOptions } from "../core/arguments.js";
import type { Glue, WasmInstance } from "../core/wasm.js";
import { retireIfLarge, runMediaParser } from "../media/parser.js";
import { SourceContext } from "../source/context.js";
import { type IoOptions, openSource, type Source } from "../source/open.js";
import type { Tensor } from "../tensor/tensor.js";
import type { AudioReader, AudioTarget, MediaFile, ParseStep, Resampling } from "../wasm/audio.js";
import { audioModule } from "./module.js";
import { opusAacModule } from "./opus-aac-module.js";
import { type AudioData, type AudioInfo, borrowFloat32, SampleCollector, type Samples, toWaveform } from "./samples.js";

/** The options of `resample`. */
export interface ResampleOptions extends Pick<IoOptions, "limits" | "signal"> {
  /** The output channel count. 1 is the unweighted mean of all channels, and 0 keeps the input's count. */
  channels?: number;
  /** `"hann"` by default, as in torchaudio. `"kaiser"` has a sharper cutoff, and is slower. */
  filter?: Resampling;
}

/** The options of `loadAudio` and `peekAudio`. */
export interface AudioOptions extends IoOptions, ResampleOptions {
  /** The output sample rate in Hz. 0 keeps the rate of the file. */
  sampleRate?: number;
}

/** The exports that both audio modules have. */
type ReaderGlue = Glue & { AudioReader: typeof AudioReader; MediaFile: typeof MediaFile };

const PEEK_PREFIX_BYTES = 16 << 10;
/** Large enough to load a short clip with one request. */
const LOAD_PREFIX_BYTES = 4 << 20;

function buildAudioTarget({ sampleRate = 0, channels = 0, filter = "hann" }: AudioOptions): AudioTarget {
  return {
    sampleRate: checkInteger("sampleRate", sampleRate, 0),
    channels: checkInteger("channels", channels, 0),
    filter,
  };
}

/** The result of a step that found the file to be in a format of the `opus-aac` module. */
const REQUIRES_OPUS_AAC = Symbol();

async function runAudioReader<T>(
  source: Source,
  options: AudioOptions,
  prefixBytes: number,
  step: (reader: AudioReader, file: MediaFile) => ParseStep<T>,
): Promise<T> {
  const target = buildAudioTarget(checkOptions(options));
  const file = await openSource(source, options, audioModule);
  try {
    const [limits, prefix] = await Promise.all([file.getLimits(), file.read(0, prefixBytes), audioModule.load()]);
    const runReader = async <G extends ReaderGlue, R>(
      instance: WasmInstance<G>,
      advance: (reader: AudioReader, file: MediaFile, glue: G) => ParseStep<R>,
    ) => {
      const reader = instance.call((glue) => new glue.AudioReader(target, limits));
      try {
        return await runMediaParser(file, instance, prefix, (glue, mediaFile) => advance(reader, mediaFile, glue));
      } finally {
        instance.free(reader);
      }
    };
    let isFormatChecked = false;
    const result = await runReader(
      await audioModule.load(),
      (reader, mediaFile, glue): ParseStep<T | typeof REQUIRES_OPUS_AAC> => {
        if (!isFormatChecked) {
          const check = glue.requiresOpusAac(mediaFile);
          if ("request" in check) return check;
          if (check.done) return { done: REQUIRES_OPUS_AAC };
          isFormatChecked = true;
        }
        return step(reader, mediaFile);
      },
    );
    return result === REQUIRES_OPUS_AAC ? await runReader(await opusAacModule.load(), step) : result;
  } finally {
    file.close();
  }
}

/** Returns the `info` that `loadAudio` would return. A file that declares no length is read to its end. */
export async function peekAudio(source: Source, options: AudioOptions = {}): Promise<AudioInfo> {
  return (await runAudioReader(source, options, PEEK_PREFIX_BYTES, (reader, file) =>
    reader.readLayout(file),
  )) as AudioInfo;
}

/** Decodes WAV, FLAC, MP3, Vorbis, Opus or AAC, and mixes and resamples it while decoding. */
export async function loadAudio(source: Source, options: AudioOptions = {}): Promise<AudioData> {
  const sink = new SampleCollector();
  await runAudioReader(source, options, LOAD_PREFIX_BYTES, (reader, file) => reader.decode(file, sink));
  return sink.finish();
}

/** Resamples with zero delay. Returns `float32` of the same rank, with `ceil(frames * toRate / fromRate)` frames. */
export async function resample(
  samples: Samples,
  fromRate: number,
  toRate: number,
  options: ResampleOptions = {},
): Promise<Tensor> {
  const { tensor, frames, channels } = toWaveform(samples);
  const layout = { sampleRate: checkInteger("fromRate", fromRate, 1), channels, frames };
  const target = buildAudioTarget({ ...checkOptions(options), sampleRate: checkInteger("toRate", toRate, 1) });
  const [values, limits] = await Promise.all([
    borrowFloat32(tensor),
    new SourceContext(options, audioModule).getLimits(),
  ]);
  const instance = await audioModule.load();
  options.signal?.throwIfAborted();
  const sink = new SampleCollector();
  instance.call((glue) => glue.convertSamples(layout, values, target, limits, sink));
  retireIfLarge(instance);
  return sink.finish(tensor.shape.length === 1).samples;
}
