// The options of the image functions, and their conversion to a `Transform`.

import { checkInteger } from "../core/arguments.js";
import { createArgumentError } from "../core/error.js";
import type { IoOptions, Source } from "../source/open.js";
import type { Filter, Fit, Sample, Transform } from "../wasm/image.js";

/** A target size: `width`, `height` or both, or the length of an edge. */
export interface ResizeSpec {
  /** The width in pixels. Without `height`, the aspect ratio is preserved. */
  width?: number;
  /** The height in pixels. Without `width`, the aspect ratio is preserved. */
  height?: number;
  /** How the image is resized when both `width` and `height` are set. `"stretch"` by default. */
  fit?: Fit;
  /** The length of the shorter side. The longer side is rounded down, as in torchvision. */
  shortestEdge?: number;
  /** The length of the longer side or, with `shortestEdge`, its maximum length. */
  longestEdge?: number;
  /** One of Pillow's filters, or scikit-image's `"gaussian"`. `"bilinear"` by default, as in torchvision. */
  filter?: Filter;
}

/** A resize followed by a crop. The keys of a `ResizeSpec` may be set here or inside `resize`. */
export interface ResizeOptions extends ResizeSpec {
  /** The target size. A number is the shortest edge. */
  resize?: number | readonly [height: number, width: number] | ResizeSpec;
  /** The size of a center crop. A number is the side of a square. */
  crop?: number | readonly [height: number, width: number] | { height: number; width: number };
  /** The padding color, from 0 to 255: one value for all channels, or one per channel. 0 by default. */
  background?: number | readonly number[];
}

/** The options of `peekImage`. */
export interface PeekImageOptions extends IoOptions {
  /** `false` ignores the EXIF orientation. */
  orientation?: boolean;
}

/** The options of `loadImage`. */
export interface LoadImageOptions extends PeekImageOptions, ResizeOptions {
  /** 1 is gray, 2 is gray and alpha, 3 is RGB, and 4 is RGBA. 0 keeps the channels of the file. */
  channels?: 0 | 1 | 2 | 3 | 4;
  /** The output dtype. Values are scaled so that white is 255, 65,535 or 1. */
  dtype?: Sample;
  /** Decodes a JPEG at reduced scale if it is downscaled afterwards, as Pillow's `draft` does. */
  draft?: boolean;
}

/** The options of `toModelInput`. */
export interface ModelInputOptions extends Omit<LoadImageOptions, "dtype"> {
  /** A Hugging Face `preprocessor_config.json`, parsed or as a source. Other options override its settings. */
  config?: Source | Record<string, unknown>;
  /** The factor for 8-bit values, 1/255 by default. `false` keeps the range 0 to 255. */
  rescale?: number | boolean;
  /** Subtracted after rescaling: one value, or one per channel. 0 by default. */
  mean?: number | ArrayLike<number>;
  /** The divisor after `mean` is subtracted: one value, or one per channel. 1 by default. */
  std?: number | ArrayLike<number>;
  /** `"NCHW"` by default. */
  layout?: "NCHW" | "NHWC";
  /** `"RGB"` by default. `mean` and `std` are in this order. */
  channelOrder?: "RGB" | "BGR";
  /** `"float32"` by default. `"uint8"` returns the pixel values, and excludes `rescale`, `mean` or `std`. */
  dtype?: "float32" | "float16" | "bfloat16" | "uint8";
}

const SIZE_KEYS = ["width", "height", "shortestEdge", "longestEdge"] as const;

export function toNumberList(name: string, values: number | ArrayLike<number>): number[] {
  if (typeof values === "number") return [values];
  if (values?.length === undefined)
    throw createArgumentError(`\`${name}\` must be a number or a list of numbers, got ${String(values)}`);
  return Array.from(values);
}

function toResizeSpec(name: string, size: readonly number[] | ResizeSpec): ResizeSpec {
  if (!Array.isArray(size)) return size as ResizeSpec;
  if (size.length !== 2) throw createArgumentError(`\`${name}\` must be [height, width], got [${size.join(", ")}]`);
  return { height: size[0], width: size[1] };
}

/** Returns a copy of `base` in which the steps that `options` sets are replaced. */
export function buildTransform(options: LoadImageOptions, base: Transform = {}): Transform {
  const { resize, crop, background, channels, dtype, draft } = options;
  const nested: ResizeSpec = typeof resize === "object" ? toResizeSpec("resize", resize) : { shortestEdge: resize };
  const transform = { ...base };
  const sizes = SIZE_KEYS.map((key) => [key, nested?.[key] ?? options[key]] as const);
  if (sizes.some(([, size]) => size !== undefined)) {
    for (const [key, size] of sizes) transform[key] = size === undefined ? undefined : checkInteger(key, size, 1);
    transform.fit = undefined;
    transform.outerCrop = undefined;
    transform.sizeRule = undefined;
    transform.thumbnail = undefined;
    // A fixed padded size belongs to the size that is replaced.
    if (transform.padding?.minIncrease === undefined) transform.padding = undefined;
  } else if (resize) {
    throw createArgumentError(`\`resize\` must have one of ${SIZE_KEYS.join(", ")}`);
  }
  if (nested?.fit ?? options.fit) {
    transform.fit = nested?.fit ?? options.fit;
    transform.sizeRule = undefined;
  }
  transform.filter = nested?.filter ?? options.filter ?? transform.filter;
  if (crop !== undefined) {
    const { height, width } =
      typeof crop === "object" && crop ? toResizeSpec("crop", crop) : { height: crop, width: crop };
    transform.crop = { height: checkInteger("crop", height, 1), width: checkInteger("crop", width, 1) };
  }
  if (background !== undefined) transform.background = toNumberList("background", background);
  if (channels !== undefined) transform.channels = checkInteger("channels", channels, 0) || undefined;
  if (dtype !== undefined) transform.dtype = dtype;
  if (draft) transform.draft = true;
  return transform;
}
