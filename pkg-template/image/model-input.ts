// Preprocessing of images into the input tensor of a vision model.

import { checkEnum, checkOptions } from "../core/arguments.js";
import { createArgumentError, TensorspanError } from "../core/error.js";
import { type IoOptions, openSource, type Source } from "../source/open.js";
import { readText } from "../source/text.js";
import { allocateBytes } from "../tensor/host/bytes.js";
import { Tensor } from "../tensor/tensor.js";
import type { Patches, Transform } from "../wasm/image.js";
import { imageModule } from "./module.js";
import { buildTransform, type ModelInputOptions, toNumberList } from "./options.js";
import { decodePixels, extractImages, type Pixels, stackImages, transformPixels, wrapPixels } from "./pixels.js";

/** In order of preference. transformers 5 saves only the second, with the settings under `image_processor`. */
const CONFIG_NAMES = ["preprocessor_config.json", "processor_config.json"];
/** The maximum number of files of a batch that are read concurrently. */
const MAX_CONCURRENT_READS = 6;

/** Reads a Hugging Face `preprocessor_config.json`, or the one in a directory, for reuse as the `config` option. */
export async function loadProcessorConfig(source: Source, options?: IoOptions): Promise<Record<string, unknown>> {
  return (await readConfig(source, options)).settings;
}

function isImageConfig(name: string, suffix: string): boolean {
  return name.endsWith(suffix) && !name.endsWith("video_preprocessor_config.json");
}

async function readConfig(source: Source, options: IoOptions | undefined) {
  const file = await openSource(source, options, imageModule, (names) => {
    const matches = CONFIG_NAMES.map((suffix) => names.filter((name) => isImageConfig(name.toLowerCase(), suffix)));
    return matches.find((candidates) => candidates.length > 0) ?? [];
  });
  const text = await readText(file).finally(() => file.close());
  try {
    return { name: file.name, settings: JSON.parse(text) as Record<string, unknown> };
  } catch (cause) {
    throw new TensorspanError("WrongFormat", `${file.name}: invalid JSON (${(cause as Error).message})`);
  }
}

async function loadConfigTransform({ config, ...options }: ModelInputOptions): Promise<Transform> {
  if (config === undefined) return { channels: 3 };
  const isParsed = Object.prototype.toString.call(config) === "[object Object]" && !("read" in (config as object));
  const { name, settings } = isParsed
    ? { name: "config", settings: config }
    : await readConfig(config as Source, options);
  return (await imageModule.load()).call((glue) => glue.parseProcessorConfig(settings), name);
}

/** The inputs of a vision model, under the names that transformers gives them. */
export type ImageModelInputs = {
  /** The result of `toModelInput`. */
  pixel_values: Tensor;
  /** If the processor returns patches, `int64` `[N, 3]`: each image's number of frames, patch rows and patch columns. */
  image_grid_thw?: Tensor;
};

/** Concatenates the patches of `images`, which may differ in size. */
function wrapPatches(images: readonly Pixels[], { size }: Patches): Required<ImageModelInputs> {
  const bytes = allocateBytes(images.reduce((sum, image) => sum + image.bytes.length, 0));
  let offset = 0;
  for (const image of images) {
    bytes.set(image.bytes, offset);
    offset += image.bytes.length;
  }
  const patchLength = (images[0] as Pixels).raster.channels * size * size;
  const grids = images.flatMap(({ raster }) => [1, raster.height / size, raster.width / size]);
  return {
    pixel_values: Tensor.wrap(bytes, { dtype: "float32", shape: [bytes.length / 4 / patchLength, patchLength] }),
    image_grid_thw: Tensor.from(BigInt64Array.from(grids, BigInt), [images.length, 3]),
  };
}

/**
 * Decodes, resizes, crops, rescales and normalizes in one pass, and returns `[N, C, H, W]` on the host.
 * An array, or a tensor of `[N, H, W, C]`, is a batch.
 */
export async function toModelInput(
  input: Tensor | Source | readonly (Tensor | Source)[],
  options: ModelInputOptions = {},
): Promise<Tensor> {
  return (await toModelInputs(input, options)).pixel_values;
}

/** Like `toModelInput`, but also returns the patch grid that a model such as Qwen2-VL takes. */
export async function toModelInputs(
  input: Tensor | Source | readonly (Tensor | Source)[],
  options: ModelInputOptions = {},
): Promise<ImageModelInputs> {
  const { rescale, mean, std, channelOrder, dtype: _, ...loadOptions } = checkOptions(options);
  const layout = checkEnum("layout", options.layout ?? "NCHW", ["NCHW", "NHWC"]);
  const dtype = checkEnum("dtype", options.dtype ?? "float32", ["float32", "float16", "bfloat16", "uint8"]);
  const inputs = Array.isArray(input) || "item" in Object(input) ? Array.from(input as Source[]) : [input as Source];
  if (inputs.length === 0) throw createArgumentError("`input` must contain at least one image, got an empty batch");

  const transform = buildTransform(loadOptions, await loadConfigTransform(options));
  if (channelOrder !== undefined) transform.bgr = checkEnum("channelOrder", channelOrder, ["RGB", "BGR"]) === "BGR";
  const normalize = { ...transform.normalize, planar: layout === "NCHW" };
  if (rescale !== undefined) normalize.rescale = rescale === true ? undefined : rescale === false ? 1 : rescale;
  if (mean !== undefined) normalize.mean = toNumberList("mean", mean);
  if (std !== undefined) normalize.std = toNumberList("std", std);
  if (dtype === "uint8" && (rescale || mean !== undefined || std !== undefined)) {
    throw createArgumentError(
      "uint8 cannot represent normalized values. Omit `rescale`, `mean` and `std`, or use a float `dtype`",
    );
  }
  if (dtype === "uint8") transform.dtype = dtype;
  transform.normalize =
    dtype === "uint8" ? { rescale: 1, planar: normalize.planar, patches: normalize.patches } : normalize;

  const preprocess = async (image: Tensor | Source): Promise<Pixels[]> => {
    if (!(image instanceof Tensor)) return [await decodePixels(image, transform, options)];
    const frames = await extractImages(image, ["uint8", "uint16", "float32"]);
    return Promise.all(frames.map((pixels) => transformPixels(pixels, transform, options)));
  };
  const images: Pixels[] = [];
  for (let start = 0; start < inputs.length; start += MAX_CONCURRENT_READS) {
    images.push(...(await Promise.all(inputs.slice(start, start + MAX_CONCURRENT_READS).map(preprocess))).flat());
  }
  const result: ImageModelInputs = normalize.patches
    ? wrapPatches(images, normalize.patches)
    : { pixel_values: wrapPixels(stackImages(images), layout, images.length, { isPixelData: false }) };
  return { ...result, pixel_values: await result.pixel_values.cast(dtype) };
}
