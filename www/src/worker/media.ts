// Decodes an image, audio or video file to a tensor, and summarizes it for display.
import {
  computeCheckpointSize,
  type IoOptions,
  loadAudio,
  loadImage,
  peekAudio,
  peekImage,
  peekVideo,
  resizeImage,
  type Source,
  type Tensor,
  tensorStats,
  VideoReader,
} from "tensorspan";
import { tryReaders } from "../../../analysis/errors.js";
import { formatCount, formatNumber } from "../../../analysis/format.js";
import { guessMediaKind } from "../media-kind.js";
import { previewTensor } from "./preview.js";

const PREVIEW_FRAME_COUNT = 8;
const THUMBNAIL_EDGE = 480;
const WAVEFORM_COLUMN_COUNT = 600;

export const formatSeconds = (duration: number): string => `${formatNumber(duration, 3)} s`;

/** Detects the kind by content. `name` decides only which reader is tried first. */
export function detectMediaKind(source: Source, name: string, options?: IoOptions) {
  const peekers = { image: peekImage, video: peekVideo, audio: peekAudio };
  const kinds = new Set([guessMediaKind(name) ?? "image", "image", "video", "audio"] as const);
  return tryReaders(Array.from(kinds, (kind) => () => peekers[kind](source, options).then(() => kind)));
}

/** Reads `count` frames from the first to the last, or the middle frame if `count` is 1. */
export async function readEvenlySpacedFrames(source: Source, count: number, options?: IoOptions) {
  const reader = await VideoReader.open(source, options);
  const { info } = reader;
  const indices = Array.from({ length: count }, (_, index) =>
    Math.round((info.frames - 1) * (count > 1 ? index / (count - 1) : 0.5)),
  );
  const { data } = await reader.framesAt(indices).finally(() => reader.dispose());
  return { info, data, frames: indices.map((_, index) => data.slice(index)) };
}

async function createThumbnail(image: Tensor): Promise<ImageData> {
  const longestEdge = Math.min(THUMBNAIL_EDGE, Math.max(...image.shape.slice(0, 2)));
  const thumbnail = await resizeImage(image, { longestEdge, channels: 4, dtype: "uint8" });
  return new ImageData(new Uint8ClampedArray(await thumbnail.bytes()), thumbnail.shape[1] as number);
}

/** Splits `samples` into equal intervals, and returns the range of the values of all channels in each. */
async function computeEnvelope(samples: Tensor) {
  const frameCount = samples.shape[0] as number;
  const columnCount = Math.min(WAVEFORM_COLUMN_COUNT, frameCount);
  const getEdge = (column: number) => Math.floor((column * frameCount) / columnCount);
  const envelope: [min: number, max: number][] = [];
  for (let column = 0; column < columnCount; column++) {
    const { min, max } = await tensorStats(samples.slice([getEdge(column), getEdge(column + 1)]));
    envelope.push([min || 0, max || 0]);
  }
  return envelope;
}

async function decodeMedia(source: Source, name: string, options: IoOptions) {
  const kind = await detectMediaKind(source, name, options);
  if (kind === "image") {
    const tensor = await loadImage(source, options);
    return { tensor, images: [tensor], statistics: { Axes: "height, width, channel" } };
  }
  if (kind === "audio") {
    const { samples, info } = await loadAudio(source, options);
    const sampleRateText = `${formatCount(info.sampleRate)} Hz`;
    const durationText = formatSeconds(info.frames / info.sampleRate);
    return {
      tensor: samples,
      images: [],
      waveform: { envelope: await computeEnvelope(samples), seconds: info.frames / info.sampleRate },
      statistics: { Axes: "frame, channel", "Sample rate": sampleRateText, Duration: durationText },
    };
  }
  const { info, data, frames } = await readEvenlySpacedFrames(source, PREVIEW_FRAME_COUNT, options);
  const frameSummary = `${PREVIEW_FRAME_COUNT} of ${formatCount(info.frames)}, evenly spaced`;
  const statistics = { Axes: "frame, height, width, channel", Frames: frameSummary, Codec: info.codec };
  return { tensor: data, images: frames, statistics: { ...statistics, Duration: formatSeconds(info.durationSeconds) } };
}

export async function readMedia(source: Source, name: string, options: IoOptions) {
  const { tensor, images, waveform, statistics } = await decodeMedia(source, name, options);
  const preview = await previewTensor(tensor);
  const thumbnails = await Promise.all(images.map(createThumbnail));
  return {
    tensor,
    dtype: tensor.dtype,
    npyBytes: await computeCheckpointSize("npy", { tensor }),
    statistics: Object.entries(statistics) as [string, string][],
    preview,
    thumbnails,
    waveform,
  };
}
