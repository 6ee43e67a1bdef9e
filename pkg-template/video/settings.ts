// Validates the options of `VideoWriter`, and applies their defaults.
import { checkInteger } from "../core/arguments.js";
import { createArgumentError, TensorspanError } from "../core/error.js";
import { getTargetExtension, getTargetLabel, type Target } from "../source/target.js";
import type { VideoWasm } from "./module.js";
import type { AudioCodec, EncoderSettings, VideoCodec, VideoFormat, VideoWriterOptions } from "./writer-options.js";

/** The codecs that each container allows. The first is the default. */
const CODECS: Record<VideoFormat, { video: VideoCodec[]; audio: AudioCodec[] }> = {
  mp4: { video: ["h264", "vp9", "av1"], audio: ["aac", "opus"] },
  webm: { video: ["vp9", "vp8", "av1"], audio: ["opus"] },
};
const MAX_DIMENSION = 8192;

function checkRange(name: string, value: number, min: number, max: number): number {
  if (checkInteger(name, value, min) <= max) return value;
  throw createArgumentError(`\`${name}\` must be at most ${max}, got ${value}`);
}

export function resolveSettings(target: Target, options: VideoWriterOptions, wasm: VideoWasm): EncoderSettings {
  const name = getTargetLabel(target);
  const checkSupported = <T extends string>(description: string, value: string, supported: T[]): T => {
    if (supported.includes(value as T)) return value as T;
    const message = `${name}: ${value} is not supported as ${description}. Use ${supported.join(" or ")}`;
    throw new TensorspanError("Unsupported", message);
  };
  const extension = getTargetExtension(target).replace("m4v", "mp4");
  const format = checkSupported<VideoFormat>("a video format", options.format ?? (extension || "mp4"), ["mp4", "webm"]);
  const codecs = CODECS[format];
  const codec = checkSupported(
    `a video codec in ${format}`,
    options.codec ?? (codecs.video[0] as string),
    codecs.video,
  );
  const width = checkRange("width", options.width, 1, MAX_DIMENSION);
  const height = checkRange("height", options.height, 1, MAX_DIMENSION);
  if (codec === "h264" && (width % 2 || height % 2)) {
    throw createArgumentError(
      `${name}: H.264 requires an even width and height, got ${width}×${height}. Crop the frames, or use codec "vp9"`,
    );
  }
  const [numerator = 0, denominator = 1] = wasm.call((glue) => glue.approximateFrameRate(Number(options.fps)), name);
  const fps = numerator / denominator;
  const { audio, bitrate, keyFrameInterval = Math.ceil(2 * fps) } = options;
  const defaultBitrate = Math.round(Math.max(0.2 * width * height, 30_000) * fps);
  return {
    name,
    format,
    codec,
    width,
    height,
    fps,
    frameRate: [numerator, denominator],
    bitrate: bitrate === undefined ? defaultBitrate : checkInteger("bitrate", bitrate, 1000),
    prefersConstantQuality: bitrate === undefined,
    keyFrameInterval: checkInteger("keyFrameInterval", keyFrameInterval, 1),
    audio: audio && {
      sampleRate: checkRange("audio.sampleRate", audio.sampleRate, 8000, 192_000),
      channels: checkRange("audio.channels", audio.channels, 1, 8),
      bitrate: checkInteger("audio.bitrate", audio.bitrate ?? 64_000 * audio.channels, 6000),
      codecs: audio.codec ? [checkSupported(`an audio codec in ${format}`, audio.codec, codecs.audio)] : codecs.audio,
    },
  };
}
