// Reads pixels from canvases, bitmaps, video frames and media elements.
import { createArgumentError, TensorspanError } from "../core/error.js";
import { checkDevice, moveView } from "./convert.js";
import { createViewFromBytes } from "./create.js";
import type { ColorSpace, Device } from "./description.js";
import { getOpenDevice } from "./gpu/device.js";
import { createViewFromExternalImage } from "./gpu/texture.js";
import { allocateBytes, cloneBytes, viewAsBytes } from "./host/bytes.js";
import { createViewFromPlanes } from "./planes.js";
import type { View } from "./view.js";

/** The sources that `Tensor.fromImageSource` accepts. A canvas may have any context type. */
export type ImageSource =
  HTMLCanvasElement | OffscreenCanvas | ImageBitmap | ImageData | VideoFrame | HTMLImageElement | HTMLVideoElement;

const MATRIX_BY_WEBCODECS_NAME: Record<string, ColorSpace["matrix"]> = {
  bt709: "bt709",
  bt470bg: "bt601",
  smpte170m: "bt601",
  "bt2020-ncl": "bt2020",
};

/** The read starts synchronously, because a WebGL canvas is cleared when the current task ends. */
export async function createViewFromImageSource(source: ImageSource, device: Device): Promise<View> {
  checkDevice(device);
  const dimensions: Record<string, number | undefined> = Object(source);
  const width = dimensions.displayWidth ?? dimensions.videoWidth ?? dimensions.naturalWidth ?? dimensions.width;
  const height = dimensions.displayHeight ?? dimensions.videoHeight ?? dimensions.naturalHeight ?? dimensions.height;
  if (!width || !height)
    throw createArgumentError("the image source has no pixels: it is closed, has not loaded yet, or is not an image");
  try {
    return await (device === "cpu" ? readOnHost : readOnGpu)(source, width, height);
  } catch (cause) {
    if (cause instanceof TensorspanError) throw cause;
    const isCrossOrigin = Object(cause).name === "SecurityError";
    const advice = isCrossOrigin ? '. Load it with crossOrigin="anonymous" from a server that allows CORS.' : "";
    const status = isCrossOrigin ? "PermissionDenied" : "InvalidArgument";
    throw new TensorspanError(status, `cannot read the image source (${cause})${advice}`, { cause });
  }
}

async function readOnHost(source: ImageSource, width: number, height: number): Promise<View> {
  if ("codedWidth" in source && hasUprightPlanes(source)) return createViewFromFrame(source);
  const bytes =
    "data" in source ? cloneBytes(viewAsBytes(source.data, "the image's data")) : drawToBytes(source, width, height);
  if (bytes.length !== width * height * 4)
    throw createArgumentError(
      `expected 8-bit RGBA image data of ${width * height * 4} bytes, got ${bytes.length} bytes`,
    );
  return createViewFromBytes(bytes, "uint8", [height, width, 4], { semantic: { kind: "image", pixelFormat: "RGBA" } });
}

/** Browsers differ in the sources that `copyExternalImageToTexture` accepts. The other sources are read on the host. */
async function readOnGpu(source: ImageSource, width: number, height: number): Promise<View> {
  const gpu = getOpenDevice();
  if (gpu && Math.max(width, height) <= gpu.limits.maxTextureDimension2D) {
    try {
      return await createViewFromExternalImage(gpu, source, width, height);
    } catch (error) {
      if (!["OperationError", "TypeError"].includes(Object(error).name)) throw error;
    }
  }
  return moveView(await readOnHost(source, width, height), "webgpu");
}

/** Whether the planes of `frame` are the displayed image, with no scaling, rotation or flip. */
function hasUprightPlanes(frame: VideoFrame & { rotation?: number; flip?: boolean }): boolean {
  const { format, visibleRect, displayWidth, displayHeight, rotation, flip } = frame;
  const isUnscaled = visibleRect?.width === displayWidth && visibleRect.height === displayHeight;
  return (format === "NV12" || format === "I420") && isUnscaled && !rotation && !flip;
}

async function createViewFromFrame(frame: VideoFrame): Promise<View> {
  const { displayWidth: width, displayHeight: height, colorSpace: frameColorSpace } = frame;
  const format = frame.format as "NV12" | "I420";
  const colorSpace = {
    matrix: MATRIX_BY_WEBCODECS_NAME[frameColorSpace.matrix ?? ""],
    range: frameColorSpace.fullRange ? "full" : "limited",
  } as const;
  const data = allocateBytes(frame.allocationSize());
  return createViewFromPlanes({ format, width, height, colorSpace, data, planes: await frame.copyTo(data) });
}

/** Returns the RGBA pixels of `source`, as the browser displays it at that size. */
export function drawToBytes(source: CanvasImageSource, width: number, height: number): Uint8Array {
  const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  if (!context)
    throw new TensorspanError("OutOfMemory", `cannot allocate a ${width}×${height} canvas to read the image source`);
  context.drawImage(source, 0, 0, width, height);
  return viewAsBytes(context.getImageData(0, 0, width, height).data, "the image's data");
}
