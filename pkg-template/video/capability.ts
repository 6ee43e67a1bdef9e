import { videoCodecs } from "#host";
import { TensorspanError } from "../core/error.js";
import type { VideoCodecs } from "./codecs.js";
import { webCodecs } from "./webcodecs/index.js";

/** Whether this host can decode video: with WebCodecs in a browser, or an `ffmpeg` on `PATH` in Node. */
export function videoCapability(): boolean {
  return (videoCodecs ?? webCodecs).getUnavailableReason() === undefined;
}

/** Returns the host's codecs, or throws an error that names `fileName`. */
export function requireCodecs(fileName: string): VideoCodecs {
  const codecs = videoCodecs ?? webCodecs;
  const reason = codecs.getUnavailableReason();
  if (reason) throw new TensorspanError("UnsupportedHost", `${fileName}: ${reason}`);
  return codecs;
}
