// Video codecs from the `ffmpeg` on PATH. It reads only pipes and this package's temporary files.
import { availableParallelism } from "node:os";
import type { VideoCodecs } from "../../video/codecs.js";
import { decode } from "./decode.js";
import { createEncoder } from "./encode.js";
import { findFfmpeg } from "./process.js";

export const videoCodecs: VideoCodecs | undefined = {
  getUnavailableReason() {
    if (findFfmpeg()) return undefined;
    return "video cannot be decoded or encoded, because there is no ffmpeg on PATH. Install ffmpeg. peekVideo does not need it";
  },
  // Each process is multithreaded, and is slow to start.
  getConcurrency: () => Math.min(4, Math.ceil(availableParallelism() / 4)),
  decode,
  createEncoder,
};
