// Image decoding and resizing.

import { checkOptions } from "../core/arguments.js";
import { runMediaParser } from "../media/parser.js";
import { openSource, type Source } from "../source/open.js";
import type { Tensor } from "../tensor/tensor.js";
import type { ImageInfo } from "../wasm/image.js";
import { imageModule } from "./module.js";
import { buildTransform, type LoadImageOptions, type PeekImageOptions, type ResizeOptions } from "./options.js";
import { decodePixels, extractImages, type Pixels, stackImages, transformPixels, wrapPixels } from "./pixels.js";

/** Large enough for most headers. */
const PEEK_PREFIX_BYTES = 8 << 10;

/** Reads from the header the size, channel count and dtype that `loadImage` would return. */
export async function peekImage(source: Source, options: PeekImageOptions = {}): Promise<ImageInfo> {
  const file = await openSource(source, options, imageModule);
  const appliesOrientation = options.orientation !== false;
  try {
    const prefix = await file.read(0, PEEK_PREFIX_BYTES);
    return await runMediaParser(file, await imageModule.load(), prefix, (glue, mediaFile) =>
      glue.peekImage(mediaFile, appliesOrientation),
    );
  } finally {
    file.close();
  }
}

/** Decodes an image to `[height, width, channels]`, with its EXIF orientation applied. */
export async function loadImage(source: Source, options: LoadImageOptions = {}): Promise<Tensor> {
  return wrapPixels(await decodePixels(source, buildTransform(checkOptions(options)), options), "HWC");
}

/** Resizes and crops an image, or a batch of them, as Pillow does. Returns a channels-last host tensor. */
export async function resizeImage(
  image: Tensor,
  options: ResizeOptions & Pick<LoadImageOptions, "channels" | "dtype" | "limits" | "signal">,
): Promise<Tensor> {
  const transform = buildTransform(checkOptions(options));
  const resized: Pixels[] = [];
  for (const pixels of await extractImages(image, ["uint8", "uint16", "float32"])) {
    resized.push(await transformPixels(pixels, transform, options));
  }
  const batchAxis = image.shape.length === 4 || image.axes?.includes("N") ? "N" : "";
  const isPlane = image.shape.length === batchAxis.length + 2 && resized[0]?.raster.channels === 1;
  return wrapPixels(stackImages(resized), batchAxis + (isPlane ? "HW" : "HWC"), resized.length);
}
