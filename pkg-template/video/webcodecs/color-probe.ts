// Observes how the browser's decoder converts to RGB. src/media/video/host_color.rs interprets the result.
import type { ColorTags } from "../../wasm/video.js";
import type { CodecWasm } from "../codecs.js";

type Rgb = [red: number, green: number, blue: number];

/** The result of each probe, by color tags. */
const results = new Map<string, Promise<Rgb | undefined>>();

export const isRgbFormat = (format: string | null): boolean => /^(RGB|BGR)/.test(format ?? "");

async function decodeFirstPixel(data: Uint8Array): Promise<Rgb | undefined> {
  const config = {
    codec: "vp09.00.10.08",
    codedWidth: 16,
    codedHeight: 16,
    hardwareAcceleration: "prefer-software",
  } as const;
  if (!(await VideoDecoder.isConfigSupported(config)).supported) return undefined;
  const frames: VideoFrame[] = [];
  // A decoding error also rejects `flush`.
  const decoder = new VideoDecoder({ output: (frame) => frames.push(frame), error() {} });
  try {
    decoder.configure(config);
    decoder.decode(new EncodedVideoChunk({ type: "key", timestamp: 0, data }));
    await decoder.flush();
    const [frame] = frames;
    if (!frame || !isRgbFormat(frame.format)) return undefined;
    const bytes = new Uint8Array(frame.allocationSize());
    await frame.copyTo(bytes);
    const pixel = Array.from(bytes.subarray(0, 3));
    return (frame.format?.startsWith("BGR") ? pixel.reverse() : pixel) as Rgb;
  } finally {
    for (const frame of frames) frame.close();
    if (decoder.state !== "closed") decoder.close();
  }
}

/** Returns the RGB to which software decoders convert the probe frame for `color`, or `undefined` if they output YUV. */
export async function probeColorConversion(wasm: CodecWasm, color: ColorTags): Promise<Rgb | undefined> {
  const key = JSON.stringify(color);
  if (!results.has(key)) {
    // A failure of the VP9 decoder must not affect video in other codecs. The next call tries again.
    const result = decodeFirstPixel(wasm.call((glue) => glue.createColorProbe(color))).catch(
      () => void results.delete(key),
    );
    results.set(key, result);
  }
  return results.get(key);
}
