// Selects a video encoder configuration that the browser supports.
import { TensorspanError } from "../../core/error.js";
import type { EncoderSettings } from "../writer-options.js";

/** Equivalent levels of H.264, VP9 and AV1, and the pixels per frame and per second that all three allow. */
const LEVELS = [
  { h264: 31, vp9: 31, av1: 5, maxPixels: 921_600, maxPixelRate: 27_648_000 },
  { h264: 40, vp9: 40, av1: 8, maxPixels: 2_097_152, maxPixelRate: 62_914_560 },
  { h264: 42, vp9: 41, av1: 9, maxPixels: 2_228_224, maxPixelRate: 133_693_440 },
  { h264: 51, vp9: 50, av1: 12, maxPixels: 8_912_896, maxPixelRate: 251_658_240 },
  { h264: 52, vp9: 51, av1: 13, maxPixels: 8_912_896, maxPixelRate: 530_841_600 },
];
const MAX_LEVEL = { h264: 61, vp9: 61, av1: 17 };

/** Returns the WebCodecs codec strings to try, in order of preference. */
function listCodecStrings({ codec, width, height, fps }: EncoderSettings): string[] {
  const pixelCount = 256 * Math.ceil(width / 16) * Math.ceil(height / 16);
  const level =
    LEVELS.find(({ maxPixels, maxPixelRate }) => pixelCount <= maxPixels && pixelCount * fps <= maxPixelRate) ??
    MAX_LEVEL;
  return {
    h264: ["6400", "4d00", "42e0"].map((profile) => `avc1.${profile}${level.h264.toString(16)}`),
    vp8: ["vp8"],
    vp9: [`vp09.00.${level.vp9}.08`],
    av1: [`av01.0.${`${level.av1}`.padStart(2, "0")}M.08`],
  }[codec];
}

export async function selectVideoConfig(settings: EncoderSettings): Promise<VideoEncoderConfig> {
  const { name, width, height, fps, bitrate } = settings;
  for (const codec of typeof VideoEncoder === "function" ? listCodecStrings(settings) : []) {
    const config = { codec, width, height, framerate: fps, bitrate };
    if ((await VideoEncoder.isConfigSupported(config)).supported) return config;
  }
  const cause = `this browser cannot encode ${settings.codec} at ${width}×${height}`;
  throw new TensorspanError("UnsupportedCodec", `${name}: ${cause}. Choose another codec, format or size`);
}
