// The public API of this area.

export type { VideoInfo } from "../wasm/video.js";
export { FrameBatch } from "./batch.js";
export { videoCapability } from "./capability.js";
export { type LoadVideoOptions, loadVideo, peekVideo, type VideoData } from "./load.js";
export type { BatchOptions, FrameOptions, OpenVideoOptions, PeekVideoOptions } from "./options.js";
export { VideoReader } from "./reader.js";
export { VideoWriter, type WrittenVideo } from "./writer.js";
export type { AudioCodec, AudioTrack, VideoCodec, VideoFormat, VideoWriterOptions } from "./writer-options.js";
