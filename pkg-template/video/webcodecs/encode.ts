import { TensorspanError } from "../../core/error.js";
import { concatenateBytes, viewAsBytes } from "../../tensor/host/bytes.js";
import type { Clip, ClipAudio } from "../../wasm/video.js";
import type { ClipEncoder, CodecWasm } from "../codecs.js";
import type { AudioCodec, EncoderSettings } from "../writer-options.js";
import { type AudioEncoderChoice, encodeSamples, selectAudioEncoder } from "./audio.js";
import { Condition } from "./condition.js";
import { selectVideoConfig } from "./config.js";
import { PacketSpool } from "./spool.js";

/** The maximum number of frames or audio blocks in an encoder's queue. */
const MAX_QUEUE_SIZE = 4;
/** The file is output in chunks of about this size. */
const CHUNK_BYTES = 1 << 20;
/** The color space of `convertRgbToI420`, except that VP8 uses the BT.601 matrix. */
const COLOR_SPACE = { primaries: "bt709", transfer: "bt709", matrix: "bt709", fullRange: false } as const;

export async function createEncoder(settings: EncoderSettings, wasm: CodecWasm): Promise<ClipEncoder> {
  const videoConfig = await selectVideoConfig(settings);
  const audioChoice = settings.audio && (await selectAudioEncoder(settings.name, settings.audio, wasm));
  return new WebCodecsEncoder(settings, wasm, videoConfig, audioChoice);
}

function copyDescription(config: { description?: AllowSharedBufferSource } | undefined): number[] | undefined {
  return config?.description && Array.from(viewAsBytes(config.description, "the codec description"));
}

function copyChunk(chunk: EncodedVideoChunk | EncodedAudioChunk): Uint8Array {
  const bytes = new Uint8Array(chunk.byteLength);
  chunk.copyTo(bytes);
  return bytes;
}

class WebCodecsEncoder implements ClipEncoder {
  readonly audioCodec: AudioCodec | undefined;
  readonly #settings: EncoderSettings;
  readonly #wasm: CodecWasm;
  readonly #condition = new Condition();
  readonly #videoEncoder: VideoEncoder;
  readonly #audio: (AudioEncoderChoice & { encoder: AudioEncoder }) | undefined;
  readonly #videoSpool = new PacketSpool();
  readonly #audioSpool = new PacketSpool();
  readonly #videoPackets: Clip["packets"] = [];
  readonly #audioPacketSizes: number[] = [];
  #videoRecord: number[] | undefined;
  #audioRecord: number[] | undefined;
  #frameCount = 0;
  #audioFrameCount = 0;

  constructor(
    settings: EncoderSettings,
    wasm: CodecWasm,
    videoConfig: VideoEncoderConfig,
    audioChoice?: AudioEncoderChoice,
  ) {
    this.#settings = settings;
    this.#wasm = wasm;
    const error = this.#condition.fail;
    this.#videoEncoder = new VideoEncoder({
      output: (chunk, metadata) => this.#addVideoPacket(chunk, metadata),
      error,
    });
    this.#videoEncoder.ondequeue = this.#condition.notify;
    this.#videoEncoder.configure(videoConfig);
    if (!audioChoice) return;
    const encoder = new AudioEncoder({ output: (chunk, metadata) => this.#addAudioPacket(chunk, metadata), error });
    encoder.ondequeue = this.#condition.notify;
    encoder.configure(audioChoice.config);
    this.audioCodec = audioChoice.codec;
    this.#audio = { ...audioChoice, encoder };
  }

  async writeFrame(rgb: Uint8Array): Promise<void> {
    const { codec, width, height, fps, keyFrameInterval } = this.#settings;
    await this.#condition.waitUntil(() => this.#videoEncoder.encodeQueueSize < MAX_QUEUE_SIZE);
    const planes = this.#wasm.call((glue) => glue.convertRgbToI420(rgb, width, codec));
    const frame = new VideoFrame(planes, {
      format: "I420",
      codedWidth: width,
      codedHeight: height,
      colorSpace: codec === "vp8" ? { ...COLOR_SPACE, matrix: "smpte170m" } : COLOR_SPACE,
      timestamp: Math.round((this.#frameCount * 1e6) / fps),
      duration: Math.round(1e6 / fps),
    });
    try {
      this.#videoEncoder.encode(frame, { keyFrame: this.#frameCount++ % keyFrameInterval === 0 });
    } finally {
      frame.close();
    }
  }

  async writeAudio(samples: Float32Array): Promise<void> {
    if (!this.#audio) return;
    const { encoder, config } = this.#audio;
    const blockLength = config.sampleRate * config.numberOfChannels;
    for (let start = 0; start < samples.length; start += blockLength) {
      await this.#condition.waitUntil(() => encoder.encodeQueueSize < MAX_QUEUE_SIZE);
      const block = samples.subarray(start, start + blockLength);
      encodeSamples(encoder, config, block, this.#audioFrameCount);
      this.#audioFrameCount += block.length / config.numberOfChannels;
    }
  }

  async *finish(): AsyncGenerator<Uint8Array> {
    const { name, format, codec, width, height, frameRate } = this.#settings;
    const [, audio] = await Promise.all([this.#videoEncoder.flush(), this.#finishAudio()]).catch((error: unknown) => {
      this.#condition.fail(error);
      return [];
    });
    this.#condition.throwIfFailed();
    const packets = this.#videoPackets;
    if (packets.length !== this.#frameCount) {
      const cause = `the browser's encoder output ${packets.length} of ${this.#frameCount} frames`;
      throw new TensorspanError("Unavailable", `${name}: ${cause}. Raise \`bitrate\`, or choose another codec`);
    }
    const clip = {
      container: format,
      codec,
      config: this.#videoRecord ?? [],
      width,
      height,
      frameRate,
      packets,
      audio,
    };
    const [framing, packetOffsets, packetTracks] = this.#wasm.call((glue) => glue.muxClip(clip), name);

    const tracks = [this.#videoSpool.drain(), this.#audioSpool.drain()];
    const parts: Uint8Array[] = [];
    let framingOffset = 0;
    let pendingBytes = 0;
    for (const [index, offset] of packetOffsets.entries()) {
      const packet = (await tracks[packetTracks[index] as number]?.next())?.value as Uint8Array;
      parts.push(framing.subarray(framingOffset, offset), packet);
      framingOffset = offset;
      pendingBytes += packet.length;
      if (pendingBytes < CHUNK_BYTES) continue;
      yield concatenateBytes(parts.splice(0), name);
      pendingBytes = 0;
    }
    yield concatenateBytes([...parts, framing.subarray(framingOffset)], name);
  }

  async close(): Promise<void> {
    this.#condition.fail(new TensorspanError("Disposed", `${this.#settings.name}: the encoder is closed`));
    for (const encoder of [this.#videoEncoder, this.#audio?.encoder])
      if (encoder?.state === "configured") encoder.close();
    this.#videoSpool.clear();
    this.#audioSpool.clear();
  }

  /** Flushes the audio encoder, and returns the track if it has any samples. */
  async #finishAudio(): Promise<ClipAudio | undefined> {
    const frameCount = this.#audioFrameCount;
    if (!this.#audio || frameCount === 0) return undefined;
    const { codec, config, delay, paddingFrameCount, encoder } = this.#audio;
    const { sampleRate, numberOfChannels: channelCount } = config;
    // Chromium's `flush` discards the samples in its resampler, so silence pushes them out. The muxer drops it again.
    await this.writeAudio(new Float32Array(paddingFrameCount * channelCount));
    await encoder.flush();
    const packetSizes = this.#audioPacketSizes;
    return { codec, config: this.#audioRecord ?? [], sampleRate, channelCount, frameCount, delay, packetSizes };
  }

  #addVideoPacket(chunk: EncodedVideoChunk, metadata: EncodedVideoChunkMetadata | undefined): void {
    const { codec, fps } = this.#settings;
    const isKey = chunk.type === "key";
    let bytes = copyChunk(chunk);
    try {
      if (isKey) bytes = this.#wasm.call((glue) => glue.tagEncodedPacket(codec, bytes)) ?? bytes;
    } catch (error) {
      // The encoder would ignore an exception from its output callback.
      this.#condition.fail(error);
    }
    if (codec === "av1") this.#videoRecord ??= Array.from(bytes);
    if (codec === "h264") this.#videoRecord ??= copyDescription(metadata?.decoderConfig);
    this.#videoSpool.add(bytes);
    this.#videoPackets.push([bytes.length, Math.round((chunk.timestamp * fps) / 1e6), isKey]);
  }

  #addAudioPacket(chunk: EncodedAudioChunk, metadata: EncodedAudioChunkMetadata | undefined): void {
    this.#audioRecord ??= copyDescription(metadata?.decoderConfig);
    this.#audioSpool.add(copyChunk(chunk));
    this.#audioPacketSizes.push(chunk.byteLength);
  }
}
