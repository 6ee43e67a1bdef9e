// The interface of a host's decoders and encoders.
import type createGlue from "../wasm/video.glue.js";
import type { DecoderConfig, FrameFormat, VideoIndex } from "../wasm/video.js";
import type { AudioCodec, EncoderSettings } from "./writer-options.js";

/** The part of the video module's instance that codecs use. */
export interface CodecWasm {
  call<T>(action: (glue: ReturnType<typeof createGlue>) => T, fileName?: string): T;
}

/** One coded frame. */
export interface Packet {
  data: Uint8Array;
  /** Its position among all packets in presentation order, which identifies its decoded frame. */
  rank: number;
  isKey: boolean;
  /** Whether the decoder must output its frame. */
  isRequested: boolean;
}

/** A requested frame. `bytes` is valid until the decoder is asked for the next one. */
export interface DecodedFrame {
  rank: number;
  format: FrameFormat;
  bytes: Uint8Array;
}

/** A sequence of packets for one decoder. */
export interface DecodeJob {
  /** The file's name, for error messages. */
  name: string;
  codec: string;
  config: DecoderConfig;
  packets: AsyncIterable<Packet>;
  wasm: CodecWasm;
  /** Calls `action` with the file's index. */
  withIndex<T>(action: (index: VideoIndex) => T): T;
  /** Stops the decoder, even while nothing awaits its output. */
  signal: AbortSignal;
}

/** Encodes and muxes one clip. Calls must not overlap, and their arguments are not retained. */
export interface ClipEncoder {
  readonly audioCodec: AudioCodec | undefined;
  writeFrame(rgb: Uint8Array): Promise<void>;
  /** `samples` are interleaved. */
  writeAudio(samples: Float32Array): Promise<void>;
  /** Yields the bytes of the file, which has an audio track if any samples were written. */
  finish(): AsyncIterable<Uint8Array>;
  /** Frees all resources. It may be called at any time, and never rejects. */
  close(): Promise<void>;
}

export interface VideoCodecs {
  /** Returns the cause and the remedy if the host has no codecs. */
  getUnavailableReason(): string | undefined;
  /** Returns the number of decoders to run concurrently, on independent groups of pictures. */
  getConcurrency(): number;
  decode(job: DecodeJob): AsyncIterable<DecodedFrame>;
  createEncoder(settings: EncoderSettings, wasm: CodecWasm): Promise<ClipEncoder>;
}
