// The options of `VideoWriter`, as provided and as resolved.

/** A container format that can be written. */
export type VideoFormat = "mp4" | "webm";
/** A video codec that can be written. */
export type VideoCodec = "h264" | "vp8" | "vp9" | "av1";
/** An audio codec that can be written. */
export type AudioCodec = "aac" | "opus";

/** The audio track of a clip that is being written. */
export interface AudioTrack {
  /** In hertz. */
  sampleRate: number;
  /** 1 to 8, in WAV's channel order. A browser encodes more than 2 only as AAC. */
  channels: number;
  /** By default AAC in MP4 if the host can encode it, and otherwise Opus. */
  codec?: AudioCodec;
  /** In bits per second. 64,000 per channel by default. */
  bitrate?: number;
}

/** The options of `VideoWriter.open`. */
export interface VideoWriterOptions {
  /** In pixels. It must be even for H.264. */
  width: number;
  /** In pixels. It must be even for H.264. */
  height: number;
  /** Frames per second. A fraction such as `30000 / 1001` is stored exactly. */
  fps: number;
  /** Declares the audio track that `writeAudio` appends to. */
  audio?: AudioTrack;
  /** By default the format of the target's extension, or MP4 if it has none. */
  format?: VideoFormat;
  /** By default H.264 in MP4 and VP9 in WebM. */
  codec?: VideoCodec;
  /** In bits per second. The default is high quality. */
  bitrate?: number;
  /** The maximum number of frames from one key frame to the next. Two seconds of frames by default. */
  keyFrameInterval?: number;
  /** Discards the clip, and makes later calls reject with the signal's reason. */
  signal?: AbortSignal;
}

export interface AudioSettings {
  sampleRate: number;
  channels: number;
  bitrate: number;
  /** The acceptable codecs, in order of preference. */
  codecs: AudioCodec[];
}

/** Validated `VideoWriterOptions`, with the defaults applied. */
export interface EncoderSettings {
  /** The target's name, for error messages. */
  name: string;
  format: VideoFormat;
  codec: VideoCodec;
  width: number;
  height: number;
  fps: number;
  /** `fps` as an exact fraction. */
  frameRate: [numerator: number, denominator: number];
  bitrate: number;
  /** Whether `bitrate` is only the default, to which a constant-quality mode is preferred. */
  prefersConstantQuality: boolean;
  keyFrameInterval: number;
  audio: AudioSettings | undefined;
}
