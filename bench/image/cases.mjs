// The cases that compare with wasm-vips in both Node and Chromium. A page can load this file directly.
import { loadImage, resizeImage } from "tensorspan/image";

const VIPS_KERNELS = { lanczos: "lanczos3", bicubic: "cubic", bilinear: "linear" };
const CHANNEL_NAMES = ["gray", "gray and alpha", "RGB", "RGBA"];

/** The input width and height, the channel count, the output width and height, and the filter. */
const RESIZES = [
  [2000, 1500, 3, 640, 480, "lanczos"],
  [2000, 1500, 1, 640, 480, "lanczos"],
  [2000, 1500, 4, 640, 480, "lanczos"],
  [2000, 1500, 3, 640, 480, "bicubic"],
  [2000, 1500, 3, 640, 480, "bilinear"],
  [2000, 1500, 3, 224, 168, "lanczos"],
  [2000, 1500, 3, 1600, 1200, "lanczos"],
  [1024, 768, 3, 512, 384, "lanczos"],
  [640, 480, 3, 299, 224, "bicubic"],
  [640, 480, 3, 1280, 960, "bicubic"],
  [128, 96, 3, 64, 48, "lanczos"],
];

/** Makes libvips use one thread and recompute every result. */
export function configureVips(vips) {
  vips.concurrency(1);
  vips.Cache.max(0);
  return vips;
}

/** Computes the pixels of a libvips image, and frees it. */
export function evaluateAndDelete(image) {
  image.writeToMemory();
  image.delete();
}

/** Like Pillow and tensorspan, this premultiplies alpha, which libvips leaves to the caller. */
function resizeWithVips(image, scale, options) {
  if (image.bands % 2 === 1) return evaluateAndDelete(image.resize(scale, options));
  const stages = [image.premultiply()];
  stages.push(stages.at(-1).resize(scale, options));
  stages.push(stages.at(-1).unpremultiply());
  evaluateAndDelete(stages.at(-1).cast("uchar"));
  for (const stage of stages) stage.delete();
}

/** `files` maps a description to the bytes of an image. `resizeSource` is the file whose pixels are resized. */
export async function createVipsCases(vips, files, resizeSource) {
  const cases = Object.entries(files).map(([description, file]) => [
    `Decode ${description}`,
    () => loadImage(file),
    "wasm-vips",
    () => evaluateAndDelete(vips.Image.newFromBuffer(file)),
  ]);
  const source = await loadImage(resizeSource);
  for (const [inputWidth, inputHeight, channels, width, height, filter] of RESIZES) {
    const pixels = await resizeImage(source, { width: inputWidth, height: inputHeight, channels });
    const image = vips.Image.newFromMemory(pixels.data, inputWidth, inputHeight, channels, "uchar");
    const vipsOptions = { vscale: height / inputHeight, kernel: VIPS_KERNELS[filter] };
    cases.push([
      `Resize ${inputWidth}×${inputHeight} ${CHANNEL_NAMES[channels - 1]} to ${width}×${height}, ${filter}`,
      () => resizeImage(pixels, { width, height, filter }),
      "wasm-vips",
      () => resizeWithVips(image, width / inputWidth, vipsOptions),
    ]);
  }
  return cases;
}
