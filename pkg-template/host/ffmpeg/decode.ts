import { EventEmitter, once } from "node:events";
import { TensorspanError } from "../../core/error.js";
import type { DecodedFrame, DecodeJob } from "../../video/codecs.js";
import { FfmpegProcess } from "./process.js";

/** Matches the line that `print` logs in the `select` filter. */
const TIMESTAMP_LINE = /^(?:\[[^\]]*\] )*(\d+)\.0+$/;

/** Returns the filters that force the configured size and pixel format, and the size of a frame in bytes. */
function getFormatFilters({
  format,
  size: [width, height],
  color,
}: DecodeJob["config"]): [filters: string, frameBytes: number] {
  // Nearest-neighbor chroma upsampling matches the package's own conversion.
  const scale = `scale=${width}:${height}:flags=${format === "RGB" ? "neighbor" : "bilinear"}+accurate_rnd+full_chroma_int`;
  if (format === "RGB") return [`${scale},format=rgb24`, width * height * 3];
  const [, subsampling, bitDepth] = /^I(\d+)(?:P(\d+))?$/.exec(format) as string[];
  const suffix = bitDepth ? `${bitDepth}le` : "";
  const sampleBytes = bitDepth ? 2 : 1;
  if (subsampling === "400") return [`extractplanes=y,${scale},format=gray${suffix}`, width * height * sampleBytes];
  const chromaSamples =
    (subsampling === "444" ? width : Math.ceil(width / 2)) * (subsampling === "420" ? Math.ceil(height / 2) : height);
  const pixelFormats = color.matrix === 0 ? [`gbrp${suffix}`] : [];
  pixelFormats.push(`yuv${subsampling}p${suffix}`, ...(bitDepth ? [] : [`yuvj${subsampling}p`]));
  return [`${scale},format=${pixelFormats.join("|")}`, (width * height + 2 * chromaSamples) * sampleBytes];
}

/**
 * A requested packet has an odd timestamp. The filters select those frames, log their timestamps, and renumber them
 * consecutively, so that no version of ffmpeg drops or duplicates one to maintain a frame rate.
 */
function getArguments({ codec }: DecodeJob, formatFilters: string): string[] {
  const filters = ["select='if(mod(pts,2),print(pts,16))'", "setpts=N/TB", formatFilters];
  return [
    ...["-xerror", "-copyts", "-reinit_filter", "0", "-probesize", "32", "-analyzeduration", "1", "-fpsprobesize", "0"],
    // Otherwise the H.264 decoder guesses the reorder depth, and drops a frame if its guess is too low.
    ...(codec === "h264" ? ["-strict", "strict"] : []),
    ...["-protocol_whitelist", "pipe", "-f", "matroska", "-i", "pipe:0"],
    ...["-vf", filters.join(","), "-filter_threads", "1"],
    ...["-r", "1", "-c:v", "rawvideo", "-threads", "1", "-flush_packets", "1", "-f", "rawvideo", "pipe:1"],
  ];
}

function createDecodeError({ name, codec }: DecodeJob, errorOutput: string): TensorspanError {
  if (/decoder .*not found|no decoder found|unknown codec/i.test(errorOutput)) {
    const advice = "Install a build of ffmpeg with that decoder, or convert it to H.264 or VP9";
    return new TensorspanError(
      "UnsupportedCodec",
      `${name}: the ffmpeg on PATH cannot decode ${codec} video. ${advice}`,
    );
  }
  return new TensorspanError("CorruptFile", `${name}: ffmpeg failed to decode the ${codec} video (${errorOutput})`);
}

export async function* decode(job: DecodeJob): AsyncGenerator<DecodedFrame> {
  const { config, signal } = job;
  signal.throwIfAborted();
  const [formatFilters, frameBytes] = getFormatFilters(config);
  const ranks: number[] = [];
  const events = new EventEmitter();
  const ffmpeg = new FfmpegProcess(job.name, getArguments(job, formatFilters), (line) => {
    const timestamp = TIMESTAMP_LINE.exec(line)?.[1];
    if (timestamp) events.emit("change", ranks.push((Number(timestamp) - 1) / 2));
    return timestamp !== undefined;
  });
  let hasExited = false;
  const onExit = () => {
    hasExited = true;
    events.emit("change");
  };
  ffmpeg.exit.then(onExit, onExit);

  async function sendPackets(): Promise<void> {
    void ffmpeg.write(job.withIndex((index) => index.encodeStreamHeader()));
    for await (const packet of job.packets) {
      const timestamp = 2 * packet.rank + Number(packet.isRequested);
      const header = job.wasm.call((glue) => glue.encodePacketHeader(timestamp, packet.isKey, packet.data.length));
      if (!(await ffmpeg.write(Buffer.concat([header, packet.data])))) return;
    }
  }
  // After a failed read, ffmpeg decodes the packets that it has received, and then the read error is reported.
  const sending = sendPackets().finally(() => ffmpeg.endInput());
  sending.catch(() => {});

  signal.addEventListener("abort", ffmpeg.kill);
  try {
    const [width, height] = config.size;
    const format = { format: config.format, width, height, color: config.color, probeRgb: undefined };
    const bytes = new Uint8Array(frameBytes);
    let filledBytes = 0;
    for await (const chunk of ffmpeg.output as AsyncIterable<Buffer>) {
      for (let offset = 0; offset < chunk.length; ) {
        const count = chunk.copy(bytes, filledBytes, offset);
        offset += count;
        filledBytes = (filledBytes + count) % frameBytes;
        if (filledBytes > 0) continue;
        if (ranks.length === 0 && !hasExited) await once(events, "change");
        const rank = ranks.shift();
        if (rank !== undefined) yield { rank, format, bytes };
      }
    }
    const errorOutput = await ffmpeg.exit;
    await sending;
    if (errorOutput) throw createDecodeError(job, errorOutput);
  } finally {
    signal.removeEventListener("abort", ffmpeg.kill);
    ffmpeg.kill();
  }
}
