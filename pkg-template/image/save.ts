// Image encoding.

import { checkOptions } from "../core/arguments.js";
import { createArgumentError } from "../core/error.js";
import { WasmModule } from "../core/wasm.js";
import { describeTensor } from "../media/arguments.js";
import { retireIfLarge } from "../media/parser.js";
import { getTargetExtension, getTargetName, type Target, writeTarget } from "../source/target.js";
import { type HostMemory, viewAsBytes } from "../tensor/host/bytes.js";
import type { Tensor } from "../tensor/tensor.js";
import createGlue from "../wasm/image-encoder.glue.js";
import wasmFile from "../wasm/image-encoder.wasm";
import { extractImages } from "./pixels.js";

const encoderModule = /* @__PURE__ */ new WasmModule(createGlue, () => wasmFile);

/** The options of `encodeImage` and `saveImage`. */
export interface EncodeImageOptions {
  /** The file format. The default is the extension of the target, or `"png"`. */
  format?: "png" | "jpeg" | "jpg" | "bmp" | "tga";
  /** The JPEG quality, from 1 to 100. 90 by default. */
  quality?: number;
}

async function encodeToFormat(
  image: Tensor,
  format: string,
  quality: number | undefined,
  name?: string,
): Promise<Uint8Array> {
  const [pixels] = await extractImages(image, ["uint8", "uint16"]);
  if (!pixels || image.shape.length > 3 || image.axes?.includes("N")) {
    throw createArgumentError(`expected one image, got the batch ${describeTensor(image)}. Select one with \`slice\``);
  }
  if (typeof quality === "bigint") throw createArgumentError(`\`quality\` must be a number, got ${quality}n`);
  const instance = await encoderModule.load();
  const file = instance.call((glue) => glue.encodeImage(pixels.raster, pixels.bytes, `${format}`, quality), name);
  retireIfLarge(instance);
  return file;
}

/** Encodes `[height, width]` or `[height, width, channels]` of `uint8`. PNG also accepts `uint16`. */
export async function encodeImage(image: Tensor, options: EncodeImageOptions = {}): Promise<Uint8Array> {
  checkOptions(options);
  return encodeToFormat(image, options.format ?? "png", options.quality);
}

/** Writes the result of `encodeImage` to `target`. Nothing is written if the image or the format is rejected. */
export async function saveImage(
  image: Tensor,
  target: Target,
  options: EncodeImageOptions & { signal?: AbortSignal } = {},
): Promise<void> {
  checkOptions(options);
  const file = await encodeToFormat(
    image,
    options.format ?? getTargetExtension(target),
    options.quality,
    getTargetName(target),
  );
  await writeTarget(target, file, options);
}

/**
 * Returns the length of `data` (UTF-8 for a string) as a zlib stream with fixed Huffman codes. Whisper treats a
 * transcript with a compression ratio above 2.4 as repetitive.
 */
export async function deflateSize(data: HostMemory | string): Promise<number> {
  const bytes = typeof data === "string" ? new TextEncoder().encode(data) : viewAsBytes(data, "the data");
  if (bytes.length >= 2 ** 31)
    throw createArgumentError(`\`data\` must be smaller than 2 GiB, got ${bytes.length} bytes`);
  const instance = await encoderModule.load();
  const size = instance.call((glue) => glue.deflateSize(bytes));
  retireIfLarge(instance);
  return size;
}
