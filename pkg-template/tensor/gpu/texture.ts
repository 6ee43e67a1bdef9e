// Copies between textures and tensors. WebGPU requires a row pitch that is a multiple of 256 bytes, so each copy goes
// through a padded buffer.
import { createArgumentError, TensorspanError } from "../../core/error.js";
import type { PixelFormat } from "../description.js";
import { type DenseDType, getElementBytes } from "../dtype.js";
import { areArraysEqual, createRowMajorLayout, formatList, getPackedByteLength, type Layout } from "../layout.js";
import { createView, type View } from "../view.js";
import { submitCommands, withErrorScopes } from "./commands.js";
import { requireOpenDevice } from "./device.js";
import { GpuStorage } from "./storage.js";

/** Selects one image of a texture. Both fields default to 0. */
export interface TextureRegion {
  /** The mipmap level. */
  mipLevel?: number;
  /** The array layer, or the depth slice of a 3D texture. */
  layer?: number;
}

interface TextureLayout {
  dtype: DenseDType;
  pixelFormat: PixelFormat | undefined;
  packed: Layout;
  padded: Layout;
  textureInfo: GPUTexelCopyTextureInfo;
  size: [width: number, height: number];
  bytesPerRow: number;
}

const PIXEL_FORMATS: Record<string, PixelFormat> = { r: "GRAY", rgba: "RGBA", bgra: "BGRA" };
const DTYPE_PREFIXES: Record<string, string> = {
  unorm: "uint",
  uint: "uint",
  snorm: "int",
  sint: "int",
  float: "float",
};

function getTextureLayout(
  texture: GPUTexture,
  { mipLevel = 0, layer = 0 }: TextureRegion,
  usage: "COPY_SRC" | "COPY_DST",
): TextureLayout {
  if (Object(texture)[Symbol.toStringTag] !== "GPUTexture")
    throw createArgumentError(`expected a GPUTexture, got ${typeof texture}`);
  if (!(texture.usage & GPUTextureUsage[usage]))
    throw createArgumentError(`the GPUTexture must have the usage GPUTextureUsage.${usage}`);
  const [, channels, bits, kind] = /^(r|rg|rgba|bgra)(8|16|32)([a-z]+)(?:-srgb)?$/.exec(texture.format) ?? [];
  if (!channels || !kind) {
    throw new TensorspanError(
      "Unsupported",
      `texture format ${texture.format} has no tensor equivalent. Use a color format with 8, 16 or 32 bits per channel.`,
    );
  }
  const dtype = `${DTYPE_PREFIXES[kind]}${bits}` as DenseDType;
  const size: TextureLayout["size"] = [Math.max(1, texture.width >> mipLevel), Math.max(1, texture.height >> mipLevel)];
  const packed = createRowMajorLayout([size[1], size[0], channels.length], getElementBytes(dtype));
  const bytesPerRow = Math.ceil((packed.strides[0] as number) / 256) * 256;
  const padded = { ...packed, strides: packed.strides.with(0, bytesPerRow) };
  const textureInfo = { texture, mipLevel, origin: { z: layer } };
  return { dtype, pixelFormat: PIXEL_FORMATS[channels], packed, padded, textureInfo, size, bytesPerRow };
}

function withPaddedBuffer(
  gpu: GPUDevice,
  { bytesPerRow, size }: TextureLayout,
  use: (paddedBuffer: GpuStorage, bufferInfo: GPUTexelCopyBufferInfo) => void,
): void {
  const paddedBuffer = GpuStorage.create(gpu, bytesPerRow * size[1]);
  try {
    use(paddedBuffer, { buffer: paddedBuffer.buffer, bytesPerRow });
  } finally {
    paddedBuffer.release();
  }
}

/** The copy is submitted synchronously, so `texture` may be the current texture of a canvas. */
export async function createViewFromTexture(texture: GPUTexture, region: TextureRegion): Promise<View> {
  const layout = getTextureLayout(texture, region, "COPY_SRC");
  const { dtype, pixelFormat, packed } = layout;
  const gpu = requireOpenDevice("texture");
  const storage = await GpuStorage.allocate(gpu, getPackedByteLength(packed), (target) =>
    withPaddedBuffer(gpu, layout, (paddedBuffer, bufferInfo) => {
      submitCommands(gpu, (encoder) => encoder.copyTextureToBuffer(layout.textureInfo, bufferInfo, layout.size));
      paddedBuffer.issueCopy(layout.padded, target, packed);
    }),
  );
  return createView(storage, dtype, packed, { semantic: { kind: "image", pixelFormat } });
}

export function copyToTexture(view: View, texture: GPUTexture, region: TextureRegion): Promise<void> {
  const { storage, dtype, shape } = view;
  if (!(storage instanceof GpuStorage))
    throw createArgumentError(
      'copyToTexture requires a GPU tensor, got a host tensor. Call `await tensor.to("webgpu")` first.',
    );
  const layout = getTextureLayout(texture, region, "COPY_DST");
  if (dtype !== layout.dtype || !areArraysEqual(shape, layout.packed.shape) || view.semantic?.kind === "tiled") {
    const expectedType = `${layout.dtype} ${formatList(layout.packed.shape)}`;
    throw createArgumentError(
      `this ${texture.format} texture requires an untiled tensor of ${expectedType}, got ${dtype} ${formatList(shape)}`,
    );
  }
  const { gpu } = storage;
  return withErrorScopes(gpu, () =>
    withPaddedBuffer(gpu, layout, (paddedBuffer, bufferInfo) => {
      storage.issueCopy(view, paddedBuffer, layout.padded);
      submitCommands(gpu, (encoder) => encoder.copyBufferToTexture(bufferInfo, layout.textureInfo, layout.size));
    }),
  );
}

export async function createViewFromExternalImage(
  gpu: GPUDevice,
  source: GPUCopyExternalImageSource,
  width: number,
  height: number,
): Promise<View> {
  const usage = GPUTextureUsage.COPY_SRC | GPUTextureUsage.COPY_DST | GPUTextureUsage.RENDER_ATTACHMENT;
  let texture: GPUTexture | undefined;
  try {
    const uploaded = await withErrorScopes(gpu, () => {
      texture = gpu.createTexture({ size: [width, height], format: "rgba8unorm", usage });
      gpu.queue.copyExternalImageToTexture({ source }, { texture }, [width, height]);
      return texture;
    });
    return await createViewFromTexture(uploaded, {});
  } finally {
    texture?.destroy();
  }
}
