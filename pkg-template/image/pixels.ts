// Transfers pixels between tensors and wasm.

import { createArgumentError, TensorspanError } from "../core/error.js";
import { checkUnquantized, describeTensor } from "../media/arguments.js";
import { retireIfLarge } from "../media/parser.js";
import { SourceContext } from "../source/context.js";
import { type IoOptions, openSource, type Source } from "../source/open.js";
import type { Axis } from "../tensor/description.js";
import { allocateBytes } from "../tensor/host/bytes.js";
import { Tensor } from "../tensor/tensor.js";
import type { PixelSink, Raster, Sample, Transform } from "../wasm/image.js";
import { imageModule } from "./module.js";
import type { PeekImageOptions } from "./options.js";

/** The layout and the contiguous bytes of an image. */
export interface Pixels {
  raster: Raster;
  bytes: Uint8Array;
}

const SAMPLE_BYTES = { uint8: 1, uint16: 2, float32: 4 };
const PIXEL_FORMATS = ["GRAY", "GRAYA", "RGB", "RGBA"] as const;

class PixelCollector implements PixelSink {
  pixels!: Pixels;

  begin(raster: Raster): void {
    const { height, width, channels, dtype } = raster;
    this.pixels = { raster, bytes: new Uint8Array(height * width * channels * SAMPLE_BYTES[dtype]) };
  }

  write(offset: number, bytes: Uint8Array): void {
    this.pixels.bytes.set(bytes, offset);
  }
}

export async function decodePixels(source: Source, transform: Transform, options: PeekImageOptions): Promise<Pixels> {
  const file = await openSource(source, options, imageModule);
  const [bytes, limits] = await Promise.all([file.readAll(), file.getLimits()]).finally(() => file.close());
  const instance = await imageModule.load();
  options.signal?.throwIfAborted();
  const sink = new PixelCollector();
  try {
    instance.call((glue) => glue.decodeImage(bytes, options.orientation !== false, transform, limits, sink), file.name);
  } finally {
    retireIfLarge(instance);
  }
  return sink.pixels;
}

export async function transformPixels(pixels: Pixels, transform: Transform, options: IoOptions): Promise<Pixels> {
  const limits = await new SourceContext(options, imageModule).getLimits();
  const instance = await imageModule.load();
  options.signal?.throwIfAborted();
  const sink = new PixelCollector();
  instance.call((glue) => glue.transformPixels(pixels.raster, pixels.bytes, transform, limits, sink));
  retireIfLarge(instance);
  return sink.pixels;
}

/** Returns the RGB-ordered images of a tensor that is `[H, W]`, `[H, W, C]` or `[N, H, W, C]`, or has `axes` tags. */
export async function extractImages(tensor: Tensor, dtypes: readonly Sample[]): Promise<Pixels[]> {
  checkUnquantized(tensor, "pixel values");
  let image = tensor.isComposite ? await tensor.toRgb() : tensor;
  const order = (["N", "H", "W", "C"] as const)
    .map((axis) => image.axes?.indexOf(axis) ?? -1)
    .filter((index) => index >= 0);
  if (order.length === image.shape.length) image = image.permute(order);
  const isBatch = image.shape.length === 4 || image.axes?.[0] === "N";
  const [count = 0, height, width, channels = 1, ...rest] = isBatch ? image.shape : [1, ...image.shape];
  const dtype = image.dtype as Sample;
  if (!count || !height || !width || !channels || channels > 4 || rest.length > 0 || !dtypes.includes(dtype)) {
    const expected = `[height, width] or [height, width, 1 to 4 channels] and dtype ${dtypes.join(" or ")}`;
    throw createArgumentError(`expected an image of shape ${expected}, got ${describeTensor(tensor)}`);
  }
  const bytes = await image.borrowBytes();
  const imageBytes = bytes.length / count;
  const raster = { height, width, channels, dtype };
  const images = Array.from({ length: count }, (_, index) => ({
    raster,
    bytes: bytes.subarray(index * imageBytes, (index + 1) * imageBytes),
  }));
  if (!image.pixelFormat?.startsWith("BGR")) return images;
  const swapped: Pixels[] = [];
  for (const pixels of images) swapped.push(await transformPixels(pixels, { bgr: true }, {}));
  return swapped;
}

/** Concatenates the bytes of `images`, which must all have the same size. */
export function stackImages(images: readonly Pixels[]): Pixels {
  const [first] = images as [Pixels];
  if (images.length === 1) return first;
  const formatSize = ({ raster }: Pixels) => `${raster.width}×${raster.height} with ${raster.channels} channels`;
  const bytes = allocateBytes(images.length * first.bytes.length);
  for (const [index, image] of images.entries()) {
    if (formatSize(image) !== formatSize(first)) {
      const actual = `image 0 is ${formatSize(first)} and image ${index} is ${formatSize(image)}`;
      throw new TensorspanError(
        "ShapeMismatch",
        `the images of a batch must have one size, but ${actual}. Set \`crop\`, or \`width\` and \`height\``,
      );
    }
    bytes.set(image.bytes, index * first.bytes.length);
  }
  return { raster: first.raster, bytes };
}

/** Wraps `count` stacked images in a tensor with the axes `layout`. `isPixelData` adds the image semantic. */
export function wrapPixels({ raster, bytes }: Pixels, layout: string, count = 1, { isPixelData = true } = {}): Tensor {
  const axes = [...layout] as Axis[];
  const sizes: Partial<Record<Axis, number>> = { N: count, H: raster.height, W: raster.width, C: raster.channels };
  const semantic = isPixelData
    ? ({ kind: "image", pixelFormat: PIXEL_FORMATS[raster.channels - 1] } as const)
    : undefined;
  return Tensor.wrap(bytes, { dtype: raster.dtype, shape: axes.map((axis) => sizes[axis] as number), axes, semantic });
}
