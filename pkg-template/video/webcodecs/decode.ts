import { TensorspanError } from "../../core/error.js";
import { drawToBytes } from "../../tensor/image-source.js";
import type { DecodedFrame, DecodeJob } from "../codecs.js";
import { isRgbFormat, probeColorConversion } from "./color-probe.js";
import { Condition } from "./condition.js";

const MAX_QUEUED_PACKETS = 16;
/** A decoder stalls if many of its output frames remain open. */
const MAX_QUEUED_FRAMES = 2;
/** Decoders may interpret timestamps, so ranks are scaled to a plausible frame interval. */
const MICROSECONDS_PER_RANK = 10_000;
/** The ITU-T H.273 code of the matrix with which the planes already are green, blue and red. */
const IDENTITY_MATRIX = 0;

function convertError({ name, codec }: DecodeJob, cause: DOMException): TensorspanError {
  const detail = `(${cause.message})`;
  if (cause.name === "NotSupportedError") {
    const advice = "Use another browser, or convert it to 8-bit H.264 or VP9";
    return new TensorspanError(
      "UnsupportedCodec",
      `${name}: this browser cannot decode ${codec} video ${detail}. ${advice}`,
    );
  }
  return ["EncodingError", "DataError"].includes(cause.name)
    ? new TensorspanError("CorruptFile", `${name}: the ${codec} video is corrupt ${detail}`, { cause })
    : new TensorspanError("Unavailable", `${name}: the browser's ${codec} decoder failed ${detail}`, { cause });
}

/** Rejects a `frame` that the browser converts to RGB with other tags than the video's. The probe cannot reveal that. */
function checkRgbConversion({ name, codec, config }: DecodeJob, frame: VideoFrame, isProbed: boolean): void {
  if (config.color.matrix === IDENTITY_MATRIX) return;
  const losesMatrix = isRgbFormat(frame.format) && !config.canSignalColor;
  const losesRange = !isProbed && config.color.isFullRange && !frame.colorSpace.fullRange;
  if (!losesMatrix && !losesRange) return;
  const cause = `this browser converts the ${codec} video to RGB without its color ${losesMatrix ? "matrix" : "range"}`;
  const advice = "Use another browser, or convert it to limited-range H.264 or VP9";
  throw new TensorspanError("UnsupportedHost", `${name}: ${cause}. ${advice}`);
}

/** With `prefersSoftware`, it falls back to a hardware decoder only if there is no other. */
async function selectConfig(job: DecodeJob, prefersSoftware: boolean): Promise<VideoDecoderConfig> {
  const [codedWidth, codedHeight] = job.config.size;
  const description = job.withIndex((index) => index.getDecoderDescription());
  const config: VideoDecoderConfig = {
    codec: job.config.codecString ?? job.codec,
    description,
    codedWidth,
    codedHeight,
  };
  const softwareConfig: VideoDecoderConfig = { ...config, hardwareAcceleration: "prefer-software" };
  for (const candidate of prefersSoftware ? [softwareConfig, config] : [config]) {
    if ((await VideoDecoder.isConfigSupported(candidate)).supported) return candidate;
  }
  throw new DOMException(config.codec, "NotSupportedError");
}

export async function* decode(job: DecodeJob): AsyncGenerator<DecodedFrame> {
  const { signal } = job;
  const { color } = job.config;
  const condition = new Condition();
  const requestedTimestamps = new Set<number>();
  const frameQueue: VideoFrame[] = [];
  let isFlushed = false;
  /** Set if the decoder converts to RGB as the probe's decoder did. */
  let probeRgb: [number, number, number] | undefined;
  const decoder = new VideoDecoder({
    output(frame) {
      if (!requestedTimestamps.delete(frame.timestamp)) return frame.close();
      frameQueue.push(frame);
      condition.notify();
    },
    error: condition.fail,
  });
  decoder.ondequeue = condition.notify;
  const stop = () => {
    condition.fail(signal.reason);
    if (decoder.state !== "closed") decoder.close();
    for (const frame of frameQueue.splice(0)) frame.close();
  };

  async function sendPackets(): Promise<void> {
    const probe = await probeColorConversion(job.wasm, color);
    // The probe describes only software decoders, since a GPU converts with other coefficients.
    const config = await selectConfig(job, probe !== undefined);
    if (config.hardwareAcceleration) probeRgb = probe;
    decoder.configure(config);
    for await (const packet of job.packets) {
      await condition.waitUntil(
        () => decoder.decodeQueueSize < MAX_QUEUED_PACKETS && frameQueue.length < MAX_QUEUED_FRAMES,
      );
      const timestamp = packet.rank * MICROSECONDS_PER_RANK;
      if (packet.isRequested) requestedTimestamps.add(timestamp);
      // A hardware decoder may also convert to RGB. A VP9 header can be tagged without a risk to any decoder.
      const needsTags = probe !== undefined || (packet.isKey && job.codec === "vp9");
      const data = (needsTags && job.withIndex((index) => index.tagPacket(packet.data, color))) || packet.data;
      decoder.decode(new EncodedVideoChunk({ type: packet.isKey ? "key" : "delta", timestamp, data }));
    }
    await decoder.flush();
    isFlushed = true;
    condition.notify();
  }

  let bytes = new Uint8Array();
  async function copyFrame(frame: VideoFrame): Promise<DecodedFrame> {
    const { format } = frame;
    const { width, height } = frame.visibleRect as DOMRectReadOnly;
    const rank = frame.timestamp / MICROSECONDS_PER_RANK;
    if (!format || isRgbFormat(format)) checkRgbConversion(job, frame, probeRgb !== undefined);
    if (!format) {
      // The layout is GPU-specific, so `copyTo` throws. Drawing converts the frame to sRGB, including from HDR.
      const drawnFormat = { format: "RGBA", width, height, color, probeRgb: undefined, toneMap: false };
      return { rank, format: drawnFormat, bytes: drawToBytes(frame, width, height) };
    }
    if (bytes.length !== frame.allocationSize()) bytes = new Uint8Array(frame.allocationSize());
    await frame.copyTo(bytes);
    // A hardware decoder may have expanded the range.
    const isFullRange = color.isFullRange || (format === "NV12" && frame.colorSpace.fullRange === true);
    return { rank, format: { format, width, height, color: { ...color, isFullRange }, probeRgb }, bytes };
  }

  signal.addEventListener("abort", stop);
  try {
    signal.throwIfAborted();
    sendPackets().catch(condition.fail);
    for (;;) {
      await condition.waitUntil(() => frameQueue.length > 0 || isFlushed);
      const frame = frameQueue.shift();
      if (!frame) return;
      condition.notify();
      yield await copyFrame(frame).finally(() => frame.close());
    }
  } catch (error) {
    throw error instanceof DOMException && !signal.aborted ? convertError(job, error) : error;
  } finally {
    signal.removeEventListener("abort", stop);
    stop();
  }
}
