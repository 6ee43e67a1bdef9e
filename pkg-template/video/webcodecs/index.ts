import type { VideoCodecs } from "../codecs.js";
import { decode } from "./decode.js";
import { createEncoder } from "./encode.js";

export const webCodecs: VideoCodecs = {
  getUnavailableReason() {
    if (typeof VideoDecoder === "function") return undefined;
    const advice = "Use a current browser and a page served over HTTPS. peekVideo does not need it";
    return `video cannot be decoded or encoded, because this host has no WebCodecs. ${advice}`;
  },
  getConcurrency: () => Math.min(4, navigator.hardwareConcurrency || 1),
  decode,
  createEncoder,
};
