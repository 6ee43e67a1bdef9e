// Planar images (NV12 and I420), and conversion to RGB.
import { createArgumentError, TensorspanError } from "../core/error.js";
import { cloneView, getResultStorage, type ResultOptions } from "./convert.js";
import type { ColorSpace, PixelFormat, Plane, PlaneRole, TensorLabels } from "./description.js";
import { GpuStorage, isGpuBuffer } from "./gpu/storage.js";
import { concatenateBytes, type HostMemory, viewAsBytes } from "./host/bytes.js";
import { HostStorage } from "./host/storage.js";
import { countElements, createRowMajorLayout } from "./layout.js";
import { tensorModule } from "./module.js";
import { fillStorage } from "./storage.js";
import { createView, getAxisSize, getPlaneLayout, getTile, type View } from "./view.js";

/** The location of one plane, like WebCodecs' `PlaneLayout`. */
export interface PlaneSource {
  /** The plane's own memory, if it is not in the image's `data`. */
  data?: HostMemory;
  /**
   * The byte offset of the first row. The default is the end of the previous plane, or 0 if the plane has its own
   * `data`.
   */
  offset?: number;
  /** The distance between rows in bytes. The default is the length of a row. */
  stride?: number;
}

/** An 8-bit 4:2:0 image. The chroma planes have half its width and height, rounded up. */
export interface PlanarImage extends Pick<TensorLabels, "readOnly" | "route"> {
  /** NV12 interleaves U and V in one plane, and I420 has one plane for each. */
  format: "NV12" | "I420";
  /** The width in pixels. */
  width: number;
  /** The height in pixels. */
  height: number;
  /** The memory of all planes: host memory, or a `STORAGE` buffer that was created on `gpuDevice()`. */
  data?: HostMemory | GPUBuffer;
  /** Y and UV for NV12; Y, U and V for I420. */
  planes?: readonly PlaneSource[];
  /** The color space. The default is BT.601 with limited range. */
  colorSpace?: Partial<ColorSpace>;
}

export const CHANNEL_COUNTS: Record<PixelFormat, number> = {
  GRAY: 1,
  GRAYA: 2,
  RGB: 3,
  BGR: 3,
  RGBA: 4,
  BGRA: 4,
  NV12: 3,
  I420: 3,
};

export function getPixelFormat({ semantic }: View): PixelFormat | undefined {
  return semantic?.kind === "image" ? semantic.pixelFormat : undefined;
}

export function countChannels(view: View): number | undefined {
  return view.planes ? 3 : (getAxisSize(view, "C") ?? (view.semantic?.kind === "image" ? 1 : undefined));
}

/** Returns the role and shape of each plane of an image, or `undefined` if `format` is not planar. */
export function getPlaneShapes(
  format: unknown,
  height: number,
  width: number,
): Pick<Plane, "role" | "shape">[] | undefined {
  const luma = { role: "Y", shape: [height, width] } as const;
  const shape = [Math.ceil(height / 2), Math.ceil(width / 2)];
  if (format === "NV12") return [luma, { role: "UV", shape: [...shape, 2] }];
  if (format === "I420") return [luma, { role: "U", shape }, { role: "V", shape }];
  return undefined;
}

/** Wraps planes that share one buffer. Planes in separate buffers are copied into one, including their padding. */
export function createViewFromPlanes(image: PlanarImage): View {
  const { format, width, height, colorSpace } = image;
  const shapes = getPlaneShapes(format, Number(height), Number(width));
  if (!shapes) throw createArgumentError(`\`format\` must be "NV12" or "I420", got ${String(format)}`);
  if (![width, height].every((size) => Number.isInteger(size) && size > 0)) {
    throw createArgumentError(`\`width\` and \`height\` must be positive integers, got ${width} and ${height}`);
  }
  if (image.planes && image.planes.length !== shapes.length) {
    throw createArgumentError(
      `\`planes\` must have ${shapes.length} entries for ${format}, got ${image.planes.length}`,
    );
  }
  const gpuStorage = isGpuBuffer(image.data) ? GpuStorage.wrap(image.data) : undefined;
  let nextOffset = 0;
  const sources = shapes.map(({ role, shape }, index) => {
    const [rowCount = 0, ...rowShape] = shape;
    const rowBytes = countElements(rowShape);
    const { data, stride = rowBytes, offset = data ? 0 : nextOffset } = image.planes?.[index] ?? {};
    if (gpuStorage && data)
      throw createArgumentError(
        `plane ${role} cannot have its own \`data\`, because the image's \`data\` is a GPUBuffer`,
      );
    const memory = gpuStorage ?? viewAsBytes(data ?? (image.data as HostMemory), `the data of plane ${role}`);
    const end = offset + (rowCount - 1) * stride + rowBytes;
    if (!Number.isInteger(stride) || stride < rowBytes) {
      throw createArgumentError(
        `the stride of plane ${role} must be an integer of at least ${rowBytes}, got ${stride}`,
      );
    }
    if (!Number.isInteger(offset) || offset < 0 || end > memory.byteLength) {
      throw createArgumentError(
        `plane ${role} needs bytes ${offset} to ${end}, but its data has ${memory.byteLength} bytes`,
      );
    }
    if (!data) nextOffset = offset + rowCount * stride;
    return { role, shape, strides: [stride, ...createRowMajorLayout(rowShape, 1).strides], memory, offset, end };
  });

  const { storage, offsets } = gpuStorage
    ? { storage: gpuStorage, offsets: sources.map((source) => source.offset) }
    : joinPlanes(sources.map(({ memory, offset, end }) => (memory as Uint8Array).subarray(offset, end)));
  const planes = sources.map(({ role, shape, strides }, i) => ({
    role,
    shape,
    strides,
    byteOffset: offsets[i] as number,
  }));
  const { matrix = "bt601", range = "limited" } = colorSpace ?? {};
  const semantic = { kind: "image", pixelFormat: format, colorSpace: { matrix, range } } as const;
  const labels = { readOnly: image.readOnly, route: image.route, semantic };
  return createView(storage, "uint8", getPlaneLayout(planes[0] as Plane), labels, planes);
}

function joinPlanes(planeBytes: Uint8Array[]): { storage: HostStorage; offsets: number[] } {
  const { buffer } = planeBytes[0] as Uint8Array;
  if (planeBytes.every((bytes) => bytes.buffer === buffer)) {
    const start = Math.min(...planeBytes.map((bytes) => bytes.byteOffset));
    const end = Math.max(...planeBytes.map((bytes) => bytes.byteOffset + bytes.length));
    return {
      storage: new HostStorage(new Uint8Array(buffer, start, end - start)),
      offsets: planeBytes.map((bytes) => bytes.byteOffset - start),
    };
  }
  const offsets = planeBytes.map((_, index) =>
    planeBytes.slice(0, index).reduce((sum, bytes) => sum + bytes.length, 0),
  );
  return { storage: new HostStorage(concatenateBytes(planeBytes, "the planes")), offsets };
}

export function findPlane(view: View, role: PlaneRole): Plane {
  const plane = view.planes?.find((candidate) => candidate.role === role);
  if (plane) return plane;
  const availableRoles = view.planes?.map((candidate) => candidate.role).join(", ") ?? "none";
  throw new TensorspanError(
    "NotFound",
    `the tensor has no plane ${String(role)}. Available planes: ${availableRoles}.`,
  );
}

export function selectPlane(view: View, role: PlaneRole): View {
  const labels = { semantic: { kind: "image" }, route: view.route, readOnly: view.readOnly } as const;
  return createView(view.storage, "uint8", getPlaneLayout(findPlane(view, role)), labels);
}

/** The options of `toRgb`. `matrix` and `range` override the color space of an NV12 or I420 image. */
export interface RgbOptions extends Partial<ColorSpace>, ResultOptions {}

const RGB_SEMANTIC = { kind: "image", pixelFormat: "RGB" } as const;

export async function convertToRgb(view: View, options: RgbOptions): Promise<View> {
  const { planes, semantic, storage } = view;
  if (!planes) return cloneView(selectRgbChannels(view), options.into);
  const colorSpace = semantic?.kind === "image" ? semantic.colorSpace : undefined;
  const { matrix = colorSpace?.matrix ?? "bt601", range = colorSpace?.range ?? "limited" } = options;
  const coefficients = (await tensorModule.load()).call((glue) => glue.yuvCoefficients(matrix, range));
  const layout = createRowMajorLayout([...view.shape, 3], 1);
  const rgb = await fillStorage(getResultStorage(view, countElements(layout.shape), 1, options.into), (target) =>
    storage.yuvToRgb(planes, coefficients, target),
  );
  return createView(rgb, "uint8", layout, { semantic: RGB_SEMANTIC, route: view.route });
}

/** Returns a view of the red, green and blue channels of a dense image. Gray is broadcast, and alpha is dropped. */
function selectRgbChannels(view: View): View {
  const channels = countChannels(view);
  if (!view.axes || !channels || channels > 4 || getTile(view)) {
    throw createArgumentError(
      "toRgb expects an untiled image with 1 to 4 channels. Create the tensor with an image `semantic`, or with `axes` that include C.",
    );
  }
  const axes = view.axes.includes("C") ? view.axes : [...view.axes, "C" as const];
  const shape = [...view.shape];
  const strides = [...view.strides];
  const axis = axes.indexOf("C");
  const stride = channels < 3 ? 0 : (strides[axis] as number);
  const isReversed = getPixelFormat(view)?.startsWith("BGR");
  shape[axis] = 3;
  strides[axis] = isReversed ? -stride : stride;
  return {
    ...view,
    shape,
    strides,
    byteOffset: view.byteOffset + (isReversed ? 2 * stride : 0),
    axes,
    semantic: RGB_SEMANTIC,
  };
}
