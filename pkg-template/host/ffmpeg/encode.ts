import { createReadStream, rmSync } from "node:fs";
import fs from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { TensorspanError } from "../../core/error.js";
import type { ClipEncoder } from "../../video/codecs.js";
import type { AudioCodec, EncoderSettings, VideoCodec } from "../../video/writer-options.js";
import { FfmpegProcess, findFfmpeg } from "./process.js";

interface EncoderSpec {
  name: string;
  options?: string;
  /** The options of its constant-quality mode, which applies if no bitrate is provided. */
  quality?: string;
  /** The options that it needs for more than two channels. */
  surround?: string;
}

/** The encoders of each codec, in order of preference. */
const ENCODERS: Record<VideoCodec | AudioCodec, EncoderSpec[]> = {
  h264: [
    { name: "libx264", options: "-preset veryfast", quality: "-crf 18" },
    { name: "libopenh264" },
    { name: "h264_videotoolbox" },
    { name: "h264_mf" },
  ],
  vp8: [{ name: "libvpx", options: "-cpu-used 4 -auto-alt-ref 0" }],
  vp9: [{ name: "libvpx-vp9", options: "-cpu-used 4 -row-mt 1", quality: "-crf 24 -b:v 0" }],
  av1: [{ name: "libaom-av1", options: "-cpu-used 8 -row-mt 1", quality: "-crf 24 -b:v 0" }, { name: "libsvtav1" }],
  aac: [{ name: "aac" }],
  opus: [{ name: "libopus", options: "-ar 48000", surround: "-mapping_family 1" }],
};

/** The channel layout for each channel count. Some of ffmpeg's default layouts are not valid in Opus. */
const CHANNEL_LAYOUTS = ["mono", "stereo", "3.0", "quad", "5.0", "5.1", "6.1", "7.1"];

/** The output of `ffmpeg -encoders`, by the executable's path. */
const listings = new Map<string | undefined, string>();

async function listEncoders(name: string): Promise<string> {
  const path = findFfmpeg();
  if (!listings.has(path)) {
    const ffmpeg = new FfmpegProcess(name, ["-encoders"]);
    ffmpeg.endInput();
    const listing = await text(ffmpeg.output);
    await waitForSuccess(name, ffmpeg);
    listings.set(path, listing);
  }
  return listings.get(path) as string;
}

async function waitForSuccess(name: string, ffmpeg: FfmpegProcess): Promise<void> {
  const errorOutput = await ffmpeg.exit;
  if (errorOutput)
    throw new TensorspanError("Unavailable", `${name}: ffmpeg failed to encode the clip (${errorOutput})`);
}

/** The temporary directories in use, which must be removed even if the process exits early. */
const temporaryDirectories = new Set<string>();

function removeTemporaryDirectories(): void {
  for (const directory of temporaryDirectories) rmSync(directory, { recursive: true, force: true });
}

export async function createEncoder(settings: EncoderSettings): Promise<ClipEncoder> {
  const listing = await listEncoders(settings.name);
  const selectEncoder = <Codec extends VideoCodec | AudioCodec>(codecs: Codec[]) => {
    for (const codec of codecs) {
      const encoder = ENCODERS[codec].find(({ name }) => listing.includes(` ${name} `));
      if (encoder) return { codec, ...encoder };
    }
    const cause = `the ffmpeg on PATH cannot encode ${codecs.join(" or ")}`;
    throw new TensorspanError(
      "UnsupportedCodec",
      `${settings.name}: ${cause}. Install a build with that encoder, or choose another codec`,
    );
  };
  const video = selectEncoder([settings.codec]);
  const audio = settings.audio && selectEncoder(settings.audio.codecs);
  return new FfmpegEncoder(settings, await fs.mkdtemp(join(tmpdir(), "tensorspan-")), video, audio);
}

const splitArguments = (line = "") => line.split(" ").filter(Boolean);

/** Encodes frames immediately and buffers audio in a file, so that either track may be written ahead of the other. */
class FfmpegEncoder implements ClipEncoder {
  readonly audioCodec: AudioCodec | undefined;
  readonly #settings: EncoderSettings;
  readonly #directory: string;
  readonly #audio: EncoderSpec | undefined;
  #ffmpeg: FfmpegProcess;
  #hasAudio = false;

  constructor(
    settings: EncoderSettings,
    directory: string,
    video: EncoderSpec,
    audio?: EncoderSpec & { codec: AudioCodec },
  ) {
    this.audioCodec = audio?.codec;
    this.#settings = settings;
    this.#directory = directory;
    this.#audio = audio;
    if (temporaryDirectories.size === 0) process.on("exit", removeTemporaryDirectories);
    temporaryDirectories.add(directory);
    const { name, width, height, frameRate, bitrate, prefersConstantQuality, keyFrameInterval } = settings;
    // VP8 supports only BT.601, and ffmpeg decodes it as such regardless of the container's tags.
    const matrix = settings.codec === "vp8" ? "smpte170m" : "bt709";
    this.#ffmpeg = new FfmpegProcess(name, [
      ...splitArguments(
        `-f rawvideo -pixel_format rgb24 -video_size ${width}x${height} -framerate ${frameRate.join("/")} -i pipe:0`,
      ),
      ...splitArguments(`-vf scale=out_color_matrix=${matrix}:out_range=tv:flags=bilinear+accurate_rnd,format=yuv420p`),
      ...splitArguments(`-colorspace ${matrix} -color_primaries bt709 -color_trc bt709 -color_range tv`),
      ...["-c:v", video.name, "-g", keyFrameInterval, ...splitArguments(video.options)],
      ...splitArguments((prefersConstantQuality && video.quality) || `-b:v ${bitrate}`),
      ...this.#getOutputArguments("video"),
    ]);
    this.#ffmpeg.setKeepAlive(false);
  }

  async writeFrame(rgb: Uint8Array): Promise<void> {
    this.#ffmpeg.setKeepAlive(true);
    if (await this.#ffmpeg.write(rgb)) return this.#ffmpeg.setKeepAlive(false);
    await waitForSuccess(this.#settings.name, this.#ffmpeg);
    throw new TensorspanError("Unavailable", `${this.#settings.name}: ffmpeg exited before the end of the clip`);
  }

  async writeAudio(samples: Float32Array): Promise<void> {
    await fs.appendFile(
      join(this.#directory, "audio"),
      new Uint8Array(samples.buffer, samples.byteOffset, samples.byteLength),
    );
    this.#hasAudio = true;
  }

  async *finish(): AsyncGenerator<Uint8Array> {
    const { name, format, audio } = this.#settings;
    this.#ffmpeg.setKeepAlive(true);
    this.#ffmpeg.endInput();
    await waitForSuccess(name, this.#ffmpeg);
    if (audio && this.#audio && this.#hasAudio) {
      this.#ffmpeg = new FfmpegProcess(name, [
        ...["-f", format, "-i", this.#getFileUrl("video")],
        ...["-f", "f32le", "-ar", audio.sampleRate, "-ac", audio.channels, "-i", this.#getFileUrl("audio")],
        ...["-af", `channelmap=channel_layout=${CHANNEL_LAYOUTS[audio.channels - 1]}`],
        ...["-c:v", "copy", "-c:a", this.#audio.name, "-b:a", audio.bitrate, ...splitArguments(this.#audio.options)],
        ...splitArguments(audio.channels > 2 ? this.#audio.surround : ""),
        // The audio's priming samples must not shift the video's timestamps.
        ...["-avoid_negative_ts", "disabled", ...this.#getOutputArguments("muxed")],
      ]);
      await waitForSuccess(name, this.#ffmpeg);
    }
    yield* createReadStream(join(this.#directory, this.#hasAudio ? "muxed" : "video"), { highWaterMark: 1 << 20 });
  }

  async close(): Promise<void> {
    this.#ffmpeg.kill();
    await this.#ffmpeg.exit.catch(() => {});
    await fs.rm(this.#directory, { recursive: true, force: true }).catch(() => {});
    temporaryDirectories.delete(this.#directory);
    if (temporaryDirectories.size === 0) process.off("exit", removeTemporaryDirectories);
  }

  #getFileUrl(name: string): string {
    return `file:${join(this.#directory, name)}`;
  }

  #getOutputArguments(name: string): string[] {
    const { format } = this.#settings;
    return [...(format === "mp4" ? ["-movflags", "+faststart"] : []), "-f", format, this.#getFileUrl(name)];
  }
}
