import { TensorspanError } from "../core/error.js";
import type { Source } from "../source/open.js";
import type { VideoInfo } from "../wasm/video.js";
import type { FrameBatch } from "./batch.js";
import { VideoFile } from "./file.js";
import type { OpenVideoOptions, PeekVideoOptions } from "./options.js";
import { VideoReader } from "./reader.js";

const DEFAULT_MAX_BYTES = 2 ** 30;

/** The options of `loadVideo`. */
export interface LoadVideoOptions extends OpenVideoOptions {
  /** The maximum size of the decoded frames in bytes, after any resizing. 1 GiB by default. */
  maxBytes?: number;
}

/** A fully decoded clip. */
export interface VideoData {
  /** Every frame, in order. */
  frames: FrameBatch;
  /** Its geometry and timing, before any resizing. */
  info: VideoInfo;
}

/** Returns a clip's geometry and timing from its index. It needs no decoder, so it works on every host. */
export async function peekVideo(source: Source, options?: PeekVideoOptions): Promise<VideoInfo> {
  const file = await VideoFile.open(source, options);
  try {
    return file.getInfo();
  } finally {
    file.close();
  }
}

/** Decodes every frame of a short clip. For a long one, use `VideoReader`. */
export async function loadVideo(source: Source, options: LoadVideoOptions = {}): Promise<VideoData> {
  const reader = await VideoReader.open(source, options);
  try {
    const { info } = reader;
    const { maxBytes = DEFAULT_MAX_BYTES } = options;
    const bytes = info.frames * reader.frameBytes;
    if (!(bytes <= maxBytes)) {
      const cause = `its ${info.frames} frames require ${bytes} bytes, which exceeds the limit of ${maxBytes}`;
      const advice = "Read it in batches with VideoReader, resize it, or raise maxBytes";
      throw new TensorspanError("LimitExceeded", `${reader.name}: ${cause}. ${advice}`);
    }
    return { frames: await reader.framesInRange(0), info };
  } finally {
    reader.dispose();
  }
}
